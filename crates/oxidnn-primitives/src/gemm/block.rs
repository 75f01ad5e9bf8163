//! The loop nest around the microkernel.

use super::blocking::{DELIVERED_SUMS, sums_len};
use super::destination::end_of;
use super::microkernel::{self, Pairing, ROWS, Tiles};
use super::panels::{Loops, Prefetch};
use super::rounding::{ROUNDED_WORDS, RoundedRows};
use super::splitting::{self, SplitPanels};
use super::{Activation, Block, Destination, InRegisters, Operands, TileRows, Widths, ZeroPoints};
use crate::Isa;
use std::{array, ptr};

/// The most tiles that are finished from scratch memory at a time.
const DELIVERED_TILES: usize = 8;
/// A narrower last panel takes a second pass over the tiles, which finds so many still in the cache.
const TILES_OF_TWO_PASSES: usize = 32;

/// Computes a block and delivers it. `scratch` is as [`super::Blocking::scratch`] says.
///
/// # Safety
/// Nothing else may access the block's part of the destination.
pub(crate) unsafe fn multiply_block(
    isa: Isa,
    block: &Block,
    operands: &mut impl Operands,
    destination: &Destination<'_>,
    scratch: &mut [f32],
) {
    let columns = block.columns.len();
    let width = columns.next_multiple_of(isa.lanes());
    let is_rounded = block.pairing == Pairing::Rounded;
    let (rounded, scratch) = scratch.split_at_mut(if is_rounded { ROUNDED_WORDS } else { 0 });
    let mut rounded = RoundedRows::new(rounded);
    let (own_bias, scratch) = scratch.split_at_mut(width);
    let is_split = splitting::splits(isa, block.pairing, block.rows) && !operands.is_light();
    let (sums, copy) = scratch.split_at_mut(match is_split {
        true => sums_len(block.stretches > 1, block.rows, width),
        false => scratch.len(),
    });
    let mut split = SplitPanels::new(copy);
    let bias = whole_bias(isa, block, operands, destination.bias(), own_bias);
    let can_finish = operands.zero_points().is_none_or(ZeroPoints::are_symmetric);
    let are_bytes = block.pairing == Pairing::Bytes;
    let keeps_sums = are_bytes && destination.takes_integers();
    let in_registers =
        keeps_sums.then(InRegisters::default).or(destination.in_registers()).filter(|_| can_finish);
    let requantises = can_finish && destination.requantiser(&block.columns, 0).is_some();
    let scaling = (are_bytes && !keeps_sums).then(|| destination.scaling(&block.columns));
    let before_bf16 =
        destination.before_bf16().filter(|_| is_rounded || block.pairing == Pairing::Bf16);
    let is_delivered = in_registers.is_none() && !requantises && before_bf16.is_none();
    let sum_offsets = array::from_fn(|row| row * width);

    // Near-equal tiles, because one with few rows is bound by latency.
    let tiles = block.rows.div_ceil(microkernel::tile_rows(isa, block.panel_width));
    let (least_rows, longer_tiles) = (block.rows / tiles, block.rows % tiles);
    let has_two_widths = columns > block.panel_width && !columns.is_multiple_of(block.panel_width);
    let most_tiles = if has_two_widths { TILES_OF_TWO_PASSES } else { tiles };
    let mut rows = TileRows::default();
    for stretch in 0..block.stretches {
        let (mut panels, mut steps) = operands.begin(stretch);
        if is_rounded {
            (panels.step_stride, steps) = (2 * panels.step_stride, steps.div_ceil(2));
        }
        let last = stretch + 1 == block.stretches;
        let loops = Loops { tiles, panel_count: width.div_ceil(block.panel_width), steps };
        let ahead = panels.ahead.map(|ahead| ahead.schedule(isa, &panels, loops));
        let mut pairing = block.pairing;
        if is_split {
            // SAFETY: they are this stretch's.
            panels = unsafe {
                split.split(
                    isa,
                    operands,
                    (&panels, steps),
                    Widths { columns: width, panel_width: block.panel_width },
                )
            };
            pairing = Pairing::SplitBytes { steps };
        }
        let (mut done, mut first_row) = (0, 0);
        while done < tiles {
            let (count, alike) = if done < longer_tiles {
                (least_rows + 1, longer_tiles)
            } else {
                (least_rows, tiles)
            };
            operands.next_tiles(count, most_tiles.min(alike - done), &mut rows);
            if is_split {
                split.renumber(&mut rows.pieces);
            }
            // Tiles that are finished from scratch memory come a few at a time, and so stay in cache.
            let most = if last && is_delivered {
                (DELIVERED_SUMS / (count * width)).clamp(1, DELIVERED_TILES)
            } else {
                rows.repeats
            };
            let most = if is_rounded { most.min(RoundedRows::room(&rows, count)) } else { most };
            for repeat in (0..rows.repeats).step_by(most) {
                let at_once = most.min(rows.repeats - repeat);
                let waiting = match (block.stretches, is_delivered) {
                    (1, false) => &mut [],
                    (1, true) => &mut sums[..at_once * count * width],
                    _ => &mut sums[first_row * width..][..at_once * count * width],
                };
                let waiting_start = waiting.as_mut_ptr();
                let mut tiles = Tiles {
                    pairing,
                    count: at_once,
                    rows: count,
                    pieces: &rows.pieces,
                    src_stride: rows.src_stride,
                    src_panel_stride: 0,
                    padded: rows.padded,
                    src_shift: repeat * rows.src_stride,
                    panels: &panels,
                    panel_width: block.panel_width,
                    whole_panels: width / block.panel_width,
                    last_columns: width % block.panel_width,
                    ahead: ahead.map(|ahead| Prefetch { start: ahead.at(done, 0), ..ahead }),
                    start: if stretch == 0 { ptr::null() } else { waiting_start },
                    start_stride: width,
                    bias: bias.filter(|_| last).map_or(ptr::null(), <[f32]>::as_ptr),
                    residual: ptr::null(),
                    activation: Activation::None,
                    scaling: None,
                    requantiser: None,
                    dst: waiting_start,
                    stores_bf16: false,
                    dst_offsets: &sum_offsets,
                    dst_stride: count * width,
                };
                let (skip, requantiser) = (repeat * rows.dst_stride, &mut None);
                if last && !is_delivered {
                    let reach = skip + (at_once - 1) * rows.dst_stride + columns;
                    let offsets = &rows.dst_offsets[..count];
                    if let Some(finish) = in_registers {
                        tiles.dst = destination.start_for(offsets, reach).wrapping_add(skip);
                        tiles.residual = finish
                            .residual
                            .map(|start| start.wrapping_add(skip))
                            .unwrap_or_default();
                        tiles.activation = finish.activation;
                    } else if let Some(activation) = before_bf16 {
                        tiles.dst =
                            destination.bf16_start_for(offsets, reach).wrapping_add(skip).cast();
                        (tiles.stores_bf16, tiles.activation) = (true, activation);
                    } else {
                        *requantiser =
                            destination.requantiser(&block.columns, end_of(offsets, reach));
                        tiles.requantiser = requantiser.as_ref();
                    }
                    (tiles.dst_offsets, tiles.dst_stride) = (&rows.dst_offsets, rows.dst_stride);
                    tiles.scaling = scaling.as_ref();
                    tiles.whole_panels = columns / block.panel_width;
                    tiles.last_columns = columns % block.panel_width;
                }
                // SAFETY: `Operands` vouches for the factors, and the caller for the destination, whose
                // bounds were checked. Only rounded tiles come in several parts, so bytes need no `skip`.
                // The bias and the sums are `width` wide.
                unsafe {
                    if is_rounded {
                        microkernel::multiply(isa, &rounded.round(isa, tiles));
                    } else {
                        microkernel::multiply(isa, &tiles);
                    }
                    if let Some(zero_points) = operands.zero_points() {
                        zero_points.correct_tiles(isa, &tiles, &block.columns, waiting);
                    }
                    if last && is_delivered {
                        let mut offsets = [0; DELIVERED_TILES * ROWS];
                        for (tile, offsets) in
                            (repeat..repeat + at_once).zip(offsets.chunks_exact_mut(count))
                        {
                            for (offset, first) in offsets.iter_mut().zip(rows.dst_offsets) {
                                *offset = first + tile * rows.dst_stride;
                            }
                        }
                        destination.deliver(
                            isa,
                            waiting,
                            &offsets[..at_once * count],
                            block.columns.clone(),
                        );
                    }
                }
                (done, first_row) = (done + at_once, first_row + at_once * count);
            }
        }
    }
}

/// What is added to the sums of each row, in whole vectors: the bias, or minus the zero point's products.
fn whole_bias<'a>(
    isa: Isa,
    block: &Block,
    operands: &mut impl Operands,
    bias: Option<&[f32]>,
    own: &'a mut [f32],
) -> Option<&'a [f32]> {
    if let Some(bias) = bias {
        own[..block.columns.len()].copy_from_slice(&bias[block.columns.clone()]);
        own[block.columns.len()..].fill(0.0);
        return Some(own);
    }
    if operands.zero_points().is_none_or(|own| own.row().is_none()) {
        return None;
    }
    own.fill(0.0);
    for stretch in 0..block.stretches {
        let ((panels, _), kind) = (operands.begin(stretch), (block.pairing, block.panel_width));
        let zero_points = operands.zero_points().expect("it has a row of them");
        for steps in operands.runs() {
            // SAFETY: `Operands` vouches for the panels.
            unsafe { zero_points.add_products(isa, kind, &panels, steps, own) };
        }
    }
    for value in &mut *own {
        *value = f32::from_bits(value.to_bits().wrapping_neg());
    }
    Some(own)
}
