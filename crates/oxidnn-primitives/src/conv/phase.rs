//! A convolution as plain gathers.
//!
//! Each position of a convolution's result gathers from the source through the same taps. A strided
//! deconvolution is several such gathers, one for each remainder of the position by the stride,
//! which is how it avoids multiplying by inserted zeros. We call each a phase.

use super::Problem;
use crate::gemm::{MAX_DEPTH, MAX_PIECES, even_part};
use crate::plan::{Decline, decline_unless};
use crate::window::AXES;
use smallvec::SmallVec;
use std::array;
use std::ops::Range;

/// Evenly spaced positions of the result, on one axis, and where their windows begin in the source.
#[derive(Clone, Copy, Debug)]
pub(super) struct PhaseAxis {
    pub(super) count: usize,
    pub(super) dst_first: usize,
    pub(super) dst_step: usize,
    pub(super) src_first: isize,
    pub(super) src_step: usize,
    /// How far the last tap lies from the window's beginning.
    pub(super) reach: usize,
}

/// Consecutive values of the source that meet consecutive rows of the packed weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// From the window's beginning.
    pub(super) shift: [usize; AXES],
    /// From the first channel of that position.
    pub(super) skip: usize,
    pub(super) first_step: usize,
    pub(super) steps: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Phase {
    pub(super) axes: [PhaseAxis; AXES],
    /// The sum, cut into stretches for the cache. There is one even if the phase has no tap.
    pub(super) stretches: Vec<Vec<Run>>,
}

impl Phase {
    /// With `whole_lines`, the taps along the last axis form one run. That needs them adjacent
    /// and within the source, and the source to have no other channels.
    pub(super) fn all(problem: &Problem, whole_lines: bool) -> Vec<Phase> {
        let [_, kernel_height, kernel_width] = problem.window.map(|axis| axis.kernel);
        let steps = problem.src_channels * if whole_lines { kernel_width } else { 1 };
        let counts = counts(problem);
        let phase = |index: usize| {
            let remainders =
                [index / counts[2] / counts[1], index / counts[2] % counts[1], index % counts[2]];
            let axes: [_; AXES] = array::from_fn(|axis| on_axis(problem, axis, remainders[axis]));
            let shifts = |axis: usize| {
                let taps = taps(problem, axis, remainders[axis]);
                taps.map(move |(tap, at)| (tap, at.abs_diff(axes[axis].src_first)))
            };
            let rows: SmallVec<[_; 7]> = shifts(1).collect();
            let columns: SmallVec<[_; 7]> =
                shifts(2).take(if whole_lines { 1 } else { kernel_width }).collect();
            let mut runs = Vec::with_capacity(rows.len() * columns.len());
            for z in shifts(0) {
                for y in &rows {
                    for x in &columns {
                        let tap = (z.0 * kernel_height + y.0) * kernel_width + x.0;
                        let first_step = tap * problem.src_channels;
                        runs.push(Run { shift: [z.1, y.1, x.1], skip: 0, first_step, steps });
                    }
                }
            }
            Phase { axes, stretches: into_stretches(runs) }
        };
        (0..counts.iter().product()).map(phase).collect()
    }

    /// The positions in one image.
    pub(super) fn positions(&self) -> usize {
        self.axes.iter().map(|axis| axis.count).product()
    }
}

/// Planning lists the runs of every phase, which must not take all memory.
pub(super) fn check_size(problem: &Problem) -> Result<(), Decline> {
    // Each tap belongs to one phase, but each phase looks at all those of each axis.
    let runs = problem.taps().saturating_mul(problem.src_channels.div_ceil(MAX_DEPTH));
    let phases = counts(problem).into_iter().fold(1, usize::saturating_mul);
    let looks = phases.saturating_mul(problem.window.iter().map(|axis| axis.kernel).sum());
    decline_unless(
        runs <= 1 << 20 && phases <= 1 << 16 && looks <= 1 << 24,
        "the kernel or the stride is too large",
    )
}

/// How many phases there are along each axis.
fn counts(problem: &Problem) -> [usize; AXES] {
    array::from_fn(|axis| {
        if problem.transposed { problem.window[axis].stride.min(problem.dst_size[axis]) } else { 1 }
    })
}

/// A phase's taps on one axis, as `(index in the kernel, place in the source for the first position)`.
pub(super) fn taps(
    problem: &Problem,
    axis: usize,
    remainder: usize,
) -> impl Iterator<Item = (usize, isize)> {
    let window = problem.window[axis];
    let (stride, pad) = (window.stride as isize, window.pad_begin as isize);
    (0..window.kernel).filter_map(move |tap| {
        let reach = (tap * window.dilation) as isize;
        let distance = remainder as isize + pad - reach;
        if problem.transposed {
            (distance % stride == 0).then_some((tap, distance / stride))
        } else {
            Some((tap, reach - pad))
        }
    })
}

/// A phase's positions on one axis.
fn on_axis(problem: &Problem, axis: usize, remainder: usize) -> PhaseAxis {
    let (stride, size) = (problem.window[axis].stride, problem.dst_size[axis]);
    let places = taps(problem, axis, remainder).map(|(_, at)| (at, at));
    let (src_first, src_last) =
        places.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let (dst_step, src_step) = if problem.transposed { (stride, 1) } else { (1, stride) };
    PhaseAxis {
        count: (size - remainder).div_ceil(dst_step),
        dst_first: remainder,
        dst_step,
        src_first,
        src_step,
        reach: src_last.abs_diff(src_first),
    }
}

/// Cuts long runs, or groups short ones, into near-equal stretches. The runs are equally long.
fn into_stretches(runs: Vec<Run>) -> Vec<Vec<Run>> {
    let Some(&Run { steps, .. }) = runs.first() else { return vec![runs] };
    let limit = MAX_DEPTH;
    if runs.len() * steps <= limit && runs.len() <= MAX_PIECES {
        return vec![runs];
    }
    let parts = |len: usize, limit: usize, unit: usize| {
        let count = len.div_ceil(limit);
        (0..count).map(move |index| even_part(len, unit, count, index))
    };
    if steps > limit {
        let cut = |run: &Run, part: Range<usize>| {
            vec![Run {
                skip: part.start,
                first_step: run.first_step + part.start,
                steps: part.len(),
                ..*run
            }]
        };
        runs.iter()
            .flat_map(|run| parts(steps, limit, 16).map(move |part| cut(run, part)))
            .collect()
    } else {
        parts(runs.len(), (limit / steps).min(MAX_PIECES), 1)
            .map(|part| runs[part].to_vec())
            .collect()
    }
}
