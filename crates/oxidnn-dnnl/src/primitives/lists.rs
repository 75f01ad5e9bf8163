//! Concat and sum, which take a list of sources.

use super::prelude::*;
use oxidnn_primitives::{Concat, Primitive, Sum};

fn read_list(count: i32, descs: &Array<Option<&Desc>>) -> Result<Vec<Desc>> {
    ensure!(count > 0, "sources", "there should be one or more, not {count}");
    Ok(descs.get(count)?.iter().copied().map(Desc::or_zero).collect())
}

fn descs_of(program: &Builder<'_>, tensors: &[TensorId]) -> Vec<MemoryDesc> {
    tensors.iter().map(|&tensor| program[tensor].clone()).collect()
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_concat_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    dst: Option<&Desc>,
    count: i32,
    axis: i32,
    srcs: Array<Option<&Desc>>,
    attributes: Option<&Attributes>,
) -> Status {
    let (dst, srcs) = (Desc::or_zero(dst), read_list(count, &srcs));
    create((out, engine, attributes), primitive_kind::concat, Pass::Only, move |program, _| {
        let descs = srcs.clone()?;
        let mut srcs = Vec::new();
        for (desc, number) in descs.iter().zip(arg::multiple_src..) {
            let src = program.input(number, desc)?;
            srcs.push(program.scaled(number, src)?);
        }
        if srcs.iter().any(|&src| program[src].data_type() != program[srcs[0]].data_type()) {
            for src in &mut srcs {
                *src = program.converted(*src, program[*src].compact().with_type(DataType::F32))?;
            }
        }

        let concat = Concat::new(&descs_of(program, &srcs), read_axis(axis)?);
        let joined = concat.infer()?[0].with_type(descs[0].native()?.data_type());
        let dst = program.output(arg::dst, &dst.or(joined))?;
        program.main(&concat.dst(&program[dst]), &srcs, &[dst])
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_sum_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    dst: Option<&Desc>,
    count: i32,
    scales: Array<f32>,
    srcs: Array<Option<&Desc>>,
    attributes: Option<&Attributes>,
) -> Status {
    let (dst, srcs) = (Desc::or_zero(dst), read_list(count, &srcs));
    let scales = scales.get(count).map(<[f32]>::to_vec);
    create((out, engine, attributes), primitive_kind::sum, Pass::Only, move |program, _| {
        let (descs, scales) = (srcs.clone()?, scales.clone()?);
        let srcs = descs.iter().zip(arg::multiple_src..);
        let srcs = srcs.map(|(desc, number)| program.source(number, desc));
        let srcs: Vec<TensorId> = srcs.collect::<Result<_>>()?;
        let dst = program.result(arg::dst, &dst.or(descs[0].native()?.any()), srcs[0])?;
        let sum = Sum::new(&descs_of(program, &srcs)).scales(&scales);
        program.compute(&srcs, &[dst], &[], |target| sum.dst(target))
    })
}
