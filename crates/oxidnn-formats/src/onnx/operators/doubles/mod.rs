//! Operators whose kernels are in `f32`, spelled out in arithmetic and products, which also serve `f64`.

mod norms;
mod windows;

use oxidnn_ops::ops::{BatchNorm, Conv, GroupNorm, LayerNorm, Lrn, Pool, Softmax};
use oxidnn_ops::{DataType, Operator, Result, Tensor, compute};

/// As [`compute`], also for inputs that are all `f64`.
pub(super) fn outputs(op: &dyn Operator, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    if inputs.iter().any(|input| input.data_type() != DataType::F64) {
        return compute(op, inputs, &mut []);
    }
    // The operator checks the sizes, so what follows can rely on them.
    let singles =
        Vec::from_iter(inputs.iter().map(|input| input.desc().any().with_type(DataType::F32)));
    let results = op.infer(&singles)?;
    let (x, others, dims) = (inputs[0], &inputs[1..], results[0].dims());
    if let Some(op) = op.downcast_ref::<LayerNorm>() {
        return norms::layer_norm(op, x, others);
    } else if let Some(op) = op.downcast_ref::<BatchNorm>() {
        return norms::batch_norm(op, x, others);
    }
    let result = if let Some(op) = op.downcast_ref::<Softmax>() {
        norms::softmax(op, x)
    } else if let Some(op) = op.downcast_ref::<GroupNorm>() {
        norms::group_norm(op, x, others)
    } else if let Some(op) = op.downcast_ref::<Lrn>() {
        norms::local_response_norm(op, x)
    } else if let Some(op) = op.downcast_ref::<Conv>() {
        windows::conv(op, x, others, dims)
    } else if let Some(op) = op.downcast_ref::<Pool>().filter(|pool| !pool.training) {
        windows::pool(op, x, dims)
    } else {
        return compute(op, inputs, &mut []);
    };
    Ok(vec![result?])
}

/// As [`Tensor::apply`], likewise.
pub(super) fn applied(op: impl Operator, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(outputs(&op, inputs)?.swap_remove(0))
}
