//! Depthwise convolution that reads its source where it lies.
//!
//! With 3 × 3 filters, the commonest kind by far, one vector of channels slides along one or two lines with its
//! nine weights in registers, and loads each value of the source once. The gradients slide in the same way, and
//! so do [`bytes`]. Larger filters go row by row ([`wide`]). [`narrow`](super::narrow) serves any window and
//! any number of channels, but copies the source first.

mod bytes;
mod geometry;
mod kernel;
mod spread;
mod weight_gradient;
mod wide;

pub(super) use weight_gradient::plan as plan_weight_gradient;

use super::Problem;
use crate::cpu::{TASK_ELEMENTS, is_wide};
use crate::gemm::{
    Activation, Destination, InRegisters, LongActivation, PanelAxes, even_part, panel_width,
};
use crate::memory::{CACHE_LINE, Float};
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use crate::{DataType, Isa};
use geometry::{Geometry, Stream, memory_of};
use half::bf16;
use kernel::{Block, Target};
use oxidnn_simd::dispatch;
use std::array;
use std::ops::Range;

/// The most positions of the source that one slide passes in a line. The other halves of their cache
/// lines are then still in the first cache when the next vector needs them.
const MAX_SLIDE: usize = 56;
/// Neighbouring lines share much of their source, so a block has up to so many.
const MAX_LINES: usize = 2;
/// For each thread.
const FEW_LINES: usize = 8;

struct Sliding {
    problem: Problem,
    reads_bf16: bool,
    geometry: Geometry,
    panel_width: usize,
    /// The tasks that share the lines, and those that share the slides or the channels of the same lines.
    line_blocks: usize,
    slide_blocks: usize,
    channel_blocks: usize,
    /// Lines are shared out in multiples of this.
    line_unit: usize,
    /// The slides in a line, and the most positions of each.
    slides: usize,
    slide: usize,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let geometry = Geometry::new(problem, call)?;
    if problem.epilogue.factors.are_bytes() {
        geometry.check_3x3()?;
        let are_whole = geometry.channels.is_multiple_of(call.isa.lanes());
        decline_unless(are_whole, "the channels are not whole vectors")?;
        return bytes::plan(problem, geometry, call);
    }
    let Geometry { images, channels, strides: [_, stride], dst: [height, width], .. } = geometry;
    let values = call.inputs[0].element_count() + call.outputs[0].element_count();
    let most = if call.threads == 1 { 1 } else { 8 * call.threads };
    let wanted = values.div_ceil(4 * TASK_ELEMENTS).next_multiple_of(call.threads).min(most);
    // Few lines would not share out evenly, in pairs or at all.
    let (lines, reads_bf16) = (images * height, call.has_bf16_kernels(&call.inputs[..2]));
    let factor_type = if reads_bf16 { DataType::Bf16 } else { DataType::F32 };
    let (lanes, is_ragged) = (call.isa.lanes(), !channels.is_multiple_of(call.isa.lanes()));
    let most_channel_blocks = (channels / lanes * lanes * factor_type.size()).div_ceil(CACHE_LINE);
    let has_few_lines = lines < FEW_LINES * call.threads;
    let by_channels = has_few_lines
        && !lines.is_multiple_of(call.threads)
        && most_channel_blocks >= FEW_LINES * call.threads;
    let line_blocks = if by_channels {
        1
    } else if has_few_lines {
        call.threads
    } else {
        wanted
    }
    .min(lines.div_ceil(MAX_LINES));
    let slides = (if geometry.spreads { width } else { width * stride }).div_ceil(MAX_SLIDE);
    // Tasks that shared the channels of a long line would each pass over all its memory.
    let parts = (wanted / line_blocks).max(1);
    let slide_blocks = if geometry.is_one_line() && slides >= parts { parts } else { 1 };
    let sliding = Sliding {
        problem: problem.clone(),
        reads_bf16,
        line_unit: if has_few_lines { 1 } else { MAX_LINES },
        geometry,
        // Then a vector of weights may begin at any channel.
        panel_width: if is_ragged { channels } else { panel_width(call.isa, channels) },
        line_blocks,
        slide_blocks,
        channel_blocks: (parts / slide_blocks).min(most_channel_blocks),
        slides,
        slide: width.div_ceil(slides),
    };
    let weights = &call.inputs[1];
    let mut order = problem.order_of_taps(weights.rank(), call.inputs[0].rank());
    let packing = PanelAxes { column_axis: 0, panel_width: sliding.panel_width, term_axis: 0 };
    let weights = if is_ragged {
        order.rotate_left(1);
        weights.packed(&order, &[]).ok_or("the weights are too large to pack")?
    } else {
        problem.epilogue.factors.packed(weights, &order, packing)?
    };
    let descs = [
        call.inputs[0].channels_last().with_type(factor_type),
        weights.with_type(factor_type),
        call.outputs[0].channels_last().f32(),
    ];
    let scratch = MAX_LINES * sliding.slide * channels.next_multiple_of(lanes);
    Ok(problem.epilogue.choice(sliding, call, descs).thread_scratch(scratch))
}

