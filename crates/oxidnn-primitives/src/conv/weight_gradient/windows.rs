//! Copying the window of each position into a row of a matrix.

use super::{Positions, Tensors};
use crate::conv::gather::{Image, WindowWalk, position_of};
use crate::conv::phase::Run;
use crate::copy::{Rectangle, TileShape, move_tile};
use crate::gemm::{MAX_PIECES, ROWS, TileRows};
use crate::memory::Float;
use smallvec::SmallVec;
use std::ops::Range;

impl Positions {
    /// Fills these columns of `matrix`, which has a row of `stride` values for each position from `first` on.
    pub(super) fn copy_windows<T: Float>(
        &self,
        Tensors { isa, src, .. }: Tensors<'_, T>,
        [group, first]: [usize; 2],
        columns: &Range<usize>,
        (matrix, stride): (&mut [T], usize),
    ) {
        let clip = |run: &Run| {
            let (start, end) =
                (run.first_step.max(columns.start), columns.end.min(run.first_step + run.steps));
            (start < end).then(|| Run {
                skip: run.skip + start - run.first_step,
                first_step: start - columns.start,
                steps: end - start,
                ..*run
            })
        };
        let (mut runs, mut tile) = (
            self.phase.stretches.iter().flatten().filter_map(clip).peekable(),
            TileRows::default(),
        );
        while runs.peek().is_some() {
            let runs: SmallVec<[Run; MAX_PIECES]> = runs.by_ref().take(MAX_PIECES).collect();
            let covered =
                runs[0].first_step..runs[runs.len() - 1].first_step + runs[runs.len() - 1].steps;
            let (conv, phase) = (&self.problem.conv, &self.phase);
            let src = &src[group * conv.src_channels..];
            let image = Image::of_source(conv, src, conv.groups * conv.src_channels);
            let mut gather = WindowWalk::new(phase, image, [0; _], 0, None);
            gather.move_to(position_of(phase, first));
            let mut rest = &mut *matrix;
            while !rest.is_empty() {
                let count = ROWS.min(rest.len() / stride);
                gather.next_tiles(&runs, count, rest.len() / stride / count, &mut tile);
                let rows;
                (rows, rest) = rest.split_at_mut(tile.repeats * count * stride);
                if tile.pieces.len() < runs.len() {
                    rows.chunks_mut(stride).for_each(|row| row[covered.clone()].fill(T::zeroed()));
                }
                tile.merge_adjacent::<T>();
                // Evenly spaced rows are one rectangle.
                let (rectangles, height) =
                    if tile.row_stride.is_some() { (1, tile.repeats * count) } else { (count, 1) };
                for piece in &tile.pieces {
                    for (index, &row) in piece.rows[..rectangles].iter().enumerate() {
                        let to = &mut rows[index * stride + piece.first_step..]
                            [..(height - 1) * stride + piece.steps];
                        let from = Rectangle {
                            start: row.cast(),
                            strides: [tile.row_stride.unwrap_or(0) as isize, 1],
                        };
                        let to = Rectangle {
                            start: to.as_mut_ptr().cast(),
                            strides: [stride as isize, 1],
                        };
                        // SAFETY: `WindowWalk` points each row at a whole run, in the source or in the zeros, and the
                        // other rectangle spans just the slice that it was made from.
                        unsafe {
                            move_tile(
                                isa,
                                size_of::<T>(),
                                from,
                                to,
                                TileShape { rows: height, columns: piece.steps },
                            )
                        };
                    }
                }
            }
        }
    }
}
