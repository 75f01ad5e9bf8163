//! Convolution as a matrix product whose rows are the result's positions and whose columns are
//! its channels.

use super::Problem;
use super::gather::{Gather, Image, Position, dense_strides, position_of};
use super::patch::Patches;
use super::phase::{self, Phase, Run};
use crate::gemm::{
    Block, Blocking, Destination, Operands, Panels, Product, ROWS, Shape, TileRows, even_part,
    multiply_block,
};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline, Inputs, Kernel, decline_unless};
use crate::{DataType, Isa, MemoryDesc};
use oxidnn_simd::MAX_LANES;
use std::ops::Range;

/// With fewer channels, one tap is too short a run for the microkernel.
const FEW_CHANNELS: usize = 16;

struct Direct {
    problem: Problem,
    product: Product,
    phases: Vec<Phase>,
    blocking: Blocking,
    patches: Option<Patches>,
    /// A depthwise tile reads whole vectors, which with ragged channels would pass the source's end.
    overreads: bool,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    Direct::plan(problem, call, Product::Matrix)
}

pub(super) fn plan_depthwise(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    decline_unless(problem.is_depthwise(), "it is not depthwise")?;
    Direct::plan(problem, call, Product::PerColumn)
}

impl Direct {
    fn plan(problem: &Problem, call: &Call, product: Product) -> Result<Choice, Decline> {
        phase::check_size(problem)?;
        let given = &call.inputs[0];
        let plain_src = given.is_row_major() && !given.is_channels_last();
        let line = problem.window[2];
        let lines_merge = problem.groups == 1 && !problem.transposed && line.dilation == 1;

        let short_runs = line.kernel > 1 && problem.src_channels < FEW_CHANNELS;
        let patched = (lines_merge && (plain_src || short_runs))
            .then(|| Direct::new(problem, call, product, true))
            .and_then(|mut direct| {
                // Each block of columns would copy the patch again.
                let pays = direct.blocking.column_blocks == 1 || short_runs;
                let patches = Patches::new(
                    problem,
                    &direct.phases[0],
                    direct.blocking.max_rows(),
                    !plain_src,
                )
                .filter(|_| pays)?;
                (direct.blocking.row_blocks, direct.patches) = (patches.count, Some(patches));
                Some(direct)
            });
        let direct = patched.unwrap_or_else(|| {
            Direct::new(problem, call, product, lines_merge && line.pad_begin + line.pad_end == 0)
        });

        let src = if plain_src && direct.patches.is_some() {
            given.f32()
        } else {
            given.channels_last().f32()
        };
        let descs = [
            src,
            direct.packed_weights(&call.inputs[1], given.rank())?,
            call.outputs[0].channels_last().f32(),
        ];
        let thread_scratch =
            direct.sums_len() + direct.patches.map_or(0, |patches| patches.max_len);
        let shared_scratch = if direct.overreads { given.element_count() + MAX_LANES } else { 0 };
        Ok(problem
            .epilogue
            .choice(direct, call, descs)
            .thread_scratch(thread_scratch)
            .shared_scratch(shared_scratch))
    }

    fn new(problem: &Problem, call: &Call, product: Product, whole_lines: bool) -> Direct {
        let phases = Phase::all(problem, whole_lines);
        let (groups, columns) = if product == Product::Matrix {
            (problem.groups, problem.dst_channels)
        } else {
            (1, problem.groups)
        };
        let shape = Shape {
            count: groups * phases.len(),
            rows: problem.batch * phases[0].positions(),
            columns,
            depth: phases
                .iter()
                .map(|phase| phase.stretches.iter().map(|runs| steps(runs)).sum())
                .fold(0, usize::max),
            stretch: phases
                .iter()
                .flat_map(|phase| &phase.stretches)
                .map(|runs| steps(runs))
                .fold(0, usize::max),
        };
        let overreads = product == Product::PerColumn && !columns.is_multiple_of(call.isa.lanes());
        Direct {
            problem: problem.clone(),
            product,
            phases,
            blocking: Blocking::new(call.isa, call.threads, shape),
            patches: None,
            overreads,
        }
    }

    /// `[group][panel][tap][source channel][column]`, where a depthwise panel's columns are groups.
    fn packed_weights(&self, weights: &MemoryDesc, src_rank: usize) -> Result<MemoryDesc, Decline> {
        let first = weights.rank() - src_rank;
        let (from, to) =
            if self.problem.transposed { (first, first + 1) } else { (first + 1, first) };
        let order: Dims =
            (0..first).chain([to]).chain(first + 2..weights.rank()).chain([from]).collect();
        let block =
            (if self.product == Product::Matrix { to } else { 0 }, self.blocking.panel_width);
        MemoryDesc::blocked(weights.dims(), DataType::F32, &order, &[block])
            .map_err(|_| "the weights are too large to pack")
    }