impl Kernel for Sliding {
    fn run(&self, args: Args<'_>) {
        if self.reads_bf16 { self.run_on::<bf16>(args) } else { self.run_on::<f32>(args) }
    }
}

impl Sliding {
    fn run_on<T: Float>(&self, mut args: Args<'_>) {
        let (isa, factors) = (args.isa, [args.input::<T>(0), args.input(1)]);
        let destination = self.problem.epilogue.destination(&mut args);
        let Geometry { images, channels, strides, dst: [height, width], .. } = self.geometry;
        // With a stride, two lines share little of their source. But their sums hide each other's latency.
        let is_alone = self.geometry.spreads || (strides[0] > 1 && !is_wide(isa));
        let together = if is_alone { 1 } else { MAX_LINES };
        let tasks = self.line_blocks * self.channel_blocks * self.slide_blocks;
        args.workers.for_each(tasks, |task, waiting| {
            let slides = even_part(self.slides, 1, self.slide_blocks, task % self.slide_blocks);
            let task = task / self.slide_blocks;
            let whole = channels / isa.lanes() * isa.lanes();
            let Range { start, end } = even_part(
                whole,
                CACHE_LINE / size_of::<T>(),
                self.channel_blocks,
                task % self.channel_blocks,
            );
            let channels = start..if end == whole { channels } else { end };
            let mut own = even_part(
                images * height,
                self.line_unit,
                self.line_blocks,
                task / self.channel_blocks,
            );
            while !own.is_empty() {
                let (image, line) = (own.start / height, own.start % height);
                let lines = line..height.min(line + together.min(own.len()));
                own.start += lines.len();
                let tensors = [memory_of(factors[0]), destination.memory()];
                let mut streams = if self.geometry.is_one_line() {
                    let ahead = even_part(width, 1, self.slides, slides.start).end;
                    self.geometry.streams_along_line(tensors, image, ahead)
                } else {
                    self.geometry.streams(tensors, image, lines.end)
                };
                for slide in slides.clone() {
                    let block = Block {
                        image,
                        lines: lines.clone(),
                        positions: even_part(width, 1, self.slides, slide),
                        channels: channels.clone(),
                    };
                    // SAFETY: tasks differ in their lines, slides or channels, and each runs once.
                    unsafe {
                        self.run_block(isa, &block, factors, &destination, &mut streams, waiting)
                    };
                }
            }
        });
    }

