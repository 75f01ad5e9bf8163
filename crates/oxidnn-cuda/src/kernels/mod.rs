//! Our own kernels: their source, and the numbers that both sides must agree on.

mod jobs;
mod walk;

pub(crate) use jobs::*;

use crate::lack;
use oxidnn_ops::ops::{BinaryOp, Eltwise};
use oxidnn_ops::{DataType, Result};

/// The most buffers of one kernel.
pub(crate) const BUFFERS: usize = 8;
/// The most steps of one launch of `map`.
pub(crate) const STEPS: usize = 16;
/// The most axes of a walk, once neighbours are merged.
const RANK: usize = 6;

/// Defines enums, and `ENUMS` with the same ones in C++.
macro_rules! shared_enums {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident),* $(,)? })*) => {
        $($(#[$doc])* #[derive(Clone, Copy, Debug, PartialEq)] pub(crate) enum $name { $($variant),* })*

        const ENUMS: &str = concat!($("struct ", stringify!($name), " { enum { ", $(stringify!($variant), ", ",)* "}; };\n",)*);
    };
}

shared_enums! {
    /// `OpenClip` passes no gradient at its bounds.
    Function {
        Clip, OpenClip, LeakyRelu, Elu, Gelu, GeluTanh, Sigmoid, Tanh, Softsign, Softplus, HardSigmoid,
        HardSwish, Silu, Mish, Linear, Abs, Sqrt, Exp, Log, Erf, Square, Reciprocal, Round,
    }
    Operation { Add, Sub, Mul, Div, Max, Min, Prelu }
    StepKind { Unary, Binary, GradientAtArgument, GradientAtResult, GradientOfLeft, GradientOfRight, KeepIfAtLeast }
    Type { F32, F64, F16, Bf16, I64, I32, I8, U8, Bool }
}

/// All kernels, as one unit.
pub(crate) fn source() -> String {
    let limits = format!("constexpr int BUFFERS = {BUFFERS}, STEPS = {STEPS}, RANK = {RANK};\n");
    let files = [
        include_str!("common.cuh"),
        include_str!("functions.cuh"),
        include_str!("elementwise.cu"),
        include_str!("windows.cu"),
        include_str!("training.cu"),
    ];
    [&limits, ENUMS].into_iter().chain(files).collect()
}

/// Matches the variants that have the same name on both sides.
macro_rules! namesakes {
    ($value:expr, $from:ident: $($variant:ident)*) => {
        match $value {
            $($from::$variant => Ok(Self::$variant),)*
            other => Err(lack(format!("no kernel has {other:?}"))),
        }
    };
}

impl Function {
    /// With its two parameters.
    pub(crate) fn of(function: Eltwise) -> Result<(Self, [f32; 2])> {
        const SELU: [f32; 2] = [1.050_701, 1.758_099_3];
        Ok(match function {
            Eltwise::Relu => (Self::OpenClip, [0.0, f32::INFINITY]),
            Eltwise::Relu6 => (Self::OpenClip, [0.0, 6.0]),
            Eltwise::Clip { min, max } => (Self::Clip, [min, max]),
            Eltwise::LeakyRelu { slope } => (Self::LeakyRelu, [slope, 0.0]),
            Eltwise::Elu { alpha } => (Self::Elu, [1.0, alpha]),
            Eltwise::Selu => (Self::Elu, SELU),
            Eltwise::Softplus { beta, threshold } => (Self::Softplus, [beta, threshold]),
            Eltwise::HardSigmoid { slope, offset } => (Self::HardSigmoid, [slope, offset]),
            Eltwise::Linear { scale, shift } => (Self::Linear, [scale, shift]),
            plain => {
                let own = namesakes!(plain, Eltwise:
                    Gelu GeluTanh Sigmoid Tanh Softsign HardSwish Silu Mish Abs Sqrt Exp Log Erf Square Reciprocal Round);
                (own?, [0.0; 2])
            }
        })
    }
}

impl Operation {
    pub(crate) fn of(op: BinaryOp) -> Result<Self> {
        namesakes!(op, BinaryOp: Add Sub Mul Div Max Min Prelu)
    }
}

impl Type {
    pub(crate) fn of(data_type: DataType) -> Result<Self> {
        namesakes!(data_type, DataType: F32 F64 F16 Bf16 I64 I32 I8 U8 Bool)
    }
}
