//! Convolution as a matrix product whose rows are the result's positions and whose columns are
//! its channels.

use super::gather::{Image, Position, WindowWalk, dense_strides, position_of, source_positions};
use super::patch::{FEW_CHANNELS, Patches};
use super::phase::{self, Phase, Run};
use super::short_sums::{self, Lines, MAX_SPAN, MAX_TERMS, MIN_SPAN};
use super::{Problem, channels_last, streamed_values};
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, Destination, Factors, Operands, Pairing, PanelAxes, Panels,
    ROWS, Shape, TileRows, WordLayout, Words, ZeroPoints, multiply_block, panel_width,
};
use crate::memory::LINE_VALUES;
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use crate::{Isa, MemoryDesc};
use oxidnn_simd::dispatch;
use std::ops::Range;

/// The values of the result that the phases fill in together, one after another, while they are in cache.
const PHASE_BLOCK: usize = 32 * 1024;
/// Groups with at most so many weights in all take turns on each block of rows, as phases do. Otherwise
/// each would make a pass over memory for its few channels.
const INTERLEAVED_WEIGHTS: usize = 48 * 1024;
/// The values of the source and of the result that such a block has.
const GROUP_BLOCK: usize = 32 * 1024;
/// Products gain by prefetching from this size on, even where the hardware does well for other kernels.
const STREAMED_VALUES: usize = 1 << 21;
/// How many values the prefetching runs ahead: a few times what arrives during one miss.
const LEAD: usize = 2048;

struct Direct {
    /// Its source channels count words.
    problem: Problem,
    pairing: Pairing,
    phases: Vec<Phase>,
    blocking: Blocking,
    patches: Option<Patches>,
    /// For patches with padding: the same phase with a run for each tap, so that each can be left
    /// out. It serves infinite and NaN weights, which would make NaN of the patch's zeros.
    tap_by_tap: Option<Phase>,
    /// Whether the patches go to [`short_sums`].
    has_short_sums: bool,
    layout: WordLayout,
    /// Whether the source and the result are prefetched.
    streamed: bool,
    /// How many groups take turns on each block of rows.
    interleaved: usize,
}

/// The part of the result that one task computes.
struct Task {
    phase: usize,
    group: usize,
    row_block: usize,
    /// Within the group.
    columns: Range<usize>,
}

/// What one execution multiplies.
#[derive(Clone, Copy)]
struct Execution<'a> {
    words: &'a Words<'a>,
    /// [`Direct::tap_by_tap`], if these weights need it.
    tap_by_tap: Option<&'a Phase>,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let mut problem = problem.clone();
    if problem.epilogue.factors == Factors::Floats && problem.rounds_to_bf16(call) {
        let windows: usize =
            problem.window.iter().map(|axis| axis.kernel.div_ceil(axis.stride)).product();
        problem.epilogue.factors =
            Factors::in_bf16(&call.inputs[0], problem.dst_channels * windows);
    }
    let factors = problem.epilogue.factors;
    let splits = problem.groups == 1 || problem.src_channels.is_multiple_of(factors.per_word());
    decline_unless(splits, "a group's channels end within a word")?;
    problem.src_channels = problem.src_channels.div_ceil(factors.per_word());
    Direct::plan(&problem, call, factors.pairing())
}

/// A single position, as in squeeze-and-excite, would leave a tile waiting on its own two sums.
pub(super) fn plan_row(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let is_one_row = problem.batch == 1
        && problem.groups == 1
        && problem.src_size == [1; _]
        && problem.is_pointwise();
    decline_unless(is_one_row, "it has several positions, taps or groups")?;
    problem.epilogue.factors.floats_only()?;
    decline_unless(!problem.rounds_to_bf16(call), "it is rounded to bf16")?;
    let weights = packed_weights(problem, call, panel_width(call.isa, problem.dst_channels))?;
    let descs =
        [call.inputs[0].channels_last().f32(), weights, call.outputs[0].channels_last().f32()];
    Ok(problem.epilogue.choice_for_one_row(
        call,
        descs,
        [problem.src_channels, problem.dst_channels],
    ))
}

