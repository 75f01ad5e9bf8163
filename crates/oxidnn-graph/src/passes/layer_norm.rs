//! Recognising layer norm and RMS norm where they are spelled out.

use crate::graph::{Graph, Node, Operand, ValueId};
use oxidnn_ops::Operator;
use oxidnn_ops::ops::{BinaryOp, Eltwise, LayerNorm, Reduce, ReduceOp};
use std::ops::Range;
use std::sync::Arc;

/// `d / √(mean(d²) + epsilon)`. It is a layer norm of `x` if `d` is `x - mean(x)`, and else an RMS norm.
pub(super) fn recognise(graph: &Graph, node: &Node) -> Option<Node> {
    let [numerator, deviation] = quotient(graph, node)?;
    let (Eltwise::Sqrt, padded) = graph.producer(deviation)?.as_unary()? else { return None };
    let epsilon = graph.producer(padded)?.as_scalar_affine().filter(|step| step.scale == 1.0)?;
    let (squares, axes) = mean(graph, epsilon.x)?;
    let squares = graph.producer(squares)?;
    let [first, second] = match squares.as_unary() {
        Some((Eltwise::Square, both)) => [both; 2],
        _ => squares.operands_of(BinaryOp::Mul)?,
    };

    let norm = LayerNorm::new().axes([axes.start as isize, axes.end as isize - 1]);
    let norm = norm.epsilon(epsilon.shift);
    // Some exporters subtract the mean once for each use.
    let [x, others @ ..] = [numerator, first, second].map(|own| centred(graph, own, &axes));
    let (norm, x) = match x {
        Some(x) if others == [Some(x); 2] => (norm, x),
        _ => {
            let x =
                numerator.value().filter(|&x| [first, second].map(Operand::value) == [Some(x); 2]);
            (norm.rms(true), x?)
        }
    };
    graph.substitute(node, &node.layer, Arc::new(norm), [Operand::Value(x)])
}

/// The two sides of a quotient, which may be written as a product with a reciprocal.
fn quotient<'a>(graph: &'a Graph, node: &'a Node) -> Option<[&'a Operand; 2]> {
    let as_product = || {
        node.operands_of(BinaryOp::Mul)?;
        node.operand_orders().find_map(|[numerator, factor]| {
            let inverse = graph.producer(factor)?;
            if let Some((Eltwise::Reciprocal, denominator)) = inverse.as_unary() {
                return Some([numerator, denominator]);
            }
            let [one, denominator] = inverse.operands_of(BinaryOp::Div)?;
            (one.constant()?.scalar()? == 1.0).then_some([numerator, denominator])
        })
    };
    node.operands_of(BinaryOp::Div).or_else(as_product)
}

/// Makes a product with a constant the norm's scale, and a sum after that its shift.
pub(super) fn absorb_scale_and_shift(graph: &Graph, node: &Node) -> Option<Node> {
    node.operand_orders().find_map(|[normalised, parameter]| {
        let producer = graph.private_producer(normalised)?;
        let norm = producer.op::<LayerNorm>().filter(|norm| !norm.residual)?;
        node.operands_of(*[BinaryOp::Mul, BinaryOp::Add].get(producer.inputs.len() - 1)?)?;
        let dims = graph.desc(normalised).dims();
        let [first, last] = norm.axes.map(|axis| axis.rem_euclid(dims.len() as isize) as usize);
        let mut inputs = producer.inputs.clone();
        inputs.push(Operand::Constant(parameter.constant()?.along(dims, first..last + 1)?));
        graph.fuse([producer, node], producer.operator()?.clone(), inputs)
    })
}

/// A norm takes in the sum before it, if no product has.
pub(super) fn with_residual(sum: &Node, node: &Node) -> Option<Arc<dyn Operator>> {
    sum.operands_of(BinaryOp::Add)?.iter().try_for_each(|term| term.value().map(drop))?;
    let norm = node.op::<LayerNorm>().filter(|norm| !norm.statistics && !norm.residual)?;
    Some(Arc::new(norm.clone().residual(true)))
}

/// What `operand` is the mean of, and along which run of axes.
fn mean<'a>(graph: &'a Graph, operand: &Operand) -> Option<(&'a Operand, Range<usize>)> {
    let node = graph.producer(operand)?;
    let reduce = node.op::<Reduce>().filter(|reduce| reduce.op == ReduceOp::Mean)?;
    let rank = graph.desc(operand).rank() as isize;
    let mut axes = Vec::from_iter(reduce.axes.iter().map(|axis| axis.rem_euclid(rank) as usize));
    axes.sort_unstable();
    let run = *axes.first()?..axes.last()? + 1;
    run.clone().eq(axes).then_some((&node.inputs[0], run))
}

/// The `x` of which `operand` is `x - mean(x)` along `axes`.
fn centred(graph: &Graph, operand: &Operand, axes: &Range<usize>) -> Option<ValueId> {
    let [x, subtracted] = graph.producer(operand)?.operands_of(BinaryOp::Sub)?;
    let (averaged, own_axes) = mean(graph, subtracted)?;
    x.value().filter(|&x| averaged.value() == Some(x) && own_axes == *axes)
}
