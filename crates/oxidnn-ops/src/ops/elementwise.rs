//! Operators that treat each element on its own.

use super::{BinaryOp, Eltwise, exactly};
use crate::{MemoryDesc, Result, Tensor};
use oxidnn_primitives as primitives;

/// An activation, a clip or another function of one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Unary {
    /// What is applied.
    pub function: Eltwise,
}

impl Unary {
    /// Applies `function`.
    pub fn new(function: Eltwise) -> Self {
        Unary { function }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Unary> {
        let [src] = exactly(self, inputs)?;
        Ok(primitives::Unary::new(src, self.function))
    }
}

on_primitive!(Unary, "unary");

/// A function of two inputs, which broadcast by NumPy's rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Binary {
    /// What is applied.
    pub op: BinaryOp,
    /// An activation that is fused after it.
    pub then: Option<Eltwise>,
}

impl Binary {
    /// Applies `op`.
    pub fn new(op: BinaryOp) -> Self {
        Binary { op, then: None }
    }

    setters! {
        /// Fuses an activation.
        then(activation: Eltwise) = Some(activation);
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Binary> {
        let [a, b] = exactly(self, inputs)?;
        Ok(self
            .then
            .into_iter()
            .fold(primitives::Binary::new(self.op, a, b), primitives::Binary::then))
    }
}

on_primitive!(Binary, "binary");

/// The sum of any number of inputs with equal dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sum {}

impl Sum {
    /// Adds all its inputs.
    pub fn new() -> Self {
        Sum {}
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Sum> {
        Ok(primitives::Sum::new(inputs))
    }
}

on_primitive!(Sum, "sum");

impl Tensor {
    /// Applies a function to each element.
    pub fn map(&self, function: Eltwise) -> Result<Tensor> {
        self.apply(Unary::new(function), &[])
    }

    /// `max(x, 0)` of each element.
    pub fn relu(&self) -> Result<Tensor> {
        self.map(Eltwise::Relu)
    }

    /// The sum, with broadcasting.
    pub fn add(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Add), &[other])
    }

    /// The difference, with broadcasting.
    pub fn sub(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Sub), &[other])
    }

    /// The product of each pair of elements, with broadcasting.
    pub fn mul(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Mul), &[other])
    }

    /// The quotient, with broadcasting.
    pub fn div(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Div), &[other])
    }
}
