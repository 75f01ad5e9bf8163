//! What convolution, inner product and matmul share: bias, fused post-ops and the two gradients.

use super::prelude::*;
use crate::program::is_byte;
use oxidnn_primitives::{
    Conv, DataBackward, Fused, InnerProduct, Matmul, Plan, PostOp, Primitive, ReduceOp,
    WeightsBackward,
};

/// The methods that oxidnn's three products have alike.
pub(crate) trait ProductDescriptor: Primitive {
    /// With zero points, it is a product of bytes.
    fn finished(
        self,
        zero_points: usize,
        bias: bool,
        post_ops: Vec<PostOp>,
        dst: &MemoryDesc,
    ) -> Self;

    fn gradients(
        plan: &Plan<Self>,
        diff_dst: &MemoryDesc,
    ) -> (DataBackward<Self>, WeightsBackward<Self>);
}

macro_rules! products {
    ($($product:ty),*) => {$(
        impl ProductDescriptor for $product {
            fn finished(self, zero_points: usize, bias: bool, post_ops: Vec<PostOp>, dst: &MemoryDesc) -> Self {
                let product = match zero_points {
                    0 if bias => self.f32_bias(),
                    0 => self,
                    1 => self.integer(),
                    _ => self.integer_with_zero_points(),
                };
                post_ops.into_iter().fold(product, Self::then).dst(dst)
            }

            fn gradients(
                plan: &Plan<Self>,
                diff_dst: &MemoryDesc,
            ) -> (DataBackward<Self>, WeightsBackward<Self>) {
                (plan.backward_data(diff_dst), plan.backward_weights(diff_dst))
            }
        }
    )*};
}
products!(Conv, InnerProduct, Matmul);

/// A product's tensors, or in a backward pass their gradients where it has those.
#[derive(Clone)]
pub(crate) struct Tensors {
    pub(crate) src: TensorId,
    pub(crate) weights: TensorId,
    /// It has the rank of `dst`, and broadcasts to it.
    pub(crate) bias: Option<TensorId>,
    pub(crate) dst: TensorId,
    pub(crate) channel_axis: usize,
    /// For a product of bytes: the source's, and any of the weights.
    pub(crate) zero_points: Vec<TensorId>,
    /// The factors' scales that the sums are multiplied by.
    pub(crate) scales: Vec<TensorId>,
}

impl Tensors {
    pub(crate) fn matrices(src: TensorId, weights: TensorId, dst: TensorId) -> Self {
        Tensors {
            src,
            weights,
            bias: None,
            dst,
            channel_axis: 1,
            zero_points: Vec::new(),
            scales: Vec::new(),
        }
    }

    /// Declares the arguments of a pass. A bias is a vector for the channels, except in matmul.
    pub(super) fn declare(
        program: &mut Builder<'_>,
        context: &Context,
        [src, weights, bias, dst]: &[Desc; 4],
    ) -> Result<Self> {
        let (src, weights, dst) = match context.prop_kind {
            prop_kind::backward_data => (
                program.output(arg::diff_src, src)?,
                program.input(arg::weights, weights)?,
                program.input(arg::diff_dst, dst)?,
            ),
            prop_kind::backward_weights => (
                program.input(arg::src, src)?,
                program.output(arg::diff_weights, weights)?,
                program.input(arg::diff_dst, dst)?,
            ),
            _ => (
                program.input(arg::src, src)?,
                program.input(arg::weights, weights)?,
                program.output(arg::dst, dst)?,
            ),
        };
        let rank = program[dst].rank();
        ensure!(rank >= 2, program.name, "dst {} should have two axes or more", program[dst]);
        let is_matmul = context.kind == primitive_kind::matmul;
        let channel_axis = if is_matmul { rank - 1 } else { 1 };
        let tensors = Tensors { channel_axis, ..Tensors::matrices(src, weights, dst) };
        if bias.is_zero() {
            return Ok(tensors);
        }

        let bias = match context.is_forward() {
            true => program.input(arg::bias, bias)?,
            false => program.output(arg::diff_bias, bias)?,
        };
        ensure!(
            is_matmul || program[bias].rank() == 1,
            "bias",
            "{} is not a vector",
            program[bias]
        );
        let dims = match is_matmul {
            true => program[bias].dims().to_vec(),
            false => per_channel(&program[dst], channel_axis),
        };
        let bias = program.reshape(bias, &dims)?;
        program.expect_same_rank(bias, dst)?;
        Ok(Tensors { bias: Some(bias), ..tensors })
    }

