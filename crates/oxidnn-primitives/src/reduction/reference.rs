//! Reduction, one element at a time.

use super::{ReduceOp, Reduction};
use crate::DataType;
use crate::elementwise::reference::{read, write};
use crate::elementwise::typed::Number;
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

fn reduce_integers<N: Number>(
    op: ReduceOp,
    own: DataType,
    values: impl Iterator<Item = N> + Clone,
) -> N {
    let size = 2f64.powi(8 * own.size() as i32);
    // At 64 bits, the conversion saturates to the exact bound.
    let [least, greatest] = match own {
        DataType::I64 | DataType::I32 | DataType::I16 | DataType::I8 => {
            [-size / 2.0, size / 2.0 - 1.0]
        }
        DataType::Bool => [0.0, 1.0],
        _ => [0.0, size - 1.0],
    }
    .map(N::of_float);
    let sum = |term: fn(N) -> N| values.clone().map(term).fold(N::ZERO, N::plus);
    match op {
        ReduceOp::Sum => sum(|x| x),
        ReduceOp::Mean => sum(|x| x).over(N::of_count(values.clone().count().max(1))),
        ReduceOp::Max => values.fold(least, N::greater),
        ReduceOp::Min => values.fold(greatest, N::lesser),
        ReduceOp::Product => values.fold(N::of_count(1), N::times),
        ReduceOp::L1 => sum(N::size),
        ReduceOp::L2 => sum(|x| x.times(x)).square_root(),
        ReduceOp::SumOfSquares => sum(|x| x.times(x)),
    }
}

pub(super) fn forward(reduction: &Reduction, call: &Call) -> Result<Choice, Decline> {
    let (reduction, src, dst) =
        (reduction.clone(), call.inputs[0].row_major(), call.outputs[0].row_major());
    let (op, from, to) = (reduction.op, src.data_type(), dst.data_type());
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, dst) = (args.isa, args.input(0), args.output(0));
        for (place, group) in groups(&reduction).enumerate() {
            if from.is_float() {
                write(isa, to, dst, place, reduce(op, group.map(|at| read(isa, from, src, at))));
            } else if from == DataType::U64 {
                let values = group.map(|at| read::<u64>(isa, from, src, at));
                write(isa, to, dst, place, reduce_integers(op, from, values));
            } else {
                let values = group.map(|at| read::<i64>(isa, from, src, at));
                write(isa, to, dst, place, reduce_integers(op, from, values));
            }
        }
    };
    Ok(Choice::new(kernel, vec![src], vec![dst]))
}

pub(super) fn backward(reduction: &Reduction, call: &Call) -> Result<Choice, Decline> {
    let reduction = reduction.clone();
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
