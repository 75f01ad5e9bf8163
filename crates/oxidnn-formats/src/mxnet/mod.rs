//! MXNet's checkpoints, which `Model::load` reads, and its operators. An [`Op`] is one of those by
//! name, with attributes as a symbol file spells them.
//!
//! Each is a function over the operators of [`ops`](oxidnn_ops::ops), so it runs on tensors, is
//! recorded on placeholders, and has a gradient. The results are those of MXNet 1.9, without its
//! defects. Moving statistics change in the training forward pass, not the backward one.
//!
//! | Family | Operators |
//! | --- | --- |
//! | Products | Convolution, Deconvolution, FullyConnected |
//! | Windows | Pooling, UpSampling, `_contrib_AdaptiveAvgPooling2D`, `_contrib_BilinearResize2D` (modes `size` and `like`) |
//! | Normalisation | BatchNorm, `_contrib_SyncBatchNorm`, InstanceNorm, LayerNorm, LRN, L2Normalization, softmax, log_softmax, SoftmaxActivation |
//! | Activations | Activation, LeakyReLU (with PReLU), clip, Dropout, relu, sigmoid, hard_sigmoid, tanh, softsign |
//! | Arithmetic | Sum, difference, product, quotient, maximum and minimum, each elementwise, with broadcasting and with a scalar; add_n, negative, abs, square, sqrt, rsqrt, reciprocal, exp, log, erf |
//! | Reductions | sum, mean, prod, max, min |
//! | Data movement | Reshape, Flatten, expand_dims, squeeze, transpose, SwapAxis, slice, slice_axis, slice_like, Crop, SliceChannel, Concat, Pad, Cast, identity, BlockGrad |
//! | Loss layers | SoftmaxOutput; for inference alone, LinearRegressionOutput, MAERegressionOutput and LogisticRegressionOutput |
//!
//! ```
//! use oxidnn_ops::Tensor;
//! use oxidnn_formats::mxnet::{Context, Op};
//!
//! let pool = Op::new("Pooling", [("kernel", "(2,)"), ("stride", "(2,)"), ("pool_type", "avg")])?;
//! let line = Tensor::from_slice(&[1, 1, 4], &[1f32, 3.0, 5.0, 9.0])?;
//! assert_eq!(pool.apply(&mut [line], &Context::new())?[0].to_vec::<f32>()?, [2.0, 7.0]);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```

mod import;
mod operators;
mod params;
mod paths;
mod symbol;

pub(crate) use import::Checkpoint;
pub use operators::{Context, Op};
pub(crate) use paths::{latest_params, symbol_beside};

use crate::Error;

fn malformed(reason: impl Into<String>) -> Error {
    Error::format("MXNet", reason)
}
