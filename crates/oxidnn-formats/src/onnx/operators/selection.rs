//! Operators that choose indices by the values of a tensor.

use super::{
    Node, Table, Translation, along_axis, counting, flat, reshaped, scalar, scalar_like, unsqueezed,
};
use oxidnn_ops::ops::{Formula, Gather, Suppression};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Compress", compress),
    ("NonMaxSuppression", suppress),
    ("NonZero", |node| node.compute(|[x], []| x.nonzero())),
    ("OneHot", one_hot),
    ("ReverseSequence", reverse_sequence),
    ("Unique", unique),
];

/// Without an axis, the tensor is flattened.
fn with_axis(x: &Tensor, axis: Option<isize>) -> Result<(Tensor, isize)> {
    axis.map_or_else(|| Ok((flat(x)?, 0)), |axis| Ok((x.clone(), axis)))
}

fn compress(node: &mut Node<'_>) -> Result<Translation> {
    let axis = node.int("axis")?;
    node.compute(move |[x, condition], []| {
        let (x, axis) = with_axis(x, axis)?;
        x.apply(Gather::new(axis), &[&flat(&flat(condition)?.nonzero()?)?])
    })
}

fn unique(node: &mut Node<'_>) -> Result<Translation> {
    let (axis, is_sorted) = (node.int("axis")?, node.long("sorted")? != Some(0));
    node.compute_all(4, move |[x], []| {
        let (x, axis) = with_axis(x, axis)?;
        let found = x.distinct(axis, is_sorted)?;
        Ok(vec![
            x.apply(Gather::new(axis), &[&found.firsts])?,
            found.firsts,
            found.kinds,
            found.counts,
        ])
    })
}

fn suppress(node: &mut Node<'_>) -> Result<Translation> {
    let is_centred = node.flag("center_point_box")?;
    node.compute(move |[boxes, scores], [most, overlap, least_score]| {
        let [overlap, least_score] =
            [overlap, least_score].map(|own| own.map(Tensor::item::<f32>).transpose());
        let most =
            most.map(Tensor::item::<i64>).transpose()?.map_or(0, |own| own.try_into().unwrap_or(0));
        let settings = Suppression {
            overlap: overlap?.unwrap_or(0.0),
            least_score: least_score?,
            most,
            is_centred,
        };
        boxes.non_max_suppression(scores, settings)
    })
}

fn one_hot(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis, counts_back) = (node.op, node.int("axis")?.unwrap_or(-1), node.opset >= 11);
    node.typed_like(2).compute(move |[indices, depth, values], []| {
        let (depth, rank) = (op.size("depth", &depth.cast(DataType::I64)?)?, indices.rank() + 1);
        let axis = op.axis(axis, rank)?;
        let classes = along_axis(&counting(op, depth, indices.device())?, axis, rank)?;
        let mut indices = unsqueezed(&indices.cast(DataType::I64)?, axis)?;
        if counts_back {
            let is_negative = indices.apply(Formula::Less, &[&scalar(0i64)?])?;
            indices = is_negative
                .apply(Formula::Select, &[&indices.add(&scalar(depth as i64)?)?, &indices])?;
        }
        let value = |at: usize| reshaped(&reshaped(values, &[2])?.slice(0, at..at + 1)?, &[]);
        indices
            .apply(Formula::Equal, &[&classes])?
            .apply(Formula::Select, &[&value(1)?, &value(0)?])
    })
}

fn reverse_sequence(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axes) =
        (node.op, [node.size("time_axis")?.unwrap_or(0), node.size("batch_axis")?.unwrap_or(1)]);
    let ([0, 1] | [1, 0]) = axes else {
        return Err(op.invalid(format!("its axes {axes:?} should be 0 and 1")));
    };
    node.compute(move |[x, lengths], []| {
        let [time, batch] = axes;
        if x.rank() < 2 || lengths.dims() != [x.dims()[batch]] {
            return Err(
                op.invalid(format!("{lengths:?} should have a length for each sequence of {x:?}"))
            );
        }
        let count = |axis: usize| counting(op, x.dims()[axis], x.device());
        let lengths = lengths.cast(DataType::I64)?;
        let valid = 0..=x.dims()[time] as i64;
        if let Some(len) = lengths.to_vec::<i64>()?.iter().find(|len| !valid.contains(len)) {
            return Err(op.invalid(format!("{x:?} has no sequence of the length {len}")));
        }
        let lengths = along_axis(&lengths, batch, 2)?;
        let (steps, sequences) =
            (along_axis(&count(time)?, time, 2)?, along_axis(&count(batch)?, batch, 2)?);
        let mirrored = lengths.sub(&steps)?.sub(&scalar(1i64)?)?;
        let steps = steps
            .apply(Formula::Less, &[&lengths])?
            .apply(Formula::Select, &[&mirrored, &steps])?;
        let [outer, inner] = if time == 0 { [steps, sequences] } else { [sequences, steps] };
        let rows = outer.mul(&scalar_like(&outer, x.dims()[1] as i64)?)?.add(&inner)?;
        reshaped(x, &[&[x.dims()[0] * x.dims()[1]], &x.dims()[2..]].concat())?
            .apply(Gather::new(0), &[&rows])
    })
}
