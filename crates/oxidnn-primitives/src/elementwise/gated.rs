//! A value times the activation of a gate.

use super::engine::Engine;
use super::gradient::Derivative;
use super::lanes::Operand;
use super::{BinaryOp, Eltwise, reference};
use crate::plan::{
    Call, Choice, Decline, Describe, Implementation, Signature, forward_methods, list_methods,
};
use crate::{MemoryDesc, Plan, Result};

/// `value · function(gate)` in one pass: SwiGLU with [`Eltwise::Silu`], GeGLU with [`Eltwise::Gelu`]
/// and GLU with [`Eltwise::Sigmoid`]. The inputs are `value` and `gate`, with equal dimensions.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Eltwise, Gated, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let desc = MemoryDesc::new(&[2], DataType::F32, Layout::RowMajor)?;
/// let plan = Gated::new(Eltwise::Relu, &desc, &desc).plan_forward(&cpu)?;
/// let mut dst = [0f32; 2];
/// plan.execute(&cpu, &[(&[5f32, 6.0]).into(), (&[-1f32, 2.0]).into()], &mut dst)?;
/// assert_eq!(dst, [0.0, 12.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gated {
    function: Eltwise,
    value: MemoryDesc,
    gate: MemoryDesc,
}

impl Gated {
    /// Gates `value`, whose type the result has.
    pub fn new(function: Eltwise, value: &MemoryDesc, gate: &MemoryDesc) -> Self {
        Gated { function, value: value.clone(), gate: gate.clone() }
    }

    fn signature(&self, operation: &'static str, signature: Signature) -> Result<Signature> {
        self.function.validate(operation)?;
        let signature = signature.input("value", &self.value).input("gate", &self.gate);
        signature.expect_dims(operation, "gate", self.value.dims())?.floats_only(operation)
    }
}

forward_methods!(Gated:
    /// Writes the result to `dst`. `srcs` are the value and the gate.
    srcs
);

impl Describe for Gated {
    const NAME: &'static str = "gated";
    const IMPLEMENTATIONS: &'static [Implementation<Eltwise>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation {
            name: "reference",
            plan: |&function, call| {
                Ok(reference::map(call, move |input| input(0) * function.reference(input(1))))
            },
        },
    ];
    type Problem = Eltwise;

    fn describe(&self) -> Result<(Eltwise, Signature)> {
        let signature = Signature::default().output("dst", &self.value.any());
        Ok((self.function, self.signature(Self::NAME, signature)?))
    }
}

fn plan_vector(&function: &Eltwise, call: &Call) -> Result<Choice, Decline> {
    Ok(Engine::choice(call, 0, move |isa, operands, dst| {
        let [value, gate] = operands.get([0, 1]);
        function.map(isa, gate, dst);
        BinaryOp::Mul.map(isa, [Operand::Dst, value], None, dst);
    }))
}

/// The gradient of a [`Gated`]'s gate, from the inputs `diff_dst`, `value` and `gate`. That of the value is
/// the forward pass with `diff_dst` as its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GatedBackward {
    forward: Gated,
    diff_dst: MemoryDesc,
}

impl Plan<Gated> {
    /// Describes the gate's gradient, with this plan's layouts and types.
    pub fn backward(&self, diff_dst: &MemoryDesc) -> GatedBackward {
        let (function, inputs) = (self.descriptor().function, self.input_descs());
        GatedBackward {
            forward: Gated::new(function, &inputs[0], &inputs[1]),
            diff_dst: diff_dst.clone(),
        }
    }
}

list_methods!(GatedBackward, plan);

impl Describe for GatedBackward {
    const NAME: &'static str = "gated backward";
    const IMPLEMENTATIONS: &'static [Implementation<Eltwise>] = &[
        Implementation { name: "vector", plan: plan_gradient },
        Implementation { name: "reference", plan: plan_gradient_reference },
    ];
    type Problem = Eltwise;

    fn describe(&self) -> Result<(Eltwise, Signature)> {
        let Gated { function, gate, .. } = &self.forward;
        let signature =
            Signature::default().input("diff_dst", &self.diff_dst).output("diff_gate", &gate.any());
        let signature = signature.expect_dims(Self::NAME, "diff_dst", gate.dims())?;
        Ok((*function, self.forward.signature(Self::NAME, signature)?))
    }
}

fn plan_gradient_reference(&function: &Eltwise, call: &Call) -> Result<Choice, Decline> {
    let derivative = Derivative { function, reads_dst: false };
    Ok(reference::map(call, move |input| derivative.reference(input(0) * input(1), input(2))))
}

fn plan_gradient(&function: &Eltwise, call: &Call) -> Result<Choice, Decline> {
    let derivative = Derivative { function, reads_dst: false };
    Ok(Engine::choice(call, 2, move |isa, operands, diff_gate| {
        let [diff_dst, value, gate] = operands.get([0, 1, 2]);
        BinaryOp::Mul.map(isa, [diff_dst, value], None, diff_gate);
        derivative.map(isa, [Operand::Dst, gate], diff_gate);
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType;
    use crate::testing::{self, Check, any_layout, cpus, plain};
    use proptest::sample::select;

    #[test]
    fn matches_the_reference() {
        let layout = || any_layout(&[3, 5, 37], DataType::F32);
        let functions = select(&[Eltwise::Silu, Eltwise::Gelu, Eltwise::Sigmoid, Eltwise::Relu]);
        testing::for_all(12, (layout(), layout(), functions), |(value, gate, function)| {
            let gated = Gated::new(function, &value, &gate);
            Check::within(1e-6).against_reference(&gated);
            Check::within(1e-6)
                .against_reference(&gated.plan_forward(&cpus()[0]).unwrap().backward(&gate));
        });
    }

    #[test]
    fn the_gradient_matches_finite_differences() {
        let gated = Gated::new(Eltwise::Silu, &plain(&[5]), &plain(&[5]));
        let backward = gated.plan_forward(&cpus()[0]).unwrap().backward(&plain(&[5]));
        Check::within(1e-3).against_finite_differences(&gated, &backward);
    }
}
