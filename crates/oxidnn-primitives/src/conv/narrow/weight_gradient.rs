//! The weight gradient, whose sums lie as the forward pass's weights do.

use super::geometry::Geometry;
use super::patch::{Patch, Source};
use super::stream::Streams;
use super::sweep::{ResultRows, Sweep};
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::weight_gradient::{Parts, Repair, Tensors};
use crate::cpu::Disjoint;
use crate::gemm::{Activation, even_part};
use crate::plan::{Call, Choice, Decline};
use crate::{DataType, MemoryDesc};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;

/// A part of fewer positions would not repay the adding of its sums.
const MIN_PART: usize = 384;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    // The regions decide the order of the sums, so the number of threads may play no part in them.
    let (geometry, conv) = (Geometry::new(&problem.conv, call, 1)?, &problem.conv);
    let (rank, regions, units) =
        (call.inputs[0].rank(), geometry.regions(), geometry.channels.units());
    let (order, blocks) = geometry.channels.arrangement(conv, call.outputs[0].rank(), rank);
    let sums = MemoryDesc::blocked(call.outputs[0].dims(), DataType::F32, &order, &blocks)
        .map_err(|_| "the weights are too large")?;
    let positions = conv.batch * conv.dst_size.iter().product::<usize>();
    let parts = Parts::new(call, (positions / MIN_PART).min(regions));
    let unit_blocks = (2 * call.threads).div_ceil(parts.count).min(units);
    let (repair, len, scratch) =
        (Repair::new(conv, &sums, rank), sums.span(), geometry.patch_len());

    let choice = parts.choice::<f32>(problem, call, sums, move |tensors, workers, sums| {
        let shared = Disjoint::new(sums);
        workers.for_each(parts.count * unit_blocks, |task, patch| {
            let (part, units) =
                (task / unit_blocks, even_part(units, 1, unit_blocks, task % unit_blocks));
            let own = geometry.filter(units.start, 0).start..geometry.filter(units.end, 0).start;
            // SAFETY: tasks differ in their part or units, and each runs once.
            let sums = unsafe { shared.slice(part * len + own.start..part * len + own.end) };
            sums.fill(0.0);
            for index in even_part(regions, 1, parts.count, part) {
                dispatch!(tensors.isa, |simd| add_region(
                    simd,
                    &geometry,
                    tensors,
                    (index, &units),
                    patch,
                    sums
                ));
            }
        });
        if dispatch!(tensors.isa, |_simd| sums
            .iter()
            .fold(false, |any, sum| any | !sum.is_finite()))
        {
            repair.run(tensors, workers, sums);
        }
        sums.chunks_exact_mut(len).for_each(|sums| clear_filler(&geometry, sums));
    });
    Ok(choice?.thread_scratch(scratch))
}

/// Adds the products of one region to the sums of these units.
#[inline(always)]
fn add_region<S: Simd>(
    simd: S,
    geometry: &Geometry,
    Tensors { src, diff_dst, .. }: Tensors<'_>,
    (index, units): (usize, &Range<usize>),
    patch: &mut [f32],
    sums: &mut [f32],
) {
    let (region, problem) = (&geometry.region(index), &geometry.problem);
    let (channels, width) = (problem.groups * problem.dst_channels, problem.dst_size[2]);
    let first = (region.lines.start * width + region.steps.start) * channels;
    let last = ((region.lines.end - 1) * width + region.steps.end - 1) * channels;
    let mut streams = Streams::new(
        geometry,
        region,
        units,
        [src, diff_dst].map(|own| Source::Floats(own).memory()),
    );
    let mut patch = Patch::new(simd, geometry, region, patch);
    let unit_len = geometry.channels.vectors() * geometry.filter_len();
    for (unit, sums) in units.clone().zip(sums.chunks_exact_mut(unit_len)) {
        patch.fill(simd, Source::Floats(src), unit);
        for (vector, sums) in sums.chunks_exact_mut(geometry.filter_len()).enumerate() {
            let results = geometry.channels.results(unit, vector);
            let start = diff_dst[first + results.start..last + results.end].as_ptr().cast_mut();
            let sweep = Sweep {
                geometry,
                region,
                runs: &geometry.phases[0].runs,
                patch: patch.values,
                weights: sums.as_mut_ptr(),
                place: ResultRows { start, line_stride: width * channels, step_stride: channels },
                bias: simd.splat(0.0),
                activation: Activation::None,
                channels: results.len(),
            };
            // SAFETY: the gradients were cut above to hold the region, and the sums are one whole filter.
            unsafe { sweep.run::<true>(0..region.steps.len(), &mut streams) };
        }
    }
}

/// Lanes without a channel gather sums too, but a layout's filler must be zero.
fn clear_filler(geometry: &Geometry, sums: &mut [f32]) {
    let (channels, terms) = (geometry.channels, geometry.channels.terms());
    for unit in 0..channels.units() {
        for vector in 0..channels.vectors() {
            if !channels.is_filler([unit, vector, terms - 1], channels.lanes - 1) {
                continue;
            }
            let steps = sums[geometry.filter(unit, vector)].chunks_exact_mut(channels.lanes);
            for (lanes, term) in steps.zip((0..terms).cycle()) {
                let filler =
                    (0..).zip(lanes).filter(|own| channels.is_filler([unit, vector, term], own.0));
                filler.for_each(|(_, sum)| *sum = 0.0);
            }
        }
    }
}
