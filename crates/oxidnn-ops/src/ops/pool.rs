//! Pooling.

use super::window::window_setters;
use super::{PoolKind, PoolRounding, Window, exactly};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::Pooling;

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
        Ok(match &self.extent {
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
        })
    }
}

on_primitive!(Pool, "pooling");
