//! ONNX's own Attention.

use super::{Masks, after, attend, scoring, window_size};
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::arithmetic::scaled;
use crate::onnx::operators::products::transposed_if;
use crate::onnx::operators::{counting, reshaped, scalar, scalar_like, unsqueezed};
use oxidnn_ops::ops::{Attention, Border, Eltwise, Formula};
use oxidnn_ops::{DataType, Result, Tensor};

/// How far the scores of the fourth output have come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

pub(super) fn attention(node: &mut Node<'_>) -> Result<Translation> {
    let (op, broadcasts_keys, gives_scores) = (node.op, node.opset < 24, node.outputs_read > 3);
    let heads = [node.size("q_num_heads")?, node.size("kv_num_heads")?];
    let window = [window_size(node, "left_window_size")?, window_size(node, "right_window_size")?];
    let scoring = scoring(node)?.window(window);
    let scoring = if node.flag("is_causal")? { scoring.causal() } else { scoring };
    let mode = node.size("qk_matmul_output_mode")?.unwrap_or(0);
    let stage = [Stage::Scaled, Stage::Capped, Stage::Masked, Stage::Weights].get(mode).copied();
    let stage = stage.ok_or_else(|| node.refuse("qk_matmul_output_mode", &mode))?;
    // The softmax is in `f32` whatever this asks for.
    node.long("softmax_precision")?;
    let attention = Attention::new(scoring).precision(node.precision());

    node.compute_all(4, move |[query, key, value], [mask, past_key, past_value, lengths]| {
        if past_key.is_some() != past_value.is_some() || (past_key.is_some() && lengths.is_some()) {
            return Err(
                op.invalid("past_key and past_value go together, and not with nonpad_kv_seqlen")
            );
        }
        let in_heads = |x: &Tensor, heads: Option<usize>| match (query.rank(), heads) {
            (4, _) => Ok(x.clone()),
            (3, Some(heads)) => x.split_heads(heads),
            _ => Err(op.invalid(format!(
                "{query:?} should have four axes, or three and numbers of heads"
            ))),
        };
        let key = after(past_key, in_heads(key, heads[1])?)?;
        let value = after(past_value, in_heads(value, heads[1])?)?;
        let factors = [&in_heads(query, heads[0])?, &key, &value];

        let mut attention = attention.clone();
        if let Some(past) = past_key.filter(|_| scoring.window != [None; 2]) {
            attention.scoring.first_position = past.dims().get(2).copied();
        } else if lengths.is_some() {
            attention.scoring.first_position = None;
        }
        let mut masks = Masks { lengths: lengths.cloned(), ..Masks::default() };
        match mask.map(|mask| padded(mask, &key, broadcasts_keys)).transpose()? {
            Some(mask) if mask.data_type() == DataType::Bool => masks.mask = Some(mask),
            bias => masks.bias = bias.map(|bias| bias.cast(query.data_type())).transpose()?,
        }
        let result = attend(&attention, factors, &masks)?.swap_remove(0);
        let scores =
            gives_scores.then(|| scores(op, stage, &attention, factors, &masks)).transpose()?;
        let result = if query.rank() == 3 { result.join_heads()? } else { result };
        Ok([result, key, value].into_iter().chain(scores).collect())
    })
}

/// A mask that is too short hides the remaining keys.
fn padded(mask: &Tensor, key: &Tensor, broadcasts_keys: bool) -> Result<Tensor> {
    let (Some(&len), Some(&keys)) = (mask.dims().last(), key.dims().get(2)) else {
        return Ok(mask.clone());
    };
    let amounts = [0, if broadcasts_keys && len == 1 { 0 } else { keys.saturating_sub(len) }];
    match mask.data_type() {
        DataType::Bool => mask.pad(-1, amounts, Border::Constant(&scalar(false)?)),
        _ => mask.cast(key.data_type())?.pad(
            -1,
            amounts,
            Border::Constant(&scalar(f32::NEG_INFINITY)?),
        ),
    }
}

/// The whole matrix of scores, which attention itself never holds.
fn scores(
    op: Op,
    stage: Stage,
    attention: &Attention,
    [query, key, _]: [&Tensor; 3],
    masks: &Masks,
) -> Result<Tensor> {
    let (&[batch, heads, queries, depth], &[_, key_heads, keys, _]) = (query.dims(), key.dims())
    else {
        unreachable!("attention has taken them")
    };
    // Where each key's value is its row of the identity matrix, the result is the weights.
    let weights = |attention: &Attention, masks: &Masks| {
        let numbers = counting(op, keys, key.device())?;
        let identity =
            unsqueezed(&numbers, 1)?.apply(Formula::Equal, &[&numbers])?.cast(key.data_type())?;
        let values = identity.broadcast_to(&[batch, key_heads, keys, keys])?;
        attend(attention, [query, key, &values], masks).map(|mut outputs| outputs.swap_remove(0))
    };
    if stage == Stage::Weights {
        return weights(attention, masks);
    }
    let grouped = reshaped(query, &[batch, key_heads, heads / key_heads.max(1) * queries, depth])?;
    let products =
        reshaped(&grouped.matmul(&transposed_if(true, key)?)?, &[batch, heads, queries, keys])?;
    let scoring = attention.scoring;
    let mut scores =
        scaled(&products, scoring.scale.map_or((depth as f32).sqrt().recip(), |own| own.0))?;
    if let Some(cap) = scoring.soft_cap.filter(|_| stage >= Stage::Capped) {
        scores = scaled(&scaled(&scores, cap.0.recip())?.map(Eltwise::Tanh)?, cap.0)?;
    }
    if stage < Stage::Masked {
        return Ok(scores);
    }
    let even =
        weights(&Attention::new(scoring.scale(0.0)), &Masks { bias: None, ..masks.clone() })?;
    let is_hidden = even.apply(Formula::Equal, &[&scalar_like(&even, 0)?])?;
    let biased = masks.bias.as_ref().map_or(Ok(scores.clone()), |bias| scores.add(bias))?;
    is_hidden.apply(Formula::Select, &[&scalar_like(&biased, f32::NEG_INFINITY)?, &biased])
}
