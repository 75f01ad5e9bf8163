//! What layer and group normalisation share: statistics over the last axes of a view of the source.

use super::normalisation::Flags;
use super::prelude::*;
use crate::constants::normalization_flags::{rms_norm, use_global_stats};
use oxidnn_primitives::{BinaryOp, Eltwise, LayerNorm, ReduceOp};

pub(super) struct Norm {
    pub(super) src: TensorId,
    /// The first of the normalised axes.
    pub(super) axis: usize,
    pub(super) flags: Flags,
    pub(super) epsilon: f32,
}

/// With the normalised axes at length 1. An RMS norm has no mean.
#[derive(Clone, Copy)]
pub(super) struct Statistics {
    pub(super) mean: Option<TensorId>,
    pub(super) variance: TensorId,
}

impl Norm {
    /// Without the parameters.
    pub(super) fn describe(&self, program: &Builder<'_>) -> LayerNorm {
        let src = &program[self.src];
        let norm = LayerNorm::new(src, self.axis..src.rank()).epsilon(self.epsilon);
        if self.flags.has(rms_norm) { norm.rms() } else { norm }
    }

    /// Declares the statistics. Without a descriptor, they lie as the source's lines do.
    pub(super) fn statistics(
        &self,
        program: &mut Builder<'_>,
        desc: &Desc,
        written: bool,
    ) -> Result<Statistics> {
        let src = &program[self.src];
        let (lines, ones) = (src.dims()[..self.axis].to_vec(), vec![1; src.rank() - self.axis]);
        let desc = desc.or(MemoryDesc::new(&lines, DataType::F32, Layout::Any)?);
        let given = desc.native()?;
        ensure!(given.dims() == lines, program.name, "the statistics are {given}, not {lines:?}");
        supported!(
            given.data_type() == DataType::F32,
            program.name,
            "the type of the statistics {given}"
        );
        let strides = src.strides().map(|strides| &strides[..self.axis]);
        let order = strides
            .map(|strides| MemoryDesc::strided(&lines, DataType::F32, strides))
            .transpose()?;
        let mut declare = |number| {
            let statistic = program.argument(number, &desc, written)?;
            if let Some(order) = &order {
                program.settle_without_gaps(statistic, order.clone());
            }
            program.reshape(statistic, &[&lines[..], &ones].concat())
        };
        let mean = (!self.flags.has(rms_norm)).then(|| declare(arg::mean)).transpose()?;
        Ok(Statistics { mean, variance: declare(arg::variance)? })
    }

    /// The steps that subtract any mean, and then the one that divides by the standard deviation.
    pub(super) fn standardise(
        &self,
        program: &mut Builder<'_>,
        statistics: Statistics,
    ) -> Result<Vec<Op>> {
        let deviation = program.mapped(
            statistics.variance,
            &[Op::linear(1.0, self.epsilon), Op::unary(Eltwise::Sqrt)],
        )?;
        let centre = statistics.mean.map(|mean| Op::binary(BinaryOp::Sub, mean));
        Ok(centre.into_iter().chain([Op::binary(BinaryOp::Div, deviation)]).collect())
    }

    /// The gradients of parameters that have the source's rank, by elementwise steps.
    pub(super) fn parameter_gradients(
        &self,
        program: &mut Builder<'_>,
        (diff_dst, statistics): (TensorId, Statistics),
        [diff_scale, diff_shift]: [TensorId; 2],
    ) -> Result<()> {
        if program.is_wanted(diff_scale) {
            let ops =
                [self.standardise(program, statistics)?, vec![Op::multiply(diff_dst)]].concat();
            let terms = program.mapped(self.src, &ops)?;
            program.reduce(ReduceOp::Sum, terms, diff_scale)?;
        }
        if program.is_wanted(diff_shift) {
            program.reduce(ReduceOp::Sum, diff_dst, diff_shift)?;
        }
        Ok(())
    }

    /// The source's gradient, for a scale that has its rank.
    pub(super) fn src_gradient(
        &self,
        program: &mut Builder<'_>,
        (diff_dst, statistics): (TensorId, Statistics),
        scale: Option<TensorId>,
        diff_src: TensorId,
    ) -> Result<()> {
        let mut ops = Vec::from_iter(scale.map(Op::multiply));
        if self.flags.has(use_global_stats) {
            ops.extend(self.standardise(program, statistics)?.pop());
            return program.apply(diff_dst, &ops, diff_src);
        }
        let scaled = if ops.is_empty() { diff_dst } else { program.mapped(diff_dst, &ops)? };
        self.backward(
            program,
            self.describe(program),
            (&[scaled, self.src], statistics),
            &[diff_src],
        )
    }

    /// Appends the backward pass of `norm`, whose first input and output are the two gradients.
    pub(super) fn backward(
        &self,
        program: &mut Builder<'_>,
        norm: LayerNorm,
        (inputs, Statistics { mean, variance }): (&[TensorId], Statistics),
        outputs: &[TensorId],
    ) -> Result<()> {
        let backward = norm.plan_forward(&program.cpu)?.backward().given_statistics();
        let backward = backward.diff_dst(&program[inputs[0]]).diff_src(&program[outputs[0]]);
        program.main(&backward, &[inputs, &[mean.unwrap_or(variance), variance]].concat(), outputs)
    }
}
