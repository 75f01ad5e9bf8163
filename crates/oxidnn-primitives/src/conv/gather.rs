//! Finding the source values of each position of the result.

use super::Problem;
use super::phase::{Phase, Run};
use crate::gemm::{ROWS, Segment, TileRows, ZEROS};
use crate::window::AXES;
use std::array;

/// Channels-last values to gather from: the source, or a task's copy of a part of it.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    /// Begins at the first channel that the block reads.
    pub(super) values: &'a [f32],
    /// The source's coordinates of the first position, and the positions on each axis.
    pub(super) corner: [isize; AXES],
    pub(super) size: [usize; AXES],
    /// From image to image, then along each axis.
    pub(super) strides: [usize; 1 + AXES],
}

impl<'a> Image<'a> {
    /// The whole source, whose `values` begin at some channel of its first position.
    pub(super) fn of_source(problem: &Problem, values: &'a [f32]) -> Self {
        let strides = dense_strides(problem.src_size, problem.groups * problem.src_channels);
        Image { values, corner: [0; _], size: problem.src_size, strides }
    }
}

/// The strides of a dense channels-last tensor.
pub(super) fn dense_strides(
    [depth, height, width]: [usize; AXES],
    channels: usize,
) -> [usize; 1 + AXES] {
    [depth * height * width * channels, height * width * channels, width * channels, channels]
}

/// A position of a phase: the image, then the index on each axis.
pub(super) type Position = [usize; 1 + AXES];

pub(super) fn position_of(phase: &Phase, row: usize) -> Position {
    let [depth, height, width] = phase.axes.map(|axis| axis.count);
    [row / width / height / depth, row / width / height % depth, row / width % height, row % width]
}

/// Walks over the positions of a phase, tile by tile.
pub(super) struct Gather<'a> {
    phase: &'a Phase,
    image: Image<'a>,
    dst_strides: [usize; 1 + AXES],
    first_channel: usize,
    position: Position,
    window: Window,
}

/// Where one position reads and writes.
#[derive(Clone, Copy, Default)]
struct Window {
    /// In the image's coordinates, and so negative in the padding.
    corner: [isize; AXES],
    src_offset: isize,
    dst_offset: usize,
}

impl<'a> Gather<'a> {
    pub(super) fn new(
        phase: &'a Phase,
        image: Image<'a>,
        dst_strides: [usize; 1 + AXES],
        first_channel: usize,
    ) -> Self {
        Gather {
            phase,
            image,
            dst_strides,
            first_channel,
            position: [0; _],
            window: Window::default(),
        }
    }

    pub(super) fn move_to(&mut self, position: Position) {
        let (image, axes) = (&self.image, &self.phase.axes);
        let corner = array::from_fn(|axis| {
            axes[axis].src_first + (position[1 + axis] * axes[axis].src_step) as isize
                - image.corner[axis]
        });
        let mut window = Window {
            corner,
            src_offset: (position[0] * image.strides[0]) as isize,
            dst_offset: position[0] * self.dst_strides[0] + self.first_channel,
        };
        for axis in 0..AXES {
            // Far out in the padding this may wrap, but it is used only for taps within the image.
            window.src_offset = window
                .src_offset
                .wrapping_add(corner[axis].wrapping_mul(image.strides[1 + axis] as isize));
            window.dst_offset += (axes[axis].dst_first + position[1 + axis] * axes[axis].dst_step)
                * self.dst_strides[1 + axis];
        }
        (self.position, self.window) = (position, window);
    }

    #[inline]
    fn advance(&mut self) {
        let line = &self.phase.axes[AXES - 1];
        self.position[AXES] += 1;
        if self.position[AXES] < line.count {
            let window = &mut self.window;
            window.corner[AXES - 1] += line.src_step as isize;
            window.src_offset = window
                .src_offset
                .wrapping_add_unsigned(line.src_step.wrapping_mul(self.image.strides[AXES]));
            window.dst_offset += line.dst_step * self.dst_strides[AXES];
        } else {
            let mut position = self.position;
            for axis in (1..=AXES).rev() {
                if position[axis] == self.phase.axes[axis - 1].count {
                    (position[axis], position[axis - 1]) = (0, position[axis - 1] + 1);
                }
            }
            self.move_to(position);
        }
    }

    #[inline]
    fn is_inside(&self, window: &Window, shift: [usize; AXES]) -> bool {
        (0..AXES).fold(true, |inside, axis| {
            inside & (shift[axis].wrapping_add_signed(window.corner[axis]) < self.image.size[axis])
        })
    }

    /// Describes the next `count` positions. A row points at a run within the image, or at zeros.
    #[inline]
    pub(super) fn next_tile(&mut self, runs: &[Run], count: usize, tile: &mut TileRows) {
        let mut windows = [self.window; ROWS];
        let one_line = self.position[AXES] + count <= self.phase.axes[AXES - 1].count;
        for (window, dst_offset) in windows.iter_mut().zip(&mut tile.dst_offsets).take(count) {
            (*window, *dst_offset) = (self.window, self.window.dst_offset);
            self.advance();
        }
        let (windows, rows) = (
            &windows[..count],
            windows.map(|window| self.image.values.as_ptr().wrapping_offset(window.src_offset)),
        );
        let reach = self.phase.axes.map(|axis| axis.reach);
        let all_inside = match one_line {
            true => {
                self.is_inside(&windows[0], [0; AXES]) && self.is_inside(&windows[count - 1], reach)
            }
            false => windows
                .iter()
                .all(|window| self.is_inside(window, [0; AXES]) && self.is_inside(window, reach)),
        };

        tile.segments.clear();
        for run in runs {
            let offset = (0..AXES).fold(run.skip, |sum, axis| {
                sum.wrapping_add(run.shift[axis].wrapping_mul(self.image.strides[1 + axis]))
            });
            let mut rows = rows.map(|row| row.wrapping_add(offset));
            let mut rows_inside = count;
            if !all_inside {
                for (row, window) in rows.iter_mut().zip(windows) {
                    if !self.is_inside(window, run.shift) {
                        (*row, rows_inside) = (ZEROS.as_ptr(), rows_inside - 1);
                    }
                }
            }
            if rows_inside > 0 {
                tile.segments.push(Segment { rows, first_step: run.first_step, steps: run.steps });
            }
        }
    }
}
