//! Converting a tensor to the layout that someone needs.

use super::storage::Packing;
use super::{Content, Tensor};
use crate::kernel::Buffer;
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

    /// This tensor as a kernel wants it. A blocked form, as of packed weights, is kept with the
    /// storage until that is written.
    pub(crate) fn converted(
        &self,
        device: &Device,
        wanted: &MemoryDesc,
    ) -> Result<Cow<'_, Tensor>> {
        let (storage, offset) = self.storage()?;
        if self.desc == *wanted {
            return Ok(Cow::Borrowed(self));
        }
        let Some(from) = self.desc.reshape(wanted.dims())? else {
            let plain =
                Tensor::copy_of(device, self.buffer_from(0)?, &self.desc, &self.desc.row_major())?;
            return Ok(Cow::Owned(plain.converted(device, wanted)?.into_owned()));
        };
        let copy = || Tensor::copy_of(device, self.buffer_from(0)?, &from, wanted);
        Ok(Cow::Owned(if from == *wanted {
            self.view(wanted, 0)?
        } else if wanted.strides().is_some() {
            copy()?
        } else {
            let packing = Packing { offset, from: from.clone(), to: wanted.clone() };
            let packed = storage.packed(packing, || Ok(copy()?.storage()?.0.clone()))?;
            Tensor {
                desc: wanted.clone(),
                device: device.clone(),
                content: Content::Stored(packed, 0),
                history: None,
            }
        }))
    }

    /// Frees the blocked forms. Weights in training change before those would serve again, and
    /// keeping one for each pass would triple their memory.
    pub(crate) fn drop_packed(&self) {
        if let Ok((storage, _)) = self.storage() {
            storage.drop_packed();
        }
    }

    /// A new tensor that lies as `to`, with the values of a buffer that lies as `from`.
    pub(crate) fn copy_of(
        device: &Device,
        values: Buffer<'_>,
        from: &MemoryDesc,
        to: &MemoryDesc,
    ) -> Result<Tensor> {
        let prepared = device.prepare(&Convert::new(to), slice::from_ref(from), &[], &[])?;
        let mut copy = Tensor::for_result(device, to)?;
        prepared.run(device, &[values], &mut [copy.buffer_mut()?])?;
        Ok(copy)
    }
}
