//! How the result is cut into regions, and where each tap meets a region's patch.
//!
//! A patch is `[line][plane][strand][index][lane]`. A **strand** is the positions of a line that have the same
//! remainder by the stride, with the padding written out. So whatever the stride, a tap meets neighbouring
//! positions of the result at neighbouring indices. Lines that are all padding are left out.

use super::channels::{Channels, Lanes};
use crate::conv::{Problem, phase};
use crate::gemm::even_part;
use crate::plan::{Call, Decline, decline_unless};
use crate::window::AXES;
use smallvec::SmallVec;
use std::ops::Range;

/// The most positions of a tile, and the most taps of a run. Both fit 16 registers, with one for the source.
pub(super) const MAX_TILE: usize = 12;
/// The same with 32 registers. Maps are often multiples of it wide, and half of it would not hide the latency.
pub(super) const WIDE_TILE: usize = 14;
pub(super) const MAX_RUN: usize = 3;

/// The values that a patch should have, and the most that it may.
const PATCH: usize = 8 * 1024;
const MAX_PATCH: usize = 96 * 1024;
/// The most lines of a region, and the most rows of filters that they may have in all.
const MAX_LINES: usize = 32;
const MAX_ROWS: usize = 256;
const MAX_STRANDS: usize = 16;
/// The most steps along a line, in an image and in a single line.
const SPAN: usize = 10 * MAX_TILE;
const LONG_SPAN: usize = 32 * MAX_TILE;
const LINE: usize = AXES - 1;

/// Up to [`MAX_RUN`] taps of a row of the filter that meet neighbouring indices, for some terms.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) taps: usize,
    pub(super) terms: usize,
    /// Offsets from the line of the patch and from the row of the filter.
    pub(super) values: usize,
    pub(super) weights: usize,
    pub(super) tap_stride: isize,
    /// Where the first tap reads the source's line at step 0.
    pub(super) position: isize,
}

/// The positions of a line of the result that meet the same taps. A deconvolution has one for each
/// remainder by its stride.
pub(super) struct LinePhase {
    pub(super) first: usize,
    pub(super) steps: usize,
    pub(super) runs: Vec<Run>,
}

/// A row of the filter and the line of the patch under it, as offsets.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) values: usize,
    pub(super) weights: usize,
}

/// Some steps of some lines in one layer of the result.
pub(super) struct Region {
    pub(super) image: usize,
    /// Counted over all layers of all images.
    pub(super) lines: Range<usize>,
    pub(super) steps: Range<usize>,
    /// The layers and the lines of the source in its patch.
    pub(super) src: [Range<usize>; 2],
    /// Those of one line after another, and where each line's end.
    pub(super) rows: SmallVec<[Row; MAX_ROWS]>,
    pub(super) row_ends: SmallVec<[usize; MAX_LINES]>,
}

pub(super) struct Geometry {
    pub(super) problem: Problem,
    pub(super) channels: Channels,
    /// How far a step moves along a line of the source, and along one of the result.
    pub(super) src_step: usize,
    pub(super) dst_step: usize,
    /// The position in the source's line of each strand's first index, at step 0.
    pub(super) strands: SmallVec<[isize; MAX_STRANDS]>,
    /// How many more indices a strand has than its region has steps.
    pub(super) reach: usize,
    pub(super) phases: Vec<LinePhase>,
    /// The most steps and lines of a region.
    pub(super) span: usize,
    pub(super) lines: usize,
    /// The regions of a line, and of a layer's height.
    pub(super) spans: usize,
    pub(super) bands: usize,
}

