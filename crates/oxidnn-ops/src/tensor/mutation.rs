//! Writing to a tensor, or to a part of it.

use super::track::ensure_untracked;
use super::{Content, Tensor};
use crate::kernel::Request;
use crate::operators::Convert;
use crate::{Error, MemoryDesc, Result};
use oxidnn_primitives::ensure;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

/// A part of a tensor that can be written. The rest of the tensor stays as it was, and so does
/// every other tensor that shared its storage.
///
/// ```
/// use oxidnn_ops::Tensor;
///
/// let mut grid = Tensor::full(&[2, 2], 1f32)?;
/// let before = grid.clone();
/// grid.view_mut()?.slice(1, 1..2)?.assign(&Tensor::full(&[], 7f32)?)?;
/// assert_eq!(grid.to_vec::<f32>()?, [1.0, 7.0, 1.0, 7.0]);
/// assert_eq!(before.to_vec::<f32>()?, [1.0; 4]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct TensorMut<'a> {
    parent: &'a mut Tensor,
    desc: MemoryDesc,
    /// Elements from the beginning of the parent's buffer.
    offset: usize,
}

impl Tensor {
    /// The whole tensor, for writing. Neither it nor what is written may have a history.
    pub fn view_mut(&mut self) -> Result<TensorMut<'_>> {
        ensure_untracked("tensor", self)?;
        if self.desc.strides().is_none() {
            self.replace_by_copy()?;
        }
        let desc = self.make_exclusive()?.clone();
        Ok(TensorMut { parent: self, desc, offset: 0 })
    }

    /// The memory itself, to write or to hand to another library. Like [`Tensor::view_mut`], it
    /// first copies values that are shared or blocked, so read [`Tensor::desc`] afterwards. The
    /// address holds until the tensor is written in another way, or dropped.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.view_mut()?;
        Ok(self.buffer_mut()?.into_bytes())
    }

    /// The same values in memory that is not lent by someone else, so that they can be kept.
    #[doc(hidden)]
    pub fn owned(&self) -> Result<Tensor> {
        let mut owned = self.clone();
        if self.storage()?.0.is_lent() {
            owned.replace_by_copy()?;
        }
        Ok(owned)
    }

    /// Whether a write would reach this tensor's elements, each once, and no other tensor.
    pub(crate) fn is_exclusive(&self) -> bool {
        let Content::Stored(storage, _) = &self.content else { return false };
        Arc::strong_count(storage) == 1 && !storage.is_lent() && self.desc.is_writable()
    }

    /// Copies the values unless the tensor [`Tensor::is_exclusive`], and gives their layout.
    pub(crate) fn make_exclusive(&mut self) -> Result<&MemoryDesc> {
        if !self.is_exclusive() {
            self.replace_by_copy()?;
        }
        Ok(&self.desc)
    }

    fn replace_by_copy(&mut self) -> Result<()> {
        *self = self.copied(&self.device, &self.desc, &self.desc.compact())?;
        Ok(())
    }
}

impl TensorMut<'_> {
    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.desc.dims()
    }

    /// Narrows the view to a range of one axis.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        ensure!(range.start <= range.end, "slice", "the range {range:?} runs backwards");
        let part = self.desc.slice(axis, range.start, range.len(), 1)?;
        let (desc, offset) = part
            .ok_or_else(|| Error::unsupported("slice", format!("{} has no strides", self.desc)))?;
        Ok(TensorMut { parent: self.parent, desc, offset: self.offset + offset })
    }

    /// Overwrites the view with `values`, which broadcast to its dimensions and convert to its type.
    pub fn assign(&mut self, values: &Tensor) -> Result<()> {
        self.store(values, Request::Write)
    }

    /// Adds `values`, which broadcast to the view's dimensions and convert to its type.
    pub fn accumulate(&mut self, values: &Tensor) -> Result<()> {
        self.store(values, Request::Add)
    }

    fn store(&mut self, values: &Tensor, request: Request) -> Result<()> {
        ensure_untracked("tensor", values)?;
        values.ensure_on("tensor", &self.parent.device)?;
        let (values, device) = (values.broadcast_to(self.dims())?, self.parent.device.clone());
        let prepared = device.prepare(
            &Convert::new(&self.desc),
            slice::from_ref(values.desc()),
            &[request],
            &[],
        )?;
        values.convert_into(
            &device,
            &prepared,
            self.parent,
            self.offset * self.desc.data_type().size(),
        )
    }
}
