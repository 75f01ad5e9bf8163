//! Reading an operand a tile at a time, where it lies, in the type that a kernel computes in.

use super::walk::Walk;
use crate::copy::{Conversion, convert};
use crate::memory::Dims;
use crate::{DataType, Isa, MemoryDesc};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;

/// The most `f32` values in a tile that passes through buffers, which then stay in the first cache.
pub(crate) const TILE: usize = 2048;
/// The `f32` values of a buffer. It leaves room for a whole vector at the tile's end.
pub(crate) const BUFFER: usize = TILE + MAX_LANES;

/// The most elements of this size in a tile.
pub(crate) const fn tile_len(size: usize) -> usize {
    TILE * size_of::<f32>() / size
}

/// `desc` made dense, with its axes in the order of a result that may have more of them.
pub(crate) fn dense_in(desc: &MemoryDesc, order: &[usize]) -> MemoryDesc {
    let missing = order.len() - desc.rank();
    desc.in_order(&order.iter().filter_map(|axis| axis.checked_sub(missing)).collect::<Dims>())
}

/// Converts between an operand's type and that of the arithmetic. Integers wrap around.
pub(crate) fn cast(isa: Isa, from: DataType, src: &[u8], to: DataType, dst: &mut [u8]) {
    convert(isa, from, src, to, dst, Conversion::Cast);
}

/// How one operand is read.
pub(crate) struct OperandReader {
    pub(crate) walk: Walk,
    pub(super) stored: DataType,
    /// The type in which the kernel sees it.
    pub(super) lane: DataType,
}

impl OperandReader {
    /// Plans to read `given`, broadcast to `dims`, with the axes in `order`. Also gives the
    /// descriptor to ask the plan for. That differs only for a blocked or transposed operand, which
    /// the plan's tiled copy turns faster than a walk across its rows would.
    pub(crate) fn new(
        given: &MemoryDesc,
        lane: DataType,
        dims: &[usize],
        order: &[usize],
    ) -> (MemoryDesc, OperandReader) {
        let (desc, walk) = match Walk::new(given, dims, order) {
            Some(walk) if !walk.is_transposed() => (given.clone(), walk),
            _ => {
                let dense = dense_in(given, order);
                let walk = Walk::new(&dense, dims, order).expect("a dense tensor has strides");
                (dense, walk)
            }
        };
        (desc, OperandReader { walk, stored: given.data_type(), lane })
    }

    /// Whether each run can be used as it lies, or as one repeated value.
    pub(super) fn has_plain_runs(&self) -> bool {
        self.stored == self.lane && matches!(self.walk.run().stride, 0 | 1)
    }

    /// The stored elements at `positions`, if they are neighbours in memory.
    fn contiguous<'a>(&self, bytes: &'a [u8], positions: &Range<usize>) -> Option<&'a [u8]> {
        let start = match &self.walk {
            walk if walk.is_contiguous() => walk.origin() + positions.start,
            walk if walk.run().stride == 1 && walk.is_within_one_run(positions) => {
                walk.offset(positions.start)
            }
            _ => return None,
        };
        Some(&bytes[start * self.stored.size()..][..positions.len() * self.stored.size()])
    }

    /// The values at `positions`, if the kernel can use them where they lie.
    pub(super) fn as_it_lies<'a>(
        &self,
        bytes: &'a [u8],
        positions: &Range<usize>,
    ) -> Option<&'a [u8]> {
        if self.stored == self.lane { self.contiguous(bytes, positions) } else { None }
    }

    /// The values at `positions`, which are at most a tile. They pass through the two buffers if need be.
    pub(crate) fn read<'a>(
        &self,
        isa: Isa,
        bytes: &'a [u8],
        positions: Range<usize>,
        [buffer, spare]: [&'a mut [f32]; 2],
    ) -> &'a [u8] {
        self.as_it_lies(bytes, &positions).unwrap_or_else(|| {
            let len = positions.len() * self.lane.size();
            self.fill(isa, bytes, positions, buffer, spare);
            &cast_slice(buffer)[..len]
        })
    }

    /// Writes the values at `positions` to the start of `buffer`.
    pub(super) fn fill(
        &self,
        isa: Isa,
        bytes: &[u8],
        positions: Range<usize>,
        buffer: &mut [f32],
        spare: &mut [f32],
    ) {
        if self.stored == self.lane {
            return self.collect(isa, bytes, positions, buffer);
        }
        let len = positions.len();
        let stored = self.contiguous(bytes, &positions).unwrap_or_else(|| {
            self.collect(isa, bytes, positions, spare);
            &cast_slice(spare)[..len * self.stored.size()]
        });
        let lanes = &mut cast_slice_mut(buffer)[..len * self.lane.size()];
        cast(isa, self.stored, stored, self.lane, lanes);
    }

    fn collect(&self, isa: Isa, bytes: &[u8], positions: Range<usize>, buffer: &mut [f32]) {
        let (walk, size) = (&self.walk, self.stored.size());
        if size == size_of::<f32>() && matches!(walk.run().stride, 0 | 1) {
            let values = cast_slice(bytes);
            return dispatch!(isa, |simd| spread(simd, walk, positions, values, buffer));
        }
        match size {
            1 => walk.copy::<u8>(bytes, 0, positions, cast_slice_mut(buffer)),
            2 => walk.copy::<u16>(cast_slice(bytes), 0, positions, cast_slice_mut(buffer)),
            4 => walk.copy::<u32>(cast_slice(bytes), 0, positions, cast_slice_mut(buffer)),
            _ => walk.copy::<u64>(cast_slice(bytes), 0, positions, cast_slice_mut(buffer)),
        }
    }
}

/// Copies the values at `positions` into `buffer`. Each run's last vector spills into the next's place.
#[inline(always)]
fn spread<S: Simd>(
    simd: S,
    walk: &Walk,
    positions: Range<usize>,
    values: &[f32],
    buffer: &mut [f32],
) {
    let is_repeated = walk.run().stride == 0;
    walk.for_each_run(
        positions,
        #[inline(always)]
        |offset, places| {
            let places = &mut buffer[places.start..][..places.len().next_multiple_of(S::LANES)];
            let (vectors, first) = (places.chunks_exact_mut(S::LANES), simd.splat(values[offset]));
            if is_repeated {
                for lanes in vectors {
                    first.store(lanes);
                }
            } else {
                for (lanes, values) in vectors.zip(values[offset..].chunks(S::LANES)) {
                    simd.load_partial(values).store(lanes);
                }
            }
        },
    );
}
