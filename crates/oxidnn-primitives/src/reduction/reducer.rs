//! A reduction as a series of stages, each of which shortens one run of axes.
//!
//! A stage cuts its lines into chunks and leaves one value of each. Long lines so become a tree of
//! short sums, which keeps them accurate and gives every thread work however few the results are.
//! The tree depends on the problem alone.

use super::ReduceOp;
use super::fold::{COLUMNS, Closing, Fold, Stage};
use super::typed;
use crate::cpu::Workers;
use crate::elementwise::typed::Number;
use crate::lines::Lines;
use crate::memory::Float;
use crate::{DataType, Isa, MemoryDesc};
use bytemuck::cast_slice_mut;
use oxidnn_simd::dispatch;

/// Neighbours in memory that are all reduced or all kept, taken as one axis.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    reduced: bool,
}

/// The runs of a dense tensor, outermost first.
fn runs(desc: &MemoryDesc, axes: &[usize]) -> Vec<Run> {
    let run = |axis: usize| Run { len: desc.dims()[axis], reduced: axes.contains(&axis) };
    merge(desc.axis_order().into_iter().map(run).collect())
}

fn merge(mut runs: Vec<Run>) -> Vec<Run> {
    runs.retain(|run| run.len > 1);
    let join = |alike: &[Run]| Run { len: alike.iter().map(|run| run.len).product(), ..alike[0] };
    runs.chunk_by(|a, b| a.reduced == b.reduced).map(join).collect()
}

/// Takes several short rows of a long line as one, which fills the lanes and makes long runs for
/// the hardware's prefetcher. A later stage joins them.
fn widened(lines: Lines) -> Lines {
    let wanted = if lines.inner == 1 { 1 } else { (COLUMNS / lines.inner).min(lines.len / 64) };
    let rows = 1 << wanted.max(1).ilog2().min(lines.len.trailing_zeros());
    Lines { len: lines.len / rows, inner: lines.inner * rows, ..lines }
}

fn run_stage<T: Float>(
    stage: &Stage,
    isa: Isa,
    workers: &mut Workers<'_>,
    src: &[T],
    dst: &mut [f32],
    add: bool,
) {
    let per_task = stage.results_per_task();
    workers.for_each_chunk(&mut dst[..stage.results()], per_task, |task, dst, _| {
        dispatch!(isa, |simd| stage.run(simd, src, task * per_task, dst, add));
    });
}

/// A planned reduction, which other kernels can run as a step of their own.
pub(crate) struct Reducer {
    stages: Vec<Stage>,
}

impl Reducer {
    /// Plans to reduce the `axes` of `src`, which is dense, unblocked and not empty. The results
    /// are dense too, with the other axes in the order that they have in `src`.
    pub(crate) fn new(src: &MemoryDesc, op: ReduceOp, axes: &[usize]) -> Self {
        debug_assert!(*src == src.compact() && !src.is_empty());
        let (mut runs, mut fold, mut stages) = (runs(src, axes), Fold::of(op), Vec::new());
        // The longest run goes first, because that leaves the least for the next stage.
        while let Some(longest) = (0..runs.len())
            .filter(|&index| runs[index].reduced)
            .max_by_key(|&index| runs[index].len)
        {
            let lens: Vec<usize> = runs.iter().map(|run| run.len).collect();
            let lines = Lines::new(&lens, longest..longest + 1);
            let stage = Stage::new(widened(lines), fold);
            runs[longest].len = stage.results() / lines.count();
            (runs, fold) = (merge(runs), fold.of_parts());
            stages.push(stage);
        }
        let mut last = stages
            .pop()
            .unwrap_or_else(|| Stage::new(Lines::new(&[src.element_count()], 0..0), fold));
        last.closing = match op {
            ReduceOp::Mean => Closing::Divide(src.element_count() / last.results()),
            ReduceOp::L2 => Closing::SquareRoot,
            _ => Closing::Nothing,
        };
        stages.push(last);
        Reducer { stages }
    }

    /// The partial results that a run keeps in shared scratch.
    pub(crate) fn scratch_len(&self) -> usize {
        self.stages.iter().rev().skip(1).map(Stage::results).sum()
    }

    /// Writes the results to the start of `dst`, or with `add` adds them to it.
    pub(crate) fn run<T: Float>(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        src: &[T],
        dst: &mut [f32],
        scratch: &mut [f32],
        add: bool,
    ) {
        let mut run =
            |stage: &Stage, before: Option<&[f32]>, dst: &mut [f32], add: bool| match before {
                Some(parts) => run_stage(stage, isa, workers, parts, dst, add),
                None => run_stage(stage, isa, workers, src, dst, add),
            };
        let (last, parts) =
            self.run_earlier(scratch, |stage, before, parts| run(stage, before, parts, false));
        run(last, parts, dst, add);
    }

    /// As [`Reducer::run`], for a source and results of the type `stored`, with arithmetic in `N`.
    pub(super) fn run_typed<N: Number>(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        (stored, src): (DataType, &[u8]),
        dst: &mut [u8],
        scratch: &mut [N],
    ) {
        let mut run_stage = |stage: &Stage, before: Option<&[N]>, to: DataType, dst: &mut [u8]| {
            let src = before.map_or((stored, src), |parts| (N::TYPE, bytemuck::cast_slice(parts)));
            let per_task = stage.results_per_task();
            workers.for_each_chunk(dst, per_task * to.size(), |task, dst, scratch| {
                typed::run::<N>(stage, isa, src, task * per_task, (to, dst), scratch);
            });
        };
        let (last, parts) = self.run_earlier(scratch, |stage, before, parts| {
            run_stage(stage, before, N::TYPE, cast_slice_mut(parts));
        });
        run_stage(last, parts, stored, dst);
    }

    /// Runs every stage but the last, each on the results of the one before, if there is one.
    /// Gives the last stage, and the results that it reads.
    fn run_earlier<'a, T>(
        &self,
        mut scratch: &'a mut [T],
        mut run_stage: impl FnMut(&Stage, Option<&[T]>, &mut [T]),
    ) -> (&Stage, Option<&'a [T]>) {
        let (last, earlier) = self.stages.split_last().expect("there is always a stage");
        let mut before = None;
        for stage in earlier {
            let (parts, rest) = scratch.split_at_mut(stage.results());
            run_stage(stage, before, parts);
            (before, scratch) = (Some(&*parts), rest);
        }
        (last, before)
    }
}
