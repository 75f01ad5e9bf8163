//! The table of operators. A translator reads a node's attributes once, when the model is loaded,
//! and gives the function that applies our operators to the node's inputs.
//!
//! If that function looks at an input's `dims` or `desc` while they are open, it runs again for each
//! new set of sizes, and the passes cannot see into it. So one that should fuse uses only `rank`,
//! `data_type` and `check_sizes`. If it reads an input's values, it may end a segment.

mod activations;
mod arithmetic;
mod attention;
mod collections;
mod constants;
mod doubles;
mod einsum;
mod fused_norms;
mod indexing;
mod losses;
mod movement;
mod normalisation;
mod products;
mod quantised;
mod random;
mod ranking;
mod rearrangement;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod scatter;
mod selection;
mod signal;
mod windows;

use super::node::{Node, Op, Translation};
use oxidnn_ops::internal::along_axis;
use oxidnn_ops::ops::{Flatten, Reshape};
use oxidnn_ops::{DataType, Device, Element, Result, Tensor};

type Translator = fn(&mut Node<'_>) -> Result<Translation>;
type Table = &'static [(&'static str, Translator)];

const FAMILIES: &[Table] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    constants::OPERATORS,
    einsum::OPERATORS,
    fused_norms::OPERATORS,
    indexing::OPERATORS,
    losses::OPERATORS,
    movement::OPERATORS,
    normalisation::OPERATORS,
    products::OPERATORS,
    quantised::OPERATORS,
    random::OPERATORS,
    ranking::OPERATORS,
    rearrangement::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    signal::OPERATORS,
    windows::OPERATORS,
];

/// An operator's translator.
#[derive(Clone, Copy)]
pub(super) enum Found {
    OnTensors(Translator),
    OnValues(collections::Translator),
}

pub(super) fn find(op_type: &str) -> Option<(&'static str, Found)> {
    let on_tensors =
        FAMILIES.iter().copied().flatten().map(|&(name, own)| (name, Found::OnTensors(own)));
    let on_values = collections::OPERATORS.iter().map(|&(name, own)| (name, Found::OnValues(own)));
    on_tensors.chain(on_values).find(|(name, _)| *name == op_type)
}

/// All the elements along one axis.
fn flat(tensor: &Tensor) -> Result<Tensor> {
    reshaped(tensor, &[tensor.desc().element_count()])
}

/// It looks at the sizes. It records nothing if the dimensions are the tensor's own, so that fusion reaches across.
fn reshaped(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    if tensor.dims() == dims {
        Ok(tensor.clone())
    } else {
        tensor.apply(Reshape::exactly(dims), &[])
    }
}

/// The view with a new axis of size 1 in this place.
fn unsqueezed(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    tensor.apply(Reshape::new([1]).keeping([axis, tensor.rank().saturating_sub(axis)]), &[])
}

fn scalar<T: Element>(value: T) -> Result<Tensor> {
    Tensor::from_slice(&[], &[value])
}

/// A single value with the type and the device of `example`.
fn scalar_like<T: Element>(example: &Tensor, value: T) -> Result<Tensor> {
    scalar(value)?.to(example.device())?.cast(example.data_type())
}

/// 0, 1, 2 and so on, as `i64`.
fn counting(op: Op, len: usize, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&[len], &Vec::from_iter(0..op.table_len(len)? as i64))?.to(device)
}

/// Applies a function that needs fractions. Integers become `f64` for it.
fn in_floats(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match x.data_type() {
        own if own.is_float() => function(x),
        own => function(&x.cast(DataType::F64)?)?.cast(own),
    }
}

/// Softmax and its kin work along `axis`, which before opset 13 spans all the later axes too.
fn on_rows(
    node: &mut Node<'_>,
    function: impl Fn(&Tensor, isize) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Translation> {
    let (op, opset) = (node.op, node.opset);
    let axis = node.int("axis")?.unwrap_or(if opset < 13 { 1 } else { -1 });
    node.compute(move |[x], []| softmax_rows(op, x, axis, opset, &function))
}

fn softmax_rows(
    op: Op,
    x: &Tensor,
    axis: isize,
    opset: i64,
    function: &impl Fn(&Tensor, isize) -> Result<Tensor>,
) -> Result<Tensor> {
    if opset >= 13 || op.axis(axis, x.rank())? == x.rank() - 1 {
        return function(x, axis);
    }
    reshaped(&function(&x.apply(Flatten::new(axis), &[])?, 1)?, x.dims())
}

/// Where `index` lies from 0 to `len`, counting from the end if it is negative.
fn clamp_index(index: isize, len: usize) -> usize {
    if index < 0 { len.saturating_add_signed(index) } else { index.unsigned_abs().min(len) }
}
