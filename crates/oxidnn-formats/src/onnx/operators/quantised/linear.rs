//! The QLinear family. Each is spelled out as floats between Dequantise and Quantise, as in a QDQ
//! model, so that the same passes make integer layers of both.

use super::spread::Spread;
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::products::{self, transposed_if};
use crate::onnx::operators::windows::{Convolution, SlidingPool, average_kind};
use crate::onnx::operators::{arithmetic, softmax_rows};
use oxidnn_ops::ops::{Binary, BinaryOp, Concat, Eltwise, Formula, Pool, PoolKind};
use oxidnn_ops::{DataType, Precision, Result, Tensor};
use std::sync::Arc;

/// A node's inputs, of which a quantised tensor takes three: its bytes, its scale and its zero point.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    op: Op,
    all: &'a [Option<&'a Tensor>],
}

impl<'a> Inputs<'a> {
    fn optional(self, index: usize) -> Option<&'a Tensor> {
        self.all.get(index).copied().flatten()
    }

    fn required(self, index: usize) -> Result<&'a Tensor> {
        self.optional(index)
            .ok_or_else(|| self.op.invalid(format!("its input {} is left out", index + 1)))
    }

    /// The tensor whose inputs begin at `first`, and which has one scale.
    fn floats(self, first: usize) -> Result<Tensor> {
        self.spread_floats(first, Spread::single(self.op))
    }

    fn spread_floats(self, first: usize, spread: Spread) -> Result<Tensor> {
        spread.dequantise(
            self.required(first)?,
            self.required(first + 1)?,
            self.optional(first + 2),
        )
    }

    /// Quantises by the scale at `scale` and the zero point after it. Without that, the type is that of input `like`.
    fn result(self, y: &Tensor, scale: usize, like: usize) -> Result<Tensor> {
        let default_type = self.required(like)?.data_type();
        Spread::single(self.op).quantise(
            y,
            self.required(scale)?,
            self.optional(scale + 1),
            default_type,
        )
    }

    /// A bias in `i32`, whose scale is the product of the two factors'.
    fn bias(self, index: usize) -> Result<Option<Tensor>> {
        let Some(bias) = self.optional(index) else { return Ok(None) };
        if bias.data_type() != DataType::I32 {
            return Err(self.op.invalid(format!("the bias is {bias:?}, but should be i32")));
        }
        let [a, b] = [1, 4].map(|scale| self.required(scale)?.reshape([-1]));
        bias.cast(DataType::F32)?.mul(&a?.mul(&b?)?).map(Some)
    }
}

