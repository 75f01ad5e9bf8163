//! Normalisation and softmax.

use super::{Node, Table, Translation, on_rows, scalar};
use oxidnn_ops::ops::{
    BatchNorm, Eltwise, Formula, GroupNorm, LayerNorm, Lrn, Reduce, ReduceOp, Softmax,
};
use oxidnn_ops::{Result, Tensor, compute};

pub(super) const OPERATORS: Table = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("InstanceNormalization", instance_norm),
    ("LRN", lrn),
    ("LayerNormalization", layer_norm),
    ("LogSoftmax", |node| on_rows(node, |x, axis| x.apply(Softmax::new(axis).log(true), &[]))),
    ("LpNormalization", lp_norm),
    ("RMSNormalization", rms_norm),
    ("SimplifiedLayerNormalization", rms_norm),
    ("Softmax", |node| on_rows(node, |x, axis| x.apply(Softmax::new(axis), &[]))),
];

fn epsilon(node: &mut Node<'_>) -> Result<f32> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

fn batch_norm(node: &mut Node<'_>) -> Result<Translation> {
    // Before opset 14, further outputs are what asks for training.
    let training = node.flag("training_mode")? || (node.opset < 14 && node.output_count() > 1);
    let momentum = node.float("momentum")?.unwrap_or(0.9);
    let norm = BatchNorm::new().epsilon(epsilon(node)?).training(training);
    node.compute_all(
        if training { 3 } else { 1 },
        move |inputs @ [.., mean, variance]: [_; 5], []| {
            let mut outputs = compute(&norm, &inputs[..if training { 3 } else { 5 }], &mut [])?;
            for (own, running) in outputs[1..].iter_mut().zip([mean, variance]) {
                *own = running.blend(own, 1.0 - momentum)?;
            }
            Ok(outputs)
        },
    )
}

/// The scale and the shift may broadcast in any way. A pass takes in those that the kernel can.
fn scale_and_shift(x: &Tensor, scale: &Tensor, shift: Option<&Tensor>) -> Result<Tensor> {
    let scaled = x.mul(scale)?;
    shift.map_or(Ok(scaled.clone()), |shift| scaled.add(shift))
}

fn layer_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let (axes, epsilon) = ([node.int("axis")?.unwrap_or(-1), -1], epsilon(node)?);
    let norm = LayerNorm::new().axes(axes).epsilon(epsilon).statistics(node.outputs_read > 1);
    node.half_outputs = 1;
    node.compute_all(3, move |[x, scale], [shift]| {
        let mut outputs = compute(&norm, &[x], &mut [])?;
        outputs[0] = scale_and_shift(&outputs[0], scale, shift)?;
        if let Some(variance) = outputs.get_mut(2) {
            *variance = deviation(variance, epsilon)?.map(Eltwise::Reciprocal)?;
        }
        Ok(outputs)
    })
}

pub(super) fn deviation(variance: &Tensor, epsilon: f32) -> Result<Tensor> {
    variance.add(&scalar(epsilon)?)?.map(Eltwise::Sqrt)
}

fn rms_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let (op, axis, epsilon) = (node.op, node.int("axis")?.unwrap_or(-1), epsilon(node)?);
    node.typed_like(1).compute(move |[x, scale], []| {
        let norm = LayerNorm::new().axes([op.axis(axis, x.rank())? as isize, -1]).epsilon(epsilon);
        x.apply(norm.rms(true), &[])?.cast(scale.data_type())?.mul(scale)
    })
}

fn instance_norm(node: &mut Node<'_>) -> Result<Translation> {
    let epsilon = epsilon(node)?;
    node.compute(move |[x, scale, shift], []| x.instance_norm(scale, shift, epsilon))
}

fn group_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let (op, groups) = (node.op, node.required("num_groups", Node::size)?);
    let (norm, scales_groups) = (GroupNorm::new(groups).epsilon(epsilon(node)?), node.opset < 21);
    node.compute(move |[x, scale, shift], []| {
        if !scales_groups {
            return x.apply(norm.clone(), &[scale, shift]);
        }
        let Some(len) = x.dims().get(1).and_then(|channels| channels.checked_div(groups)) else {
            return Err(op.invalid(format!("{x:?} does not fall into {groups} groups")));
        };
        let per_channel =
            |own: &Tensor| own.reshape([-1, 1])?.broadcast_to(&[groups, len])?.reshape([-1]);
        x.apply(norm.clone(), &[&per_channel(scale)?, &per_channel(shift)?])
    })
}

/// A line of zeros stays as it is.
fn lp_norm(node: &mut Node<'_>) -> Result<Translation> {
    let axis = node.int("axis")?.unwrap_or(-1);
    let norm = match node.long("p")?.unwrap_or(2) {
        1 => ReduceOp::L1,
        2 => ReduceOp::L2,
        power => return Err(node.refuse("p", &power)),
    };
    node.compute(move |[x], []| {
        let length = x.apply(Reduce::new(norm, [axis]), &[])?;
        let is_zero = length.apply(Formula::Equal, &[&scalar(0f32)?])?;
        x.div(&is_zero.apply(Formula::Select, &[&scalar(1f32)?, &length])?)
    })
}

fn lrn(node: &mut Node<'_>) -> Result<Translation> {
    let lrn = Lrn::new(node.required("size", Node::size)?)
        .alpha(node.float("alpha")?.unwrap_or(1e-4))
        .beta(node.float("beta")?.unwrap_or(0.75))
        .bias(node.float("bias")?.unwrap_or(1.0))
        .reach_up(true);
    node.compute(move |[x], []| x.apply(lrn.clone(), &[]))
}
