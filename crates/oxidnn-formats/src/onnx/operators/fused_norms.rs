//! The layer norms into which ONNX Runtime's optimiser fuses embeddings and residuals.

use super::normalisation::deviation;
use super::{Node, Op, Table, Translation, counting, scalar_like};
use oxidnn_ops::ops::{Eltwise, Formula, Gather, LayerNorm, Reduce, ReduceOp, Reshape};
use oxidnn_ops::{DataType, Result, Tensor, compute};

pub(super) const OPERATORS: Table = &[
    ("com.microsoft.EmbedLayerNormalization", embed),
    ("com.microsoft.QEmbedLayerNormalization", quantised_embed),
    ("com.microsoft.SkipLayerNormalization", |node| {
        let skip = Skip::read(node, false)?;
        node.compute_all(4, move |required, [shift, bias]| skip.apply(required, shift, bias))
    }),
    ("com.microsoft.SkipSimplifiedLayerNormalization", |node| {
        let skip = Skip::read(node, true)?;
        node.compute_all(4, move |required, [bias]| skip.apply(required, None, bias))
    }),
];

fn read_norm(node: &mut Node<'_>) -> Result<LayerNorm> {
    Ok(LayerNorm::new().epsilon(node.float("epsilon")?.unwrap_or(1e-12)))
}

struct Skip {
    norm: LayerNorm,
    has_more_outputs: bool,
}

impl Skip {
    fn read(node: &mut Node<'_>, rms: bool) -> Result<Skip> {
        Ok(Skip { norm: read_norm(node)?.rms(rms), has_more_outputs: node.outputs_read > 1 })
    }

    /// The sums are operators of their own, which the product before them can take in.
    fn apply(
        &self,
        [x, skip, scale]: [&Tensor; 3],
        shift: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Vec<Tensor>> {
        let sum = bias.map_or(Ok(x.clone()), |bias| x.add(bias))?.add(skip)?;
        let result =
            sum.apply(self.norm.clone(), &Vec::from_iter([scale].into_iter().chain(shift)))?;
        if !self.has_more_outputs {
            return Ok(vec![result]);
        }
        // Files read the sum but not these, and a graph then drops this second norm.
        let statistics = compute(&self.norm.clone().statistics(true), &[&sum], &mut [])?;
        let inverse = deviation(&statistics[2], self.norm.epsilon.0)?.map(Eltwise::Reciprocal)?;
        Ok(vec![result, statistics[1].clone(), inverse, sum])
    }
}

/// Gives the normalised sum of the embeddings, each sequence's number of tokens, and that sum. `rows` picks
/// rows of the table of words, of positions or of segments.
fn embedded(
    norm: &LayerNorm,
    (ids, [segments, mask, positions]): (&Tensor, [Option<&Tensor>; 3]),
    rows: impl Fn(usize, &Tensor) -> Result<Tensor>,
    parameters: [&Tensor; 2],
    op: Op,
) -> Result<Vec<Tensor>> {
    let &[batch, count] = ids.dims() else {
        return Err(op.invalid(format!("{ids:?} should be [batch, tokens]")));
    };
    let positions =
        positions.map_or_else(|| counting(op, count, ids.device()), |own| Ok(own.clone()))?;
    let sum = rows(0, ids)?.add(&rows(1, &positions)?)?;
    let sum = segments.map_or(Ok(sum.clone()), |segments| sum.add(&rows(2, segments)?))?;
    let lengths = match mask {
        Some(mask) => {
            let ones =
                mask.apply(Formula::Equal, &[&scalar_like(mask, 1)?])?.cast(DataType::I32)?;
            ones.apply(Reduce::new(ReduceOp::Sum, [1]), &[])?
                .apply(Reshape::exactly(&[batch]), &[])?
        }
        None => Tensor::zeros(&[batch], DataType::I32)?,
    };
    Ok(vec![sum.apply(norm.clone(), &parameters)?, lengths, sum])
}

fn embed(node: &mut Node<'_>) -> Result<Translation> {
    let (op, norm) = (node.op, read_norm(node)?);
    node.long("mask_index_type")?;
    node.typed_like(2).compute_all(
        3,
        move |[ids], [segments, tables @ .., scale, shift, mask, positions]: [_; 8]| {
            let given = |own: Option<&Tensor>| {
                own.cloned().ok_or_else(|| op.invalid("a table, gamma or beta is missing"))
            };
            let rows =
                |table: usize, ids: &Tensor| given(tables[table])?.apply(Gather::new(0), &[ids]);
            embedded(
                &norm,
                (ids, [segments, mask, positions]),
                rows,
                [&given(scale)?, &given(shift)?],
                op,
            )
        },
    )
}

/// The three tables, gamma and beta are bytes, each with a scale and a zero point.
fn quantised_embed(node: &mut Node<'_>) -> Result<Translation> {
    let (op, norm) = (node.op, read_norm(node)?);
    node.long("mask_index_type")?;
    node.typed_like(8).compute_all(2, move |[ids], inputs: [_; 17]| {
        let given = |at: usize| {
            inputs[at].ok_or_else(|| op.invalid(format!("its input {} is missing", at + 1)))
        };
        let floats = |which: usize, bytes: &Tensor| {
            bytes.apply(Formula::Dequantise, &[given(7 + which)?, given(12 + which)?])
        };
        let rows = |table: usize, ids: &Tensor| {
            floats(table, &given(1 + table)?.apply(Gather::new(0), &[ids])?)
        };
        let parameters = [&floats(3, given(4)?)?, &floats(4, given(5)?)?];
        embedded(&norm, (ids, [inputs[0], inputs[6], None]), rows, parameters, op)
    })
}