    /// # Safety
    /// Nothing else may access the block's part of the result.
    unsafe fn run_block<T: Float>(
        &self,
        isa: Isa,
        block: &Block,
        factors: [&[T]; 2],
        destination: &Destination<'_>,
        streams: &mut [Stream; 2],
        waiting: &mut [f32],
    ) {
        let Geometry { channels, dst: [height, width], .. } = self.geometry;
        let offset = |line: usize, position: usize| {
            ((block.image * height + line) * width + position) * channels + block.channels.start
        };
        let first = offset(block.lines.start, block.positions.start);
        let last = offset(block.lines.end - 1, block.positions.end - 1);
        let position_len = block.channels.len().next_multiple_of(isa.lanes());
        let line_len = block.positions.len() * position_len;
        let waiting = &mut waiting[..block.lines.len() * line_len];
        let (bias, count) = (destination.bias(), block.channels.len());
        let long_activation =
            destination.long_activation().filter(|_| isa.registers() >= LongActivation::REGISTERS);
        let in_result = |start: *mut u8, size: usize, activation| Target {
            start: start.wrapping_add(first * size),
            is_bf16: size == size_of::<bf16>(),
            line_stride: width * channels * size,
            position_stride: channels * size,
            activation,
            long_activation,
            bias,
        };
        let in_floats = match destination.in_registers() {
            Some(InRegisters { residual: None, activation }) => Some(activation),
            _ => long_activation.map(|_| Activation::None),
        };
        let in_registers = match (in_floats, destination.before_bf16()) {
            (Some(activation), _) => Some(in_result(
                destination.start_for(&[last], count).cast(),
                size_of::<f32>(),
                activation,
            )),
            (_, Some(activation)) if self.reads_bf16 => Some(in_result(
                destination.bf16_start_for(&[last], count).cast(),
                size_of::<bf16>(),
                activation,
            )),
            _ => None,
        };
        let target = in_registers.unwrap_or(Target {
            start: waiting.as_mut_ptr().cast(),
            is_bf16: false,
            line_stride: line_len * size_of::<f32>(),
            position_stride: position_len * size_of::<f32>(),
            activation: Activation::None,
            long_activation: None,
            bias,
        });
        // SAFETY: the target was checked to hold the block, for which the caller vouches.
        unsafe {
            let (Range { start, end }, lanes) = (block.channels.clone(), isa.lanes());
            // The last vector may overlap the one before.
            let last = if count.is_multiple_of(lanes) { end } else { end - lanes };
            for channels in
                [start..end - count % lanes, last..end].into_iter().filter(|own| !own.is_empty())
            {
                let target = Target {
                    start: target.start.wrapping_add((channels.start - start) * target.size::<T>()),
                    ..target
                };
                self.run_vectors(
                    isa,
                    &Block { channels, ..block.clone() },
                    factors,
                    target,
                    streams,
                );
            }
            if in_registers.is_none() {
                for (line, sums) in block.lines.clone().zip(waiting.chunks_exact_mut(line_len)) {
                    let offsets: [usize; MAX_SLIDE] =
                        array::from_fn(|index| offset(line, block.positions.start + index));
                    destination.deliver(
                        isa,
                        sums,
                        &offsets[..block.positions.len()],
                        block.channels.clone(),
                    );
                }
            }
        }
    }

    /// # Safety
    /// The block's channels must be whole vectors, and it must be writable in `target`.
    #[inline]
    unsafe fn run_vectors<T: Float>(
        &self,
        isa: Isa,
        block: &Block,
        factors: [&[T]; 2],
        target: Target<'_>,
        streams: &mut [Stream; 2],
    ) {
        let stride = self.geometry.strides[0];
        let top = self.geometry.window_start(0, block.lines.start);
        let padded = top >= self.geometry.src[0]
            || top + (block.lines.len() - 1) * stride + 3 > self.geometry.src[0];
        macro_rules! slide {
            ($target:expr, $streamed:literal) => {
                match (stride, block.lines.len()) {
                    (1, 2) => slide!($target, $streamed, 1, 2, 4),
                    (1, _) => slide!($target, $streamed, 1, 1, 3),
                    (_, 2) => slide!($target, $streamed, 2, 2, 5),
                    _ => slide!($target, $streamed, 2, 1, 3),
                }
            };
            ($target:expr, $streamed:literal, $($shape:literal),*) => {
                match padded {
                    false => dispatch!(isa, |simd| self.slide::<_, T, $($shape),*, false, $streamed>(simd, block, factors, $target, streams)),
                    true => dispatch!(isa, |simd| self.slide::<_, T, $($shape),*, true, $streamed>(simd, block, factors, $target, streams)),
                }
            };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if self.geometry.spreads {
                dispatch!(isa, |simd| self.spread(simd, block, factors, target, streams))
            } else if !self.geometry.is_3x3() {
                dispatch!(isa, |simd| self.slide_wide(simd, block, factors, target, streams))
            } else if self.geometry.streamed {
                slide!(target, true)
            } else {
                slide!(target, false)
            }
        }
    }
}
