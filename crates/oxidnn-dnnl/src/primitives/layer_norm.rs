//! Layer normalisation over the last axis.
//!
//! oxidnn's always finds its own statistics. With given ones, it is a few elementwise steps.

use super::normalisation::{Flags, vector};
use super::prelude::*;
use crate::constants::data_type;
use crate::constants::normalization_flags::{use_global_stats, use_scale, use_shift};
use crate::desc::native_type;
use oxidnn_primitives::{BinaryOp, Eltwise, LayerNorm, ReduceOp, Reduction};

const NAME: &str = "layer normalisation";

/// What both passes know.
struct Norm {
    src: Tensor,
    /// The normalised axis.
    axis: usize,
    flags: Flags,
    epsilon: f32,
}

impl Norm {
    fn new(
        program: &mut Builder<'_>,
        context: &mut Context,
        src: &Desc,
        flags: i32,
        epsilon: f32,
    ) -> Result<Self> {
        let flags = Flags::read(context, flags, use_global_stats | use_scale | use_shift, epsilon)?;
        ensure!(src.rank() >= 2, NAME, "src should have two axes or more");
        Ok(Norm { src: program.source(arg::src, src)?, axis: src.rank() - 1, flags, epsilon })
    }

    fn describe(&self, program: &Builder<'_>) -> LayerNorm {
        let norm =
            LayerNorm::new(&program[self.src], self.axis..self.axis + 1).epsilon(self.epsilon);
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
    ) -> Result<Option<Tensor>> {
        let number = if flag == use_scale { arg::scale } else { arg::shift };
        self.flags.has(flag).then(|| program.source(number, desc)).transpose()
    }

    /// Declares the mean and the variance, and gives them a last axis of length 1.
    fn statistics(
        &self,
        program: &mut Builder<'_>,
        desc: &Desc,
        written: bool,
    ) -> Result<[Tensor; 2]> {
        let lines = program[self.src].dims()[..self.axis].to_vec();
        let desc = desc.or(MemoryDesc::new(&lines, DataType::F32, Layout::Any)?);
        let given = desc.native()?;
        ensure!(given.dims() == lines, NAME, "the statistics are {given}, not {lines:?}");
        supported!(given.data_type() == DataType::F32, NAME, "the type of the statistics {given}");
        // Statistics whose layout is open lie as the source's lines do.
        let strides = program[self.src].strides().map(|strides| &strides[..self.axis]);
        let order = strides
            .map(|strides| MemoryDesc::strided(&lines, DataType::F32, strides))
            .transpose()?;
        let mut declare = |number| {
            let statistic = program.argument(number, &desc, written)?;
            if let Some(order) = &order {
                program.settle_without_gaps(statistic, order.clone());
            }
            program.reshape(statistic, &[&lines[..], &[1]].concat())
        };
        Ok([declare(arg::mean)?, declare(arg::variance)?])
    }

    /// The steps that subtract the given mean and divide by the standard deviation.
    fn standardise(
        &self,
        program: &mut Builder<'_>,
        [mean, variance]: [Tensor; 2],
    ) -> Result<[Op; 2]> {
        let deviation = program.temporary_like(variance);
        let functions = [Eltwise::Linear { scale: 1.0, shift: self.epsilon }, Eltwise::Sqrt];
        program.apply(variance, &functions.map(Op::unary), deviation)?;
        Ok([Op::binary(BinaryOp::Sub, mean), Op::binary(BinaryOp::Div, deviation)])
    }

    /// Sums `values` over all lines into a parameter's gradient.
    fn sum_lines(&self, program: &mut Builder<'_>, values: Tensor, sum: Tensor) -> Result<()> {
        let dims = [&vec![1; self.axis][..], program[sum].dims()].concat();
        let (sum, axes) = (program.reshape(sum, &dims)?, Vec::from_iter(0..self.axis));
        let reduction = Reduction::new(&program[values], ReduceOp::Sum, &axes).dst(&program[sum]);
        program.step(&reduction, &[values], &[sum])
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
        let norm = Norm::new(program, context, &src, flags, epsilon)?;
        let dst = program.result(arg::dst, &dst, norm.src)?;
        let parameter = norm.parameter_desc(program, parameter_type)?;
        let scale = norm.parameter(program, use_scale, &parameter)?;
        let shift = norm.parameter(program, use_shift, &parameter)?;
        let post_ops = program.take_post_ops(dst)?;

        if norm.flags.has(use_global_stats) {
            let statistics = norm.statistics(program, &statistics, false)?;
            let mut ops = norm.standardise(program, statistics)?.to_vec();
            ops.extend(scale.map(Op::multiply));
            ops.extend(shift.map(|shift| Op::binary(BinaryOp::Add, shift)));
            return program.apply(norm.src, &[ops, post_ops].concat(), dst);
        }
        let inputs = Vec::from_iter([norm.src].into_iter().chain(scale).chain(shift));
        let (mut forward, mut outputs) = (norm.describe(program), vec![dst]);
        if context.is_training() {
            forward = forward.keep_statistics();
            outputs.extend(norm.statistics(program, &statistics, true)?);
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
        let norm = Norm::new(program, context, &src, flags, epsilon)?;
        let [diff_dst, diff_src] = program.gradients(norm.src, &diff_dst, &diff_src)?;
        let statistics = norm.statistics(program, &statistics, false)?;
        let scale =
            norm.parameter(program, use_scale, &norm.parameter_desc(program, parameter_type)?)?;
        let parameter = norm.parameter_desc(program, diff_parameter_type)?;
        let [diff_scale, diff_shift] =
            norm.flags.parameter_gradients(program, context, &parameter)?;

        if norm.flags.has(use_global_stats) {
            let [centre, divide] = norm.standardise(program, statistics)?;
            if program.is_wanted(diff_scale) {
                let terms = program.temporary_like(diff_dst);
                program.apply(norm.src, &[centre, divide, Op::multiply(diff_dst)], terms)?;
                norm.sum_lines(program, terms, diff_scale)?;
            }
            if program.is_wanted(diff_shift) {
                norm.sum_lines(program, diff_dst, diff_shift)?;
            }
            let ops = Vec::from_iter(scale.map(Op::multiply).into_iter().chain([divide]));
            return program.apply(diff_dst, &ops, diff_src);
        }
        let inputs = Vec::from_iter([diff_dst, norm.src].into_iter().chain(scale));
        let mut outputs = vec![diff_src];
        outputs.extend(norm.flags.has(use_scale).then_some(diff_scale));
        outputs.extend(norm.flags.has(use_shift).then_some(diff_shift));
        let backward = norm.describe(program).plan_forward(program.cpu)?.backward();
        let backward = backward.diff_dst(&program[diff_dst]).diff_src(&program[diff_src]);
        program.main(&backward, &inputs, &outputs)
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
