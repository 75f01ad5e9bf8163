//! Tensors that take every path through a sweep.

use crate::testing::{any_layout, around_lanes};
use crate::{DataType, MemoryDesc};
use proptest::{collection::vec, prelude::*, sample::select};

/// Along axis 1 these have several tasks of long, short and strided lines, and sums of several blocks.
pub(crate) const LARGE: [[usize; 3]; 5] =
    [[130, 131, 1], [3001, 7, 1], [2, 41, 210], [2, 9001, 1], [1, 600, 3]];

/// Tensors of at least this rank, with sizes around the vectors' edges, in any layout and float type.
pub(crate) fn tensors(least_rank: usize) -> impl Strategy<Value = MemoryDesc> {
    let around_vectors =
        (1..3usize, around_lanes(), around_lanes()).prop_map(|(n, c, w)| vec![n, c, w]);
    let types = select(&[DataType::F32, DataType::F32, DataType::F16, DataType::Bf16]);
    (prop_oneof![vec(1..5usize, least_rank..6), around_vectors], types)
        .prop_flat_map(|(dims, data_type)| any_layout(&dims, data_type))
}
