//! Recognising attention where it is spelled out, as `softmax(query · keyᵀ) · value`.
//!
//! The operator keeps what the spelling means for a query that may see no key: the mean of the values
//! if the mask's fill is finite, and else NaN, or zeros if the weights are tested for NaN.

use super::pattern::fills;
use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::ops::{
    Attention, Binary, BinaryOp, Broadcast, Eltwise, Formula, Matmul, Reshape, Scoring, Softmax,
    Transpose, Undefined,
};
use oxidnn_ops::{DataType, MemoryDesc, Tensor};
use std::sync::Arc;

/// The most nodes between the first product and the softmax.
const MAX_STEPS: usize = 8;
/// Adding this much or less to a score gives the same as replacing it.
const ABSORBING: f32 = -1e30;

/// Scores, as the operator makes them.
#[derive(Clone)]
struct Scores {
    product: Node,
    scale: f32,
    cap: Option<f32>,
    mask: Option<Mask>,
    biases: Vec<Operand>,
}

#[derive(Clone)]
struct Mask {
    flags: Operand,
    /// The flag of a key that is seen.
    seen: bool,
    fill: f32,
}

pub(super) fn recognise(graph: &mut Graph, node: &Node) -> Option<Node> {
    let precision = bare_product(node)?.precision;
    let (softmax, undefined) = weights(graph, &node.inputs[0])?;
    let Scores { product, scale, cap, mut mask, mut biases } =
        scores(graph, &softmax.inputs[0], MAX_STEPS)?;
    if mask.is_none() {
        let found =
            biases.iter().enumerate().find_map(|(at, bias)| Some((at, as_mask(graph, bias)?)));
        mask = found.map(|(at, mask)| (biases.remove(at), mask).1);
    }
    let ((query, query_scale), (keys, key_scale)) =
        (unscaled(graph, &product.inputs[0]), unscaled(graph, &product.inputs[1]));
    let (layer, value) = (&product.layer, &node.inputs[1]);
    // Products with weights are faster as they are.
    keys.value().and(value.value())?;
    let operands = [&query, &keys, value]
        .into_iter()
        .chain(mask.as_ref().map(|own| &own.flags))
        .chain(&biases);
    graph.expect_sizes(layer, operands.cloned(), are_attention)?;

    let key = transposed(graph, layer, &keys)?;
    let [key, value] = unrepeated(graph, layer, [&key, value]).unwrap_or([key, value.clone()]);
    let scoring = Scoring::new().scale(scale * query_scale * key_scale).undefined(undefined);
    let scoring = cap.into_iter().fold(scoring, Scoring::soft_cap);
    let scoring = mask.iter().fold(scoring, |scoring, mask| scoring.fill(mask.fill));
    let mut inputs = vec![query, key, value];
    match mask {
        Some(Mask { flags, seen: true, .. }) => inputs.push(flags),
        Some(Mask { flags, .. }) => {
            let one =
                Operand::Constant(Constant::new(Tensor::from_slice(&[], &[true]).ok()?).ok()?);
            inputs.push(graph.insert(layer, Formula::Xor, vec![flags, one])?);
        }
        None => {}
    }
    if let Some((first, others)) = biases.split_first() {
        let add = |sum, other: &Operand| {
            graph.insert(layer, Binary::new(BinaryOp::Add), vec![sum, other.clone()])
        };
        inputs.push(others.iter().try_fold(first.clone(), add)?);
    }
    graph.substitute(node, layer, Arc::new(Attention::new(scoring).precision(precision)), inputs)
}

