//! The operators. Apply one with [`Tensor::apply`](crate::Tensor::apply) or [`compute`](crate::compute).
//!
//! Each is plain data: make it with its constructor and builders, and read its fields. Dimensions
//! are in logical order whatever the layout, and a negative axis counts from the end.
//!
//! The `mxnet` module makes them from MXNet's names. Paddle's conventions are options:
//!
//! | Paddle | Here |
//! | --- | --- |
//! | `exclusive`, true or false | [`PoolKind::Average`] or [`PoolKind::AverageWithPadding`] |
//! | `adaptive`, `global_pooling`, `ceil_mode` | [`Pool::adaptive`], [`Pool::global`], [`PoolRounding::Ceil`] |
//! | `padding_algorithm` | A [`Padding`]. `SAME` is [`Padding::SameUpper`] without dilation |
//! | `data_format` with channels last | [`Tensor::move_axis`](crate::Tensor::move_axis), which copies nothing |
//! | Clip bounds as tensors | [`Clip`] |
//! | `downscale_in_infer` | [`Dropout::scaled`] |

pub use crate::operators::{
    Attention, Backward, BatchNorm, Binary, BinaryOp, Broadcast, CacheWrite, Cast, Cell, Clip,
    Concat, Conv, Convert, Coordinates, CrossEntropy, Cumulative, Direction, Dropout, Eltwise,
    Filter, Flatten, Formula, Fourier, Fused, Gated, Gather, GridSample, GridUnits, GroupNorm,
    Interpolation, LayerNorm, Linear, Lrn, Matmul, NearestRounding, Outside, Padding, Pool,
    PoolExtent, PoolKind, PoolRounding, Recurrence, Recurrent, RecurrentInput, Reduce, ReduceOp,
    RegionPooling, Reshape, Resize, RoiAlign, Rotary, Rotation, Sampling, Scalar, Scatter, Scoring,
    SequenceMask, Slice, Softmax, Sum, TopK, Total, Transform, Transpose, Unary, Undefined, Update,
    UpdateRule, Window,
};
pub use crate::tensor::{Border, RecurrentWeights, Suppression};
