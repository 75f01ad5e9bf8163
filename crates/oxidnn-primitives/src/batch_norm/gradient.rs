//! The vector kernel for the gradients.
//!
//! With `g` the incoming gradient after the activation and `d = x - mean`, the first pass adds up `g` and
//! `g * d`, and writes all that does not depend on those sums. Only batch statistics need a second
//! pass, for `diff_src = factor * g + slope * d + offset`.

use super::BatchNormBackward;
use super::forward::{Output, common_layout, input_tensor, normalise, set_factors};
use super::schedule::{PARTIALS, RESULTS, Schedule, TwoPasses};
use super::sweep::{Lanes, MAX_INTERLEAVED, Shared, Tile, sweep};
use crate::memory::Float;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{Isa, Request};
use half::bf16;
use oxidnn_simd::{F32, Simd, dispatch};

pub(super) fn plan(backward: &BatchNormBackward, call: &Call) -> Result<Choice, Decline> {
    let inputs = call.inputs[..2].iter().chain(&call.inputs[6..]);
    match call.has_bf16_kernels(inputs.chain([&call.outputs[0]]).chain(call.outputs.get(3))) {
        true => plan_for::<bf16>(backward, call),
        false => plan_for::<f32>(backward, call),
    }
}

fn plan_for<T: Float>(backward: &BatchNormBackward, call: &Call) -> Result<Choice, Decline> {
    let norm = &backward.forward;
    let (training, gated, has_residual) =
        (norm.training, norm.activation.is_some(), norm.residual.is_some());
    let layout = common_layout::<T>([&call.inputs[1], &call.inputs[0]]);
    let mut inputs = call.inputs.clone();
    let mut outputs: Vec<_> = call.outputs.iter().map(|output| output.row_major()).collect();
    let tensor_outputs = if has_residual { &[0, 3][..] } else { &[0] };
    tensor_outputs.iter().for_each(|&index| outputs[index] = layout.clone());
    (inputs[0], inputs[1]) = (layout.clone(), layout.clone());
    inputs[6..].fill(layout.clone());

    let wanted = |index: usize| call.requests[index] != Request::Null;
    let needs_sums = wanted(1) || wanted(2) || (training && wanted(0));
    let schedule = Schedule::new(&layout, norm.axis, true, call.threads);
    let (shape, epsilon, highest) = (schedule.shape, norm.epsilon.0, norm.highest_passing());
    let book_scratch = schedule.book_scratch(shape.channels);

    let kernel = move |mut args: Args<'_>| {
        let diff_src = Output::<T>::take(&mut args, shape, 0);
        let diff_residual = has_residual.then(|| Output::take(&mut args, shape, 3)).flatten();
        let vector_gradients = [args.output(1), args.output(2)];
        let input = |index| input_tensor(&args, shape, index, &[diff_src, diff_residual]);
        let gate = match (gated, has_residual) {
            (false, _) => Gate::Open,
            (true, false) => Gate::Recomputed,
            (true, true) => Gate::Saved(input(6)),
        };
        let (incoming, src) = (Incoming { diff_dst: input(0), gate, highest }, input(1));
        let [scales, shifts, means, variances] = [2, 3, 4, 5].map(|index| args.input(index));
        let (factors, scratch) = args.scratch.split_at_mut(shape.channels);
        set_factors(factors, scales, variances, epsilon);
        let gradient = Gradient {
            incoming,
            src,
            diff_src,
            diff_residual,
            parameters: [means, factors, shifts],
            variances,
            epsilon,
            training,
            reads_src: needs_sums || matches!(gate, Gate::Recomputed),
        };
        schedule.two_passes(args.isa, &mut args.workers, scratch, &gradient, vector_gradients);
    };
    let honours = |&&index: &&usize| !matches!(call.requests[index], Request::InPlace(1..));
    let choice = book_scratch(Choice::new(kernel, inputs, outputs).arithmetic("f32"));
    Ok(tensor_outputs
        .iter()
        .filter(honours)
        .fold(choice, |choice, &index| choice.honours_request(index)))
}

/// How to tell where the activation let a value through.
#[derive(Clone, Copy)]
enum Gate<'a, T> {
    Open,
    /// By normalising again, which gives the same bits and saves reading a tensor.
    Recomputed,
    /// From the forward result.
    Saved(Shared<'a, T>),
}

#[derive(Clone, Copy)]
struct Incoming<'a, T> {
    diff_dst: Shared<'a, T>,
    gate: Gate<'a, T>,
    /// The greatest result that passes its gradient.
    highest: f32,
}

impl<T: Float> Incoming<'_, T> {
    /// The gradient after the activation.
    ///
    /// # Safety
    /// As for [`Shared::read`].
    #[inline(always)]
    unsafe fn read<S: Simd>(self, lanes: Lanes<S>, x: F32<S>, parameters: [F32<S>; 3]) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        let (dy, zero) = (unsafe { self.diff_dst.read(lanes) }, x.simd().splat(0.0));
        let y = match self.gate {
            Gate::Open => return dy,
            Gate::Recomputed => normalise(x, parameters),
            // SAFETY: the caller's promise is passed on.
            Gate::Saved(dst) => unsafe { dst.read(lanes) },
        };
        (y.gt(zero) & y.le(x.simd().splat(self.highest))).select(dy, zero)
    }
}

