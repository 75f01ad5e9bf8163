//! The loss of a classifier.

mod reference;
#[cfg(test)]
mod tests;
mod vector;

use crate::plan::{Call, Choice, Describe, Implementation, Kernel, Signature, list_methods};
use crate::{DataType, Layout, MemoryDesc, Result, Scalar, ensure};

/// The mean over a batch of `-ln softmax(logits)[label]`, as a tensor without axes.
///
/// The inputs are logits `[batch, classes]` and `i64` labels `[batch]`. A label that is neither a class
/// nor ignored is an error. A logit of −∞ rules its class out, which costs nothing unless it is a target.
///
/// ```
/// use oxidnn_primitives::{Cpu, CrossEntropy, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let logits = MemoryDesc::new(&[1, 2], DataType::F32, Layout::RowMajor)?;
/// let labels = MemoryDesc::new(&[1], DataType::I64, Layout::RowMajor)?;
/// let plan = CrossEntropy::new(&logits, &labels).plan_forward(&cpu)?;
/// let mut loss = [0f32];
/// plan.execute(&cpu, &[(&[5f32, 5.0]).into(), (&[1i64]).into()], &mut [(&mut loss).into()])?;
/// assert_eq!(loss, [2f32.ln()]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CrossEntropy {
    logits: MemoryDesc,
    labels: MemoryDesc,
    smoothing: Scalar,
    ignored_label: Option<i64>,
}

/// The gradient of a [`CrossEntropy`] for its logits. Its inputs are the loss's gradient, the logits and the labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CrossEntropyBackward(CrossEntropy);

impl CrossEntropy {
    /// Without smoothing, and with every sample counted.
    pub fn new(logits: &MemoryDesc, labels: &MemoryDesc) -> Self {
        let (logits, labels) = (logits.clone(), labels.clone());
        CrossEntropy { logits, labels, smoothing: Scalar(0.0), ignored_label: None }
    }

    /// Sets the share of the target, from 0 to 1, that is spread evenly over all classes.
    pub fn smoothing(self, smoothing: f32) -> Self {
        CrossEntropy { smoothing: Scalar(smoothing), ..self }
    }

    /// Sets the label of the samples that do not count: the mean is over the others, and their gradient
    /// is zero. If no sample counts, the loss is NaN.
    pub fn ignored_label(self, label: Option<i64>) -> Self {
        CrossEntropy { ignored_label: label, ..self }
    }

    /// Describes the gradient.
    pub fn backward(self) -> CrossEntropyBackward {
        CrossEntropyBackward(self)
    }

    /// Gives how many samples count, after checking their labels.
    #[doc(hidden)]
    pub fn count_samples(&self, labels: &[i64]) -> Result<usize> {
        let (classes, mut count) = (self.classes(), 0);
        for (sample, &label) in labels.iter().enumerate() {
            let Some(class) = self.class_of(label) else { continue };
            ensure!(
                class < classes,
                Self::NAME,
                "the label {label} of sample {sample} is not one of the classes 0..{classes}"
            );
            count += 1;
        }
        Ok(count)
    }

    fn classes(&self) -> usize {
        self.logits.dims()[1]
    }

    /// It is `None` if the label is ignored, and past all classes if it is negative.
    fn class_of(&self, label: i64) -> Option<usize> {
        (Some(label) != self.ignored_label).then(|| label.try_into().unwrap_or(usize::MAX))
    }

    /// Validates the descriptor, and gives that of the loss.
    fn loss(&self) -> Result<MemoryDesc> {
        let CrossEntropy { logits, labels, smoothing: Scalar(smoothing), .. } = self;
        let fits = matches!(logits.dims(), &[batch, classes] if classes > 0 && labels.dims() == [batch])
            && logits.data_type().computes_in_f32()
            && labels.data_type() == DataType::I64;
        ensure!(
            fits,
            Self::NAME,
            "logits {logits} and labels {labels} should be [batch, classes] floats and i64[batch]"
        );
        ensure!(
            (0.0..=1.0).contains(smoothing),
            Self::NAME,
            "smoothing {smoothing} is not within 0 and 1"
        );
        MemoryDesc::new(&[], logits.data_type(), Layout::RowMajor)
    }
}

list_methods!(CrossEntropy, plan_forward);
list_methods!(CrossEntropyBackward, plan);

impl Describe for CrossEntropy {
    const NAME: &'static str = "cross-entropy";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: vector::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let inputs = Signature::default().input("logits", &self.logits);
        Ok((self.clone(), inputs.input("labels", &self.labels).output("loss", &self.loss()?.any())))
    }
}

impl Describe for CrossEntropyBackward {
    const NAME: &'static str = "cross-entropy backward";
    const IMPLEMENTATIONS: &'static [Implementation<CrossEntropy>] = &[
        Implementation { name: "vector", plan: vector::backward },
        Implementation { name: "reference", plan: reference::backward },
    ];
    type Problem = CrossEntropy;

    fn describe(&self) -> Result<(CrossEntropy, Signature)> {
        let CrossEntropyBackward(forward) = self;
        let signature = Signature::default()
            .input("diff_loss", &forward.loss()?)
            .input("logits", &forward.logits)
            .input("labels", &forward.labels)
            .output("diff_logits", &forward.logits.any());
        Ok((forward.clone(), signature))
    }
}

/// The choice of a kernel that wants all in row-major order, and all but the labels in `f32`.
fn choice(kernel: impl Kernel + 'static, call: &Call) -> Choice {
    let mut choice = Choice::plain_f32(kernel, call);
    let labels = call.inputs.len() - 1;
    choice.inputs[labels] = call.inputs[labels].row_major();
    choice
}
