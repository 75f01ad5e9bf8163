//! Attention and rotary embedding, ONNX's own and ONNX Runtime's.

mod grouped;
mod linear;
mod multi_head;
mod rotary;
mod standard;

use super::{Node, Table};
use oxidnn_ops::ops::{Attention, Concat, Scoring};
use oxidnn_ops::{Result, Tensor, compute};

pub(super) const OPERATORS: Table = &[
    ("Attention", standard::attention),
    ("CausalConvWithState", linear::causal_conv),
    ("LinearAttention", linear::attention),
    ("RotaryEmbedding", rotary::standard),
    ("com.microsoft.Attention", multi_head::projecting),
    ("com.microsoft.GroupQueryAttention", grouped::attention),
    ("com.microsoft.MultiHeadAttention", multi_head::attention),
    ("com.microsoft.QAttention", multi_head::quantised),
    ("com.microsoft.RotaryEmbedding", rotary::with_offset),
];

/// What hides keys. Each may be left out.
#[derive(Clone, Default)]
struct Masks {
    mask: Option<Tensor>,
    bias: Option<Tensor>,
    lengths: Option<Tensor>,
}

/// The outputs of `op` on a query, a key and a value.
fn attend(op: &Attention, factors: [&Tensor; 3], masks: &Masks) -> Result<Vec<Tensor>> {
    let masks = [&masks.mask, &masks.bias, &masks.lengths].into_iter().flatten();
    compute(op, &Vec::from_iter(factors.into_iter().chain(masks)), &mut [])
}

/// The positions of a cache, if there is one, and then the new ones.
fn after(past: Option<&Tensor>, new: Tensor) -> Result<Tensor> {
    past.map_or(Ok(new.clone()), |past| past.apply(Concat::new(-2), &[&new]))
}

/// Reads `scale` and `softcap`. A scale of 0 stands for the default in ONNX Runtime's operators.
fn scoring(node: &mut Node<'_>) -> Result<Scoring> {
    let is_standard = !node.op.0.contains('.');
    let scale = node.float("scale")?.filter(|&scale| is_standard || scale != 0.0);
    let scoring = scale.into_iter().fold(Scoring::new(), Scoring::scale);
    Ok(node
        .float("softcap")?
        .filter(|&cap| cap != 0.0)
        .into_iter()
        .fold(scoring, Scoring::soft_cap))
}

/// Reads a window's size, of which -1 is none.
fn window_size(node: &mut Node<'_>, name: &str) -> Result<Option<usize>> {
    let size = node.int(name)?.filter(|&size| size != -1);
    size.map(|size| Ok(node.op.sizes(name, &[size])?[0])).transpose()
}