#[derive(Clone, Copy)]
struct Gradient<'a, T> {
    incoming: Incoming<'a, T>,
    src: Shared<'a, T>,
    diff_src: Option<Output<'a, T>>,
    diff_residual: Option<Output<'a, T>>,
    /// The mean, factor and shift of every channel.
    parameters: [&'a [f32]; 3],
    variances: &'a [f32],
    epsilon: f32,
    training: bool,
    reads_src: bool,
}

impl<T: Float> Gradient<'_, T> {
    /// # Safety
    /// As for [`TwoPasses::add_up`].
    #[inline(always)]
    unsafe fn first_pass<S: Simd>(self, simd: S, tile: &Tile, sums: [&mut [f32]; 2]) {
        let Gradient { incoming, src, diff_src, diff_residual, reads_src, .. } = self;
        sweep(
            simd,
            tile,
            self.parameters.map(|values| &values[tile.channels.start..]),
            sums,
            #[inline(always)]
            // SAFETY: the lanes are in the tile, which the caller vouches for.
            move |lanes, parameters @ [mean, factor, _], [sum, product]| unsafe {
                let x = if reads_src { src.read(lanes) } else { mean };
                let g = incoming.read(lanes, x, parameters);
                if let Some(output) = diff_residual {
                    output.values.write(lanes, g, output.adds());
                }
                if let Some(output) = diff_src {
                    output.values.write(lanes, g * factor, output.adds());
                }
                [sum + g, g.mul_add(x - mean, product)]
            },
        );
    }
}

impl<T: Float> TwoPasses for Gradient<'_, T> {
    unsafe fn add_up(&self, isa: Isa, tile: &Tile, [sums, products, _]: [&mut [f32]; PARTIALS]) {
        let (sums, diff_src) = ([sums, products], self.diff_src.filter(|_| !self.training));
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if diff_src.is_some() || self.diff_residual.is_some() {
                dispatch!(isa, |simd| Gradient { diff_src, ..*self }.first_pass(simd, tile, sums));
            } else {
                // The usual case gets a copy of the loop in which these are constants.
                dispatch!(isa, |simd| {
                    let reader =
                        Gradient { diff_src: None, diff_residual: None, reads_src: true, ..*self };
                    reader.first_pass(simd, tile, sums);
                });
            }
        }
    }

    fn merge<'a>(
        &self,
        blocks: impl Iterator<Item = (Tile, [&'a [f32]; PARTIALS])>,
        [diff_scales, diff_shifts, slopes, offsets]: [&mut [f32]; RESULTS],
    ) {
        let (mut totals, mut channels, mut count) = ([[0.0; MAX_INTERLEAVED]; 2], 0..0, 0.0);
        for (tile, partials) in blocks {
            (channels, count) = (tile.channels, tile.shape.count() as f64);
            for (totals, partials) in totals.iter_mut().zip(partials) {
                let partials = partials[..channels.len()].iter();
                totals.iter_mut().zip(partials).for_each(|(total, &sum)| *total += f64::from(sum));
            }
        }
        for (at, channel) in channels.enumerate() {
            let (sum, product) = (totals[0][at], totals[1][at]);
            let variance = f64::from(self.variances[channel]) + f64::from(self.epsilon);
            let weight = -f64::from(self.parameters[1][channel]) / count;
            (diff_scales[at], diff_shifts[at]) = ((product / variance.sqrt()) as f32, sum as f32);
            (slopes[at], offsets[at]) =
                ((weight * product / variance) as f32, (weight * sum) as f32);
        }
    }

    unsafe fn finish(&self, isa: Isa, tile: &Tile, [_, _, slopes, offsets]: [&[f32]; RESULTS]) {
        let Gradient { src, diff_src: Some(diff_src), training: true, .. } = *self else { return };
        // The residual's gradient is `g` itself, in one tensor instead of two.
        let incoming = match self.diff_residual {
            Some(output) if !output.adds() => {
                Incoming { diff_dst: output.values, gate: Gate::Open, ..self.incoming }
            }
            _ => self.incoming,
        };
        let [means, factors, shifts] = self.parameters.map(|values| &values[tile.channels.start..]);
        let adds = diff_src.adds();
        dispatch!(isa, |simd| sweep(
            simd,
            tile,
            [means, factors, shifts, slopes, offsets],
            [],
            #[inline(always)]
            // SAFETY: the lanes are in the tile, which the caller vouches for.
            move |lanes, [mean, factor, shift, slope, offset], []| unsafe {
                let x = src.read(lanes);
                let g = incoming.read(lanes, x, [mean, factor, shift]);
                let dx = g.mul_add(factor, (x - mean).mul_add(slope, offset));
                diff_src.values.write(lanes, dx, adds);
                []
            },
        ));
    }
}
