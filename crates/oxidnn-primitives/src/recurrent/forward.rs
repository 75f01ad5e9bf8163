//! The forward pass: each step's gates, a run of one sequence's units at a time.

use super::problem::{Problem, SmallInputs, initialise};
use super::steps::{
    Fetched, Part, Schedule, Table, Weights, for_each_vector, prefetch_units, update,
};
use super::{Cell, RecurrentInput};
use crate::cpu::carve;
use crate::elementwise::lanes::Operand;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{Eltwise, Isa};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;

pub(super) fn plan(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { steps, batch, directions, hidden, width, .. } = problem;
    let [mut inputs, outputs] = problem.plain_arguments(call);
    let schedule = Schedule::new(&problem, call, &mut inputs, false)?;
    let rows = directions * batch;
    let lens = [2 * width, hidden, hidden].map(|len| (rows * len).next_multiple_of(MAX_LANES));
    let kernel = move |mut args: Args<'_>| {
        let (small, matrices) = match (problem.small_inputs(&args), schedule.matrices(&args)) {
            (Ok(small), Ok(matrices)) => (small, matrices),
            (Err(error), _) | (_, Err(error)) => return args.fail(error),
        };
        let [states, kept, middle] = carve(&mut std::mem::take(&mut args.scratch), lens);
        initialise(&mut states[..rows * width], small.state);
        initialise(&mut kept[..rows * hidden], small.cell_state);
        let records = Some(args.output(problem.result_count())).filter(|own| !own.is_empty());
        let pass = Forward {
            problem,
            is_usual_lstm: problem.is_usual_lstm(),
            isa: args.isa,
            src: args.input(0),
            small,
            matrices,
            dst: Table::new(args.output(0), width),
            records: records.map(|own| Table::new(own, problem.record_len())),
            states: Table::new(states, width),
            kept: Table::new(kept, hidden),
            middle: Table::new(middle, hidden),
        };
        // SAFETY: the schedule gives out each part once, after the earlier phases of its sequences.
        schedule.run(&mut args.workers, steps, |part, scratch| unsafe { pass.run(part, scratch) });
        args.output(1).copy_from_slice(&states[steps % 2 * rows * width..][..rows * width]);
        if problem.recurrence.cell == Cell::Lstm {
            args.output(2).copy_from_slice(&kept[..rows * hidden]);
        }
    };
    let choice = Choice::new(kernel, inputs, outputs).skips_unwanted(call, problem.result_count());
    let choice = choice.shared_scratch(lens.iter().sum()).thread_scratch(schedule.thread_scratch());
    Ok(choice.arithmetic(schedule.arithmetic()))
}

struct Forward<'a> {
    problem: Problem,
    is_usual_lstm: bool,
    isa: Isa,
    src: &'a [f32],
    small: SmallInputs<'a>,
    matrices: [Weights<'a>; 2],
    dst: Table<'a>,
    records: Option<Table<'a>>,
    /// Twice over: a step reads one set and writes the other.
    states: Table<'a>,
    /// An LSTM's cell state, or a GRU's update gate between two phases.
    kept: Table<'a>,
    /// The left factor of a second phase.
    middle: Table<'a>,
}

/// Some units of one sequence at one step. Whoever holds it may write their part of each table.
struct Units<'a> {
    pass: &'a Forward<'a>,
    direction: usize,
    /// The rows in the source, the result and the records; in the old and the new states; and in the other tables.
    row: usize,
    state_rows: [usize; 2],
    sequence_row: usize,
    units: Range<usize>,
}

impl Forward<'_> {
    /// # Safety
    /// No other task may have these columns of these sequences, or be in another phase of them.
    unsafe fn run(&self, part: &Part, scratch: &mut [f32]) {
        let (problem, &Part { direction, step, phase, .. }) = (&self.problem, part);
        let (time, first) = (problem.time(direction, step), direction * problem.batch);
        let [old, new] =
            [step, step + 1].map(|own| own % 2 * problem.directions * problem.batch + first);
        let gates = match (problem.recurrence.cell, phase) {
            (Cell::GruResetFirst, 0) => 0..2,
            (Cell::GruResetFirst, _) => 2..3,
            (_, 0) => 0..problem.gates,
            _ => 0..1,
        };
        let is_any_within =
            part.sequences.clone().any(|sequence| self.small.is_within(sequence, time));
        // SAFETY: the old states are written in another step, and the middle in another phase.
        let left = |_, rows: &_| unsafe {
            if phase == 0 { self.states.rows(old, rows) } else { self.middle.rows(first, rows) }
        };
        let gates = if is_any_within { gates } else { 0..0 };
        let next = problem.time(direction, (step + 1).min(problem.steps - 1));
        let upcoming = [
            part.rows_ahead(problem, next, self.src.as_ptr(), problem.gates * problem.hidden),
            self.records.as_ref().unwrap_or(&self.dst).ahead(problem, part, next),
        ];
        let units = &|sequence, units: &Range<usize>| {
            let (row, hidden) = (problem.row(time, sequence, direction), problem.hidden);
            prefetch_units(
                self.isa,
                self.src.as_ptr(),
                [row, problem.gates * hidden, hidden],
                units,
            );
            self.records
                .iter()
                .chain([&self.dst])
                .for_each(|own| own.prefetch(self.isa, [row, hidden], units));
        };
        self.matrices[phase].multiply(
            part,
            gates,
            &left,
            Fetched { upcoming, units },
            scratch,
            &mut |sequence, units, sums| {
                let (row, state_rows) =
                    (problem.row(time, sequence, direction), [old + sequence, new + sequence]);
                let units = Units {
                    pass: self,
                    direction,
                    row,
                    state_rows,
                    sequence_row: first + sequence,
                    units,
                };
                if !self.small.is_within(sequence, time) {
                    return units.skip(phase);
                }
                dispatch!(self.isa, |simd| {
                    match (problem.recurrence.cell, phase) {
                        (Cell::Simple, _) => units.simple(simd, sums),
                        _ if self.is_usual_lstm => units.usual_lstm(simd, sums),
                        (Cell::Lstm, 0) => units.lstm(simd, sums),
                        (Cell::Lstm, _) => units.give(sums[0]),
                        (_, _) => units.gru(simd, phase, sums),
                    }
                });
            },
        );
    }
}

