//! Operators whose results are known as soon as the shapes are.

use super::{Node, Table, Translation, clamp_index, counting, scalar};
use oxidnn_ops::{DataType, Element, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("Range", range),
    ("Shape", shape),
    ("Size", |node| {
        node.compute(|[x], []| scalar(x.desc().element_count() as i64)?.to(x.device()))
    }),
];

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

fn range(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.only_default("stash_type", 1)?;
    node.compute(move |inputs @ [first, ..]: [_; 3], []| {
        let own = first.data_type();
        let wide = if own.is_float() { DataType::F64 } else { DataType::I64 };
        let [start, limit, step] = inputs.map(|input| input.cast(wide)?.reshape([]));
        let (start, step) = (start?, step?);
        let steps = if own.is_float() {
            (limit?.item::<f64>()? - start.item::<f64>()?) / step.item::<f64>()?
        } else {
            let distance = i128::from(limit?.item::<i64>()?) - i128::from(start.item::<i64>()?);
            distance as f64 / step.item::<i64>()? as f64
        };
        if !steps.is_finite() {
            return Err(op.invalid("its steps do not reach its limit"));
        }
        // The formula is in the inputs' type, and in `f32` 0.3 is three steps of 0.1.
        let steps = if own.computes_in_f32() { f64::from(steps as f32) } else { steps };
        let counts = counting(op, steps.ceil() as usize, first.device())?;
        counts.cast(wide)?.mul(&step)?.add(&start)?.cast(own)
    })
}

fn shape(node: &mut Node<'_>) -> Result<Translation> {
    let bounds = [node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(isize::MAX)];
    node.compute(move |[x], []| {
        let [start, end] = bounds.map(|bound| clamp_index(bound, x.rank()));
        let dims = x.dims().get(start..end).unwrap_or_default();
        vector(dims.iter().map(|&size| size as i64).collect())?.to(x.device())
    })
}
