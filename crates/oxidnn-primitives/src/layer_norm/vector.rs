//! Layer normalisation on strips.

use super::{LayerNorm, LayerNormBackward};
use crate::cpu::Disjoint;
use crate::lines::{Strip, StripRun, Sweep};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline};
use crate::reduction::Reducer;
use crate::{DataType, Layout, MemoryDesc, ReduceOp, Request};
use oxidnn_simd::{F32, Simd, dispatch};

/// Each line's statistics. The mean is kept as a sum of two, since one `f32` may be too coarse to
/// centre the values on.
#[derive(Clone, Copy)]
struct Moments<S: Simd> {
    rough_mean: F32<S>,
    correction: F32<S>,
    variance: F32<S>,
    inverse_deviation: F32<S>,
}

impl<S: Simd> Moments<S> {
    #[inline(always)]
    fn new(strip: &Strip<S>, src: &[f32], len: f32, epsilon: f32, centred: bool) -> Self {
        let (simd, zero) = (strip.simd, strip.simd.splat(0.0));
        let mut rough_mean = zero;
        // Division is slow enough to count in a short line, and only the second pass needs it exact.
        let [sum, squares] = sums_about(strip, src, rough_mean);
        let mut correction = if centred { sum * len.recip() } else { zero };
        let mut variance = squares * len.recip() - correction * correction;
        // Most lines lie within a deviation of zero, where the variance loses a bit at most. The
        // others, and those whose squares overflow, need a second pass.
        let is_off_centre =
            !((correction * correction).le(variance) & variance.lt(simd.splat(f32::INFINITY)));
        if centred && is_off_centre.any() {
            rough_mean = is_off_centre.select(correction, zero);
            let [sum, squares] = sums_about(strip, src, rough_mean);
            correction = is_off_centre.select(sum / len, correction);
            variance = is_off_centre.select(squares / len - correction * correction, variance);
        }
        Moments::of(strip, [rough_mean, correction], variance.at_least(zero), epsilon)
    }

    /// From the means and the variances of all lines.
    #[inline(always)]
    fn given(
        strip: &Strip<S>,
        [means, variances]: [&[f32]; 2],
        epsilon: f32,
        centred: bool,
    ) -> Self {
        let (simd, lines) = (strip.simd, strip.lines.clone());
        let [mean, variance] = match lines.len() {
            1 => [simd.splat(means[lines.start]), simd.splat(variances[lines.start])],
            _ => [simd.load_partial(&means[lines.clone()]), simd.load_partial(&variances[lines])],
        };
        let zero = simd.splat(0.0);
        Moments::of(
            strip,
            [if centred { strip.only_lines(mean) } else { zero }, zero],
            variance,
            epsilon,
        )
    }

    #[inline(always)]
    fn of(
        strip: &Strip<S>,
        [rough_mean, correction]: [F32<S>; 2],
        variance: F32<S>,
        epsilon: f32,
    ) -> Self {
        let inverse_deviation =
            strip.only_lines(strip.simd.splat(1.0) / (variance + epsilon).sqrt());
        Moments { rough_mean, correction, variance, inverse_deviation }
    }

    #[inline(always)]
    fn normalise(self, x: F32<S>) -> F32<S> {
        (x - self.rough_mean - self.correction) * self.inverse_deviation
    }
}

/// The sums of each line's distances from `centre`, and of their squares.
#[inline(always)]
fn sums_about<S: Simd>(strip: &Strip<S>, src: &[f32], centre: F32<S>) -> [F32<S>; 2] {
    strip.sums::<4, 2>(
        #[inline(always)]
        |spot| {
            spot.prefetch(src);
            let offset = spot.load(src) - centre;
            [offset, offset * offset]
        },
    )
}

/// The order in which the normalised axes lie, counted from the first of them.
fn parameter_order(norm: &LayerNorm, sweep: &Sweep) -> Dims {
    let normalised = sweep.order.iter().filter(|axis| norm.axes.contains(axis));
    normalised.map(|axis| axis - norm.axes.start).collect()
}

/// A parameter in the form of a strip, built in `scratch` if need be. A missing one is `default`.
fn as_strip<'a>(
    sweep: &Sweep,
    parameter: Option<&'a [f32]>,
    default: f32,
    scratch: &'a mut [f32],
) -> &'a [f32] {
    match parameter {
        Some(values) if sweep.width == 1 => return values,
        Some(values) => {
            scratch
                .chunks_exact_mut(sweep.width)
                .zip(values)
                .for_each(|(lanes, &value)| lanes.fill(value));
        }
        None => scratch.fill(default),
    }
    scratch
}

