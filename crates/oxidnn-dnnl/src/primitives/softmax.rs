//! Softmax and its logarithm.

use super::prelude::*;
use oxidnn_primitives::Softmax;

fn describe(
    context: &mut Context,
    data: &MemoryDesc,
    algorithm: i32,
    axis: i32,
) -> Result<Softmax> {
    context.note(query::alg_kind, algorithm);
    context.note(query::axis_s32, axis);
    let softmax = Softmax::new(data, read_axis(axis)?);
    match algorithm {
        alg_kind::softmax_accurate => Ok(softmax),
        alg_kind::softmax_log => Ok(softmax.log()),
        _ => Err(foreign_algorithm("softmax", algorithm)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_softmax_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    algorithm: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    axis: i32,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    create((out, engine, attributes), primitive_kind::softmax, pass, move |program, context| {
        let src = program.source(arg::src, &src)?;
        let dst = program.result(arg::dst, &dst, src)?;

        let softmax = describe(context, &program[src], algorithm, axis)?;
        // oneDNN applies the source's scale to the result.
        let mut ops = Vec::from_iter(program.take_scales(arg::src, dst)?.map(Op::multiply));
        ops.extend(program.take_post_ops(dst)?);
        program.compute(&[src], &[dst], &ops, |target| softmax.dst(target))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_softmax_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    dst: Option<&Desc>,
    axis: i32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst, dst] = [diff_src, diff_dst, dst].map(Desc::or_zero);
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    create((out, engine, attributes), primitive_kind::softmax, pass, move |program, context| {
        let dst = program.source(arg::dst, &dst)?;
        let [diff_dst, diff_src] = program.gradients(dst, &diff_dst, &diff_src)?;
        let forward =
            describe(context, &program[dst], algorithm, axis)?.plan_forward(&program.cpu)?;
        let backward = forward.backward().diff_dst(&program[diff_dst]).diff_src(&program[diff_src]);
        program.main(&backward, &[diff_dst, dst], &[diff_src])
    })
}
