//! Other ways to see a program's tensors.

use super::{Builder, TensorId};
use crate::desc::{part_of, reshaped};
use crate::ffi::supported;
use oxidnn_primitives::{Error, MemoryDesc, Result};
use std::ops::Range;

impl Builder<'_> {
    /// The same memory under another descriptor.
    pub(crate) fn view(&mut self, tensor: TensorId, desc: MemoryDesc) -> TensorId {
        self.view_at(tensor, 0, desc)
    }

    /// The view with these dimensions, if the layout allows one. An open layout becomes row-major.
    fn try_reshape(&mut self, tensor: TensorId, dims: &[usize]) -> Result<Option<TensorId>> {
        self.settle(tensor, self[tensor].row_major());
        Ok(reshaped(&self[tensor], dims)?.map(|view| self.view(tensor, view)))
    }

    /// The same elements with unit axes added or removed, or with any dimensions if they are row-major.
    pub(crate) fn reshape(&mut self, tensor: TensorId, dims: &[usize]) -> Result<TensorId> {
        let view = self.try_reshape(tensor, dims)?;
        supported!(view.is_some(), self.name, "the layout of {}", self[tensor]);
        Ok(view.unwrap_or(tensor))
    }

    /// An input with other dimensions, copied if its layout demands it.
    pub(crate) fn read_as(&mut self, input: TensorId, dims: &[usize]) -> Result<TensorId> {
        match self.try_reshape(input, dims)? {
            Some(view) => Ok(view),
            None => self
                .converted(input, self[input].row_major())
                .and_then(|copy| self.reshape(copy, dims)),
        }
    }

    /// Lets `write` fill an output as if it had other dimensions.
    pub(crate) fn write_as(
        &mut self,
        output: TensorId,
        dims: &[usize],
        write: impl FnOnce(&mut Self, TensorId) -> Result<()>,
    ) -> Result<()> {
        if let Some(view) = self.try_reshape(output, dims)? {
            return write(self, view);
        }
        let plain = self.temporary(self[output].row_major());
        let view = self.reshape(plain, dims)?;
        write(self, view)?;
        self.copy(plain, output)
    }

    pub(crate) fn permute(&mut self, tensor: TensorId, axes: &[usize]) -> Result<TensorId> {
        Ok(self.view(tensor, self[tensor].permute(axes)?))
    }

    pub(crate) fn broadcast(&mut self, tensor: TensorId, dims: &[usize]) -> Result<TensorId> {
        let lack = || Error::unsupported(self.name, format!("broadcasting {}", self[tensor]));
        Ok(self.view(tensor, self[tensor].broadcast_to(dims)?.ok_or_else(lack)?))
    }

    /// Some indices of some axes. An open layout becomes row-major.
    pub(crate) fn part(
        &mut self,
        tensor: TensorId,
        ranges: &[(usize, Range<usize>)],
    ) -> Result<TensorId> {
        self.settle(tensor, self[tensor].row_major());
        let (mut dims, mut starts) = (self[tensor].dims().to_vec(), vec![0; self[tensor].rank()]);
        for (axis, range) in ranges {
            (dims[*axis], starts[*axis]) = (range.len(), range.start);
        }
        let (part, skipped) = part_of(&self[tensor], &dims, &starts)?;
        Ok(self.view_at(tensor, skipped * part.data_type().size(), part))
    }
}
