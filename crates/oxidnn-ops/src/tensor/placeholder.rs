//! Tensors without values, on which a function records a graph in place of computing.

use super::{Content, Tensor};
use crate::{Device, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// Receives each operator that is applied to its placeholders.
///
/// An operator whose inputs all have values still runs at once, which folds constants.
pub trait Recorder: Send + Sync {
    /// Notes the operator and returns a number for each of its outputs. An input is either a
    /// constant or has a [`Tensor::placeholder_number`] from this recorder.
    fn record(
        &self,
        op: &dyn Operator,
        inputs: &[&Tensor],
        outputs: &[MemoryDesc],
    ) -> Result<Range<usize>>;

    /// Notes that someone looked at a placeholder's dimensions.
    fn note_sizes_read(&self, _number: usize) {}

    /// Notes that someone asked for a placeholder's values, and got an error.
    fn note_values_read(&self, _number: usize) {}
}

impl Tensor {
    /// A tensor with dimensions and a type but no values, which the recorder knows by `number`.
    /// Reading it is an [`Error::Unsupported`](crate::Error::Unsupported).
    #[doc(hidden)]
    pub fn placeholder(
        device: &Device,
        desc: &MemoryDesc,
        recorder: Arc<dyn Recorder>,
        number: usize,
    ) -> Tensor {
        Tensor {
            desc: desc.any(),
            device: device.clone(),
            content: Content::Placeholder(recorder, number),
            history: None,
        }
    }

    /// The number by which its recorder knows this tensor, if it is a placeholder.
    #[doc(hidden)]
    pub fn placeholder_number(&self) -> Option<usize> {
        self.recorder().map(|(_, number)| number)
    }

    /// Whether it is a placeholder of this recorder.
    #[doc(hidden)]
    pub fn is_recorded_by(&self, recorder: &dyn Recorder) -> bool {
        self.recorder().is_some_and(|(own, _)| std::ptr::addr_eq(Arc::as_ptr(own), recorder))
    }

    pub(super) fn recorder(&self) -> Option<(&Arc<dyn Recorder>, usize)> {
        match &self.content {
            Content::Placeholder(recorder, number) => Some((recorder, *number)),
            Content::Stored(..) => None,
        }
    }

    /// Records the operator, if one of its inputs is a placeholder.
    pub(crate) fn record(op: &dyn Operator, inputs: &[&Tensor]) -> Option<Result<Vec<Tensor>>> {
        let mut placeholders =
            inputs.iter().filter_map(|input| Some((input.recorder()?.0, &input.device)));
        let (recorder, device) = placeholders.next()?;
        let record = || {
            ensure!(
                placeholders.all(|(other, _)| Arc::ptr_eq(recorder, other)),
                op.name(),
                "its inputs belong to different graphs"
            );
            let outputs = op.infer(
                &inputs.iter().map(|input| input.desc.any()).collect::<SmallVec<[_; 2]>>(),
            )?;
            let numbers = recorder.record(op, inputs, &outputs)?;
            Ok(outputs
                .iter()
                .zip(numbers)
                .map(|(desc, number)| Tensor::placeholder(device, desc, recorder.clone(), number))
                .collect())
        };
        Some({ record }())
    }
}

/// Judges the sizes of tensors, and names the operation in its error.
type Rule = fn(&'static str, &[MemoryDesc]) -> Result<()>;

/// Applies a rule to the sizes of `tensors`. On placeholders, that does not count as looking at
/// their dimensions: it becomes a node without outputs, which checks each later set of sizes too.
pub fn check_sizes(op: &'static str, tensors: &[&Tensor], rule: Rule) -> Result<()> {
    match Tensor::record(&SizeCheck { op, rule }, tensors) {
        Some(recorded) => recorded.map(drop),
        None => rule(op, &Vec::from_iter(tensors.iter().map(|tensor| tensor.desc.any()))),
    }
}

#[derive(Clone, Debug)]
struct SizeCheck {
    op: &'static str,
    rule: Rule,
}

impl Operator for SizeCheck {
    fn name(&self) -> &'static str {
        self.op
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        (self.rule)(self.op, inputs).map(|()| Vec::new())
    }
}

impl PartialEq for SizeCheck {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op && std::ptr::fn_addr_eq(self.rule, other.rule)
    }
}

impl Eq for SizeCheck {}

impl Hash for SizeCheck {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.op.hash(state);
    }
}
