//! Keeping bytes between layers. Quantising keeps the order of values, so it may come before whatever only
//! selects among them. And any function of one tensor of bytes is a table.

use super::Grid;
use crate::constant::Constant;
use crate::graph::{Effect, Graph, Node, Operand, Work};
use oxidnn_ops::internal::Lookup;
use oxidnn_ops::ops::{Binary, Clip, Concat, Formula, Transpose, Unary};
use oxidnn_ops::{DataType, Device, Tensor};
use std::sync::Arc;

/// How many nodes deep a pattern may be.
const MAX_PATTERN_DEPTH: usize = 8;

/// What gives the bytes of a value.
enum Bytes {
    Existing(Operand),
    Made(Work, Vec<Operand>),
}

pub(in crate::passes) fn keep_bytes(
    graph: &mut Graph,
    node: &Node,
    device: &Device,
) -> Option<Node> {
    let floats = Grid::of(node, Formula::Quantise)?.x;
    let (work, inputs) = match bytes_of(graph, floats, node, device, MAX_PATTERN_DEPTH)? {
        Bytes::Made(work, inputs) => (work, inputs),
        Bytes::Existing(bytes) => {
            let view = Transpose::new(Vec::from_iter(0..graph.desc(&bytes).rank()));
            (Work::Operator(Arc::new(view)), vec![bytes])
        }
    };
    Some(Node::new(&graph.producer(floats)?.layer, work, inputs, node.outputs.clone()))
}

/// What `quantise` would make of `floats`, if that can be had from bytes alone.
fn bytes_of(
    graph: &mut Graph,
    floats: &Operand,
    quantise: &Node,
    device: &Device,
    depth: usize,
) -> Option<Bytes> {
    if let Some((source, table)) = table_of(graph, floats, depth) {
        let grid = [quantise.inputs[1].constant()?, quantise.inputs[2].constant()?];
        let table =
            table.apply(Formula::Quantise, &grid)?.evaluate(device).ok()?.to_vec::<u8>().ok()?;
        if graph.desc(&source).rank() != graph.desc(floats).rank() {
            return None;
        } else if table.iter().copied().eq(0..=u8::MAX) {
            return Some(Bytes::Existing(source));
        }
        return Some(Bytes::Made(
            Work::Operator(Arc::new(Lookup)),
            vec![source, Operand::Constant(bytes(&table)?)],
        ));
    }
    let node = graph.private_producer(floats)?.clone();
    let (work, data) = match node.op::<Concat>() {
        Some(_) => (node.work.clone(), node.inputs.len()),
        None => (node.work.assuming(Effect::Selects)?, 1),
    };
    let mut inputs = node.inputs.to_vec();
    for input in &mut inputs[..data] {
        *input = match bytes_of(graph, input, quantise, device, depth.checked_sub(1)?)? {
            Bytes::Existing(bytes) => bytes,
            Bytes::Made(work, inputs) => {
                let made = graph.insert_like(&graph.producer(input)?.clone(), work, inputs);
                graph.retype(made.value()?, DataType::U8);
                made
            }
        };
    }
    Some(Bytes::Made(work, inputs))
}

fn bytes(values: &[u8]) -> Option<Constant> {
    Constant::new(Tensor::from_slice(&[values.len()], values).ok()?).ok()
}

/// If each element of `operand` is a function of one in a tensor of `u8`: that tensor, and the function's 256 values.
fn table_of(graph: &Graph, operand: &Operand, depth: usize) -> Option<(Operand, Constant)> {
    let node = graph.producer(operand).filter(|node| is_elementwise(node) && depth > 0);
    let is_bytes = graph.desc(operand).data_type() == DataType::U8;
    match node {
        // Bytes that no table gave are where it all begins.
        Some(node) if !is_bytes || node.op::<Lookup>().is_some() => {
            let (mut source, mut inputs) = (None, Vec::new());
            for input in &node.inputs {
                inputs.push(match input.constant() {
                    Some(own) if own.desc().element_count() == 1 || is_bytes => own.clone(),
                    Some(_) => return None,
                    None => {
                        let (own, table) = table_of(graph, input, depth - 1)?;
                        (source.get_or_insert(own.clone()).value() == own.value())
                            .then_some(table)?
                    }
                });
            }
            Some((source?, Constant::of(&**node.operator()?, inputs)?.reshape(&[256])?))
        }
        _ if is_bytes && operand.value().is_some() => {
            Some((operand.clone(), bytes(&Vec::from_iter(0..=u8::MAX))?))
        }
        _ => None,
    }
}

fn is_elementwise(node: &Node) -> bool {
    node.op::<Unary>().is_some()
        || node.op::<Binary>().is_some()
        || node.op::<Clip>().is_some()
        || node.op::<Formula>().is_some()
        || node.op::<Lookup>().is_some()
}
