//! Operators that only move or convert elements.

use super::{index_of, result};
use crate::program::{Builder, Target};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{Backward, Cast, Concat, Convert, Slice};

pub(super) fn cast(builder: &mut Builder<'_>, _: &Cast) -> Result<()> {
    builder.copy(&builder.input(0), &result(builder))
}

pub(super) fn convert(builder: &mut Builder<'_>, op: &Convert) -> Result<()> {
    builder.read_as_it_lies(0)?;
    builder.prefer(0, &op.to)?;
    builder.copy(&builder.input(0), &result(builder))
}

pub(super) fn concat(builder: &mut Builder<'_>, op: &Concat) -> Result<()> {
    let (Target { view, adds }, mut start) = (result(builder), 0);
    let axis = index_of(op.axis, view.desc.rank());
    for index in 0..builder.input_count() {
        let part = builder.input(index);
        builder
            .copy(&part, &Target { view: view.slice(axis, start, part.dims()[axis], 1)?, adds })?;
        start += part.dims()[axis];
    }
    Ok(())
}

pub(super) fn slice_backward(builder: &mut Builder<'_>, backward: &Backward<Slice>) -> Result<()> {
    let (Slice { axis, start, len, step, .. }, target) =
        (backward.forward.clone(), result(builder));
    if !target.adds {
        builder.constant(0.0).and_then(|zero| builder.copy(&zero, &target))?;
    }
    let view = target.view.slice(index_of(axis, target.view.desc.rank()), start, len, step)?;
    builder.copy(&builder.input(0), &Target { view, ..target })
}
