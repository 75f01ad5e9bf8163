//! ONNX Runtime's GroupQueryAttention.
//!
//! Each sequence of the batch has its own length, and its new keys end there. So the cache may hold
//! padding, or be a buffer of a fixed size.

use super::rotary::{Angles, from_first};
use super::{Masks, attend, scoring, window_size};
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::{scalar_like, unsqueezed};
use oxidnn_ops::ops::{Attention, CacheWrite, Concat, Eltwise, LayerNorm, Rotation};
use oxidnn_ops::{DataType, Result, Tensor};

struct Settings {
    op: Op,
    attention: Attention,
    heads: usize,
    key_heads: usize,
    rotation: Option<Rotation>,
    /// The softmax has one more score, of 0 unless an input gives it.
    has_sink: bool,
    /// Of the query and of the key, if they have weights.
    norms: [LayerNorm; 2],
}

/// The inputs after the query, in order.
type Inputs<'a> = [Option<&'a Tensor>; 16];

pub(super) fn attention(node: &mut Node<'_>) -> Result<Translation> {
    let (heads, key_heads) =
        (node.required("num_heads", Node::size)?, node.required("kv_num_heads", Node::size)?);
    let op = node.op;
    // The window counts the query's own position.
    let less_own =
        |size: usize| size.checked_sub(1).ok_or_else(|| op.invalid("its local_window_size is 0"));
    let before = window_size(node, "local_window_size")?.map(less_own).transpose()?;
    let scoring = scoring(node)?.window([before, (node.long("causal")? != Some(0)).then_some(0)]);
    let rotation = Rotation::new().interleaved(node.flag("rotary_interleaved")?);
    let epsilon = node.float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let mut norm = |name| {
        node.float(name).map(|own| LayerNorm::new().rms(true).epsilon(own.unwrap_or(epsilon)))
    };
    let norms = [norm("q_norm_epsilon")?, norm("k_norm_epsilon")?];
    for name in ["qk_output", "sliding_window_cache", "kv_cache_bit_width"] {
        node.only_default(name, 0)?;
    }
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &[("NONE", ())])?;
    }
    let settings = Settings {
        op,
        attention: Attention::new(scoring).precision(node.precision()),
        heads,
        key_heads,
        rotation: node.flag("do_rotary")?.then_some(rotation),
        has_sink: node.long("smooth_softmax")? == Some(1),
        norms,
    };
    node.compute_all(3, move |[query], others| settings.apply(query, others))
}

