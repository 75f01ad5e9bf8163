//! Convolution and deconvolution, on cuDNN.

use super::fused::after_product;
use super::{along, result};
use crate::arguments::{Convolution, Pass, Sliding};
use crate::ffi;
use crate::program::{Builder, Target, View};
use oxidnn_ops::ops::{Backward, Conv};
use oxidnn_ops::{DataType, Result};

/// The part of a source with margins that is the operator's own.
fn inside(problem: &Convolution, whole: &View) -> Result<View> {
    let cut = |part: View, (&[before, after], axis): (&[usize; 2], usize)| {
        part.slice(axis, before, part.dims()[axis] - before - after, 1)
    };
    problem.margins.iter().zip(2..).try_fold(whole.clone(), cut)
}

/// Computes one of cuDNN's three tensors, from the other two in their order.
fn compute(
    builder: &mut Builder<'_>,
    op: &Conv,
    pass: Pass,
    [first, second]: [View; 2],
    target: &Target,
) -> Result<()> {
    let dims @ [src, filter, dst] = match pass {
        Pass::Dst => [&first, &second, &target.view],
        Pass::Src => [&target.view, &first, &second],
        Pass::Filter => [&first, &target.view, &second],
    }
    .map(View::dims);
    let data = if op.transposed.is_some() { dst } else { src };
    let problem =
        Convolution::new(dims, &Sliding::all(&op.window, &data[2..], &filter[2..]), op.groups)?;
    let prepared = ffi::Convolution::new(&builder.gpu.queue()?, &problem, pass)?;
    let workspace = builder.temporary(&[prepared.workspace], DataType::U8)?;
    builder.implementation = "cudnn";
    builder.flops = 2 * dst.iter().chain(&filter[1..]).map(|&size| size as u64).product::<u64>();

    let margins =
        [0, 0].into_iter().chain(problem.margins.iter().map(|[before, after]| before + after));
    let stored = Vec::from_iter(src.iter().zip(margins).map(|(size, margin)| size + margin));
    let has_margins = stored != src;
    let first = if has_margins && pass != Pass::Src {
        let whole = builder.zeros(&stored)?;
        builder.copy(&first, &inside(&problem, &whole)?.target()).map(|()| whole)?
    } else {
        builder.dense(&first)?
    };
    let second = builder.dense(&second)?;
    let run = |builder: &mut Builder<'_>, &Target { ref view, adds }: &Target| {
        builder.call(2, [view, &workspace, &first, &second], move |queue, buffers| {
            prepared.run(queue, buffers, adds)
        });
        Ok(())
    };
    if has_margins && pass == Pass::Src {
        let whole = builder.temporary(&stored, DataType::F32)?;
        run(builder, &whole.target())?;
        return builder.copy(&inside(&problem, &whole)?, target);
    }
    builder.write_then(&[], target, run)
}

/// From the operator's data to its result, or else the other way.
fn through_filter(
    builder: &mut Builder<'_>,
    op: &Conv,
    is_forward: bool,
    target: &Target,
) -> Result<()> {
    let (data, filter) = (builder.floats(0)?, builder.floats(1)?);
    match is_forward == op.transposed.is_none() {
        true => compute(builder, op, Pass::Dst, [data, filter], target),
        false => compute(builder, op, Pass::Src, [filter, data], target),
    }
}

pub(super) fn forward(builder: &mut Builder<'_>, op: &Conv) -> Result<()> {
    let target = result(builder);
    let ops = after_product(builder, &op.fused, &along(1, target.view.dims()))?;
    builder.write_then(&ops, &target, |builder, sums| through_filter(builder, op, true, sums))
}

pub(super) fn backward(
    builder: &mut Builder<'_>,
    Backward { forward: op, of_inputs, .. }: &Backward<Conv>,
) -> Result<()> {
    let (diff_dst, target) = (builder.floats(0)?, result(builder));
    match of_inputs[0] {
        0 => through_filter(builder, op, false, &target),
        1 => {
            let src = builder.floats(1)?;
            compute(
                builder,
                op,
                Pass::Filter,
                if op.transposed.is_some() { [diff_dst, src] } else { [src, diff_dst] },
                &target,
            )
        }
        _ => builder.sum_into(&diff_dst, &along(1, diff_dst.dims()), &target),
    }
}
