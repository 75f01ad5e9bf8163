//! Dropping elements at random.

use super::backward::hint;
use super::{Builtin, Scalar, exactly, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, Primitive, ensure};

/// Sets each element to zero with some probability. Leave it out at inference.
///
/// The inputs are data and a seed, which is one `i64`. The outputs are the result and the mask, a
/// `u8` that is 1 where elements are kept. Given a mask in place of the seed, with those dimensions
/// or the data's, it applies that, and the result is the only output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Dropout {
    /// The chance that an element is dropped, from 0 to 1.
    pub probability: Scalar,
    /// The axes whose indices share one decision. The mask has size 1 there.
    pub shared_axes: Vec<isize>,
    /// Kept elements are divided by `1 - probability`. If not, as in Paddle's
    /// `downscale_in_infer`, inference should multiply by that.
    pub scaled: bool,
}

impl Dropout {
    /// Decides for each element, and scales those that it keeps.
    pub fn new(probability: f32) -> Self {
        Dropout { probability: Scalar(probability), shared_axes: Vec::new(), scaled: true }
    }

    setters! {
        /// Sets the axes whose indices share one decision.
        shared_axes(axes: impl Into<Vec<isize>>) = axes.into();
        /// Sets whether kept elements are divided by `1 - probability`.
        scaled(scaled: bool) = scaled;
    }

    /// The primitive, and whether the mask is given.
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<(primitives::Dropout, bool)> {
        let [src, draw] = exactly(self, inputs)?;
        let is_full_mask = draw.any() == src.any().with_type(DataType::U8);
        let shared_axes = if is_full_mask { &[] } else { &self.shared_axes[..] };
        let axes = shared_axes.iter().map(|&axis| resolve_axis(self, axis, src));
        let dropout = primitives::Dropout::new(src, self.probability.0)
            .shared_along(&axes.collect::<Result<Vec<_>>>()?);
        let dropout = if self.scaled { dropout } else { dropout.unscaled() };
        let mask = dropout.infer()?[1].any();
        let is_seed = draw.data_type() == DataType::I64 && draw.element_count() == 1;
        ensure!(
            is_seed || draw.any() == mask,
            self.name(),
            "{draw} should be a seed, which is one i64, or the mask {mask}"
        );
        Ok((dropout, !is_seed))
    }
}

impl Operator for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let (dropout, has_mask) = self.describe(inputs)?;
        if has_mask { Ok(vec![inputs[0].any()]) } else { dropout.infer() }
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let mask = if self.describe(inputs)?.1 { Saved::Input(1) } else { Saved::Output(1) };
        Ok(vec![Gradient::new(self.clone(), [mask], [0])])
    }
}

impl Builtin for Dropout {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        match self.describe(call.inputs())? {
            // Applying a mask is its own gradient.
            (dropout, true) => {
                call.primitive(&hint(&dropout, call)?.backward().diff_dst(&call.inputs()[0]))
            }
            (dropout, false) => call.primitive(&dropout),
        }
    }
}
