//! What sequence models do around attention and recurrence.

use crate::operators::{Cell, Concat, Linear, Recurrent, RecurrentInput, Reshape};
use crate::{Result, Tensor, compute};
use oxidnn_primitives::ensure;
use std::collections::BTreeMap;

/// The parameters of one recurrent layer. The first axis of each is the direction.
#[derive(Clone, Copy, Debug)]
pub struct RecurrentWeights<'a> {
    /// `[directions, gates × hidden, inputs]`.
    pub input: &'a Tensor,
    /// `[directions, gates × hidden, width]`.
    pub state: &'a Tensor,
    /// Those of the two products, each `[directions, gates × hidden]`.
    pub biases: Option<[&'a Tensor; 2]>,
}

impl Tensor {
    /// The view of `[batch, positions, heads × depth]` as `[batch, heads, positions, depth]`.
    pub fn split_heads(&self, heads: usize) -> Result<Tensor> {
        ensure!(self.rank() == 3, "split heads", "{self:?} should be [batch, positions, features]");
        let split = Reshape::new([heads.try_into().unwrap_or(isize::MAX), -1]).keeping([2, 0]);
        self.apply(split, &[])?.transpose([0, 2, 1, 3])
    }

    /// The inverse of [`Tensor::split_heads`]. For attention's result it is a view.
    pub fn join_heads(&self) -> Result<Tensor> {
        self.transpose([0, 2, 1, 3])?.apply(Reshape::new([-1]).keeping([2, 0]), &[])
    }

    /// The outputs of `op` for this `[steps, batch, inputs]` tensor. One product gives the gates' inputs for
    /// all steps. The `optional` inputs are added to the operator, in any order.
    pub fn recurrent_layer<'a>(
        &self,
        op: Recurrent,
        weights: RecurrentWeights<'a>,
        optional: impl IntoIterator<Item = (RecurrentInput, &'a Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let (RecurrentWeights { input, state, biases }, cell) = (weights, op.recurrence.cell);
        let (directions, gates) = (op.recurrence.direction.count(), cell.gates());
        let rows = state.dims().get(1).copied().unwrap_or(0);
        let fits = |own: &Tensor, rank| own.rank() == rank && own.dims()[..2] == [directions, rows];
        ensure!(
            rows.is_multiple_of(gates)
                && fits(input, 3)
                && fits(state, 3)
                && biases.iter().flatten().all(|own| fits(own, 2)),
            "recurrent layer",
            "{weights:?} should all begin with the axes [{directions}, {gates} × hidden]"
        );
        let (hidden, mut optional) = (
            rows / gates,
            BTreeMap::from_iter(optional.into_iter().map(|(own, x)| (own, x.clone()))),
        );
        let bias = match biases {
            // The reset gate scales the candidate's bias too, so that one cannot join the input's.
            Some([of_input, of_state]) if cell == Cell::Gru => {
                optional.insert(RecurrentInput::ResetBias, of_state.slice(1, 2 * hidden..rows)?);
                let of_gates =
                    of_input.slice(1, 0..2 * hidden)?.add(&of_state.slice(1, 0..2 * hidden)?)?;
                Some(of_gates.apply(Concat::new(1), &[&of_input.slice(1, 2 * hidden..rows)?])?)
            }
            Some([of_input, of_state]) => Some(of_input.add(of_state)?),
            None => None,
        };
        let all_rows =
            |own: &Tensor| own.apply(Reshape::new([-1]).keeping([0, own.rank() - 2]), &[]);
        let parameters: Vec<_> =
            [input].into_iter().chain(&bias).map(all_rows).collect::<Result<_>>()?;
        let src =
            self.apply(Linear::new().precision(op.precision), &Vec::from_iter(&parameters))?;
        let state = state.apply(Reshape::exactly(&[gates, hidden]).keeping([1, 1]), &[])?;
        let op = optional.keys().copied().fold(op, Recurrent::with);
        compute(&op, &Vec::from_iter([&src, &state].into_iter().chain(optional.values())), &mut [])
    }
}
