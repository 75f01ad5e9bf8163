//! Operators whose results are known as soon as the shapes are.

use super::{Node, Table, Translation, clamp_index};
use oxidnn_ops::{Element, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("Shape", shape),
    ("Size", |node| {
        node.compute(|[x], []| scalar(x.desc().element_count() as i64)?.to(x.device()))
    }),
];

fn scalar<T: Element>(value: T) -> Result<Tensor> {
    Tensor::from_slice(&[], &[value])
}

fn vector<T: Element>(values: Vec<T>) -> Result<Tensor> {
    Tensor::from_slice(&[values.len()], &values)
}

fn constant(node: &mut Node<'_>) -> Result<Translation> {
    let forms = [
        node.tensor("value")?.map(Ok),
        node.float("value_float")?.map(scalar),
        node.floats("value_floats")?.map(vector),
        node.long("value_int")?.map(scalar),
        node.longs("value_ints")?.map(vector),
    ];
    let mut given = forms.into_iter().flatten();
    let (Some(value), None) = (given.next(), given.next()) else {
        return Err(node.op.unsupported("it should have one value, of dense numbers"));
    };
    let value = value?.to(node.device)?;
    node.compute(move |[], []| Ok(value.clone()))
}

fn constant_of_shape(node: &mut Node<'_>) -> Result<Translation> {
    let value = node.tensor("value")?.map_or_else(|| scalar(0f32), Ok)?;
    let (op, value) = (node.op, value.to(node.device)?.reshape([])?);
    node.compute(move |[shape], []| value.broadcast_to(&op.sizes("the shape", &op.ints(shape)?)?))
}

fn shape(node: &mut Node<'_>) -> Result<Translation> {
    let bounds = [node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(isize::MAX)];
    node.compute(move |[x], []| {
        let [start, end] = bounds.map(|bound| clamp_index(bound, x.dims().len()));
        let dims = x.dims().get(start..end).unwrap_or_default();
        vector(dims.iter().map(|&size| size as i64).collect())?.to(x.device())
    })
}
