//! The same slide for bytes, in integers.
//!
//! A lane holds the first two rows of a column as a pair of `i16`s, so a filter is six vectors. The sums start from
//! minus the zero point's products, and padding reads the zero point or has no weights.

use super::MAX_SLIDE;
use super::geometry::Geometry;
use crate::conv::Problem;
use crate::gemm::{Destination, WordLayout, Words, ZeroPoints, even_part};
use crate::memory::CACHE_LINE;
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use crate::{MemoryDesc, Request};
use bytemuck::cast_slice;
use oxidnn_simd::{Dot, F32, Lanes, Simd, dispatch_dot};
use std::ops::Range;
use std::slice;

/// The positions that one vector of channels passes before the next begins. They repay unpacking its
/// filter, and their cache lines stay near for the next.
const BAND_POSITIONS: usize = 112;
/// The values of the result below which a task is not worth claiming.
const MIN_TASK_VALUES: usize = 8 * 1024;
/// Beyond one for each thread, tasks are at least this large.
const SPARE_TASK_VALUES: usize = 32 * 1024;

struct ByteSliding {
    problem: Problem,
    geometry: Geometry,
    /// The bands of lines in an image, and the slides in a line.
    bands: usize,
    slides: usize,
    /// The tasks that share the bands, and those that share the channels of the same bands.
    band_blocks: usize,
    channel_blocks: usize,
}

/// Some lines of one image of the result.
struct Band {
    image: usize,
    lines: Range<usize>,
    channels: Range<usize>,
}

/// One execution's bytes.
#[derive(Clone, Copy)]
struct ByteInputs<'a> {
    src: &'a [u8],
    /// `[vector][tap][lane]`, signed.
    weights: &'a [u8],
    zero_points: &'a ZeroPoints<'a>,
}

/// A column of three values: the first two as a pair, and the third.
type Column<D> = [Lanes<D>; 2];

pub(super) fn plan(problem: &Problem, geometry: Geometry, call: &Call) -> Result<Choice, Decline> {
    let epilogue = &problem.epilogue;
    let only_widens = epilogue.only_widens() && call.requests[0] != Request::Add;
    let is_served = !geometry.spreads && (epilogue.only_requantises() || only_widens);
    decline_unless(is_served, "its bytes are spread, or need more than one pass can do")?;
    let Geometry { images, channels, strides: [stride, _], dst: [height, width], .. } = geometry;
    let slides = (width * stride).div_ceil(MAX_SLIDE);
    // What is prefetched for the next band must not push this one out.
    let band_positions = BAND_POSITIONS / stride / if geometry.streamed { 2 } else { 1 };
    let bands = height.div_ceil((band_positions / width.div_ceil(slides)).max(1));
    let values = call.outputs[0].element_count() * stride;
    let per_thread = (values / call.threads / SPARE_TASK_VALUES).clamp(1, 8);
    let wanted = (values / MIN_TASK_VALUES).clamp(1, per_thread * call.threads);
    let band_blocks = wanted.min(images * bands);
    let channel_blocks = match band_blocks % call.threads {
        0 => wanted / band_blocks,
        _ if band_blocks > 4 * call.threads => 1,
        _ => wanted.div_ceil(band_blocks).next_multiple_of(call.threads).min(wanted),
    };
    let sliding = ByteSliding {
        problem: problem.clone(),
        geometry,
        bands,
        slides,
        band_blocks,
        channel_blocks: channel_blocks.min(channels.div_ceil(CACHE_LINE)),
    };
    let given = &call.inputs[1];
    let order = problem.order_of_taps(given.rank(), call.inputs[0].rank());
    let weights =
        MemoryDesc::blocked(given.dims(), given.data_type(), &order, &[(0, call.isa.lanes())]);
    let descs = [
        call.inputs[0].channels_last(),
        weights.map_err(|_| "the weights are too large to pack")?,
        call.outputs[0].channels_last(),
    ];
    let shared = sliding.layout().scratch(epilogue, &descs[0], &descs[1]);
    Ok(epilogue.choice(sliding, call, descs).shared_scratch(shared))
}

