//! What a call becomes: steps on the GPU, and the memory that they read and write.

mod builder;
mod map;
mod reduce;
mod view;

pub(crate) use builder::Builder;
pub(crate) use map::Op;
pub(crate) use view::{Target, View};

use crate::ffi::{Address, Queue};
use oxidnn_ops::Result;

/// Queues work on the addresses of its operands.
type Work = Box<dyn Fn(&Queue<'_>, &[Address]) -> Result<()> + Send + Sync>;

struct Step {
    /// An absent one has the null address.
    operands: Vec<Option<View>>,
    /// How many of the first operands it writes.
    written: usize,
    /// Each element that it writes depends only on those at the same index.
    is_elementwise: bool,
    work: Work,
}

impl Step {
    fn writes(&self) -> impl Iterator<Item = &View> {
        self.operands[..self.written].iter().flatten()
    }

    fn reads(&self) -> impl Iterator<Item = &View> {
        self.operands[self.written..].iter().flatten()
    }
}
