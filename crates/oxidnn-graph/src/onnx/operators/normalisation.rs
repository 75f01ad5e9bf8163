//! Normalisation and softmax.

use super::{Node, Table, Translation, reshaped};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{BatchNorm, Flatten, LayerNorm, Lrn, Softmax};

pub(super) const OPERATORS: Table = &[
    ("BatchNormalization", batch_norm),
    ("LRN", lrn),
    ("LayerNormalization", layer_norm),
    ("LogSoftmax", |node| softmax(node, true)),
    ("Softmax", |node| softmax(node, false)),
];

fn batch_norm(node: &mut Node<'_>) -> Result<Translation> {
    // Before opset 14, further outputs are what asks for training.
    if node.flag("training_mode")? || (node.opset < 14 && node.output_count() > 1) {
        return Err(node.op.unsupported("it is in training mode"));
    }
    // Only training uses it.
    node.float("momentum")?;
    let norm = BatchNorm::new().epsilon(node.float("epsilon")?.unwrap_or(1e-5));
    node.compute(move |[x, scale, shift, mean, variance], []| {
        x.apply(norm.clone(), &[scale, shift, mean, variance])
    })
}

fn layer_norm(node: &mut Node<'_>) -> Result<Translation> {
    node.only_default("stash_type", 1)?;
    let axes = [node.int("axis")?.unwrap_or(-1), -1];
    let norm = LayerNorm::new().axes(axes).epsilon(node.float("epsilon")?.unwrap_or(1e-5));
    // The scale and the shift may broadcast in any way. A pass takes in those that the kernel can.
    node.compute(move |[x, scale], [shift]| {
        let scaled = x.apply(norm.clone(), &[])?.mul(scale)?;
        shift.map_or(Ok(scaled.clone()), |shift| scaled.add(shift))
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

fn softmax(node: &mut Node<'_>, log: bool) -> Result<Translation> {
    // Before opset 13 it spans the axis and all those after it.
    let (op, spans_rest) = (node.op, node.opset < 13);
    let axis = node.int("axis")?.unwrap_or(if spans_rest { 1 } else { -1 });
    node.compute(move |[x], []| {
        let rank = x.dims().len();
        if !spans_rest || op.axis(axis, rank)? == rank - 1 {
            return x.apply(Softmax::new(axis).log(log), &[]);
        }
        let rows = x.apply(Flatten::new(axis), &[])?;
        reshaped(&rows.apply(Softmax::new(1).log(log), &[])?, x.dims())
    })
}
