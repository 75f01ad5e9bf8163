//! ONNX Runtime's Attention, QAttention and MultiHeadAttention.

use super::{Masks, after, attend, scoring};
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::products::matmul;
use crate::onnx::operators::quantised::scaled_matmul;
use crate::onnx::operators::{scalar_like, unsqueezed};
use oxidnn_ops::internal::{KeyPadding, check_sizes};
use oxidnn_ops::ops::{Attention, Concat, Formula, Reshape, Scalar};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

/// The attributes that the three share.
struct Settings {
    op: Op,
    attention: Attention,
    heads: usize,
    /// What is added to the score of a masked key.
    fill: f32,
}

impl Settings {
    fn read(node: &mut Node<'_>) -> Result<Settings> {
        let scoring = scoring(node)?.first_position(None);
        let scoring = if node.flag("unidirectional")? { scoring.causal() } else { scoring };
        node.only_default("do_rotary", 0)?;
        node.only_default("rotary_embedding_dim", 0)?;
        node.only_default("past_present_share_buffer", 0)?;
        Ok(Settings {
            op: node.op,
            attention: Attention::new(scoring).precision(node.precision()),
            heads: node.required("num_heads", Node::size)?,
            fill: node.float("mask_filter_value")?.unwrap_or(-10000.0),
        })
    }

    /// The bias that stands for a vector of each sequence's bounds, or for a mask whose zeros hide keys.
    fn mask_bias(&self, mask: &Tensor, key: &Tensor) -> Result<Tensor> {
        let flags = match mask.rank() {
            1 => {
                let keys = key.slice(1, 0..1)?.slice(3, 0..1)?;
                return mask.apply(KeyPadding { fill: Scalar(self.fill) }, &[&keys]);
            }
            2 => mask.apply(Reshape::new([1, 1]).keeping([1, 1]), &[])?,
            3 => unsqueezed(mask, 1)?,
            _ => {
                return Err(self
                    .op
                    .unsupported(format!("its mask {mask:?} has more than three axes")));
            }
        };
        let is_seen = scalar_like(mask, 0)?.apply(Formula::Less, &[&flags])?;
        is_seen.apply(Formula::Select, &[&scalar_like(key, 0)?, &scalar_like(key, self.fill)?])
    }

    /// Takes heads, and gives them joined.
    fn attend(
        &self,
        factors: [&Tensor; 3],
        mask: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let bias = match (mask.map(|mask| self.mask_bias(mask, factors[1])).transpose()?, bias) {
            (Some(own), Some(bias)) => Some(own.add(bias)?),
            (own, bias) => own.or(bias.cloned()),
        };
        attend(&self.attention, factors, &Masks { bias, ..Masks::default() })?[0].join_heads()
    }

    /// Attends with the three parts of one projection, which have these sizes. Gives the result, and
    /// if `caches` the keys and the values as `[2, batch, heads, positions, depth]`.
    fn attend_to_parts(
        &self,
        (projected, sizes): (&Tensor, [usize; 3]),
        [mask, past, bias]: [Option<&Tensor>; 3],
        caches: bool,
    ) -> Result<Vec<Tensor>> {
        let [query, key, value] = parts(projected, sizes)?.map(|part| part.split_heads(self.heads));
        let (query, key, value) = (query?, key?, value?);
        if !caches && past.is_none() {
            return Ok(vec![self.attend([&query, &key, &value], mask, bias)?]);
        }
        let present =
            after(past, unsqueezed(&key, 0)?.apply(Concat::new(0), &[&unsqueezed(&value, 0)?])?)?;
        let part = |at: usize| {
            present.slice(0, at..at + 1)?.apply(Reshape::new([-1]).keeping([0, 3]), &[])
        };
        Ok(vec![self.attend([&query, &part(0)?, &part(1)?], mask, bias)?, present])
    }

    /// The sizes of the query, the key and the value among the columns of `weights`.
    fn sizes(&self, weights: &Tensor, given: Option<&[usize]>) -> Result<[usize; 3]> {
        let columns = weights.dims().get(1).copied().unwrap_or(0);
        let sizes = given.map_or(Some([columns / 3; 3]), |given| given.try_into().ok());
        let fits = |sizes: &[usize; 3]| {
            sizes.iter().fold(0, |sum, &own| own.saturating_add(sum)) == columns
        };
        sizes.filter(fits).ok_or_else(|| {
            self.op.invalid(format!(
                "the weights {weights:?} do not fall into a query, a key and a value"
            ))
        })
    }
}

