//! Products whose factors have scales or zero points.
//!
//! Bytes are multiplied as bytes where all that they need can be done to the finished sums. Any other
//! factor first becomes the floats that it stands for.

use super::prelude::*;
use super::product::{Tensors, per_channel};
use crate::program::{Encoding, Grouped, is_byte};
use oxidnn_primitives::{BinaryOp, Eltwise};

#[derive(Clone, Copy, PartialEq)]
enum Factor {
    Src,
    Weights,
}

impl Tensors {
    /// For a forward pass: takes the factors' scales and zero points. The weights are as oneDNN orders their axes.
    pub(super) fn decode(mut self, program: &mut Builder<'_>, context: &Context) -> Result<Self> {
        if !context.is_forward() {
            return Ok(self);
        }
        let dims = [self.src, self.weights].map(|factor| program[factor].dims().to_vec());
        let mut encodings = [
            program.take_encoding(arg::src, &dims[0])?,
            program.take_encoding(arg::weights, &dims[1])?,
        ];
        for (factor, encoding) in [Factor::Src, Factor::Weights].into_iter().zip(&mut encodings) {
            let dims = encoding
                .scales
                .as_ref()
                .and_then(|own| self.on_result(program, context, factor, own));
            if let Some((scales, dims)) =
                dims.and_then(|dims| Some((encoding.scales.take()?, dims)))
            {
                let scales = program.spread(&scales)?;
                self.scales.push(program.reshape(scales, &dims)?);
            }
        }
        let are_bytes = is_byte(&program[self.src]) && is_byte(&program[self.weights]);
        if are_bytes
            && let Some(zero_points) = self.byte_zero_points(program, context, &encodings)?
        {
            return Ok(Tensors { zero_points, ..self });
        }
        let (src, weights) = (
            program.decoded(self.src, &encodings[0])?,
            program.decoded(self.weights, &encodings[1])?,
        );
        Ok(Tensors { src, weights, ..self })
    }

    /// The dimensions with which a factor's values broadcast to the result, if each sum meets only one of them.
    fn on_result(
        &self,
        program: &Builder<'_>,
        context: &Context,
        factor: Factor,
        own: &Grouped,
    ) -> Option<Vec<usize>> {
        let (dst, counts) = (&program[self.dst], program[own.values].dims());
        let dims =
            Vec::from_iter(counts.iter().zip(&own.groups).map(|(count, group)| count * group));
        let count: usize = dims.iter().product();
        if count == 1 {
            return Some(vec![1; dst.rank()]);
        }
        if context.kind == primitive_kind::matmul {
            let summed = dims.len().checked_sub(if factor == Factor::Src { 1 } else { 2 })?;
            return (dims[summed] == 1).then_some(dims);
        }
        let kept = (dims.len() + 1).checked_sub(program[self.src].rank())?;
        let is_per_channel = count == dst.dims()[1] && dims[kept..].iter().all(|&size| size == 1);
        (factor == Factor::Weights && is_per_channel).then(|| per_channel(dst, 1))
    }

    /// The zero points as oxidnn's products of bytes take them, if they can.
    fn byte_zero_points(
        &self,
        program: &mut Builder<'_>,
        context: &Context,
        [of_src, of_weights]: &[Encoding; 2],
    ) -> Result<Option<Vec<TensorId>>> {
        let channels = per_channel(&program[self.dst], self.channel_axis);
        let [src_type, weights_type] =
            [self.src, self.weights].map(|factor| program[factor].data_type());
        let src_fits = of_src.zero_points.as_ref().is_none_or(|own| {
            program[own.values].element_count() == 1 && program.fit(own.values, src_type)
        });
        let weights_fit = of_weights.zero_points.as_ref().is_none_or(|own| {
            let is_per_channel = self.on_result(program, context, Factor::Weights, own)
                == Some(channels.clone())
                && own.groups.iter().all(|&group| group == 1);
            (is_per_channel || program[own.values].element_count() == 1)
                && program.fit(own.values, weights_type)
        });
        if !(src_fits && weights_fit && of_src.scales.is_none() && of_weights.scales.is_none()) {
            return Ok(None);
        }
        let mut zero_points = vec![match &of_src.zero_points {
            Some(own) => program.reshape(own.values, &[])?,
            None => program.zeros(MemoryDesc::new(&[], src_type, Layout::RowMajor)?)?,
        }];
        if let Some(own) = &of_weights.zero_points {
            let vector = program.reshape(own.values, &[program[own.values].element_count()])?;
            zero_points.push(program.broadcast(vector, &[channels[self.channel_axis]])?);
        }
        Ok(Some(zero_points))
    }

    /// All that follows the sums of a product of bytes. Scales and the bias become one multiplication and one addition
    /// for each channel, and a result in `u8` gets the steps that kernels do in registers.
    pub(super) fn rescaling(
        &self,
        program: &mut Builder<'_>,
        post_ops: Vec<Op>,
        of_dst: &Encoding,
    ) -> Result<Vec<Op>> {
        let channels = per_channel(&program[self.dst], self.channel_axis);
        let is_per_channel = |program: &Builder<'_>, own: TensorId| {
            program[own].dims() == channels || program[own].element_count() == 1
        };
        let is_uniform =
            self.scales.iter().chain(&self.bias).all(|&own| is_per_channel(program, own));
        let is_clamp = post_ops.is_empty() || post_ops == [Op::unary(Eltwise::Relu)];
        let requantises = is_uniform && is_clamp && program[self.dst].data_type() == DataType::U8;
        let (zero_point, divisor) =
            (of_dst.zero_points.as_ref(), of_dst.scales.as_ref().map(|own| own.values));
        let divides = requantises
            && divisor.is_none_or(|own| is_per_channel(program, own) && program.are_positive(own));
        let zero_point = divides
            .then(|| zero_point.map_or(Some(0), |own| program.value_of(own.values)))
            .flatten();
        let zero_point = zero_point.and_then(|value| u8::try_from(value).ok()).map(f32::from);

        let mut ops = Vec::from_iter(self.scales.iter().copied().map(Op::multiply));
        let divide =
            Vec::from_iter(zero_point.and(divisor).map(|own| Op::binary(BinaryOp::Div, own)));
        let is_rescaled = zero_point.is_some() || !ops.is_empty() || self.bias.is_some();
        if is_uniform && is_rescaled {
            let (ones, factors) =
                (program.constant(&channels, 1.0)?, [ops, divide.clone()].concat());
            ops = vec![Op::multiply(if factors.is_empty() {
                ones
            } else {
                program.mapped(ones, &factors)?
            })];
        }
        match (self.bias, zero_point) {
            (Some(bias), Some(_)) => {
                let bias = program.broadcast(bias, &channels)?;
                ops.push(Op::add(program.mapped(bias, &divide)?));
            }
            (Some(bias), None) => ops.push(Op::add(program.widened(bias)?)),
            (None, Some(_)) => ops.push(Op::add(program.constant(&channels, 0.0)?)),
            (None, None) => {}
        }
        let Some(zero_point) = zero_point else {
            return Ok([ops, post_ops, program.encoding(of_dst)?].concat());
        };
        let (min, max) = (if post_ops.is_empty() { -zero_point } else { 0.0 }, 255.0 - zero_point);
        ops.extend([
            Op::unary(Eltwise::Clip { min, max }),
            Op::unary(Eltwise::Round),
            Op::linear(1.0, zero_point),
        ]);
        Ok(ops)
    }
}
