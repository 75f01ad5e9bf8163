//! [`Binary`](super::Binary) and [`Reduce`](super::Reduce) on integers, `bool` and `f64`.

use super::wide::{self, CHUNK, Wide, combine};
use super::{BinaryOp, ReduceOp};
use crate::kernel::{Call, Prepared};
use crate::{DataType, Error, Result};
use oxidnn_primitives::ensure;

/// Integers wrap around, and their quotients round toward zero.
trait Number: Wide {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// An integer `other` is not 0.
    fn over(self, other: Self) -> Self;

    fn greater(self, other: Self) -> Self {
        if self >= other || self.float().is_nan() { self } else { other }
    }

    fn lesser(self, other: Self) -> Self {
        if self <= other || self.float().is_nan() { self } else { other }
    }
}

impl Number for i64 {
    fn plus(self, other: i64) -> i64 {
        self.wrapping_add(other)
    }

    fn minus(self, other: i64) -> i64 {
        self.wrapping_sub(other)
    }

    fn times(self, other: i64) -> i64 {
        self.wrapping_mul(other)
    }

    fn over(self, other: i64) -> i64 {
        self.wrapping_div(other)
    }
}

impl Number for f64 {
    fn plus(self, other: f64) -> f64 {
        self + other
    }

    fn minus(self, other: f64) -> f64 {
        self - other
    }

    fn times(self, other: f64) -> f64 {
        self * other
    }

    fn over(self, other: f64) -> f64 {
        self / other
    }
}

pub(super) fn binary(op: BinaryOp, call: &Call<'_>) -> Result<Prepared> {
    if call.inputs()[0].data_type().is_float() {
        return wide::elementwise::<f64>(call, move |left, [right, _]| apply(op, left, right));
    }
    wide::elementwise::<i64>(call, move |left, [right, _]| {
        let is_defined = op != BinaryOp::Div || !right[..left.len()].contains(&0);
        ensure!(is_defined, "binary", "an integer is divided by 0");
        apply(op, left, right)
    })
}

fn apply<N: Number>(op: BinaryOp, left: &mut [N], right: &[N]) -> Result<()> {
    match op {
        BinaryOp::Add => combine(left, right, N::plus),
        BinaryOp::Sub => combine(left, right, N::minus),
        BinaryOp::Mul => combine(left, right, N::times),
        BinaryOp::Div => combine(left, right, N::over),
        BinaryOp::Max => combine(left, right, N::greater),
        BinaryOp::Min => combine(left, right, N::lesser),
        BinaryOp::Prelu => {
            combine(left, right, |x, slope| if x > N::default() { x } else { x.times(slope) });
        }
        _ => return Err(Error::unsupported("binary", format!("{op:?} takes only floats"))),
    }
    Ok(())
}

pub(super) fn reduce(op: ReduceOp, axes: &[usize], call: &Call<'_>) -> Result<Prepared> {
    match call.inputs()[0].data_type() {
        DataType::F64 => fold(op, axes, [f64::NEG_INFINITY, f64::INFINITY], call),
        DataType::I64 => fold(op, axes, [i64::MIN, i64::MAX], call),
        DataType::I32 => fold(op, axes, [i32::MIN, i32::MAX].map(i64::from), call),
        DataType::I8 => fold(op, axes, [i8::MIN, i8::MAX].map(i64::from), call),
        DataType::U8 => fold(op, axes, [0, i64::from(u8::MAX)], call),
        _ => fold(op, axes, [0i64, 1], call),
    }
}

/// `lowest` and `highest` bound the tensor's own type.
fn fold<N: Number + Send + Sync>(
    op: ReduceOp,
    axes: &[usize],
    [lowest, highest]: [N; 2],
    call: &Call<'_>,
) -> Result<Prepared> {
    let zero = N::default();
    let (first, step): (N, fn(N, N) -> N) = match op {
        ReduceOp::Sum | ReduceOp::Mean => (zero, N::plus),
        ReduceOp::Max => (lowest, N::greater),
        ReduceOp::Min => (highest, N::lesser),
        ReduceOp::Product => (N::from_integer(1), N::times),
        ReduceOp::L1 => (zero, |sum, x| sum.plus(x.greater(N::default().minus(x)))),
        ReduceOp::L2 | ReduceOp::SumOfSquares => (zero, |sum, x| sum.plus(x.times(x))),
        _ => return Err(Error::unsupported("reduction", format!("{op:?} takes only floats"))),
    };
    let len: usize = axes.iter().map(|&axis| call.inputs()[0].dims()[axis]).product();
    let lines = call.outputs()[0].element_count();
    wide::along_lines(call, axes, move |inputs, outputs| {
        let mut chunk = [zero; CHUNK];
        for line in 0..lines {
            let mut total = first;
            for start in (0..len).step_by(CHUNK) {
                let values = &mut chunk[..CHUNK.min(len - start)];
                wide::load(inputs[0], line * len + start, values);
                total = values.iter().copied().fold(total, step);
            }
            let result = match op {
                ReduceOp::Mean if len == 0 => N::from_float(f64::NAN),
                ReduceOp::Mean => total.over(N::from_integer(len as i64)),
                ReduceOp::L2 => N::from_float(total.float().sqrt()),
                _ => total,
            };
            wide::store(&[result], &mut outputs[0], line);
        }
        Ok(())
    })
}