impl Kernel for ByteSliding {
    fn run(&self, mut args: Args<'_>) {
        let (isa, words) = (args.isa, self.layout().words(&self.problem.epilogue, &mut args));
        let factors = match &words {
            Ok(Words { src, weights, zero_points, .. }) => ByteInputs {
                src: cast_slice(src),
                weights: cast_slice(weights),
                zero_points: zero_points.as_ref().expect("bytes have them"),
            },
            Err(error) => return args.fail(error.clone()),
        };
        let destination = &self.problem.epilogue.destination(&mut args);
        let Geometry { images, channels, strides: [stride, _], dst: [height, _], .. } =
            self.geometry;
        args.workers.for_each(self.band_blocks * self.channel_blocks, |task, _| {
            let channels =
                even_part(channels, CACHE_LINE, self.channel_blocks, task % self.channel_blocks);
            for band in
                even_part(images * self.bands, 1, self.band_blocks, task / self.channel_blocks)
            {
                let lines = even_part(height, 1, self.bands, band % self.bands);
                let band = &Band { image: band / self.bands, lines, channels: channels.clone() };
                // SAFETY: tasks differ in their lines or channels, and each runs once.
                unsafe {
                    match stride {
                        1 => dispatch_dot!(isa, |dot| self.run_band::<_, 1>(
                            dot,
                            band,
                            factors,
                            destination
                        )),
                        _ => dispatch_dot!(isa, |dot| self.run_band::<_, 2>(
                            dot,
                            band,
                            factors,
                            destination
                        )),
                    }
                }
            }
        });
    }
}

impl ByteSliding {
    fn layout(&self) -> WordLayout {
        WordLayout { terms: self.geometry.channels, ..WordLayout::default() }
    }

    /// # Safety
    /// Nothing else may access the band's part of the result.
    #[inline(always)]
    unsafe fn run_band<D: Dot, const STRIDE: usize>(
        &self,
        dot: D,
        band: &Band,
        factors: ByteInputs<'_>,
        destination: &Destination<'_>,
    ) {
        let Geometry { channels, dst: [height, width], streamed, .. } = self.geometry;
        let (simd, lines) = (dot.simd(), band.lines.len());
        let (lanes, end) =
            (D::Simd::LANES, (band.image * height + band.lines.end) * width * channels);
        let requantiser = destination.requantiser(&(0..channels), end);
        let floats = destination.start_for(&[], 0);
        assert!(requantiser.is_some() || end <= destination.floats().1);
        let takes_integers = destination.takes_integers();
        let activation = destination.in_registers().unwrap_or_default().activation;

        // The hardware does not follow a kernel that comes back to each line once for each vector.
        let (src_line, [src_line_len, _]) =
            (self.geometry.window_start(0, band.lines.end - 1), self.geometry.line_lens());
        let src_end = (band.image * self.geometry.src[0])
            .wrapping_add(src_line)
            .wrapping_add(3)
            .wrapping_mul(src_line_len);
        let mut ahead = [
            (factors.src.as_ptr().wrapping_add(src_end), STRIDE * STRIDE),
            match requantiser {
                Some(own) => (own.dst.cast_const().wrapping_add(end), 1),
                None => (floats.wrapping_add(end).cast_const().cast(), size_of::<f32>()),
            },
        ];

        for slide in 0..self.slides {
            let positions = even_part(width, 1, self.slides, slide);
            let walk = Walk::<STRIDE>::new(&self.geometry, factors, band, &positions);
            let first =
                ((band.image * height + band.lines.start) * width + positions.start) * channels;
            for channel in band.channels.clone().step_by(lanes) {
                let filter = Filter::new(dot, factors, channel, self.problem.transposed);
                let [scales, shifts] = match takes_integers {
                    true => [filter.start; 2],
                    false => destination.scaling(&(channel..channel + lanes)).factors(simd, 0),
                };
                for line in 0..lines {
                    for (address, bytes) in ahead.iter_mut().filter(|_| streamed) {
                        let len = positions.len() * lanes * *bytes;
                        for offset in (0..len).step_by(CACHE_LINE) {
                            simd.prefetch(address.wrapping_add(offset).cast());
                        }
                        *address = address.wrapping_add(len);
                    }
                    let mut at = first + line * width * channels + channel;
                    macro_rules! slide {
                        (|$sum:ident| $store:expr) => {
                            walk.slide(&filter, [line, channel],
                                #[inline(always)]
                                |$sum| {
                                    // SAFETY: the result was checked to hold the band, for which the caller vouches.
                                    unsafe { $store };
                                    at += channels;
                                },
                            )
                        };
                    }
                    if let Some(own) = &requantiser {
                        let (steps, dst) = (own.steps, own.dst);
                        slide!(|sum| steps.store_vector(
                            sum.integer_value().mul_add(scales, shifts),
                            slice::from_raw_parts_mut(dst.add(at), D::Simd::LANES)
                        ));
                    } else if takes_integers {
                        slide!(|sum| sum.write(floats.add(at)));
                    } else {
                        slide!(|sum| {
                            let mut scaled = [sum.integer_value().mul_add(scales, shifts)];
                            activation.apply(simd, &mut scaled);
                            scaled[0].write(floats.add(at))
                        });
                    }
                }
            }
        }
    }
}

