//! The backward pass: from the last step to the first, and then the weights' gradients for all steps at once.
//!
//! A step multiplies the later step's gradients by the weights, which completes the gradient of its own
//! result, and takes that through its gates. One more step gives the gradient of the first state.

use super::problem::{Problem, SmallInputs, initialise};
use super::steps::{
    Fetched, Part, Schedule, Table, Weights, for_each_vector, prefetch_units, update,
};
use super::weight_gradient::WeightGradients;
use super::{Cell, RecurrentInput};
use crate::Isa;
use crate::cpu::carve;
use crate::elementwise::gradient::Derivative;
use crate::elementwise::lanes::Operand;
use crate::plan::{Args, Call, Choice, Decline};
use RecurrentInput::{CellState, Peepholes, Projection, ResetBias, State, UpdateScales};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;

pub(super) fn plan(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { steps, batch, directions, gates, hidden, width, .. } = problem;
    let [mut inputs, mut outputs] = problem.plain_arguments(call);
    outputs[1] = WeightGradients::layout(&call.outputs[1]);
    let schedule = Schedule::new(&problem, call, &mut inputs, true)?;
    let weight_gradients =
        WeightGradients::new(&problem, call).map_err(|_| "the record is too large")?;
    let (rows, vectors) = (directions * batch, if problem.has(Peepholes) { 3 } else { 1 });
    let products_len = if problem.has(Projection) || problem.recurrence.cell == Cell::Gru {
        steps * width
    } else {
        0
    };
    let lens = [width, hidden, 2 * gates * hidden, width, vectors * hidden, products_len];
    let lens = lens.map(|len| (rows * len).next_multiple_of(MAX_LANES));
    let shared_scratch = lens.iter().sum::<usize>() + weight_gradients.scratch();
    let kernel = move |mut args: Args<'_>| {
        let (small, matrices) = match (problem.small_inputs(&args), schedule.matrices(&args)) {
            (Ok(small), Ok(matrices)) => (small, matrices),
            (Err(error), _) | (_, Err(error)) => return args.fail(error),
        };
        let mut scratch = std::mem::take(&mut args.scratch);
        let [diff_state, diff_cell, diff_gates, middle, vector_sums, diff_products] =
            carve(&mut scratch, lens);
        let (diff_src, records) = (args.output(0), args.input(problem.result_count()));
        initialise(&mut diff_state[..rows * width], args.input(1));
        if problem.recurrence.cell == Cell::Lstm {
            initialise(&mut diff_cell[..rows * hidden], args.input(2));
        }
        vector_sums.fill(0.0);
        let diff_scales = problem.gradient(&mut args, UpdateScales);
        diff_scales.fill(0.0);
        let pass = Backward {
            problem,
            is_usual_lstm: problem.is_usual_lstm(),
            isa: args.isa,
            diff_dst: args.input(0),
            records,
            small,
            matrices,
            diff_src: Table::new(diff_src, gates * hidden),
            diff_state: Table::new(diff_state, width),
            diff_cell: Table::new(diff_cell, hidden),
            diff_gates: Table::new(diff_gates, hidden),
            middle: Table::new(middle, width),
            vector_sums: Table::new(vector_sums, vectors * hidden),
            diff_products: Table::new(diff_products, width),
            diff_scales: (!diff_scales.is_empty()).then(|| Table::new(diff_scales, hidden)),
        };
        let turns = steps + usize::from(problem.has(State));
        // SAFETY: the schedule gives out each part once, after the earlier phases of its sequences.
        schedule.run(&mut args.workers, turns, |part, scratch| unsafe { pass.run(part, scratch) });

        for (input, values) in [(State, diff_state), (CellState, diff_cell)] {
            let dst = problem.gradient(&mut args, input);
            dst.copy_from_slice(&values[..dst.len()]);
        }
        for input in [ResetBias, Peepholes] {
            let (dst, len) = (problem.gradient(&mut args, input), vectors * hidden);
            dst.fill(0.0);
            for (dst, sums) in dst.chunks_mut(len).zip(vector_sums.chunks(batch * len)) {
                sums.chunks(len)
                    .for_each(|own| dst.iter_mut().zip(own).for_each(|(sum, own)| *sum += own));
            }
        }
        let dst = [args.output(1), problem.gradient(&mut args, Projection)];
        if let Err(error) =
            weight_gradients.run(args.cpu, records, [diff_src, diff_products], dst, scratch)
        {
            args.fail(error);
        }
    };
    let choice = Choice::new(kernel, inputs, outputs)
        .skips_unwanted(call, 1)
        .arithmetic(schedule.arithmetic());
    Ok(choice.shared_scratch(shared_scratch).thread_scratch(schedule.thread_scratch()))
}