    fn sums_len(&self) -> usize {
        self.blocking
            .scratch(self.patches.map_or(self.blocking.max_rows(), |patches| patches.max_rows))
    }

    /// A task's phase, group, block of rows, and columns within the group.
    fn task(&self, task: usize) -> (&Phase, usize, usize, Range<usize>) {
        let [product, row_block, column_block] = self.blocking.task(task);
        (
            &self.phases[product % self.phases.len()],
            product / self.phases.len(),
            row_block,
            self.blocking.columns(column_block),
        )
    }

    fn panel_stride(&self) -> usize {
        self.problem.taps() * self.problem.src_channels * self.blocking.panel_width
    }

    fn weights_offset(&self, group: usize, column: usize) -> usize {
        let Blocking { shape, panel_width, .. } = self.blocking;
        (group * shape.columns.div_ceil(panel_width) + column / panel_width) * self.panel_stride()
    }

    fn run_task(
        &self,
        isa: Isa,
        task: usize,
        src: &[f32],
        inputs: Inputs<'_>,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let problem = &self.problem;
        let (phase, group, row_block, columns) = self.task(task);
        let rows = match self.patches {
            Some(patches) => patches.rows(row_block),
            None => even_part(
                problem.batch * phase.positions(),
                ROWS,
                self.blocking.row_blocks,
                row_block,
            ),
        };
        if rows.is_empty() {
            return;
        }
        let (sums, patch) = scratch.split_at_mut(self.sums_len());
        let first = position_of(phase, rows.start);
        let image = match self.patches {
            Some(patches) => patches.copy(
                isa,
                problem,
                phase,
                [first, position_of(phase, rows.end - 1)],
                src,
                patch,
            ),
            None if self.product == Product::Matrix => {
                Image::of_source(problem, &src[group * problem.src_channels..])
            }
            None => Image::of_source(problem, &src[columns.start..]),
        };

        let (weights, offset) = (inputs.get::<f32>(1), self.weights_offset(group, columns.start));
        let next_task = (task + 1 < self.blocking.tasks()).then(|| self.task(task + 1));
        let next_offset =
            next_task.map(|(_, group, _, columns)| self.weights_offset(group, columns.start));
        let channels = group * problem.dst_channels + columns.start
            ..group * problem.dst_channels + columns.end;
        let dst_strides = dense_strides(problem.dst_size, problem.groups * problem.dst_channels);
        let mut operands = BlockOperands {
            gather: Gather::new(phase, image, dst_strides, channels.start),
            first,
            stretches: &phase.stretches,
            runs: &[],
            panels: Panels {
                start: weights[offset..].as_ptr(),
                step_stride: self.blocking.panel_width,
                panel_stride: self.panel_stride(),
                next: next_offset
                    .filter(|&next| next != offset || phase.stretches.len() > 1)
                    .map(|next| weights[next..].as_ptr()),
            },
        };
        let block = Block {
            product: self.product,
            rows: rows.len(),
            columns: channels,
            panel_width: self.blocking.panel_width,
            stretches: phase.stretches.len(),
        };
        // SAFETY: tasks differ in their phase, rows or channels, and each runs once.
        unsafe { multiply_block(isa, &block, &mut operands, destination, sums) };
    }
}

fn steps(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.steps).sum()
}

impl Kernel for Direct {
    fn run(&self, mut args: Args<'_>) {
        let (isa, inputs, mut src) = (args.isa, args.inputs, args.input::<f32>(0));
        if self.overreads {
            let longer = std::mem::take(&mut args.scratch);
            longer[..src.len()].copy_from_slice(src);
            src = longer;
        }
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(self.blocking.tasks(), |task, scratch| {
            self.run_task(isa, task, src, inputs, &destination, scratch)
        });
    }
}

struct BlockOperands<'a> {
    gather: Gather<'a>,
    first: Position,
    stretches: &'a [Vec<Run>],
    runs: &'a [Run],
    /// Of the whole sum, with `next` pointing at those of the next task.
    panels: Panels,
}

// SAFETY: `Gather` points only at positions within the image, or at `ZEROS`, which is as long as any
// run and any block's width. A run stays within its position's channels or, where lines merge, within
// a line that has no padding. The packed weights hold every step of every tap in whole panels.
unsafe impl Operands for BlockOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        self.gather.move_to(self.first);
        self.runs = &self.stretches[stretch];
        let Panels { start, step_stride, next, .. } = self.panels;
        let next_stretch = self
            .stretches
            .get(stretch + 1)
            .map(|runs| start.wrapping_add(runs[0].first_step * step_stride));
        (Panels { next: next_stretch.or(next), ..self.panels }, steps(self.runs))
    }

    #[inline]
    fn next_tile(&mut self, count: usize, tile: &mut TileRows) {
        self.gather.next_tile(self.runs, count, tile);
    }
}