    /// Appends the forward pass of `product`, with the attributes of its result.
    fn forward(mut self, program: &mut Builder<'_>, product: impl ProductDescriptor) -> Result<()> {
        let (post_ops, dims) =
            (program.take_listed_ops(self.dst, None)?, program[self.dst].dims().to_vec());
        let of_dst = program.take_encoding(arg::dst, &dims)?;
        let ops = if self.zero_points.is_empty() {
            let mut ops = Vec::from_iter(self.scales.iter().copied().map(Op::multiply));
            if let Some(bias) = self.bias.take_if(|_| !ops.is_empty()) {
                ops.push(Op::add(program.widened(bias)?));
            }
            [ops, post_ops, program.encoding(&of_dst)?].concat()
        } else {
            self.rescaling(program, post_ops, &of_dst)?
        };
        self.finish(program, product, &ops)
    }

    /// Appends `product`, any bias of floats, and then `ops`.
    pub(crate) fn finish(
        self,
        program: &mut Builder<'_>,
        product: impl ProductDescriptor,
        ops: &[Op],
    ) -> Result<()> {
        let Tensors { src, weights, bias, dst, channel_axis, zero_points, .. } = self;
        let (channels, mut ops) = (per_channel(&program[dst], channel_axis), ops.to_vec());
        let mut inputs = [&[src, weights], &zero_points[..]].concat();
        let bias = bias.filter(|_| zero_points.is_empty());
        let is_biased = bias.is_some_and(|bias| program[bias].dims() == channels);
        match bias {
            Some(bias) if is_biased => {
                inputs.push(program.reshape(bias, &[channels[channel_axis]])?)
            }
            Some(bias) => ops.insert(0, Op::add(program.widened(bias)?)),
            None => {}
        }

        let (post_ops, rest) = fuse(program, (dst, channel_axis), &ops, &mut inputs);
        let describe =
            |target: &MemoryDesc| product.finished(zero_points.len(), is_biased, post_ops, target);
        let is_integer_result = ops.is_empty() || (rest.is_empty() && is_byte(&program[dst]));
        match is_integer_result && !zero_points.is_empty() {
            true => program.main(&describe(&program[dst]), &inputs, &[dst]),
            false => program.compute(&inputs, &[dst], rest, describe),
        }
    }

    /// Appends whichever pass of `product` the context names.
    pub(super) fn translate<P: ProductDescriptor>(
        self,
        program: &mut Builder<'_>,
        context: &Context,
        product: P,
    ) -> Result<()>
    where
        DataBackward<P>: Primitive,
        WeightsBackward<P>: Primitive,
    {
        if context.is_forward() {
            return self.forward(program, product);
        }
        let Tensors { src, weights, bias, dst, .. } = self;
        let (of_data, of_weights) =
            P::gradients(&Plan::new(&product, &program.cpu, &[])?, &program[dst]);
        if context.prop_kind == prop_kind::backward_data {
            let gradient = of_data.weights(&program[weights]).diff_src(&program[src]);
            return program.main(&gradient, &[dst, weights], &[src]);
        }
        program.main(&of_weights.diff_weights(&program[weights]), &[dst, src], &[weights])?;

        bias.map_or(Ok(()), |bias| program.reduce(ReduceOp::Sum, dst, bias))
    }
}

/// The first of `ops` as the post-ops of a product, whose operands join its `inputs`, and the others.
pub(super) fn fuse<'a>(
    program: &Builder<'_>,
    (dst, channel_axis): (TensorId, usize),
    ops: &'a [Op],
    inputs: &mut Vec<TensorId>,
) -> (Vec<PostOp>, &'a [Op]) {
    let (channels, mut fused) = (per_channel(&program[dst], channel_axis), Vec::new());
    let fits = |operand: &MemoryDesc| {
        [program[dst].dims(), &channels].contains(&operand.dims()) || operand.element_count() == 1
    };
    for &op in ops.iter().take(Fused::MAX_STEPS) {
        let Op::Fused(step, operand) = op else { break };
        if operand.is_some_and(|operand| !fits(&program[operand])) {
            break;
        }
        fused.push(PostOp::new(step, operand.map(|operand| &program[operand])));
        inputs.extend(operand);
    }
    let rest = &ops[fused.len()..];
    (fused, rest)
}

/// Writes the product of two matrices of floats to `dst`, plus an addend that broadcasts to it. Weights in
/// blocks are read as they lie if those are the kernel's panels.
pub(super) fn multiply(
    program: &mut Builder<'_>,
    [src, weights]: [TensorId; 2],
    addend: Option<TensorId>,
    dst: TensorId,
) -> Result<()> {
    let right = &program[weights];
    let matmul = Matmul::new(
        &program[src],
        &if right.strides().is_some() { right.clone() } else { right.any() },
    );
    Tensors { bias: addend, ..Tensors::matrices(src, weights, dst) }.finish(program, matmul, &[])
}

/// The dimensions of `dst`, with 1 for all but the channels.
pub(super) fn per_channel(dst: &MemoryDesc, channel_axis: usize) -> Vec<usize> {
    (0..dst.rank()).map(|axis| if axis == channel_axis { dst.dims()[axis] } else { 1 }).collect()
}
