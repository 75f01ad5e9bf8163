//! Arithmetic on pairs of arrays, with scalars, and along axes.

use super::{Attributes, Function, function};
use oxidnn_ops::internal::check_sizes;
use oxidnn_ops::ops::{Binary, BinaryOp, Eltwise, Reduce, ReduceOp, Reshape, Sum};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

pub(super) fn add_n(attributes: &mut Attributes) -> Result<Function> {
    let num_args = attributes.optional("num_args")?;
    function(move |inputs| {
        let (first, others) = inputs.variadic(num_args)?;
        first.apply(Sum::new(), &others)
    })
}

pub(super) fn elementwise(op: BinaryOp) -> Result<Function> {
    function(move |inputs| {
        let [left, right] = inputs.exactly()?;
        check_sizes(inputs.op, &[left, right], |op, sizes| {
            let [left, right] = [sizes[0].dims(), sizes[1].dims()];
            ensure!(left == right, op, "{left:?} and {right:?} differ in shape");
            Ok(())
        })?;
        left.apply(Binary::new(op), &[right])
    })
}

pub(super) fn broadcast(op: BinaryOp) -> Result<Function> {
    function(move |inputs| {
        let [left, right] = inputs.exactly()?;
        left.apply(Binary::new(op), &[right])
    })
}

pub(super) fn scalar_on_right(attributes: &mut Attributes, op: BinaryOp) -> Result<Function> {
    with_scalar(attributes, move |data, scalar| data.apply(Binary::new(op), &[scalar]))
}

pub(super) fn scalar_on_left(attributes: &mut Attributes, op: BinaryOp) -> Result<Function> {
    with_scalar(attributes, move |data, scalar| scalar.apply(Binary::new(op), &[data]))
}

/// The scalar takes the data's type.
fn with_scalar(
    attributes: &mut Attributes,
    body: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Function> {
    // Only the NumPy operators choose their result's type by this.
    attributes.skip(&["is_int"]);
    let scalar = Tensor::from_slice(&[], &[attributes.or("scalar", 1f64)?])?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        body(data, &scalar.to(data.device())?.cast(data.data_type())?)
    })
}

pub(super) fn reciprocal_root(_: &mut Attributes) -> Result<Function> {
    function(|inputs| inputs.counted(1)?[0].map(Eltwise::Sqrt)?.map(Eltwise::Reciprocal))
}

pub(super) fn reduce(attributes: &mut Attributes, op: ReduceOp) -> Result<Function> {
    let named: Vec<isize> = attributes.or("axis", Vec::new())?;
    let (keeps, excludes) = (attributes.or("keepdims", false)?, attributes.or("exclude", false)?);
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let (named, all) = (inputs.axes(&named, data)?, 0..data.rank());
        let (reduced, kept): (Vec<_>, Vec<_>) =
            all.partition(|axis| named.is_empty() || named.contains(axis) != excludes);
        let reduced = Vec::from_iter(reduced.into_iter().map(usize::cast_signed));
        let result = data.apply(Reduce::new(op, reduced), &[])?;
        let dims = || Vec::from_iter(kept.iter().map(|&axis| data.dims()[axis]));
        match keeps {
            true => Ok(result),
            // MXNet has no array without axes.
            false if kept.is_empty() => result.reshape([1]),
            false => result.apply(Reshape::exactly(&dims()), &[]),
        }
    })
}
