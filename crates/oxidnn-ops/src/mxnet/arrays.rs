//! Operators that join, add, reshape and convert.

use super::{Attributes, Function, function, unary};
use crate::ops::{Cast, Concat, Flatten, Sum};
use crate::{DataType, Result};
use oxidnn_primitives::ensure;

pub(super) const DATA_TYPES: [(&str, DataType); 9] = [
    ("float32", DataType::F32),
    ("float64", DataType::F64),
    ("float16", DataType::F16),
    ("bfloat16", DataType::Bf16),
    ("int64", DataType::I64),
    ("int32", DataType::I32),
    ("int8", DataType::I8),
    ("uint8", DataType::U8),
    ("bool", DataType::Bool),
];

pub(super) fn cast(attributes: &mut Attributes) -> Result<Function> {
    unary(Cast::new(attributes.required_choice("dtype", &DATA_TYPES)?))
}

pub(super) fn flatten(_: &mut Attributes) -> Result<Function> {
    unary(Flatten::new(1))
}

pub(super) fn concat(attributes: &mut Attributes) -> Result<Function> {
    let (num_args, axis) = (attributes.optional("num_args")?, attributes.or("dim", 1)?);
    function(move |inputs| {
        let (first, others) = inputs.variadic(num_args)?;
        first.apply(Concat::new(axis), &others)
    })
}

pub(super) fn add_n(attributes: &mut Attributes) -> Result<Function> {
    let num_args = attributes.optional("num_args")?;
    function(move |inputs| {
        let (first, others) = inputs.variadic(num_args)?;
        first.apply(Sum::new(), &others)
    })
}

pub(super) fn elemwise_add(_: &mut Attributes) -> Result<Function> {
    function(|inputs| {
        let [left, right] = inputs.exactly()?;
        ensure!(left.dims() == right.dims(), inputs.op, "{left:?} and {right:?} differ in shape");
        left.add(right)
    })
}
