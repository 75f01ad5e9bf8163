//! What the two passes share: stepping through the sequences on threads, and each step's products.
//!
//! A step has one phase, or two if a second product needs all the results of the first. Directions and
//! sequences do not depend on each other, so threads take whole ones where those are enough. Otherwise
//! they share out the columns of each phase, and wait for each other after it.

use super::{Cell, Problem, Recurrent, RecurrentInput};
use crate::copy::Matrix;
use crate::cpu::{Disjoint, Workers, carve};
use crate::gemm::{
    Ahead, Factors, MAX_PANEL_WIDTH, MIN_ROUNDED_DEPTH, Multiplier, PackedColumns, PanelAxes,
    ProductSize, ROWS, even_part, panel_width,
};
use crate::memory::LINE_VALUES;
use crate::plan::{Args, Call, Decline, Describe};
use crate::{Error, Isa, MemoryDesc, Result};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;

/// Gets a sequence, a run of its columns, and each gate's sums for those.
type OnSums<'a> = dyn FnMut(usize, Range<usize>, &mut [&mut [f32]; 5]) + 'a;

/// What is fetched during a part's products.
pub(super) struct Fetched<'a> {
    /// What the next step will use. The part takes its share.
    pub(super) upcoming: [Ahead; 2],
    /// It gets each sequence and run of columns, a little before they are finished.
    pub(super) units: &'a dyn Fn(usize, &Range<usize>),
}

/// The most sequences whose sums wait at a time.
const BLOCK_ROWS: usize = 8 * ROWS;
/// A block has whole panels, and at least this many columns if there are so many.
const BLOCK_COLUMNS: usize = MAX_PANEL_WIDTH;
/// One buffer of sums, with room for a block in panels of any width.
const SUMS_LEN: usize = BLOCK_ROWS * BLOCK_COLUMNS * 3 / 2;
/// With fewer multiplications in a step, waiting for other threads costs as much as they save.
const MIN_SHARED_STEP: usize = 1 << 17;
/// Up to so many weights stay in each core's second cache, so that threads may as well all read them.
const CACHED_WEIGHTS: usize = 1 << 16;
/// A table of up to so many values is near enough without being fetched.
const CACHED_TABLE: usize = 1 << 18;

/// Sets each value of a slice to an expression of itself and of its counterparts in other slices.
macro_rules! update {
    ($simd:expr, $dst:expr, [$own:pat_param $(, $name:ident = $values:expr)*] => $body:expr) => {{
        use $crate::elementwise::lanes::{Operand, map};
        map($simd, [Operand::Dst $(, Operand::Values($values))*], $dst, #[inline(always)] |[$own $(, $name)*]| $body)
    }};
}
pub(super) use update;

/// Calls `each` with the positions of each vector of `len` values.
#[inline(always)]
pub(super) fn for_each_vector<S: Simd>(len: usize, mut each: impl FnMut(Range<usize>)) {
    let mut at = 0;
    while len - at >= S::LANES {
        each(at..at + S::LANES);
        at += S::LANES;
    }
    if at < len {
        each(at..len);
    }
}

/// Asks for some units' values in each `hidden` of a row of `len`. A step uses runs so short and so far apart that
/// the hardware does not foresee them.
pub(super) fn prefetch_units(
    isa: Isa,
    table: *const f32,
    [row, len, hidden]: [usize; 3],
    units: &Range<usize>,
) {
    dispatch!(isa, |simd| for start in (row * len..(row + 1) * len).step_by(hidden) {
        for unit in (units.start..units.end).step_by(LINE_VALUES) {
            simd.prefetch(table.wrapping_add(start + unit));
        }
    });
}

/// A matrix for each direction and perhaps each gate, in panels.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    input: usize,
    per_direction: usize,
    columns: usize,
    panel_width: usize,
    panel_len: usize,
}

/// What one task does in one phase.
pub(super) struct Part {
    pub(super) direction: usize,
    pub(super) step: usize,
    pub(super) phase: usize,
    pub(super) sequences: Range<usize>,
    /// Which share of the columns it has, and of how many.
    share: [usize; 2],
}

impl Part {
    /// Its sequences' rows at some time, in a table for all times. Only one that the caches cannot hold is fetched.
    pub(super) fn rows_ahead(
        &self,
        problem: &Problem,
        time: usize,
        table: *const f32,
        row_len: usize,
    ) -> Ahead {
        let rows = problem.steps * problem.batch * problem.directions;
        if self.phase > 0 || rows * row_len <= CACHED_TABLE {
            return Ahead::Nothing;
        }
        let [first, end] =
            [self.sequences.start, self.sequences.end].map(|own| problem.row(time, own, 0));
        Ahead::range(table, first * row_len..end * row_len)
    }
}

/// Values for each sequence, in rows that different tasks use.
pub(super) struct Table<'a> {
    values: Disjoint<'a, f32>,
    row_len: usize,
}

impl<'a> Table<'a> {
    pub(super) fn new(values: &'a mut [f32], row_len: usize) -> Self {
        Table { values: Disjoint::new(values), row_len }
    }

