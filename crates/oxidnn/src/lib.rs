//! Fast neural networks on the CPU, in pure Rust.
//!
//! There are three levels, each built on the next. Start at the highest that does what you need.
//!
//! # Models
//!
//! A [`Model`] runs a whole network, from an ONNX file, an MXNet checkpoint or a function over
//! tensors. It folds and fuses layers, packs the weights once and plans its memory. It takes inputs
//! of changing sizes, and one model serves many threads. A [`Session`] keeps state between calls, such
//! as a decoder's cache.
//!
//! ```no_run
//! use oxidnn::{Model, Tensor};
//!
//! let model = Model::load("resnet50.onnx")?;
//! let image = Tensor::full(&[1, 3, 224, 224], 0.5f32)?;
//! let scores: Vec<f32> = model.run(&[&image])?[0].to_vec()?;
//! # Ok::<(), oxidnn::Error>(())
//! ```
//!
//! # Operators
//!
//! The operators of [`ops`] run at once on [`Tensor`]s. Dimensions are always in logical order
//! (batch, channels, then space). Each result stays in the layout that its kernel prefers, and is
//! converted only when you read it.
//!
//! ```
//! use oxidnn::Tensor;
//! use oxidnn::ops::{Conv, Pool, PoolKind};
//!
//! let image = Tensor::full(&[1, 3, 8, 8], 1f32)?;
//! let weights = Tensor::full(&[4, 3, 3, 3], 0.5f32)?;
//! let features = image.apply(Conv::new().padding([1, 1]), &[&weights])?.relu()?;
//! let strongest = features.apply(Pool::global(PoolKind::Max), &[])?;
//! assert_eq!(strongest.to_vec::<f32>()?, [13.5; 4]);
//! # Ok::<(), oxidnn::Error>(())
//! ```
//!
//! To train, build a network from the layers of [`nn`], or take one from [`models`]. [`autograd`]
//! finds the gradients and [`optim`] follows them. `examples/train.rs` is a whole program.
//!
//! # Primitives
//!
//! The [`primitives`] work on your own buffers. Describe a problem, plan it once, and execute the
//! plan as often as you like, without allocating.
//!
//! ```
//! use oxidnn::primitives::{ReduceOp, Reduction};
//! use oxidnn::{Cpu, DataType, Layout, MemoryDesc};
//!
//! let cpu = Cpu::new()?;
//! let matrix = MemoryDesc::new(&[2, 3], DataType::F32, Layout::RowMajor)?;
//! let plan = Reduction::new(&matrix, ReduceOp::Sum, &[1]).plan_forward(&cpu)?;
//! let mut sums = [0f32; 2];
//! plan.execute(&cpu, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &mut sums)?;
//! assert_eq!(sums, [6.0, 15.0]);
//! # Ok::<(), oxidnn::Error>(())
//! ```
//!
//! # Errors
//!
//! Bad input gives an error that names the operation and the values. `?` turns the error of any
//! level into this crate's [`Error`].
//!
//! Below models, the error is an [`OperatorError`]. So a layer, an [`Operator`] or a kernel of your
//! own returns an [`OperatorResult`]:
//!
//! ```
//! use oxidnn::nn::{Layer, Linear, Mode, Parameters, Random};
//! use oxidnn::{OperatorResult, Tensor};
//!
//! struct Residual(Linear);
//!
//! impl Layer for Residual {
//!     fn forward(&self, input: &Tensor, mode: Mode) -> OperatorResult<Tensor> {
//!         self.0.forward(input, mode)?.relu()?.add(input)
//!     }
//!
//!     fn parameters(&self) -> Parameters {
//!         Parameters::new().with_part("inner", self.0.parameters())
//!     }
//! }
//!
//! let layer = Residual(Linear::new(4, 4, &mut Random::new(0))?);
//! assert_eq!(layer.forward(&Tensor::full(&[2, 4], 1f32)?, Mode::Eval)?.dims(), [2, 4]);
//! # Ok::<(), oxidnn::Error>(())
//! ```
//!
//! # Threads and instruction sets
//!
//! A [`Cpu`] holds the threads, and the instruction set that was found at run time, so a default
//! build is the fast build. `OXIDNN_NUM_THREADS` and `OXIDNN_MAX_ISA` limit them for the process.
//! To do so for one model or one set of tensors, make a [`Device`] from a `Cpu` of your own.
//!
//! # Precision
//!
//! Results are what the file or the operator says. To trade accuracy for speed, give a model or its
//! tensors the device `Device::cpu()?.with_precision(Precision::Bf16)`.
//!
//! # Features
//!
//! `rayon` lets the primitives run on rayon's threads. `cuda` adds `cuda::device`, for NVIDIA GPUs. That
//! has not yet run on a GPU.
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Hidden items and the `oxidnn-simd` crate
//! serve oxidnn's own crates, and may change.

#![forbid(unsafe_code)]

mod model;

pub use model::{Model, RunOptions, Session};
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use oxidnn_cuda as cuda;
#[doc(inline)]
pub use {
    oxidnn_formats::{Metadata, Summary, mxnet, onnx},
    oxidnn_graph::{Error, Port, Result, StepProfile, Value},
    oxidnn_nn::{models, nn, optim},
    oxidnn_ops::{Cpu, DataType, Device, Element, Layout, MemoryDesc, Precision},
    oxidnn_ops::{Error as OperatorError, Result as OperatorResult},
    oxidnn_ops::{Operator, Output, Tensor, TensorMut, compute},
    oxidnn_ops::{autograd, kernel, ops},
    oxidnn_primitives as primitives,
};