impl<'a> Units<'a> {
    /// These units' values in a row, from `start` on. No two of these may be alive for one place.
    #[inline(always)]
    fn of(&self, table: &'a Table<'a>, row: usize, start: usize) -> &'a mut [f32] {
        // SAFETY: `Forward::run` makes a `Units` only for its own columns and sequences.
        unsafe { table.part(row, start + self.units.start, self.units.len()) }
    }

    #[inline(always)]
    fn old_state(&self) -> &'a [f32] {
        // SAFETY: the old states are written in another step.
        &unsafe { self.pass.states.rows(self.state_rows[0], &(0..1)) }.row(0)[self.units.clone()]
    }

    /// These units' values in a row of `hidden` values.
    #[inline(always)]
    fn within(&self, values: &'a [f32], row: usize) -> &'a [f32] {
        &values[row * self.pass.problem.hidden..][self.units.clone()]
    }

    #[inline(always)]
    fn record(&self, start: usize, values: &[f32]) {
        if let Some(records) = &self.pass.records {
            self.of(records, self.row, start).copy_from_slice(values);
        }
    }

    /// Turns the sums of the gate at this position into the gate.
    #[inline(always)]
    fn activate<S: Simd>(&self, simd: S, function: usize, position: usize, sums: &mut [f32]) {
        let Forward { problem, isa, src, .. } = self.pass;
        update!(simd, sums, [sum, x = self.within(src, self.row * problem.gates + position)] => sum + x);
        if let Some(bound) = problem.recurrence.clip {
            Eltwise::Clip { min: -bound.0, max: bound.0 }.apply(*isa, sums);
        }
        problem.recurrence.activations[function].apply(*isa, sums);
        self.record(position * problem.hidden, sums);
    }

    #[inline]
    fn round(&self, values: &mut [f32]) {
        for function in self.pass.problem.recurrence.rounding.iter().flatten() {
            function.apply(self.pass.isa, values);
        }
    }

    /// Ends the step with these values of the new state.
    fn give(&self, state: &[f32]) {
        let new = self.of(&self.pass.states, self.state_rows[1], 0);
        new.copy_from_slice(state);
        self.round(new);
        self.of(&self.pass.dst, self.row, 0).copy_from_slice(new);
        self.record(self.pass.problem.old_state_start(), self.old_state());
    }

    /// A step past the sequence's end.
    fn skip(&self, phase: usize) {
        let Forward { problem, records, .. } = self.pass;
        let clear = |start| records.iter().for_each(|own| self.of(own, self.row, start).fill(0.0));
        if phase == 0 {
            (0..problem.old_state_start()).step_by(problem.hidden).for_each(clear);
            self.of(&self.pass.middle, self.sequence_row, 0).fill(0.0);
        }
        if phase == usize::from(problem.has(RecurrentInput::Projection)) {
            self.of(&self.pass.states, self.state_rows[1], 0).copy_from_slice(self.old_state());
            self.of(&self.pass.dst, self.row, 0).fill(0.0);
            clear(problem.old_state_start());
        }
    }

    #[inline(always)]
    fn simple<S: Simd>(&self, simd: S, [sums, ..]: &mut [&mut [f32]; 5]) {
        self.activate(simd, 0, 0, sums);
        self.give(sums);
    }

    #[inline(always)]
    fn usual_lstm<S: Simd>(&self, simd: S, sums: &[&mut [f32]; 5]) {
        let Forward { problem, src, kept, states, dst, records, .. } = self.pass;
        let (len, order) = (self.units.len(), problem.recurrence.positions());
        let terms = order
            .map(|position| [&sums[position][..len], self.within(src, 4 * self.row + position)]);
        let (cells, old) = (self.of(kept, self.sequence_row, 0), self.old_state());
        let mut results = [self.of(states, self.state_rows[1], 0), self.of(dst, self.row, 0)];
        let mut records = records.as_ref().map(|records| {
            [order[0], order[1], order[2], order[3], 4, 5]
                .map(|position| self.of(records, self.row, position * problem.hidden))
        });
        for_each_vector::<S>(
            len,
            #[inline(always)]
            |at| {
                let mut sums = [simd.splat(0.0); 4];
                for (sum, [product, own]) in sums.iter_mut().zip(terms) {
                    *sum = simd.load_partial(&product[at.clone()])
                        + simd.load_partial(&own[at.clone()]);
                }
                let [input, forget, candidate, output] =
                    [sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()];
                let before = simd.load_partial(&cells[at.clone()]);
                let cell = forget.mul_add(before, input * candidate);
                cell.store_partial(&mut cells[at.clone()]);
                if let Some(records) = &mut records {
                    let values = [
                        input,
                        forget,
                        candidate,
                        output,
                        before,
                        simd.load_partial(&old[at.clone()]),
                    ];
                    for (values, record) in values.into_iter().zip(records) {
                        values.store_partial(&mut record[at.clone()]);
                    }
                }
                let state = cell.tanh() * output;
                for result in &mut results {
                    state.store_partial(&mut result[at.clone()]);
                }
            },
        );
    }

    #[inline(always)]
    fn lstm<S: Simd>(&self, simd: S, sums: &mut [&mut [f32]; 5]) {
        let Forward { problem, isa, .. } = self.pass;
        let (recurrence, hidden) = (&problem.recurrence, problem.hidden);
        let (at, cell) = (recurrence.positions(), self.of(&self.pass.kept, self.sequence_row, 0));
        let [input, forget, candidate, output] =
            at.map(|position| std::mem::take(&mut sums[position]));
        self.peep(simd, 0, cell, input);
        self.activate(simd, 0, at[0], input);
        if recurrence.coupled {
            update!(simd, forget, [_, input = input] => simd.splat(1.0) - input);
            self.record(at[1] * hidden, forget);
        } else {
            self.peep(simd, 1, cell, forget);
            self.activate(simd, 0, at[1], forget);
        }
        self.activate(simd, 1, at[2], candidate);
        self.record(4 * hidden, cell);
        update!(simd, cell, [cell, forget = forget, input = input, new = candidate] => forget.mul_add(cell, input * new));
        self.peep(simd, 2, cell, output);
        self.activate(simd, 0, at[3], output);
        let state = &mut *sums[4];
        recurrence.activations[2].map(*isa, Operand::Values(cell), state);
        update!(simd, state, [state, output = output] => state * output);
        if problem.has(RecurrentInput::Projection) {
            self.round(state);
            self.of(&self.pass.middle, self.sequence_row, 0).copy_from_slice(state);
            self.record(5 * hidden, state);
        } else {
            self.give(state);
        }
    }

    /// Lets the input, the forget or the output gate see the cell state.
    #[inline(always)]
    fn peep<S: Simd>(&self, simd: S, gate: usize, cell: &[f32], sums: &mut [f32]) {
        let Forward { problem, small, .. } = self.pass;
        if !small.peepholes.is_empty() {
            let factors = self.within(
                small.peepholes,
                3 * self.direction + problem.recurrence.peephole_positions()[gate],
            );
            update!(simd, sums, [sum, factor = factors, cell = cell] => factor.mul_add(cell, sum));
        }
    }

    #[inline(always)]
    fn gru<S: Simd>(&self, simd: S, phase: usize, sums: &mut [&mut [f32]; 5]) {
        let (Forward { problem, small, .. }, old) = (self.pass, self.old_state());
        let (at, extra) = (problem.recurrence.positions(), 3 * problem.hidden);
        let [reset, update, candidate, _] = at.map(|position| std::mem::take(&mut sums[position]));
        let kept = self.of(&self.pass.kept, self.sequence_row, 0);
        if phase == 0 {
            self.activate(simd, 0, at[0], reset);
            self.activate(simd, 0, at[1], update);
            if !small.update_scales.is_empty() {
                update!(simd, update, [gate, scale = self.within(small.update_scales, self.row)] => gate * scale);
            }
            if problem.recurrence.cell == Cell::GruResetFirst {
                let middle = self.of(&self.pass.middle, self.sequence_row, 0);
                update!(simd, middle, [_, reset = reset, old = old] => reset * old);
                self.round(middle);
                self.record(extra, middle);
                return kept.copy_from_slice(update);
            }
            if !small.reset_bias.is_empty() {
                update!(simd, candidate, [sum, bias = self.within(small.reset_bias, self.direction)] => sum + bias);
            }
            self.record(extra, candidate);
            update!(simd, candidate, [sum, reset = reset] => sum * reset);
        }
        self.activate(simd, 1, at[2], candidate);
        let update = if phase == 0 { update } else { kept };
        update!(simd, candidate, [new, update = update, old = old] => update.mul_add(old, (simd.splat(1.0) - update) * new));
        self.give(candidate);
    }
}