/// Whether a query, transposed keys, a value, and masks and biases broadcast no further than the operator lets them.
fn are_attention(descs: &[&MemoryDesc]) -> bool {
    let ([query, keys, value], masks) = descs.split_first_chunk().expect("it has the factors");
    let (Some((heads, &[queries, _])), Some((key_heads, &[_, count]))) =
        (query.dims().split_last_chunk(), keys.dims().split_last_chunk())
    else {
        return false;
    };
    let is_shared =
        key_heads.split_last().zip(heads.split_last()).is_some_and(|(own, all)| own == (&1, all.1));
    let mut scores = [0; 4];
    let Some(scores) = scores.get_mut(..query.rank()) else { return false };
    scores[..heads.len()].copy_from_slice(heads);
    scores[heads.len()..].copy_from_slice(&[queries, count]);
    count > 0
        && (key_heads == heads || is_shared)
        && value.dims().split_last_chunk::<2>().is_some_and(|(own, _)| own == key_heads)
        && [query, keys, value].iter().all(|own| own.data_type() == DataType::F32)
        && masks.iter().all(|own| fills(own.dims(), scores))
}

fn bare_product(node: &Node) -> Option<&Matmul> {
    node.op::<Matmul>().filter(|product| product.fused.is_empty() && node.inputs.len() == 2)
}

/// The softmax that alone gives these weights, perhaps through a test that turns NaN into 0.
fn weights(graph: &Graph, operand: &Operand) -> Option<(Node, Undefined)> {
    let last = graph.private_producer(operand)?;
    let (softmax, undefined) = match (last.op(), &last.inputs[..]) {
        (Some(Formula::Select), [test, zero, weights]) => {
            let (test, value) = (graph.private_producer(test)?, weights.value()?);
            let is_nan = test.op() == Some(&Formula::NotEqual)
                && test.inputs.iter().all(|own| own.value() == Some(value));
            let fits = is_nan && zero.constant()?.scalar()? == 0.0 && graph.readers(value) == 3;
            (graph.producer(weights).filter(|_| fits)?, Undefined::Zeros)
        }
        _ => (last, Undefined::Nan),
    };
    let last_axis = graph.desc(operand).rank() as isize - 1;
    let is_plain = [-1, last_axis].iter().any(|&axis| softmax.op() == Some(&Softmax::new(axis)));
    is_plain.then(|| (softmax.clone(), undefined))
}

/// Reads `operand` as scores, if at most `steps` nodes lead to it from a product.
fn scores(graph: &Graph, operand: &Operand, steps: usize) -> Option<Scores> {
    let node = graph.private_producer(operand)?;
    if bare_product(node).is_some() {
        return Some(Scores {
            product: node.clone(),
            scale: 1.0,
            cap: None,
            mask: None,
            biases: Vec::new(),
        });
    }
    let steps = steps.checked_sub(1)?;
    let earlier = |operand| scores(graph, operand, steps);
    let unmasked =
        |operand| earlier(operand).filter(|own| own.mask.is_none() && own.biases.is_empty());
    if let Some(step) = node.as_scalar_affine().filter(|step| step.shift == 0.0) {
        let own = unmasked(step.x)?;
        Some(Scores {
            scale: own.scale * step.scale,
            cap: own.cap.map(|cap| cap * step.scale),
            ..own
        })
    } else if let Some((Eltwise::Tanh, x)) = node.as_unary() {
        Some(Scores { cap: Some(1.0), ..unmasked(x).filter(|own| own.cap.is_none())? })
    } else if let (Some(Formula::Select), [flags, yes, no]) = (node.op(), &node.inputs[..]) {
        let (seen, x, fill) =
            if yes.constant().is_some() { (false, no, yes) } else { (true, yes, no) };
        let fill = fill.constant()?.scalar()?;
        // The operator adds its bias after the fill, which only -inf survives.
        let own = earlier(x).filter(|own| {
            own.mask.is_none() && (own.biases.is_empty() || fill == f32::NEG_INFINITY)
        })?;
        Some(Scores { mask: Some(Mask { flags: flags.clone(), seen, fill }), ..own })
    } else {
        node.operands_of(BinaryOp::Add)?;
        let (mut own, bias) =
            node.operand_orders().find_map(|[x, bias]| Some((earlier(x)?, bias)))?;
        own.biases.push(bias.clone());
        Some(own)
    }
}

