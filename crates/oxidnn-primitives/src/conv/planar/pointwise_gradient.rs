//! The weight gradient of a pointwise layer with few channels on one side. Each weight is the dot product of
//! two planes, so the lanes hold positions. Transposing would cost more than these products.

use crate::conv::gradient_problems::WeightProblem;
use crate::conv::weight_gradient::{Parts, Tensors};
use crate::gemm::even_part;
use crate::memory::LINE_VALUES;
use crate::plan::{Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};
use std::array;
use std::ops::Range;

/// A stretch of so many planes stays in the second cache, while those of the other side pass once.
const FEW_CHANNELS: usize = 96;
/// A larger plane is cut into stretches, which are summed one at a time. A short one would not repay adding up
/// the lanes, so smaller planes are summed over several images.
const STRETCH: usize = 1024;
const MIN_STRETCH: usize = 512;
const MIN_STRETCHES: usize = 4;
/// A smaller plane would leave many lanes empty.
const MIN_POSITIONS: usize = 128;
/// The planes of a tile on the side with few channels.
const COLUMNS: usize = 4;

/// One of the two tensors, in the images of a stretch.
#[derive(Clone, Copy)]
struct Side<'a> {
    planes: &'a [f32],
    positions: usize,
    channels: usize,
    /// From the weights of one channel to those of the next.
    weight_stride: usize,
}

pub(super) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    let conv = &problem.conv;
    decline_unless(conv.is_pointwise() && conv.groups == 1, "it has a window or groups")?;
    decline_unless(!call.allows_bf16(), "it is rounded to bf16")?;
    let (from, to, positions) =
        (conv.src_channels, conv.dst_channels, conv.src_size.iter().product::<usize>());
    let suits = from.min(to) <= FEW_CHANNELS && positions >= MIN_POSITIONS;
    decline_unless(suits, "it has many channels or few positions")?;
    let (batch, per_image) = (conv.batch, positions.div_ceil(STRETCH));
    // A power of two divides the usual batches evenly.
    let image_runs = batch / MIN_STRETCH.div_ceil(positions).next_power_of_two();
    let stretches = image_runs * per_image;
    decline_unless(stretches >= MIN_STRETCHES, "it would have few tasks")?;
    let parts = Parts::new(call, stretches);
    let diff_weights = call.outputs[0].row_major().f32();
    let mut choice =
        parts.choice::<f32>(problem, call, diff_weights, move |tensors, workers, sums| {
            let Tensors { isa, src, diff_dst } = tensors;
            workers.for_each_chunk(sums, from * to, |part, sums, _| {
                sums.fill(0.0);
                for stretch in even_part(stretches, 1, parts.count, part) {
                    let (images, index) =
                        (even_part(batch, 1, image_runs, stretch / per_image), stretch % per_image);
                    let mut sides = [(src, from, 1), (diff_dst, to, from)].map(
                        |(all, channels, weight_stride)| {
                            let planes = &all[images.start * channels * positions
                                ..images.end * channels * positions];
                            Side { planes, positions, channels, weight_stride }
                        },
                    );
                    sides.sort_unstable_by_key(|side| side.channels);
                    let stretch = even_part(positions, LINE_VALUES, per_image, index);
                    dispatch!(isa, |simd| if isa.registers() >= 32 {
                        add_products::<_, 6>(simd, sides, stretch, sums)
                    } else {
                        add_products::<_, 3>(simd, sides, stretch, sums)
                    });
                }
            });
        })?;
    choice.inputs.clone_from(&call.inputs);
    Ok(choice)
}

impl Side<'_> {
    /// Where a stretch begins in the first image's planes from `first` on. Past the last plane, that one is repeated.
    #[inline(always)]
    fn starts<const N: usize>(&self, first: usize, stretch: &Range<usize>) -> [*const f32; N] {
        let positions = self.positions;
        assert!(stretch.end <= positions);
        let offset = |index: usize| (first + index).min(self.channels - 1) * positions;
        array::from_fn(|index| self.planes[offset(index) + stretch.start..].as_ptr())
    }

    #[inline(always)]
    fn in_next_image<const N: usize>(&self, starts: [*const f32; N]) -> [*const f32; N] {
        array::from_fn(|index| starts[index].wrapping_add(self.channels * self.positions))
    }
}

#[inline(always)]
fn add_products<S: Simd, const ROWS: usize>(
    simd: S,
    [few, many]: [Side<'_>; 2],
    stretch: Range<usize>,
    sums: &mut [f32],
) {
    let (len, whole) = (stretch.len(), stretch.len() / S::LANES * S::LANES);
    let images = few.planes.len() / (few.channels * few.positions);
    for row in (0..many.channels).step_by(ROWS) {
        let (first_rows, next) =
            (many.starts::<ROWS>(row, &stretch), many.starts::<ROWS>(row + ROWS, &stretch));
        for column in (0..few.channels).step_by(COLUMNS) {
            let (mut rows, mut columns) = (first_rows, few.starts::<COLUMNS>(column, &stretch));
            // Each tile fetches two of the next rows.
            let mut ahead = [0, 1].map(|index| next[(2 * column / COLUMNS + index).min(ROWS - 1)]);
            let mut tile = [[simd.splat(0.0); COLUMNS]; ROWS];
            macro_rules! step {
                (|$start:ident| $read:expr) => {{
                    let mut values = [simd.splat(0.0); ROWS];
                    for (value, $start) in values.iter_mut().zip(rows) {
                        *value = $read;
                    }
                    for (index, $start) in columns.into_iter().enumerate() {
                        let factor = $read;
                        for (sums, value) in tile.iter_mut().zip(values) {
                            sums[index] = value.mul_add(factor, sums[index]);
                        }
                    }
                }};
            }
            for _ in 0..images {
                // SAFETY: the stretch lies within each plane, and both sides have so many whole images.
                unsafe {
                    for at in (0..whole).step_by(S::LANES) {
                        for start in ahead {
                            simd.prefetch(start.add(at));
                        }
                        step!(|start| simd.read(start.add(at)));
                    }
                    if whole < len {
                        step!(|start| simd.read_partial(start.add(whole), len - whole));
                    }
                }
                (rows, ahead) = (many.in_next_image(rows), many.in_next_image(ahead));
                columns = few.in_next_image(columns);
            }
            let mut totals = [[0.0; COLUMNS]; ROWS];
            for (total, vector) in totals.as_flattened_mut().iter_mut().zip(tile.as_flattened()) {
                *total = vector.sum();
            }
            for (row, totals) in (row..many.channels).zip(totals) {
                for (column, total) in (column..few.channels).zip(totals) {
                    sums[row * many.weight_stride + column * few.weight_stride] += total;
                }
            }
        }
    }
}
