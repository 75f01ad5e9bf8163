//! The loss of a classifier.

use super::backward::HasBackward;
use super::{Backward, Scalar, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// The mean over a batch of `-ln softmax(logits)[label]`, as a tensor without axes.
///
/// The inputs are logits `[batch, classes]` and `i64` labels `[batch]`.
///
/// ```
/// use oxidnn_ops::{Tensor, ops::CrossEntropy};
///
/// let (logits, labels) = (Tensor::full(&[1, 2], 5f32)?, Tensor::from_slice(&[1], &[1i64])?);
/// assert_eq!(logits.apply(CrossEntropy::new(), &[&labels])?.item::<f32>()?, 2f32.ln());
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CrossEntropy {
    /// The share of the target, from 0 to 1, that is spread evenly over all classes.
    pub smoothing: Scalar,
    /// Samples with this label do not count: the mean is over the others, and their gradient is zero.
    /// If no sample counts, the loss is NaN. PyTorch's `ignore_index` is -100.
    pub ignored_label: Option<i64>,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        CrossEntropy { smoothing: Scalar(0.0), ignored_label: None }
    }
}

impl CrossEntropy {
    /// Without label smoothing.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the share of the target that is spread evenly over all classes.
        smoothing(smoothing: f32) = Scalar(smoothing);
        /// Sets the label of the samples that do not count.
        ignored_label(label: i64) = Some(label);
    }

    /// The primitive. An accelerator's kernel checks the labels with it.
    #[doc(hidden)]
    pub fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::CrossEntropy> {
        let [logits, labels] = exactly(self, inputs)?;
        let loss = primitives::CrossEntropy::new(logits, labels);
        Ok(loss.smoothing(self.smoothing.0).ignored_label(self.ignored_label))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved = [Saved::Input(0), Saved::Input(1)];
        Ok(vec![Backward::gradient("cross-entropy backward", self, inputs, saved, [0])])
    }
}

on_primitive!(CrossEntropy, "cross-entropy");

impl HasBackward for CrossEntropy {
    fn prepare_backward(&self, _: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&self.describe(&call.inputs()[1..])?.backward())
    }
}
