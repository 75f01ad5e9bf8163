//! Where a run spends its time.

use crate::binding::Step;
use crate::passes::Product;
use oxidnn_ops::internal::{ConvChain, QuantisedProduct};
use oxidnn_ops::ops::{BatchNorm, Binary, Eltwise, Formula, Fused, Gated, LayerNorm, Unary};
use oxidnn_ops::{DataType, MemoryDesc, Operator};
use std::time::Duration;

/// One step of one run, from `Model::profile`.
#[derive(Clone, Debug)]
pub struct StepProfile {
    layer: String,
    operator: String,
    implementation: &'static str,
    arithmetic: &'static str,
    output: MemoryDesc,
    time: Duration,
    flops: u64,
}

impl StepProfile {
    pub(crate) fn new(layer: &str, step: &Step, time: Duration) -> Self {
        StepProfile {
            layer: layer.into(),
            operator: describe(&*step.op),
            implementation: step.prepared.implementation(),
            arithmetic: step.prepared.arithmetic(),
            output: step.prepared.outputs()[0].clone(),
            time,
            flops: step.prepared.flops(),
        }
    }

    /// A step that is part of no graph.
    pub(crate) fn eager(layer: &str, operator: &str, output: &MemoryDesc, time: Duration) -> Self {
        StepProfile {
            layer: layer.into(),
            operator: operator.into(),
            implementation: "eager",
            arithmetic: output.data_type().name(),
            output: output.clone(),
            time,
            flops: 0,
        }
    }

    /// The name of the layer in the model's file, or else its position, such as `#3`. A fused step
    /// has the name of its first layer, and a reorder that of the layer that needs it.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// The operator and what is fused into it, such as `convolution+add+relu`.
    pub fn operator(&self) -> &str {
        &self.operator
    }

    /// The kernel that ran.
    pub fn implementation(&self) -> &str {
        self.implementation
    }

    /// What the kernel computes with, such as `f32`, `bf16`, `u8*i8` or `i16*4bit`. For a product these
    /// are the factors; its sums have 32 bits.
    pub fn arithmetic(&self) -> &str {
        self.arithmetic
    }

    /// The first output, with the layout that the kernel chose.
    pub fn output(&self) -> &MemoryDesc {
        &self.output
    }

    /// How long the step took.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The arithmetic, or 0 if memory bounds the work.
    pub fn flops(&self) -> u64 {
        self.flops
    }
}

fn describe(op: &dyn Operator) -> String {
    let (name, steps): (_, Vec<Fused>) = if let Some(product) = Product::of(op) {
        (Some(op.name()), product.fused().to_vec())
    } else if let Some(product) = op.downcast_ref::<QuantisedProduct>() {
        if product.result == DataType::U8 {
            // Its many steps are only the arithmetic of quantising. A sum of bytes rounds twice.
            let roundings = product.fused.iter().filter(|&&step| step == Eltwise::Round.into());
            return format!(
                "{}{}+quantise",
                op.name(),
                if roundings.count() > 1 { "+add" } else { "" }
            );
        }
        (Some(op.name()), product.fused.clone())
    } else if let Some(chain) = op.downcast_ref::<ConvChain>() {
        return Vec::from_iter(chain.layers.iter().map(|layer| describe(&layer.0))).join("+");
    } else if let Some(formula) = op.downcast_ref::<Formula>() {
        return format!("{formula:?}").to_lowercase();
    } else if let Some(norm) = op.downcast_ref::<BatchNorm>() {
        (Some(op.name()), Vec::from_iter(norm.activation.map(Into::into)))
    } else if let Some(binary) = op.downcast_ref::<Binary>() {
        (None, [binary.op.into()].into_iter().chain(binary.then.map(Fused::from)).collect())
    } else if let Some(norm) = op.downcast_ref::<LayerNorm>() {
        let name = if norm.rms { "rms norm" } else { op.name() };
        return format!("{}{name}", if norm.residual { "add+" } else { "" });
    } else if let Some(gated) = op.downcast_ref::<Gated>() {
        (Some(op.name()), vec![gated.function.into()])
    } else if let Some(unary) = op.downcast_ref::<Unary>() {
        (None, vec![unary.function.into()])
    } else {
        return op.name().into();
    };
    Vec::from_iter(name.map(String::from).into_iter().chain(steps.iter().map(step_name))).join("+")
}

fn step_name(step: &Fused) -> String {
    let with_parameters = match step {
        Fused::Unary(function) => format!("{function:?}"),
        Fused::Binary(op) => format!("{op:?}"),
        _ => format!("{step:?}"),
    };
    with_parameters
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect::<String>()
        .to_lowercase()
}