impl Geometry {
    /// Makes regions smaller than suits the cache if there would be fewer patches than `least_patches`.
    pub(super) fn new(
        problem: &Problem,
        call: &Call,
        least_patches: usize,
    ) -> Result<Self, Decline> {
        let channels = Channels::new(problem, call)?;
        phase::check_size(problem)?;
        let problem = problem.with_long_lines();
        let ([_, height, width], stride) = (problem.dst_size, problem.window[LINE].stride);
        let (src_step, dst_step) = if problem.transposed { (1, stride) } else { (stride, 1) };

        let taps = |remainder| {
            phase::taps(&problem, LINE, remainder)
                .map(|(tap, position)| Tap::new(tap, position, src_step))
        };
        let taps: Vec<Vec<Tap>> =
            (0..dst_step.min(width)).map(|first| taps(first).collect()).collect();
        let indices = taps.iter().flatten().map(|tap| tap.index);
        let (lowest, highest) = (indices.clone().min().unwrap_or(0), indices.max().unwrap_or(0));
        let mut remainders = Vec::from_iter(taps.iter().flatten().map(|tap| tap.remainder));
        remainders.sort_unstable();
        remainders.dedup();
        let rows = problem.window[0].kernel * problem.window[1].kernel;
        decline_unless(
            rows <= MAX_ROWS && remainders.len() <= MAX_STRANDS,
            "the window is too large",
        )?;

        let mut geometry = Geometry {
            channels,
            src_step,
            dst_step,
            strands: remainders.iter().map(|own| lowest * src_step as isize + own).collect(),
            reach: highest.abs_diff(lowest),
            phases: Vec::new(),
            span: 0,
            lines: 1,
            spans: 0,
            bands: 0,
            problem,
        };
        geometry.cut_lines(width.div_ceil(dst_step))?;
        geometry.cut_layers(height.min(MAX_LINES).min(MAX_ROWS / rows), least_patches);
        for (first, mut taps) in taps.into_iter().enumerate() {
            taps.sort_unstable_by_key(|tap| (tap.remainder, tap.index));
            let runs = geometry.runs(&taps, &remainders, lowest);
            geometry.phases.push(LinePhase {
                first,
                steps: (width - first).div_ceil(dst_step),
                runs,
            });
        }
        Ok(geometry)
    }

    fn cut_lines(&mut self, steps: usize) -> Result<(), Decline> {
        self.span = steps.min(if self.problem.dst_size[1] > 1 { SPAN } else { LONG_SPAN });
        // A shorter span would copy more of its neighbours than of its own.
        let least = self.reach.max(2 * MAX_TILE);
        // The span decides how sums round, so the height may play no part: a band must give the bits of its image.
        while self.patch_len_within([usize::MAX; AXES]) > PATCH && self.span > least {
            self.span = (self.span / 2).max(least);
        }
        self.spans = steps.div_ceil(self.span);
        self.span = steps.div_ceil(self.spans);
        decline_unless(self.patch_len() <= MAX_PATCH, "a patch would be too large")
    }

    fn cut_layers(&mut self, most_lines: usize, least_patches: usize) {
        let ([layers, height, _], window) = (self.problem.dst_size, self.problem.window[1]);
        // With fewer lines, most of a patch would be copied again for the next.
        let few = 2 * window.extent().div_ceil(window.stride);
        self.lines = most_lines;
        while self.lines > 1 && self.patch_len() > if self.lines > few { PATCH } else { MAX_PATCH }
        {
            self.lines -= 1;
        }
        let others = (self.problem.batch * layers * self.spans * self.channels.units()).max(1);
        self.bands = height.div_ceil(self.lines).max(least_patches.div_ceil(others)).min(height);
        self.lines = height.div_ceil(self.bands);
    }

    /// `taps` are in the order of the patch.
    fn runs(&self, taps: &[Tap], remainders: &[isize], lowest: isize) -> Vec<Run> {
        let (Channels { form, lanes, .. }, terms) = (self.channels, self.channels.terms());
        // Terms that are single values are neighbours only within a plane.
        let together = if form == Lanes::Results { lanes } else { terms };
        let mut runs = Vec::new();
        for chain in taps.chunk_by(|a, b| (a.remainder, a.index + 1) == (b.remainder, b.index)) {
            let parts = chain.len().div_ceil(MAX_RUN);
            for taps in (0..parts).map(|part| &chain[even_part(chain.len(), 1, parts, part)]) {
                let (first, next) = (&taps[0], taps.get(1).unwrap_or(&taps[0]));
                let strand = remainders.partition_point(|&own| own < first.remainder);
                let values = strand * self.strand_len() + first.index.abs_diff(lowest) * lanes;
                runs.extend((0..terms).step_by(together).map(|term| Run {
                    taps: taps.len(),
                    terms: together.min(terms - term),
                    values: values + term / together * self.plane_len(),
                    weights: (first.number * terms + term) * lanes,
                    tap_stride: (next.number as isize - first.number as isize)
                        * (terms * lanes) as isize,
                    position: first.index * self.src_step as isize + first.remainder,
                }));
            }
        }
        runs
    }