pub(super) fn forward(norm: &LayerNorm, call: &Call) -> Result<Choice, Decline> {
    let &LayerNorm { epsilon, scale, shift, centred, .. } = norm;
    let (tensors, has_residual) = (norm.tensors(), norm.residual.is_some());
    let sweep = Sweep::new(call, tensors, norm.axes.clone()).with_second_output(has_residual);
    let strip_len = sweep.strip_len();
    let (parameters, order) = (vec![parameter_order(norm, &sweep); 2], sweep.order.clone());
    let spare = if has_residual { strip_len } else { 0 };
    let choice = sweep.choice(call, spare, (&parameters, &order), move |sweep, mut args| {
        let (scales, shifts) = std::mem::take(&mut args.scratch).split_at_mut(strip_len);
        let kernel = Forward {
            epsilon: epsilon.0,
            centred,
            has_residual,
            scale: as_strip(sweep, scale.then(|| args.input(tensors)), 1.0, scales),
            shift: as_strip(
                sweep,
                shift.then(|| args.input(tensors + usize::from(scale))),
                0.0,
                shifts,
            ),
            statistics: [tensors, tensors + 1].map(|index| {
                Some(args.output(index)).filter(|values| !values.is_empty()).map(Disjoint::new)
            }),
        };
        let isa = args.isa;
        sweep.run(&mut args, &|batch| dispatch!(isa, |simd| kernel.run(simd, sweep, batch)));
    });
    Ok(choice.skips_unwanted(call, 1).shared_scratch(2 * strip_len))
}

struct Forward<'a> {
    epsilon: f32,
    centred: bool,
    has_residual: bool,
    scale: &'a [f32],
    shift: &'a [f32],
    statistics: [Option<Disjoint<'a, f32>>; 2],
}

impl Forward<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, sweep: &Sweep, batch: StripRun<'_>) {
        let &Forward { epsilon, scale, shift, .. } = self;
        for strip in sweep.strips(simd, &batch.lines) {
            let mut src = strip.of(batch.inputs[0]);
            if self.has_residual {
                let residual = strip.of(batch.inputs[1]);
                let sum = match batch.second_output.is_empty() {
                    true => &mut batch.spare[..src.len()],
                    false => strip.of_mut(batch.second_output),
                };
                strip.write::<4>(
                    sum,
                    #[inline(always)]
                    |spot, _| spot.load(src) + spot.load(residual),
                );
                src = sum;
            }
            let moments = Moments::new(&strip, src, sweep.lines.len as f32, epsilon, self.centred);
            if !batch.output.is_empty() {
                strip.write::<4>(
                    strip.of_mut(batch.output),
                    #[inline(always)]
                    |spot, dst| {
                        spot.prefetch(dst);
                        moments
                            .normalise(spot.load(src))
                            .mul_add(spot.load(scale), spot.load(shift))
                    },
                );
            }
            let values = [moments.rough_mean + moments.correction, moments.variance];
            for (statistic, value) in self.statistics.iter().zip(values) {
                if let Some(statistic) = statistic {
                    // SAFETY: each line is in one strip.
                    value.store_partial(unsafe { statistic.slice(strip.lines.clone()) });
                }
            }
        }
    }
}

pub(super) fn backward(gradient: &LayerNormBackward, call: &Call) -> Result<Choice, Decline> {
    let &LayerNorm { epsilon, scale, shift, centred, .. } = &gradient.forward;
    // Each task sums the parameters' gradients into strips of its own, which must cost it little.
    let (tensors, has_residual) = (gradient.forward.tensors(), gradient.forward.residual.is_some());
    let sweep = Sweep::new(call, tensors + 1, gradient.forward.axes.clone());
    let sweep = sweep.with_second_output(has_residual).with_longer_tasks(32, 16);
    let parts = MemoryDesc::new(
        &[sweep.tasks(), sweep.lines.len, sweep.width],
        DataType::F32,
        Layout::RowMajor,
    )
    .map_err(|_| "the partial sums are too large")?;
    let reducer = Reducer::new(&parts, ReduceOp::Sum, &[0, 2]);
    let outputs = [scale.then_some(tensors), shift.then_some(tensors + usize::from(scale))]
        .map(|output| output.filter(|&output| call.requests[output] != Request::Null));
    let (strip_len, parts_len) = (sweep.strip_len(), parts.element_count());
    let scratch = strip_len + outputs.iter().flatten().count() * parts_len + reducer.scratch_len();

    let order = parameter_order(&gradient.forward, &sweep);
    let statistics = gradient.reads_statistics.then(|| call.inputs.len() - 2);
    let wanted = |index: usize| match statistics.is_some_and(|first| index >= first) {
        true => sweep.order.clone(),
        false => order.clone(),
    };
    let input_orders = Vec::from_iter((tensors + 1..call.inputs.len()).map(wanted));
    let mut choice =
        sweep.choice(call, 0, (&input_orders, &order), move |sweep, mut args: Args<'_>| {
            let (scales, mut scratch) = std::mem::take(&mut args.scratch).split_at_mut(strip_len);
            let mut parts =
                outputs.map(|output| output.and_then(|_| scratch.split_off_mut(..parts_len)));
            let kernel = Backward {
                epsilon: epsilon.0,
                centred,
                has_residual,
                scale: as_strip(sweep, scale.then(|| args.input(tensors + 1)), 1.0, scales),
                statistics: statistics.map(|first| [args.input(first), args.input(first + 1)]),
                parts: parts.each_mut().map(|parts| parts.as_deref_mut().map(Disjoint::new)),
            };
            let isa = args.isa;
            sweep.run(&mut args, &|batch| dispatch!(isa, |simd| kernel.run(simd, sweep, batch)));
            for (output, parts) in outputs.into_iter().flatten().zip(parts.into_iter().flatten()) {
                let (sums, add) = (args.output(output), args.request(output) == Request::Add);
                reducer.run::<f32>(isa, &mut args.workers, parts, sums, scratch, add);
            }
        });
    for output in (tensors..call.requests.len()).filter(|&at| call.requests[at] == Request::Add) {
        choice = choice.honours_request(output);
    }
    Ok(choice.skips_unwanted(call, 1).shared_scratch(scratch))
}

