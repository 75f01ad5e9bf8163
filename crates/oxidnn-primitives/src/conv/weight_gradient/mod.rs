//! The weight gradient: for each filter tap, a sum over all positions of the result's gradient times
//! the source.
//!
//! Where the weights are too few to occupy many threads, the positions are cut into parts, whose
//! sums are added afterwards. The parts depend on the problem alone, and so the result's bits do.

mod patched;
mod product;
mod repair;
mod windows;

pub(super) use patched::plan as plan_patched;
pub(super) use product::plan;
pub(super) use repair::Repair;

use super::gradient_problems::WeightProblem;
use super::phase::{self, Phase};
use crate::cpu::Workers;
use crate::gemm::{ROWS, even_part};
use crate::memory::Float;
use crate::plan::{Args, Call, Choice, Decline};
use crate::reduction::Reducer;
use crate::{DataType, Isa, Layout, MemoryDesc, ReduceOp, Request};
use std::ops::Range;

/// Enough tasks for a large machine.
const WANTED_TASKS: usize = 64;
/// About as many weights as one task computes.
const TASK_WEIGHTS: usize = 24 * 1024;

/// One execution's operands, both channels-last.
#[derive(Clone, Copy)]
pub(super) struct Tensors<'a, T = f32> {
    pub(super) isa: Isa,
    pub(super) src: &'a [T],
    pub(super) diff_dst: &'a [T],
}

/// What the direct kernels know of the sum.
struct Positions {
    problem: WeightProblem,
    phase: Phase,
    count: usize,
    parts: Parts,
}

impl Positions {
    /// A part has at least `min_part` positions, to repay the adding of its sums.
    fn new(problem: &WeightProblem, call: &Call, min_part: usize) -> Result<Self, Decline> {
        let problem = WeightProblem { conv: problem.conv.with_long_lines(), ..*problem };
        let conv = &problem.conv;
        phase::check_size(conv)?;
        let count = conv.batch * conv.dst_size.iter().product::<usize>();
        let parts = Parts::new(call, count / min_part);
        Ok(Positions { phase: Phase::all(conv, false).remove(0), problem, count, parts })
    }

    fn part(&self, index: usize) -> Range<usize> {
        even_part(self.count, ROWS, self.parts.count, index)
    }
}

/// The parts of the sum.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub(super) count: usize,
}

impl Parts {
    pub(super) fn new(call: &Call, most: usize) -> Self {
        let tasks = call.outputs[0].element_count().div_ceil(TASK_WEIGHTS);
        // An odd number of equal tasks would leave a thread idle.
        Parts { count: 1 << WANTED_TASKS.div_ceil(tasks).min(most).max(1).ilog2() }
    }

    /// The choice of a kernel that writes the sums of each part, one part after another and each
    /// as `diff_weights` says.
    pub(super) fn choice<T: Float>(
        self,
        problem: &WeightProblem,
        call: &Call,
        diff_weights: MemoryDesc,
        sum_parts: impl Fn(Tensors<'_, T>, &mut Workers<'_>, &mut [f32]) + Send + Sync + 'static,
    ) -> Result<Choice, Decline> {
        let add = call.requests[0] == Request::Add;
        let parts =
            MemoryDesc::new(&[self.count, diff_weights.span()], DataType::F32, Layout::RowMajor)
                .map_err(|_| "the weights are too large")?;
        let reducer = (self.count > 1).then(|| Reducer::new(&parts, ReduceOp::Sum, &[0]));
        let (sums_len, scratch) = (
            parts.span(),
            reducer.as_ref().map_or(0, |reducer| parts.span() + reducer.scratch_len()),
        );
        let WeightProblem { src_input, diff_dst_input, .. } = *problem;

        let kernel = move |mut args: Args<'_>| {
            let tensors = Tensors {
                isa: args.isa,
                src: args.input(src_input),
                diff_dst: args.input(diff_dst_input),
            };
            let (diff_weights, add) = (args.output(0), args.request(0) == Request::Add);
            let Some(reducer) = &reducer else {
                return sum_parts(tensors, &mut args.workers, diff_weights);
            };
            let (sums, scratch) = args.scratch.split_at_mut(sums_len);
            sum_parts(tensors, &mut args.workers, sums);
            reducer.run::<f32>(args.isa, &mut args.workers, sums, diff_weights, scratch, add);
        };
        let inputs =
            call.inputs.iter().map(|input| input.channels_last().with_type(T::TYPE)).collect();
        let choice = Choice::new(kernel, inputs, vec![diff_weights]).shared_scratch(scratch);
        Ok(if add && self.count > 1 { choice.honours_request(0) } else { choice })
    }
}
