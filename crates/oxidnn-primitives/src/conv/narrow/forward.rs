//! The forward pass and the data gradient.

use super::channels::Lanes;
use super::geometry::{Geometry, LinePhase, Region, Run};
use super::patch::{Patch, Source};
use super::stream::Streams;
use super::sweep::{ResultRows, Sweep};
use crate::Isa;
use crate::conv::{Problem, channels_last};
use crate::gemm::{Activation, Destination, WordLayout, Words, even_part};
use crate::memory::LINE_VALUES;
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use bytemuck::cast_slice;
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;

/// Multiplications below which a task is not worth claiming.
const MIN_TASK_WORK: u64 = 100_000;
/// The most positions that are finished from scratch memory at a time.
const DELIVERED: usize = 128;

struct Forward {
    geometry: Geometry,
    /// The tasks that share the units of a region.
    unit_blocks: usize,
    reads_bf16: bool,
}

/// What the sweeps of one task share.
struct Task<'a> {
    isa: Isa,
    region: &'a Region,
    destination: &'a Destination<'a>,
    streams: Streams,
    /// For sums that cannot be finished in registers: `[line][step][lane]`.
    waiting: &'a mut [f32],
}

pub(in crate::conv) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let mut problem = problem.clone();
    let factors = problem.epilogue.factors.in_lanes(problem.taps() * problem.src_channels)?;
    problem.epilogue.factors = factors;
    let worthwhile = (problem.flops() / 2 / MIN_TASK_WORK).max(1);
    let tasks = (4 * call.threads).min(usize::try_from(worthwhile).unwrap_or(usize::MAX));
    let geometry = Geometry::new(&problem, call, tasks.min(2 * call.threads))?;
    let channels = geometry.channels;
    decline_unless(channels.form == Lanes::Groups || !factors.are_bytes(), "its bytes fill words")?;

    let (given, weights) = (&call.inputs[0], &call.inputs[1]);
    let (order, blocks) = channels.arrangement(&problem, weights.rank(), given.rank());
    let reads_bf16 = call.has_bf16_kernels([given]);
    let descs = [
        if reads_bf16 {
            given.channels_last()
        } else {
            factors.left(given, &channels_last(given.rank()))?
        },
        weights.packed(&order, &blocks).ok_or("the weights are too large to pack")?,
        call.outputs[0].channels_last().f32(),
    ];
    let scratch = geometry.patch_len() + geometry.lines * geometry.span * channels.lanes;
    let (regions, units) = (geometry.regions().max(1), channels.units());
    let mut unit_blocks = tasks.div_ceil(regions);
    while unit_blocks < units
        && tasks > 1
        && regions < 8 * call.threads
        && !(regions * unit_blocks).is_multiple_of(call.threads)
    {
        unit_blocks += 1;
    }
    let forward = Forward { geometry, unit_blocks: unit_blocks.min(units), reads_bf16 };
    let shared = forward.word_layout().scratch(&problem.epilogue, &descs[0], &descs[1]);
    Ok(problem.epilogue.choice(forward, call, descs).thread_scratch(scratch).shared_scratch(shared))
}

impl Kernel for Forward {
    fn run(&self, mut args: Args<'_>) {
        let (Forward { geometry, unit_blocks, .. }, epilogue) =
            (self, &self.geometry.problem.epilogue);
        let (isa, (source, weights)) = match self.factors(&mut args) {
            Ok(factors) => (args.isa, factors),
            Err(error) => return args.fail(error),
        };
        let destination = &epilogue.destination(&mut args);
        // Tasks do not share a cache line of the result, unless some would have nothing to do.
        let (units, per_line) = (geometry.channels.units(), LINE_VALUES / isa.lanes());
        let together = if units >= per_line * unit_blocks { per_line } else { 1 };
        args.workers.for_each(geometry.regions() * unit_blocks, |task, scratch| {
            let (index, units) =
                (task / unit_blocks, even_part(units, together, *unit_blocks, task % unit_blocks));
            let (region, (patch, waiting)) =
                (&geometry.region(index), scratch.split_at_mut(geometry.patch_len()));
            let tensors = [source.memory(), destination.memory()];
            let streams = Streams::new(geometry, region, &units, tensors);
            let mut task = Task { isa, region, destination, streams, waiting };
            dispatch!(isa, |simd| {
                let mut patch = Patch::new(simd, geometry, region, patch);
                for unit in units {
                    patch.fill(simd, source, unit);
                    for vector in 0..geometry.channels.vectors() {
                        let (filter, results) = (
                            &weights[geometry.filter(unit, vector)],
                            geometry.channels.results(unit, vector),
                        );
                        // SAFETY: tasks differ in their region or units, and each runs once.
                        unsafe { self.compute(simd, &mut task, patch.values, filter, results) };
                    }
                }
            });
        });
    }
}

