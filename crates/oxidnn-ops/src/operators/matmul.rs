//! The matrix product.

use super::backward::HasBackward;
use super::product::{ProductInputs, prepare_product_backward, product_gradients, product_setters};
use super::{Backward, Fused};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{MemoryDesc, Precision, Result};
use oxidnn_primitives as primitives;

/// The product of `[batch..., M, K]` and `[batch..., K, N]`, whose batch axes broadcast.
///
/// A third input is a bias, `[N]` or `[1, ..., 1, N]`, with no more axes than the result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Matmul {
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
    /// How exact the factors are, if less so than the device's.
    pub precision: Precision,
}

impl Matmul {
    /// A product with nothing fused.
    pub fn new() -> Self {
        Self::default()
    }

    product_setters!();

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Matmul> {
        let inputs = ProductInputs::new(self, inputs, &self.fused)?;
        let mut matmul = primitives::Matmul::new(inputs.src, inputs.weights)
            .precision(inputs.precision(self.precision));
        let columns = inputs.weights.dims().last().copied().unwrap_or(1);
        if inputs.has_bias(self, columns, inputs.src.rank().max(inputs.weights.rank()))? {
            matmul = matmul.f32_bias();
        }
        Ok(inputs.post_ops().fold(matmul, primitives::Matmul::then))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let names = ["matmul backward data", "matmul backward weights", "matmul backward bias"];
        product_gradients(self, &self.fused, inputs, names)
    }
}

on_primitive!(
    Matmul,
    "matmul",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        super::product::operand_inputs(&self.fused, count)
    }
);

impl HasBackward for Matmul {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        prepare_product_backward!(
            &self.describe(&backward.inputs)?,
            &call.inputs()[0],
            backward,
            call
        )
    }
}
