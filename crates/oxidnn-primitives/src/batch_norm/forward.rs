//! The vector kernels for normalising, with given statistics or with the batch's own.

use super::BatchNorm;
use super::schedule::{PARTIALS, RESULTS, Schedule, TwoPasses};
use super::sweep::{MAX_INTERLEAVED, Shape, Shared, Tile, sweep};
use crate::memory::Float;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{Isa, MemoryDesc, Request};
use half::bf16;
use oxidnn_simd::{F32, Simd, dispatch};
use std::ops::Range;

/// What multiplies a channel's deviations from its mean.
pub(super) fn set_factors(factors: &mut [f32], scales: &[f32], variances: &[f32], epsilon: f32) {
    for ((factor, scale), variance) in factors.iter_mut().zip(scales).zip(variances) {
        *factor = scale / (variance + epsilon).sqrt();
    }
}

/// The mean goes first, because folding it into the shift would cancel when it is large.
#[inline(always)]
pub(super) fn normalise<S: Simd>(x: F32<S>, [mean, factor, shift]: [F32<S>; 3]) -> F32<S> {
    (x - mean).mul_add(factor, shift)
}

/// The dense layout that all tensors get: that of the first which has a layout.
pub(super) fn common_layout<T: Float>(tensors: [&MemoryDesc; 2]) -> MemoryDesc {
    tensors.iter().find(|desc| !desc.is_any()).unwrap_or(&tensors[0]).compact().with_type(T::TYPE)
}

/// An input tensor, which may lie in the buffer of one of `outputs`.
pub(super) fn input_tensor<'a, T: Float>(
    args: &Args<'a>,
    shape: Shape,
    index: usize,
    outputs: &[Option<Output<'a, T>>],
) -> Shared<'a, T> {
    let replacement = outputs.iter().flatten().find(|it| it.request == Request::InPlace(index));
    replacement.map_or_else(|| Shared::input(shape, args.input(index)), |output| output.values)
}

#[derive(Clone, Copy)]
pub(super) struct Output<'a, T> {
    pub(super) values: Shared<'a, T>,
    request: Request,
}

impl<'a, T: Float> Output<'a, T> {
    /// An output tensor, if it is wanted.
    pub(super) fn take(args: &mut Args<'a>, shape: Shape, index: usize) -> Option<Self> {
        let request = args.request(index);
        (request != Request::Null)
            .then(|| Output { values: Shared::output(shape, args.output(index)), request })
    }

    pub(super) fn adds(self) -> bool {
        self.request == Request::Add
    }
}

pub(super) fn plan(norm: &BatchNorm, call: &Call) -> Result<Choice, Decline> {
    match call
        .has_bf16_kernels([&call.inputs[0], &call.outputs[0]].into_iter().chain(&norm.residual))
    {
        true => plan_for::<bf16>(norm, call),
        false => plan_for::<f32>(norm, call),
    }
}

fn plan_for<T: Float>(norm: &BatchNorm, call: &Call) -> Result<Choice, Decline> {
    let (&BatchNorm { axis, training, .. }, bounds) = (norm, norm.bounds());
    let layout = common_layout::<T>([&call.inputs[0], &call.outputs[0]]);
    let mut inputs = call.inputs.clone();
    let mut outputs: Vec<_> = call.outputs.iter().map(|output| output.row_major()).collect();
    let residual = norm.residual.as_ref().map(|_| inputs.len() - 1);
    [0].into_iter().chain(residual).for_each(|index| inputs[index] = layout.clone());
    let schedule = Schedule::new(&layout, axis, training, call.threads);
    let (shape, book_scratch, epsilon) = (schedule.shape, schedule.book_scratch(0), norm.epsilon.0);
    outputs[0] = layout;

    let kernel = move |mut args: Args<'_>| {
        let dst = Output::<T>::take(&mut args, shape, 0);
        let forward = Forward {
            src: input_tensor(&args, shape, 0, &[dst]),
            residual: residual.map(|index| input_tensor(&args, shape, index, &[dst])),
            dst,
            scales: args.input(1),
            shifts: args.input(2),
            epsilon,
            bounds,
        };
        if training {
            let statistics = [args.output(1), args.output(2)];
            return schedule.two_passes(
                args.isa,
                &mut args.workers,
                args.scratch,
                &forward,
                statistics,
            );
        }
        let (isa, means, variances) = (args.isa, args.input::<f32>(3), args.input(4));
        set_factors(args.scratch, forward.scales, variances, epsilon);
        let factors = &*args.scratch;
        schedule.one_pass(&mut args.workers, |tile, _| {
            let first = tile.channels.start;
            // SAFETY: each tile comes once.
            unsafe { forward.write_tile(isa, tile, &means[first..], &factors[first..]) }
        });
    };
    let choice = Choice::new(kernel, inputs, outputs).arithmetic("f32");
    let choice =
        if training { book_scratch(choice) } else { choice.shared_scratch(shape.channels) };
    // A tensor of one axis could also replace a vector, which is left to staging.
    Ok(match call.requests[0] {
        Request::InPlace(index) if index != 0 && Some(index) != residual => choice,
        _ => choice.honours_request(0),
    })
}