impl Direct {
    fn plan(problem: &Problem, call: &Call, pairing: Pairing) -> Result<Choice, Decline> {
        phase::check_size(problem)?;
        let problem = &problem.with_long_lines();
        let (given, factors) = (&call.inputs[0], problem.epilogue.factors);
        let plain_src =
            factors.per_word() == 1 && given.is_row_major() && !given.is_channels_last();
        let line = problem.window[2];
        let lines_merge = problem.groups == 1 && !problem.transposed && line.dilation == 1;

        let short_runs = line.kernel > 1 && problem.src_channels < FEW_CHANNELS;
        let patched = (lines_merge && (plain_src || short_runs))
            .then(|| Direct::new(problem, call, pairing, true))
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
                direct.tap_by_tap = (problem.is_padded() && !factors.are_bytes())
                    .then(|| Phase::all(problem, false).remove(0));
                direct.has_short_sums = short_sums::suits(problem, plain_src);
                Some(direct)
            });
        let direct = patched.unwrap_or_else(|| {
            Direct::new(problem, call, pairing, lines_merge && line.pad_begin + line.pad_end == 0)
        });

        let src = if plain_src && direct.patches.is_some() {
            given.f32()
        } else {
            factors.left(given, &channels_last(given.rank()))?
        };
        let descs = [
            src,
            packed_weights(problem, call, direct.blocking.panel_width)?,
            call.outputs[0].channels_last().f32(),
        ];
        let shared_scratch = direct.layout.scratch(&problem.epilogue, &descs[0], &descs[1]);
        let thread_scratch = direct.sums_len()
            + direct.patches.map_or(0, |patches| patches.max_len.next_multiple_of(LINE_VALUES));
        Ok(problem
            .epilogue
            .choice(direct, call, descs)
            .thread_scratch(thread_scratch)
            .shared_scratch(shared_scratch))
    }

    fn new(problem: &Problem, call: &Call, pairing: Pairing, whole_lines: bool) -> Direct {
        let phases = Phase::all(problem, whole_lines);
        let (groups, columns) = (problem.groups, problem.dst_channels);
        let values = call.inputs[0].element_count() + call.outputs[0].element_count();
        let (rows, weights) =
            (problem.batch * phases[0].positions(), call.inputs[1].element_count());
        let interleaved = if weights <= INTERLEAVED_WEIGHTS { groups } else { 1 };
        let shape = Shape {
            count: groups * phases.len(),
            copies: false,
            block_rows: if interleaved > 1 {
                (GROUP_BLOCK / values.div_ceil(rows.max(1)).max(1)).max(8 * ROWS)
            } else if phases.len() > 1 {
                (PHASE_BLOCK / (phases.len() * columns)).max(8 * ROWS)
            } else {
                usize::MAX
            },
            rows,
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
        let blocking = Blocking::for_pairing(call.isa, call.threads, shape, pairing);
        let layout = WordLayout { terms: call.inputs[0].dims()[1], ..WordLayout::default() };
        let streamed = values > streamed_values(call.isa).min(STREAMED_VALUES)
            && !problem.epilogue.factors.are_bytes()
            && groups * blocking.column_blocks == interleaved
            && shape.stretch == shape.depth;
        Direct {
            problem: problem.clone(),
            pairing,
            phases,
            blocking,
            patches: None,
            tap_by_tap: None,
            has_short_sums: false,
            layout,
            streamed,
            interleaved,
        }
    }

    fn sums_len(&self) -> usize {
        let rows = self.patches.map_or(self.blocking.max_rows(), |patches| patches.max_rows);
        let sums_wait = self.tap_by_tap.as_ref().is_some_and(|phase| phase.stretches.len() > 1);
        let waiting = if sums_wait { (1 + rows) * self.blocking.max_columns() } else { 0 };
        let spans = if self.has_short_sums { MAX_SPAN * self.blocking.max_columns() } else { 0 };
        self.blocking.scratch(rows).max(waiting).max(spans)
    }

    /// The phases of a block are consecutive tasks, because their positions interleave.
    fn task(&self, task: usize) -> Task {
        let (mut block, groups) = (task / self.phases.len(), self.interleaved);
        block = block % groups * self.blocking.row_blocks * self.blocking.column_blocks
            + block / groups;
        let BlockIndex { product: group, row_block, column_block } = self.blocking.task(block);
        let columns = self.blocking.columns(column_block);
        Task { phase: task % self.phases.len(), group, row_block, columns }
    }

    /// The part of a tensor of `len` values to prefetch during some rows of a phase: as much as
    /// they use, from `lead` values further on. Phases and groups share out what the next block will use.
    fn part_ahead(
        &self,
        len: usize,
        [phase, group]: [usize; 2],
        rows: &Range<usize>,
        lead: usize,
    ) -> Range<usize> {
        if !self.streamed {
            return 0..0;
        }
        let turn = group % self.interleaved * self.phases.len() + phase;
        let (turns, per_row) = (
            self.interleaved * self.phases.len(),
            len as f64 / (self.problem.batch * self.phases[phase].positions()) as f64,
        );
        let (start, used) =
            ((rows.start as f64 * per_row) as usize, (rows.len() as f64 * per_row) as usize);
        let start = start + lead + if turns > 1 { used + turn * used / turns } else { 0 };
        start..start + used / turns
    }

    /// The words of one position of the source.
    fn position_len(&self) -> usize {
        self.problem.groups * self.problem.src_channels
    }

    fn step_stride(&self) -> usize {
        self.blocking.panel_width / if self.pairing == Pairing::Rounded { 2 } else { 1 }
    }

    fn panel_stride(&self) -> usize {
        self.problem.taps() * self.problem.src_channels * self.step_stride()
    }

    fn weights_offset(&self, group: usize, column: usize) -> usize {
        let Blocking { shape, panel_width, .. } = self.blocking;
        (group * shape.columns.div_ceil(panel_width) + column / panel_width) * self.panel_stride()
    }

    fn run_task(
        &self,
        isa: Isa,
        task: usize,
        Execution { words, tap_by_tap }: Execution<'_>,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let (problem, src, weights) = (&self.problem, words.src, words.weights);
        let zero_points = words.zero_points.as_ref();
        let Task { phase: phase_index, group, row_block, columns } = self.task(task);
        let phase = tap_by_tap.unwrap_or(&self.phases[phase_index]);
        let rows = match self.patches {
            Some(patches) => patches.rows(row_block),
            None => self.blocking.rows(problem.batch * phase.positions(), row_block),
        };
        if rows.is_empty() {
            return;
        }
        let padding = zero_points.and_then(ZeroPoints::row);
        let (sums, patch) = scratch.split_at_mut(
            scratch.len() - self.patches.map_or(0, |own| own.max_len.next_multiple_of(LINE_VALUES)),
        );
        if tap_by_tap.is_none()
            && self.has_short_sums
            && rows.len().min(problem.dst_size[2]) >= MIN_SPAN
        {
            // SAFETY: tasks differ in their rows or channels, and each runs once.
            return unsafe {
                self.run_short_sums(isa, (rows, columns), words, destination, [sums, patch])
            };
        }
        let first = position_of(phase, rows.start);
        let is_light = words.is_light(isa, || {
            let positions =
                source_positions(problem, phase, [first, position_of(phase, rows.end - 1)]);
            positions.start * self.position_len()..positions.end * self.position_len()
        });
        let image = match self.patches {
            Some(patches) => patches.copy(
                isa,
                problem,
                phase,
                [first, position_of(phase, rows.end - 1)],
                (src, padding.map_or(0.0, |row| row[0])),
                patch,
            ),
            None => {
                Image::of_source(problem, &src[group * problem.src_channels..], self.position_len())
            }
        };

        let image =
            if tap_by_tap.is_some() { image.without_padding(problem.src_size) } else { image };

        let next_task = (task + 1 < self.blocking.tasks()).then(|| self.task(task + 1));
        let next_offset = next_task.map(|next| self.weights_offset(next.group, next.columns.start));
        let dst_strides = dense_strides(problem.dst_size, problem.groups * problem.dst_channels);
        let src_strides = dense_strides(problem.src_size, self.position_len());
        let window_span: usize = phase
            .axes
            .iter()
            .zip(&src_strides[1..])
            .map(|(axis, stride)| axis.reach.saturating_mul(*stride).min(src.len()))
            .sum();
        let src_ahead = self.part_ahead(src.len(), [phase_index, group], &rows, LEAD + window_span);
        let dst_ahead =
            self.part_ahead(problem.batch * dst_strides[0], [phase_index, group], &rows, LEAD);
        for part in self.blocking.column_parts(columns.clone(), is_light) {
            let offset = self.weights_offset(group, part.start);
            let next_offset = if part.end < columns.end {
                Some(self.weights_offset(group, part.end))
            } else {
                next_offset
            };
            let channels =
                group * problem.dst_channels + part.start..group * problem.dst_channels + part.end;
            let ahead = match next_offset {
                _ if !src_ahead.is_empty() => Ahead::range(src.as_ptr(), src_ahead.clone()),
                Some(next) if next != offset || phase.stretches.len() > 1 => {
                    Ahead::Panels(weights[next..].as_ptr())
                }
                _ => Ahead::Nothing,
            };
            let ahead = [ahead, destination.ahead(dst_ahead.clone())];
            let mut operands = BlockOperands {
                gather: WindowWalk::new(phase, image, dst_strides, channels.start, padding),
                zero_points,
                is_light,
                first,
                stretches: &phase.stretches,
                runs: &[],
                panels: Panels {
                    start: weights[offset..].as_ptr(),
                    step_stride: self.step_stride(),
                    panel_stride: self.panel_stride(),
                    ahead,
                },
            };
            let block = Block {
                pairing: self.pairing,
                rows: rows.len(),
                columns: channels,
                panel_width: self.blocking.panel_width,
                stretches: phase.stretches.len(),
            };
            // SAFETY: tasks differ in their phase, rows or channels, and each runs once.
            unsafe { multiply_block(isa, &block, &mut operands, destination, sums) };
        }
    }

    /// # Safety
    /// Nothing else may access those rows and columns of the result.
    unsafe fn run_short_sums(
        &self,
        isa: Isa,
        (rows, channels): (Range<usize>, Range<usize>),
        words: &Words<'_>,
        destination: &Destination<'_>,
        [sums, patch]: [&mut [f32]; 2],
    ) {
        let (problem, phase) = (&self.problem, &self.phases[0]);
        let patches = self.patches.expect("short sums have them");
        let ends = [rows.start, rows.end - 1].map(|row| position_of(phase, row));
        let (image, channel_stride) =
            patches.copy_as_it_lies(isa, problem, phase, ends, words.src, patch);
        let room = &mut [0; MAX_TERMS];
        let positions = rows.len().min(problem.dst_size[2]);
        let panels = Panels {
            start: words.weights[self.weights_offset(0, channels.start)..].as_ptr(),
            step_stride: self.step_stride(),
            panel_stride: self.panel_stride(),
            ahead: [Ahead::Nothing; 2],
        };
        let lines = Lines {
            count: rows.len() / positions,
            positions,
            values: image.values,
            line_stride: problem.window[1].stride * image.strides[2],
            window_stride: problem.window[2].stride * image.strides[3],
            offsets: short_sums::offsets(problem, (&image, channel_stride), room),
            panels,
            panel_width: self.blocking.panel_width,
            dst_start: rows.start * problem.dst_channels + channels.start,
            dst_stride: problem.dst_channels,
            fetches_dst: self.streamed,
            channels,
        };
        // SAFETY: the packed weights hold every step in whole panels, and the caller's promise is passed on.
        unsafe { lines.compute(isa, destination, sums) };
    }
}

