//! Layers from planes to planes, as a network in NCHW has them. Nothing is transposed.

mod depthwise;
mod panels;
mod patch;
mod pointwise;
mod pointwise_gradient;
#[cfg(test)]
mod tests;
mod upcoming;

use super::Problem;
use super::gradient_problems::WeightProblem;
use crate::plan::{Call, Choice, Decline, decline_unless};
use crate::{DataType, MemoryDesc};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    check_planes([&call.inputs[0], &call.outputs[0]])?;
    decline_unless(problem.epilogue.only_stores(), "planes take no bias or post-op")?;
    if problem.is_depthwise() {
        depthwise::plan(problem, call)
    } else {
        pointwise::plan(problem, call)
    }
}

pub(super) fn plan_weight_gradient(
    problem: &WeightProblem,
    call: &Call,
) -> Result<Choice, Decline> {
    check_planes([&call.inputs[0], &call.inputs[1]])?;
    if problem.conv.is_depthwise() {
        depthwise::plan_weight_gradient(problem, call)
    } else {
        pointwise_gradient::plan(problem, call)
    }
}

fn check_planes(tensors: [&MemoryDesc; 2]) -> Result<(), Decline> {
    let are_planes = |own: &MemoryDesc| {
        own.data_type() == DataType::F32 && own.is_row_major() && !own.is_channels_last()
    };
    decline_unless(tensors.into_iter().all(are_planes), "its tensors are not planes of f32")
}
