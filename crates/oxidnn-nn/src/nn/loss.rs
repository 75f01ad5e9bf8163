//! Losses. Each is a mean, and has no axes.

use oxidnn_ops::ops::{CrossEntropy, Eltwise, ReduceOp};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

/// The [`CrossEntropy`] of logits `[batch, classes]` with `i64` labels `[batch]`.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    logits.apply(CrossEntropy::new(), &[labels])
}

/// The mean of `(prediction - target)²`. They may not broadcast, as that is nearly always a mistake.
pub fn mean_squared_error(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    let (given, wanted) = (prediction.dims(), target.dims());
    ensure!(
        given == wanted,
        "mean squared error",
        "the prediction is {given:?}, but the target is {wanted:?}"
    );
    prediction.sub(target)?.map(Eltwise::Square)?.reduce_all(ReduceOp::Mean)
}
