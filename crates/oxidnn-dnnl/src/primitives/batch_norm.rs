//! Batch normalisation.
//!
//! With a fused ReLU, oneDNN's backward pass gets neither the shift nor the result, but a workspace.
//! Ours is a copy of the result, which oxidnn reads for a layer with a residual.

use super::normalisation::{Flags, parameter, vector};
use super::prelude::*;
use crate::constants::normalization_flags::*;
use oxidnn_primitives::{BatchNorm, Eltwise};

const NAME: &str = "batch normalisation";
const FLAGS: i32 = use_global_stats | use_scale | use_shift | fuse_norm_relu | fuse_norm_add_relu;

/// The primitive without a residual or ReLU, and the descriptor of a value for each channel.
fn describe(src: &MemoryDesc, flags: Flags, epsilon: f32) -> Result<(BatchNorm, Desc)> {
    ensure!(src.rank() >= 2, NAME, "src {src} has no channels");
    let norm = BatchNorm::new(src).epsilon(epsilon);
    let norm = if flags.has(use_global_stats) { norm } else { norm.training() };
    Ok((norm, vector(src.dims()[1], DataType::F32)?))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_batch_normalization_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    epsilon: f32,
    flags: i32,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    let kind = primitive_kind::batch_normalization;
    create((out, engine, attributes), kind, pass, move |program, context| {
        let flags = Flags::read(context, flags, FLAGS, epsilon)?;
        let src = program.source(arg::src, &src)?;
        let dst = program.result(arg::dst, &dst, src)?;
        let (mut norm, channels) = describe(&program[src], flags, epsilon)?;
        let scale = parameter(program, flags.has(use_scale), arg::scale, &channels)?;
        let shift = parameter(program, flags.has(use_shift), arg::shift, &channels)?;

        let (mut inputs, mut outputs) = (vec![src, scale, shift], vec![dst]);
        for number in [arg::mean, arg::variance] {
            match flags.has(use_global_stats) {
                true => inputs.push(program.input(number, &channels)?),
                false => {
                    outputs.push(program.output_if(context.is_training(), number, &channels)?)
                }
            }
        }
        if flags.has(fuse_norm_add_relu) {
            let residual = program.source(arg::src_1, &program[dst].clone().into())?;
            norm = norm.residual(&program[residual]);
            inputs.push(residual);
        }

        let (mut ops, relu) = (program.take_post_ops(dst)?, Op::unary(Eltwise::Relu));
        let fused = flags.has(fuse_norm_relu | fuse_norm_add_relu);
        let has_workspace = fused && context.is_training();

        let ends_in_relu = ops == [relu];
        if ends_in_relu {
            ops.clear();
        }
        supported!(!has_workspace || ops.is_empty(), NAME, "post-ops beside a workspace");
        let norm = if fused || ends_in_relu { norm.relu() } else { norm };
        program.compute(&inputs, &outputs, &ops, |target| norm.dst(target))?;

        if has_workspace {
            let workspace =
                program.argument(arg::workspace, &program[dst].compact().into(), true)?;
            program.copy(dst, workspace)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_batch_normalization_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    src: Option<&Desc>,
    epsilon: f32,
    flags: i32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst, src] = [diff_src, diff_dst, src].map(Desc::or_zero);
    let (kind, pass) = (primitive_kind::batch_normalization, Pass::Backward(prop_kind, hint));
    create((out, engine, attributes), kind, pass, move |program, context| {
        let flags = Flags::read(context, flags, FLAGS, epsilon)?;
        let src = program.source(arg::src, &src)?;
        let [diff_dst, diff_src] = program.gradients(src, &diff_dst, &diff_src)?;
        let (mut norm, channels) = describe(&program[src], flags, epsilon)?;
        let mut inputs = vec![
            diff_dst,
            src,
            parameter(program, flags.has(use_scale), arg::scale, &channels)?,
            parameter(program, false, arg::shift, &channels)?,
            program.input(arg::mean, &channels)?,
            program.input(arg::variance, &channels)?,
        ];
        let [diff_scale, diff_shift] = flags.parameter_gradients(program, context, &channels)?;
        let mut outputs = vec![diff_src, diff_scale, diff_shift];

        if flags.has(fuse_norm_relu | fuse_norm_add_relu) {
            let lack = || Error::invalid(NAME, "the hint should be the fused pass for training");
            let dst =
                program.input(arg::workspace, context.hinted(arg::workspace).ok_or_else(lack)?)?;
            norm = norm.residual(&program[diff_dst]).dst(&program[dst]).relu();
            inputs.push(dst);
            let (adds, desc) = (flags.has(fuse_norm_add_relu), program[diff_dst].clone().into());
            outputs.push(program.output_if(adds, arg::diff_src_1, &desc)?);
        }
        let backward = norm.plan_forward(&program.cpu)?.backward();
        let backward = backward.diff_dst(&program[diff_dst]).diff_src(&program[diff_src]);
        program.main(&backward, &inputs, &outputs)
    })
}
