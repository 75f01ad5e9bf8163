//! oneDNN's elementwise algorithms in oxidnn's terms, for primitives and post-ops alike.

use crate::constants::{alg_kind, text};
use oxidnn_primitives::{BinaryOp, Eltwise, Error, Result};

/// The functions that, one after another, are this algorithm. There is at least one.
pub(crate) fn eltwise_functions(algorithm: i32, alpha: f32, beta: f32) -> Result<Vec<Eltwise>> {
    use Eltwise::*;
    use alg_kind::*;
    let times = |scale| Linear { scale, shift: 0.0 };
    let mut chain = match algorithm {
        eltwise_relu | eltwise_relu_use_dst_for_bwd if alpha == 0.0 => vec![Relu],
        eltwise_relu | eltwise_relu_use_dst_for_bwd => vec![LeakyRelu { slope: alpha }],
        eltwise_elu | eltwise_elu_use_dst_for_bwd => vec![Elu { alpha }],
        eltwise_tanh | eltwise_tanh_use_dst_for_bwd => vec![Tanh],
        eltwise_sqrt | eltwise_sqrt_use_dst_for_bwd => vec![Sqrt],
        eltwise_logistic | eltwise_logistic_use_dst_for_bwd => vec![Sigmoid],
        eltwise_exp | eltwise_exp_use_dst_for_bwd => vec![Exp],
        eltwise_clip | eltwise_clip_v2 | eltwise_clip_v2_use_dst_for_bwd => {
            vec![Clip { min: alpha, max: beta }]
        }
        eltwise_square => vec![Square],
        eltwise_abs => vec![Abs],
        eltwise_log => vec![Log],
        eltwise_mish => vec![Mish],
        eltwise_gelu_erf => vec![Gelu],
        eltwise_gelu_tanh => vec![GeluTanh],
        eltwise_linear => vec![Linear { scale: alpha, shift: beta }],
        eltwise_soft_relu => vec![Softplus { beta: alpha, threshold: f32::INFINITY }],
        eltwise_hardsigmoid => vec![HardSigmoid { slope: alpha, offset: beta }],
        eltwise_swish | eltwise_hardswish if alpha == 0.0 => {
            vec![times(if algorithm == eltwise_swish { 0.5 } else { beta.clamp(0.0, 1.0) })]
        }
        eltwise_swish => vec![times(alpha), Silu, times(alpha.recip())],
        eltwise_hardswish if beta == 0.5 => {
            vec![times(6.0 * alpha), HardSwish, times((6.0 * alpha).recip())]
        }
        eltwise_pow if beta == -1.0 => vec![Reciprocal, times(alpha)],
        eltwise_pow if beta == 0.5 => vec![Sqrt, times(alpha)],
        eltwise_pow if beta == 1.0 => vec![times(alpha)],
        eltwise_pow if beta == 2.0 => vec![Square, times(alpha)],
        eltwise_hardswish | eltwise_pow | eltwise_round => {
            let lack = format!("{} with beta {beta}", text(name(algorithm)));
            return Err(Error::unsupported("eltwise", lack));
        }
        _ => return Err(foreign_algorithm("eltwise", algorithm)),
    };
    if chain.len() > 1 {
        chain.retain(|&function| function != times(1.0));
    }
    Ok(chain)
}

pub(crate) fn binary_op(algorithm: i32) -> Result<BinaryOp> {
    Ok(match algorithm {
        alg_kind::binary_add => BinaryOp::Add,
        alg_kind::binary_sub => BinaryOp::Sub,
        alg_kind::binary_mul => BinaryOp::Mul,
        alg_kind::binary_div => BinaryOp::Div,
        alg_kind::binary_max => BinaryOp::Max,
        alg_kind::binary_min => BinaryOp::Min,
        alg_kind::binary_ge..=alg_kind::binary_select => {
            return Err(Error::unsupported("binary", text(alg_kind::name(algorithm))));
        }
        _ => return Err(foreign_algorithm("binary", algorithm)),
    })
}

/// The error for an algorithm of another primitive.
pub(crate) fn foreign_algorithm(operation: &'static str, algorithm: i32) -> Error {
    Error::invalid(operation, format!("{algorithm:#x} is not one of its algorithms"))
}
