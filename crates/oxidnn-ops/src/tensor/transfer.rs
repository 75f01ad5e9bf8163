//! Moving tensors between devices.

use super::Tensor;
use crate::kernel::DeviceBuffer;
use crate::{Device, MemoryDesc, Result};
use oxidnn_primitives::ensure;

impl Tensor {
    /// The same values on another device. CPU devices share their memory, so between them it is free.
    /// To or from an accelerator it is a copy. Any history is kept, so gradients flow back.
    pub fn to(&self, device: &Device) -> Result<Tensor> {
        if self.device.shares_memory(device) || self.placeholder_number().is_some() {
            return Ok(Tensor { device: device.clone(), ..self.clone() });
        }
        // Gaps may be far larger than the elements, and blocks serve only the CPU's kernels.
        let desc = match self.desc.strides() {
            Some(_) if self.desc.span() <= self.desc.element_count() => self.desc.clone(),
            _ => self.desc.row_major(),
        };
        Ok(Tensor {
            history: self.history.clone(),
            ..self.converted(&self.device, &desc)?.sent_to(device)?
        })
    }

    /// Moves it, unless it is in that device's memory.
    #[doc(hidden)]
    pub fn bring_to(&mut self, device: &Device) -> Result<()> {
        if !self.device.shares_memory(device) {
            *self = self.to(device)?;
        }
        Ok(())
    }

    /// A copy of its buffer in other memory.
    pub(crate) fn sent_to(&self, device: &Device) -> Result<Tensor> {
        if !self.device.is_host() {
            let fetched = Tensor::fetched(device.host(), &self.desc, self.device_buffer(0)?)?;
            return if device.is_host() { Ok(fetched) } else { fetched.sent_to(device) };
        }
        let copy = Tensor::for_result(device, &self.desc)?;
        copy.device_buffer(0)?.write(self.buffer_from(0)?.as_bytes())?;
        Ok(copy)
    }

    /// A copy on the host of an accelerator's buffer.
    pub(crate) fn fetched(
        host: &Device,
        desc: &MemoryDesc,
        buffer: DeviceBuffer<'_>,
    ) -> Result<Tensor> {
        let mut copy = Tensor::for_result(host, desc)?;
        buffer.read(copy.buffer_mut()?.into_bytes())?;
        Ok(copy)
    }

    /// Refuses a tensor that work on `device` cannot reach.
    pub(crate) fn ensure_on(&self, operation: &'static str, device: &Device) -> Result<()> {
        ensure!(
            self.device.shares_memory(device),
            operation,
            "it runs on {}, but {} is on {}; move one of its tensors with `to`",
            device.name(),
            self.desc,
            self.device.name()
        );
        Ok(())
    }
}
