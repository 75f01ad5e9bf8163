//! What convolution, inner product and matmul share: bias, fused post-ops and the two gradients.

use super::prelude::*;
use oxidnn_primitives::{
    BinaryOp, Conv, DataBackward, Fused, InnerProduct, Matmul, Plan, PostOp, Primitive, ReduceOp,
    Reduction, WeightsBackward,
};

/// The methods that oxidnn's three products have alike.
pub(super) trait ProductDescriptor: Primitive {
    fn finished(self, bias: bool, post_ops: Vec<PostOp>, dst: &MemoryDesc) -> Self;

    fn gradients(
        plan: &Plan<Self>,
        diff_dst: &MemoryDesc,
    ) -> (DataBackward<Self>, WeightsBackward<Self>);
}

macro_rules! products {
    ($($product:ty),*) => {$(
        impl ProductDescriptor for $product {
            fn finished(self, bias: bool, post_ops: Vec<PostOp>, dst: &MemoryDesc) -> Self {
                let biased = if bias { self.bias() } else { self };
                post_ops.into_iter().fold(biased, Self::then).dst(dst)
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
#[derive(Clone, Copy)]
pub(super) struct Tensors {
    pub(super) src: Tensor,
    pub(super) weights: Tensor,
    /// It has the rank of `dst`, and broadcasts to it.
    pub(super) bias: Option<Tensor>,
    pub(super) dst: Tensor,
    pub(super) channel_axis: usize,
}

impl Tensors {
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
        if bias.is_zero() {
            return Ok(Tensors { src, weights, bias: None, dst, channel_axis });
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
        Ok(Tensors { src, weights, bias: Some(bias), dst, channel_axis })
    }

    /// Appends the forward pass of `product`, followed by `ops` after its bias.
    pub(super) fn forward(
        self,
        program: &mut Builder<'_>,
        product: impl ProductDescriptor,
        mut ops: Vec<Op>,
    ) -> Result<()> {
        let Tensors { src, weights, bias, dst, channel_axis } = self;
        let channels = per_channel(&program[dst], channel_axis);
        let mut inputs = vec![src, weights];
        match bias {
            // oxidnn's bias has the type of the weights. Any other is added by a post-op.
            Some(bias)
                if program[bias].dims() == channels
                    && program[bias].data_type() == program[weights].data_type() =>
            {
                inputs.push(program.reshape(bias, &[channels[channel_axis]])?);
            }
            Some(bias) => ops.insert(0, Op::binary(BinaryOp::Add, bias)),
            None => {}
        }

        let (biased, mut fused) = (inputs.len() > 2, Vec::new());
        let fits = |operand: &MemoryDesc| {
            [program[dst].dims(), &channels].contains(&operand.dims())
                || operand.element_count() == 1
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
        program.compute(&inputs, &[dst], rest, |target| product.finished(biased, fused, target))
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
        let Tensors { src, weights, bias, dst, channel_axis } = self;
        if context.is_forward() {
            let ops = program.take_post_ops(dst)?;
            return self.forward(program, product, ops);
        }
        let (of_data, of_weights) =
            P::gradients(&Plan::new(&product, program.cpu, &[])?, &program[dst]);
        if context.prop_kind == prop_kind::backward_data {
            let gradient = of_data.weights(&program[weights]).diff_src(&program[src]);
            return program.main(&gradient, &[dst, weights], &[src]);
        }
        program.main(&of_weights.diff_weights(&program[weights]), &[dst, src], &[weights])?;

        let Some(bias) = bias else { return Ok(()) };
        let axes = Vec::from_iter((0..program[dst].rank()).filter(|&axis| axis != channel_axis));
        let sum = Reduction::new(&program[dst], ReduceOp::Sum, &axes).dst(&program[bias]);
        program.step(&sum, &[dst], &[bias])
    }
}

/// The dimensions of `dst`, with 1 for all but the channels.
fn per_channel(dst: &MemoryDesc, channel_axis: usize) -> Vec<usize> {
    (0..dst.rank()).map(|axis| if axis == channel_axis { dst.dims()[axis] } else { 1 }).collect()
}
