//! MXNet's softmax that stands for its own loss.

use super::backward::HasBackward;
use super::{Backward, Builtin, Scalar, exactly, floats_mut};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{Plan, Primitive, Softmax, ensure};

/// What the gradient of a [`SoftmaxOutput`] is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Normalisation {
    /// The positions in one sample.
    Positions,
    /// The number of labels.
    Labels,
    /// The number of labels other than the one to ignore, even if it is not ignored.
    ValidLabels,
}

/// A softmax whose gradient is that of the cross-entropy with the labels.
///
/// The inputs are data `[samples, classes, positions]` and labels. Those are class indices
/// `[samples, positions]` stored as floats, or else the targets, with the data's dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SoftmaxOutput {
    /// A factor of the gradient.
    pub scale: Scalar,
    /// What the gradient is divided by.
    pub normalisation: Normalisation,
    /// The label of positions that get no gradient, with `use_ignore`.
    pub ignore_label: Scalar,
    /// Whether `ignore_label` applies.
    pub use_ignore: bool,
    /// The share of the target that is spread over the other classes.
    pub smoothing: Scalar,
    /// The incoming gradient is a factor, in place of being ignored.
    pub use_incoming: bool,
}

impl SoftmaxOutput {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Softmax> {
        let [src, labels] = exactly(self, inputs)?;
        let fits = matches!(*src.dims(), [samples, _, positions] if labels.dims() == [samples, positions] || labels.dims() == src.dims());
        ensure!(
            fits && labels.data_type().computes_in_f32(),
            self.name(),
            "the labels {labels} do not fit the data {src}"
        );
        Ok(Softmax::new(src, 1))
    }

    fn divisor(&self, labels: &[f32], positions: usize) -> usize {
        match self.normalisation {
            Normalisation::Positions => positions,
            Normalisation::Labels => labels.len(),
            Normalisation::ValidLabels => {
                labels.iter().filter(|&&label| !self.is_to_ignore(label)).count().max(1)
            }
        }
    }

    fn is_to_ignore(&self, label: f32) -> bool {
        label as i64 == self.ignore_label.0 as i64
    }

    /// What the probability of a class should be, unless the label is ignored.
    fn target(&self, label: f32, class: usize, classes: usize) -> Option<f32> {
        let Scalar(smoothing) = self.smoothing;
        let is_label = label as i64 == class as i64;
        let target =
            if is_label { 1.0 - smoothing } else { smoothing / (classes - 1).max(1) as f32 };
        (!(self.use_ignore && self.is_to_ignore(label))).then_some(target)
    }
}

impl Operator for SoftmaxOutput {
    fn name(&self) -> &'static str {
        "softmax output"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.infer()
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved = [Saved::Output(0), Saved::Input(1)];
        Ok(vec![Backward::gradient("softmax output backward", self, inputs, saved, [0])])
    }
}

impl Builtin for SoftmaxOutput {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (softmax, cpu) = (self.describe(call.inputs())?, call.device().engine());
        let plan = Plan::with_outputs(&softmax, cpu, call.requests(), call.outputs())?;
        let inputs = vec![plan.src_desc().clone(), call.inputs()[1].compact()];
        let outputs = plan.output_descs().to_vec();
        Ok(Prepared::around(plan, inputs, outputs, |plan, args| {
            plan.run(args.cpu, &args.inputs[..1], args.outputs, None)
        }))
    }
}

impl HasBackward for SoftmaxOutput {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let (op, dims) = (self.clone(), backward.inputs[0].dims());
        let (classes, positions, has_targets) = (dims[1], dims[2], backward.inputs[1].rank() == 3);
        call.plain(move |inputs, outputs| {
            let [incoming, probabilities, labels] =
                [inputs[0].as_slice::<f32>()?, inputs[1].as_slice()?, inputs[2].as_slice()?];
            let scale =
                op.scale.0 / if has_targets { 1.0 } else { op.divisor(labels, positions) as f32 };
            for (index, slope) in floats_mut(&mut outputs[0])?.iter_mut().enumerate() {
                let target = if has_targets {
                    Some(labels[index])
                } else {
                    let label = labels[index / positions / classes * positions + index % positions];
                    op.target(label, index / positions % classes, classes)
                };
                let factor = if op.use_incoming { scale * incoming[index] } else { scale };
                *slope = target.map_or(0.0, |target| (probabilities[index] - target) * factor);
            }
            Ok(())
        })
    }
}
