//! The weight gradient: one vector of channels slides along the lines of a band with its nine sums in
//! registers. In memory they lie as `[vector][tap][lane]`.

use super::MAX_SLIDE;
use super::geometry::{Geometry, Stream, memory_of};
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::weight_gradient::{Parts, Tensors};
use crate::gemm::even_part;
use crate::memory::{Dims, Float, is_compiled};
use crate::plan::{Call, Choice, Decline, decline_unless};
use crate::{DataType, MemoryDesc};
use half::bf16;
use oxidnn_simd::{F32, Simd, dispatch};
use smallvec::SmallVec;
use std::array;
use std::ops::Range;

/// A part of fewer positions would not repay the adding of its sums.
const MIN_PART: usize = 192;
/// The most lines of a band, and about the most positions and values of its source. They repay loading and storing the sums.
const MAX_BAND: usize = 16;
const BAND_POSITIONS: usize = 4 * MAX_SLIDE;
const BAND_VALUES: usize = 256 * 1024;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    match call.has_bf16_kernels(&call.inputs) {
        true => plan_for::<bf16>(problem, call),
        false => plan_for::<f32>(problem, call),
    }
}

fn plan_for<T: Float>(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    let geometry = Geometry::new(&problem.conv, call)?;
    let Geometry { images, strides: [stride, _], dst: [height, width], .. } = geometry;
    geometry.check_3x3()?;
    decline_unless(width > 1, "there is nothing to slide along")?;
    let (lines, slides) = (images * height, width.div_ceil(MAX_SLIDE));
    let by_positions = BAND_POSITIONS / (width * stride);
    let band =
        (BAND_VALUES / geometry.line_lens()[0] / stride).min(by_positions).clamp(1, MAX_BAND);
    let parts = Parts::new(call, (lines * width / MIN_PART).min(lines));
    let weights = &call.outputs[0];
    let order = Dims::from_iter(0..weights.rank());
    let sums = MemoryDesc::blocked(weights.dims(), DataType::F32, &order, &[(0, call.isa.lanes())])
        .map_err(|_| "the weights are too large")?;
    let len = sums.span();
    let choice = parts.choice::<T>(problem, call, sums, move |tensors, workers, sums| {
        workers.for_each_chunk(sums, len, |part, sums, _| {
            sums.fill(0.0);
            let own = even_part(lines, 1, parts.count, part);
            for first in own.clone().step_by(band) {
                let lines = first..own.end.min(first + band);
                let last = lines.end - 1;
                let memory = [tensors.src, tensors.diff_dst].map(memory_of);
                let streams = &mut geometry.streams(memory, last / height, last % height + 1);
                let line =
                    |line: usize| Line::new(&geometry, tensors, line / height, line % height);
                let lines: SmallVec<[_; MAX_BAND]> = lines.filter_map(line).collect();
                for slide in 0..slides {
                    let positions = even_part(width, 1, slides, slide);
                    match stride {
                        1 => dispatch!(tensors.isa, |simd| add_band::<_, T, 1>(
                            simd, &lines, positions, sums, streams
                        )),
                        _ => dispatch!(tensors.isa, |simd| add_band::<_, T, 2>(
                            simd, &lines, positions, sums, streams
                        )),
                    }
                }
            }
        });
    });
    Ok(choice?.arithmetic("f32"))
}

