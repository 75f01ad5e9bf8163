//! Models in `f16` or `bf16`, which run in `f32` and are rounded only where they ask for it.

use oxidnn_graph::{Action, Layer, Slot};
use oxidnn_ops::{DataType, Result, Tensor};
use std::sync::Arc;

pub(crate) fn is_half(data_type: DataType) -> bool {
    matches!(data_type, DataType::F16 | DataType::Bf16)
}

/// The tensor in `f32` if it has a half type, and else as it is.
pub(crate) fn widened(tensor: &Tensor) -> Result<Tensor> {
    if is_half(tensor.data_type()) { tensor.cast(DataType::F32) } else { Ok(tensor.clone()) }
}

/// The most that rounding to a half type changes a value, relative to that.
pub(crate) fn rounding_error(half_type: DataType) -> f32 {
    if half_type == DataType::F16 { 1.0 / 2048.0 } else { 1.0 / 256.0 }
}

/// The layer that converts a model's input or output, if that holds floats.
pub(crate) fn conversion(name: &str, from: Slot, to: Slot, data_type: DataType) -> Layer {
    let convert = move |x: &&Tensor| match x.data_type().computes_in_f32() {
        true => x.cast(data_type),
        false => Ok((*x).clone()),
    };
    let action =
        Action::Apply(Arc::new(move |inputs| inputs.iter().flatten().map(convert).collect()));
    Layer::new(name, "Cast", action, vec![Some(from)], vec![Some(to)])
}