/// `[group][panel][tap][source channel][column]`.
fn packed_weights(
    problem: &Problem,
    call: &Call,
    panel_width: usize,
) -> Result<MemoryDesc, Decline> {
    let (weights, src_rank) = (&call.inputs[1], call.inputs[0].rank());
    let [from, to] = problem.channel_axes(weights.rank(), src_rank);
    let order = problem.order_of_taps(weights.rank(), src_rank);
    problem.epilogue.factors.packed(
        weights,
        &order,
        PanelAxes { column_axis: to, panel_width, term_axis: from },
    )
}

fn steps(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.steps).sum()
}

impl Kernel for Direct {
    fn run(&self, mut args: Args<'_>) {
        let (isa, words) = (args.isa, self.layout.words(&self.problem.epilogue, &mut args));
        let words @ Words { weights, .. } = match &words {
            Ok(words) => words,
            Err(error) => return args.fail(error.clone()),
        };
        // A word of `bf16`s has two exponents.
        let exponents = [
            0x7F80_0000,
            if matches!(self.pairing, Pairing::Bf16 | Pairing::Rounded) {
                0x7F80
            } else {
                0x7F80_0000
            },
        ];
        let is_special = |word: &f32| {
            exponents.iter().fold(false, |any, &bits| any | (word.to_bits() & bits == bits))
        };
        let tap_by_tap = self.tap_by_tap.as_ref().filter(|_| {
            dispatch!(isa, |_simd| weights.iter().fold(false, |any, word| any | is_special(word)))
        });
        let execution = Execution { words, tap_by_tap };
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(self.blocking.tasks(), |task, scratch| {
            self.run_task(isa, task, execution, &destination, scratch)
        });
    }
}

