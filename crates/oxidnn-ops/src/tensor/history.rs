//! What a tensor remembers of how it was computed.

use crate::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use oxidnn_primitives::Lock;
use std::sync::Arc;
use std::{fmt, mem};

/// Where gradients end up: a parameter.
pub(crate) trait Leaf: fmt::Debug + Send + Sync {
    fn version(&self) -> u64;
    fn take_grad(&self) -> Option<Tensor>;
    fn add_grad(&self, gradient: &Tensor) -> Result<()>;
}

pub(crate) enum History {
    /// It is the value that the parameter had at this version.
    Read(Box<dyn Leaf>, u64),
    /// It is an operator's first output, with the backward pass of that call or the reason why
    /// there is none.
    Computed(Lock<Result<Vec<BackwardCall>>>),
    /// It is the output with this index of the call that is `Computed`.
    LaterOutput(Arc<History>, usize),
}

/// A backward operator that waits for the gradients of a call's outputs.
pub(crate) struct BackwardCall {
    /// Where the forward call ran.
    pub(crate) device: Device,
    pub(crate) op: Arc<dyn Operator>,
    /// The index and the descriptor of each output whose gradient it takes.
    pub(crate) of_outputs: Vec<(usize, MemoryDesc)>,
    /// Its other inputs. They have no history, or a result would keep itself alive.
    pub(crate) saved: Vec<Tensor>,
    /// For each output, the tensor whose gradient that is, if anybody needs it.
    pub(crate) targets: Vec<Option<Arc<History>>>,
    /// The first output may replace the first gradient.
    pub(crate) in_place: bool,
}

impl History {
    /// The histories that this one's gradient flows to, or why it cannot flow.
    pub(crate) fn sources(&self) -> Result<Vec<Arc<History>>> {
        match self {
            History::Read(parameter, version) if parameter.version() != *version => {
                let reason = format!("{parameter:?} was updated after the forward pass read it");
                Err(Error::invalid("backward", reason))
            }
            History::Read(..) => Ok(Vec::new()),
            History::LaterOutput(call, _) => Ok(vec![call.clone()]),
            History::Computed(steps) => match &*steps.lock() {
                Ok(steps) => {
                    Ok(steps.iter().flat_map(|step| &step.targets).flatten().cloned().collect())
                }
                Err(error) => Err(error.clone()),
            },
        }
    }

    /// Hands over the backward pass, once.
    pub(crate) fn take_steps(&self) -> Result<Vec<BackwardCall>> {
        let History::Computed(steps) = self else { return Ok(Vec::new()) };
        let reason = "an earlier backward pass has freed this history; run the forward pass again";
        mem::replace(&mut *steps.lock(), Err(Error::invalid("backward", reason)))
    }

    fn release_into(&mut self, sources: &mut Vec<Arc<History>>) {
        match self {
            History::Read(..) => {}
            History::LaterOutput(call, _) => sources.push(call.clone()),
            History::Computed(steps) => {
                let steps = steps.get_mut().iter_mut().flat_map(|steps| steps.drain(..));
                sources.extend(steps.flat_map(|step| step.targets).flatten());
            }
        }
    }
}

/// A loop, because dropping a long chain by recursion would overflow the stack.
impl Drop for History {
    fn drop(&mut self) {
        let mut sources = Vec::new();
        self.release_into(&mut sources);
        while let Some(source) = sources.pop() {
            if let Some(mut last_owner) = Arc::into_inner(source) {
                last_owner.release_into(&mut sources);
            }
        }
    }
}
