//! The backward pass of an operator, as an operator.

use super::Builtin;
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{Plan, Primitive, ensure};
use std::hash::Hash;

/// Computes gradients of one call of `Op`. [`Operator::gradients`] makes it.
///
/// Its inputs are the gradients of some of the call's outputs, then the saved tensors. A gradient
/// has the dimensions and type of its value.
///
/// ```
/// use oxidnn_ops::{Operator, Tensor, compute, ops::{Eltwise, Unary}};
///
/// let (square, x) = (Unary::new(Eltwise::Square), Tensor::from_slice(&[2], &[3f32, -4.0])?);
/// let backward = &square.gradients(&[x.desc().clone()])?[0];
/// let slopes = compute(&*backward.op, &[&Tensor::full(&[2], 1f32)?, &x], &mut [])?;
/// assert_eq!(slopes[0].to_vec::<f32>()?, [6.0, -8.0]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Backward<Op> {
    name: &'static str,
    /// The forward operator.
    pub forward: Op,
    /// The forward call's inputs, as they lay.
    pub inputs: Vec<MemoryDesc>,
    /// The forward outputs whose gradients it takes.
    pub of_outputs: Vec<usize>,
    /// What it reads of the forward call.
    pub saved: Vec<Saved>,
    /// For each of its outputs, the index of the forward input whose gradient that is.
    pub of_inputs: Vec<usize>,
}

impl<Op: Operator + Clone + Eq + Hash> Backward<Op> {
    /// An entry for [`Operator::gradients`]: the operator `name` reads `saved` of the call of
    /// `forward` on `inputs`, and gives the gradients of those numbered `of_inputs`.
    pub fn gradient(
        name: &'static str,
        forward: &Op,
        inputs: &[MemoryDesc],
        saved: impl Into<Vec<Saved>>,
        of_inputs: impl Into<Vec<usize>>,
    ) -> Gradient {
        Backward::gradient_of_outputs(name, forward, inputs, [0], saved, of_inputs)
    }

    /// The same for an operator that takes the gradients of these outputs, not of the first alone.
    pub fn gradient_of_outputs(
        name: &'static str,
        forward: &Op,
        inputs: &[MemoryDesc],
        of_outputs: impl Into<Vec<usize>>,
        saved: impl Into<Vec<Saved>>,
        of_inputs: impl Into<Vec<usize>>,
    ) -> Gradient {
        let (of_outputs, saved, of_inputs) = (of_outputs.into(), saved.into(), of_inputs.into());
        let op = Backward {
            name,
            forward: forward.clone(),
            inputs: inputs.to_vec(),
            of_outputs: of_outputs.clone(),
            saved: saved.clone(),
            of_inputs: of_inputs.clone(),
        };
        Gradient::new(op, saved, of_inputs).of_outputs(of_outputs)
    }

    /// Anyone can make one, but kernels know only those that the operator names.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let named = self.forward.gradients(&self.inputs)?;
        let is_named = named.iter().any(|gradient| gradient.op.downcast_ref() == Some(self));
        ensure!(is_named, self.name, "{self:?} is not one of the operator's gradients");
        Ok(())
    }
}

impl<Op: Operator + Clone + Eq + Hash> Operator for Backward<Op> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let results = self.forward.infer(&self.inputs)?;
        let find = |saved: Saved| {
            let (side, index) = match saved {
                Saved::Input(index) => (&self.inputs, index),
                Saved::Output(index) => (&results, index),
            };
            ensure!(index < side.len(), self.name, "the forward call has no {saved:?}");
            Ok(side[index].any())
        };
        let gradients = self.of_outputs.iter().map(|&index| Saved::Output(index));
        let expected: Vec<_> =
            gradients.chain(self.saved.iter().copied()).map(find).collect::<Result<_>>()?;
        ensure!(
            inputs.iter().map(MemoryDesc::any).eq(expected.iter().cloned()),
            self.name,
            "it takes {expected:?}, but got {inputs:?}"
        );
        self.of_inputs.iter().map(|&index| find(Saved::Input(index))).collect()
    }
}

/// An operator of this crate whose [`Backward`] has a CPU kernel.
pub(super) trait HasBackward: Operator + Clone + Eq + Hash {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared>;
}

impl<Op: HasBackward> Builtin for Backward<Op> {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        self.check()?;
        self.forward.prepare_backward(self, call)
    }
}

/// The forward plan, from which a backward primitive takes its layouts.
pub(super) fn hint<P: Primitive>(forward: &P, call: &Call<'_>) -> Result<Plan<P>> {
    Plan::new(forward, call.device().engine(), &[])
}
