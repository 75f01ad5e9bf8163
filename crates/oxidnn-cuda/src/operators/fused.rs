//! What follows a product: its bias and its fused steps, in one pass.

use crate::lack;
use crate::program::{Builder, Op};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{BinaryOp, Fused};

/// A bias broadcasts to the result with `bias_dims`.
pub(super) fn after_product(
    builder: &mut Builder<'_>,
    fused: &[Fused],
    bias_dims: &[usize],
) -> Result<Vec<Op>> {
    let operands = fused.iter().filter(|step| matches!(step, Fused::Binary(_))).count();
    let (mut next, mut ops) = (builder.input_count() - operands, Vec::new());
    if next > 2 {
        ops.push(Op::Binary(BinaryOp::Add, builder.reshape(&builder.floats(2)?, bias_dims)?));
    }
    for &step in fused {
        ops.push(match step {
            Fused::Unary(function) => Op::Unary(function),
            Fused::Binary(op) => {
                next += 1;
                Op::Binary(op, builder.floats(next - 1)?)
            }
            other => return Err(lack(format!("no kernel fuses {other:?}"))),
        });
    }
    Ok(ops)
}
