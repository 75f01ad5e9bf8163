//! Matrix products. Factors and biases are separate operators here, which the passes fold.

use super::elementwise::scaled;
use super::{Node, Table, Translation, reshaped};
use oxidnn_ops::{Result, Tensor};

pub(super) const OPERATORS: Table =
    &[("Gemm", gemm), ("MatMul", |node| node.compute(|[a, b], []| matmul(a, b)))];

fn gemm(node: &mut Node<'_>) -> Result<Translation> {
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let (op, transpose_a, transpose_b) = (node.op, node.flag("transA")?, node.flag("transB")?);
    let matrix = move |factor: &Tensor, transpose| match factor.dims() {
        [_, _] if transpose => factor.transpose([1, 0]),
        [_, _] => Ok(factor.clone()),
        dims => Err(op.invalid(format!("a factor of {dims:?} is not a matrix"))),
    };
    node.compute(move |[a, b], [c]| {
        let product = scaled(&matrix(a, transpose_a)?.matmul(&matrix(b, transpose_b)?)?, alpha)?;
        let Some(c) = c.filter(|_| beta != 0.0) else { return Ok(product) };
        let sum = product.add(&scaled(c, beta)?)?;
        if sum.dims() != product.dims() {
            return Err(op.invalid(format!(
                "C is {:?}, which does not fill {:?}",
                c.dims(),
                product.dims()
            )));
        }
        Ok(sum)
    })
}

/// A vector is a row on the left and a column on the right, and the result lacks that axis.
fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (product, axis_from_end) = match (a.dims(), b.dims()) {
        (_, &[len]) => (matmul(a, &reshaped(b, &[len, 1])?)?, 1),
        (&[len], _) => (reshaped(a, &[1, len])?.matmul(b)?, 2),
        _ => return a.matmul(b),
    };
    let mut dims = product.dims().to_vec();
    dims.remove(dims.len() - axis_from_end);
    reshaped(&product, &dims)
}
