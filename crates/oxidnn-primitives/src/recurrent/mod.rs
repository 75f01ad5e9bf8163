//! Recurrent layers.

mod backward;
mod forward;
mod gradient;
mod problem;
mod recurrence;
mod reference;
mod steps;
#[cfg(test)]
mod tests;
mod weight_gradient;

pub use backward::RecurrentBackward;
pub use recurrence::{Cell, Direction, Recurrence, RecurrentInput};

use crate::plan::{Describe, Implementation, Signature, list_methods};
use crate::{MemoryDesc, Precision, Result};
use problem::Problem;

/// The recurrence of an RNN, an LSTM or a GRU, over all the steps of a batch of sequences.
///
/// Its source is the gates' inputs: the layer's input times its input weights, plus the biases. That
/// is one [`Matmul`](crate::Matmul) for all steps and directions. Each step here multiplies the state by
/// `weights`, and works out the gates while those sums are in the first cache.
///
/// | Argument | Dimensions | |
/// | --- | --- | --- |
/// | `src` | `[steps, batch, directions × gates × hidden]` | |
/// | `weights` | `[directions, gates, hidden, width]` | The width is `hidden`, unless there is a projection. Leave the layout open, and reorder them once |
/// | Each [`RecurrentInput`] that is asked for | | |
/// | The output `dst` | `[steps, batch, directions × width]` | The state after each step |
/// | The output `last_state` | `[directions, batch, width]` | |
/// | An LSTM's output `last_cell_state` | `[directions, batch, hidden]` | |
/// | The output `record`, if asked for | | What the backward pass reads, in the type of `src` |
///
/// ```
/// use oxidnn_primitives::{Cell, Cpu, DataType, Eltwise, Layout, MemoryDesc, Recurrence, Recurrent};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[3, 1, 1], DataType::F32, Layout::RowMajor)?;
/// let weights = MemoryDesc::new(&[1, 1, 1, 1], DataType::F32, Layout::RowMajor)?;
/// let recurrence = Recurrence::new(Cell::Simple).activations(&[Eltwise::Relu]);
/// let plan = Recurrent::new(recurrence, &src, &weights).plan_forward(&cpu)?;
/// let (mut dst, mut last) = ([0f32; 3], [0f32]);
/// let inputs = [(&[1f32, 2.0, 3.0]).into(), (&[10f32]).into()];
/// plan.execute(&cpu, &inputs, &mut [(&mut dst).into(), (&mut last).into()])?;
/// assert_eq!((dst, last), ([1.0, 12.0, 123.0], [123.0]));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrent {
    recurrence: Recurrence,
    src: MemoryDesc,
    weights: MemoryDesc,
    /// By [`RecurrentInput`].
    optional: [Option<MemoryDesc>; RecurrentInput::ALL.len()],
    record: bool,
    precision: Precision,
}

impl Recurrent {
    /// A layer whose states start at zero. The floats are `f32`, `f16` or `bf16`.
    pub fn new(recurrence: Recurrence, src: &MemoryDesc, weights: &MemoryDesc) -> Self {
        let (src, weights, optional) = (src.clone(), weights.clone(), Default::default());
        Recurrent { recurrence, src, weights, optional, record: false, precision: Precision::F32 }
    }

    /// Adds an input.
    pub fn with(mut self, input: RecurrentInput, desc: &MemoryDesc) -> Self {
        self.optional[input as usize] = Some(desc.clone());
        self
    }

    /// Adds the output `record`.
    pub fn keep_record(self) -> Self {
        Recurrent { record: true, ..self }
    }

    /// Sets how exact the factors of the products are, if less so than the engine's.
    pub fn precision(self, precision: Precision) -> Self {
        Recurrent { precision, ..self }
    }

    /// The optional inputs that it has, in order.
    fn given(&self) -> impl Iterator<Item = (RecurrentInput, &MemoryDesc)> {
        let all = RecurrentInput::ALL.into_iter().zip(&self.optional);
        all.filter_map(|(input, desc)| Some((input, desc.as_ref()?)))
    }
}

list_methods!(Recurrent, plan_forward);

const BACKWARD_IMPLEMENTATIONS: &[Implementation<Problem>] = &[
    Implementation { name: "stepwise", plan: gradient::plan },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for Recurrent {
    const NAME: &'static str = "recurrent layer";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "stepwise", plan: forward::plan },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (problem, mut signature) =
            (Problem::new(self, 1)?, Signature::default().input("src", &self.src));
        let results = problem.results(self.src.data_type())?;
        for (role, desc) in ["dst", "last_state", "last_cell_state"].into_iter().zip(&results) {
            signature = signature.output(role, desc);
        }
        if self.record {
            signature = signature.output("record", &problem.record_desc(self.src.data_type())?);
        }
        Ok((problem, problem.add_inputs(self, signature)?.flops(problem.flops())))
    }
}
