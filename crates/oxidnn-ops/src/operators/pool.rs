//! Pooling.

use super::backward::{HasBackward, hint};
use super::window::window_setters;
use super::{Backward, PoolKind, PoolRounding, Window, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{Pooling, ensure};
use std::sync::Arc;

/// What sets the windows of a [`Pool`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolExtent {
    /// A sliding window of this size.
    Kernel(Vec<usize>),
    /// One window over all of space.
    Global,
    /// As many windows as give a result of this size.
    Adaptive(Vec<usize>),
}

/// Pools `[batch, channels, space...]` over one to three spatial axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pool {
    /// What is taken from a window.
    pub kind: PoolKind,
    /// What sets the windows.
    pub extent: PoolExtent,
    /// How a sliding window moves.
    pub window: Window,
    /// What happens to a last window that hangs over the end.
    pub rounding: PoolRounding,
    /// Max pooling has a second output, the workspace that its gradient reads.
    pub training: bool,
}

impl Pool {
    /// A sliding window, with stride 1 and no padding.
    pub fn new(kind: PoolKind, kernel: impl Into<Vec<usize>>) -> Self {
        Pool { extent: PoolExtent::Kernel(kernel.into()), ..Pool::global(kind) }
    }

    /// One window over all of space.
    pub fn global(kind: PoolKind) -> Self {
        Pool {
            kind,
            extent: PoolExtent::Global,
            window: Window::default(),
            rounding: PoolRounding::Floor,
            training: false,
        }
    }

    /// As many windows as give a result of this size.
    pub fn adaptive(kind: PoolKind, output: impl Into<Vec<usize>>) -> Self {
        Pool { extent: PoolExtent::Adaptive(output.into()), ..Pool::global(kind) }
    }

    window_setters!();
    setters! {
        /// Sets what happens to a last window that hangs over the end.
        rounding(rounding: PoolRounding) = rounding;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Pooling> {
        let [src] = exactly(self, inputs)?;
        let pooling = match &self.extent {
            PoolExtent::Global => Pooling::global(src, self.kind),
            PoolExtent::Adaptive(output) => Pooling::adaptive(src, self.kind, output),
            PoolExtent::Kernel(kernel) => {
                let (begin, end) =
                    self.window.pads(src.dims().get(2..).unwrap_or_default(), kernel);
                let pooling = Pooling::new(src, self.kind, kernel)
                    .stride(&self.window.stride)
                    .dilation(&self.window.dilation);
                pooling.unequal_padding(begin, end).rounding(self.rounding)
            }
        };
        Ok(if self.training { pooling.training() } else { pooling })
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        ensure!(
            self.for_training().is_none(),
            self.name(),
            "the gradient of max pooling needs the workspace of its form for training"
        );
        let saved: &[Saved] = match self.kind {
            PoolKind::Max => &[Saved::Output(1)],
            PoolKind::Lp(_) | PoolKind::LpAbs(_) => &[Saved::Input(0), Saved::Output(0)],
            _ => &[],
        };
        Ok(vec![Backward::gradient("pooling backward", self, inputs, saved, [0])])
    }
}

on_primitive!(
    Pool,
    "pooling",
    fn for_training(&self) -> Option<Arc<dyn Operator>> {
        let lacks_workspace = self.kind == PoolKind::Max && !self.training;
        lacks_workspace.then(|| Arc::new(Pool { training: true, ..self.clone() }) as _)
    }
);

impl HasBackward for Pool {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
