//! What a binding refers to while it is made. Descriptors are large, so its values and places borrow theirs.

use crate::expansion::Expansion;
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::{MemoryDesc, Tensor};
use std::sync::Arc;
use typed_arena::Arena;

#[derive(Default)]
pub(crate) struct Owners {
    pub(super) descs: Arena<MemoryDesc>,
    pub(super) kernels: Arena<Arc<Prepared>>,
    pub(super) expansions: Arena<Arc<Expansion>>,
    pub(super) tensors: Arena<Arc<Tensor>>,
}
