//! Recurrent layers, one unit of one sequence at a time. What a step keeps is rounded to `f32`.

use super::problem::{Problem, SmallInputs, initialise};
use super::{Cell, RecurrentInput};
use crate::cpu::carve;
use crate::elementwise::gradient::Derivative;
use crate::plan::{Args, Call, Choice, Decline};
use crate::scalar::wide_dot;
use bytemuck::cast_slice_mut;
use std::array;

/// One direction's weights, in row-major order.
struct Layer<'a> {
    problem: Problem,
    direction: usize,
    weights: &'a [f32],
    projection: &'a [f32],
    small: &'a SmallInputs<'a>,
}

fn or_zero(values: &[f32], at: usize) -> f64 {
    values.get(at).map_or(0.0, |&value| value.into())
}

impl<'a> Layer<'a> {
    fn new(
        problem: Problem,
        direction: usize,
        args: &Args<'a>,
        small: &'a SmallInputs<'a>,
    ) -> Self {
        let projection =
            problem.number(RecurrentInput::Projection).map_or(&[][..], |at| args.input(at));
        Layer { problem, direction, weights: args.input(problem.weights), projection, small }
    }

    /// Where a gate's value for a unit lies in a row of the source or in a record.
    fn at(&self, gate: usize, unit: usize) -> usize {
        self.problem.recurrence.positions()[gate] * self.problem.hidden + unit
    }

    /// Where the weights of that begin.
    fn weights_at(&self, gate: usize, unit: usize) -> usize {
        let Problem { gates, hidden, width, .. } = self.problem;
        (self.direction * gates * hidden + self.at(gate, unit)) * width
    }

    /// Where the peepholes of a unit's input, forget and output gate lie.
    fn peepholes_at(&self, unit: usize) -> [usize; 3] {
        let positions = self.problem.recurrence.peephole_positions();
        positions.map(|position| (self.direction * 3 + position) * self.problem.hidden + unit)
    }

    fn update_scale(&self, row: usize, unit: usize) -> f64 {
        self.small
            .update_scales
            .get(row * self.problem.hidden + unit)
            .map_or(1.0, |&scale| scale.into())
    }

    fn rounded(&self, value: f64) -> f32 {
        let steps = self.problem.recurrence.rounding.iter().flatten();
        steps.fold(value, |value, step| step.reference(value)) as f32
    }

    /// Advances the states by the step that has this row of the source, and fills its record.
    fn step(
        &self,
        row: usize,
        src: &[f32],
        state: &mut [f32],
        cell_state: &mut [f32],
        record: &mut [f32],
    ) {
        let Problem { recurrence, gates, hidden, width, .. } = self.problem;
        let (record, old) = record.split_at_mut(self.problem.old_state_start());
        old.copy_from_slice(state);
        let bound = recurrence.clip.map_or(f64::INFINITY, |clip| clip.0.into());
        let product = |gate, unit, state: &[f32]| {
            wide_dot(&self.weights[self.weights_at(gate, unit)..], state)
        };
        let activate = |function: usize, gate, unit, addend: f64| {
            let sum = f64::from(src[self.at(gate, unit)]) + addend;
            recurrence.activations[function].reference(sum.clamp(-bound, bound))
        };
        let gate = |function, gate, unit, addend| {
            activate(function, gate, unit, product(gate, unit, old) + addend)
        };
        let extra = gates * hidden;
        if recurrence.cell == Cell::GruResetFirst {
            (0..hidden).for_each(|unit| {
                record[extra + unit] = self.rounded(gate(0, 0, unit, 0.0) * f64::from(old[unit]))
            });
        }
        for unit in 0..hidden {
            let (values, output) = match recurrence.cell {
                Cell::Simple => ([gate(0, 0, unit, 0.0); 4], gate(0, 0, unit, 0.0)),
                Cell::Lstm => {
                    let peepholes = self.peepholes_at(unit).map(|at| self.small.peepholes.get(at));
                    let peep = |at: usize, cell: f64| {
                        peepholes[at].map_or(0.0, |&own| f64::from(own) * cell)
                    };
                    let (before, candidate) = (f64::from(cell_state[unit]), gate(1, 2, unit, 0.0));
                    let input = gate(0, 0, unit, peep(0, before));
                    let forget = if recurrence.coupled {
                        1.0 - input
                    } else {
                        gate(0, 1, unit, peep(1, before))
                    };
                    let after = forget * before + input * candidate;
                    (record[extra + unit], cell_state[unit]) = (before as f32, after as f32);
                    let output = gate(0, 3, unit, peep(2, after));
                    (
                        [input, forget, candidate, output],
                        output * recurrence.activations[2].reference(after),
                    )
                }
                Cell::Gru | Cell::GruResetFirst => {
                    let [reset, update] = [0, 1].map(|own| gate(0, own, unit, 0.0));
                    let addend = if recurrence.cell == Cell::Gru {
                        let sum = product(2, unit, old)
                            + or_zero(self.small.reset_bias, self.direction * hidden + unit);
                        record[extra + unit] = sum as f32;
                        reset * sum
                    } else {
                        product(2, unit, &record[extra..])
                    };
                    let candidate = activate(1, 2, unit, addend);
                    let kept = update * self.update_scale(row, unit);
                    (
                        [reset, update, candidate, 0.0],
                        kept * f64::from(old[unit]) + (1.0 - kept) * candidate,
                    )
                }
            };
            (0..gates).for_each(|gate| record[self.at(gate, unit)] = values[gate] as f32);
            match self.problem.has(RecurrentInput::Projection) {
                true => record[extra + hidden + unit] = self.rounded(output),
                false => state[unit] = self.rounded(output),
            }
        }
        if self.problem.has(RecurrentInput::Projection) {
            for (row, value) in (self.direction * width..).zip(state) {
                *value = self
                    .rounded(wide_dot(&self.projection[row * hidden..], &record[extra + hidden..]));
            }
        }
    }

