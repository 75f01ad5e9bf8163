//! Shuffling an axis: its indices are the rows of a matrix, which is transposed.

use super::prelude::*;
use crate::primitive::Creation;
use oxidnn_primitives::Gather;

fn shuffle(
    creation: Creation<'_>,
    pass: Pass<'_>,
    descs: [Option<&Desc>; 2],
    axis: i32,
    group: i64,
) -> Status {
    let [from, to] = descs.map(Desc::or_zero);
    create(creation, primitive_kind::shuffle, pass, move |program, context| {
        context.note(query::axis_s32, axis);
        context.note(query::group_size_s64, group);
        let numbers = if context.is_forward() {
            [arg::src, arg::dst]
        } else {
            [arg::diff_dst, arg::diff_src]
        };
        let from = program.input(numbers[0], &from)?;
        if let Some(desc) = context.hinted(arg::dst) {
            program.settle_without_gaps(from, desc.native()?.clone());
        }
        program.settle(from, program[from].row_major());
        let (to, axis) = (program.result(numbers[1], &to, from)?, read_axis(axis)?);
        let len = program[from].dims().get(axis).copied();
        let group = usize::try_from(group)
            .ok()
            .filter(|&group| group > 0 && len.is_some_and(|len| len % group == 0));
        let (Some(len), Some(group)) = (len, group) else {
            return Err(Error::invalid(
                program.name,
                format!("the groups do not divide axis {axis} of {}", program[from]),
            ));
        };

        let rows = if context.is_forward() { len / group } else { group };
        let indices =
            Vec::from_iter((0..len).map(|at| (at % rows * (len / rows) + at / rows) as i64));
        let indices = program.table(&[len], &indices)?;
        let gather = Gather::new(&program[from], &program[indices], axis).dst(&program[to]);
        program.main(&gather, &[from, indices], &[to])
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_shuffle_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    axis: i32,
    group: i64,
    attributes: Option<&Attributes>,
) -> Status {
    shuffle((out, engine, attributes), Pass::Forward(prop_kind), [src, dst], axis, group)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_shuffle_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    axis: i32,
    group: i64,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    shuffle((out, engine, attributes), pass, [diff_dst, diff_src], axis, group)
}
