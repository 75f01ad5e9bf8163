//! Resampling. Factors only give the size of the result, and coordinates follow from the sizes.

use super::prelude::*;
use oxidnn_primitives::{Interpolation, NearestRounding, Resampling};

const NAME: &str = "resampling";

fn describe(
    context: &mut Context,
    algorithm: i32,
    src: &MemoryDesc,
    dst: &MemoryDesc,
) -> Result<Resampling> {
    let interpolation = match algorithm {
        alg_kind::resampling_nearest => Interpolation::Nearest(NearestRounding::HalfUp),
        alg_kind::resampling_linear => Interpolation::Linear,
        _ => return Err(foreign_algorithm(NAME, algorithm)),
    };
    let factors = spatial(dst).iter().zip(spatial(src)).map(|(&to, &from)| to as f32 / from as f32);
    context.note(query::alg_kind, algorithm);
    context.note(query::factors, Vec::from_iter(factors));
    Ok(Resampling::new(src, spatial(dst), interpolation))
}

/// The result's descriptor, for a caller who gives factors in its place.
fn resized(src: &Desc, factors: &Array<f32>) -> Result<Desc> {
    let src = src.native()?;
    let (mut dims, factors) = (src.dims().to_vec(), factors.get(spatial(src).len())?);
    let valid = factors.iter().all(|factor| factor.is_finite() && *factor > 0.0);
    ensure!(valid, NAME, "the factors {factors:?} should be finite and positive");
    for (size, factor) in dims.iter_mut().skip(2).zip(factors) {
        *size = (*size as f32 * factor) as usize;
    }
    Ok(MemoryDesc::new(&dims, src.data_type(), Layout::Any)?.into())
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_resampling_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    algorithm: i32,
    factors: Array<f32>,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    let dst = if dst.is_zero() { resized(&src, &factors) } else { Ok(dst) };
    create((out, engine, attributes), primitive_kind::resampling, pass, move |program, context| {
        let (src, dst) =
            (program.source(arg::src, &src)?, program.output(arg::dst, &dst.clone()?)?);
        let resampling = describe(context, algorithm, &program[src], &program[dst])?;
        let ops = program.take_post_ops(dst)?;
        program.compute(&[src], &[dst], &ops, |target| resampling.dst(target))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_resampling_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    _factors: Array<f32>,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst] = [diff_src, diff_dst].map(Desc::or_zero);
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    create((out, engine, attributes), primitive_kind::resampling, pass, move |program, context| {
        let [diff_dst, diff_src] = context.hinted_gradients(program, &diff_dst, &diff_src)?;
        let (from, to) = (&program[diff_dst], &program[diff_src]);
        let forward = describe(context, algorithm, to, from)?.plan_forward(&program.cpu)?;
        program.main(&forward.backward().diff_dst(from).diff_src(to), &[diff_dst], &[diff_src])
    })
}