    /// As [`prefetch_units`].
    pub(super) fn prefetch(&self, isa: Isa, [row, hidden]: [usize; 2], units: &Range<usize>) {
        prefetch_units(isa, self.values.pointer(0..0), [row, self.row_len, hidden], units);
    }

    /// As [`Part::rows_ahead`].
    pub(super) fn ahead(&self, problem: &Problem, part: &Part, time: usize) -> Ahead {
        part.rows_ahead(problem, time, self.values.pointer(0..0), self.row_len)
    }

    /// Some values of a row, from `start` on.
    ///
    /// # Safety
    /// Nothing else may access them.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller promises exclusive access")]
    pub(super) unsafe fn part(&self, row: usize, start: usize, len: usize) -> &mut [f32] {
        let start = row * self.row_len + start;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.values.slice(start..start + len) }
    }

    /// Whole rows, which are numbered from `first`.
    ///
    /// # Safety
    /// Nothing may write to them.
    #[inline(always)]
    pub(super) unsafe fn rows(&self, first: usize, rows: &Range<usize>) -> Matrix<'_> {
        let len = self.row_len;
        // SAFETY: the caller's promise is passed on.
        let values =
            unsafe { self.values.read((first + rows.start) * len..(first + rows.end) * len) };
        Matrix::by_rows(values, [rows.len(), len], len)
    }
}

/// How a pass is run.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    directions: usize,
    batch: usize,
    row_blocks: usize,
    /// With more than one, the threads work in step.
    column_blocks: usize,
    phases: usize,
    rounds: bool,
    multiplier_scratch: usize,
    weights: Packing,
    projection: Option<Packing>,
}

impl Schedule {
    /// Sets the layouts of the weights and of the projection among `inputs`. The backward pass
    /// multiplies by their `transposes`.
    pub(super) fn new(
        problem: &Problem,
        call: &Call,
        inputs: &mut [MemoryDesc],
        transposes: bool,
    ) -> Result<Schedule, Decline> {
        let Problem { batch, directions, gates, hidden, width, .. } = *problem;
        let rounds = call.allows_bf16() && hidden.min(width) >= MIN_ROUNDED_DEPTH;
        let tasks = call.threads.div_ceil(directions);
        let mut pack = |input: usize, per_direction: usize| {
            let (given, rank) = (&inputs[input], inputs[input].rank());
            let [outer, inner] =
                if transposes { [rank - 1, rank - 2] } else { [rank - 2, rank - 1] };
            let (columns, steps) = (given.dims()[outer], given.dims()[inner]);
            let (panel_width, order) = (
                shared_panel_width(call.isa, columns, tasks),
                Vec::from_iter((0..rank - 2).chain([outer, inner])),
            );
            let factors = if rounds { Factors::Rounded } else { Factors::Floats };
            inputs[input] = factors.packed(
                given,
                &order,
                PanelAxes { column_axis: outer, panel_width, term_axis: inner },
            )?;
            let panel_len = if rounds { steps.div_ceil(2) } else { steps } * panel_width;
            Ok::<_, Decline>(Packing { input, per_direction, columns, panel_width, panel_len })
        };
        let weights = pack(problem.weights, gates)?;
        let projection =
            problem.number(RecurrentInput::Projection).map(|input| pack(input, 1)).transpose()?;

        let count = gates * hidden * width;
        let has_rows_to_share = count <= CACHED_WEIGHTS && batch >= tasks * ROWS;
        let in_step = !has_rows_to_share && batch.saturating_mul(count) >= MIN_SHARED_STEP;
        let column_blocks =
            if in_step { tasks.min(hidden.div_ceil(weights.panel_width)) } else { 1 };
        Ok(Schedule {
            directions,
            batch,
            row_blocks: tasks.div_ceil(column_blocks).min(batch),
            column_blocks,
            phases: 1 + usize::from(
                projection.is_some() || problem.recurrence.cell == Cell::GruResetFirst,
            ),
            rounds,
            multiplier_scratch: Multiplier::scratch(
                rounds,
                ProductSize {
                    rows: BLOCK_ROWS,
                    columns: 2 * BLOCK_COLUMNS,
                    steps: hidden.max(width),
                },
            ),
            weights,
            projection,
        })
    }

    pub(super) fn thread_scratch(&self) -> usize {
        5 * SUMS_LEN + self.multiplier_scratch
    }

