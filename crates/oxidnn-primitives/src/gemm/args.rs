//! The buffers of one product.

use super::epilogue::MAX_INPUTS;
use crate::{Buffer, BufferMut, Cpu, Element, Plan, Result};
use smallvec::{SmallVec, smallvec};

/// The buffers for one convolution, inner product or matmul.
#[derive(Debug)]
pub struct ProductArgs<'a> {
    inputs: SmallVec<[Buffer<'a>; MAX_INPUTS]>,
    dst: BufferMut<'a>,
}

impl<'a> ProductArgs<'a> {
    /// The two factors and the result.
    pub fn new(
        src: impl Into<Buffer<'a>>,
        weights: impl Into<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
    ) -> Self {
        ProductArgs { inputs: smallvec![src.into(), weights.into()], dst: dst.into() }
    }

    /// Adds the bias, for a descriptor that has one.
    pub fn bias(mut self, bias: impl Into<Buffer<'a>>) -> Self {
        self.inputs.insert(2, bias.into());
        self
    }

    /// Adds the source's zero point, for an integer product.
    pub fn zero_point<T: Element>(mut self, zero_point: &'a T) -> Self {
        self.inputs.insert(2, std::slice::from_ref(zero_point).into());
        self
    }

    /// The same, and the weights' zero points, for an integer product that has those.
    pub fn zero_points<T: Element>(
        mut self,
        of_src: &'a T,
        of_weights: impl Into<Buffer<'a>>,
    ) -> Self {
        self.inputs.insert(2, of_weights.into());
        self.zero_point(of_src)
    }

    /// Adds the operand of the next post-op that takes one.
    pub fn operand(mut self, operand: impl Into<Buffer<'a>>) -> Self {
        self.inputs.push(operand.into());
        self
    }

    pub(crate) fn run<P>(self, plan: &Plan<P>, cpu: &Cpu) -> Result<()> {
        plan.run(cpu, &self.inputs, &mut [self.dst], None)
    }
}
