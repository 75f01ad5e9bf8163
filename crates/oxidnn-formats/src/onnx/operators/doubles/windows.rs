//! Convolution and pooling in `f64`, one tap at a time.

use crate::onnx::node::Op;
use crate::onnx::operators::{along_axis, reshaped, scalar, scalar_like, unsqueezed};
use oxidnn_ops::internal::WideMatmul;
use oxidnn_ops::ops::{
    Binary, BinaryOp, Border, Conv, Eltwise, Formula, Pool, PoolExtent, PoolKind, Reduce, ReduceOp,
    Slice, Window,
};
use oxidnn_ops::{DataType, Result, Tensor};

/// Each tap takes several steps.
const MAX_TAPS: usize = 1 << 14;

fn at(values: &[usize], axis: usize, default: usize) -> usize {
    values.get(axis).copied().unwrap_or(default)
}

/// What each tap of the kernel meets, in row-major order. The results have the `wanted` dimensions.
fn taps(
    x: &Tensor,
    window: &Window,
    kernel: &[usize],
    wanted: &[usize],
    padding: f64,
) -> Result<Vec<Tensor>> {
    if kernel.iter().fold(1, |count, &len| len.saturating_mul(count)) > MAX_TAPS {
        return Err(
            Op("window").unsupported(format!("in f64, {kernel:?} is more than {MAX_TAPS} taps"))
        );
    }
    let (before, _) = window.pads(&x.dims()[2..], kernel);
    let (mut padded, padding) = (x.clone(), scalar(padding)?);
    let steps = |axis| [at(&window.stride, axis, 1), at(&window.dilation, axis, 1)];
    for (axis, &len) in kernel.iter().enumerate() {
        let ([stride, dilation], before) = (steps(axis), at(&before, axis, 0));
        let reach = wanted[axis + 2].saturating_sub(1) * stride + (len - 1) * dilation + 1;
        let after = reach.saturating_sub(before + x.dims()[axis + 2]);
        padded = padded.pad(axis as isize + 2, [before, after], Border::Constant(&padding))?;
    }
    kernel.iter().enumerate().try_fold(vec![padded], |parts, (axis, &len)| {
        let [stride, dilation] = steps(axis);
        let slice = |tap: usize| {
            Slice::new(axis as isize + 2, tap * dilation, wanted[axis + 2]).step(stride as isize)
        };
        parts.iter().flat_map(|part| (0..len).map(|tap| part.apply(slice(tap), &[]))).collect()
    })
}

fn folded(op: BinaryOp, mut parts: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let first = parts.next().expect("a kernel has a tap")?;
    parts.try_fold(first, |all, part| all.apply(Binary::new(op), &[&part?]))
}

pub(super) fn conv(
    op: &Conv,
    x: &Tensor,
    parameters: &[&Tensor],
    dims: &[usize],
) -> Result<Tensor> {
    let (weights, groups, kernel) = (parameters[0], op.groups, &parameters[0].dims()[2..]);
    let (count, mut x, mut window) = (kernel.iter().product(), x.clone(), op.window.clone());
    let mut weights =
        reshaped(weights, &[groups, weights.dims()[0] / groups, weights.dims()[1], count])?;
    if op.transposed.is_some() {
        // It is a convolution with the mirrored kernel, of the data with zeros between its values.
        let (cut, _) = window.pads(&x.dims()[2..], kernel);
        for (axis, &len) in kernel.iter().enumerate() {
            let (own, zero, stride) = (axis + 2, scalar(0f64)?, at(&window.stride, axis, 1));
            let mut spread = x.dims().to_vec();
            spread[own] *= stride;
            x = reshaped(
                &unsqueezed(&x, own + 1)?.pad(
                    own as isize + 1,
                    [0, stride - 1],
                    Border::Constant(&zero),
                )?,
                &spread,
            )?;
            let reach = (len - 1) * at(&window.dilation, axis, 1);
            x = x.pad(own as isize, [reach, 0], Border::Constant(&zero))?;
            x = x.slice(own as isize, at(&cut, axis, 0).min(x.dims()[own])..x.dims()[own])?;
        }
        (window.stride, window.padding) = Default::default();
        weights = weights
            .transpose([0, 2, 1, 3])?
            .apply(Slice::new(3, count - 1, count).step(-1), &[])?;
    }
    let columns = [dims[0], groups, weights.dims()[2], dims[2..].iter().product()];
    let products =
        taps(&x, &window, kernel, dims, 0.0)?.into_iter().enumerate().map(|(tap, values)| {
            reshaped(&weights.slice(3, tap..tap + 1)?, &weights.dims()[..3])?
                .apply(WideMatmul, &[&reshaped(&values, &columns)?])
        });
    let sum = reshaped(&folded(BinaryOp::Add, products)?, dims)?;
    parameters.get(1).map_or(Ok(sum.clone()), |bias| sum.add(&along_axis(bias, 1, dims.len())?))
}

pub(super) fn pool(op: &Pool, x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let fold = |x: &Tensor, how, padding| match &op.extent {
        PoolExtent::Kernel(kernel) => {
            folded(how, taps(x, &op.window, kernel, dims, padding)?.into_iter().map(Ok))
        }
        _ => {
            let how = if how == BinaryOp::Max { ReduceOp::Max } else { ReduceOp::Sum };
            x.apply(Reduce::new(how, Vec::from_iter(2..x.rank() as isize)), &[])
        }
    };
    match op.kind {
        PoolKind::Max => fold(x, BinaryOp::Max, f64::NEG_INFINITY),
        PoolKind::LpAbs(power) => {
            let powers = x.map(Eltwise::Abs)?.apply(Formula::Pow, &[&scalar(f64::from(power))?])?;
            fold(&powers, BinaryOp::Add, 0.0)?
                .apply(Formula::Pow, &[&scalar(1.0 / f64::from(power))?])
        }
        _ => {
            // The kernel in `f32` knows how many values each window counts.
            let ones = scalar_like(x, 1)?
                .cast(DataType::F32)?
                .broadcast_to(&[&[1, 1], &x.dims()[2..]].concat())?;
            let mut sums = op.clone();
            sums.kind = PoolKind::Sum;
            let counts =
                ones.apply(sums, &[])?.div(&ones.apply(op.clone(), &[])?)?.map(Eltwise::Round)?;
            fold(x, BinaryOp::Add, 0.0)?.div(&counts.cast(DataType::F64)?)
        }
    }
}
