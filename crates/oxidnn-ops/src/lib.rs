//! Tensors and operators on top of the primitives.
//!
//! A [`Tensor`] is a value: cloning it is cheap, views share its storage, and a write to shared
//! storage copies first. It keeps whatever layout its producer chose, and converts only when
//! someone needs another. The operators are in [`ops`], and [`kernel`] is for adding your own.
//! [`autograd`], [`nn`] and [`optim`] train networks, and [`models`] has some well-known ones.
//!
//! ```
//! use oxidnn_ops::{Tensor, ops::Conv};
//!
//! let image = Tensor::full(&[1, 3, 8, 8], 1f32)?;
//! let weights = Tensor::full(&[16, 3, 3, 3], 0.5f32)?;
//! let features = image.apply(Conv::new().stride([2, 2]), &[&weights])?.relu()?;
//! assert_eq!(features.dims(), [1, 16, 3, 3]);
//! assert_eq!(features.to_vec::<f32>()?, [13.5; 144]);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod atomic;
pub mod autograd;
#[doc(hidden)]
pub mod axes;
mod device;
mod dispatch;
#[doc(hidden)]
pub mod lfs;
pub mod models;
pub mod mxnet;
pub mod nn;
pub mod ops;
pub mod optim;
mod tensor;

pub use device::Device;
pub use dispatch::{Operator, Output, compute};
pub use oxidnn_primitives::{Cpu, DataType, Element, Error, Layout, MemoryDesc, Result};
pub use tensor::{Tensor, TensorMut};

/// For writing kernels.
pub mod kernel {
    #[doc(hidden)]
    pub use crate::device::{Arena, Source};
    pub use crate::dispatch::{
        Attributes, Backend, Call, Gradient, Key, Prepared, Registry, RunArgs, Saved,
    };
    #[doc(hidden)]
    pub use crate::tensor::{Recorder, Version};
    pub use oxidnn_primitives::{Buffer, BufferMut, Request};
}
