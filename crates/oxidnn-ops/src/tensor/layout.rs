//! Converting a tensor to the layout that someone needs.

use super::storage::Packing;
use super::{Content, Tensor};
use crate::kernel::{BufferMut, Prepared};
use crate::operators::Convert;
use crate::{Device, Layout, MemoryDesc, Result};
use std::borrow::Cow;
use std::slice;

impl Tensor {
    /// The same values in `layout`, copied only if they do not lie so already. Operators take any
    /// layout, so this is seldom needed.
    pub fn to_layout(&self, layout: Layout) -> Result<Tensor> {
        let desc = MemoryDesc::new(self.dims(), self.data_type(), layout)?;
        if desc.is_any() || desc == self.desc {
            Ok(self.clone())
        } else {
            self.apply(Convert::new(&desc), &[])
        }
    }

    /// This tensor as a kernel wants it. A blocked form, as of packed weights, is kept.
    pub(crate) fn converted(
        &self,
        device: &Device,
        wanted: &MemoryDesc,
    ) -> Result<Cow<'_, Tensor>> {
        self.storage()?;
        Ok(if self.desc == *wanted {
            Cow::Borrowed(self)
        } else if wanted.strides().is_none() {
            Cow::Owned(self.kept_as(device, wanted)?)
        } else {
            Cow::Owned(self.viewed_as(wanted)?.map_or_else(|| self.copied_as(device, wanted), Ok)?)
        })
    }

    /// This tensor as a kernel on `device` wants it. Any copy is kept with the storage, until that is written.
    #[doc(hidden)]
    pub fn kept_as(&self, device: &Device, wanted: &MemoryDesc) -> Result<Tensor> {
        let is_there = self.device.shares_memory(device);
        if is_there && let Some(view) = self.viewed_as(wanted)? {
            return Ok(view);
        }
        let (storage, offset) = self.storage()?;
        let packing = Packing {
            offset,
            from: self.desc.clone(),
            to: wanted.clone(),
            memory_id: device.memory_id(),
        };
        let copy = || {
            let copy = if is_there {
                self.copied_as(device, wanted)
            } else {
                self.converted(&self.device, wanted)?.sent_to(device)
            };
            Ok(copy?.storage()?.0.clone())
        };
        let content = Content::Stored(storage.packed(packing, copy)?, 0);
        Ok(Tensor { desc: wanted.clone(), device: device.clone(), content, history: None })
    }

    fn viewed_as(&self, wanted: &MemoryDesc) -> Result<Option<Tensor>> {
        let lies_so = self.desc.reshape(wanted.dims())?.is_some_and(|own| own == *wanted);
        lies_so.then(|| self.view(wanted, 0)).transpose()
    }

    fn copied_as(&self, device: &Device, wanted: &MemoryDesc) -> Result<Tensor> {
        if let Some(from) = self.desc.reshape(wanted.dims())? {
            return self.copied(device, &from, wanted);
        }
        let plain = self.copied(device, &self.desc, &self.desc.row_major())?;
        plain.viewed_as(wanted)?.map_or_else(|| plain.copied_as(device, wanted), Ok)
    }

    /// Frees the blocked forms. Weights in training change before those would serve again, and
    /// keeping one for each pass would triple their memory.
    pub(crate) fn drop_packed(&self) {
        if let Ok((storage, _)) = self.storage() {
            storage.drop_packed();
        }
    }

    /// A new tensor that lies as `to`, with the values of this one's buffer read as `from`.
    pub(crate) fn copied(
        &self,
        device: &Device,
        from: &MemoryDesc,
        to: &MemoryDesc,
    ) -> Result<Tensor> {
        let prepared = device.prepare(&Convert::new(to), slice::from_ref(from), &[], &[])?;
        let mut copy = Tensor::for_result(device, to)?;
        self.convert_into(device, &prepared, &mut copy, 0)?;
        Ok(copy)
    }

    /// Runs a prepared [`Convert`] of this tensor, whose result begins so many bytes into the buffer of `target`.
    pub(super) fn convert_into(
        &self,
        device: &Device,
        convert: &Prepared,
        target: &mut Tensor,
        skip: usize,
    ) -> Result<()> {
        if !device.is_host() {
            return convert.run_on_accelerator(
                device,
                &[self.device_buffer(0)?],
                &[target.device_buffer_mut(skip)?],
            );
        }
        let (data_type, bytes) = (target.data_type(), target.buffer_mut()?.into_bytes());
        convert.run(
            device,
            &[self.buffer_from(0)?],
            &mut [BufferMut::from_bytes(data_type, &mut bytes[skip..])?],
        )
    }
}
