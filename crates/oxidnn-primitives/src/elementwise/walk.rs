//! Finding an operand's elements in the order in which the result lies.

use crate::MemoryDesc;
use smallvec::SmallVec;
use std::ops::Range;

/// One loop over a tensor, with its step in elements.
#[derive(Clone, Copy)]
pub(crate) struct Stride {
    pub(crate) count: usize,
    pub(crate) stride: isize,
}

/// The fewest loops that visit a tensor's elements in a given order of its axes. A *position*
/// counts the elements in that order, and an *offset* is where one lies.
pub(crate) struct Walk {
    /// Innermost first. There are at least two.
    loops: SmallVec<[Stride; 4]>,
    origin: usize,
}

impl Walk {
    /// Walks `desc`, broadcast to `dims`, with the axes in `order`, outermost first. An axis that
    /// `order` lacks stays at index 0. That needs plain strides.
    pub(crate) fn new(desc: &MemoryDesc, dims: &[usize], order: &[usize]) -> Option<Walk> {
        let (strides, missing) = (desc.strides()?, dims.len() - desc.rank());
        let mut loops = SmallVec::<[Stride; 4]>::new();
        for &axis in order.iter().rev().filter(|&&axis| dims[axis] > 1) {
            let own = axis.checked_sub(missing).filter(|&own| desc.dims()[own] > 1);
            let (count, stride) = (dims[axis], own.map_or(0, |own| strides[own]));
            match loops.last_mut() {
                Some(inner) if inner.count as isize * inner.stride == stride => {
                    inner.count *= count
                }
                _ => loops.push(Stride { count, stride }),
            }
        }
        loops.resize(loops.len().max(2), Stride { count: 1, stride: 1 });
        Some(Walk { loops, origin: desc.origin() })
    }

    /// The offset of position 0.
    pub(crate) fn origin(&self) -> usize {
        self.origin
    }

    /// The innermost loop.
    pub(crate) fn run(&self) -> Stride {
        self.loops[0]
    }

    /// Whether all the elements are neighbours, in order.
    pub(super) fn is_contiguous(&self) -> bool {
        self.loops[0].stride == 1 && self.loops[1].count == 1
    }

    /// Whether a run steps over elements that an outer loop visits.
    pub(super) fn is_transposed(&self) -> bool {
        let finer = 1..self.run().stride.unsigned_abs();
        self.loops.iter().any(|own| own.count > 1 && finer.contains(&own.stride.unsigned_abs()))
    }

    #[inline]
    pub(crate) fn offset(&self, mut position: usize) -> usize {
        let mut offset = self.origin;
        for step in &self.loops {
            if position < step.count {
                return offset.wrapping_add_signed(position as isize * step.stride);
            }
            offset = offset.wrapping_add_signed((position % step.count) as isize * step.stride);
            position /= step.count;
        }
        offset
    }

    pub(super) fn is_within_one_run(&self, positions: &Range<usize>) -> bool {
        positions.start % self.loops[0].count + positions.len() <= self.loops[0].count
    }

    /// If the positions go over one value or one run again and again: a key that is equal only for
    /// positions with the same values.
    pub(super) fn repeating_pattern(&self, positions: &Range<usize>) -> Option<[usize; 3]> {
        let (run, next) = (self.loops[0], self.loops[1]);
        let (block, phase) = match (run.stride, next.stride) {
            (0, _) => (run.count, 0),
            (_, 0) => (run.count * next.count, positions.start % run.count),
            _ => return None,
        };
        let repeats = positions.start % block + positions.len() <= block;
        repeats.then(|| [self.offset(positions.start), phase, positions.len()])
    }

    /// Copies the values at `positions`, each `shift` further on, to the start of `dst`.
    #[inline]
    pub(crate) fn copy<T: Copy>(
        &self,
        values: &[T],
        shift: isize,
        positions: Range<usize>,
        dst: &mut [T],
    ) {
        if self.is_contiguous() {
            let (first, len) =
                ((self.origin + positions.start).wrapping_add_signed(shift), positions.len());
            return dst[..len].copy_from_slice(&values[first..][..len]);
        }
        let stride = self.run().stride;
        self.for_each_run(positions, |offset, places| {
            let (first, places) = (offset.wrapping_add_signed(shift), &mut dst[places]);
            match stride {
                0 => places.fill(values[first]),
                1 => places.copy_from_slice(&values[first..][..places.len()]),
                _ => {
                    for (step, place) in (0..).zip(places) {
                        *place = values[first.wrapping_add_signed(step * stride)];
                    }
                }
            }
        });
    }

    /// Cuts the positions into runs, and calls `visit` with the first offset of each and with its
    /// place among the positions.
    #[inline(always)]
    pub(crate) fn for_each_run(
        &self,
        positions: Range<usize>,
        mut visit: impl FnMut(usize, Range<usize>),
    ) {
        let (run, next, mut at) = (self.loops[0], self.loops[1], positions.start);
        while at < positions.end {
            let block_end = (at + 1).next_multiple_of(run.count * next.count).min(positions.end);
            let mut skipped = at % run.count;
            let mut run_offset = self.offset(at - skipped);
            while at < block_end {
                let end = block_end.min(at + run.count - skipped);
                visit(
                    run_offset.wrapping_add_signed(skipped as isize * run.stride),
                    at - positions.start..end - positions.start,
                );
                (at, skipped, run_offset) = (end, 0, run_offset.wrapping_add_signed(next.stride));
            }
        }
    }
}
