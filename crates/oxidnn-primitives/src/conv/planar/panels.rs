//! A pointwise layer with few weights, for which packing the planes would take as long as the products. They are
//! read where they lie, one panel of positions at a time, while their next positions are prefetched.

use super::upcoming::{Stretches, Upcoming};
use crate::conv::Problem;
use crate::cpu::{Disjoint, second_cache_values};
use crate::gemm::{MAX_PANEL_WIDTH, ROWS, even_part, panel_width};
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;

/// A panel of the source is read again for each tile, and so must stay in the second cache.
const MAX_CHANNELS: usize = 1024;
/// With more, the matrix product is as fast, and need not pack them.
const MAX_WEIGHTS: usize = 128 * 1024;
/// Planes that lie a multiple of so many values apart compete for a few sets of the caches.
const CONFLICTING_LEN: usize = 512;
/// In all images. Fewer would leave threads idle, because only positions are shared out.
const MIN_POSITIONS: usize = 2048;
/// The steps of a sum between two prefetches.
const ROUND: usize = 8;

/// The planes of one image, and a task's positions in them.
struct Task<'a> {
    src: &'a [f32],
    /// `[tile][source's channel][result's channel]`.
    weights: &'a [f32],
    dst: *mut f32,
    /// Of the source and of the result.
    channels: [usize; 2],
    plane_len: usize,
    positions: Range<usize>,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (&Problem { batch, src_channels: from, dst_channels: to, .. }, weights) =
        (problem, &call.inputs[1]);
    let (plane_len, src_rank) = (problem.src_size.iter().product::<usize>(), call.inputs[0].rank());
    let suits =
        from <= MAX_CHANNELS && from * to <= MAX_WEIGHTS && batch * plane_len >= MIN_POSITIONS;
    decline_unless(suits, "it has many weights or few positions")?;
    decline_unless(!plane_len.is_multiple_of(CONFLICTING_LEN), "its planes need packing")?;
    let [_, to_axis] = problem.channel_axes(weights.rank(), src_rank);
    let weights = weights
        .packed(&problem.order_of_taps(weights.rank(), src_rank), &[(to_axis, ROWS)])
        .ok_or("the weights are too large to pack")?;

    let panel = panel_width(call.isa, MAX_PANEL_WIDTH);
    // The cache holds this task's positions and the next one's, with room to spare.
    let most = (second_cache_values(call.isa) / 4 / (from + to)).max(1);
    let per_image = plane_len.div_ceil(most).max((2 * call.threads).div_ceil(batch));
    let per_image = per_image.min(plane_len.div_ceil(panel));
    let locate = move |task: usize| {
        (task / per_image, even_part(plane_len, panel, per_image, task % per_image))
    };
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, weights) = (args.isa, args.input::<f32>(0), args.input::<f32>(1));
        let dst = Disjoint::new(args.output::<f32>(0));
        args.workers.for_each(batch * per_image, |index, _| {
            let ((image, positions), (next_image, next)) = (locate(index), locate(index + 1));
            let task = Task {
                src: &src[image * from * plane_len..][..from * plane_len],
                weights: &weights[..from * to.next_multiple_of(ROWS)],
                dst: dst.pointer(image * to * plane_len..(image + 1) * to * plane_len),
                channels: [from, to],
                plane_len,
                positions,
            };
            let ahead =
                [(task.src.as_ptr(), from), (task.dst.cast_const(), to)].map(|(start, count)| {
                    let start =
                        start.wrapping_add((next_image - image) * count * plane_len + next.start);
                    Stretches { start, len: next.len(), count, stride: plane_len }
                });
            // SAFETY: the tensors were cut to the task's image, and tasks differ in their positions.
            dispatch!(isa, |simd| unsafe { task.run(simd, panel, ahead) });
        });
    };
    let mut choice = Choice::plain_f32(kernel, call);
    choice.inputs[1] = weights;
    Ok(choice)
}

impl Task<'_> {
    /// # Safety
    /// The task's positions must be writable in each plane of the result, and nothing else may access them.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, panel: usize, ahead: [Stretches; 2]) {
        let ([from, to], Range { start: mut first, end }) = (self.channels, self.positions.clone());
        let tiles = (end - first).div_ceil(panel) * to.div_ceil(ROWS);
        let upcoming = &mut Upcoming::new(ahead, tiles * from.div_ceil(ROUND));
        while first < end {
            // SAFETY: each panel ends within the task's positions.
            first += unsafe {
                match (end - first) / S::LANES {
                    4.. if S::REGISTERS >= 32 => {
                        self.panel::<S, 4>(simd, first, S::LANES, upcoming)
                    }
                    2.. => self.panel::<S, 2>(simd, first, S::LANES, upcoming),
                    _ => self.panel::<S, 1>(simd, first, S::LANES.min(end - first), upcoming),
                }
            };
        }
    }

    /// Computes `V` vectors of so many lanes in all planes of the result, and gives the number of those positions.
    ///
    /// # Safety
    /// As for [`Task::run`], and they must be among the task's.
    #[inline(always)]
    unsafe fn panel<S: Simd, const V: usize>(
        &self,
        simd: S,
        first: usize,
        lanes: usize,
        upcoming: &mut Upcoming,
    ) -> usize {
        let ([from, to], plane_len) = (self.channels, self.plane_len);
        for (weights, row) in self.weights.chunks_exact(from * ROWS).zip((0..).step_by(ROWS)) {
            let (mut sums, mut plane) =
                ([[simd.splat(0.0); V]; ROWS], self.src.as_ptr().wrapping_add(first));
            for round in weights.as_chunks::<ROWS>().0.chunks(ROUND) {
                upcoming.fetch(simd);
                for weights in round {
                    let mut values = [simd.splat(0.0); V];
                    for (index, value) in values.iter_mut().enumerate() {
                        // SAFETY: there is a plane for each step, and it has these positions.
                        *value = unsafe {
                            match V {
                                1 => simd.read_partial(plane, lanes),
                                _ => simd.read(plane.add(index * S::LANES)),
                            }
                        };
                    }
                    for (sums, &weight) in sums.iter_mut().zip(weights) {
                        for (sum, value) in sums.iter_mut().zip(values) {
                            *sum = value.mul_add(simd.splat(weight), *sum);
                        }
                    }
                    plane = plane.wrapping_add(plane_len);
                }
            }
            for (index, sums) in sums.into_iter().enumerate() {
                if row + index < to {
                    let plane = self.dst.wrapping_add((row + index) * plane_len + first);
                    for (index, sum) in sums.into_iter().enumerate() {
                        // SAFETY: the caller vouches for these positions.
                        unsafe {
                            match V {
                                1 => sum.write_partial(plane, lanes),
                                _ => sum.write(plane.add(index * S::LANES)),
                            }
                        }
                    }
                }
            }
        }
        V * lanes
    }
}
