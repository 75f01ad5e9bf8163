//! The fully connected layer.

use super::backward::HasBackward;
use super::fusion::{ProductInputs, fusion_setter, prepare_product_backward, product_gradients};
use super::{Backward, Builtin, Fused, reshaped};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::{InnerProduct, Matmul, Primitive, ensure};

/// `data · weightsᵀ + bias`, for data `[..., in]`, weights `[out, in]` and perhaps a bias `[out]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Linear {
    /// All axes of the data but the first are taken as one, so the result is `[batch, out]`.
    pub flatten: bool,
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
}

impl Linear {
    /// A layer over the last axis.
    pub fn new() -> Self {
        Self::default()
    }

    fusion_setter!();
    setters! {
        /// Sets whether all axes but the first are taken as one.
        flatten(flatten: bool) = flatten;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Matmul> {
        let inputs = ProductInputs::new(self, inputs, &self.fused)?;
        let (src, weights) = (inputs.src, inputs.weights);
        let rows = match src.dims() {
            [batch, rest @ ..] if self.flatten => reshaped(src, &[*batch, rest.iter().product()])?,
            _ => src.clone(),
        };
        let fits = rows.rank() >= 2
            && weights.rank() == 2
            && rows.dims().last() == weights.dims().last()
            && weights.data_type().computes_in_f32();
        ensure!(
            fits,
            self.name(),
            "data {rows} and weights {weights} should be [batch..., in] and [out, in] floats"
        );
        let mut matmul =
            Matmul::new(&rows, &weights.any().with_type(DataType::F32).permute(&[1, 0])?);
        if inputs.has_bias(self, weights.dims()[0])? {
            matmul = matmul.bias();
        }
        Ok(inputs.post_ops.into_iter().fold(matmul, Matmul::then))
    }
}

impl Operator for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.infer()
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        self.describe(inputs)?;
        let names = ["linear backward data", "linear backward weights", "linear backward bias"];
        product_gradients(self, &self.fused, inputs, names)
    }
}

impl Builtin for Linear {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let prepared = call.primitive(&self.describe(call.inputs())?)?;
        let weights = prepared.inputs()[1].permute(&[1, 0])?;
        Ok(prepared.redescribe_input(1, weights))
    }
}

impl HasBackward for Linear {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let (src, weights, diff_dst) =
            (&backward.inputs[0], &backward.inputs[1], &call.inputs()[0]);
        let rows = diff_dst.dims()[..diff_dst.rank() - 1].iter().product();
        let diff_dst = reshaped(diff_dst, &[rows, weights.dims()[0]])?;
        let forward =
            InnerProduct::new(&reshaped(src, &[rows, weights.dims()[1]])?, weights).bias();
        prepare_product_backward!(&forward, &diff_dst, backward, call)
    }
}
