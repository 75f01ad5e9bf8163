//! Pooling and resampling.
//!
//! Averages go to cuDNN where its windows are ours. Maxima never do: it keeps no winners, and promises
//! nothing about ties or a window of −∞.

use super::{reduce, result};
use crate::arguments::{Averaging, Sliding};
use crate::kernels::{Tap, WindowJob};
use crate::program::{Builder, Target, View};
use crate::{ffi, int, lack};
use oxidnn_ops::ops::{Backward, Interpolation, Pool, PoolExtent, PoolKind, ReduceOp, Resize};
use oxidnn_ops::{DataType, Result};
use oxidnn_primitives::{AxisScale, ResizedAxis};
use std::ffi::CStr;

/// For each result on one axis: the index of each of its inputs, their position in the window, and their weight.
type Axis = Vec<Vec<(usize, usize, f64)>>;

fn pooled_axes(op: &Pool, [src, dst]: [&[usize]; 2]) -> Result<Vec<Axis>> {
    let sliding = match &op.extent {
        PoolExtent::Kernel(kernel) => Sliding::all(&op.window, &src[2..], kernel),
        _ => Vec::new(),
    };
    let (mut axes, mut positions_per_step) = (Vec::new(), 1);
    for (axis, (&size, &count)) in src[2..].iter().zip(&dst[2..]).enumerate().rev() {
        // Each element that the divisor may count, with `None` for padding.
        let window = |at: usize| match sliding.get(axis) {
            Some(&Sliding { kernel, stride, dilation, padding: [begin, end] }) => {
                let places = (0..kernel)
                    .map(|tap| at * stride + tap * dilation)
                    .filter(|&place| place < begin + size + end);
                Vec::from_iter(
                    places.map(|place| place.checked_sub(begin).filter(|&index| index < size)),
                )
            }
            None => (at * size / count..((at + 1) * size).div_ceil(count)).map(Some).collect(),
        };
        let windows = Vec::from_iter((0..count).map(window));
        let taps = |window: &Vec<Option<usize>>| {
            let divisor = match op.kind {
                PoolKind::Max | PoolKind::Sum => 1,
                PoolKind::Average => window.iter().flatten().count(),
                PoolKind::AverageWithPadding => window.len(),
                other => return Err(lack(format!("no kernel has {other:?}"))),
            };
            let tap = |(step, index): (usize, &Option<usize>)| {
                Some(((*index)?, step * positions_per_step, 1.0 / divisor as f64))
            };
            Ok(window.iter().enumerate().filter_map(tap).collect())
        };
        axes.insert(0, windows.iter().map(taps).collect::<Result<_>>()?);
        positions_per_step *= sliding
            .get(axis)
            .map_or(windows.iter().map(Vec::len).max().unwrap_or(1), |own| own.kernel);
    }
    Ok(axes)
}

fn resized_axes(op: &Resize, [src, dst]: [&[usize]; 2]) -> Result<Vec<Axis>> {
    let axis = |(axis, (&input, &output)): (usize, (&usize, &usize))| {
        let sized = ResizedAxis::sized(input, output);
        let sizes = op
            .scale(axis)
            .map_or(sized, |scale| ResizedAxis { scale: AxisScale::Given(scale), ..sized });
        let taps = |at: usize| match op.interpolation {
            Interpolation::Nearest(rounding) => {
                Ok(vec![(sizes.nearest(at, op.coordinates, rounding), 0, 1.0)])
            }
            Interpolation::Linear => {
                let centre =
                    sizes.centre(at, op.coordinates).value().clamp(0.0, (input - 1) as f64);
                let both = [
                    (centre as usize, 0, 1.0 - centre.fract()),
                    (centre as usize + 1, 0, centre.fract()),
                ];
                // A weight of 0 would turn an infinite neighbour into NaN.
                Ok(both.into_iter().filter(|tap| tap.2 > 0.0).collect())
            }
            other => Err(lack(format!("no kernel has {other:?}"))),
        };
        (0..output).map(taps).collect()
    };
    src[2..].iter().zip(&dst[2..]).enumerate().map(axis).collect()
}

/// For a gradient: the results that each input has a part in.
fn transposed(axes: Vec<Axis>, src: &[usize]) -> Vec<Axis> {
    let transpose = |(axis, &size): (Axis, &usize)| {
        let mut lists = vec![Vec::new(); size];
        for (at, taps) in axis.into_iter().enumerate() {
            taps.into_iter()
                .for_each(|(index, position, weight)| lists[index].push((at, position, weight)));
        }
        lists
    };
    axes.into_iter().zip(&src[2..]).map(transpose).collect()
}

