//! Operators that join, pad, convert or pass on whole arrays.

use super::{Attributes, Function, function, unary};
use oxidnn_ops::ops::{Border, Cast, Concat, Eltwise};
use oxidnn_ops::{Error, Result, Tensor};
use oxidnn_primitives::ensure;

pub(super) fn cast(attributes: &mut Attributes) -> Result<Function> {
    let to = attributes.result_type(|_| true)?.ok_or_else(|| attributes.missing("dtype"))?;
    unary(Cast::new(to))
}

pub(super) fn concat(attributes: &mut Attributes) -> Result<Function> {
    let (num_args, axis) = (attributes.optional("num_args")?, attributes.or("dim", 1)?);
    function(move |inputs| {
        let (first, others) = inputs.variadic(num_args)?;
        first.apply(Concat::new(axis), &others)
    })
}

pub(super) fn pad(attributes: &mut Attributes) -> Result<Function> {
    let modes =
        [("constant", None), ("edge", Some(Border::Edge)), ("reflect", Some(Border::Reflect))];
    let mode = attributes.required_choice("mode", &modes)?;
    let widths: Vec<usize> = attributes.required("pad_width")?;
    let value = Tensor::from_slice(&[], &[attributes.or("constant_value", 0f64)?])?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let fits = widths.len() == 2 * data.rank();
        ensure!(fits, inputs.op, "pad_width {widths:?} should be two for each axis of {data:?}");
        (0..).zip(widths.as_chunks().0).try_fold(data.clone(), |data, (axis, &amounts)| {
            data.pad(axis, amounts, mode.unwrap_or(Border::Constant(&value)))
        })
    })
}

pub(super) fn identity(_: &mut Attributes) -> Result<Function> {
    function(|inputs| Ok(inputs.counted(1)?[0].clone()))
}

pub(super) fn block_gradient(_: &mut Attributes) -> Result<Function> {
    function(|inputs| Ok(inputs.counted(1)?[0].detach()))
}

/// The prediction of a loss layer: its data, after any activation.
pub(super) fn regression_output(
    attributes: &mut Attributes,
    activation: Option<Eltwise>,
) -> Result<Function> {
    attributes.skip(&["grad_scale"]);
    function(move |inputs| {
        if inputs.context.training {
            return Err(Error::unsupported(inputs.op, "it serves only inference"));
        }
        let (data, _label) = inputs.variadic(Some(inputs.tensors.len().clamp(1, 2)))?;
        activation.map_or_else(|| Ok(data.clone()), |activation| data.map(activation))
    })
}
