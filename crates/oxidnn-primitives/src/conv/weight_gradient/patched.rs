//! The weight gradient of a layer with few weights, such as a network's first.
//!
//! Its rows are the values of a window, read in a padded patch of the source, and its columns are
//! the result's channels, read where they lie. So the source is copied once, and not once for each
//! tap, which with so few channels would cost a good part of the product.

use super::{Parts, Repair, Tensors};
use crate::conv::Problem;
use crate::conv::gather::{Image, position_of, source_positions};
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::patch::{FEW_CHANNELS, Patches};
use crate::conv::phase::{self, Phase};
use crate::cpu::is_wide;
use crate::gemm::{
    Ahead, Block, Destination, MAX_DEPTH, MAX_PIECES, Operands, Pairing, Panels, Piece, TileRows,
    even_part, multiply_block, panel_width,
};
use crate::indices::Indices;
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline, decline_unless};
use std::array;
use std::ops::Range;

/// All the weights are one block, whose sums stay in the second cache. So do a patch's gradients.
const MAX_WEIGHTS: usize = 48 * 1024;
const PATCH_GRADIENTS: usize = 24 * 1024;
/// A patch loads and stores all the sums, which so many positions repay.
const MIN_POSITIONS: usize = 128;

struct Patched {
    conv: Problem,
    phase: Phase,
    patches: Patches,
    /// Each row's tap and channel.
    window: Vec<Dims>,
    panel_width: usize,
}

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    let (conv, weights) = (&problem.conv, &call.outputs[0]);
    let (len, columns) = (weights.element_count(), conv.dst_channels);
    decline_unless(conv.groups == 1 && !conv.is_pointwise(), "it has groups, or no window")?;
    let has_few_channels = conv.src_channels < FEW_CHANNELS;
    let is_wide_f32 = is_wide(call.isa) && !call.allows_bf16();
    decline_unless(has_few_channels || is_wide_f32, "copying its windows is as fast")?;
    decline_unless(len <= MAX_WEIGHTS && columns <= MAX_DEPTH, "there are many weights")?;
    decline_unless(columns.is_multiple_of(call.isa.lanes()), "the channels are not whole vectors")?;
    phase::check_size(conv)?;
    let phase = Phase::all(conv, false).remove(0);
    let positions = (PATCH_GRADIENTS / columns).min(MAX_PIECES * conv.dst_size[2]);
    let patches = Patches::new(conv, &phase, positions, true).ok_or("a patch is too large")?;
    let windows_len = patches.max_rows * conv.taps() * conv.src_channels;
    let pays = patches.max_rows >= MIN_POSITIONS && 2 * patches.max_len <= windows_len;
    decline_unless(
        has_few_channels || pays,
        "a patch has few positions, or its windows overlap little",
    )?;
    let [depth, height, width] = conv.window.map(|axis| axis.kernel);
    let window = Indices::new(&[depth, height, width, conv.src_channels]).collect();
    let patched = Patched {
        conv: conv.clone(),
        phase,
        patches,
        window,
        panel_width: panel_width(call.isa, columns),
    };

    let first = weights.rank() - call.inputs[0].rank();
    let order: Dims =
        (0..first).chain(first + 2..weights.rank()).chain([first + 1, first]).collect();
    let (parts, sums_len) = (Parts::new(call, patches.count), columns + len);
    let diff_weights = weights.in_order(&order).f32();
    let repair = conv.is_padded().then(|| Repair::new(conv, &diff_weights, call.inputs[0].rank()));
    let choice = parts.choice::<f32>(problem, call, diff_weights, move |tensors, workers, sums| {
        workers.for_each_chunk(sums, len, |part, weights, scratch| {
            let (sums, patch) = scratch.split_at_mut(sums_len);
            let part = even_part(patches.count, 1, parts.count, part);
            let block = Block {
                pairing: Pairing::Strided(
                    patched.conv.window[2].stride * patched.conv.src_channels,
                ),
                rows: patched.window.len(),
                columns: 0..columns,
                panel_width: patched.panel_width,
                stretches: part.len(),
            };
            let mut operands = PartOperands {
                patched: &patched,
                tensors,
                part,
                patch,
                strides: [0; _],
                positions: 0,
                row: 0,
            };
            // SAFETY: the destination is this task's own.
            unsafe {
                multiply_block(
                    tensors.isa,
                    &block,
                    &mut operands,
                    &Destination::plain(weights),
                    sums,
                )
            };
        });
        // A gradient that is not finite spoils its channel's whole column, so one row shows it.
        if let Some(repair) = &repair
            && sums.chunks(len).flat_map(|part| &part[..columns]).any(|sum| !sum.is_finite())
        {
            repair.run(tensors, workers, sums);
        }
    });
    Ok(choice?.thread_scratch(sums_len + patches.max_len))
}

struct PartOperands<'a> {
    patched: &'a Patched,
    tensors: Tensors<'a>,
    /// The patches, each of which is one stretch of the sum.
    part: Range<usize>,
    /// The present one, with its strides along each axis and its positions of the result.
    patch: &'a mut [f32],
    strides: [usize; 3],
    positions: usize,
    row: usize,
}

// SAFETY: a patch holds every window of its positions, which are whole lines or a part of one. The
// gradients of those positions are cut from their tensor with a check, and are whole vectors.
unsafe impl Operands for PartOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let Patched { conv, phase, patches, panel_width, .. } = self.patched;
        let (Tensors { isa, src, diff_dst }, positions) =
            (self.tensors, patches.rows(self.part.start + stretch));
        let ends =
            [positions.start, positions.end - 1].map(|position| position_of(phase, position));
        let Image { strides: [_, strides @ ..], .. } =
            patches.copy(isa, conv, phase, ends, (src, 0.0), self.patch);
        (self.strides, self.positions, self.row) = (strides, positions.len(), 0);

        let gradients = positions.start * conv.dst_channels..positions.end * conv.dst_channels;
        let next = Ahead::range(diff_dst.as_ptr(), gradients.end..gradients.end + gradients.len());
        let count = conv.batch * phase.positions();
        let upcoming = [positions.end, positions.end + positions.len()]
            .map(|at| position_of(phase, at.min(count - 1)));
        let Range { start, end } = source_positions(conv, phase, upcoming);
        let next_src =
            Ahead::range(src.as_ptr(), start * conv.src_channels..end * conv.src_channels);
        let panels = Panels {
            start: diff_dst[gradients].as_ptr(),
            step_stride: conv.dst_channels,
            panel_stride: *panel_width,
            ahead: [next, next_src],
        };
        (panels, positions.len())
    }

    fn next_tiles(&mut self, count: usize, _: usize, tile: &mut TileRows) {
        let (Patched { conv, window, .. }, strides) = (self.patched, self.strides);
        let offsets = array::from_fn(|row| {
            let index = &window[self.row + row.min(count - 1)];
            index[3]
                + (0..3)
                    .map(|axis| index[axis] * conv.window[axis].dilation * strides[axis])
                    .sum::<usize>()
        });
        let steps = self.positions.min(conv.dst_size[2]);
        tile.pieces.clear();
        tile.pieces.extend((0..self.positions / steps).map(|line| {
            let start = &self.patch[line * conv.window[1].stride * strides[1]..];
            Piece {
                rows: offsets.map(|offset| start[offset..].as_ptr()),
                first_step: line * steps,
                steps,
            }
        }));
        tile.dst_offsets = array::from_fn(|row| (self.row + row) * conv.dst_channels);
        (tile.repeats, self.row) = (1, self.row + count);
    }
}