/// The translation of a node with at most `most` inputs.
fn spelled_out(
    node: &mut Node<'_>,
    most: usize,
    function: impl Fn(Inputs<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Translation> {
    node.check_inputs(1, most.saturating_sub(1))?;
    node.check_outputs(1)?;
    (node.is_lazy, node.half_type) = (true, None);
    let op = node.op;
    Ok(Arc::new(move |all| Ok(vec![function(Inputs { op, all })?])))
}

pub(super) fn conv(node: &mut Node<'_>) -> Result<Translation> {
    let convolution = Convolution::read(node)?;
    spelled_out(node, 9, move |inputs| {
        let (x, weights, bias) = (
            inputs.floats(0)?,
            inputs.spread_floats(3, Spread::along(inputs.op, 0))?,
            inputs.bias(8)?,
        );
        let others = Vec::from_iter([&weights].into_iter().chain(&bias));
        inputs.result(&x.apply(convolution.for_weights(&weights)?, &others)?, 6, 0)
    })
}

pub(super) fn matmul(node: &mut Node<'_>) -> Result<Translation> {
    spelled_out(node, 8, |inputs| {
        let (rows, columns) = (Spread::of_rows(inputs.op), Spread::of_columns(inputs.op));
        let y = products::matmul(
            Precision::F32,
            &inputs.spread_floats(0, rows)?,
            &inputs.spread_floats(3, columns)?,
        )?;
        rows.quantise(&y, inputs.required(6)?, inputs.optional(7), inputs.required(0)?.data_type())
    })
}

pub(super) fn gemm(node: &mut Node<'_>) -> Result<Translation> {
    let (transpose_a, transpose_b) = (node.flag("transA")?, node.flag("transB")?);
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    spelled_out(node, 9, move |inputs| {
        let a = transposed_if(transpose_a, &inputs.floats(0)?)?;
        let b = transposed_if(
            transpose_b,
            &inputs.spread_floats(3, Spread::along(inputs.op, isize::from(!transpose_b)))?,
        )?;
        let product = a.matmul(&b)?;
        let y = inputs.bias(6)?.map_or(Ok(product.clone()), |bias| product.add(&bias))?;
        let y = arithmetic::scaled(&y, alpha)?;
        if inputs.optional(7).is_some() { inputs.result(&y, 7, 0) } else { Ok(y) }
    })
}

pub(super) fn binary(node: &mut Node<'_>, op: BinaryOp) -> Result<Translation> {
    spelled_out(node, 8, move |inputs| {
        inputs.result(&inputs.floats(0)?.apply(Binary::new(op), &[&inputs.floats(3)?])?, 6, 0)
    })
}

pub(super) fn select(node: &mut Node<'_>) -> Result<Translation> {
    spelled_out(node, 9, |inputs| {
        let (yes, no) = (inputs.floats(1)?, inputs.floats(4)?);
        inputs.result(&inputs.required(0)?.apply(Formula::Select, &[&yes, &no])?, 7, 1)
    })
}

pub(super) fn concat(node: &mut Node<'_>) -> Result<Translation> {
    let (axis, count) = (node.required("axis", Node::int)?, node.input_count());
    spelled_out(node, count, move |inputs| {
        let others = (5..count).step_by(3).map(|first| inputs.floats(first));
        let others = others.collect::<Result<Vec<_>>>()?;
        inputs.result(&inputs.floats(2)?.apply(Concat::new(axis), &Vec::from_iter(&others))?, 0, 2)
    })
}

/// A function of one tensor.
fn unary(
    node: &mut Node<'_>,
    function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Translation> {
    spelled_out(node, 5, move |inputs| inputs.result(&function(&inputs.floats(0)?)?, 3, 0))
}

pub(super) fn sigmoid(node: &mut Node<'_>) -> Result<Translation> {
    unary(node, |x| x.map(Eltwise::Sigmoid))
}

pub(super) fn leaky_relu(node: &mut Node<'_>) -> Result<Translation> {
    let slope = node.float("alpha")?.unwrap_or(0.01);
    unary(node, move |x| x.map(Eltwise::LeakyRelu { slope }))
}

pub(super) fn softmax(node: &mut Node<'_>) -> Result<Translation> {
    let (axis, opset) = (node.int("axis")?.unwrap_or(-1), node.required("opset", Node::long)?);
    let op = node.op;
    unary(node, move |x| softmax_rows(op, x, axis, opset, &Tensor::softmax))
}

/// `pool` gives the operator for data whose channels come second.
fn pooled(
    node: &mut Node<'_>,
    pool: impl Fn(&Tensor) -> Pool + Send + Sync + 'static,
) -> Result<Translation> {
    let is_channels_last = node.flag("channels_last")?;
    unary(node, move |x| {
        if !is_channels_last {
            return x.apply(pool(x), &[]);
        }
        let x = x.move_axis(-1, 1)?;
        x.apply(pool(&x), &[])?.move_axis(1, -1)
    })
}

pub(super) fn global_average_pool(node: &mut Node<'_>) -> Result<Translation> {
    pooled(node, |_| Pool::global(PoolKind::Average))
}

pub(super) fn average_pool(node: &mut Node<'_>) -> Result<Translation> {
    let pool = average_kind(node).and_then(|kind| SlidingPool::read(node, kind))?;
    pooled(node, move |x| pool.fitted(x.dims()).0)
}
