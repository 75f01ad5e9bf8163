//! A large batch that needs converting, a few images at a time.

use super::Problem;
use super::gradient_problems::WeightProblem;
use crate::plan::{Call, Choice, Decline, Implementation, Slices, decline_unless};
use crate::{DataType, Layout, MemoryDesc, Result};

/// So many positions repay reading the weights again.
const LEAST_POSITIONS: usize = 6 * 1024;

pub(super) fn plan(
    problem: &Problem,
    call: &Call,
    all: &[Implementation<Problem>],
) -> Result<Choice, Decline> {
    problem.epilogue.factors.floats_only()?;
    let slices = slices(problem, [&call.inputs[0], &call.outputs[0]], false)?;
    let channels = problem.groups * problem.dst_channels;
    let are_small = call.inputs[2..].iter().all(|own| own.element_count() <= channels);
    decline_unless(are_small, "an operand has a value for each image")?;
    let whole = first_choice(problem, call, all)?;
    let are_as_given = is_as_given(&call.inputs[0], &whole.inputs[0])
        && is_as_given(&call.outputs[0], &whole.outputs[0]);
    decline_unless(!are_as_given, "its kernel takes the images as they are")?;
    let mut call = call.clone();
    [&mut call.inputs[0], &mut call.outputs[0]].into_iter().for_each(settle);
    call.inputs[1] = call.inputs[1].any();
    slices.choice(&call, all, |batch| Problem { batch, ..problem.clone() }, with_batch)
}

pub(super) fn plan_weight_gradient(
    problem: &WeightProblem,
    call: &Call,
    all: &[Implementation<WeightProblem>],
) -> Result<Choice, Decline> {
    let slices = slices(&problem.conv, [&call.inputs[0], &call.inputs[1]], true)?;
    let whole = first_choice(problem, call, all)?;
    let are_as_given =
        call.inputs.iter().zip(&whole.inputs).all(|(given, wanted)| is_as_given(given, wanted));
    decline_unless(!are_as_given, "its kernel takes the images as they are")?;
    let mut call = call.clone();
    call.inputs.iter_mut().for_each(settle);
    call.outputs[0] = call.outputs[0].any();
    let part =
        |batch| WeightProblem { conv: Problem { batch, ..problem.conv.clone() }, ..*problem };
    slices.choice(&call, all, part, with_batch)
}

fn slices(problem: &Problem, images: [&MemoryDesc; 2], sums: bool) -> Result<Slices, Decline> {
    let is_converted = |own: &&MemoryDesc| {
        !own.is_any() && (!own.is_channels_last() || own.data_type() != DataType::F32)
    };
    let values: usize =
        images.into_iter().filter(is_converted).map(MemoryDesc::element_count).sum();
    let positions = [problem.src_size, problem.dst_size].map(|size| size.iter().product::<usize>());
    let least = LEAST_POSITIONS.div_ceil(positions[0].min(positions[1]));
    let slices = Slices::new(problem.batch, values / problem.batch, least, sums)?;
    let is_dense = |own: &MemoryDesc| own.is_any() || own.is_row_major() || own.is_channels_last();
    decline_unless(images.into_iter().all(is_dense), "its images do not follow each other")?;
    Ok(slices)
}

/// That for the whole batch. The list begins with this implementation.
fn first_choice<P>(problem: &P, call: &Call, all: &[Implementation<P>]) -> Result<Choice, Decline> {
    all[1..].iter().find_map(|own| (own.plan)(problem, call).ok()).ok_or("it has no kernel")
}

fn is_as_given(given: &MemoryDesc, wanted: &MemoryDesc) -> bool {
    given == wanted || *given == wanted.any()
}

fn settle(images: &mut MemoryDesc) {
    if images.is_any() {
        *images = images.channels_last();
    }
}

fn with_batch(images: &MemoryDesc, batch: usize) -> Result<MemoryDesc> {
    let layout = if images.is_row_major() { Layout::RowMajor } else { Layout::ChannelsLast };
    MemoryDesc::new(&[&[batch], &images.dims()[1..]].concat(), images.data_type(), layout)
}
