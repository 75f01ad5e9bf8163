//! Applying an operator: tracking it, recording it or just running it.

use super::execute::{Output, execute};
use super::track::track;
use crate::{Operator, Result, Tensor};

/// Runs an operator, and returns the outputs that are written as new tensors, in order. Those past
/// the end of `outputs` are. [`Tensor::apply`] is the short form. If an input has a
/// [history](crate::autograd), so has each output that has a gradient.
///
/// ```
/// use oxidnn_ops::{Output, Tensor, compute, ops::{Eltwise, Unary}};
///
/// let x = Tensor::from_slice(&[2], &[-1f32, 2.0])?;
/// let mut total = Tensor::full(&[2], 10f32)?;
/// compute(&Unary::new(Eltwise::Relu), &[&x], &mut [Output::Add(&mut total)])?;
/// assert_eq!(total.to_vec::<f32>()?, [10.0, 12.0]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
pub fn compute(
    op: &dyn Operator,
    inputs: &[&Tensor],
    outputs: &mut [Output<'_>],
) -> Result<Vec<Tensor>> {
    if inputs
        .iter()
        .copied()
        .chain(outputs.iter().filter_map(Output::tensor))
        .any(Tensor::is_tracked)
    {
        return track(op, inputs, outputs);
    }
    let only_writes = outputs.iter().all(|output| matches!(output, Output::Write));
    if let Some(recorded) = only_writes.then(|| Tensor::record(op, inputs)).flatten() {
        return recorded;
    }
    execute(op, inputs, outputs)
}
