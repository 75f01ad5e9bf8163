//! Which lines each layer computes and reads for each band.

use crate::DataType;
use crate::conv::Problem;
use crate::cpu::second_cache_values;
use crate::gemm::even_part;
use crate::plan::{Call, Decline, decline_unless};
use crate::window::{AXES, WindowAxis};
use smallvec::SmallVec;
use std::ops::Range;

pub(super) const MAX_LAYERS: usize = 3;
/// The depthwise kernel takes lines in pairs.
const LINE_UNIT: usize = 2;
/// At most one line in so many is computed twice.
const LINES_PER_SHARED: usize = 12;

/// One layer's part in one band.
#[derive(Clone, Default)]
pub(super) struct Turn {
    /// The lines of the result that it computes, and those of the source that they read.
    pub(super) dst: Range<usize>,
    pub(super) src: Range<usize>,
    /// The lines of padding before and after those.
    pub(super) padding: [usize; 2],
}

impl Turn {
    /// Turns that have the same share a plan.
    pub(super) fn shape(&self) -> [usize; 3] {
        [self.dst.len(), self.padding[0], self.padding[1]]
    }
}

/// A layer along the axis that is cut.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) window: WindowAxis,
    /// Each of the source and of the result: the lines of an image, and the values of a line.
    pub(super) lines: [usize; 2],
    pub(super) line_lens: [usize; 2],
}

impl Geometry {
    pub(super) fn new(problem: &Problem, axis: usize) -> Self {
        let line_len = |size: [usize; AXES], channels: usize| {
            size[axis + 1..].iter().product::<usize>() * problem.groups * channels
        };
        Geometry {
            window: problem.window[axis],
            lines: [problem.src_size[axis], problem.dst_size[axis]],
            line_lens: [
                line_len(problem.src_size, problem.src_channels),
                line_len(problem.dst_size, problem.dst_channels),
            ],
        }
    }

    fn turn(&self, dst: Range<usize>) -> Turn {
        let WindowAxis { stride, pad_begin, .. } = self.window;
        let [start, end] = [dst.start * stride, (dst.end - 1) * stride + self.window.extent()];
        let inside = |padded: usize| padded.saturating_sub(pad_begin).min(self.lines[0]);
        let padding =
            [pad_begin.saturating_sub(start), end.saturating_sub(pad_begin + self.lines[0])];
        Turn { dst, src: inside(start)..inside(end), padding }
    }
}

/// How each image is cut.
pub(super) struct Cut {
    pub(super) layers: SmallVec<[Geometry; MAX_LAYERS]>,
    pub(super) bands: usize,
}

pub(super) type Turns = [Turn; MAX_LAYERS];

impl Cut {
    fn result_lines(&self) -> usize {
        self.layers[self.layers.len() - 1].lines[1]
    }

    /// Bands of about so many lines of the result.
    pub(super) fn force(&mut self, lines: usize) {
        self.bands = self.result_lines().div_ceil(lines.max(LINE_UNIT));
    }

    pub(super) fn lines(&self, band: usize) -> Range<usize> {
        even_part(self.result_lines(), LINE_UNIT, self.bands, band)
    }

    /// For a thread that has nothing of the band before.
    pub(super) fn fresh_turns(&self, band: usize) -> Turns {
        let mut lines = self.lines(band);
        let mut turns = Turns::default();
        for (turn, layer) in turns.iter_mut().zip(&self.layers).rev() {
            *turn = layer.turn(lines);
            lines = turn.src.clone();
        }
        turns
    }

    /// What is left of a band's fresh `turns` for a thread that holds the lines of those `before`.
    pub(super) fn remaining(&self, mut turns: Turns, before: &Turns) -> Turns {
        for ((turn, before), layer) in turns.iter_mut().zip(before).zip(&self.layers) {
            let lines = before.dst.end.max(turn.dst.start)..turn.dst.end;
            *turn = if lines.is_empty() { Turn::default() } else { layer.turn(lines) };
        }
        turns
    }

    /// The most values of a layer's source that a band reads.
    pub(super) fn held(&self, layer: usize) -> usize {
        let most = self.lines(0).len();
        let reach = |lines: usize, own: &Geometry| {
            ((lines - 1) * own.window.stride + own.window.extent()).min(own.lines[0])
        };
        self.layers[layer..].iter().rev().fold(most, reach) * self.layers[layer].line_lens[0]
    }

    /// Chooses the fewest bands that fit the cache beside the weights and share out evenly.
    pub(super) fn fit(
        &mut self,
        call: &Call,
        images: usize,
        weights: usize,
    ) -> Result<(), Decline> {
        let (cache, threads) = (second_cache_values(call.isa), call.threads);
        decline_unless(call.inputs[0].data_type() == DataType::F32, "it would convert its source")?;
        decline_unless(weights <= cache / 16, "each band would read many weights")?;
        // Otherwise the source and the result take most of the traffic, which bands do not spare.
        let [src, first] =
            [0, 1].map(|side| self.layers[0].lines[side] * self.layers[0].line_lens[side]);
        decline_unless(first > 2 * src, "the first layer does not expand")?;
        // Each thread that begins within an image computes some lines that another does too.
        let is_little = |own: &Geometry| {
            let shared = own.window.extent().saturating_sub(own.window.stride);
            LINES_PER_SHARED * shared * threads.saturating_sub(images) <= images * own.lines[0]
        };
        decline_unless(self.layers[1..].iter().all(is_little), "threads would share many lines")?;
        let most = self.result_lines().div_ceil(LINE_UNIT);
        decline_unless(images * most >= threads, "it has fewer bands than threads")?;
        let fits = |cut: &Cut| {
            let held: usize = (1..cut.layers.len()).map(|layer| cut.held(layer)).sum();
            let tasks = images * cut.bands;
            weights + held <= cache * 5 / 8
                && (tasks >= 8 * threads || tasks.is_multiple_of(threads))
        };
        while self.bands < most && !fits(self) {
            self.bands += 1;
        }
        Ok(())
    }
}