struct BlockOperands<'a> {
    gather: WindowWalk<'a>,
    zero_points: Option<&'a ZeroPoints<'a>>,
    is_light: bool,
    first: Position,
    stretches: &'a [Vec<Run>],
    runs: &'a [Run],
    /// Of the whole sum, with what to prefetch during its last stretch.
    panels: Panels,
}

// SAFETY: `WindowWalk` points only at positions within the image, or at `ZEROS`, which is as long as any
// run and any block's width. A run stays within its position's channels or, where lines merge, within
// a line that has no padding. The packed weights hold every step of every tap in whole panels.
unsafe impl Operands for BlockOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        self.gather.move_to(self.first);
        self.runs = &self.stretches[stretch];
        let Panels { start, step_stride, ahead, .. } = self.panels;
        let ahead = match self.stretches.get(stretch + 1) {
            Some(next) if next[0].steps > 1 => [
                Ahead::Panels(start.wrapping_add(next[0].first_step * step_stride)),
                Ahead::Nothing,
            ],
            _ => ahead,
        };
        (Panels { ahead, ..self.panels }, steps(self.runs))
    }

    #[inline]
    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        self.gather.next_tiles(self.runs, count, most, tile);
    }

    fn zero_points(&self) -> Option<&ZeroPoints<'_>> {
        self.zero_points
    }

    fn is_light(&self) -> bool {
        self.is_light
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().map(|run| run.first_step..run.first_step + run.steps)
    }
}