/// The source of one slide of a band. It is worked out once for all its lines and channels, because lines may be short.
/// Distances are in bytes, and wrap around in the padding.
#[derive(Clone, Copy)]
struct Walk<'a, const STRIDE: usize> {
    image: &'a [u8],
    zero_point: u8,
    channels: usize,
    line_len: usize,
    /// The first window's top row, and the distance to that of the next line.
    top: usize,
    line_step: usize,
    /// Within a line: the first column, the end of those that need no test for padding, and the end.
    start: usize,
    inner_end: usize,
    end: usize,
}

impl<'a, const STRIDE: usize> Walk<'a, STRIDE> {
    #[inline(always)]
    fn new(
        geometry: &Geometry,
        factors: ByteInputs<'a>,
        band: &Band,
        positions: &Range<usize>,
    ) -> Self {
        let Geometry { src: [height, width], channels, strides: [stride, _], .. } = *geometry;
        let (line_len, start) =
            (width * channels, geometry.window_start(1, positions.start).wrapping_mul(channels));
        let end = start.wrapping_add(((positions.len() - 1) * STRIDE + 3) * channels);
        Walk {
            image: &factors.src[band.image * height * line_len..][..height * line_len],
            zero_point: factors.zero_points.of_src,
            channels,
            line_len,
            top: geometry.window_start(0, band.lines.start).wrapping_mul(line_len),
            line_step: stride * line_len,
            start,
            inner_end: end
                .cast_signed()
                .clamp(0, (line_len - (STRIDE - 1) * channels).cast_signed())
                .cast_unsigned(),
            end,
        }
    }

    /// Hands the sums of the band's line with this number to `store`, in order.
    #[inline(always)]
    fn slide<D: Dot>(
        self,
        filter: &Filter<D>,
        [line, channel]: [usize; 2],
        mut store: impl FnMut(Lanes<D>),
    ) {
        let (Walk { image, channels, line_len, inner_end, end, .. }, simd) =
            (self, filter.dot.simd());
        let top = self.top.wrapping_add(line * self.line_step);
        let starts = [top, top.wrapping_add(line_len), top.wrapping_add(2 * line_len)];
        let mut rows = [image[channel..].as_ptr(); 3];
        let mut filter = *filter;
        if starts[0] < image.len() && starts[2] < image.len() {
            for (row, start) in rows.iter_mut().zip(starts) {
                *row = row.wrapping_add(start);
            }
        } else {
            // A row in the padding reads the first line, with no weights.
            let mut is_inside = [false; 3];
            for row in 0..3 {
                is_inside[row] = starts[row] < image.len();
                rows[row] = rows[row].wrapping_add(if is_inside[row] { starts[row] } else { 0 });
            }
            filter = filter.only_rows(is_inside);
        }
        let (padding, mut at) = (simd.splat(f32::from_bits(self.zero_point.into())), self.start);
        macro_rules! next_column {
            ($is_inside:expr) => {{
                let mut values = [padding; 3];
                if $is_inside || at < line_len {
                    for (value, row) in values.iter_mut().zip(rows) {
                        // SAFETY: it is within the image, and the channels are whole vectors.
                        *value = unsafe { F32::widen_bytes(simd, row.add(at)) };
                    }
                }
                at = at.wrapping_add(channels);
                [values[0].wrapping_add(values[1].lower_half_raised()), values[2]]
            }};
        }

        // Of the windows that have begun, `older` lacks one column and `newer` two.
        let (mut older, mut newer) =
            (filter.start, filter.add(filter.start, next_column!(false), 0));
        if STRIDE == 1 {
            let column = next_column!(false);
            (older, newer) = (filter.add(newer, column, 1), filter.add(filter.start, column, 0));
        }
        macro_rules! next_position {
            ($is_inside:expr) => {{
                if STRIDE == 2 {
                    older = filter.add(newer, next_column!($is_inside), 1);
                }
                let column = next_column!($is_inside);
                store(filter.add(older, column, 2));
                (older, newer) =
                    (filter.add(newer, column, 1), filter.add(filter.start, column, 0));
            }};
        }
        loop {
            while at < inner_end {
                next_position!(true);
            }
            if at == end {
                break;
            }
            next_position!(false);
        }
    }
}

