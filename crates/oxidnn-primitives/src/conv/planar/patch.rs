//! A copy of one plane of the source, in which each tap meets neighbouring results at neighbouring values.
//!
//! It is `[strand][row][index]`, with the padding written out. At stride 2, the four strands have the positions
//! of each parity. A deconvolution has one strand, and its results fall into phases by their parity instead.

use super::upcoming::Upcoming;
use crate::conv::Problem;
use crate::plan::{Call, Decline, decline_unless};
use crate::window::WindowAxis;
use oxidnn_simd::Simd;
use smallvec::{SmallVec, smallvec};

/// With more, a kernel whose loads are aligned repays transposing.
pub(super) const MAX_TAPS: usize = 25;
/// The rows that a kernel may read at once.
pub(super) const TILE_ROWS: usize = 8;
/// A smaller plane of results would not repay the work around it.
const MIN_RESULTS: usize = 128;
/// It stays in the second cache.
const MAX_VALUES: usize = 96 * 1024;

/// Up to three taps of a filter that meet rows which follow each other, and so share their loads.
pub(super) struct Stack {
    /// Where the first meets the first result of its phase.
    pub(super) offset: usize,
    /// Their places in a filter.
    pub(super) weights: SmallVec<[usize; 3]>,
}

impl Stack {
    /// From each tap's offset and its place in a filter.
    fn all(mut taps: Vec<(usize, usize)>, pitch: usize) -> Vec<Stack> {
        let mut stacks = Vec::<Stack>::new();
        taps.sort_by_key(|&(offset, _)| (offset % pitch, offset));
        for (offset, weight) in taps {
            let continues = |last: &&mut Stack| {
                last.weights.len() < 3 && last.offset + last.weights.len() * pitch == offset
            };
            match stacks.last_mut().filter(continues) {
                Some(last) => last.weights.push(weight),
                None => stacks.push(Stack { offset, weights: smallvec![weight] }),
            }
        }
        stacks
    }
}

pub(super) struct Patch {
    /// Each down and across.
    pub(super) src: [usize; 2],
    pub(super) dst: [usize; 2],
    window: [WindowAxis; 2],
    transposed: bool,
    /// The padding before the source.
    corner: [usize; 2],
    /// On each axis.
    strands: usize,
    pub(super) phases: usize,
    rows: usize,
    /// From row to row. From any tap, whole vectors and [`TILE_ROWS`] of a phase's results can be read.
    pub(super) pitch: usize,
    /// For each phase, row by row.
    pub(super) stacks: Vec<Vec<Stack>>,
}

impl Patch {
    pub(super) fn new(problem: &Problem, call: &Call) -> Result<Patch, Decline> {
        let ([layers, src @ ..], [_, dst @ ..]) = (problem.src_size, problem.dst_size);
        let ([_, window @ ..], transposed) = (problem.window, problem.transposed);
        let (stride, lanes) = (window[1].stride, call.isa.lanes());
        decline_unless(layers == 1 && problem.is_planar(), "it has several layers")?;
        let fits = stride <= 2 && stride == window[0].stride && problem.taps() <= MAX_TAPS;
        decline_unless(fits, "its window has no kernel")?;
        let (strands, phases) = if transposed { (1, stride) } else { (stride, 1) };
        let [down, across] = dst.map(|size| size.div_ceil(phases));
        let fills_tiles = 2 * across > lanes && 2 * down > TILE_ROWS;
        decline_unless(fills_tiles && down * across >= MIN_RESULTS, "its planes are small")?;
        let corner = window.map(|axis| match transposed {
            true => (axis.extent() - 1).div_ceil(stride),
            false => axis.pad_begin,
        });
        // Where a tap meets the first result of a phase on one axis, in the padded source.
        let meets = |axis: usize, phase: usize, tap: usize| {
            let WindowAxis { dilation, pad_begin, .. } = window[axis];
            if !transposed {
                return Some(tap * dilation);
            }
            let spread = corner[axis] * stride + phase + pad_begin - tap * dilation;
            spread.is_multiple_of(stride).then_some(spread / stride)
        };
        let [rows, pitch] = [(0, TILE_ROWS), (1, lanes)].map(|(axis, unit)| {
            let taps = || 0..window[axis].kernel;
            let places = (0..phases).flat_map(|phase| taps().map(move |tap| (phase, tap)));
            let reach =
                places.filter_map(|(phase, tap)| meets(axis, phase, tap)).fold(0, usize::max);
            let read = dst[axis].div_ceil(phases).next_multiple_of(unit) + reach / strands;
            read.max((corner[axis] + src[axis]).div_ceil(strands) + axis * lanes)
        });
        // Each row then begins at a whole vector.
        let pitch = pitch.next_multiple_of(lanes);
        let is_small = rows.saturating_mul(pitch) <= MAX_VALUES / (strands * strands);
        decline_unless(is_small, "a plane is too large")?;
        let stacks_of = |phase: usize| {
            let tap = |weight: usize| {
                let y = meets(0, phase / phases, weight / window[1].kernel)?;
                let x = meets(1, phase % phases, weight % window[1].kernel)?;
                let strand = y % strands * strands + x % strands;
                Some(((strand * rows + y / strands) * pitch + x / strands, weight))
            };
            Stack::all((0..problem.taps()).filter_map(tap).collect(), pitch)
        };
        let stacks = (0..phases * phases).map(stacks_of).collect();
        Ok(Patch { src, dst, window, transposed, corner, strands, phases, rows, pitch, stacks })
    }