impl Forward {
    fn factors<'a>(&self, args: &mut Args<'a>) -> crate::Result<(Source<'a>, &'a [f32])> {
        if self.reads_bf16 {
            return Ok((Source::Bf16(args.input(0)), args.input(1)));
        }
        let Words { src, weights, zero_points, .. } =
            self.word_layout().words(&self.geometry.problem.epilogue, args)?;
        Ok((
            zero_points.map_or(Source::Floats(src), |own| {
                Source::Bytes(cast_slice(src), own.of_src.into())
            }),
            weights,
        ))
    }

    fn word_layout(&self) -> WordLayout {
        let (problem, lanes) = (&self.geometry.problem, self.geometry.channels.lanes);
        WordLayout {
            terms: problem.groups * problem.src_channels,
            panel_steps: self.geometry.filter_len() / lanes,
        }
    }

    /// Computes some channels of a region, which are one vector of sums.
    ///
    /// # Safety
    /// Nothing else may access that part of the result.
    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        task: &mut Task<'_>,
        patch: &[f32],
        filter: &[f32],
        results: Range<usize>,
    ) {
        let (geometry, region, destination) = (&self.geometry, task.region, task.destination);
        let (problem, form) = (&geometry.problem, geometry.channels.form);
        let channels = problem.groups * problem.dst_channels;
        let strides = [problem.dst_size[2] * channels, geometry.dst_step * channels];
        let bias = match destination.bias() {
            Some(bias) => simd.load_partial(&bias[results.clone()]),
            None => simd.splat(0.0),
        };
        let fits = results.len() == S::LANES || (S::LANES == MAX_LANES && form != Lanes::Sources);
        let is_direct = fits && !problem.epilogue.factors.are_bytes();
        let in_registers =
            destination.in_registers().filter(|own| is_direct && own.residual.is_none());
        let is_finite = are_all_finite(simd, filter);

        for LinePhase { first, steps, runs } in &geometry.phases {
            let steps = region.steps.end.min(*steps).saturating_sub(region.steps.start);
            let Some(last_step) = steps.checked_sub(1) else { continue };
            let start = region.lines.start * strides[0]
                + first * channels
                + region.steps.start * strides[1]
                + results.start;
            let last = start + (region.lines.len() - 1) * strides[0] + last_step * strides[1];
            let waiting = &mut task.waiting[..region.lines.len() * steps * S::LANES];
            let (place, activation) = match in_registers {
                Some(finish) => {
                    let start = destination.start_for(&[last], results.len()).wrapping_add(start);
                    (
                        ResultRows { start, line_stride: strides[0], step_stride: strides[1] },
                        finish.activation,
                    )
                }
                None => {
                    let start = waiting.as_mut_ptr();
                    (
                        ResultRows { start, line_stride: steps * S::LANES, step_stride: S::LANES },
                        Activation::None,
                    )
                }
            };
            let weights = filter.as_ptr().cast_mut();
            let sweep = Sweep {
                geometry,
                region,
                runs,
                patch,
                weights,
                place,
                bias,
                activation,
                channels: if in_registers.is_some() { results.len() } else { S::LANES },
            };
            // SAFETY: both places were checked to hold these steps, and the caller vouches for the result's.
            unsafe {
                if is_finite {
                    sweep.run::<false>(0..steps, &mut task.streams);
                } else {
                    skip_padding(&sweep, steps);
                }
                if in_registers.is_none() {
                    if form == Lanes::Sources {
                        for sums in waiting.chunks_exact_mut(S::LANES) {
                            sums[0] = simd.load(sums).sum();
                        }
                    }
                    deliver(task.isa, destination, waiting, (start, strides, steps), &results);
                }
            }
        }
    }
}

#[inline(always)]
fn are_all_finite<S: Simd>(simd: S, values: &[f32]) -> bool {
    let mut special = simd.first_lanes(0);
    for lanes in values.chunks_exact(S::LANES) {
        special = special | (simd.load(lanes) * 0.0).is_nan();
    }
    !special.any()
}

/// Sweeps step by step, and leaves out the taps in the padding. That must add nothing to a sum, but zero
/// times an infinite or NaN weight is NaN.
///
/// # Safety
/// As for [`Sweep::run`].
#[cold]
#[inline(never)]
unsafe fn skip_padding<S: Simd>(sweep: &Sweep<'_, S>, steps: usize) {
    let (stride, width) = (sweep.geometry.src_step, sweep.geometry.problem.src_size[2]);
    let mut runs = Vec::new();
    for step in 0..steps {
        runs.clear();
        for run in sweep.runs {
            let position = |tap: usize| {
                ((sweep.region.steps.start + step + tap) * stride).wrapping_add_signed(run.position)
            };
            runs.extend((0..run.taps).filter(|&tap| position(tap) < width).map(|tap| Run {
                taps: 1,
                values: run.values + tap * S::LANES,
                weights: run.weights.wrapping_add_signed(tap as isize * run.tap_stride),
                ..*run
            }));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            Sweep { runs: &runs, ..*sweep }.run::<false>(step..step + 1, &mut Streams::default())
        };
    }
}

/// Finishes and stores the sums of lines of `steps`, which begin at `start` in the result.
///
/// # Safety
/// Nothing else may access that part of the result.
unsafe fn deliver(
    isa: Isa,
    destination: &Destination<'_>,
    sums: &mut [f32],
    (mut start, [line_stride, step_stride], steps): (usize, [usize; 2], usize),
    channels: &Range<usize>,
) {
    let (mut offsets, mut step) = ([0; DELIVERED], 0);
    for sums in sums.chunks_mut(DELIVERED * isa.lanes()) {
        let offsets = &mut offsets[..sums.len() / isa.lanes()];
        for offset in &mut *offsets {
            (*offset, step) = (start + step * step_stride, step + 1);
            if step == steps {
                (start, step) = (start + line_stride, 0);
            }
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { destination.deliver(isa, sums, offsets, channels.clone()) };
    }
}
