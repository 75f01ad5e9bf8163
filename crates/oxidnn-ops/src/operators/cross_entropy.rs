//! The loss of a classifier.

use super::backward::HasBackward;
use super::{Backward, Builtin, Scalar, exactly, floats_mut};
use crate::kernel::{Buffer, Call, Gradient, Prepared, Saved};
use crate::{DataType, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

const NAME: &str = "cross-entropy";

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

    /// For each class of one sample, the logarithm of its probability and its target.
    fn terms(&self, logits: &[f32], label: usize) -> impl Iterator<Item = (f64, f64)> {
        let greatest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - greatest).exp())).sum();
        let (log_total, smoothing) = (total.ln(), f64::from(self.smoothing.0));
        let spread = smoothing / logits.len() as f64;
        logits.iter().enumerate().map(move |(class, &logit)| {
            let target = if class == label { 1.0 - smoothing + spread } else { spread };
            (f64::from(logit) - f64::from(greatest) - log_total, target)
        })
    }

    /// Refuses a label that is neither a class nor ignored.
    #[doc(hidden)]
    pub fn check_labels(&self, labels: &[i64], classes: usize) -> Result<()> {
        for (row, &label) in labels.iter().enumerate() {
            let is_valid = usize::try_from(label).is_ok_and(|own| own < classes)
                || Some(label) == self.ignored_label;
            ensure!(
                is_valid,
                NAME,
                "the label {label} of sample {row} is not one of the classes 0..{classes}"
            );
        }
        Ok(())
    }

    /// The samples that count.
    fn samples<'a>(&self, inputs: &[Buffer<'a>], classes: usize) -> Result<Vec<Sample<'a>>> {
        let (logits, labels) = (inputs[0].as_slice::<f32>()?, inputs[1].as_slice::<i64>()?);
        self.check_labels(labels, classes)?;
        let all = logits.chunks_exact(classes).zip(labels).enumerate();
        let counted = all.filter(|&(_, (_, &label))| Some(label) != self.ignored_label);
        Ok(counted
            .map(|(row, (logits, &label))| Sample { row, logits, label: label as usize })
            .collect())
    }
}

struct Sample<'a> {
    /// Its place in the batch.
    row: usize,
    logits: &'a [f32],
    label: usize,
}

impl Operator for CrossEntropy {
    fn name(&self) -> &'static str {
        NAME
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let ([logits, labels], Scalar(smoothing)) = (exactly(self, inputs)?, self.smoothing);
        let fits = matches!(logits.dims(), &[batch, classes] if classes > 0 && labels.dims() == [batch])
            && logits.data_type().computes_in_f32()
            && labels.data_type() == DataType::I64;
        ensure!(
            fits,
            NAME,
            "logits {logits} and labels {labels} should be [batch, classes] floats and i64[batch]"
        );
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            NAME,
            "smoothing {smoothing} is not within 0 and 1"
        );
        Ok(vec![MemoryDesc::new(&[], logits.data_type(), Layout::Any)?])
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved = [Saved::Input(0), Saved::Input(1)];
        Ok(vec![Backward::gradient("cross-entropy backward", self, inputs, saved, [0])])
    }
}

impl Builtin for CrossEntropy {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (op, classes) = (self.clone(), call.inputs()[0].dims()[1]);
        call.plain(move |inputs, outputs| {
            let samples = op.samples(inputs, classes)?;
            let terms = samples.iter().flat_map(|sample| op.terms(sample.logits, sample.label));
            // A class that is ruled out by a logit of −∞ costs nothing unless it is a target.
            let total: f64 =
                terms.filter(|term| term.1 > 0.0).map(|(log, target)| -log * target).sum();
            floats_mut(&mut outputs[0])?[0] = (total / samples.len() as f64) as f32;
            Ok(())
        })
    }
}

impl HasBackward for CrossEntropy {
    fn prepare_backward(&self, _: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let (op, classes) = (self.clone(), call.inputs()[1].dims()[1]);
        call.plain(move |inputs, outputs| {
            let samples = op.samples(&inputs[1..], classes)?;
            let weight = f64::from(inputs[0].as_slice::<f32>()?[0]) / samples.len() as f64;
            let slopes = floats_mut(&mut outputs[0])?;
            slopes.fill(0.0);
            for Sample { row, logits, label } in samples {
                for (slope, (log, target)) in
                    slopes[row * classes..].iter_mut().zip(op.terms(logits, label))
                {
                    *slope = ((log.exp() - target) * weight) as f32;
                }
            }
            Ok(())
        })
    }
}