    pub(super) fn arithmetic(&self) -> &'static str {
        if self.rounds { "bf16" } else { "f32" }
    }

    /// The weights, and the projection or else the weights again.
    pub(super) fn matrices<'a>(&self, args: &Args<'a>) -> Result<[Weights<'a>; 2]> {
        let find = |packing: Packing| {
            let words = bytemuck::try_cast_slice(args.input::<u8>(packing.input));
            let words = words.map_err(|_| {
                Error::invalid(Recurrent::NAME, "packed weights should be aligned to 4 bytes")
            })?;
            Ok::<_, Error>(Weights { packing, words, isa: args.isa, rounds: self.rounds })
        };
        Ok([find(self.weights)?, find(self.projection.unwrap_or(self.weights))?])
    }

    /// Calls `task` for all parts of each phase of each step, once the earlier phases of its sequences are done.
    pub(super) fn run(
        &self,
        workers: &mut Workers<'_>,
        steps: usize,
        task: impl Fn(&Part, &mut [f32]) + Sync,
    ) {
        let Schedule { batch, row_blocks, column_blocks, phases, .. } = *self;
        let part = |index: usize, turn: usize| Part {
            direction: index / column_blocks / row_blocks,
            step: turn / phases,
            phase: turn % phases,
            sequences: even_part(batch, 1, row_blocks, index / column_blocks % row_blocks),
            share: [index % column_blocks, column_blocks],
        };
        let (tasks, turns) = (self.directions * row_blocks * column_blocks, 0..steps * phases);
        if column_blocks > 1 {
            workers.for_each_in_turns(turns.len(), tasks, |[turn, index], scratch| {
                task(&part(index, turn), scratch)
            });
        } else {
            workers.for_each(tasks, |index, scratch| {
                turns.clone().for_each(|turn| task(&part(index, turn), scratch))
            });
        }
    }
}

/// Tasks share whole panels. Those of three vectors are taken where they leave the busiest task much less to do.
fn shared_panel_width(isa: Isa, columns: usize, tasks: usize) -> usize {
    let (usual, three) = (panel_width(isa, columns), 3 * isa.lanes());
    let most = |width: usize| columns.div_ceil(width).div_ceil(tasks) * width;
    if usual > three && most(three) * 20 < most(usual) * 19 { three } else { usual }
}

/// Packed weights in one execution.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    packing: Packing,
    words: &'a [f32],
    isa: Isa,
    rounds: bool,
}

impl Weights<'_> {
    /// Multiplies a part's rows of `left(gate)` by each of these gates' weights. Calls `finish` with each
    /// sequence, a run of columns, and those sums by gate. The other buffers are spare.
    pub(super) fn multiply<'l>(
        &self,
        part: &Part,
        gates: Range<usize>,
        left: &dyn Fn(usize, &Range<usize>) -> Matrix<'l>,
        Fetched { upcoming, units }: Fetched<'_>,
        mut scratch: &mut [f32],
        finish: &mut OnSums<'_>,
    ) {
        let Packing { per_direction, columns, panel_width, panel_len, .. } = self.packing;
        let mut sums = carve(&mut scratch, [SUMS_LEN; 5]);
        let mut multiplier = Multiplier { isa: self.isa, rounds: self.rounds, scratch };
        let own = even_part(columns, panel_width, part.share[1], part.share[0]);
        let block_len = BLOCK_COLUMNS.next_multiple_of(panel_width);
        let (blocks, row_blocks) =
            (own.len().div_ceil(block_len), part.sequences.len().div_ceil(BLOCK_ROWS));
        // Each step begins with the weights that the last one left in the cache.
        let start = |block: usize| {
            own.start
                + block_len * if part.step.is_multiple_of(2) { block } else { blocks - 1 - block }
        };
        let words = |block: usize, gate: usize| {
            let matrix = part.direction * per_direction + gate;
            &self.words[(matrix * columns.div_ceil(panel_width) + start(block) / panel_width)
                * panel_len..]
        };
        let fetches = gates.len() * own.len() * panel_len / panel_width > CACHED_WEIGHTS;
        let calls = blocks * row_blocks * gates.len();
        let mut upcoming = upcoming.iter().flat_map(|own| {
            let (own, parts) =
                (own.part(part.share[1], part.share[0]), (calls / upcoming.len()).max(1));
            (0..parts).map(move |index| own.part(parts, index))
        });
        for index in 0..blocks {
            let block = start(index)..own.end.min(start(index) + block_len);
            let panels = block.len().div_ceil(panel_width);
            for row_block in 0..row_blocks {
                let rows = even_part(part.sequences.len(), ROWS, row_blocks, row_block);
                let rows = part.sequences.start + rows.start..part.sequences.start + rows.end;
                rows.clone().for_each(|sequence| units(sequence, &block));
                for gate in gates.clone() {
                    let next = match gate + 1 < gates.end {
                        true => (row_block == 0).then(|| words(index, gate + 1)),
                        false => (index + 1 < blocks).then(|| words(index + 1, gates.start)),
                    };
                    let (words, next) = (words(index, gate), next.filter(|_| fetches));
                    let ahead = upcoming.next().unwrap_or_default();
                    let right = PackedColumns { words, panel_width, panels, next, ahead };
                    multiplier.multiply_packed(left(gate, &rows), right, sums[gate]);
                }
                for (row, sequence) in rows.enumerate() {
                    let sums = sums
                        .each_mut()
                        .map(|sums| &mut sums[row * panels * panel_width..][..block.len()]);
                    finish(sequence, block.clone(), &mut { sums });
                }
            }
        }
    }
}
