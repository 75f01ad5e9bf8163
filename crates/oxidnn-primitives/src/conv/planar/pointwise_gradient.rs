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
const FEW_CHANNELS: usize = 64;
/// The most positions that are summed at a time. Fewer than the least would not repay adding up the lanes.
const STRETCH: usize = 1024;
const MIN_STRETCH: usize = 512;
const MIN_STRETCHES: usize = 8;
/// The planes of a tile on the side with few channels.
const COLUMNS: usize = 4;

/// One of the two tensors, in one image.
#[derive(Clone, Copy)]
struct Side<'a> {
    planes: &'a [f32],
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
    let suits = from.min(to) <= FEW_CHANNELS && positions >= MIN_STRETCH;
    decline_unless(suits, "it has many channels or few positions")?;
    let per_image = positions.div_ceil(STRETCH);
    let stretches = conv.batch * per_image;
    decline_unless(stretches >= MIN_STRETCHES, "it would have few tasks")?;
    let parts = Parts::new(call, stretches);
    let diff_weights = call.outputs[0].row_major().f32();
    let mut choice =
        parts.choice::<f32>(problem, call, diff_weights, move |tensors, workers, sums| {
            let Tensors { isa, src, diff_dst } = tensors;
            workers.for_each_chunk(sums, from * to, |part, sums, _| {
                sums.fill(0.0);
                for stretch in even_part(stretches, 1, parts.count, part) {
                    let (image, index) = (stretch / per_image, stretch % per_image);
                    let mut sides = [(src, from, 1), (diff_dst, to, from)].map(
                        |(all, channels, weight_stride)| {
                            let planes =
                                &all[image * channels * positions..][..channels * positions];
                            Side { planes, channels, weight_stride }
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
    /// Where a stretch begins in the planes from `first` on. Past the last plane, that one is repeated.
    #[inline(always)]
    fn starts<const N: usize>(&self, first: usize, stretch: &Range<usize>) -> [*const f32; N] {
        let positions = self.planes.len() / self.channels;
        let plane = |index: usize| {
            &self.planes[(first + index).min(self.channels - 1) * positions..][..positions]
        };
        array::from_fn(|index| plane(index)[stretch.clone()].as_ptr())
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
    for row in (0..many.channels).step_by(ROWS) {
        let (rows, next) =
            (many.starts::<ROWS>(row, &stretch), many.starts::<ROWS>(row + ROWS, &stretch));
        for column in (0..few.channels).step_by(COLUMNS) {
            let columns = few.starts::<COLUMNS>(column, &stretch);
            // Each tile fetches two of the next rows.
            let ahead = [0, 1].map(|index| next[(2 * column / COLUMNS + index).min(ROWS - 1)]);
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
            // SAFETY: each start was cut to hold the stretch.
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