    /// Turns the gradients of the states after a step into those of the states before it.
    fn step_back(
        &self,
        row: usize,
        record: &[f32],
        carried: &mut [&mut [f64]; 4],
        sums: &mut Sums<'_>,
        diff_src: &mut [f32],
    ) {
        let Problem { recurrence, gates, hidden, width, .. } = self.problem;
        let ([diff_state, diff_cell, diff_output, diff_reset], extra) = (carried, gates * hidden);
        let old = &record[self.problem.old_state_start()..];
        let slope = |function: usize, diff: f64, result: f64| {
            Derivative { function: recurrence.activations[function], reads_dst: true }
                .reference(diff, result)
        };
        // Passes the gradient of one row's product with `factor` on to the row and to the factor.
        let through = |diff: f64,
                       row: &[f32],
                       factor: &[f32],
                       diff_row: &mut [f64],
                       diff_factor: &mut [f64]| {
            for (at, diff_factor) in diff_factor.iter_mut().enumerate() {
                diff_row[at] += diff * f64::from(factor[at]);
                *diff_factor += diff * f64::from(row[at]);
            }
        };
        if self.problem.has(RecurrentInput::Projection) {
            diff_output.fill(0.0);
            for (row, &diff) in (self.direction * width..).zip(&**diff_state) {
                let (at, factor) = (row * hidden, &record[extra + hidden..]);
                through(
                    diff,
                    &self.projection[at..],
                    factor,
                    &mut sums.projection[at..],
                    diff_output,
                );
            }
        } else {
            diff_output.copy_from_slice(diff_state);
        }
        diff_state.fill(0.0);
        diff_reset.fill(0.0);
        // Gives a gate's input its gradient, and passes that of its product on.
        let mut pass_on = |gate,
                           unit,
                           [diff, diff_product]: [f64; 2],
                           factor: &[f32],
                           diff_factor: &mut [f64]| {
            let at = self.weights_at(gate, unit);
            diff_src[self.at(gate, unit)] = diff as f32;
            through(
                diff_product,
                &self.weights[at..],
                factor,
                &mut sums.weights[at..],
                diff_factor,
            );
        };
        for (unit, &diff) in diff_output.iter().enumerate() {
            let value = |gate: usize| f64::from(record[self.at(gate, unit)]);
            match recurrence.cell {
                Cell::Simple => pass_on(0, unit, [slope(0, diff, value(0)); 2], old, diff_state),
                Cell::Lstm => {
                    let ([input, forget, candidate, output], places) =
                        (array::from_fn(value), self.peepholes_at(unit));
                    let (peepholes, before) = (
                        places.map(|at| or_zero(self.small.peepholes, at)),
                        f64::from(record[extra + unit]),
                    );
                    let after = forget * before + input * candidate;
                    let bent = recurrence.activations[2].reference(after);
                    let of_output = slope(0, diff * bent, output);
                    let of_cell =
                        diff_cell[unit] + slope(2, diff * output, bent) + of_output * peepholes[2];
                    let [of_input, of_forget] = match recurrence.coupled {
                        true => [slope(0, of_cell * (candidate - before), input), 0.0],
                        false => [
                            slope(0, of_cell * candidate, input),
                            slope(0, of_cell * before, forget),
                        ],
                    };
                    diff_cell[unit] =
                        of_cell * forget + of_input * peepholes[0] + of_forget * peepholes[1];
                    let diffs =
                        [of_input, of_forget, slope(1, of_cell * input, candidate), of_output];
                    (0..4).for_each(|gate| pass_on(gate, unit, [diffs[gate]; 2], old, diff_state));
                    for (at, term) in places.into_iter().zip([
                        of_input * before,
                        of_forget * before,
                        of_output * after,
                    ]) {
                        sums.peepholes.get_mut(at).into_iter().for_each(|sum| *sum += term);
                    }
                }
                Cell::Gru | Cell::GruResetFirst => {
                    let [reset, update, candidate] = array::from_fn(value);
                    let (scale, of_kept) =
                        (self.update_scale(row, unit), diff * (f64::from(old[unit]) - candidate));
                    let of_candidate = slope(1, diff * (1.0 - update * scale), candidate);
                    let of_update = slope(0, of_kept * scale, update);
                    diff_state[unit] += diff * update * scale;
                    sums.update_scales
                        .get_mut(row * hidden + unit)
                        .into_iter()
                        .for_each(|sum| *sum += of_kept * update);
                    pass_on(1, unit, [of_update; 2], old, diff_state);
                    if recurrence.cell == Cell::GruResetFirst {
                        pass_on(2, unit, [of_candidate; 2], &record[extra..], diff_reset);
                        continue;
                    }
                    let of_reset = slope(0, of_candidate * f64::from(record[extra + unit]), reset);
                    pass_on(0, unit, [of_reset; 2], old, diff_state);
                    pass_on(2, unit, [of_candidate, of_candidate * reset], old, diff_state);
                    let sum = sums.reset_bias.get_mut(self.direction * hidden + unit);
                    sum.into_iter().for_each(|sum| *sum += of_candidate * reset);
                }
            }
        }
        for unit in (0..hidden).filter(|_| recurrence.cell == Cell::GruResetFirst) {
            let (diff, reset) = (diff_reset[unit], f64::from(record[self.at(0, unit)]));
            diff_state[unit] += diff * reset;
            pass_on(0, unit, [slope(0, diff * f64::from(old[unit]), reset); 2], old, diff_state);
        }
    }
}