/// Runs a kernel from the first input to the first output.
fn launch(
    builder: &mut Builder<'_>,
    name: &CStr,
    axes: &[Axis],
    winners: Option<&View>,
) -> Result<()> {
    let (src, dst) = (builder.dense(&builder.floats(0)?)?, builder.dense_floats(0)?);
    let winners_are_bytes = winners.is_some_and(|own| own.desc.data_type() == DataType::U8);
    let mut job = WindowJob {
        count: int(dst.desc.element_count())?,
        winners_are_bytes,
        ..WindowJob::default()
    };
    let (mut firsts, mut taps, absent) = (Vec::new(), Vec::new(), vec![vec![(0, 0, 1.0)]]);
    let given = axes.iter().zip(src.dims()[2..].iter().copied());
    for (at, (axis, size)) in
        std::iter::repeat_n((&absent, 1), 3 - axes.len()).chain(given).enumerate()
    {
        (job.results[at], job.inputs[at], job.tables[at]) =
            (int(axis.len())?, int(size)?, int(firsts.len())?);
        for list in axis {
            firsts.push(int(taps.len())?);
            for &(index, position, weight) in list {
                taps.push(Tap {
                    index: int(index)?,
                    position: int(position)?,
                    weight: weight as f32,
                });
            }
        }
        firsts.push(int(taps.len())?);
    }
    let (firsts, taps) = (builder.table(&firsts[..])?, builder.table(&taps[..])?);
    let written = if name == c"pool_max" { 2 } else { 1 };
    builder.launch(
        name,
        job.count,
        written,
        &[Some(&dst), winners, Some(&src), Some(&firsts), Some(&taps)],
        job,
    )?;
    builder.deliver(&dst, 0)
}

fn is_mean_of_all(op: &Pool, dst: &[usize]) -> bool {
    let has_one_window =
        !matches!(op.extent, PoolExtent::Kernel(_)) && dst[2..].iter().all(|&size| size == 1);
    has_one_window && matches!(op.kind, PoolKind::Average | PoolKind::AverageWithPadding)
}

/// Gives whether cuDNN takes it.
fn average_on_cudnn(
    builder: &mut Builder<'_>,
    op: &Pool,
    dims: [&[usize]; 2],
    is_forward: bool,
) -> Result<bool> {
    let (PoolExtent::Kernel(kernel), PoolKind::Average | PoolKind::AverageWithPadding) =
        (&op.extent, op.kind)
    else {
        return Ok(false);
    };
    let axes = Sliding::all(&op.window, &dims[0][2..], kernel);
    let Some(problem) = Averaging::new(dims, &axes, op.kind == PoolKind::AverageWithPadding)?
    else {
        return Ok(false);
    };
    let (averaging, input) = (ffi::Averaging::new(&problem)?, builder.dense(&builder.floats(0)?)?);
    let pass = if is_forward { ffi::Averaging::forward } else { ffi::Averaging::backward };
    builder.implementation = "cudnn";
    builder.write_then(&[], &result(builder), |builder, &Target { ref view, adds }| {
        builder
            .call(1, [view, &input], move |queue, buffers| pass(&averaging, queue, buffers, adds));
        Ok(())
    })?;
    Ok(true)
}

pub(super) fn pool(builder: &mut Builder<'_>, op: &Pool) -> Result<()> {
    let (src, dst) = (builder.floats(0)?, builder.output_desc(0).clone());
    let dims = [src.dims(), dst.dims()];
    if is_mean_of_all(op, dst.dims()) {
        return reduce::apply(builder, ReduceOp::Mean);
    }
    if average_on_cudnn(builder, op, dims, true)? {
        return Ok(());
    }
    let winners = builder.target(1).map(|_| builder.dense_output(1)).transpose()?;
    launch(
        builder,
        if op.kind == PoolKind::Max { c"pool_max" } else { c"blend" },
        &pooled_axes(op, dims)?,
        winners.as_ref(),
    )?;
    winners.map_or(Ok(()), |winners| builder.deliver(&winners, 1))
}

pub(super) fn pool_backward(
    builder: &mut Builder<'_>,
    Backward { forward: op, inputs, .. }: &Backward<Pool>,
) -> Result<()> {
    let diff_dst = builder.floats(0)?;
    let dims = [inputs[0].dims(), diff_dst.dims()];
    if is_mean_of_all(op, diff_dst.dims()) {
        return reduce::differentiate(builder, ReduceOp::Mean);
    }
    if average_on_cudnn(builder, op, dims, false)? {
        return Ok(());
    }
    let axes = transposed(pooled_axes(op, dims)?, dims[0]);
    match op.kind {
        PoolKind::Max => builder
            .dense(&builder.input(1))
            .and_then(|winners| launch(builder, c"pool_max_gradient", &axes, Some(&winners))),
        _ => launch(builder, c"blend", &axes, None),
    }
}

pub(super) fn resize(builder: &mut Builder<'_>, op: &Resize) -> Result<()> {
    let axes = resized_axes(op, [builder.floats(0)?.dims(), builder.output_desc(0).dims()])?;
    launch(builder, c"blend", &axes, None)
}

pub(super) fn resize_backward(
    builder: &mut Builder<'_>,
    Backward { forward: op, inputs, .. }: &Backward<Resize>,
) -> Result<()> {
    let axes = resized_axes(op, [inputs[0].dims(), builder.floats(0)?.dims()])?;
    launch(builder, c"blend", &transposed(axes, inputs[0].dims()), None)
}
