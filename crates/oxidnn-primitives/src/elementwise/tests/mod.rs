mod binary;
mod typed;
mod unary;

use crate::testing::{self, any_layout};
use crate::{DataType, MemoryDesc};
use proptest::{collection::vec, prelude::*, sample::select};

/// Small tensors of any rank, and images whose runs lie around a vector, a short run and a task.
pub(crate) fn shapes() -> impl Strategy<Value = Vec<usize>> {
    let images = (1..3usize, testing::around_lanes(), select(&[1, 3, 49, 50]))
        .prop_map(|(batch, channels, area)| vec![batch, channels, area]);
    let long = (1..4usize, select(&[511, 512, 513, 2047, 2049, 5500]))
        .prop_map(|(channels, area)| vec![1, channels, area]);
    prop_oneof![2 => vec(1..6usize, 0..5), 3 => images, 1 => long]
}

/// Dimensions that broadcast to `dims`: perhaps with unit axes, or with fewer axes.
fn broadcasting_to(dims: &[usize]) -> impl Strategy<Value = Vec<usize>> + use<> {
    let full = dims.to_vec();
    (vec(prop::bool::weighted(0.7), dims.len()), 0..6usize).prop_map(move |(kept, kind)| {
        let dims = full.iter().zip(kept).map(|(&size, kept)| if kept { size } else { 1 });
        dims.skip(usize::from(kind == 0)).collect()
    })
}

/// Any layout, mostly in `f32`.
pub(crate) fn any_float(dims: &[usize]) -> impl Strategy<Value = MemoryDesc> + use<> {
    let dims = dims.to_vec();
    select(&[DataType::F32, DataType::F32, DataType::F32, DataType::Bf16, DataType::F16])
        .prop_flat_map(move |data_type| any_layout(&dims, data_type))
}
