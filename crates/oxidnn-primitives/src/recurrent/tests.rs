use crate::testing::{self, Check, cpus, plain, random};
use crate::{
    Cell, DataType, Direction, Eltwise, Precision, Primitive, Recurrence, Recurrent, RecurrentInput,
};
use RecurrentInput::{CellState, Lengths, Peepholes, Projection, ResetBias, State, UpdateScales};
use proptest::{prelude::*, sample::select};

const CELLS: [Cell; 4] = [Cell::Simple, Cell::Lstm, Cell::Gru, Cell::GruResetFirst];

/// A layer with those of the `wanted` inputs that its cell takes, and the values of its inputs.
fn layer(
    recurrence: Recurrence,
    [steps, batch, hidden]: [usize; 3],
    wanted: [bool; 7],
) -> (Recurrent, Vec<Vec<f64>>) {
    let (cell, directions) = (recurrence.cell, recurrence.direction.count());
    let width =
        if cell == Cell::Lstm && wanted[Projection as usize] { hidden * 2 / 3 + 2 } else { hidden };
    let src = plain(&[steps, batch, directions * cell.gates() * hidden]);
    let mut layer =
        Recurrent::new(recurrence, &src, &plain(&[directions, cell.gates(), hidden, width]));
    let gru = if cell == Cell::GruResetFirst { cell } else { Cell::Gru };
    for (input, owner, desc) in [
        (State, cell, plain(&[directions, batch, width])),
        (CellState, Cell::Lstm, plain(&[directions, batch, hidden])),
        (ResetBias, Cell::Gru, plain(&[directions, hidden])),
        (Peepholes, Cell::Lstm, plain(&[directions, 3, hidden])),
        (Projection, Cell::Lstm, plain(&[directions, width, hidden])),
        (UpdateScales, gru, plain(&[steps, batch, directions * hidden])),
        (Lengths, cell, plain(&[batch]).with_type(DataType::I32)),
    ] {
        if wanted[input as usize] && owner == cell {
            layer = layer.with(input, &desc);
        }
    }
    let descs = [&layer.src, &layer.weights].into_iter().chain(layer.given().map(|own| own.1));
    // Larger weights would make the recurrence chaotic.
    let values = descs.enumerate().map(|(index, desc)| match desc.data_type() {
        DataType::I32 => {
            Vec::from_iter((0..batch).map(|at| ((steps + 2 * at) % (steps + 1)) as f64))
        }
        _ => {
            let scale = if index == 0 { 1.0 } else { (hidden as f64).powf(-0.5) };
            random(index, desc.element_count(), false).iter().map(|value| value * scale).collect()
        }
    });
    let values = values.collect();
    (layer, values)
}

/// The values become the inputs from number `first` on.
fn given(check: Check, first: usize, values: &[Vec<f64>]) -> Check {
    (first..).zip(values).fold(check, |check, (index, values)| check.input(index, values))
}

fn check_both_ways((layer, values): (Recurrent, Vec<Vec<f64>>), tolerance: f64) {
    let (layer, cpu) = (layer.keep_record(), &cpus()[0]);
    let forward = given(Check::within(tolerance), 0, &values);
    forward.against_reference(&layer);
    let reference = testing::implementations(&layer, cpu, &[]).pop().unwrap();
    let results = forward.results(&reference, cpu, &[]);
    let backward = given(Check::within(10.0 * tolerance), results.len(), &values[1..]);
    backward
        .input(results.len() - 1, results.last().unwrap())
        .against_reference(&reference.backward());
}

#[test]
fn matches_the_reference() {
    let directions = select(&[Direction::Forward, Direction::Reverse, Direction::Both]);
    let sizes = select(&[[1, 1, 1], [3, 1, 17], [4, 3, 5], [2, 7, 24], [3, 2, 70], [2, 53, 9]]);
    let cases = (select(&CELLS), directions, any::<[bool; 2]>(), sizes, any::<[bool; 7]>());
    testing::for_all(50, cases, |(cell, direction, [coupled, onnx_order], sizes, wanted)| {
        let recurrence =
            Recurrence::new(cell).direction(direction).coupled(coupled).onnx_order(onnx_order);
        check_both_ways(layer(recurrence, sizes, wanted), 3e-6);
    });
}

#[test]
fn the_usual_lstm_matches_the_reference() {
    for (onnx_order, direction, sizes) in
        [(false, Direction::Both, [4, 3, 37]), (true, Direction::Reverse, [3, 7, 64])]
    {
        let recurrence = Recurrence::new(Cell::Lstm).direction(direction).onnx_order(onnx_order);
        let mut wanted = [onnx_order; 7];
        (wanted[Peepholes as usize], wanted[Projection as usize]) = (false, false);
        check_both_ways(layer(recurrence, sizes, wanted), 3e-6);
    }
}

