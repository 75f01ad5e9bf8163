//! The table of operators. A translator reads a node's attributes once, when the model is loaded,
//! and gives the function that applies our operators to the node's inputs.

mod constants;
mod elementwise;
mod movement;
mod normalisation;
mod products;
mod reduce;
mod resize;
mod windows;

use super::node::{Node, Translation};
use crate::graph::reshape_to;
use oxidnn_ops::{Result, Tensor};

type Translator = fn(&mut Node<'_>) -> Result<Translation>;
type Table = &'static [(&'static str, Translator)];

const FAMILIES: &[Table] = &[
    constants::OPERATORS,
    elementwise::OPERATORS,
    movement::OPERATORS,
    normalisation::OPERATORS,
    products::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    windows::OPERATORS,
];

pub(super) fn find(op_type: &str) -> Option<(&'static str, Translator)> {
    FAMILIES.iter().copied().flatten().copied().find(|(name, _)| *name == op_type)
}

/// Records nothing if the dimensions are the tensor's own, so that fusion reaches across.
fn reshaped(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    if tensor.dims() == dims { Ok(tensor.clone()) } else { tensor.apply(reshape_to(dims), &[]) }
}

/// Where `index` lies from 0 to `len`, counting from the end if it is negative.
fn clamp_index(index: isize, len: usize) -> usize {
    if index < 0 { len.saturating_add_signed(index) } else { index.unsigned_abs().min(len) }
}