    pub(super) fn len(&self) -> usize {
        self.strands * self.strands * self.rows * self.pitch
    }

    /// The values in a plane of the source, in a filter, and in a plane of the result.
    pub(super) fn lens(&self) -> [usize; 3] {
        [self.src, self.window.map(|axis| axis.kernel), self.dst]
            .map(|[down, across]| down * across)
    }

    /// How often a kernel prefetches for one plane: for each tile of results, which is [`TILE_ROWS`] by one
    /// vector of all phases across, and in [`Patch::fill`].
    pub(super) fn fetches(&self, lanes: usize) -> usize {
        let [down, across] = self.dst.map(|size| size.div_ceil(self.phases));
        let lines = if self.strands == 1 { 0 } else { self.src[0] };
        lines + self.phases * down.div_ceil(TILE_ROWS) * across.div_ceil(lanes)
    }

    /// Copies a plane into `values`, whose padding is zeros and stays so. At stride 2 that is most of the
    /// work, and it prefetches for each line.
    #[inline(always)]
    pub(super) fn fill<S: Simd>(
        &self,
        simd: S,
        plane: &[f32],
        values: &mut [f32],
        upcoming: &mut Upcoming,
    ) {
        let (&Patch { src: [_, width], corner: [top, left], rows, pitch, .. }, lanes) =
            (self, S::LANES);
        if self.strands == 1 {
            let whole = width / lanes * lanes;
            for (line, y) in plane.chunks_exact(width).zip(top..) {
                let (row, rest) = values[y * pitch + left..].split_at_mut(whole);
                for (from, to) in line.chunks_exact(lanes).zip(row.chunks_exact_mut(lanes)) {
                    simd.load(from).store(to);
                }
                if whole < width {
                    simd.load_partial(&line[whole..]).store(rest);
                }
            }
            return;
        }
        for (line, y) in plane.chunks_exact(width).zip(top..) {
            upcoming.fetch(simd);
            let start = |x: usize| ((y % 2 * 2 + x % 2) * rows + y / 2) * pitch + x / 2;
            let (starts, pairs) = ([start(left), start(left + 1)], line.chunks_exact(2 * lanes));
            let (rest, mut index) = (pairs.remainder(), 0);
            for pair in pairs {
                let [even, odd] = simd.load(pair).deinterleave(simd.load(&pair[lanes..]));
                even.store(&mut values[starts[0] + index..]);
                odd.store(&mut values[starts[1] + index..]);
                index += lanes;
            }
            if !rest.is_empty() {
                let second = simd.load_partial(&rest[lanes.min(rest.len())..]);
                let [even, odd] = simd.load_partial(rest).deinterleave(second);
                even.store(&mut values[starts[0] + index..]);
                odd.store(&mut values[starts[1] + index..]);
            }
        }
    }

    /// Gives `visit` the places of each product of the definition: in the source, the filter and the result.
    /// It serves infinite and NaN factors, which would make NaN of the padding's zeros.
    #[cold]
    pub(super) fn for_each_product(&self, mut visit: impl FnMut([usize; 3])) {
        let [down, across] = self.window;
        let (positions, covered) =
            if self.transposed { (self.src, self.dst) } else { (self.dst, self.src) };
        let at = |axis: WindowAxis, position: usize, tap: usize| {
            (position * axis.stride + tap * axis.dilation).wrapping_sub(axis.pad_begin)
        };
        for position in 0..positions[0] * positions[1] {
            for tap in 0..down.kernel * across.kernel {
                let y = at(down, position / positions[1], tap / across.kernel);
                let x = at(across, position % positions[1], tap % across.kernel);
                if y < covered[0] && x < covered[1] {
                    let place = y * covered[1] + x;
                    visit(if self.transposed {
                        [position, tap, place]
                    } else {
                        [place, tap, position]
                    });
                }
            }
        }
    }
}
