//! Normalisation and softmax.

use super::doubles::{applied, outputs};
use super::{Node, Table, Translation, flat, on_rows, reshaped, scalar_like};
use oxidnn_ops::ops::{
    BatchNorm, Eltwise, Formula, GroupNorm, LayerNorm, Lrn, Reduce, ReduceOp, Softmax,
};
use oxidnn_ops::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("InstanceNormalization", instance_norm),
    ("LRN", lrn),
    ("LayerNormalization", layer_norm),
    ("LogSoftmax", |node| on_rows(node, |x, axis| applied(Softmax::new(axis).log(true), &[x]))),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", rms_norm),
    ("SimplifiedLayerNormalization", rms_norm),
    ("Softmax", |node| on_rows(node, |x, axis| applied(Softmax::new(axis), &[x]))),
];

fn epsilon(node: &mut Node<'_>) -> Result<f32> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

fn batch_norm(node: &mut Node<'_>) -> Result<Translation> {
    // Before opset 14, further outputs are what asks for training.
    let training = node.flag("training_mode")? || (node.opset < 14 && node.output_count() > 1);
    let momentum = node.float("momentum")?.unwrap_or(0.9);
    let norm = BatchNorm::new().epsilon(epsilon(node)?).training(training);
    // Before opset 9, each position may have parameters of its own.
    if node.opset < 9 && node.long("spatial")? == Some(0) {
        return node.compute(move |[x, parameters @ ..]: [_; 5], []| {
            let inputs: Vec<_> =
                [x.flatten()].into_iter().chain(parameters.map(flat)).collect::<Result<_>>()?;
            reshaped(&applied(norm.clone(), &Vec::from_iter(&inputs))?, x.dims())
        });
    }
    node.compute_all(
        if training { 3 } else { 1 },
        move |inputs @ [.., mean, variance]: [_; 5], []| {
            let mut outputs = outputs(&norm, &inputs[..if training { 3 } else { 5 }])?;
            for (own, running) in outputs[1..].iter_mut().zip([mean, variance]) {
                *own = running.sub(own)?.mul(&scalar_like(own, momentum)?)?.add(own)?;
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
        let mut outputs = outputs(&norm, &[x])?;
        outputs[0] = scale_and_shift(&outputs[0], scale, shift)?;
        if let Some(variance) = outputs.get_mut(2) {
            *variance = deviation(variance, epsilon)?.map(Eltwise::Reciprocal)?;
        }
        Ok(outputs)
    })
}

pub(super) fn deviation(variance: &Tensor, epsilon: f32) -> Result<Tensor> {
    variance.add(&scalar_like(variance, epsilon)?)?.map(Eltwise::Sqrt)
}

fn rms_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let (op, axis, epsilon) = (node.op, node.int("axis")?.unwrap_or(-1), epsilon(node)?);
    node.typed_like(1).compute(move |[x, scale], []| {
        let norm = LayerNorm::new().axes([op.axis(axis, x.rank())? as isize, -1]).epsilon(epsilon);
        applied(norm.rms(true), &[x])?.cast(scale.data_type())?.mul(scale)
    })
}

fn instance_norm(node: &mut Node<'_>) -> Result<Translation> {
    let epsilon = epsilon(node)?;
    node.compute(move |[x, scale, shift], []| {
        applied(GroupNorm::instance().epsilon(epsilon), &[x, scale, shift])
    })
}

fn group_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let (op, groups) = (node.op, node.required("num_groups", Node::size)?);
    let (norm, scales_groups) = (GroupNorm::new(groups).epsilon(epsilon(node)?), node.opset < 21);
    node.compute(move |[x, scale, shift], []| {
        if !scales_groups {
            return applied(norm.clone(), &[x, scale, shift]);
        }
        let Some(len) = x.dims().get(1).and_then(|channels| channels.checked_div(groups)) else {
            return Err(op.invalid(format!("{x:?} does not fall into {groups} groups")));
        };
        let per_channel =
            |own: &Tensor| own.reshape([-1, 1])?.broadcast_to(&[groups, len])?.reshape([-1]);
        applied(norm.clone(), &[x, &per_channel(scale)?, &per_channel(shift)?])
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
        let is_zero = length.apply(Formula::Equal, &[&scalar_like(x, 0)?])?;
        x.div(&is_zero.apply(Formula::Select, &[&scalar_like(x, 1)?, &length])?)
    })
}

fn lrn(node: &mut Node<'_>) -> Result<Translation> {
    let lrn = Lrn::new(node.required("size", Node::size)?)
        .alpha(node.float("alpha")?.unwrap_or(1e-4))
        .beta(node.float("beta")?.unwrap_or(0.75))
        .bias(node.float("bias")?.unwrap_or(1.0))
        .reach_up(true);
    node.compute(move |[x], []| applied(lrn.clone(), &[x]))
}

/// Its epsilon is added to the deviation, and not to the variance.
fn mean_variance_norm(node: &mut Node<'_>) -> Result<Translation> {
    let (axes, epsilon) =
        (node.ints("axes")?.unwrap_or(vec![0, 2, 3]), node.float("epsilon")?.unwrap_or(1e-9));
    node.compute(move |[x], []| {
        let axes = if axes.is_empty() { (0..x.rank() as isize).collect() } else { axes.clone() };
        let mean = |x: &Tensor| x.apply(Reduce::new(ReduceOp::Mean, &axes[..]), &[]);
        let centred = x.sub(&mean(x)?)?;
        centred.div(
            &mean(&centred.map(Eltwise::Square)?)?
                .map(Eltwise::Sqrt)?
                .add(&scalar_like(x, epsilon)?)?,
        )
    })
}
