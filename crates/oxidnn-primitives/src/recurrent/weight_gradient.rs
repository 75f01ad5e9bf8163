//! The gradients of the weights and of the projection: products whose sums run over all steps and sequences.

use super::{Cell, Problem, RecurrentInput};
use crate::plan::Call;
use crate::{Cpu, DataType, Matmul, MemoryDesc, Plan, Result};
use bytemuck::cast_slice_mut;

/// Which of two buffers something lies in, and where it begins there.
#[derive(Clone, Copy)]
struct Start {
    buffer: usize,
    offset: usize,
}

/// The transpose of a part of the records, times some gradients.
struct Term {
    plan: Plan<Matmul>,
    record_start: usize,
    gradients: Start,
    dst: Start,
}

pub(super) struct WeightGradients(Vec<Term>);

impl WeightGradients {
    /// The weights' gradient may also lie as `[direction][state][gate][unit]`. Its products then need no transposing.
    pub(super) fn layout(given: &MemoryDesc) -> MemoryDesc {
        let by_state = given.in_order(&[0, 3, 1, 2]);
        if *given == by_state { by_state } else { given.row_major() }.f32()
    }

    pub(super) fn new(problem: &Problem, call: &Call) -> Result<Self> {
        let is_by_state = !WeightGradients::layout(&call.outputs[1]).is_row_major();
        let Problem { directions, gates, hidden, width, .. } = *problem;
        let (terms, record_len) = (problem.steps * problem.batch, problem.record_len());
        let view = |[rows, columns]: [usize; 2], strides: [usize; 3]| {
            MemoryDesc::strided(
                &[directions, rows, columns],
                DataType::F32,
                &strides.map(usize::cast_signed),
            )
        };
        // It gives `columns` rows of `len` weights. A direction has `total` such rows.
        let term =
            |(record_start, len), gradients: Start, dst: Start, [columns, total]: [usize; 2]| {
                let row_len = [gates * hidden, width][gradients.buffer];
                let left = view([len, terms], [record_len, 1, directions * record_len])?;
                let right = view([terms, columns], [row_len, directions * row_len, 1])?;
                let [down, across] =
                    if is_by_state && dst.buffer == 0 { [total, 1] } else { [1, len] };
                let product = Matmul::new(&left, &right)
                    .dst(&view([len, columns], [total * len, down, across])?);
                Ok(Term { plan: product.plan_forward(&call.cpu)?, record_start, gradients, dst })
            };
        let (old_state, all) = ((problem.old_state_start(), width), gates * hidden);
        let [first, second] = [0, 1].map(|buffer| Start { buffer, offset: 0 });
        let candidate = Start { offset: 2 * hidden * if is_by_state { 1 } else { width }, ..first };
        let of_gates = |count: usize| term(old_state, first, first, [count * hidden, all]);
        let terms = match problem.recurrence.cell {
            Cell::Gru => vec![of_gates(2), term(old_state, second, candidate, [hidden, all])],
            Cell::GruResetFirst => {
                let gradients = Start { offset: 2 * hidden, ..first };
                vec![of_gates(2), term((all, hidden), gradients, candidate, [hidden, all])]
            }
            _ if problem.has(RecurrentInput::Projection) => {
                vec![of_gates(gates), term((all + hidden, hidden), second, second, [width, width])]
            }
            _ => vec![of_gates(gates)],
        };
        terms.into_iter().collect::<Result<_>>().map(WeightGradients)
    }

    pub(super) fn scratch(&self) -> usize {
        let bytes = self.0.iter().map(|term| term.plan.scratch_size()).max();
        bytes.unwrap_or(0).div_ceil(size_of::<f32>())
    }

    /// `gradients` are those of the source and of the other products. `dst` are those of the weights and
    /// of the projection, each empty if it is not wanted.
    pub(super) fn run(
        &self,
        cpu: &Cpu,
        records: &[f32],
        gradients: [&[f32]; 2],
        dst: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) -> Result<()> {
        for &Term { ref plan, record_start, gradients: right, dst: own } in &self.0 {
            if !dst[own.buffer].is_empty() {
                let inputs = [
                    records[record_start..].into(),
                    gradients[right.buffer][right.offset..].into(),
                ];
                plan.run(
                    cpu,
                    &inputs,
                    &mut [(&mut dst[own.buffer][own.offset..]).into()],
                    Some(cast_slice_mut(scratch)),
                )?;
            }
        }
        Ok(())
    }
}
