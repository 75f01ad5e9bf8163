//! The matrix product.

use super::Fused;
use super::fusion::{ProductInputs, fusion_setter};
use crate::{MemoryDesc, Result, Tensor};
use oxidnn_primitives as primitives;

/// The product of `[batch..., M, K]` and `[batch..., K, N]`, whose batch axes broadcast, and perhaps a bias `[N]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Matmul {
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
}

impl Matmul {
    /// A product with nothing fused.
    pub fn new() -> Self {
        Self::default()
    }

    fusion_setter!();

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Matmul> {
        let inputs = ProductInputs::new(self, inputs, &self.fused)?;
        let mut matmul = primitives::Matmul::new(inputs.src, inputs.weights);
        if inputs.has_bias(self, inputs.weights.dims().last().copied().unwrap_or(1))? {
            matmul = matmul.bias();
        }
        Ok(inputs.post_ops.into_iter().fold(matmul, primitives::Matmul::then))
    }
}

on_primitive!(Matmul, "matmul");

impl Tensor {
    /// The [`Matmul`] of this tensor and `other`.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Matmul::new(), &[other])
    }
}