struct Backward<'a> {
    epsilon: f32,
    centred: bool,
    has_residual: bool,
    scale: &'a [f32],
    statistics: Option<[&'a [f32]; 2]>,
    /// One strip for each task of the gradient of the scale, and of that of the shift.
    parts: [Option<Disjoint<'a, f32>>; 2],
}

impl Backward<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, sweep: &Sweep, batch: StripRun<'_>) {
        let (scale, len) = (self.scale, sweep.lines.len as f32);
        let own = batch.task * sweep.strip_len()..(batch.task + 1) * sweep.strip_len();
        let [mut diff_scale, mut diff_shift] = self.parts.each_ref().map(|parts| {
            // SAFETY: the range belongs to this task, whose batches come one after another.
            let part = unsafe { parts.as_ref()?.slice(own.clone()) };
            if batch.is_first_of_task {
                part.fill(0.0);
            }
            Some(part)
        });

        // The source and the residual have the same gradient.
        let (diff_src, copy) = match batch.output.is_empty() {
            true => (batch.second_output, batch.output),
            false => (batch.output, batch.second_output),
        };

        for strip in sweep.strips(simd, &batch.lines) {
            let diff_dst = strip.of(batch.inputs[0]);
            let src = strip.of(batch.inputs[1 + usize::from(self.has_residual)]);
            if let Some(diff_shift) = &mut diff_shift {
                strip.write::<4>(
                    diff_shift,
                    #[inline(always)]
                    |spot, sum| spot.load(sum) + spot.load(diff_dst),
                );
            }
            if diff_scale.is_none() && diff_src.is_empty() {
                continue;
            }
            let moments = match self.statistics {
                Some(given) => Moments::given(&strip, given, self.epsilon, self.centred),
                None => Moments::new(&strip, src, len, self.epsilon, self.centred),
            };
            if let Some(diff_scale) = &mut diff_scale {
                strip.write::<4>(
                    diff_scale,
                    #[inline(always)]
                    |spot, sum| {
                        moments
                            .normalise(spot.load(src))
                            .mul_add(spot.load(diff_dst), spot.load(sum))
                    },
                );
            }
            if diff_src.is_empty() {
                continue;
            }
            let [plain, weighted] = strip.sums::<2, 2>(
                #[inline(always)]
                |spot| {
                    spot.prefetch(diff_dst);
                    let scaled = spot.load(diff_dst) * spot.load(scale);
                    [scaled, scaled * moments.normalise(spot.load(src))]
                },
            );
            let plain = if self.centred { -plain / len } else { simd.splat(0.0) };
            let weighted = -weighted / len;
            strip.write::<4>(
                strip.of_mut(diff_src),
                #[inline(always)]
                |spot, _| {
                    let centred = spot.load(diff_dst).mul_add(spot.load(scale), plain);
                    moments.normalise(spot.load(src)).mul_add(weighted, centred)
                        * moments.inverse_deviation
                },
            );
            if self.has_residual {
                let diff_sum = strip.of(batch.inputs[1]);
                strip.write::<4>(
                    strip.of_mut(diff_src),
                    #[inline(always)]
                    |spot, own| spot.load(own) + spot.load(diff_sum),
                );
            }
        }
        if !copy.is_empty() {
            copy.copy_from_slice(diff_src);
        }
    }
}
