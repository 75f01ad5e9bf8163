//! One file for each of oneDNN's primitives: the functions that create it, and its translation.

mod batch_norm;
mod binary;
mod convolution;
mod eltwise;
mod gemm;
mod group_norm;
mod layer_norm;
mod lists;
mod lrn;
mod matmul;
mod normalisation;
mod pooling;
mod product;
mod quantised;
mod reduction;
mod reorder;
mod resampling;
mod rnn;
mod shuffle;
mod softmax;
mod standardise;
mod weight_only;
mod window;

pub(crate) use product::Tensors;

/// What every translation needs.
mod prelude {
    pub(super) use crate::attributes::Attributes;
    pub(super) use crate::constants::{alg_kind, arg, primitive_kind, prop_kind, query};
    pub(super) use crate::desc::Desc;
    pub(super) use crate::ffi::{Array, Out, Status, supported};
    pub(super) use crate::primitive::{Context, Handle, Pass, create};
    pub(super) use crate::program::algorithms::foreign_algorithm;
    pub(super) use crate::program::{Builder, Op, TensorId};
    pub(super) use oxidnn_primitives::{Cpu, DataType, Error, Layout, MemoryDesc, Result, ensure};

    pub(super) fn read_axis(axis: i32) -> Result<usize> {
        ensure!(axis >= 0, "axis", "{axis} should not be negative");
        Ok(axis as usize)
    }

    /// The sizes after the batch and the channels.
    pub(super) fn spatial(desc: &MemoryDesc) -> &[usize] {
        desc.dims().get(2..).unwrap_or_default()
    }
}
