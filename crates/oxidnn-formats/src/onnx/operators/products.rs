//! Matrix products. Factors and biases are separate operators here, which the passes fold.

use super::arithmetic::scaled;
use super::{Node, Table, Translation, reshaped, scalar_like};
use oxidnn_ops::internal::{Determinant, WideMatmul, check_sizes};
use oxidnn_ops::ops::{Concat, Gather, Linear, Matmul};
use oxidnn_ops::{DataType, Precision, Result, Tensor};
use oxidnn_primitives::ensure;
use std::collections::BTreeMap;

pub(super) const OPERATORS: Table = &[
    ("Det", |node| {
        node.compute(|[x], []| x.cast(DataType::F64)?.apply(Determinant, &[])?.cast(x.data_type()))
    }),
    ("Gemm", gemm),
    ("GroupedMatMul", grouped_matmul),
    ("MatMul", |node| {
        let precision = node.precision();
        node.compute(move |[a, b], []| matmul(precision, a, b))
    }),
    ("com.microsoft.FusedMatMul", fused_matmul),
];

/// A factor's first axis may move behind its other batch axes, and then its last two may swap.
fn fused_matmul(node: &mut Node<'_>) -> Result<Translation> {
    let (alpha, precision) = (node.float("alpha")?.unwrap_or(1.0), node.precision());
    let left = [node.flag("transBatchA")?, node.flag("transA")?];
    let right = [node.flag("transBatchB")?, node.flag("transB")?];
    node.compute(move |[a, b], []| {
        let arranged = |factor: &Tensor, [moves, swaps]: [bool; 2]| match moves {
            true => transposed_if(swaps, &factor.move_axis(0, -2)?),
            false => transposed_if(swaps, factor),
        };
        scaled(&matmul(precision, &arranged(a, left)?, &arranged(b, right)?)?, alpha)
    })
}

fn gemm(node: &mut Node<'_>) -> Result<Translation> {
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let (op, transpose_a, transpose_b) = (node.op, node.flag("transA")?, node.flag("transB")?);
    let (takes_any_rank, precision) = (node.opset >= 29, node.precision());
    node.compute(move |[a, b], [c]| {
        if b.rank() != 2 || (a.rank() != 2 && !takes_any_rank) {
            return Err(op.invalid(format!(
                "{:?} and {:?} should be matrices",
                a.dims(),
                b.dims()
            )));
        }
        let a = transposed_if(transpose_a, a)?;
        // A model can put the packed form in the place of weights, but not in that of their view.
        let is_weights = b.placeholder_number().is_none() && b.data_type().computes_in_f32();
        let product = match transpose_b && is_weights && a.rank() > 1 {
            true => a.apply(Linear::new().precision(precision), &[b])?,
            false => matmul(precision, &a, &transposed_if(transpose_b, b)?)?,
        };
        let product = scaled(&product, alpha)?;
        let Some(c) = c.filter(|_| beta != 0.0) else { return Ok(product) };
        check_sizes("Gemm", &[c, &product], |op, sizes| {
            let (c, product) = (sizes[0].dims(), sizes[1].dims());
            let mut pairs = c.iter().rev().zip(product.iter().rev());
            let fills =
                c.len() <= product.len() && pairs.all(|(own, size)| *own == 1 || own == size);
            ensure!(fills, op, "C is {c:?}, which does not fill {product:?}");
            Ok(())
        })?;
        product.add(&scaled(c, beta)?)
    })
}

/// Swaps the last two axes, if there are two.
pub(super) fn transposed_if(wanted: bool, factor: &Tensor) -> Result<Tensor> {
    match factor.rank() {
        rank @ 2.. if wanted => {
            factor.transpose(Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
        }
        _ => Ok(factor.clone()),
    }
}

/// A vector is a row on the left and a column on the right, and the result lacks that axis.
pub(super) fn matmul(precision: Precision, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match a.rank().min(b.rank()) {
        2.. if a.data_type().computes_in_f32() => {
            return a.apply(Matmul::new().precision(precision), &[b]);
        }
        2.. => return a.apply(WideMatmul, &[b]),
        _ => {}
    }
    let (product, axis_from_end) = match (a.dims(), b.dims()) {
        (_, &[len]) => (matmul(Precision::F32, a, &reshaped(b, &[len, 1])?)?, 1),
        (&[len], _) => (matmul(Precision::F32, &reshaped(a, &[1, len])?, b)?, 2),
        _ => return a.matmul(b),
    };
    let mut dims = product.dims().to_vec();
    dims.remove(dims.len() - axis_from_end);
    reshaped(&product, &dims)
}

/// Each group's weights meet only the rows that chose them.
fn grouped_matmul(node: &mut Node<'_>) -> Result<Translation> {
    let (op, precision, is_transposed) = (node.op, node.precision(), node.flag("transB")?);
    node.compute(move |[x, weights, choices], [bias]| {
        let (groups, weights) = (
            op.sizes("group_indices", &op.ints(choices)?)?,
            transposed_if(is_transposed, weights)?,
        );
        let (&[_, depth, columns], &[rows, count], 2) = (weights.dims(), choices.dims(), x.rank())
        else {
            return Err(op.invalid(format!(
                "{weights:?} and {choices:?} are no groups and choices for {x:?}"
            )));
        };
        let mut by_group: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        groups
            .iter()
            .enumerate()
            .for_each(|(choice, &group)| by_group.entry(group).or_default().push(choice));
        let (mut parts, mut places) = (Vec::new(), vec![0; groups.len()]);
        by_group.values().flatten().zip(0i64..).for_each(|(&choice, place)| places[choice] = place);
        for (group, choices) in by_group {
            let own = Tensor::from_slice(
                &[choices.len()],
                &Vec::from_iter(choices.iter().map(|&own| (own / count) as i64)),
            )?;
            let matrix = reshaped(&weights.slice(0, group..group + 1)?, &[depth, columns])?;
            let product = matmul(precision, &x.apply(Gather::new(0), &[&own])?, &matrix)?;
            parts.push(bias.map_or(Ok(product.clone()), |all| {
                product.add(&all.slice(0, group..group + 1)?)
            })?);
        }
        let all = scalar_like(x, 0)?
            .broadcast_to(&[0, columns])?
            .apply(Concat::new(0), &Vec::from_iter(&parts))?;
        all.apply(Gather::new(0), &[&Tensor::from_slice(&[rows, count], &places)?])
    })
}
