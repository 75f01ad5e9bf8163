//! Pooling.

use super::prelude::*;
use super::window::{Geometry, Window, per_axis};
use crate::desc::{Dims, sizes};
use oxidnn_primitives::{Eltwise, PoolKind, Pooling, Primitive, bf16, f16};

const NAME: &str = "pooling";

struct Settings {
    algorithm: i32,
    kernel: Result<Dims>,
    window: Result<Window>,
}

impl Settings {
    fn read(algorithm: i32, data: &Desc, kernel: Array<i64>, window: [Array<i64>; 4]) -> Self {
        Settings { algorithm, kernel: per_axis(data, &kernel), window: Window::read(data, window) }
    }

    /// The geometry, and what makes the descriptor for the part of the source that it uses.
    fn describe(
        &self,
        context: &mut Context,
        src: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Result<(Geometry, impl Fn(&Geometry, &MemoryDesc) -> Pooling + use<>)> {
        let kind = match self.algorithm {
            alg_kind::pooling_max => PoolKind::Max,
            alg_kind::pooling_avg_exclude_padding => PoolKind::Average,
            // The padding covers every window, so the divisor is always the kernel's size.
            alg_kind::pooling_avg_include_padding => PoolKind::AverageWithPadding,
            other => return Err(foreign_algorithm(NAME, other)),
        };
        let kernel = self.kernel.clone()?;
        context.note(query::alg_kind, self.algorithm);
        context.note(query::kernel, kernel);
        let kernel = sizes(&kernel[..spatial(src).len()])?;
        let geometry = self.window.clone()?.geometry(context, &kernel, [src, dst])?;
        let is_inference = context.prop_kind == prop_kind::forward_inference;
        Ok((geometry, move |geometry: &Geometry, src: &MemoryDesc| {
            let pooling = Pooling::new(src, kind, &kernel)
                .stride(&geometry.stride)
                .dilation(&geometry.dilation);
            let pooling = pooling.unequal_padding(&geometry.pad_begin, &geometry.pad_end);
            if is_inference { pooling } else { pooling.training() }
        }))
    }
}

/// Where oneDNN's maximum starts from, for a result of this type.
fn lowest(data_type: DataType) -> f32 {
    match data_type {
        DataType::F16 => f16::MIN.into(),
        DataType::Bf16 => bf16::MIN.into(),
        DataType::U8 => 0.0,
        DataType::I8 => i8::MIN.into(),
        DataType::I32 => i32::MIN as f32,
        _ => f32::MIN,
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_pooling_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    algorithm: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    strides: Array<i64>,
    kernel: Array<i64>,
    dilations: Array<i64>,
    pad_begin: Array<i64>,
    pad_end: Array<i64>,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    let settings =
        Settings::read(algorithm, &src, kernel, [strides, dilations, pad_begin, pad_end]);
    create((out, engine, attributes), primitive_kind::pooling, pass, move |program, context| {
        let [least_src, min] = [src.native()?, dst.native()?].map(|own| lowest(own.data_type()));
        let (src, dst) = (program.source(arg::src, &src)?, program.output(arg::dst, &dst)?);
        let (geometry, describe) = settings.describe(context, &program[src], &program[dst])?;
        let may_be_lower = (geometry.has_empty_window && min != f32::MIN) || least_src < min;
        let is_floored = algorithm == alg_kind::pooling_max && may_be_lower;
        let mut ops = Vec::from_iter(
            is_floored.then_some(Op::unary(Eltwise::Clip { min, max: f32::INFINITY })),
        );
        geometry.on_used_part(program, src, false, |program, src| {
            let (pooling, mut outputs) = (describe(&geometry, &program[src]), vec![dst]);
            if let [_, workspace] = &pooling.infer()?[..] {
                outputs.push(program.argument(arg::workspace, &workspace.clone().into(), true)?);
            }
            ops.extend(program.take_post_ops(dst)?);
            program.compute(&[src], &outputs, &ops, |target| pooling.dst(target))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_pooling_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    strides: Array<i64>,
    kernel: Array<i64>,
    dilations: Array<i64>,
    pad_begin: Array<i64>,
    pad_end: Array<i64>,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst] = [diff_src, diff_dst].map(Desc::or_zero);
    let settings =
        Settings::read(algorithm, &diff_src, kernel, [strides, dilations, pad_begin, pad_end]);
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    create((out, engine, attributes), primitive_kind::pooling, pass, move |program, context| {
        let [diff_dst, diff_src] = context.hinted_gradients(program, &diff_dst, &diff_src)?;
        let mut inputs = vec![diff_dst];
        if algorithm == alg_kind::pooling_max {
            let lack = || Error::invalid(NAME, "the hint should be max pooling for training");
            let workspace = context.hinted(arg::workspace).ok_or_else(lack)?;
            inputs.push(program.argument(arg::workspace, workspace, false)?);
        }
        let (geometry, describe) =
            settings.describe(context, &program[diff_src], &program[diff_dst])?;
        geometry.on_used_part(program, diff_src, true, |program, diff_src| {
            let (from, to) = (&program[diff_dst], &program[diff_src]);
            let forward = describe(&geometry, to).plan_forward(&program.cpu)?;
            program.main(&forward.backward().diff_dst(from).diff_src(to), &inputs, &[diff_src])
        })
    })
}
