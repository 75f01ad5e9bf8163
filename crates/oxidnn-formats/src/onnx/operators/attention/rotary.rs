//! Rotary embedding.

use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::{counting, unsqueezed};
use oxidnn_ops::ops::{Gather, Rotary, Rotation};
use oxidnn_ops::{Result, Tensor};

/// The cosines and the sines for `[batch, positions]`, as they broadcast to heads.
pub(super) struct Angles([Tensor; 2]);

impl Angles {
    /// The rows of two tables at these `[batch, positions]` indices, or else the tables themselves.
    pub(super) fn new(
        op: Op,
        [cos, sin]: [&Tensor; 2],
        positions: Option<&Tensor>,
    ) -> Result<Angles> {
        if cos.rank() != if positions.is_some() { 2 } else { 3 }
            || positions.is_some_and(|own| own.rank() != 2)
        {
            return Err(
                op.invalid(format!("the table {cos:?} does not suit the positions {positions:?}"))
            );
        }
        let positions = positions.map(|own| unsqueezed(own, 1)).transpose()?;
        let pick = |table: &Tensor| match &positions {
            Some(positions) => table.apply(Gather::new(0), &[positions]),
            None => unsqueezed(table, 1),
        };
        Ok(Angles([pick(cos)?, pick(sin)?]))
    }

    /// Turns `[batch, heads, positions, depth]`.
    pub(super) fn turn(&self, rotation: Rotation, x: &Tensor) -> Result<Tensor> {
        x.apply(Rotary::new(rotation), &self.0.each_ref())
    }
}

/// `count` positions from the first of `ids` on, as `[1, count]`.
pub(super) fn from_first(op: Op, ids: &Tensor, count: usize) -> Result<Tensor> {
    let first = ids.reshape([1, -1])?.slice(1, 0..1)?;
    first.add(&counting(op, count, ids.device())?.cast(ids.data_type())?)
}

struct Settings {
    op: Op,
    rotation: Rotation,
    heads: Option<usize>,
}

impl Settings {
    fn read(node: &mut Node<'_>) -> Result<Settings> {
        let rotation = Rotation::new().interleaved(node.flag("interleaved")?);
        let span = node.size("rotary_embedding_dim")?.filter(|&span| span > 0);
        let heads = node.size("num_heads")?.filter(|&heads| heads > 0);
        Ok(Settings {
            op: node.op,
            rotation: span.into_iter().fold(rotation, Rotation::span),
            heads,
        })
    }

    fn apply(&self, x: &Tensor, heads: Option<usize>, angles: &Angles) -> Result<Tensor> {
        match (x.rank(), heads) {
            (4, _) => angles.turn(self.rotation, x),
            (3, Some(heads)) => angles.turn(self.rotation, &x.split_heads(heads)?)?.join_heads(),
            _ => Err(self
                .op
                .invalid(format!("{x:?} should have four axes, or three and a number of heads"))),
        }
    }
}

pub(super) fn standard(node: &mut Node<'_>) -> Result<Translation> {
    let settings = Settings::read(node)?;
    node.compute(move |[x, cos, sin], [positions]| {
        settings.apply(x, settings.heads, &Angles::new(settings.op, [cos, sin], positions)?)
    })
}

/// ONNX Runtime's, whose positions may be a vector with only the first.
pub(super) fn with_offset(node: &mut Node<'_>) -> Result<Translation> {
    let settings = Settings::read(node)?;
    node.only_default("is_packed_batching", 0)?;
    if let Some(scale) = node.float("scale")?.filter(|&scale| scale != 1.0) {
        return Err(node.refuse("scale", &scale));
    }
    node.compute(move |[x, positions, cos, sin], []| {
        let (op, span) = (settings.op, 2 * cos.dims().last().unwrap_or(&0));
        if settings.rotation.span.is_some_and(|own| own != span) || x.rank() < 3 {
            return Err(op.invalid(format!(
                "the table {cos:?} does not have a value for each pair of {x:?}"
            )));
        }
        let counted = (positions.rank() < 2)
            .then(|| from_first(op, positions, x.dims()[x.rank() - 2]))
            .transpose()?;
        let heads =
            settings.heads.or_else(|| (x.rank() == 3).then(|| x.dims()[2].checked_div(span))?);
        settings.apply(
            x,
            heads,
            &Angles::new(op, [cos, sin], counted.as_ref().or(Some(positions)))?,
        )
    })
}
