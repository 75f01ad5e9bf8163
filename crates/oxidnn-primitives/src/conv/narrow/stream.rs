//! Prefetching, in the order in which units come: a few channels of each position of a region, and then the next few.
//!
//! The hardware does not follow that order.

use super::geometry::{Geometry, Region};
use crate::memory::CACHE_LINE;
use oxidnn_simd::Simd;
use std::ops::Range;

/// A tensor of up to this size is in the caches.
const NEAR_BYTES: usize = 1 << 20;
/// What one step costs in credit. It allows for paces that are fractions.
const STEP: usize = 256;

/// The source's stream and the result's. They run a little ahead of the sweeps.
#[derive(Default)]
pub(super) struct Streams([Stream; 2]);

/// Distances and channels count bytes.
#[derive(Default)]
struct Stream {
    /// The first channel of the region's first position, and how much further on that of the next region lies.
    start: *const u8,
    region_stride: usize,
    positions: usize,
    position_len: usize,
    /// What is fetched next.
    channel: usize,
    position: usize,
    /// The credit that each position of a tile earns, and what is left of it.
    pace: usize,
    credit: usize,
}

impl Streams {
    /// For these units of a region. `tensors` are the start and the size of an element, of the source and of the result.
    pub(super) fn new(
        geometry: &Geometry,
        region: &Region,
        units: &Range<usize>,
        tensors: [(*const u8, usize); 2],
    ) -> Self {
        let (problem, channels) = (&geometry.problem, geometry.channels);
        let ([depth, height, src_width], [_, lines, dst_width]) =
            (problem.src_size, problem.dst_size);
        let src_line = (region.image * depth + region.src[0].end.saturating_sub(1)) * height
            + region.src[1].start;
        let bands = [
            (src_line, region.src[1].len(), src_width),
            (region.lines.start, region.lines.len(), dst_width),
        ];
        let all_steps = dst_width.div_ceil(geometry.dst_step);
        let swept =
            region.lines.len() * region.steps.len() * geometry.dst_step * channels.vectors();
        let stream = |side: usize, group: usize| {
            let ((start, size), (line, count, line_len)) = (tensors[side], bands[side]);
            let position_len = problem.groups * group * size;
            let len = problem.batch
                * [problem.src_size, problem.dst_size][side].iter().product::<usize>()
                * position_len;
            // The positions of a region that is narrower than its image are not one run.
            if len <= NEAR_BYTES || (lines > 1 && geometry.spans > 1) {
                return Stream::default();
            }
            let own =
                region.steps.start * line_len / all_steps..region.steps.end * line_len / all_steps;
            let (positions, per_unit) =
                (count * own.len(), position_len.div_ceil(channels.units()));
            Stream {
                start: start.wrapping_add((line * line_len + own.start) * position_len),
                region_stride: len / position_len / geometry.regions() * position_len,
                positions,
                position_len,
                channel: ((units.start + 1) * per_unit).next_multiple_of(CACHE_LINE),
                position: 0,
                pace: (STEP * positions * position_len.div_ceil(CACHE_LINE))
                    .div_ceil(swept * channels.units()),
                credit: 0,
            }
        };
        Streams([stream(0, problem.src_channels), stream(1, problem.dst_channels)])
    }

    /// Fetches the share of a tile with so many positions.
    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, simd: S, positions: usize) {
        for stream in &mut self.0 {
            stream.credit += positions * stream.pace;
            let steps = (stream.credit / STEP).min(stream.positions - stream.position);
            if steps == 0 {
                continue;
            }
            if stream.channel >= stream.position_len {
                (stream.start, stream.channel) =
                    (stream.start.wrapping_add(stream.region_stride), 0);
            }
            let mut at =
                stream.start.wrapping_add(stream.position * stream.position_len + stream.channel);
            for _ in 0..steps {
                simd.prefetch(at.cast());
                at = at.wrapping_add(stream.position_len);
            }
            (stream.credit, stream.position) =
                (stream.credit - steps * STEP, stream.position + steps);
            if stream.position == stream.positions {
                (stream.position, stream.channel) = (0, stream.channel + CACHE_LINE);
            }
        }
    }
}
