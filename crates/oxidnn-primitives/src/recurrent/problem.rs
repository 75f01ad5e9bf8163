//! A validated recurrent layer, and its inputs as all kernels see them.

use super::{Cell, Direction, Recurrence, Recurrent, RecurrentInput};
use crate::gemm::flops;
use crate::plan::{Args, Call, Describe, Signature, check_per_sequence};
use crate::{DataType, Layout, MemoryDesc, Result, ensure};
use RecurrentInput::{CellState, Lengths, Peepholes, Projection, ResetBias, State, UpdateScales};

const NAME: &str = Recurrent::NAME;

/// A step's record, for one sequence and one direction, has in order:
///
/// 1. each gate after its activation, in the order of the source;
/// 2. an LSTM's old cell state, or a GRU's `R·h + reset bias` or `reset * h`;
/// 3. with a projection, `h` before that;
/// 4. the old state.
///
/// Past a sequence's length it is zeros.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub(super) recurrence: Recurrence,
    pub(super) steps: usize,
    pub(super) batch: usize,
    pub(super) directions: usize,
    pub(super) gates: usize,
    pub(super) hidden: usize,
    /// Of the state.
    pub(super) width: usize,
    /// The number of this input, and those of the optional ones.
    pub(super) weights: usize,
    optional: [Option<usize>; RecurrentInput::ALL.len()],
}

impl Problem {
    /// The weights are the input with the number `weights`.
    pub(super) fn new(layer: &Recurrent, weights: usize) -> Result<Problem> {
        let &Recurrent { recurrence, ref src, .. } = layer;
        let (cell, directions) = (recurrence.cell, recurrence.direction.count());
        let gates = cell.gates();
        recurrence
            .activations
            .iter()
            .chain(recurrence.rounding.iter().flatten())
            .try_for_each(|function| function.validate(NAME))?;
        let clip = recurrence.clip.map_or(0.0, |clip| clip.0);
        ensure!(clip >= 0.0, NAME, "the clip should be 0 or more, but is {clip}");
        let projects = layer.optional[Projection as usize].is_some();
        let [own_directions, own_gates, hidden, width] =
            layer.weights.dims().try_into().unwrap_or([0; 4]);
        ensure!(
            [own_directions, own_gates] == [directions, gates] && (projects || width == hidden),
            NAME,
            "weights are {}, but should be [{directions}, {gates}, hidden, {}]",
            layer.weights,
            if projects { "width" } else { "hidden" }
        );
        let (len, [steps, batch, own_len]) =
            (directions * gates * hidden, src.dims().try_into().unwrap_or([0; 3]));
        ensure!(
            src.rank() == 3 && own_len == len,
            NAME,
            "src is {src}, but should be [steps, batch, {len}]"
        );

        let mut optional = [None; _];
        for (number, (input, desc)) in (weights + 1..).zip(layer.given()) {
            let (owner, dims): (_, &[usize]) = match input {
                State => (cell, &[directions, batch, width]),
                CellState => (Cell::Lstm, &[directions, batch, hidden]),
                ResetBias => (Cell::Gru, &[directions, hidden]),
                Peepholes => (Cell::Lstm, &[directions, 3, hidden]),
                Projection => (Cell::Lstm, &[directions, width, hidden]),
                UpdateScales if cell == Cell::GruResetFirst => {
                    (cell, &[steps, batch, directions * hidden])
                }
                UpdateScales => (Cell::Gru, &[steps, batch, directions * hidden]),
                Lengths => (cell, &[batch]),
            };
            let [role, _] = input.roles();
            ensure!(owner == cell, NAME, "a cell of the kind {cell:?} takes no {role}");
            ensure!(
                desc.dims() == dims,
                NAME,
                "{role} is {desc}, but should have the dimensions {dims:?}"
            );
            optional[input as usize] = Some(number);
        }
        Ok(Problem {
            recurrence,
            steps,
            batch,
            directions,
            gates,
            hidden,
            width,
            weights,
            optional,
        })
    }

    /// Appends the inputs from the weights on.
    pub(super) fn add_inputs(&self, layer: &Recurrent, signature: Signature) -> Result<Signature> {
        let floats = layer.given().filter(|own| own.0 != Lengths);
        let signature = signature.input("weights", &layer.weights).precision(layer.precision);
        let signature =
            floats.fold(signature, |all, (input, desc)| all.input(input.roles()[0], desc));
        match &layer.optional[Lengths as usize] {
            Some(lengths) => {
                signature.floats_only(NAME)?.per_sequence(NAME, "lengths", lengths, self.batch)
            }
            None => signature.floats_only(NAME),
        }
    }