    pub(super) fn strand_len(&self) -> usize {
        (self.span + self.reach) * self.channels.lanes
    }

    pub(super) fn plane_len(&self) -> usize {
        self.strands.len().saturating_mul(self.strand_len())
    }

    pub(super) fn line_len(&self) -> usize {
        self.channels.planes().saturating_mul(self.plane_len())
    }

    pub(super) fn patch_len(&self) -> usize {
        self.patch_len_within(self.problem.src_size)
    }

    fn patch_len_within(&self, src_size: [usize; AXES]) -> usize {
        let under = |axis: usize, positions: usize| {
            let window = self.problem.window[axis];
            let count = match self.problem.transposed {
                true => (positions + window.extent() - 2) / window.stride + 1,
                false => (positions - 1) * window.stride + window.extent(),
            };
            count.min(src_size[axis])
        };
        self.line_len().saturating_mul(under(0, 1)).saturating_mul(under(1, self.lines))
    }

    /// The weights of one vector of sums.
    pub(super) fn filter_len(&self) -> usize {
        self.problem.taps() * self.channels.terms() * self.channels.lanes
    }

    /// Where those of a vector lie among all.
    pub(super) fn filter(&self, unit: usize, vector: usize) -> Range<usize> {
        let start = (unit * self.channels.vectors() + vector) * self.filter_len();
        start..start + self.filter_len()
    }

    pub(super) fn regions(&self) -> usize {
        self.problem.batch * self.problem.dst_size[0] * self.bands * self.spans
    }

    pub(super) fn region(&self, index: usize) -> Region {
        let ([layers, height, width], window) = (self.problem.dst_size, self.problem.window);
        let (band, span) = (index / self.spans, index % self.spans);
        let (layer, lines) =
            (band / self.bands, even_part(height, 1, self.bands, band % self.bands));
        let bounds = |axis: usize, positions: Range<usize>| {
            let read = positions.flat_map(|at| self.taps_at(axis, at)).map(|(_, at)| at..at + 1);
            read.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
        };
        let z = layer % layers;
        let mut region = Region {
            image: layer / layers,
            lines: layer * height + lines.start..layer * height + lines.end,
            steps: even_part(width.div_ceil(self.dst_step), 1, self.spans, span),
            src: [bounds(0, z..z + 1), bounds(1, lines.clone())],
            rows: SmallVec::new(),
            row_ends: SmallVec::new(),
        };
        let ([src_layers, src_lines], line_len) = (region.src.clone(), self.line_len());
        let row_len = self.filter_len() / (window[0].kernel * window[1].kernel);
        for y in lines {
            for (z_tap, src_layer) in self.taps_at(0, z) {
                let first = (src_layer - src_layers.start) * src_lines.len();
                for (y_tap, src_line) in self.taps_at(1, y) {
                    region.rows.push(Row {
                        values: (first + src_line - src_lines.start) * line_len,
                        weights: (z_tap * window[1].kernel + y_tap) * row_len,
                    });
                }
            }
            region.row_ends.push(region.rows.len());
        }
        region
    }

    /// The taps that a position of the result has within the source on an axis, and where each reads.
    fn taps_at(&self, axis: usize, position: usize) -> impl Iterator<Item = (usize, usize)> {
        let (stride, size) = (self.problem.window[axis].stride, self.problem.src_size[axis]);
        let (remainder, shift) = match self.problem.transposed {
            true => (position % stride, position / stride),
            false => (0, position * stride),
        };
        phase::taps(&self.problem, axis, remainder)
            .map(move |(tap, first)| (tap, shift.wrapping_add_signed(first)))
            .filter(move |&(_, at)| at < size)
    }
}

/// A tap along a line, which at step 0 reads position `index * stride + remainder`.
struct Tap {
    number: usize,
    index: isize,
    remainder: isize,
}

impl Tap {
    fn new(number: usize, position: isize, stride: usize) -> Self {
        let stride = stride as isize;
        Tap { number, index: position.div_euclid(stride), remainder: position.rem_euclid(stride) }
    }
}