#[derive(Clone, Copy)]
struct Forward<'a, T> {
    src: Shared<'a, T>,
    residual: Option<Shared<'a, T>>,
    dst: Option<Output<'a, T>>,
    scales: &'a [f32],
    shifts: &'a [f32],
    epsilon: f32,
    bounds: [f32; 2],
}

impl<T: Float> Forward<'_, T> {
    /// The vectors begin at the tile's first channel.
    ///
    /// # Safety
    /// The tile has the tensors' shape, and no other task is in it.
    unsafe fn write_tile(&self, isa: Isa, tile: &Tile, means: &[f32], factors: &[f32]) {
        let Forward { src, residual, dst: Some(dst), shifts, bounds: [min, max], .. } = *self
        else {
            return;
        };
        let (parameters, adds) = ([means, factors, &shifts[tile.channels.start..]], dst.adds());
        dispatch!(isa, |simd| sweep(
            simd,
            tile,
            parameters,
            [],
            #[inline(always)]
            // SAFETY: the lanes are in the tile, which the caller vouches for.
            move |lanes, parameters, []| unsafe {
                let mut y = normalise(src.read(lanes), parameters);
                if let Some(residual) = residual {
                    y += residual.read(lanes);
                }
                dst.values.write(lanes, y.at_least(simd.splat(min)).at_most(simd.splat(max)), adds);
                []
            },
        ));
    }
}

impl<T: Float> TwoPasses for Forward<'_, T> {
    /// Adds up the distances from a pivot, and their squares. The pivot is one of the values, so
    /// the sums stay small however large the mean is.
    unsafe fn add_up(
        &self,
        isa: Isa,
        tile: &Tile,
        [pivots, sums, squares]: [&mut [f32]; PARTIALS],
    ) {
        // Corners are often outliers, and so poor pivots.
        let inside = |range: &Range<usize>| range.start + range.len() * 3 / 7;
        let (src, row, position) = (self.src, inside(&tile.rows), inside(&tile.positions));
        for (pivot, channel) in pivots.iter_mut().zip(tile.channels.clone()) {
            // SAFETY: the element is in the tile, which the caller vouches for.
            *pivot = unsafe { src.get(tile.shape.offset(row, channel, position)) };
        }
        dispatch!(isa, |simd| sweep(
            simd,
            tile,
            [pivots],
            [sums, squares],
            #[inline(always)]
            move |lanes, [pivot], [sum, square]| {
                // SAFETY: the lanes are in the tile, which the caller vouches for.
                let distance = unsafe { src.read(lanes) } - pivot;
                [sum + distance, distance.mul_add(distance, square)]
            },
        ));
    }

    fn merge<'a>(
        &self,
        blocks: impl Iterator<Item = (Tile, [&'a [f32]; PARTIALS])>,
        [means, variances, factors, _]: [&mut [f32]; RESULTS],
    ) {
        let mut blocks = blocks.peekable();
        let Some((first, [origins, ..])) = blocks.peek() else { return };
        let (channels, count) = (first.channels.clone(), first.shape.count() as f64);
        let (width, origins) = (channels.len(), &origins[..channels.len()]);
        // Every block's sums are moved to the first block's pivot.
        let (mut total, mut total_square) = ([0.0; MAX_INTERLEAVED], [0.0; MAX_INTERLEAVED]);
        for (tile, partials) in blocks {
            let block_count = (tile.rows.len() * tile.positions.len()) as f64;
            let [pivots, sums, squares] = partials.map(|values| &values[..width]);
            for channel in 0..width.min(MAX_INTERLEAVED) {
                let gap = f64::from(pivots[channel]) - f64::from(origins[channel]);
                let moved = f64::from(sums[channel]) + block_count * gap;
                total[channel] += moved;
                total_square[channel] +=
                    f64::from(squares[channel]) + gap * (f64::from(sums[channel]) + moved);
            }
        }
        for channel in 0..width {
            let distance = total[channel] / count;
            let variance = total_square[channel] / count - distance * distance;
            means[channel] = (f64::from(origins[channel]) + distance) as f32;
            variances[channel] = variance.clamp(0.0, f64::INFINITY) as f32;
        }
        set_factors(factors, &self.scales[channels], variances, self.epsilon);
    }

    unsafe fn finish(&self, isa: Isa, tile: &Tile, [means, _, factors, _]: [&[f32]; RESULTS]) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.write_tile(isa, tile, means, factors) }
    }
}