/// The gradients of the parameters. That of one that is not given is empty.
struct Sums<'a> {
    weights: &'a mut [f64],
    reset_bias: &'a mut [f64],
    peepholes: &'a mut [f64],
    projection: &'a mut [f64],
    update_scales: &'a mut [f64],
}

/// The part of a state with this number, unless the state is empty.
fn part<T>(state: &mut [T], index: usize, len: usize) -> &mut [T] {
    state.get_mut(index * len..(index + 1) * len).unwrap_or_default()
}

pub(super) fn forward(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { steps, batch, directions, gates, hidden, width, .. } = problem;
    let kernel = move |mut args: Args<'_>| {
        let small = &match problem.small_inputs(&args) {
            Ok(small) => small,
            Err(error) => return args.fail(error),
        };
        let (src, dst, states) = (args.input::<f32>(0), args.output::<f32>(0), args.output(1));
        let (records, cell_states) = (args.output(problem.result_count()), args.output(2));
        let (len, spare) = (problem.record_len(), std::mem::take(&mut args.scratch));
        initialise(states, small.state);
        initialise(cell_states, small.cell_state);
        dst.fill(0.0);
        records.fill(0.0);
        for (direction, sequence) in (0..directions * batch).map(|at| (at / batch, at % batch)) {
            let (layer, at) =
                (Layer::new(problem, direction, &args, small), direction * batch + sequence);
            let (state, cell_state) = (part(states, at, width), part(cell_states, at, hidden));
            let times = (0..steps).map(|step| problem.time(direction, step));
            for time in times.filter(|&time| small.is_within(sequence, time)) {
                let row = problem.row(time, sequence, direction);
                let record =
                    if records.is_empty() { &mut spare[..len] } else { part(records, row, len) };
                layer.step(row, &src[row * gates * hidden..], state, cell_state, record);
                part(dst, row, width).copy_from_slice(state);
            }
        }
    };
    let [inputs, outputs] = problem.plain_arguments(call);
    Ok(Choice::new(kernel, inputs, outputs).shared_scratch(problem.record_len()))
}