#[test]
fn threads_share_the_columns_of_large_steps() {
    for cell in [Cell::Lstm, Cell::GruResetFirst] {
        check_both_ways(layer(Recurrence::new(cell), [2, 3, 150], [true; 7]), 3e-6);
    }
}

#[test]
fn bf16_is_close() {
    let (layer, values) =
        layer(Recurrence::new(Cell::Lstm).direction(Direction::Both), [2, 2, 71], [true; 7]);
    let layer = layer.precision(Precision::Bf16);
    for cpu in cpus().iter().filter(|cpu| cpu.isa().has_bf16()) {
        assert_eq!(layer.plan_forward(cpu).unwrap().arithmetic(), "bf16");
    }
    check_both_ways((layer, values), 4e-3);
}

#[test]
fn other_activations_and_a_clip_match_the_reference() {
    let functions =
        [Eltwise::HardSigmoid { slope: 0.2, offset: 0.5 }, Eltwise::Softsign, Eltwise::Relu];
    for cell in CELLS {
        let recurrence = Recurrence::new(cell).activations(&functions).clip(0.5);
        let (layer, values) = layer(recurrence, [3, 2, 9], [true; 7]);
        given(Check::within(3e-6), 0, &values).against_reference(&layer);
        let refusal = layer.plan_forward(&cpus()[0]).unwrap().backward().infer().unwrap_err();
        assert!(refusal.to_string().contains("Softsign has no gradient"), "{refusal}");
    }
}

#[test]
fn a_reverse_pass_starts_at_each_sequences_own_end() {
    let recurrence =
        Recurrence::new(Cell::Simple).direction(Direction::Reverse).activations(&[Eltwise::Relu]);
    let (layer, _) = layer(recurrence, [3, 2, 1], [true; 7]);
    let values = [vec![1., 1., 2., 2., 3., 3.], vec![10.], vec![4., 5.], vec![2., 0.]];
    given(Check::exact(), 0, &values).gives(&layer, &[&[421., 0., 42., 0., 0., 0.], &[421., 5.]]);
}

#[test]
fn without_steps_the_states_stay() {
    let (layer, _) = layer(
        Recurrence::new(Cell::Lstm),
        [0, 1, 2],
        [true, true, false, false, false, false, false],
    );
    Check::exact()
        .input(2, &[1., 2.])
        .input(3, &[3., 4.])
        .gives(&layer, &[&[], &[1., 2.], &[3., 4.]]);
    let backward = layer.plan_forward(&cpus()[0]).unwrap().backward();
    Check::exact()
        .input(1, &[1., 2.])
        .input(2, &[3., 4.])
        .gives(&backward, &[&[], &[0.], &[1., 2.], &[3., 4.]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let gru = |src: &[usize], weights: &[usize]| {
        Recurrent::new(Recurrence::new(Cell::Gru), &plain(src), &plain(weights))
    };
    let valid = || gru(&[5, 1, 6], &[1, 3, 2, 2]);
    for (layer, reason) in [
        (gru(&[5, 1, 6], &[6, 2]), "weights are f32[6, 2], but should be [1, 3, hidden, hidden]"),
        (gru(&[5, 6], &[1, 3, 2, 2]), "src is f32[5, 6], but should be [steps, batch, 6]"),
        (valid().with(CellState, &plain(&[1, 1, 2])), "a cell of the kind Gru takes no cell_state"),
        (
            valid().with(State, &plain(&[1, 2])),
            "state is f32[1, 2], but should have the dimensions [1, 1, 2]",
        ),
    ] {
        assert_eq!(layer.infer().unwrap_err().to_string(), format!("recurrent layer: {reason}"));
    }
}

#[test]
fn a_quantised_state_is_rounded_at_each_step() {
    let recurrence = Recurrence::new(Cell::Simple)
        .activations(&[Eltwise::Relu])
        .quantised([4.0, 1.0], [0.0, 9.0]);
    let layer = Recurrent::new(recurrence, &plain(&[3, 1, 1]), &plain(&[1, 1, 1, 1]));
    let check = Check::exact().input(0, &[0.3, 0.1, 5.0]).input(1, &[2.0]);
    check.gives(&layer, &[&[0.25, 0.5, 2.0], &[2.0]]);
    assert!(recurrence.check_gradient().is_err());
}
