//! Tensors and operators on top of the primitives.
//!
//! A [`Tensor`] is a value: cloning it is cheap, views share its storage, and a write to shared
//! storage copies first. It keeps whatever layout its producer chose, and converts only when
//! someone needs another. The operators are in [`ops`], and [`kernel`] is for adding your own.
//! [`autograd`] finds gradients.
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

mod arena;
pub mod autograd;
mod axes;
mod builtin;
#[cfg(any(test, feature = "contract"))]
#[doc(hidden)]
pub mod contract;
mod device;
mod fallback;
mod operator;
mod operators;
pub mod ops;
mod random;
mod tensor;

pub use device::Device;
pub use operator::Operator;
pub use oxidnn_primitives::{Cpu, DataType, Element, Error, Layout, MemoryDesc, Precision, Result};
pub use random::Random;
pub use tensor::{Output, Tensor, TensorMut, compute};

/// For writing kernels.
pub mod kernel {
    pub use crate::device::{Accelerator, AcceleratorArgs, DeviceBuffer, DeviceMemory};
    pub use crate::device::{Backend, Call, Key, Prepared, Registry, RunArgs};
    pub use crate::operator::{Attributes, Gradient, Saved};
    pub use oxidnn_primitives::{Buffer, BufferMut, Request};
}

/// For oxidnn's own crates. The `oxidnn` crate does not export it.
pub mod internal {
    pub use crate::arena::{Address, Arena, Frame, FrameInput};
    pub use crate::axes::{from_either_end, resolve_axis};
    pub use crate::operators::{
        BitCast, ConvChain, Determinant, DynamicQuantise, KeyPadding, Lookup, Normalisation, Pad,
        QuantisedFactors, QuantisedProduct, SoftmaxOutput, Uniform, WideMatmul,
    };
    pub use crate::tensor::{Distinct, OfOneTensor, Recorder, Version, along_axis, check_sizes};
    pub use oxidnn_primitives::{AlignedBytes, Lock, f16};
}
