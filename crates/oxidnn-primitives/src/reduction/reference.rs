//! Reduction, one element at a time.

use super::{ReduceOp, Reduction, ReductionBackward};
use crate::indices::Indices;
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline};

/// For each result in turn, where its values lie in the row-major source.
fn groups(reduction: &Reduction) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let (dims, dst_dims) = (reduction.src.dims(), reduction.dst_dims());
    let extent = |axis| if reduction.axes.contains(&axis) { dims[axis] } else { 1 };
    let group_dims: Dims = (0..dims.len()).map(extent).collect();
    let offset =
        move |index: Dims| index.iter().zip(dims).fold(0, |offset, (at, size)| offset * size + at);
    Indices::new(&dst_dims)
        .map(offset)
        .map(move |start| Indices::new(&group_dims).map(move |index| start + offset(index)))
}

fn reduce(op: ReduceOp, values: impl Iterator<Item = f64>) -> f64 {
    let sum = |a, b| a + b;
    match op {
        ReduceOp::Sum => values.fold(0.0, sum),
        ReduceOp::Mean => {
            let (total, count) = values.fold((0.0, 0.0), |(total, n), x| (total + x, n + 1.0));
            total / count
        }
        ReduceOp::Max => {
            values.fold(f64::NEG_INFINITY, |max, x| if x > max || x.is_nan() { x } else { max })
        }
        ReduceOp::Min => {
            values.fold(f64::INFINITY, |min, x| if x < min || x.is_nan() { x } else { min })
        }
        ReduceOp::Product => values.product(),
        ReduceOp::L1 => values.map(f64::abs).fold(0.0, sum),
        ReduceOp::L2 => reduce(ReduceOp::SumOfSquares, values).sqrt(),
        ReduceOp::SumOfSquares => values.map(|x| x * x).fold(0.0, sum),
    }
}

pub(super) fn forward(reduction: &Reduction, call: &Call) -> Result<Choice, Decline> {
    let reduction = reduction.clone();
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<f32>(0), args.output::<f32>(0));
        for (result, group) in dst.iter_mut().zip(groups(&reduction)) {
            *result = reduce(reduction.op, group.map(|at| src[at].into())) as f32;
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}

pub(super) fn backward(gradient: &ReductionBackward, call: &Call) -> Result<Choice, Decline> {
    let reduction = gradient.forward.clone();
    let op = reduction.op;
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, diff_src) = (args.input::<f32>(0), args.output::<f32>(0));
        let value = |at: usize| if op.is_linear() { 0.0 } else { args.input::<f32>(1)[at].into() };
        for (&diff_dst, group) in diff_dst.iter().zip(groups(&reduction)) {
            let values = group.clone().map(value);
            let count = |wanted: f64| values.clone().filter(|&x| x == wanted).count() as f64;
            let (len, result) = (values.clone().count() as f64, reduce(op, values.clone()));
            let (ties, zeros) = (count(result), count(0.0));
            let product_without_zeros: f64 = values.clone().filter(|&x| x != 0.0).product();
            let slope = |x: f64| match op {
                ReduceOp::Sum => 1.0,
                ReduceOp::Mean => 1.0 / len,
                ReduceOp::Max | ReduceOp::Min => f64::from(x == result) / ties,
                ReduceOp::Product if zeros == 0.0 => result / x,
                ReduceOp::Product => product_without_zeros * f64::from(x == 0.0 && zeros == 1.0),
                ReduceOp::L1 => {
                    if x == 0.0 {
                        0.0
                    } else {
                        x.signum()
                    }
                }
                ReduceOp::L2 => {
                    if result == 0.0 {
                        0.0
                    } else {
                        x / result
                    }
                }
                ReduceOp::SumOfSquares => 2.0 * x,
            };
            group.for_each(|at| diff_src[at] = (f64::from(diff_dst) * slope(value(at))) as f32);
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}
