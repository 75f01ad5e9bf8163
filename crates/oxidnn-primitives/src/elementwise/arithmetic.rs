//! The kernels of [`BinaryOp`] on integers, `bool` and `f64`.

use super::BinaryOp;
use super::typed::{Number, TypedFn, TypedKernel, divide, kernel, lane_type, zip};
use crate::DataType;

pub(super) fn kernel_for(op: BinaryOp, stored: DataType) -> TypedKernel {
    let lane = lane_type(stored);
    let run = match lane {
        DataType::F64 => in_type::<f64>(op),
        DataType::I64 => in_type::<i64>(op),
        DataType::U64 => in_type::<u64>(op),
        _ => in_type::<i32>(op),
    };
    kernel(lane, lane, run)
}

fn in_type<N: Number>(op: BinaryOp) -> TypedFn {
    match op {
        BinaryOp::Add => |isa, operands, dst| zip(isa, operands, dst, N::plus),
        BinaryOp::Sub => |isa, operands, dst| zip(isa, operands, dst, N::minus),
        BinaryOp::Mul => |isa, operands, dst| zip(isa, operands, dst, N::times),
        BinaryOp::Div if N::TYPE.is_float() => {
            |isa, operands, dst| zip(isa, operands, dst, f64::over)
        }
        BinaryOp::Div => |_, operands, dst| divide(operands, dst, N::over),
        BinaryOp::Max => |isa, operands, dst| zip(isa, operands, dst, N::greater),
        BinaryOp::Min => |isa, operands, dst| zip(isa, operands, dst, N::lesser),
        BinaryOp::Prelu => |isa, operands, dst| {
            zip(isa, operands, dst, |x: N, slope| if x > N::ZERO { x } else { x.times(slope) })
        },
    }
}
