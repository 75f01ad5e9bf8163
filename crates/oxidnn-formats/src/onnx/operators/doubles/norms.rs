//! Softmax and the norms in `f64`, with the settings that ONNX can give them.

use crate::onnx::operators::{along_axis, reshaped, scalar, scalar_like};
use oxidnn_ops::internal::resolve_axis;
use oxidnn_ops::ops::{
    BatchNorm, Border, Eltwise, Formula, GroupNorm, LayerNorm, Lrn, Reduce, ReduceOp, Scalar,
    Softmax,
};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) fn softmax(op: &Softmax, x: &Tensor) -> Result<Tensor> {
    let reduced = |x: &Tensor, how| x.apply(Reduce::new(how, [op.axis]), &[]);
    let z = x.sub(&reduced(x, ReduceOp::Max)?)?;
    let powers = z.map(Eltwise::Exp)?;
    if !op.log {
        return powers.div(&reduced(&powers, ReduceOp::Sum)?);
    }
    // The greatest values are counted apart, or their 1 would swallow a small rest.
    let greatest = z.apply(Formula::Equal, &[&scalar(0f64)?])?.cast(DataType::F64)?;
    let ties = reduced(&greatest, ReduceOp::Sum)?.sub(&scalar(1f64)?)?;
    z.sub(&reduced(&powers.sub(&greatest)?, ReduceOp::Sum)?.add(&ties)?.apply(Formula::Ln1p, &[])?)
}

/// The mean, which may count as 0, and the variance.
fn statistics(x: &Tensor, axes: &[isize], is_centred: bool) -> Result<[Tensor; 2]> {
    let mean_of = |x: &Tensor| x.apply(Reduce::new(ReduceOp::Mean, axes), &[]);
    let mean = if is_centred { mean_of(x)? } else { scalar(0f64)? };
    let variance = mean_of(&x.sub(&mean)?.map(Eltwise::Square)?)?;
    Ok([mean, variance])
}

fn normalised(x: &Tensor, [mean, variance]: &[Tensor; 2], epsilon: Scalar) -> Result<Tensor> {
    x.sub(mean)?.div(&variance.add(&scalar_like(x, epsilon.0)?)?.map(Eltwise::Sqrt)?)
}

fn by_channel(x: &Tensor, scale: &Tensor, shift: &Tensor) -> Result<Tensor> {
    x.mul(&along_axis(scale, 1, x.rank())?)?.add(&along_axis(shift, 1, x.rank())?)
}

pub(super) fn layer_norm(
    op: &LayerNorm,
    x: &Tensor,
    parameters: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let axes = resolve_axis("layer norm", op.axes[0], x.rank())? as isize..x.rank() as isize;
    let statistics = statistics(x, &Vec::from_iter(axes), !op.rms)?;
    let steps = parameters.iter().zip([Tensor::mul, Tensor::add]);
    let result = steps
        .into_iter()
        .try_fold(normalised(x, &statistics, op.epsilon)?, |x, (own, step)| step(&x, own))?;
    let statistics = statistics.iter().filter(|_| op.statistics).map(|own| own.cast(DataType::F32));
    [Ok(result)].into_iter().chain(statistics).collect()
}

pub(super) fn batch_norm(
    op: &BatchNorm,
    x: &Tensor,
    parameters: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let own = match parameters {
        [_, _, mean, variance] => {
            [along_axis(mean, 1, x.rank())?, along_axis(variance, 1, x.rank())?]
        }
        _ => {
            statistics(x, &Vec::from_iter((0..x.rank() as isize).filter(|&axis| axis != 1)), true)?
        }
    };
    let result = by_channel(&normalised(x, &own, op.epsilon)?, parameters[0], parameters[1]);
    let vectors = own.iter().filter(|_| op.training).map(|own| reshaped(own, &x.dims()[1..2]));
    [result].into_iter().chain(vectors).collect()
}

pub(super) fn group_norm(op: &GroupNorm, x: &Tensor, parameters: &[&Tensor]) -> Result<Tensor> {
    let (batch, channels, positions) =
        (x.dims()[0], x.dims()[1], x.dims()[2..].iter().product::<usize>());
    let count = op.groups.unwrap_or(channels);
    let groups = reshaped(x, &[batch, count, channels / count.max(1) * positions])?;
    let result = normalised(&groups, &statistics(&groups, &[2], true)?, op.epsilon)?;
    by_channel(&reshaped(&result, x.dims())?, parameters[0], parameters[1])
}

pub(super) fn local_response_norm(op: &Lrn, x: &Tensor) -> Result<Tensor> {
    let (channels, number) = (x.dims()[1], |value: f64| scalar(value));
    let reach @ [before, after] = [(op.size - 1) / 2, op.size / 2].map(|own| own.min(channels));
    let squares = x.map(Eltwise::Square)?.pad(1, reach, Border::Constant(&number(0.0)?))?;
    let add = |sum: Tensor, start| sum.add(&squares.slice(1, start..start + channels)?);
    let sum = (1..=before + after).try_fold(squares.slice(1, 0..channels)?, add)?;
    let base = sum
        .mul(&number(f64::from(op.alpha.0) / op.size as f64)?)?
        .add(&number(op.bias.0.into())?)?;
    x.div(&base.apply(Formula::Pow, &[&number(op.beta.0.into())?])?)
}
