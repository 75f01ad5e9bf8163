//! A program's tensors.

use oxidnn_ops::{MemoryDesc, Result};

/// The memory that holds a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Home {
    Input(usize),
    Output(usize),
    Table(usize),
    Scratch,
}

/// Some of a home's elements. They always have strides.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub(super) home: Home,
    /// The bytes before the element with the lowest address.
    pub(super) offset: usize,
    pub(crate) desc: MemoryDesc,
}

/// Where a result goes.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) view: View,
    /// It is added to what is there.
    pub(crate) adds: bool,
}

const STRIDED: &str = "strides can express it";

impl View {
    pub(crate) fn dims(&self) -> &[usize] {
        self.desc.dims()
    }

    pub(super) fn strides(&self) -> &[isize] {
        self.desc.strides().expect(STRIDED)
    }

    /// The bytes from the lowest address to the first element, which differ if a stride is negative.
    pub(super) fn origin(&self) -> usize {
        self.desc.offset_of(&vec![0; self.desc.rank()]).unwrap_or(0) * self.desc.data_type().size()
    }

    pub(super) fn with(&self, desc: MemoryDesc) -> View {
        View { desc, ..*self }
    }

    pub(crate) fn broadcast(&self, dims: &[usize]) -> Result<View> {
        Ok(self.with(self.desc.broadcast_to(dims)?.expect(STRIDED)))
    }

    /// With the last two axes exchanged.
    pub(crate) fn transposed(&self) -> Result<View> {
        let (rank, mut axes) = (self.desc.rank(), Vec::from_iter(0..self.desc.rank()));
        axes.swap(rank - 2, rank - 1);
        Ok(self.with(self.desc.permute(&axes)?))
    }

    pub(crate) fn slice(&self, axis: usize, start: usize, len: usize, step: isize) -> Result<View> {
        let (desc, skipped) = self.desc.slice(axis, start, len, step)?.expect(STRIDED);
        Ok(View { offset: self.offset + skipped * desc.data_type().size(), desc, ..*self })
    }

    /// As a result that replaces what is there.
    pub(crate) fn target(&self) -> Target {
        Target { view: self.clone(), adds: false }
    }
}
