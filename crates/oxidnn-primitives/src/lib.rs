//! Neural-network primitives that run on vector instructions and threads.
//!
//! Using a primitive takes three steps:
//!
//! 1. **Describe** the problem with a descriptor, which is plain data built from [`MemoryDesc`]s.
//! 2. **Plan** it for a [`Cpu`]. That validates it, picks an implementation and settles every
//!    [`Layout::Any`]. A [`Plan`] is immutable and can be shared between threads.
//! 3. **Execute** the plan on your buffers, as often as you like. That allocates nothing.
//!
//! Every primitive accepts every layout. Where a kernel needs another, the plan converts through
//! scratch memory.

mod copy;
mod cpu;
mod error;
mod fork;
mod gemm;
mod indices;
mod lines;
mod memory;
mod plan;
mod scalar;
mod stencil;
#[cfg(test)]
mod testing;
mod window;

#[doc(hidden)]
pub use cpu::openmp;
pub use cpu::{Cpu, Precision, ThreadPool};
pub use error::{Error, Result};
#[doc(hidden)]
pub use fork::{ForkDelay, Lock, LockGuard, generation};
pub use gemm::{BiasBackward, DataBackward, Fused, PostOp, ProductArgs, WeightsBackward};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use memory::{AlignedBytes, advise_huge_pages};
pub use memory::{Buffer, BufferMut, DataType, Element, Layout, Memory, MemoryDesc};
pub use oxidnn_simd::{Isa, IsaError};
#[doc(hidden)]
pub use plan::Scratch;
pub use plan::{Plan, Primitive, Request};
pub use scalar::Scalar;

// One folder for each primitive.
mod attention;
mod batch_norm;
mod binary_backward;
mod cache_write;
mod concat;
mod conv;
mod cross_entropy;
mod cumulative;
mod dropout;
mod dynamic_quantise;
mod elementwise;
mod fourier;
mod gather;
mod group_norm;
mod layer_norm;
mod lookup;
mod lrn;
mod matmul;
mod pooling;
mod recurrent;
mod reduction;
mod reorder;
mod resampling;
mod rotary;
mod sampling;
mod scatter;
mod softmax;
mod top_k;
mod update;

pub use attention::{Attention, AttentionBackward, Scoring, Undefined};
pub use batch_norm::{BatchNorm, BatchNormBackward};
pub use binary_backward::BinaryBackward;
pub use cache_write::CacheWrite;
pub use concat::Concat;
#[doc(hidden)]
pub use conv::ConvChain;
pub use conv::{Conv, ConvAlgorithm};
pub use cross_entropy::{CrossEntropy, CrossEntropyBackward};
pub use cumulative::{Cumulative, Total};
pub use dropout::{Dropout, DropoutBackward};
pub use dynamic_quantise::DynamicQuantise;
pub use elementwise::{
    Binary, BinaryOp, Eltwise, Evaluate, Formula, Gated, GatedBackward, Sum, Unary, UnaryBackward,
};
pub use fourier::{Fourier, Transform};
pub use gather::Gather;
pub use group_norm::{GroupNorm, GroupNormBackward};
pub use layer_norm::{LayerNorm, LayerNormBackward};
pub use lookup::Lookup;
pub use lrn::{Lrn, LrnBackward};
pub use matmul::{BlockMatmul, InnerProduct, Matmul, WideMatmul};
pub use pooling::{PoolKind, PoolRounding, Pooling, PoolingBackward};
pub use recurrent::{Cell, Direction, Recurrence, Recurrent, RecurrentBackward, RecurrentInput};
pub use reduction::{ReduceOp, Reduction, ReductionBackward};
#[doc(hidden)]
pub use reorder::RawCopy;
pub use reorder::Reorder;
#[doc(hidden)]
pub use resampling::{AxisPosition, AxisScale, ResizedAxis};
pub use resampling::{Coordinates, Interpolation, NearestRounding, Resampling, ResamplingBackward};
pub use rotary::{Rotary, Rotation};
pub use sampling::{Filter, GridSample, GridUnits, Outside, RegionPooling, RoiAlign, Sampling};
pub use scatter::Scatter;
pub use softmax::{Softmax, SoftmaxBackward};
pub use top_k::TopK;
pub use update::{Update, UpdateRule};
