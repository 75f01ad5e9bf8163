//! An optimiser's step on one tensor of weights.

mod reference;
#[cfg(test)]
mod tests;
mod vector;

use crate::plan::{Call, Choice, Describe, Implementation, Kernel, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Request, Result, ensure};

/// How weights `w` move against their gradient `g`. The arithmetic is PyTorch's, and moments start at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UpdateRule {
    /// `w -= rate * (g + decay * w)`.
    Sgd,
    /// `m = momentum * m + g + decay * w`, then `w -= rate * m`.
    Momentum,
    /// `m = beta1 * m + (1 - beta1) * g` and `v = beta2 * v + (1 - beta2) * g²`. With each divided
    /// by its `1 - beta^step`, where the first step is 1, `w -= rate * (m / (√v + epsilon) + decay * w)`.
    AdamW,
}

impl UpdateRule {
    /// What it remembers for each weight, under PyTorch's names.
    pub fn moments(self) -> &'static [&'static str] {
        match self {
            UpdateRule::Sgd => &[],
            UpdateRule::Momentum => &["momentum_buffer"],
            UpdateRule::AdamW => &["exp_avg", "exp_avg_sq"],
        }
    }

    /// The numbers that each step is given, in order.
    pub fn settings(self) -> &'static [&'static str] {
        match self {
            UpdateRule::Sgd => &["rate", "decay"],
            UpdateRule::Momentum => &["rate", "decay", "momentum"],
            UpdateRule::AdamW => &["rate", "decay", "beta1", "beta2", "epsilon", "step"],
        }
    }
}

/// Updates `f32`, `f16` or `bf16` weights and their moments in one pass.
///
/// The inputs are the weights, each of the rule's moments in `f32`, the gradient, and the rule's
/// settings in `f64`. The outputs are the new weights and moments. Moments and gradient are row-major.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Update, UpdateRule};
///
/// let cpu = Cpu::new()?;
/// let desc = MemoryDesc::new(&[2], DataType::F32, Layout::RowMajor)?;
/// let plan = Update::new(&desc, UpdateRule::Momentum).plan_in_place(&cpu)?;
/// let (mut weights, mut velocity) = ([1.0f32, 2.0], [4.0f32, 0.0]);
/// let mut state = [(&mut weights).into(), (&mut velocity).into()];
/// plan.execute_in_place(&cpu, &mut state, &[2.0f32, -4.0], &[0.25, 0.0, 0.5])?;
/// assert_eq!((weights, velocity), ([0.0, 3.0], [4.0, -4.0]));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    weights: MemoryDesc,
    rule: UpdateRule,
}

/// The weights and the most moments of any rule.
const MAX_OUTPUTS: usize = 3;

impl Update {
    /// Moves `weights` by `rule`.
    pub fn new(weights: &MemoryDesc, rule: UpdateRule) -> Self {
        Update { weights: weights.clone(), rule }
    }

    /// Plans for each output to replace its input.
    pub fn plan_in_place(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &Vec::from_iter((0..self.output_count()).map(Request::InPlace)))
    }

    fn output_count(&self) -> usize {
        1 + self.rule.moments().len()
    }
}

impl Plan<Update> {
    /// Updates `state`, which holds the weights and then each moment.
    pub fn execute_in_place<'a>(
        &self,
        cpu: &Cpu,
        state: &mut [BufferMut<'_>],
        gradient: impl Into<Buffer<'a>>,
        settings: &[f64],
    ) -> Result<()> {
        let (count, given) = (self.descriptor().output_count(), state.len());
        ensure!(
            given == count,
            Update::NAME,
            "the weights and moments are {count} buffers, not {given}"
        );
        let mut inputs = [Buffer::IN_PLACE; MAX_OUTPUTS + 2];
        (inputs[count], inputs[count + 1]) = (gradient.into(), settings.into());
        self.run(cpu, &inputs[..count + 2], state, None)
    }
}

impl Describe for Update {
    const NAME: &'static str = "update";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: vector::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Update { weights, rule } = self;
        let mut signature =
            Signature::default().input("weights", weights).output("new weights", &weights.any());
        let moment = weights.row_major().f32();
        for role in rule.moments() {
            signature = signature.input(role, &moment).output(role, &moment);
        }
        let signature =
            signature.input("gradient", &weights.row_major()).floats_only(Self::NAME)?;
        let settings = MemoryDesc::new(&[rule.settings().len()], DataType::F64, Layout::RowMajor)?;
        Ok((self.clone(), signature.input("settings", &settings)))
    }
}

/// A kernel that wants the settings as they are, and all else in row-major `f32`.
fn choice(kernel: impl Kernel + 'static, call: &Call) -> Choice {
    let (plain, count) = (call.inputs[0].row_major().f32(), call.outputs.len());
    let mut inputs = vec![plain.clone(); count + 1];
    inputs.push(call.inputs[count + 1].clone());
    Choice::new(kernel, inputs, vec![plain; count])
}
