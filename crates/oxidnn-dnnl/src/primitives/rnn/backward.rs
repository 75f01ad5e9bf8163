//! The backward pass.

use super::network::{Layer, Network, Prepared, Sizes};
use super::number::*;
use crate::constants::rnn_flags;
use crate::primitives::prelude::*;
use crate::primitives::product::multiply;
use oxidnn_primitives::{Primitive, RecurrentInput, ReduceOp};

pub(super) fn translate(program: &mut Builder<'_>, network: &Network) -> Result<()> {
    let Sizes { steps, batch, layers, directions, inputs, width, .. } = network.sizes;
    let [Some(diff_src), Some(diff_dst)] = [SRC, DST].map(|own| network.tensor(gradient(own)))
    else {
        return Err(Error::invalid(
            program.name,
            "the gradients of src_layer and dst_layer need descriptors",
        ));
    };
    for direction in 0..directions {
        let mut diff = network.side(program, diff_dst, direction)?;
        for index in (0..layers).rev() {
            let pass = LayerPass { network, layer: Layer { index, direction } };
            let src = match index.checked_sub(1) {
                Some(index) => {
                    LayerPass { layer: Layer { index, direction }, ..pass }.kept(program)?[1]
                }
                None => network.required(SRC),
            };
            let diff_gates = pass.through_recurrence(program, diff)?;
            let rows = pass.through_factors(program, src, diff_gates)?;
            diff =
                program.reshape(rows, &[steps, batch, if index == 0 { inputs } else { width }])?;
        }
        deliver(program, diff, diff_src, direction > 0)?;
    }
    Ok(())
}

/// Writes `values` to `dst`, which has the same dimensions but for unit axes, or adds them to it.
fn deliver(program: &mut Builder<'_>, values: TensorId, dst: TensorId, adds: bool) -> Result<()> {
    let dims = program[dst].dims().to_vec();
    let values = program.read_as(values, &dims)?;
    program.apply(values, &Vec::from_iter(adds.then_some(Op::add(dst))), dst)
}

#[derive(Clone, Copy)]
struct LayerPass<'a> {
    network: &'a Network,
    layer: Layer,
}

impl LayerPass<'_> {
    fn kept(&self, program: &mut Builder<'_>) -> Result<[TensorId; 2]> {
        Ok(self.network.in_workspace(program, self.layer)?.expect("a backward pass has one"))
    }

    /// Gives this layer's part of the gradient of an argument, or some rows of a bias's. Those of
    /// parameters are added to what is there, unless the flags say otherwise.
    fn give(
        &self,
        program: &mut Builder<'_>,
        number: i32,
        values: TensorId,
        first_row: usize,
    ) -> Result<()> {
        let Some(mut part) = self.network.part(program, gradient(number), self.layer)? else {
            return Ok(());
        };
        if number == BIAS {
            let rows = program[values].element_count() / self.network.sizes.hidden.max(1);
            part = program.part(part, &[(2, first_row..first_row + rows)])?;
        }
        let overwrites = self.network.settings.flags == rnn_flags::rnn_flags_diff_weights_overwrite;
        deliver(program, values, part, number >= WEIGHTS && !overwrites)
    }

    /// From the gradient of the layer's result to that of the gates' inputs.
    fn through_recurrence(
        &self,
        program: &mut Builder<'_>,
        diff_result: TensorId,
    ) -> Result<TensorId> {
        let (LayerPass { network, layer }, Sizes { steps, batch, gates, hidden, .. }) =
            (*self, self.network.sizes);
        let Prepared { recurrent, inputs: parameters, optional } =
            network.prepare(program, layer)?;
        let (results, mut inputs) = (recurrent.infer()?, vec![diff_result]);
        for (number, desc) in
            [LAST_STATE, LAST_CELL_STATE].into_iter().zip(&results[1..results.len() - 1])
        {
            let given = network.read(program, gradient(number), layer, desc.dims())?;
            inputs.push(given.map_or_else(|| program.constant(desc.dims(), 0.0), Ok)?);
        }
        inputs.extend([self.kept(program)?[0]].into_iter().chain(parameters));
        let backward = recurrent.plan_forward(&program.cpu)?.backward();
        // As oneDNN's weights lie.
        let by_state = backward.infer()?[1].row_major().permute(&[0, 3, 1, 2])?.row_major();
        let backward = backward.diff_weights(&by_state.permute(&[0, 2, 3, 1])?);
        let settled = |desc: MemoryDesc| if desc.is_any() { desc.row_major() } else { desc };
        let outputs = Vec::from_iter(
            backward.infer()?.into_iter().map(|desc| program.temporary(settled(desc))),
        );
        program.main(&backward, &inputs, &outputs)?;

        if !network.state_is_input() {
            let weights = program.permute(outputs[1], &[0, 3, 1, 2])?;
            self.give(program, STATE_WEIGHTS, weights, 0)?;
        }
        for (input, &values) in optional.into_iter().zip(&outputs[2..]) {
            match input {
                RecurrentInput::State => self.give(program, STATE, values, 0)?,
                RecurrentInput::CellState => self.give(program, CELL_STATE, values, 0)?,
                RecurrentInput::ResetBias => self.give(program, BIAS, values, gates)?,
                RecurrentInput::Peepholes => self.give(program, PEEPHOLES, values, 0)?,
                RecurrentInput::Projection => {
                    let transposed = program.permute(values, &[0, 2, 1])?;
                    self.give(program, PROJECTION, transposed, 0)?;
                }
                _ => self.give_attention(program, values)?,
            }
        }
        program.reshape(outputs[0], &[steps * batch, gates * hidden])
    }

    /// All layers and units share one attention score, and their scales are one minus that.
    fn give_attention(&self, program: &mut Builder<'_>, diff_scales: TensorId) -> Result<()> {
        let Some(dst) = self.network.tensor(gradient(ATTENTION)) else { return Ok(()) };
        let sums = program.temporary_like(dst);
        program.reduce(ReduceOp::Sum, diff_scales, sums)?;
        let negated = program.mapped(sums, &[Op::linear(-1.0, 0.0)])?;
        deliver(
            program,
            negated,
            dst,
            self.layer.direction > 0 || self.layer.index + 1 < self.network.sizes.layers,
        )
    }

    /// From there to the gradient of the layer's input, as a matrix.
    fn through_factors(
        &self,
        program: &mut Builder<'_>,
        src: TensorId,
        diff_gates: TensorId,
    ) -> Result<TensorId> {
        let sums = program.floats(&[1, program[diff_gates].dims()[1]])?;
        program.reduce(ReduceOp::Sum, diff_gates, sums)?;
        self.give(program, BIAS, sums, 0)?;

        let mut diff_src = src;
        for (number, [rows, weights]) in self.network.factors(program, self.layer, src)? {
            let [diff_rows, diff_weights] = [rows, weights]
                .map(|own| program.temporary(program[own].row_major().with_type(DataType::F32)));
            let [rows, weights] =
                [program.permute(rows, &[1, 0])?, program.permute(weights, &[1, 0])?];
            multiply(program, [rows, diff_gates], None, diff_weights)?;
            self.give(program, number, diff_weights, 0)?;
            multiply(program, [diff_gates, weights], None, diff_rows)?;
            if number == WEIGHTS {
                diff_src = diff_rows;
            } else {
                self.give(program, STATE, diff_rows, 0)?;
            }
        }
        Ok(diff_src)
    }
}
