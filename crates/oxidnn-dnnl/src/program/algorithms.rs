//! oneDNN's elementwise algorithms in oxidnn's terms, for primitives and post-ops alike.

use super::ops::Comparison;
use super::{Op, TensorId};
use crate::constants::alg_kind;
use oxidnn_primitives::{BinaryOp, Eltwise, Error, Formula, Result};

/// The changes that, one after another, are this algorithm. There is at least one.
pub(crate) fn eltwise_ops(algorithm: i32, alpha: f32, beta: f32) -> Result<Vec<Op>> {
    use Eltwise::*;
    use alg_kind::*;
    let times = |scale| Op::linear(scale, 0.0);
    let between =
        |scale: f32, function| vec![times(scale), Op::unary(function), times(scale.recip())];
    let mut chain = match algorithm {
        eltwise_swish | eltwise_hardswish if alpha == 0.0 => {
            vec![times(if algorithm == eltwise_swish { 0.5 } else { beta.clamp(0.0, 1.0) })]
        }
        eltwise_swish => between(alpha, Silu),
        eltwise_hardswish if beta == 0.5 => between(6.0 * alpha, HardSwish),
        eltwise_hardswish => vec![Op::Gate(HardSigmoid { slope: alpha, offset: beta })],
        eltwise_pow if beta == 1.0 => vec![times(alpha)],
        eltwise_pow => vec![Op::power(beta), times(alpha)],
        _ => vec![Op::unary(eltwise_function(algorithm, alpha, beta)?)],
    };
    if chain.len() > 1 {
        chain.retain(|&op| op != times(1.0));
    }
    Ok(chain)
}

/// For an algorithm that is one function.
pub(crate) fn eltwise_function(algorithm: i32, alpha: f32, beta: f32) -> Result<Eltwise> {
    use Eltwise::*;
    use alg_kind::*;
    Ok(match algorithm {
        eltwise_relu | eltwise_relu_use_dst_for_bwd if alpha == 0.0 => Relu,
        eltwise_relu | eltwise_relu_use_dst_for_bwd => LeakyRelu { slope: alpha },
        eltwise_elu | eltwise_elu_use_dst_for_bwd => Elu { alpha },
        eltwise_tanh | eltwise_tanh_use_dst_for_bwd => Tanh,
        eltwise_sqrt | eltwise_sqrt_use_dst_for_bwd => Sqrt,
        eltwise_logistic | eltwise_logistic_use_dst_for_bwd => Sigmoid,
        eltwise_exp | eltwise_exp_use_dst_for_bwd => Exp,
        eltwise_clip | eltwise_clip_v2 | eltwise_clip_v2_use_dst_for_bwd => {
            Clip { min: alpha, max: beta }
        }
        eltwise_square => Square,
        eltwise_abs => Abs,
        eltwise_log => Log,
        eltwise_mish => Mish,
        eltwise_round => Round,
        eltwise_gelu_erf => Gelu,
        eltwise_gelu_tanh => GeluTanh,
        eltwise_linear => Linear { scale: alpha, shift: beta },
        eltwise_soft_relu => Softplus { beta: alpha, threshold: f32::INFINITY },
        eltwise_hardsigmoid => HardSigmoid { slope: alpha, offset: beta },
        _ => return Err(foreign_algorithm("eltwise", algorithm)),
    })
}

/// The change that a binary algorithm makes to its left operand. Only `binary_select` has a condition.
pub(crate) fn binary_step(
    algorithm: i32,
    right: TensorId,
    condition: Option<TensorId>,
) -> Result<Op> {
    use alg_kind::*;
    let compare = |formula, is_swapped| Op::Compare(Comparison { formula, is_swapped }, right);
    Ok(match algorithm {
        binary_add => Op::binary(BinaryOp::Add, right),
        binary_sub => Op::binary(BinaryOp::Sub, right),
        binary_mul => Op::binary(BinaryOp::Mul, right),
        binary_div => Op::binary(BinaryOp::Div, right),
        binary_max => Op::binary(BinaryOp::Max, right),
        binary_min => Op::binary(BinaryOp::Min, right),
        binary_lt | binary_gt => compare(Formula::Less, algorithm == binary_gt),
        binary_le | binary_ge => compare(Formula::LessOrEqual, algorithm == binary_ge),
        binary_eq => compare(Formula::Equal, false),
        binary_ne => compare(Formula::NotEqual, false),
        binary_select => {
            let condition = condition
                .ok_or_else(|| Error::invalid("binary", "binary_select needs a condition"))?;
            Op::Select { condition, other: right }
        }
        _ => return Err(foreign_algorithm("binary", algorithm)),
    })
}

/// The error for an algorithm of another primitive.
pub(crate) fn foreign_algorithm(operation: &'static str, algorithm: i32) -> Error {
    Error::invalid(operation, format!("{algorithm:#x} is not one of its algorithms"))
}
