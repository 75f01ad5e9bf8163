//! The layers of state-space models: linear attention, and the convolution before it.

use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::arithmetic::scaled;
use crate::onnx::operators::doubles::applied;
use crate::onnx::operators::{reshaped, scalar_like};
use oxidnn_ops::ops::{Concat, Conv, Eltwise};
use oxidnn_ops::{Result, Tensor, compute};

/// Each token takes several steps.
const MAX_TOKENS: usize = 1 << 14;

pub(super) fn causal_conv(node: &mut Node<'_>) -> Result<Translation> {
    let (op, dilation) = (node.op, node.size("dilation")?.unwrap_or(1));
    let is_gated =
        node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    node.compute_all(2, move |[x, weights], [bias, past]| {
        let (&[batch, channels, len], &[_, 1, taps @ (1..)]) = (x.dims(), weights.dims()) else {
            return Err(op.invalid(format!("{weights:?} is no depthwise kernel for {x:?}")));
        };
        let kept = [batch, channels, (taps - 1).saturating_mul(dilation)];
        let past = past
            .map_or_else(|| scalar_like(x, 0)?.broadcast_to(&kept), |past| reshaped(past, &kept))?;
        let whole = past.apply(Concat::new(2), &[x])?;
        let conv = Conv::new().groups(channels).dilation([dilation]);
        let inputs = Vec::from_iter([&whole, weights].into_iter().chain(bias));
        let result = if len == 0 { x.clone() } else { applied(conv, &inputs)? };
        Ok(vec![
            if is_gated { result.map(Eltwise::Silu)? } else { result },
            whole.slice(2, len..len + kept[2])?,
        ])
    })
}

struct Settings {
    op: Op,
    /// Those of the query, the key and the value.
    heads: [usize; 3],
    scale: Option<f32>,
    /// Whether it has a decay, and whether it has rates.
    rule: [bool; 2],
    keeps_states: bool,
}

pub(super) fn attention(node: &mut Node<'_>) -> Result<Translation> {
    let (queries, keys) =
        (node.required("q_num_heads", Node::size)?, node.required("kv_num_heads", Node::size)?);
    let values = node.size("v_num_heads")?.filter(|&count| count > 0).unwrap_or(keys);
    if !(keys > 0
        && queries.is_multiple_of(keys)
        && values.is_multiple_of(keys)
        && queries.min(values) == keys)
    {
        return Err(node
            .op
            .invalid(format!("{queries}, {keys} and {values} heads do not fall into groups")));
    }
    node.long("chunk_size")?;
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let settings = Settings {
        op: node.op,
        heads: [queries, keys, values],
        scale: node.float("scale")?.filter(|&scale| scale != 0.0),
        rule: node.choice("update_rule", &rules)?,
        keeps_states: node.outputs_read > 2,
    };
    node.compute_all(3, move |factors, others| settings.apply(factors, others))
}

impl Settings {
    /// All tensors get the axes batch, token, key head, and the value's head within that, and then two of a matrix.
    fn apply(
        &self,
        [query, key, value]: [&Tensor; 3],
        [past, decay, rates]: [Option<&Tensor>; 3],
    ) -> Result<Vec<Tensor>> {
        let (op, [queries, keys, values]) = (self.op, self.heads);
        let (&[batch, tokens @ ..=MAX_TOKENS, key_width], &[_, _, value_width]) =
            (key.dims(), value.dims())
        else {
            return Err(op.invalid(format!(
                "{key:?} and {value:?} should be [batch, up to {MAX_TOKENS} tokens, width]"
            )));
        };
        if [decay.is_some(), rates.is_some()] != self.rule {
            return Err(op.invalid("its decay and its beta do not suit its update_rule"));
        }
        let (depth, value_depth, group) = (key_width / keys, value_width / values, values / keys);
        let arranged =
            |x: &Tensor, inner: [usize; 4]| reshaped(x, &[&[batch, tokens], &inner[..]].concat());
        let per_head = |x: &Tensor| match x.dims().last() {
            Some(1) => arranged(x, [1; 4]),
            width => arranged(x, [keys, group, width.map_or(0, |own| own / values), 1]),
        };
        let (query, key) = (
            arranged(query, [keys, 1, queries / keys, depth])?,
            arranged(key, [keys, 1, 1, depth])?,
        );
        let value = arranged(value, [keys, group, 1, value_depth])?;
        let decay = decay.map(|own| per_head(own)?.map(Eltwise::Exp)).transpose()?;
        let rates = rates.map(per_head).transpose()?;
        let dims = [batch, 1, keys, group, depth, value_depth];
        let mut state = past.map_or_else(
            || scalar_like(&key, 0)?.broadcast_to(&dims),
            |past| reshaped(past, &dims),
        )?;

        let nothing =
            |rows| scalar_like(&key, 0)?.broadcast_to(&[batch, 0, keys, group, rows, value_depth]);
        let (mut results, mut states) = (vec![nothing(queries / keys)?], vec![nothing(depth)?]);
        for token in 0..tokens {
            let now = |x: &Tensor| x.slice(1, token..token + 1);
            let (key, mut change) = (now(&key)?, now(&value)?);
            if let Some(decay) = &decay {
                state = state.mul(&now(decay)?)?;
            }
            if let Some(rates) = &rates {
                change = change.sub(&key.matmul(&state)?)?.mul(&now(rates)?)?;
            }
            state = state.add(&key.move_axis(-1, -2)?.mul(&change)?)?;
            results.push(now(&query)?.matmul(&state)?);
            states.extend(self.keeps_states.then(|| state.clone()));
        }
        let joined = |parts: &[Tensor]| {
            Ok(compute(&Concat::new(1), &Vec::from_iter(parts), &mut [])?.remove(0))
        };
        let result = reshaped(&joined(&results)?, &[batch, tokens, queries * group * value_depth])?;
        Ok(vec![
            scaled(&result, self.scale.unwrap_or((depth as f32).powf(-0.5)))?,
            reshaped(&state, &[batch, values, depth, value_depth])?,
            reshaped(&joined(&states)?, &[batch, states.len() - 1, values, depth, value_depth])?,
        ])
    }
}