struct Backward<'a> {
    problem: Problem,
    is_usual_lstm: bool,
    isa: Isa,
    diff_dst: &'a [f32],
    records: &'a [f32],
    small: SmallInputs<'a>,
    matrices: [Weights<'a>; 2],
    diff_src: Table<'a>,
    /// What reaches the earlier step's state without passing the weights.
    diff_state: Table<'a>,
    diff_cell: Table<'a>,
    /// The gradient of each gate's product, twice over: a step reads one set and writes the other.
    diff_gates: Table<'a>,
    /// The left factor of a second phase.
    middle: Table<'a>,
    /// Each sequence's part of the gradient of the peepholes or of the reset bias.
    vector_sums: Table<'a>,
    /// For all steps: the gradient of a GRU's `R·h` for its candidate, or that of a projection's result.
    diff_products: Table<'a>,
    /// For all steps, if the update gate has scales whose gradient is wanted.
    diff_scales: Option<Table<'a>>,
}

/// Some units of one sequence at one step. Whoever holds it may write their part of each table.
struct Units<'a> {
    pass: &'a Backward<'a>,
    direction: usize,
    /// The rows in the tables for all steps, for the first gate in `diff_gates`, and in the other tables.
    row: usize,
    gate_row: usize,
    sequence_row: usize,
    units: Range<usize>,
}

