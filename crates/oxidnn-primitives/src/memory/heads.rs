//! Tensors of attention's heads, as kernels address them.

use super::{DataType, MemoryDesc};
use std::array;

/// Where the elements of a `[batch, heads, positions, depth]` tensor lie. One with fewer axes lacks
/// the first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Heads {
    pub(crate) dims: [usize; 4],
    /// An axis of size 1 has a stride of 0, so that it broadcasts.
    pub(crate) strides: [usize; 4],
}

impl Heads {
    /// The four dimensions of a tensor that has no more.
    pub(crate) fn dims_of(desc: &MemoryDesc) -> [usize; 4] {
        array::from_fn(|axis| (axis + desc.rank()).checked_sub(4).map_or(1, |at| desc.dims()[at]))
    }

    /// `None` unless the layout has strides, and none is negative.
    pub(crate) fn of(desc: &MemoryDesc) -> Option<Heads> {
        let (dims, mut strides) = (Heads::dims_of(desc), [0; 4]);
        for (axis, &stride) in (4 - desc.rank()..).zip(desc.strides()?) {
            strides[axis] = if dims[axis] > 1 { stride.try_into().ok()? } else { 0 };
        }
        Some(Heads { dims, strides })
    }

    /// The layout that a kernel asks for, in `data_type`: the given one if its rows are contiguous, or
    /// else a dense one with the axes in `order`. That has an entry for each of the four.
    pub(crate) fn with_rows(
        given: &MemoryDesc,
        data_type: DataType,
        order: [usize; 4],
    ) -> (MemoryDesc, Heads) {
        let has_rows = |heads: &Heads| heads.dims[3] <= 1 || heads.strides[3] == 1;
        if let Some(heads) = Heads::of(given).filter(has_rows)
            && given.data_type() == data_type
        {
            return (given.clone(), heads);
        }
        let own = order.into_iter().filter_map(|axis| (axis + given.rank()).checked_sub(4));
        let dense = given.in_order(&own.collect::<super::Dims>()).with_type(data_type);
        let heads = Heads::of(&dense).expect("it is dense");
        (dense, heads)
    }

    /// Where a row begins.
    #[inline(always)]
    pub(crate) fn offset(&self, [batch, head, position]: [usize; 3]) -> usize {
        batch * self.strides[0] + head * self.strides[1] + position * self.strides[2]
    }
}
