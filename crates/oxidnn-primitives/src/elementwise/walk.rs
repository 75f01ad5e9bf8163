//! Finding an operand's elements in the order in which the result lies.

use crate::MemoryDesc;
use smallvec::SmallVec;
use std::ops::Range;

/// One loop over a tensor, with its step in elements.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

/// The fewest loops that visit a tensor's elements in a given order of its axes. A *position*
/// counts the elements in that order, and an *offset* is where one lies.
pub(crate) struct Walk {
    /// Innermost first. There are at least two.
    loops: SmallVec<[Loop; 4]>,
}

impl Walk {
    /// Walks `desc`, broadcast to `dims`, with the axes in `order`, outermost first. That needs
    /// plain strides, none of them negative.
    pub(crate) fn new(desc: &MemoryDesc, dims: &[usize], order: &[usize]) -> Option<Walk> {
        let view = desc.broadcast_to(dims).ok()??;
        let mut loops = SmallVec::<[Loop; 4]>::new();
        for &axis in order.iter().rev().filter(|&&axis| dims[axis] > 1) {
            let (count, stride) = (dims[axis], usize::try_from(view.strides()?[axis]).ok()?);
            match loops.last_mut() {
                Some(inner) if inner.count * inner.stride == stride => inner.count *= count,
                _ => loops.push(Loop { count, stride }),
            }
        }
        loops.resize(loops.len().max(2), Loop { count: 1, stride: 1 });
        Some(Walk { loops })
    }

    /// The innermost loop.
    pub(crate) fn run(&self) -> Loop {
        self.loops[0]
    }

    /// Whether each offset equals its position.
    pub(super) fn is_contiguous(&self) -> bool {
        self.loops[0].stride == 1 && self.loops[1].count == 1
    }

    pub(super) fn offset(&self, mut position: usize) -> usize {
        let mut offset = 0;
        for step in &self.loops {
            offset += position % step.count * step.stride;
            position /= step.count;
        }
        offset
    }

    pub(super) fn is_within_one_run(&self, positions: &Range<usize>) -> bool {
        positions.start % self.loops[0].count + positions.len() <= self.loops[0].count
    }

    /// Whether the positions go over the same run again and again.
    pub(super) fn repeats_one_run(&self, positions: &Range<usize>) -> bool {
        let block = self.loops[0].count * self.loops[1].count;
        self.loops[1].stride == 0 && positions.start % block + positions.len() <= block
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
                    run_offset + skipped * run.stride,
                    at - positions.start..end - positions.start,
                );
                (at, skipped, run_offset) = (end, 0, run_offset + next.stride);
            }
        }
    }
}