pub(super) fn backward(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    use RecurrentInput::{CellState, Peepholes, Projection, ResetBias, State, UpdateScales};
    let Problem { steps, batch, directions, gates, hidden, width, .. } = problem;
    let count = |number: Option<usize>| 2 * number.map_or(0, |at| call.inputs[at].element_count());
    let parameters = [
        Some(problem.weights),
        problem.number(ResetBias),
        problem.number(Peepholes),
        problem.number(Projection),
        problem.number(UpdateScales),
    ];
    let lens = (parameters.map(count), [width, hidden, hidden, hidden].map(|len| 2 * len));
    let kernel = move |mut args: Args<'_>| {
        let small = &match problem.small_inputs(&args) {
            Ok(small) => small,
            Err(error) => return args.fail(error),
        };
        let mut scratch = std::mem::take(&mut args.scratch);
        scratch.fill(0.0);
        let [weights, reset_bias, peepholes, projection, update_scales] =
            carve(&mut scratch, lens.0).map(cast_slice_mut::<f32, f64>);
        let mut carried = carve(&mut scratch, lens.1).map(cast_slice_mut::<f32, f64>);
        let mut sums = Sums { weights, reset_bias, peepholes, projection, update_scales };
        let (diff_dst, records) = (args.input::<f32>(0), args.input::<f32>(problem.result_count()));
        let diff_last =
            [args.input::<f32>(1), if problem.result_count() > 2 { args.input(2) } else { &[] }];
        let (diff_src, mut diff_first) =
            (args.output::<f32>(0), [State, CellState].map(|own| problem.gradient(&mut args, own)));
        diff_src.fill(0.0);
        for (direction, sequence) in (0..directions * batch).map(|at| (at / batch, at % batch)) {
            let (layer, at) =
                (Layer::new(problem, direction, &args, small), direction * batch + sequence);
            for (own, given) in carried.iter_mut().zip(diff_last) {
                (at * own.len()..).zip(&mut **own).for_each(|(at, own)| *own = or_zero(given, at));
            }
            let times = (0..steps).rev().map(|step| problem.time(direction, step));
            for time in times.filter(|&time| small.is_within(sequence, time)) {
                let (row, len) = (problem.row(time, sequence, direction), problem.record_len());
                carried[0]
                    .iter_mut()
                    .zip(&diff_dst[row * width..])
                    .for_each(|(own, &diff)| *own += f64::from(diff));
                layer.step_back(
                    row,
                    &records[row * len..][..len],
                    &mut carried,
                    &mut sums,
                    part(diff_src, row, gates * hidden),
                );
            }
            for (dst, own) in diff_first.iter_mut().zip(&carried) {
                narrow(own, part(dst, at, own.len()));
            }
        }
        narrow(sums.weights, args.output(1));
        for (input, own) in [
            (ResetBias, sums.reset_bias),
            (Peepholes, sums.peepholes),
            (Projection, sums.projection),
            (UpdateScales, sums.update_scales),
        ] {
            narrow(own, problem.gradient(&mut args, input));
        }
    };
    let [inputs, outputs] = problem.plain_arguments(call);
    Ok(Choice::new(kernel, inputs, outputs)
        .shared_scratch(1 + lens.0.iter().chain(&lens.1).sum::<usize>()))
}

fn narrow(values: &[f64], dst: &mut [f32]) {
    dst.iter_mut().zip(values).for_each(|(own, &value)| *own = value as f32);
}
