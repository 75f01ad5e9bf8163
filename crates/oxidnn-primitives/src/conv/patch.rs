//! A task's own copy of the source under its block: channels-last, with the padding written out.
//!
//! A row-major source is transposed during this copy, which spares a pass over memory. The copy also
//! makes each line of the window contiguous, without which a layer with three channels would be all loop overhead.

use super::Problem;
use super::gather::{Image, Position, dense_strides};
use super::phase::Phase;
use crate::Isa;
use crate::copy::{Rectangle, TileShape, move_tile};
use crate::gemm::{ROWS, even_part};
use crate::window::AXES;
use std::array;
use std::ops::Range;

/// With fewer channels, one tap is too short a run for the microkernel.
pub(super) const FEW_CHANNELS: usize = 16;
/// A patch stays in the second cache.
const MAX_PATCH: usize = 48 * 1024;
/// Enough positions that the lines shared with the neighbouring patches are a small part.
const PATCH_POSITIONS: usize = 512;

/// How the result is cut so that each block is a box: some whole lines of a plane, or part of one line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patches {
    /// The positions of a plane or of a line, which is cut into `parts` at multiples of `unit`.
    strip: usize,
    unit: usize,
    parts: usize,
    /// In the source.
    image_stride: usize,
    channel_stride: usize,
    position_stride: usize,
    pub(super) count: usize,
    pub(super) max_rows: usize,
    pub(super) max_len: usize,
}

fn box_size(phase: &Phase, positions: [usize; AXES]) -> [usize; AXES] {
    array::from_fn(|axis| {
        (positions[axis] - 1) * phase.axes[axis].src_step + phase.axes[axis].reach + 1
    })
}

impl Patches {
    /// Blocks of at most `rows` positions, if their patches are small enough to pay.
    pub(super) fn new(
        problem: &Problem,
        phase: &Phase,
        rows: usize,
        channels_last: bool,
    ) -> Option<Self> {
        let ([depth, height, width], channels) = (problem.dst_size, problem.src_channels);
        let len = |positions| {
            box_size(phase, positions).into_iter().fold(channels, usize::saturating_mul)
        };
        let rows = rows.min(PATCH_POSITIONS);
        let lines = (1..=(rows / width).min(height))
            .rev()
            .find(|&lines| len([1, lines, width]) <= MAX_PATCH);
        let (strip, unit, max_rows, max_len) = match lines {
            Some(lines) => (height * width, width, lines * width, len([1, lines, width])),
            None => {
                let fits = |&positions: &usize| len([1, 1, positions.min(width)]) <= MAX_PATCH;
                let positions =
                    (4..=rows.div_ceil(ROWS).max(4)).rev().map(|tiles| tiles * ROWS).find(fits)?;
                (width, ROWS, positions, len([1, 1, positions.min(width)]))
            }
        };
        let (parts, plane) = (strip.div_ceil(max_rows), problem.src_size.iter().product());
        let (channel_stride, position_stride) =
            if channels_last { (1, channels) } else { (plane, 1) };
        Some(Patches {
            strip,
            unit,
            parts,
            image_stride: plane * channels,
            channel_stride,
            position_stride,
            count: problem.batch * depth * height * width / strip * parts,
            max_rows,
            max_len,
        })
    }

    pub(super) fn rows(&self, block: usize) -> Range<usize> {
        let (start, part) = (
            block / self.parts * self.strip,
            even_part(self.strip, self.unit, self.parts, block % self.parts),
        );
        start + part.start..start + part.end
    }

    /// Copies what the positions from `first` to `last` read into `patch`.
    pub(super) fn copy<'a>(
        &self,
        isa: Isa,
        problem: &Problem,
        phase: &Phase,
        ends: [Position; 2],
        source: (&[f32], f32),
        patch: &'a mut [f32],
    ) -> Image<'a> {
        self.copy_channels(isa, (problem, problem.src_channels), phase, ends, source, patch)
    }

    /// The same without transposing: the planes of a row-major source stay planes. Also gives the
    /// distance between channels.
    pub(super) fn copy_as_it_lies<'a>(
        &self,
        isa: Isa,
        problem: &Problem,
        phase: &Phase,
        ends: [Position; 2],
        src: &[f32],
        patch: &'a mut [f32],
    ) -> (Image<'a>, usize) {
        if self.channel_stride == 1 {
            return (self.copy(isa, problem, phase, ends, (src, 0.0), patch), 1);
        }
        let (mut first, mut len) = (Image::of_source(problem, &[], 1), 0);
        for channel in 0..problem.src_channels {
            let (from, to) = (&src[channel * self.channel_stride..], &mut patch[channel * len..]);
            let plane = self.copy_channels(isa, (problem, 1), phase, ends, (from, 0.0), to);
            (len, first) = (plane.values.len(), plane.with_values(&[]));
        }
        (first.with_values(&patch[..len * problem.src_channels]), len)
    }

    fn copy_channels<'a>(
        &self,
        isa: Isa,
        (problem, channels): (&Problem, usize),
        phase: &Phase,
        [first, last]: [Position; 2],
        (src, padding): (&[f32], f32),
        patch: &'a mut [f32],
    ) -> Image<'a> {
        let size = box_size(phase, array::from_fn(|axis| last[1 + axis] - first[1 + axis] + 1));
        let corner: [isize; AXES] = array::from_fn(|axis| {
            phase.axes[axis].src_first + (first[1 + axis] * phase.axes[axis].src_step) as isize
        });
        let [depth, height, width] = problem.src_size;
        let Patches { image_stride, channel_stride, position_stride, .. } = *self;
        let mut strides = dense_strides(size, channels);
        let patch = &mut patch[..strides[0]];
        strides[0] = 0;

        let within = |at: isize| (at - corner[2]).clamp(0, size[2] as isize) as usize;
        let real = within(0)..within(width as isize);
        for (index, line) in patch.chunks_exact_mut(strides[2]).enumerate() {
            let (z, y) = (
                (index / size[1]).wrapping_add_signed(corner[0]),
                (index % size[1]).wrapping_add_signed(corner[1]),
            );
            if z >= depth || y >= height || real.is_empty() {
                line.fill(padding);
                continue;
            }
            line[..real.start * channels].fill(padding);
            line[real.end * channels..].fill(padding);
            let to = &mut line[real.start * channels..real.end * channels];
            let start = first[0] * image_stride
                + ((z * height + y) * width + real.start.wrapping_add_signed(corner[2]))
                    * position_stride;
            let from = &src[start
                ..=start + (real.len() - 1) * position_stride + (channels - 1) * channel_stride];
            if from.len() == to.len() && position_stride == channels {
                to.copy_from_slice(from);
            } else {
                let from = Rectangle {
                    start: from.as_ptr().cast(),
                    strides: [position_stride as isize, channel_stride as isize],
                };
                let to =
                    Rectangle { start: to.as_mut_ptr().cast(), strides: [channels as isize, 1] };
                // SAFETY: each rectangle spans just the slice that it was made from.
                unsafe {
                    move_tile(
                        isa,
                        size_of::<f32>(),
                        from,
                        to,
                        TileShape { rows: real.len(), columns: channels },
                    )
                };
            }
        }
        Image { values: patch, corner, size, strides }
    }
}