/// Adds the products of two or more positions of each line to the sums.
#[inline(always)]
fn add_band<S: Simd, T: Float, const STRIDE: usize>(
    simd: S,
    lines: &[Line<'_, T>],
    positions: Range<usize>,
    sums: &mut [f32],
    streams: &mut [Stream; 2],
) {
    if const { !is_compiled::<S, T>() } {
        unreachable!("it was planned for another set");
    }
    let Some(channels) = lines.first().map(|line| line.geometry.channels) else { return };
    let whole = channels / S::LANES;
    // With registers for it, two vectors share the work of finding their lines.
    let paired = if const { S::REGISTERS >= 32 } { whole / 2 * 2 } else { 0 };
    let (sums, last) = sums.split_at_mut(whole * 9 * S::LANES);
    let (pairs, others) = sums.split_at_mut(paired * 9 * S::LANES);
    if const { S::REGISTERS >= 32 } {
        add_vectors::<S, T, STRIDE, 2>(simd, lines, &positions, ([0, S::LANES], pairs), streams);
    }
    add_vectors::<S, T, STRIDE, 1>(simd, lines, &positions, ([paired, S::LANES], others), streams);
    // Its other lanes read zeros, and so their sums stay the zeros that filler must be.
    add_vectors::<S, T, STRIDE, 1>(
        simd,
        lines,
        &positions,
        ([whole, channels % S::LANES], last),
        streams,
    );
}

/// The same for the sums from vector `first` on, `V` vectors at a time. Each has so many `lanes` with a channel.
#[inline(always)]
fn add_vectors<S: Simd, T: Float, const STRIDE: usize, const V: usize>(
    simd: S,
    lines: &[Line<'_, T>],
    positions: &Range<usize>,
    ([first, lanes], sums): ([usize; 2], &mut [f32]),
    streams: &mut [Stream; 2],
) {
    let mut ahead = *streams;
    for (index, sums) in sums.chunks_exact_mut(V * 9 * S::LANES).enumerate() {
        let mut totals = [[simd.splat(0.0); V]; 9];
        macro_rules! for_taps {
            (|$tap:ident, $total:ident, $sum:ident| $body:expr) => {
                for $tap in 0..9 {
                    for vector in 0..V {
                        let $total = &mut totals[$tap][vector];
                        let $sum = &mut sums[(9 * vector + $tap) * S::LANES..];
                        $body
                    }
                }
            };
        }
        for_taps!(|tap, total, sum| *total = simd.load(sum));
        for line in lines {
            let channel = (first + index * V) * S::LANES;
            if line.inside == [true; 3] {
                line.slide::<S, STRIDE, V, false>(
                    [channel, lanes],
                    positions,
                    &mut totals,
                    &mut ahead,
                );
            } else {
                line.slide::<S, STRIDE, V, true>(
                    [channel, lanes],
                    positions,
                    &mut totals,
                    &mut ahead,
                );
            }
        }
        for_taps!(|tap, total, sum| total.store(sum));
    }
    *streams = ahead;
}

/// A line of the result's gradient, and the lines of the source under its windows.
struct Line<'a, T> {
    geometry: &'a Geometry,
    gradients: &'a [T],
    /// Another line stands in for padding, and is not read.
    rows: [&'a [T]; 3],
    inside: [bool; 3],
}

impl<'a, T: Float> Line<'a, T> {
    /// Gives `None` if the windows lie wholly in the padding.
    fn new(
        geometry: &'a Geometry,
        tensors: Tensors<'a, T>,
        image: usize,
        line: usize,
    ) -> Option<Self> {
        let (Tensors { src, diff_dst, .. }, [src_len, dst_len]) = (tensors, geometry.line_lens());
        let rows: [_; 3] = array::from_fn(|row| {
            let line = geometry.window_start(0, line).wrapping_add(row);
            (line < geometry.src[0])
                .then(|| &src[(image * geometry.src[0] + line) * src_len..][..src_len])
        });
        let stand_in = rows.into_iter().flatten().next()?;
        Some(Line {
            geometry,
            gradients: &diff_dst[(image * geometry.dst[0] + line) * dst_len..][..dst_len],
            rows: rows.map(|row| row.unwrap_or(stand_in)),
            inside: rows.map(|row| row.is_some()),
        })
    }

    /// Adds the products of `V` vectors of channels. With `PADDED`, some rows may be padding, and are skipped.
    #[inline(always)]
    fn slide<S: Simd, const STRIDE: usize, const V: usize, const PADDED: bool>(
        &self,
        [channel, lanes]: [usize; 2],
        positions: &Range<usize>,
        totals: &mut [[F32<S>; V]; 9],
        [src_ahead, dst_ahead]: &mut [Stream; 2],
    ) {
        let (&Line { geometry, rows, inside, .. }, simd) = (self, totals[0][0].simd());
        let (channels, line_len, streamed) = (geometry.channels, rows[0].len(), geometry.streamed);
        let gradients = &self.gradients[positions.start * channels..positions.end * channels];
        assert!(
            positions.len() >= 2
                && lanes <= S::LANES
                && channel + (V - 1) * S::LANES + lanes <= channels
        );
        let first = geometry.window_start(1, positions.start).wrapping_mul(channels);
        let (mut column, mut next) = (first.wrapping_add(channel), channel);
        macro_rules! next_gradient {
            () => {{
                next += channels;
                // SAFETY: one is taken for each position, and these channels were checked.
                unsafe { read::<S, T, V>(simd, gradients.as_ptr().add(next - channels), lanes) }
            }};
        }
        // Multiplies the next column of the source by the gradient that meets it in each given
        // column of the filter.
        macro_rules! take_column {
            ($($tap:literal: $gradient:ident),*) => {
                if column < line_len {
                    for row in 0..3 {
                        if PADDED && !inside[row] {
                            continue;
                        }
                        // SAFETY: the lines are equally long, and these channels were checked.
                        let values = unsafe { read::<S, T, V>(simd, rows[row].as_ptr().add(column), lanes) };
                        for vector in 0..V {
                            $(let total = &mut totals[3 * row + $tap][vector];
                            *total = values[vector].mul_add($gradient[vector], *total);)*
                        }
                    }
                }
                column = column.wrapping_add(channels);
            };
        }
        macro_rules! fetch {
            () => {
                if streamed {
                    src_ahead.fetch(simd, STRIDE * STRIDE * V, size_of::<T>());
                    dst_ahead.fetch(simd, V, size_of::<T>());
                }
            };
        }

        let mut older = next_gradient!();
        fetch!();
        take_column!(0: older);
        if STRIDE == 1 {
            let mut newer = next_gradient!();
            fetch!();
            take_column!(0: newer, 1: older);
            while next < gradients.len() {
                let fresh = next_gradient!();
                fetch!();
                take_column!(0: fresh, 1: newer, 2: older);
                (older, newer) = (newer, fresh);
            }
            take_column!(1: newer, 2: older);
            older = newer;
        } else {
            take_column!(1: older);
            while next < gradients.len() {
                let fresh = next_gradient!();
                fetch!();
                take_column!(0: fresh, 2: older);
                take_column!(1: fresh);
                older = fresh;
            }
        }
        take_column!(2: older);
        _ = column;
    }
}

/// # Safety
/// So many `lanes` of each vector must be readable.
#[inline(always)]
unsafe fn read<S: Simd, T: Float, const V: usize>(
    simd: S,
    from: *const T,
    lanes: usize,
) -> [F32<S>; V] {
    let mut vectors = [simd.splat(0.0); V];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise is passed on.
        *vector = unsafe { T::read(simd, from.add(index * S::LANES), lanes) };
    }
    vectors
}