/// A bias that is 0 for the keys that are seen, and absorbs the scores of the others.
fn as_mask(graph: &Graph, bias: &Operand) -> Option<Mask> {
    let node = graph.producer(bias)?;
    let (Some(Formula::Select), [flags, yes, no]) = (node.op(), &node.inputs[..]) else {
        return None;
    };
    let (seen, fill) = match [yes.constant()?.scalar()?, no.constant()?.scalar()?] {
        [0.0, fill] => (true, fill),
        [fill, 0.0] => (false, fill),
        _ => return None,
    };
    (fill <= ABSORBING).then(|| Mask { flags: flags.clone(), seen, fill })
}

/// A factor without any scalar that it was multiplied by, and that scalar.
fn unscaled(graph: &Graph, operand: &Operand) -> (Operand, f32) {
    let step = graph.producer(operand).and_then(Node::as_scalar_affine);
    let step = step.filter(|step| {
        step.shift == 0.0 && graph.desc(step.x).rank() == graph.desc(operand).rank()
    });
    step.map_or((operand.clone(), 1.0), |step| (step.x.clone(), step.scale))
}

fn last_two_swapped(rank: usize) -> Transpose {
    Transpose::new(Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
}

/// The operand with its last two axes swapped.
fn transposed(graph: &mut Graph, layer: &Arc<str>, operand: &Operand) -> Option<Operand> {
    let swap = last_two_swapped(graph.desc(operand).rank());
    match graph.producer(operand).filter(|node| node.op() == Some(&swap)) {
        Some(node) => Some(node.inputs[0].clone()),
        None => graph.insert(layer, swap, vec![operand.clone()]),
    }
}

/// The key and the value before their heads were each repeated, if they were.
fn unrepeated(graph: &mut Graph, layer: &Arc<str>, factors: [&Operand; 2]) -> Option<[Operand; 2]> {
    let chain = |merged: &Operand| {
        let (_, repeated) = graph.view::<Reshape>(merged)?;
        let (_, single) = graph.view::<Broadcast>(repeated)?;
        let (_, original) = graph.view::<Reshape>(single)?;
        Some([original, single, repeated, merged].map(Clone::clone))
    };
    let chains = [chain(factors[0])?, chain(factors[1])?];
    graph.expect_sizes(layer, chains.concat(), |descs| {
        let repeats = |own: &[&MemoryDesc]| match (own[0].dims(), own[2].dims()) {
            (&[batch, heads, keys, depth], &[_, _, times, _, _]) => {
                own[1].dims() == [batch, heads, 1, keys, depth]
                    && own[2].dims() == [batch, heads, times, keys, depth]
                    && own[3].dims() == [batch, heads * times, keys, depth]
            }
            _ => false,
        };
        descs.chunks(4).all(repeats) && descs[0].dims()[1] == descs[4].dims()[1]
    })?;
    chains.iter().for_each(|chain| graph.keep_views(&chain[1..]));
    Some(chains.map(|[original, ..]| original))
}

/// An exporter transposes the last two of four axes by merging the first two meanwhile, which may copy.
pub(super) fn transpose_in_one_step(graph: &mut Graph, node: &Node) -> Option<Node> {
    let (_, swapped) = node.view::<Reshape>(0)?;
    let merged =
        &graph.producer(swapped).filter(|own| own.op() == Some(&last_two_swapped(3)))?.inputs[0];
    let (merged, original) = (merged.clone(), graph.view::<Reshape>(merged)?.1.clone());
    // The node stays for its sizes alone, under a number of its own.
    let result = graph.insert_like(node, node.work.clone(), node.inputs.clone());
    graph.expect_sizes(&node.layer, [&original, &merged, &result].map(Clone::clone), |descs| {
        let &[batch, heads, rows, columns] = descs[0].dims() else { return false };
        descs[1].dims() == [batch * heads, rows, columns]
            && descs[2].dims() == [batch, heads, columns, rows]
    })?;
    graph.keep_views(&[merged, result.clone()]);
    let transpose =
        graph.substitute(node, &node.layer, Arc::new(last_two_swapped(4)), [original])?;
    graph.demote(&result);
    Some(transpose)
}