    /// The outputs but the record.
    pub(super) fn results(&self, data_type: DataType) -> Result<Vec<MemoryDesc>> {
        let Problem { steps, batch, directions, hidden, width, .. } = *self;
        let all = [
            [steps, batch, directions * width],
            [directions, batch, width],
            [directions, batch, hidden],
        ];
        all[..self.result_count()]
            .iter()
            .map(|dims| MemoryDesc::new(dims, data_type, Layout::Any))
            .collect()
    }

    pub(super) fn result_count(&self) -> usize {
        2 + usize::from(self.recurrence.cell == Cell::Lstm)
    }

    pub(super) fn record_desc(&self, data_type: DataType) -> Result<MemoryDesc> {
        let dims = [self.steps, self.batch, self.directions, self.record_len()];
        MemoryDesc::new(&dims, data_type, Layout::RowMajor)
    }

    pub(super) fn record_len(&self) -> usize {
        self.old_state_start() + self.width
    }

    /// An LSTM without any of its variations. Its gates are computed in registers, all at once.
    pub(super) fn is_usual_lstm(&self) -> bool {
        let Recurrence { direction, onnx_order, .. } = self.recurrence;
        self.recurrence == Recurrence::new(Cell::Lstm).direction(direction).onnx_order(onnx_order)
            && !self.has(Peepholes)
            && !self.has(Projection)
    }

    /// Where the old state begins in a record.
    pub(super) fn old_state_start(&self) -> usize {
        (self.gates + usize::from(self.gates > 1) + usize::from(self.has(Projection))) * self.hidden
    }

    pub(super) fn flops(&self) -> u64 {
        let products = self.gates + usize::from(self.has(Projection));
        flops([self.steps, self.batch, self.directions, products, self.hidden, self.width].iter())
    }

    pub(super) fn number(&self, input: RecurrentInput) -> Option<usize> {
        self.optional[input as usize]
    }

    pub(super) fn has(&self, input: RecurrentInput) -> bool {
        self.number(input).is_some()
    }

    /// The backward pass's output for an optional input, which is empty if there is none.
    pub(super) fn gradient<'a>(&self, args: &mut Args<'a>, input: RecurrentInput) -> &'a mut [f32] {
        self.number(input).map_or(&mut [], |number| args.output(number + 1 - self.weights))
    }

    /// The position in the sequences of a direction's step.
    pub(super) fn time(&self, direction: usize, step: usize) -> usize {
        let is_reverse = direction == 1 || self.recurrence.direction == Direction::Reverse;
        if is_reverse { self.steps - 1 - step } else { step }
    }

    /// The number of a row of the source, the result or the record, if each direction's part counts as one.
    pub(super) fn row(&self, time: usize, sequence: usize, direction: usize) -> usize {
        (time * self.batch + sequence) * self.directions + direction
    }

    /// All inputs and all outputs in row-major `f32`, but the lengths in `i64`.
    pub(super) fn plain_arguments(&self, call: &Call) -> [Vec<MemoryDesc>; 2] {
        let [mut inputs, outputs] = [&call.inputs, &call.outputs]
            .map(|all| Vec::from_iter(all.iter().map(|own| own.row_major().f32())));
        if let Some(lengths) = self.number(Lengths) {
            inputs[lengths] = inputs[lengths].with_type(DataType::I64);
        }
        [inputs, outputs]
    }

    pub(super) fn small_inputs<'a>(&self, args: &Args<'a>) -> Result<SmallInputs<'a>> {
        let lengths = self.number(Lengths).map(|number| args.input(number));
        check_per_sequence(NAME, "lengths", lengths.unwrap_or_default(), self.steps)?;
        let [state, cell_state, reset_bias, peepholes, update_scales] =
            [State, CellState, ResetBias, Peepholes, UpdateScales]
                .map(|input| self.number(input).map_or(&[][..], |number| args.input(number)));
        Ok(SmallInputs { state, cell_state, reset_bias, peepholes, update_scales, lengths })
    }
}

/// The optional inputs but the projection. One that is not given is empty.
pub(super) struct SmallInputs<'a> {
    pub(super) state: &'a [f32],
    pub(super) cell_state: &'a [f32],
    pub(super) reset_bias: &'a [f32],
    pub(super) peepholes: &'a [f32],
    pub(super) update_scales: &'a [f32],
    lengths: Option<&'a [i64]>,
}

impl SmallInputs<'_> {
    pub(super) fn is_within(&self, sequence: usize, time: usize) -> bool {
        self.lengths.is_none_or(|lengths| time < lengths[sequence] as usize)
    }
}

/// Sets a state to its first value, which is zeros if that is empty.
pub(super) fn initialise(state: &mut [f32], first: &[f32]) {
    if first.is_empty() { state.fill(0.0) } else { state.copy_from_slice(first) }
}