impl Settings {
    fn apply(&self, query: &Tensor, inputs: Inputs<'_>) -> Result<Vec<Tensor>> {
        let [key, value, past_key, past_value, lasts, total, cos, sin, ids, bias, sinks, rest @ ..] =
            inputs;
        let (op, [None, None, query_weights, key_weights, None]) = (self.op, rest) else {
            return Err(self.op.unsupported("it has a quantised cache, or query_seqlens"));
        };
        let total =
            total.map(|total| op.sizes("total_sequence_length", &op.ints(total)?)).transpose()?;
        let (Some(lasts), Some(&[total]), &[batch, count, _]) =
            (lasts, total.as_deref(), query.dims())
        else {
            return Err(op.invalid(
                "it needs a query with three axes, seqlens_k and one total_sequence_length",
            ));
        };
        let [mut query, mut key, value] = self.in_heads(query, key, value)?;
        for ((x, weights), norm) in
            [(&mut query, query_weights), (&mut key, key_weights)].into_iter().zip(&self.norms)
        {
            if let Some(weights) = weights {
                *x = x.apply(norm.clone(), &[weights])?;
            }
        }

        // A first prompt starts at 0, and may be padded at its end.
        let (is_first, lasts) =
            (count == total, if lasts.rank() == 1 { lasts.clone() } else { lasts.reshape([-1])? });
        let after_last = |distance: isize| lasts.add(&scalar_like(&lasts, distance as i64)?);
        let starts = match count {
            _ if is_first => Tensor::zeros(&[batch], DataType::I64)?.to(lasts.device())?,
            1 => lasts.clone(),
            _ => after_last(1 - count as isize)?,
        };
        if let Some(rotation) = self.rotation {
            let (Some(cos), Some(sin)) = (cos, sin) else {
                return Err(op.invalid("do_rotary needs cos_cache and sin_cache"));
            };
            let positions = match (ids, count) {
                (Some(ids), _) if is_first => from_first(op, ids, count)?,
                (Some(ids), _) => ids.clone(),
                (None, 1) => unsqueezed(&starts, 1)?,
                (None, _) => unsqueezed(&starts, 1)?.add(&from_first(
                    op,
                    &scalar_like(&starts, 0)?,
                    count,
                )?)?,
            };
            let angles = Angles::new(op, [cos, sin], Some(&positions))?;
            let rotation = rotation.span(2 * cos.dims()[1]);
            (query, key) = (angles.turn(rotation, &query)?, angles.turn(rotation, &key)?);
        }
        let (key, value) =
            (cached(past_key, &key, total, &starts)?, cached(past_value, &value, total, &starts)?);

        let in_use = |cache: &Tensor| {
            if cache.dims()[2] > total { cache.slice(2, 0..total) } else { Ok(cache.clone()) }
        };
        let mut attention = self.attention.clone().statistics(self.has_sink || sinks.is_some());
        attention.scoring.first_position = is_first.then_some(0);
        let masks = Masks { mask: None, bias: bias.cloned(), lengths: Some(after_last(1)?) };
        let result =
            match &attend(&attention, [&query, &in_use(&key)?, &in_use(&value)?], &masks)?[..] {
                [result, statistics] => result.mul(&share_beside_sink(statistics, sinks)?)?,
                outputs => outputs[0].clone(),
            };
        Ok(vec![result.join_heads()?, key, value])
    }

    /// Without a key and a value, the query holds the heads of all three.
    fn in_heads(
        &self,
        query: &Tensor,
        key: Option<&Tensor>,
        value: Option<&Tensor>,
    ) -> Result<[Tensor; 3]> {
        let Settings { heads, key_heads, .. } = *self;
        match (key, value) {
            (Some(key), Some(value)) => Ok([
                query.split_heads(heads)?,
                key.split_heads(key_heads)?,
                value.split_heads(key_heads)?,
            ]),
            (None, None) => {
                let all = query.split_heads(heads.saturating_add(key_heads.saturating_mul(2)))?;
                let part = |start: usize, count: usize| all.slice(1, start..start + count);
                Ok([part(0, heads)?, part(heads, key_heads)?, part(heads + key_heads, key_heads)?])
            }
            _ => Err(self.op.invalid("key and value go together")),
        }
    }
}

/// The cache, with room for `total` positions, and with each sequence's `new` ones at its start.
fn cached(past: Option<&Tensor>, new: &Tensor, total: usize, starts: &Tensor) -> Result<Tensor> {
    // Files leave the depth open, so a session's first cache has none.
    let past = past.filter(|past| past.dims().last() != Some(&0));
    let mut dims = new.dims().to_vec();
    dims[2] = total.saturating_sub(past.and_then(|past| past.dims().get(2).copied()).unwrap_or(0));
    let room = scalar_like(new, 0)?.broadcast_to(&dims)?;
    let cache = past.map_or(Ok(room.clone()), |past| past.apply(Concat::new(2), &[&room]))?;
    cache.apply(CacheWrite, &[new, starts])
}

/// The part of each query's weight that is left to the keys, if each head has a sink with this score.
fn share_beside_sink(statistics: &Tensor, sinks: Option<&Tensor>) -> Result<Tensor> {
    let log_sum = statistics.slice(3, 0..1)?.sub(&statistics.slice(3, 1..2)?.map(Eltwise::Log)?)?;
    sinks
        .map_or(Ok(log_sum.clone()), |sinks| log_sum.sub(&sinks.reshape([-1, 1, 1])?))?
        .map(Eltwise::Sigmoid)
}
