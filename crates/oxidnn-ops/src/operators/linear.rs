//! The fully connected layer: a matrix product whose weights are stored transposed.

use super::backward::{HasBackward, hint};
use super::product::{ProductInputs, product_gradients, product_setters};
use super::{Backward, Fused, Registered, reshaped};
use crate::device::Query;
use crate::kernel::{Call, Gradient, Prepared};
use crate::{DataType, MemoryDesc, Operator, Precision, Result};
use oxidnn_primitives::{Matmul, Primitive, ensure};

/// `data · weightsᵀ + bias`, for data `[..., in]`, weights `[out, in]` and perhaps a bias `[out]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Linear {
    /// All axes of the data but the first are taken as one, so the result is `[batch, out]`.
    pub flatten: bool,
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
    /// How exact the factors are, if less so than the device's.
    pub precision: Precision,
}

impl Linear {
    /// A layer over the last axis.
    pub fn new() -> Self {
        Self::default()
    }

    product_setters!();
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
        let mut matmul = Matmul::new(&rows, &weights.any().permute(&[1, 0])?)
            .precision(inputs.precision(self.precision));
        if inputs.has_bias(self, weights.dims()[0], 1)? {
            matmul = matmul.f32_bias();
        }
        Ok(inputs.post_ops().fold(matmul, Matmul::then))
    }
}

impl Operator for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        super::product::operand_inputs(&self.fused, count)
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

impl Registered for Linear {
    fn answer(&self, query: &Query<'_>) -> Result<Prepared> {
        query.primitive(&self.describe(query.inputs)?)?.transposing_input(1)
    }
}

impl HasBackward for Linear {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let (forward, diff_dst) =
            (hint(&self.describe(&backward.inputs)?, call)?, &call.inputs()[0]);
        match backward.of_inputs[..] {
            [0] => {
                // This pass reads the weights as they are stored, so they need no packed copy.
                let weights = backward.inputs[1].row_major();
                let are_bf16 =
                    [&weights, diff_dst].iter().all(|own| own.data_type() == DataType::Bf16);
                let weights = if are_bf16 { weights } else { weights.with_type(DataType::F32) };
                let gradient = forward.backward_data(diff_dst).weights(&weights.permute(&[1, 0])?);
                call.primitive_outputs(&gradient, &[0])?.transposing_input(1)
            }
            [1] => {
                let given = &call.outputs()[0];
                let given = if given.is_any() { &given.row_major() } else { given };
                let call = Call { outputs: &[given.permute(&[1, 0])?], ..*call };
                call.primitive_outputs(&forward.backward_weights(diff_dst), &[0])?
                    .transposing_output(0)
            }
            _ => call.primitive_outputs(&forward.backward_bias(diff_dst), &[0]),
        }
    }
}
