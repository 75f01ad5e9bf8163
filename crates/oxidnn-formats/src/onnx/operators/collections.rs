//! Sequences and optional values. An optional value that is there is just that value.

use super::{Node, Op, reshaped, scalar, unsqueezed};
use oxidnn_graph::{Procedure, Value};
use oxidnn_ops::ops::Concat;
use oxidnn_ops::{Result, Tensor, compute};
use std::array;
use std::sync::Arc;

/// So that an endless loop which appends to one comes to an end.
const MAX_SEQUENCE_LEN: usize = 1 << 20;
/// The bytes of a growing sequence are counted about so many times while its length doubles.
const COUNTS_PER_DOUBLING: usize = 64;

pub(super) type Translator = fn(&mut Node<'_>) -> Result<Procedure>;

pub(super) const OPERATORS: &[(&str, Translator)] = &[
    ("ConcatFromSequence", concat),
    ("Optional", |node| {
        node.declared_type("type")?;
        procedure(node, |_, [], [value]| Ok(value.unwrap_or(Value::Absent)))
    }),
    ("OptionalGetElement", |node| {
        procedure(node, |op, [value], []| match value {
            Value::Absent => Err(op.invalid("its input is absent")),
            value => Ok(value),
        })
    }),
    ("OptionalHasElement", |node| {
        procedure(node, |_, [], [value]| {
            Ok(scalar(!matches!(value, None | Some(Value::Absent)))?.into())
        })
    }),
    ("SequenceAt", |node| {
        procedure(node, |op, [sequence, at], []| {
            let tensors = tensors(op, sequence)?;
            Ok(tensors[position(op, Some(at), tensors.len(), 0)?].clone().into())
        })
    }),
    ("SequenceConstruct", |node| {
        node.check_inputs(node.input_count().max(1), 0).and_then(|()| node.check_outputs(1))?;
        Ok(Arc::new(|inputs| {
            let tensors = inputs.into_iter().flatten().map(Value::into_tensor);
            Ok(vec![tensors.collect::<Result<Vec<_>>>()?.into()])
        }))
    }),
    ("SequenceEmpty", |node| {
        node.output_type("dtype")?;
        procedure(node, |_, [], []| Ok(Vec::new().into()))
    }),
    ("SequenceErase", |node| {
        procedure(node, |op, [sequence], [at]| {
            let mut tensors = Arc::unwrap_or_clone(tensors(op, sequence)?);
            tensors.remove(position(op, at, tensors.len(), 0)?);
            Ok(tensors.into())
        })
    }),
    ("SequenceInsert", |node| procedure(node.typed_like(1), insert)),
    ("SequenceLength", |node| {
        procedure(
            node,
            |op, [sequence], []| Ok(scalar(tensors(op, sequence)?.len() as i64)?.into()),
        )
    }),
    ("SplitToSequence", split),
];

/// As [`Node::compute`], for values of any kind.
fn procedure<const REQUIRED: usize, const OPTIONAL: usize>(
    node: &Node<'_>,
    function: impl Fn(Op, [Value; REQUIRED], [Option<Value>; OPTIONAL]) -> Result<Value>
    + Send
    + Sync
    + 'static,
) -> Result<Procedure> {
    node.check_inputs(REQUIRED, OPTIONAL).and_then(|()| node.check_outputs(1))?;
    let op = node.op;
    Ok(Arc::new(move |inputs| {
        let mut inputs = inputs.into_iter();
        let required = array::from_fn(|_| inputs.next().flatten().expect("the node names it"));
        Ok(vec![function(op, required, array::from_fn(|_| inputs.next().flatten()))?])
    }))
}

fn tensors(op: Op, value: Value) -> Result<Arc<Vec<Tensor>>> {
    match value {
        Value::Sequence(tensors) => Ok(tensors),
        other => Err(op.invalid(format!("{other} is no sequence"))),
    }
}

/// A position among so many tensors, or up to `beyond` places after them. The default is the last.
fn position(op: Op, given: Option<Value>, len: usize, beyond: usize) -> Result<usize> {
    let given = given.map(|own| op.int("the position", &own.into_tensor()?)).transpose()?;
    let given = given.unwrap_or((len + beyond) as isize - 1);
    let found = if given < 0 { len.checked_add_signed(given) } else { Some(given as usize) };
    found
        .filter(|&at| at < len + beyond)
        .ok_or_else(|| op.invalid(format!("a sequence of {len} has no position {given}")))
}

fn check_len(op: Op, len: usize) -> Result<()> {
    match len {
        ..=MAX_SEQUENCE_LEN => Ok(()),
        _ => Err(op.invalid(format!("{len} tensors are above the limit of {MAX_SEQUENCE_LEN}"))),
    }
}

fn insert(op: Op, [sequence, new]: [Value; 2], [at]: [Option<Value>; 1]) -> Result<Value> {
    let (mut tensors, new) = (Arc::unwrap_or_clone(tensors(op, sequence)?), new.into_tensor()?);
    let (limit, len) = (new.device().size_limit(), tensors.len() + 1);
    check_len(op, len)?;
    tensors.insert(position(op, at, tensors.len(), 1)?, new);
    let bytes = || tensors.iter().map(|own| own.desc().size_in_bytes()).sum::<usize>();
    if len.is_multiple_of((len / COUNTS_PER_DOUBLING).max(1).next_power_of_two()) && bytes() > limit
    {
        return Err(op.invalid(format!("the sequence is above the limit of {limit} bytes")));
    }
    Ok(tensors.into())
}

fn concat(node: &mut Node<'_>) -> Result<Procedure> {
    let (axis, is_new) = (node.required("axis", Node::int)?, node.flag("new_axis")?);
    procedure(node, move |op, [sequence], []| {
        let mut parts = Arc::unwrap_or_clone(tensors(op, sequence)?);
        for part in parts.iter_mut().filter(|_| is_new) {
            *part = unsqueezed(part, op.axis(axis, part.rank() + 1)?)?;
        }
        Ok(compute(&Concat::new(axis), &Vec::from_iter(&parts), &mut [])?.remove(0).into())
    })
}

fn split(node: &mut Node<'_>) -> Result<Procedure> {
    let (axis, keeps_axis) = (node.int("axis")?.unwrap_or(0), node.long("keepdims")? != Some(0));
    procedure(node, move |op, [x], [given]| {
        let (x, given) = (x.into_tensor()?, given.map(Value::into_tensor).transpose()?);
        let position = op.axis(axis, x.rank())?;
        let (size, mut dims) = (x.dims()[position], x.dims().to_vec());
        let lengths =
            given.as_ref().map_or(Ok(vec![1]), |own| op.sizes("split", &op.ints(own)?))?;
        let lengths = match (&lengths[..], given.as_ref().map_or(0, Tensor::rank)) {
            (&[len @ (1..)], 0) => {
                check_len(op, size.div_ceil(len))?;
                (0..size).step_by(len).map(|start| len.min(size - start)).collect()
            }
            _ => lengths,
        };
        let parts = super::movement::split_into(op, &x, axis, &lengths)?;
        // The specification ignores `keepdims` beside any `split`. But PyTorch writes `unbind` with a
        // scalar one, and ONNX Runtime obeys it there.
        if keeps_axis || given.is_some_and(|own| own.rank() > 0) {
            return Ok(parts.into());
        }
        dims.remove(position);
        parts.iter().map(|part| reshaped(part, &dims)).collect::<Result<Vec<_>>>().map(Value::from)
    })
}
