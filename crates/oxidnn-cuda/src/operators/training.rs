//! The loss, the optimisers' steps and dropout.

use super::{result, softmax};
use crate::int;
use crate::kernels::{LossJob, MaskJob, UpdateJob};
use crate::program::{Builder, Op, View};
use oxidnn_ops::ops::{
    Backward, BinaryOp, CrossEntropy, Dropout, Eltwise, Softmax, Update, UpdateRule,
};
use oxidnn_ops::{DataType, Result};

/// For logits and labels from input `first` on: each class's term of the loss or of its gradient, and how many samples count.
fn terms(
    builder: &mut Builder<'_>,
    op: &CrossEntropy,
    first: usize,
    gives_slopes: bool,
) -> Result<[View; 2]> {
    let (logits, labels) = (builder.floats(first)?, builder.dense(&builder.input(first + 1))?);
    let classes = logits.dims()[1];
    // The forward pass has checked those of a backward pass, and no label is used as an index.
    if !gives_slopes {
        let loss = op.describe(&[logits.desc.clone(), labels.desc.clone()])?;
        builder.check(&labels, move |labels| loss.count_samples(labels).map(drop))?;
    }
    let [logarithms, terms] = [
        builder.temporary(logits.dims(), DataType::F32)?,
        builder.temporary(logits.dims(), DataType::F32)?,
    ];
    let counted = builder.temporary(labels.dims(), DataType::F32)?;
    softmax::apply(builder, &Softmax::new(1).log(true), &logits, &logarithms.target())?;
    let job = LossJob {
        ignored_label: op.ignored_label.unwrap_or(0),
        count: int(logits.desc.element_count())?,
        classes: int(classes)?,
        ignores: op.ignored_label.is_some(),
        gives_slopes,
        smoothing: op.smoothing.0,
        filler: 0,
    };
    builder.launch(
        c"cross_entropy",
        job.count,
        2,
        &[&terms, &counted, &logarithms, &labels].map(Some),
        job,
    )?;
    Ok([terms, builder.reduced(BinaryOp::Add, &counted, &[])?])
}

pub(super) fn cross_entropy(builder: &mut Builder<'_>, op: &CrossEntropy) -> Result<()> {
    let [terms, count] = terms(builder, op, 0, false)?;
    let total = builder.reduced(BinaryOp::Add, &terms, &[])?;
    builder.map(&total, &[Op::Binary(BinaryOp::Div, count)], &result(builder))
}

pub(super) fn cross_entropy_backward(
    builder: &mut Builder<'_>,
    backward: &Backward<CrossEntropy>,
) -> Result<()> {
    let [slopes, count] = terms(builder, &backward.forward, 1, true)?;
    // If no sample counts, the gradient is 0.
    let count =
        builder.mapped(&count, &[Op::Unary(Eltwise::Clip { min: 1.0, max: f32::INFINITY })])?;
    let ops = [Op::Binary(BinaryOp::Mul, builder.floats(0)?), Op::Binary(BinaryOp::Div, count)];
    builder.map(&slopes, &ops, &result(builder))
}

pub(super) fn update(builder: &mut Builder<'_>, op: &Update) -> Result<()> {
    let moments = match op.rule {
        UpdateRule::Sgd => 0,
        UpdateRule::Momentum => 1,
        UpdateRule::AdamW => 2,
        other => return Err(crate::lack(format!("no kernel has {other:?}"))),
    };
    let mut operands = [const { None }; 8];
    for index in 0..=moments {
        operands[index] = Some(builder.dense_floats(index)?);
        operands[3 + index] = Some(builder.dense(&builder.floats(index)?)?);
    }
    operands[6] = Some(builder.dense(&builder.floats(moments + 1)?)?);
    operands[7] = Some(builder.dense_as(moments + 2, DataType::F64));
    let job =
        UpdateJob { count: int(builder.output_desc(0).element_count())?, moments: int(moments)? };
    builder.launch(c"update", job.count, 3, &operands.each_ref().map(Option::as_ref), job)?;
    operands[..3]
        .iter()
        .flatten()
        .enumerate()
        .try_for_each(|(index, own)| builder.deliver(own, index))
}

pub(super) fn dropout(builder: &mut Builder<'_>, op: &Dropout) -> Result<()> {
    let (mut mask, probability) = (builder.input(1), f64::from(op.probability.0));
    let is_drawn = mask.desc.data_type() != DataType::U8;
    if is_drawn {
        let (seed, threshold) = (mask, (probability * f64::from(1u32 << 31)).round() as u32);
        mask = builder.dense_output(1)?;
        let job = MaskJob { count: int(mask.desc.element_count())?, threshold };
        builder.launch(c"dropout_mask", job.count, 1, &[Some(&mask), Some(&seed)], job)?;
    }
    if let Some(target) = builder.target(0) {
        let (kept, one) = (builder.temporary(mask.dims(), DataType::F32)?, builder.constant(1.0)?);
        builder.copy(&mask, &kept.target())?;
        let scale = if op.scaled { (1.0 - probability).recip() as f32 } else { 1.0 };
        builder.map(
            &builder.floats(0)?,
            &[Op::scale(scale), Op::KeepIfAtLeast([kept, one])],
            &target,
        )?;
    }
    if is_drawn { builder.deliver(&mask, 1) } else { Ok(()) }
}
