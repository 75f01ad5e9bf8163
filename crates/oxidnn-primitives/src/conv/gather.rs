//! Finding the source values of each position of the result.

use super::Problem;
use super::phase::{Phase, Run};
use crate::gemm::{Piece, ROWS, TileRows, ZEROS};
use crate::window::AXES;
use std::array;
use std::ops::Range;

/// The last spatial axis, along which positions follow each other.
const LINE: usize = AXES - 1;

/// Channels-last values to gather from: the source, or a task's copy of a part of it.
#[derive(Clone, Copy)]
pub(super) struct Image<'a, T = f32> {
    /// Begins at the first channel that the block reads.
    pub(super) values: &'a [T],
    /// The source's coordinates of the first position, and the positions on each axis.
    pub(super) corner: [isize; AXES],
    pub(super) size: [usize; AXES],
    /// From image to image, then along each axis.
    pub(super) strides: [usize; 1 + AXES],
}

impl<'a, T> Image<'a, T> {
    /// The whole source, whose `values` begin at some channel of its first position.
    pub(super) fn of_source(problem: &Problem, values: &'a [T], position_len: usize) -> Self {
        let strides = dense_strides(problem.src_size, position_len);
        Image { values, corner: [0; _], size: problem.src_size, strides }
    }

    pub(super) fn with_values<'b>(self, values: &'b [T]) -> Image<'b, T> {
        Image { values, corner: self.corner, size: self.size, strides: self.strides }
    }

    /// The part of a patch that lies within a source of this size.
    pub(super) fn without_padding(mut self, src_size: [usize; AXES]) -> Self {
        for (axis, src_size) in src_size.into_iter().enumerate() {
            let within =
                |at: isize| (at - self.corner[axis]).clamp(0, self.size[axis] as isize) as usize;
            let inside = within(0)..within(src_size as isize);
            self.values =
                self.values.get(inside.start * self.strides[1 + axis]..).unwrap_or_default();
            self.corner[axis] += inside.start as isize;
            self.size[axis] = inside.len();
        }
        self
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

/// Positions of the source, counted over all images, among which are all that those from `first` to `last` read.
pub(super) fn source_positions(
    problem: &Problem,
    phase: &Phase,
    [first, last]: [Position; 2],
) -> Range<usize> {
    let (mut ends, mut wraps) = ([first[0], last[0]], first[0] != last[0]);
    for (axis, (own, size)) in phase.axes.iter().zip(problem.src_size).enumerate() {
        let within = |at: usize, reach: usize| {
            (at * own.src_step + reach).saturating_add_signed(own.src_first).min(size - 1)
        };
        let bounds = if wraps {
            [0, size - 1]
        } else {
            [within(first[1 + axis], 0), within(last[1 + axis], own.reach)]
        };
        ends = [0, 1].map(|end| ends[end] * size + bounds[end]);
        wraps |= first[1 + axis] != last[1 + axis];
    }
    ends[0]..ends[1] + 1
}

/// Walks over the positions of a phase, tile by tile. Its pieces point at values of `T`, and count those.
pub(super) struct WindowWalk<'a, T = f32> {
    phase: &'a Phase,
    image: Image<'a, T>,
    dst_strides: [usize; 1 + AXES],
    first_channel: usize,
    /// What padding reads in place of zeros. It then counts, so no run is left out.
    padding: Option<&'a [f32]>,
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

impl<'a, T> WindowWalk<'a, T> {
    pub(super) fn new(
        phase: &'a Phase,
        image: Image<'a, T>,
        dst_strides: [usize; 1 + AXES],
        first_channel: usize,
        padding: Option<&'a [f32]>,
    ) -> Self {
        WindowWalk {
            phase,
            image,
            dst_strides,
            first_channel,
            padding,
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

    /// Moves on by `count` positions, which may take it to the end of the line but no further.
    #[inline]
    fn advance(&mut self, count: usize) {
        let line = &self.phase.axes[LINE];
        self.position[1 + LINE] += count;
        if self.position[1 + LINE] < line.count {
            let [src_step, dst_step] = self.steps();
            let window = &mut self.window;
            window.corner[LINE] += (count * line.src_step) as isize;
            window.src_offset =
                window.src_offset.wrapping_add_unsigned(count.wrapping_mul(src_step));
            window.dst_offset += count * dst_step;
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

    /// From one position of a line to the next, in the source and in the result.
    #[inline]
    fn steps(&self) -> [usize; 2] {
        let line = &self.phase.axes[LINE];
        [
            line.src_step.wrapping_mul(self.image.strides[1 + LINE]),
            line.dst_step * self.dst_strides[1 + LINE],
        ]
    }

    #[inline]
    fn padding(&self) -> *const f32 {
        self.padding.unwrap_or(&ZEROS).as_ptr()
    }

    #[inline]
    fn is_inside(&self, corner: [isize; AXES], run: &Run, axis: usize) -> bool {
        run.shift[axis].wrapping_add_signed(corner[axis]) < self.image.size[axis]
    }

    #[inline]
    fn address(&self, window_offset: isize, run: &Run) -> *const T {
        let along = |sum: usize, axis: usize| {
            sum.wrapping_add(run.shift[axis].wrapping_mul(self.image.strides[1 + axis]))
        };
        self.image
            .values
            .as_ptr()
            .wrapping_offset(window_offset)
            .wrapping_add((0..AXES).fold(run.skip, along))
    }

    /// Describes the next tile of `count` positions, and its repeats, up to `most` tiles in all. A
    /// row points at a run within the image, or at zeros. A run that is padding for all rows is left out.
    #[inline]
    pub(super) fn next_tiles(
        &mut self,
        runs: &[Run],
        count: usize,
        most: usize,
        tile: &mut TileRows,
    ) {
        tile.pieces.clear();
        let line = &self.phase.axes[LINE];
        let left_in_line = line.count - self.position[1 + LINE];
        let meets_padding =
            |run| !(0..LINE).all(|axis| self.is_inside(self.window.corner, run, axis));
        if count > left_in_line || (self.padding.is_some() && runs.iter().any(meets_padding)) {
            return self.tile_across_lines(runs, count, tile);
        }
        let (Window { corner, src_offset, dst_offset }, [src_step, dst_step]) =
            (self.window, self.steps());
        // How far the window can move on before it passes the end of the image's line.
        let room = usize::try_from(corner[LINE])
            .ok()
            .and_then(|start| self.image.size[LINE].checked_sub(start + line.reach + 1));
        let whole_windows = room.map_or(0, |room| left_in_line.min(room / line.src_step + 1));

        for run in runs.iter().filter(|run| (0..LINE).all(|axis| self.is_inside(corner, run, axis)))
        {
            let first = self.address(src_offset, run);
            let mut rows =
                array::from_fn(|row| first.wrapping_add(row.wrapping_mul(src_step)).cast());
            if whole_windows < count {
                for (index, row) in rows.iter_mut().enumerate() {
                    let at =
                        (run.shift[LINE] + index * line.src_step).wrapping_add_signed(corner[LINE]);
                    *row = if at < self.image.size[LINE] { *row } else { self.padding() };
                }
            }
            tile.pieces.push(Piece { rows, first_step: run.first_step, steps: run.steps });
        }
        tile.dst_offsets = array::from_fn(|row| dst_offset + row * dst_step);
        (tile.src_stride, tile.dst_stride) = (count.wrapping_mul(src_step), count * dst_step);
        tile.padded = whole_windows < count;
        tile.row_stride = (whole_windows >= count).then_some(src_step);
        tile.repeats = (whole_windows / count).clamp(1, most);
        self.advance(tile.repeats * count);
    }

    fn tile_across_lines(&mut self, runs: &[Run], count: usize, tile: &mut TileRows) {
        let mut windows = [self.window; ROWS];
        for (window, dst_offset) in windows.iter_mut().zip(&mut tile.dst_offsets).take(count) {
            (*window, *dst_offset) = (self.window, self.window.dst_offset);
            self.advance(1);
        }
        (tile.repeats, tile.row_stride, tile.padded) = (1, None, false);
        for run in runs {
            let (base, mut any_inside, mut all_inside) = (self.address(0, run), false, true);
            let rows = windows.map(|window| {
                let inside = (0..AXES)
                    .fold(true, |inside, axis| inside & self.is_inside(window.corner, run, axis));
                (any_inside, all_inside) = (any_inside | inside, all_inside & inside);
                if inside { base.wrapping_offset(window.src_offset).cast() } else { self.padding() }
            });
            if any_inside || self.padding.is_some() {
                tile.padded |= !all_inside;
                tile.pieces.push(Piece { rows, first_step: run.first_step, steps: run.steps });
            }
        }
    }
}
