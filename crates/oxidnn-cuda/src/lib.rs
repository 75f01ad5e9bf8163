//! oxidnn's operators on NVIDIA GPUs. It has not yet run on one.
//!
//! Each operator's kernel turns a call into a `program`: a few steps on one stream. A step is a call of
//! cuDNN or cuBLAS, whose `arguments` are plain data, or one of our own `kernels`, which NVRTC compiles
//! when the GPU is opened. Only `ffi` speaks to the libraries.

#![deny(unsafe_code)]

mod arguments;
#[allow(unsafe_code, reason = "it calls NVIDIA's libraries")]
mod ffi;
mod kernels;
mod operators;
mod program;

use ffi::Gpu;
use oxidnn_ops::internal::Lock;
use oxidnn_ops::kernel::Registry;
use oxidnn_ops::{Device, Result};
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

/// The GPU with this number, counted from 0. Each call for one number gives the same device.
///
/// It needs NVIDIA's driver, cuDNN 9, and the cuBLAS and NVRTC of CUDA 12 or 13, where the dynamic
/// loader finds them. The error names what is missing.
///
/// ```no_run
/// use oxidnn::Tensor;
///
/// let gpu = oxidnn_cuda::device(0)?;
/// let values = Tensor::from_slice(&[2], &[-1f32, 2.0])?.to(&gpu)?;
/// assert_eq!(values.relu()?.to_vec::<f32>()?, [0.0, 2.0]);
/// # Ok::<(), oxidnn::Error>(())
/// ```
pub fn device(number: usize) -> Result<Device> {
    static OPENED: LazyLock<Lock<BTreeMap<usize, Device>>> = LazyLock::new(Lock::default);
    let mut opened = OPENED.lock();
    if let Some(device) = opened.get(&number) {
        return Ok(device.clone());
    }
    let (gpu, mut registry) = (Gpu::open(number, &kernels::source())?, Registry::builtin());
    operators::register(&mut registry, gpu);
    let device = Device::cpu()?.with_registry(registry).with_accelerator(Arc::new(gpu));
    opened.insert(number, device.clone());
    Ok(device)
}

/// The error with which a kernel leaves a call to the CPU.
fn lack(reason: impl Into<String>) -> oxidnn_ops::Error {
    oxidnn_ops::Error::unsupported("CUDA", reason)
}

/// A size or a stride as the libraries and the kernels take it.
fn int(value: impl TryInto<i32>) -> Result<i32> {
    value.try_into().map_err(|_| lack("a tensor has 2³¹ elements or more"))
}