impl Backward<'_> {
    /// # Safety
    /// No other task may have these columns of these sequences, or be in another phase of them.
    unsafe fn run(&self, part: &Part, scratch: &mut [f32]) {
        let (problem, &Part { direction, step: turn, phase, .. }) = (&self.problem, part);
        let Problem { recurrence, steps, batch, directions, gates, .. } = *problem;
        let time = (turn < steps).then(|| problem.time(direction, steps - 1 - turn));
        let [later, own] =
            [turn + 1, turn].map(|turn| (turn % 2 * directions + direction) * gates * batch);
        let products = match (recurrence.cell, phase) {
            (_, 0) if turn == 0 => 0..0,
            (_, 1) if time.is_none() => return,
            (Cell::GruResetFirst, 0) => 0..2,
            (Cell::GruResetFirst, _) => 2..3,
            (_, 0) => 0..gates,
            _ => 0..1,
        };
        // SAFETY: the later gradients are written in another step, and the middle in another phase.
        let left = |gate, rows: &_| unsafe {
            if phase == 0 {
                self.diff_gates.rows(later + gate * batch, rows)
            } else {
                self.middle.rows(direction * batch, rows)
            }
        };
        let next = problem.time(direction, steps.saturating_sub(turn + 2));
        let upcoming = [
            part.rows_ahead(problem, next, self.records.as_ptr(), problem.record_len()),
            self.diff_src.ahead(problem, part, next),
        ];
        let units = &|sequence, units: &Range<usize>| {
            let (row, Problem { hidden, width, .. }) =
                (problem.row(time.unwrap_or(0), sequence, direction), *problem);
            prefetch_units(
                self.isa,
                self.records.as_ptr(),
                [row, problem.record_len(), hidden],
                units,
            );
            prefetch_units(self.isa, self.diff_dst.as_ptr(), [row, width, width], units);
            self.diff_src.prefetch(self.isa, [row, hidden], units);
        };
        self.matrices[phase].multiply(
            part,
            products.clone(),
            &left,
            Fetched { upcoming, units },
            scratch,
            &mut |sequence, units, sums| {
                let (row, sequence_row) = (
                    problem.row(time.unwrap_or(0), sequence, direction),
                    direction * batch + sequence,
                );
                let units = Units {
                    pass: self,
                    direction,
                    row,
                    gate_row: own + sequence,
                    sequence_row,
                    units,
                };
                dispatch!(self.isa, |simd| {
                    if self.is_usual_lstm
                        && time.is_some_and(|time| self.small.is_within(sequence, time))
                    {
                        return units.usual_lstm(simd, &sums[products.clone()]);
                    }
                    if phase == 0 {
                        let diff_state = units.of(&self.diff_state, sequence_row, 0);
                        for sums in &sums[products.clone()] {
                            update!(simd, diff_state, [diff, sum = sums] => diff + sum);
                        }
                    }
                    let Some(time) = time else { return };
                    if !self.small.is_within(sequence, time) {
                        return units.skip(phase);
                    } else if phase == 0 {
                        units.take_diff_state(simd, sums[0]);
                    } else {
                        sums.swap(0, products.start);
                    }
                    match (recurrence.cell, phase) {
                        (Cell::Simple, _) => units.pass_on(0, 0, sums[0]),
                        (Cell::Lstm, 0) if problem.has(Projection) => {
                            units.before_projection(sums[0])
                        }
                        (Cell::Lstm, _) => units.lstm(simd, sums),
                        (_, 0) => units.gru(simd, sums),
                        (_, _) => units.reset_first(simd, sums[0]),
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
        // SAFETY: `Backward::run` makes a `Units` only for its own columns and sequences.
        unsafe { table.part(row, start + self.units.start, self.units.len()) }
    }

    #[inline(always)]
    fn recorded(&self, start: usize) -> &'a [f32] {
        &self.pass.records[self.row * self.pass.problem.record_len() + start..][self.units.clone()]
    }

    /// The gates, in the order in which [`Cell`] lists them.
    #[inline(always)]
    fn gate(&self, gate: usize) -> &'a [f32] {
        self.recorded(self.pass.problem.recurrence.positions()[gate] * self.pass.problem.hidden)
    }

    /// Sets `diff` to the whole gradient of the step's result.
    #[inline(always)]
    fn take_diff_state<S: Simd>(&self, simd: S, diff: &mut [f32]) {
        let carried = self.of(&self.pass.diff_state, self.sequence_row, 0);
        let direct = &self.pass.diff_dst[self.row * self.pass.problem.width..][self.units.clone()];
        update!(simd, diff, [_, carried = carried, direct = direct] => carried + direct);
        carried.fill(0.0);
    }

    /// Turns the gradient of an activation's result into that of its argument.
    fn through(&self, function: usize, result: &[f32], diff: &mut [f32]) {
        let derivative = Derivative {
            function: self.pass.problem.recurrence.activations[function],
            reads_dst: true,
        };
        derivative.map(self.pass.isa, [Operand::Dst, Operand::Values(result)], diff);
    }

    /// Where the gradients of a gate's input and of its product go.
    #[inline(always)]
    fn diffs_of(&self, gate: usize) -> [&'a mut [f32]; 2] {
        let Backward { problem, diff_src, diff_gates, .. } = self.pass;
        let position = problem.recurrence.positions()[gate];
        let of_product = self.of(diff_gates, self.gate_row + position * problem.batch, 0);
        [self.of(diff_src, self.row, position * problem.hidden), of_product]
    }

    /// Takes a gate's gradient through its activation, and hands it to the gate's input and its product.
    fn pass_on(&self, function: usize, gate: usize, diff: &mut [f32]) {
        self.through(function, self.gate(gate), diff);
        self.diffs_of(gate).into_iter().for_each(|dst| dst.copy_from_slice(diff));
    }

    /// A step past the sequence's end.
    fn skip(&self, phase: usize) {
        let problem = &self.pass.problem;
        if phase == 0 {
            self.of(&self.pass.middle, self.sequence_row, 0).fill(0.0);
            if problem.has(Projection) || problem.recurrence.cell == Cell::Gru {
                self.of(&self.pass.diff_products, self.row, 0).fill(0.0);
            }
        }
        if phase == usize::from(problem.has(Projection)) {
            (0..problem.gates).flat_map(|gate| self.diffs_of(gate)).for_each(|dst| dst.fill(0.0));
        }
    }

    fn before_projection(&self, diff: &[f32]) {
        self.of(&self.pass.middle, self.sequence_row, 0).copy_from_slice(diff);
        self.of(&self.pass.diff_products, self.row, 0).copy_from_slice(diff);
    }

    /// `sums` are what the later step's gates pass back through the weights.
    #[inline(always)]
    fn usual_lstm<S: Simd>(&self, simd: S, sums: &[&mut [f32]]) {
        let (Backward { problem, diff_dst, diff_state, diff_cell, .. }, len) =
            (self.pass, self.units.len());
        let (gates, cells) =
            ([0, 1, 2, 3].map(|at| self.gate(at)), self.recorded(4 * problem.hidden));
        let direct = &diff_dst[self.row * problem.width..][self.units.clone()];
        let [carried, diff_cells] =
            [diff_state, diff_cell].map(|own| self.of(own, self.sequence_row, 0));
        let (mut results, one) = ([0, 1, 2, 3].map(|gate| self.diffs_of(gate)), simd.splat(1.0));
        for_each_vector::<S>(
            len,
            #[inline(always)]
            |at| {
                let mut diff = simd.load_partial(&carried[at.clone()]);
                for sums in sums {
                    diff += simd.load_partial(&sums[at.clone()]);
                }
                diff += simd.load_partial(&direct[at.clone()]);
                simd.splat(0.0).store_partial(&mut carried[at.clone()]);
                let mut values = [one; 4];
                for (values, gate) in values.iter_mut().zip(gates) {
                    *values = simd.load_partial(&gate[at.clone()]);
                }
                let ([input, forget, candidate, output], before) =
                    (values, simd.load_partial(&cells[at.clone()]));
                let bent = forget.mul_add(before, input * candidate).tanh();
                let diff_cell = (diff * output).mul_add(
                    (-bent).mul_add(bent, one),
                    simd.load_partial(&diff_cells[at.clone()]),
                );
                (diff_cell * forget).store_partial(&mut diff_cells[at.clone()]);
                let diffs = [
                    diff_cell * candidate * input * (one - input),
                    diff_cell * before * forget * (one - forget),
                    diff_cell * input * (-candidate).mul_add(candidate, one),
                    diff * bent * output * (one - output),
                ];
                for (diff, both) in diffs.into_iter().zip(&mut results) {
                    for result in both {
                        diff.store_partial(&mut result[at.clone()]);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn lstm<S: Simd>(
        &self,
        simd: S,
        [diff, after, bent, of_gate, of_forget]: &mut [&mut [f32]; 5],
    ) {
        let Backward { problem, isa, .. } = self.pass;
        let ([input, forget, candidate, output], before) =
            ([0, 1, 2, 3].map(|at| self.gate(at)), self.recorded(4 * problem.hidden));
        let diff_cell = self.of(&self.pass.diff_cell, self.sequence_row, 0);
        update!(simd, after, [_, forget = forget, cell = before, input = input, new = candidate] => forget.mul_add(cell, input * new));
        problem.recurrence.activations[2].map(*isa, Operand::Values(after), bent);
        update!(simd, of_gate, [_, diff = diff, bent = bent] => diff * bent);
        self.pass_on(0, 3, of_gate);
        self.through_peephole(simd, 2, [of_gate, after], diff_cell);
        update!(simd, diff, [diff, output = output] => diff * output);
        self.through(2, bent, diff);
        // From here on it is the gradient of the new cell state.
        update!(simd, diff, [diff, carried = diff_cell] => diff + carried);
        update!(simd, diff_cell, [_, diff = diff, forget = forget] => diff * forget);
        update!(simd, of_gate, [_, diff = diff, input = input] => diff * input);
        self.pass_on(1, 2, of_gate);
        update!(simd, of_gate, [_, diff = diff, new = candidate] => diff * new);
        update!(simd, of_forget, [_, diff = diff, cell = before] => diff * cell);
        if problem.recurrence.coupled {
            update!(simd, of_gate, [own, other = of_forget] => own - other);
            of_forget.fill(0.0);
        }
        for (gate, diff) in [(0, of_gate), (1, of_forget)] {
            self.pass_on(0, gate, diff);
            self.through_peephole(simd, gate, [diff, before], diff_cell);
        }
    }

    /// Passes the gradient of the input, the forget or the output gate on to its peephole and to the cell state that it saw.
    #[inline(always)]
    fn through_peephole<S: Simd>(
        &self,
        simd: S,
        gate: usize,
        [diff, cell]: [&[f32]; 2],
        diff_cell: &mut [f32],
    ) {
        let Backward { problem, small, vector_sums, .. } = self.pass;
        if !small.peepholes.is_empty() {
            let start = problem.recurrence.peephole_positions()[gate] * problem.hidden;
            let factors =
                &small.peepholes[3 * self.direction * problem.hidden + start..][self.units.clone()];
            update!(simd, diff_cell, [sum, diff = diff, factor = factors] => diff.mul_add(factor, sum));
            let sums = self.of(vector_sums, self.sequence_row, start);
            update!(simd, sums, [sum, diff = diff, cell = cell] => diff.mul_add(cell, sum));
        }
    }

    #[inline(always)]
    fn gru<S: Simd>(&self, simd: S, [diff, of_gate, of_candidate, ..]: &mut [&mut [f32]; 5]) {
        let problem = &self.pass.problem;
        let ([reset, update, candidate], old) =
            ([0, 1, 2].map(|at| self.gate(at)), self.recorded(problem.old_state_start()));
        let carried = self.of(&self.pass.diff_state, self.sequence_row, 0);
        update!(simd, of_gate, [_, diff = diff, old = old, new = candidate] => diff * (old - new));
        // It holds the update gate as the step used it, until that has served.
        of_candidate.copy_from_slice(update);
        if problem.has(UpdateScales) {
            let scales =
                &self.pass.small.update_scales[self.row * problem.hidden..][self.units.clone()];
            if let Some(table) = &self.pass.diff_scales {
                let of_scales = self.of(table, self.row, 0);
                update!(simd, of_scales, [_, diff = of_gate, update = update] => diff * update);
            }
            update!(simd, of_gate, [diff, scale = scales] => diff * scale);
            update!(simd, of_candidate, [update, scale = scales] => update * scale);
        }
        self.pass_on(0, 1, of_gate);
        update!(simd, carried, [_, diff = diff, update = of_candidate] => diff * update);
        update!(simd, of_candidate, [update, diff = diff] => diff * (simd.splat(1.0) - update));
        self.pass_on(1, 2, of_candidate);
        if problem.recurrence.cell == Cell::GruResetFirst {
            return self.of(&self.pass.middle, self.sequence_row, 0).copy_from_slice(of_candidate);
        }
        update!(simd, of_gate, [_, diff = of_candidate, product = self.recorded(3 * problem.hidden)] => diff * product);
        self.pass_on(0, 0, of_gate);
        let [_, of_product] = self.diffs_of(2);
        update!(simd, of_product, [diff, reset = reset] => diff * reset);
        self.of(&self.pass.diff_products, self.row, 0).copy_from_slice(of_product);
        let sums = self.of(&self.pass.vector_sums, self.sequence_row, 0);
        update!(simd, sums, [sum, diff = of_product] => sum + diff);
    }

    /// `diff` is the gradient of `reset * h`.
    #[inline(always)]
    fn reset_first<S: Simd>(&self, simd: S, diff: &mut [f32]) {
        let carried = self.of(&self.pass.diff_state, self.sequence_row, 0);
        update!(simd, carried, [sum, diff = diff, reset = self.gate(0)] => diff.mul_add(reset, sum));
        update!(simd, diff, [diff, old = self.recorded(self.pass.problem.old_state_start())] => diff * old);
        self.pass_on(0, 0, diff);
    }
}
