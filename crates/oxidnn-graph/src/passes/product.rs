//! The operators that have weights, a bias and fused steps, seen as one kind.

use oxidnn_ops::Operator;
use oxidnn_ops::ops::{Conv, Fused, Linear, Matmul};
use std::sync::Arc;

/// Its inputs are data, weights, perhaps a bias, and an operand for each fused binary step.
#[derive(Clone, Copy)]
pub(crate) enum Product<'a> {
    Conv(&'a Conv),
    Linear(&'a Linear),
    Matmul(&'a Matmul),
}

impl<'a> Product<'a> {
    pub(crate) fn of(op: &'a dyn Operator) -> Option<Self> {
        (op.downcast_ref().map(Product::Conv))
            .or_else(|| op.downcast_ref().map(Product::Linear))
            .or_else(|| op.downcast_ref().map(Product::Matmul))
    }

    pub(crate) fn fused(self) -> &'a [Fused] {
        match self {
            Product::Conv(conv) => &conv.fused,
            Product::Linear(linear) => &linear.fused,
            Product::Matmul(matmul) => &matmul.fused,
        }
    }

    /// The operator with more fused steps.
    pub(super) fn then(self, steps: impl IntoIterator<Item = Fused>) -> Arc<dyn Operator> {
        let steps = steps.into_iter();
        match self {
            Product::Conv(conv) => Arc::new(steps.fold(conv.clone(), Conv::then)),
            Product::Linear(linear) => Arc::new(steps.fold(linear.clone(), Linear::then)),
            Product::Matmul(matmul) => Arc::new(steps.fold(matmul.clone(), Matmul::then)),
        }
    }

    /// The axis of a result of this rank along which the bias runs.
    pub(super) fn channel_axis(self, rank: usize) -> usize {
        if let Product::Conv(_) = self { 1 } else { rank - 1 }
    }

    /// Weights of these dimensions as `[groups, before, channels of a group's result, after]`.
    pub(super) fn split_weights(self, dims: &[usize]) -> [usize; 4] {
        let (groups, axis) = match self {
            Product::Conv(conv) if conv.transposed.is_some() => (conv.groups, 1),
            Product::Conv(_) | Product::Linear(_) => (1, 0),
            Product::Matmul(_) => (1, dims.len() - 1),
        };
        let before: usize = dims[..axis].iter().product();
        [groups, before / groups, dims[axis], dims[axis + 1..].iter().product()]
    }
}
