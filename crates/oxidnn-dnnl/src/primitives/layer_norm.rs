//! Layer normalisation over the last axis.

use super::normalisation::{Flags, vector};
use super::prelude::*;
use super::standardise::{Norm, Statistics};
use crate::constants::data_type;
use crate::constants::normalization_flags::{rms_norm, use_global_stats, use_scale, use_shift};
use crate::desc::native_type;
use oxidnn_primitives::LayerNorm;

fn declare(
    program: &mut Builder<'_>,
    context: &mut Context,
    src: &Desc,
    flags: i32,
    epsilon: f32,
) -> Result<Norm> {
    let flags =
        Flags::read(context, flags, use_global_stats | use_scale | use_shift | rms_norm, epsilon)?;
    ensure!(src.rank() >= 2, program.name, "src should have two axes or more");
    Ok(Norm { src: program.source(arg::src, src)?, axis: src.rank() - 1, flags, epsilon })
}

impl Norm {
    fn with_parameters(&self, program: &Builder<'_>) -> LayerNorm {
        let norm = self.describe(program);
        let norm = if self.flags.has(use_scale) { norm.scale() } else { norm };
        if self.flags.has(use_shift) { norm.shift() } else { norm }
    }

    fn parameter_desc(&self, program: &Builder<'_>, data_type: i32) -> Result<Desc> {
        vector(program[self.src].dims()[self.axis], native_type(data_type)?)
    }

    /// Declares the scale or the shift, if its flag is set.
    fn parameter(
        &self,
        program: &mut Builder<'_>,
        flag: i32,
        desc: &Desc,
    ) -> Result<Option<TensorId>> {
        let number = if flag == use_scale { arg::scale } else { arg::shift };
        self.flags.has(flag).then(|| program.source(number, desc)).transpose()
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_layer_normalization_forward_primitive_desc_create_v2(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    statistics: Option<&Desc>,
    parameter_type: i32,
    epsilon: f32,
    flags: i32,
    attributes: Option<&Attributes>,
) -> Status {
    let [src, dst, statistics] = [src, dst, statistics].map(Desc::or_zero);
    let (kind, pass) = (primitive_kind::layer_normalization, Pass::Forward(prop_kind));
    create((out, engine, attributes), kind, pass, move |program, context| {
        let norm = declare(program, context, &src, flags, epsilon)?;
        let dst = program.result(arg::dst, &dst, norm.src)?;
        let parameter = norm.parameter_desc(program, parameter_type)?;
        let scale = norm.parameter(program, use_scale, &parameter)?;
        let shift = norm.parameter(program, use_shift, &parameter)?;
        let mut post_ops = Vec::from_iter(program.take_scales(arg::src, dst)?.map(Op::multiply));
        post_ops.extend(program.take_post_ops(dst)?);

        if norm.flags.has(use_global_stats) {
            let statistics = norm.statistics(program, &statistics, false)?;
            let mut ops = norm.standardise(program, statistics)?;
            ops.extend(scale.map(Op::multiply));
            ops.extend(shift.map(Op::add));
            return program.apply(norm.src, &[ops, post_ops].concat(), dst);
        }
        let inputs = Vec::from_iter([norm.src].into_iter().chain(scale).chain(shift));
        let (mut forward, mut outputs) = (norm.with_parameters(program), vec![dst]);
        if context.is_training() {
            forward = forward.keep_statistics();
            let Statistics { mean, variance } = norm.statistics(program, &statistics, true)?;
            outputs.extend([
                mean.unwrap_or_else(|| program.unwanted(program[variance].clone())),
                variance,
            ]);
        }
        program.compute(&inputs, &outputs, &post_ops, |target| forward.dst(target))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_layer_normalization_backward_primitive_desc_create_v2(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    src: Option<&Desc>,
    statistics: Option<&Desc>,
    diff_parameter_type: i32,
    parameter_type: i32,
    epsilon: f32,
    flags: i32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst, src, statistics] =
        [diff_src, diff_dst, src, statistics].map(Desc::or_zero);
    let (kind, pass) = (primitive_kind::layer_normalization, Pass::Backward(prop_kind, hint));
    create((out, engine, attributes), kind, pass, move |program, context| {
        let norm = declare(program, context, &src, flags, epsilon)?;
        let [diff_dst, diff_src] = program.gradients(norm.src, &diff_dst, &diff_src)?;
        let statistics = norm.statistics(program, &statistics, false)?;
        let scale =
            norm.parameter(program, use_scale, &norm.parameter_desc(program, parameter_type)?)?;
        let parameter = norm.parameter_desc(program, diff_parameter_type)?;
        let [diff_scale, diff_shift] =
            norm.flags.parameter_gradients(program, context, &parameter)?;

        if norm.flags.has(use_global_stats) {
            let dims = [&vec![1; norm.axis][..], parameter.native()?.dims()].concat();
            let gradients =
                [program.reshape(diff_scale, &dims)?, program.reshape(diff_shift, &dims)?];
            norm.parameter_gradients(program, (diff_dst, statistics), gradients)?;
            return norm.src_gradient(program, (diff_dst, statistics), scale, diff_src);
        }
        let inputs = Vec::from_iter([diff_dst, norm.src].into_iter().chain(scale));
        let mut outputs = vec![diff_src];
        outputs.extend(norm.flags.has(use_scale).then_some(diff_scale));
        outputs.extend(norm.flags.has(use_shift).then_some(diff_shift));
        norm.backward(program, norm.with_parameters(program), (&inputs, statistics), &outputs)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_layer_normalization_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    statistics: Option<&Desc>,
    epsilon: f32,
    flags: i32,
    attributes: Option<&Attributes>,
) -> Status {
    dnnl_layer_normalization_forward_primitive_desc_create_v2(
        out,
        engine,
        prop_kind,
        src,
        dst,
        statistics,
        data_type::f32,
        epsilon,
        flags,
        attributes,
    )
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_layer_normalization_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    src: Option<&Desc>,
    statistics: Option<&Desc>,
    epsilon: f32,
    flags: i32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let single = data_type::f32;
    dnnl_layer_normalization_backward_primitive_desc_create_v2(
        out, engine, prop_kind, diff_src, diff_dst, src, statistics, single, single, epsilon,
        flags, hint, attributes,
    )
}