/// Cuts the last axis.
fn parts(x: &Tensor, [first, second, third]: [usize; 3]) -> Result<[Tensor; 3]> {
    let part = |start: usize, len: usize| x.slice(-1, start..start + len);
    Ok([part(0, first)?, part(first, second)?, part(first + second, third)?])
}

fn biased(x: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    bias.map_or(Ok(x.clone()), |bias| x.add(bias))
}

pub(super) fn projecting(node: &mut Node<'_>) -> Result<Translation> {
    let (settings, sizes, caches) =
        (Settings::read(node)?, node.sizes("qkv_hidden_sizes")?, node.outputs_read > 1);
    node.compute_all(2, move |[x, weights], [bias, mask, past, scores_bias, _past_length]| {
        let sizes = settings.sizes(weights, sizes.as_deref())?;
        let projected = biased(matmul(settings.attention.precision, x, weights)?, bias)?;
        settings.attend_to_parts((&projected, sizes), [mask, past, scores_bias], caches)
    })
}

pub(super) fn quantised(node: &mut Node<'_>) -> Result<Translation> {
    let (settings, caches) = (Settings::read(node)?, node.outputs_read > 1);
    node.is_lazy = true;
    node.typed_like(2).compute_all(
        2,
        move |[x, weights, bias, x_scale, scale], [mask, x_zero, zero, past]| {
            let projected = scaled_matmul(
                settings.op,
                [x, weights, x_scale, scale],
                [x_zero, zero, Some(bias)],
            )?;
            settings.attend_to_parts(
                (&projected, settings.sizes(weights, None)?),
                [mask, past, None],
                caches,
            )
        },
    )
}

pub(super) fn attention(node: &mut Node<'_>) -> Result<Translation> {
    let settings = Settings::read(node)?;
    node.compute_all(
        3,
        move |[query],
              [key, value, bias, mask, scores_bias, past_key, past_value, length, beams]| {
            let (op, heads) = (settings.op, settings.heads);
            if length.or(beams).is_some() {
                return Err(op.unsupported("it has past_sequence_length or cache_indirection"));
            }
            // One of the factors that lie as `[batch, positions, heads, factors, depth]`, with its heads joined.
            let unpacked = |packed: &Tensor, at: usize| {
                packed.slice(3, at..at + 1)?.apply(Reshape::new([-1]).keeping([2, 0]), &[])
            };
            let factors = match (query.rank(), key, value) {
                (5, None, None) => [unpacked(query, 0)?, unpacked(query, 1)?, unpacked(query, 2)?],
                (3, Some(key), None) if key.rank() == 5 => {
                    [query.clone(), unpacked(key, 0)?, unpacked(key, 1)?]
                }
                (3, Some(key), Some(value)) => [query, key, value].map(Clone::clone),
                _ => {
                    return Err(op.invalid(format!(
                        "{query:?}, {key:?} and {value:?} are no query, key and value"
                    )));
                }
            };
            let biases = bias.map(|bias| {
                let (len, own) = (bias.desc().element_count(), factors[0].dims()[2]);
                parts(bias, [own, own, len.saturating_sub(2 * own)])
            });
            let biases = biases.transpose()?;
            // A key and a value that are in heads already come from a cache, and so have their bias.
            let in_heads = |at: usize| match factors[at].rank() {
                4 => Ok(factors[at].clone()),
                _ => biased(factors[at].clone(), biases.as_ref().map(|all| &all[at]))?
                    .split_heads(heads),
            };
            let (query, new_keys) = (in_heads(0)?, in_heads(1)?);
            if settings.attention.scoring.window[1].is_some() {
                check_sizes(op.0, &[&query, &new_keys], |op, sizes| {
                    let [queries, keys] = [0, 1].map(|at| sizes[at].dims()[2]);
                    ensure!(
                        queries == keys,
                        op,
                        "it is unidirectional, but has {queries} queries and {keys} new keys"
                    );
                    Ok(())
                })?;
            }
            let (key, value) = (after(past_key, new_keys)?, after(past_value, in_heads(2)?)?);
            Ok(vec![settings.attend([&query, &key, &value], mask, scores_bias)?, key, value])
        },
    )
}