/// The weights of one vector of channels, less their zero points.
#[derive(Clone, Copy)]
struct Filter<D: Dot> {
    dot: D,
    /// Minus the zero point of the source, twice.
    negated: Lanes<D>,
    columns: [Column<D>; 3],
    /// What a sum starts from.
    start: Lanes<D>,
}

impl<D: Dot> Filter<D> {
    #[inline(always)]
    fn new(dot: D, factors: ByteInputs<'_>, channel: usize, is_reversed: bool) -> Self {
        let (simd, lanes, zero_points) = (dot.simd(), D::Simd::LANES, factors.zero_points);
        let integer = |value: i32| f32::from_bits(value.cast_unsigned());
        // With its sign bit inverted, a signed byte is an unsigned one that is 128 greater.
        let mut offsets = simd.splat(integer(-128));
        if let Some(of_weights) = zero_points.of_weights {
            let own = simd.load(cast_slice(&of_weights[channel..channel + lanes]));
            offsets = own.flip_bits(u32::MAX).wrapping_add(simd.splat(integer(-127)));
        }
        let (bytes, zero) = (&factors.weights[9 * channel..9 * (channel + lanes)], simd.splat(0.0));
        let mut taps = [zero; 9];
        for (tap, weights) in taps.iter_mut().enumerate() {
            let from = bytes[if is_reversed { 8 - tap } else { tap } * lanes..].as_ptr();
            // SAFETY: `bytes` holds a vector for each tap.
            *weights = unsafe { F32::widen_bytes(simd, from) }
                .flip_bits(0x80)
                .wrapping_add(offsets)
                .keep_bits(0xFFFF);
        }
        let negated = (-i32::from(zero_points.of_src)) & 0xFFFF;
        let mut columns = [[zero; 2]; 3];
        for (column, own) in columns.iter_mut().enumerate() {
            *own =
                [taps[column].wrapping_add(taps[3 + column].lower_half_raised()), taps[6 + column]];
        }
        Filter::of_columns(dot, simd.splat(integer(negated | negated << 16)), columns)
    }

    #[inline(always)]
    fn of_columns(dot: D, negated: Lanes<D>, columns: [Column<D>; 3]) -> Self {
        let mut filter = Filter { dot, negated, columns, start: dot.simd().splat(0.0) };
        for column in 0..3 {
            filter.start = filter.add(filter.start, [negated; 2], column);
        }
        filter
    }

    /// The same with zeros in the other rows.
    #[inline(always)]
    fn only_rows(&self, kept: [bool; 3]) -> Self {
        let ([first, second, third], mut columns) =
            (kept.map(|own| 0xFFFF * u32::from(own)), self.columns);
        for column in &mut columns {
            *column = [column[0].keep_bits(first | second << 16), column[1].keep_bits(third)];
        }
        Filter::of_columns(self.dot, self.negated, columns)
    }

    #[inline(always)]
    fn add(&self, sums: Lanes<D>, [pair, third]: Column<D>, column: usize) -> Lanes<D> {
        let [of_pair, of_third] = self.columns[column];
        self.dot.add_shorts(self.dot.add_shorts(sums, pair, of_pair), third, of_third)
    }
}
