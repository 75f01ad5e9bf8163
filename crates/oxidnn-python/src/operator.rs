//! Operators: a constructor for each, and the ways to run one.

use crate::detached::detached;
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, Target, import};
use crate::error::Result;
use crate::gradient::Gradient;
use crate::names::{eltwise, pool_kind, recurrence, recurrent_input, unknown};
use oxidnn::ops::{
    Attention, BatchNorm, Binary, BinaryOp, Concat, Conv, Coordinates, CrossEntropy, Formula,
    Gated, Gather, GroupNorm, Interpolation, LayerNorm, Linear, Lrn, Matmul, NearestRounding,
    Padding, Pool, PoolRounding, Recurrent, RecurrentWeights, Reduce, ReduceOp, Resize, Rotary,
    Rotation, Scalar, Scoring, Softmax, TopK, Transpose, Unary,
};
use oxidnn::{MemoryDesc, OperatorError, Output, Tensor, compute};
use pyo3::prelude::*;
use std::sync::Arc;

/// What is added before and after each spatial axis. `None` is "same", with any odd one at the end.
type Pads = Option<(Vec<usize>, Vec<usize>)>;

fn padding(pads: Pads) -> Padding {
    pads.map_or(Padding::SameUpper, |(before, after)| Padding::Explicit(before, after))
}

fn descs(tensors: &[Tensor]) -> Vec<MemoryDesc> {
    tensors.iter().map(|tensor| tensor.desc().clone()).collect()
}

fn outputs(
    op: &dyn oxidnn::Operator,
    inputs: &[Tensor],
    requests: &mut [Output<'_>],
) -> Result<Vec<Tensor>> {
    let mut operands = Vec::from_iter(inputs);
    // `Linear` packs its weights to keep, which lent ones never repay. `Matmul` reads them as they lie.
    if op.downcast_ref::<Linear>().is_some() {
        op.infer(&descs(inputs))?;
        let transposed = inputs[1].apply(Transpose::new([1, 0]), &[])?;
        operands[1] = &transposed;
        return Ok(compute(&Matmul::new(), &operands, requests)?);
    }
    Ok(compute(op, &operands, requests)?)
}

#[pyclass(frozen, module = "oxidnn._native")]
pub(crate) struct Operator(Arc<dyn oxidnn::Operator>);

fn operator(op: impl oxidnn::Operator) -> Operator {
    Operator(Arc::new(op))
}

#[pymethods]
impl Operator {
    fn run(&self, py: Python<'_>, device: &Device, inputs: Vec<Input<'_>>) -> Result<Vec<Array>> {
        let bfloat16 = Bfloat16Results::for_inputs(&inputs);
        let inputs = import(device, &inputs)?;
        let array = |result| Array::new(result, bfloat16);
        detached(py, || outputs(&*self.0, &inputs, &mut [])?.into_iter().map(array).collect())
    }

    /// For PyTorch. `place` gets each output's index, dimensions and type, and may give a new array for it to
    /// be written to, which is then `None` among the outputs. `for_training` adds the steps of the backward
    /// pass, and any further outputs that those read.
    fn run_into(
        &self,
        py: Python<'_>,
        device: &Device,
        inputs: Vec<Input<'_>>,
        place: &Bound<'_, PyAny>,
        for_training: bool,
    ) -> Result<(Vec<Option<Array>>, Vec<Gradient>)> {
        let inputs = import(device, &inputs)?;
        let op = for_training.then(|| self.0.for_training()).flatten().unwrap_or(self.0.clone());
        let descs = descs(&inputs);
        let steps = if for_training { op.gradients(&descs)? } else { Vec::new() };
        let steps =
            steps.into_iter().map(|step| Gradient::new(step, &descs)).collect::<Result<_>>()?;
        let mut targets = Vec::new();
        for (index, desc) in op.infer(&descs)?.iter().enumerate() {
            let array: Option<Input<'_>> =
                place.call1((index, desc.dims(), desc.data_type().name()))?.extract()?;
            targets.push(array.as_ref().map(Target::new).transpose()?);
        }
        let arrays = detached(py, || {
            let mut requests = Vec::from_iter(
                targets.iter_mut().map(|own| own.as_mut().map_or(Output::Write, Target::output)),
            );
            let mut written = outputs(&*op, &inputs, &mut requests)?.into_iter();
            let own =
                |request: &Output<'_>| matches!(request, Output::Write).then(|| written.next())?;
            requests
                .iter()
                .map(own)
                .map(|own| own.map(|own| Array::new(own, Bfloat16Results::AsTheyAre)).transpose())
                .collect()
        })?;
        Ok((arrays, steps))
    }

    /// For a recurrent operator: the whole layer. The inputs are the data, the input's and the state's
    /// weights, their biases or neither, and then the operator's optional inputs.
    fn run_layer(
        &self,
        py: Python<'_>,
        device: &Device,
        inputs: Vec<Input<'_>>,
    ) -> Result<Vec<Array>> {
        let refusal =
            || OperatorError::invalid(self.0.name(), "these inputs make no recurrent layer");
        let op = self.0.downcast_ref::<Recurrent>().ok_or_else(refusal)?;
        let bfloat16 = Bfloat16Results::for_inputs(&inputs);
        let inputs = import(device, &inputs)?;
        let (own, optional) = inputs.split_at(inputs.len().saturating_sub(op.optional.len()));
        let (data, weights) = match own {
            [data, input, state] => (data, RecurrentWeights { input, state, biases: None }),
            [data, input, state, a, b] => {
                (data, RecurrentWeights { input, state, biases: Some([a, b]) })
            }
            _ => return Err(refusal().into()),
        };
        detached(py, || {
            let optional = op.optional.iter().copied().zip(optional);
            let results = data.recurrent_layer(op.clone(), weights, optional)?;
            results.into_iter().map(|result| Array::new(result, bfloat16)).collect()
        })
    }

    /// With an output padding, it is a transposed convolution.
    #[staticmethod]
    fn conv(
        stride: Vec<usize>,
        pads: Pads,
        dilation: Vec<usize>,
        groups: usize,
        output_padding: Option<Vec<usize>>,
    ) -> Self {
        let mut conv =
            Conv::new().stride(stride).padding(padding(pads)).dilation(dilation).groups(groups);
        conv.transposed = output_padding;
        operator(conv)
    }

    #[staticmethod]
    fn pool(
        kind: &str,
        kernel: Vec<usize>,
        stride: Vec<usize>,
        pads: Pads,
        dilation: Vec<usize>,
        ceil_mode: bool,
    ) -> Result<Self> {
        let rounding = if ceil_mode { PoolRounding::CeilInside } else { PoolRounding::Floor };
        let pool = Pool::new(pool_kind(kind)?, kernel).rounding(rounding);
        Ok(operator(pool.stride(stride).padding(padding(pads)).dilation(dilation)))
    }

    #[staticmethod]
    fn adaptive_pool(kind: &str, size: Vec<usize>) -> Result<Self> {
        Ok(operator(Pool::adaptive(pool_kind(kind)?, size)))
    }

    #[staticmethod]
    fn linear() -> Self {
        operator(Linear::new())
    }

    #[staticmethod]
    fn matmul() -> Self {
        operator(Matmul::new())
    }

    #[staticmethod]
    fn batch_norm(
        axis: isize,
        epsilon: f32,
        training: bool,
        activation: Option<&str>,
    ) -> Result<Self> {
        let activation = activation.map(|name| eltwise(name, &[])).transpose()?;
        Ok(operator(
            BatchNorm::new().axis(axis).epsilon(epsilon).training(training).activation(activation),
        ))
    }

    #[staticmethod]
    fn layer_norm(first_axis: isize, epsilon: f32, rms: bool, residual: bool) -> Self {
        operator(
            LayerNorm::new().axes([first_axis, -1]).epsilon(epsilon).rms(rms).residual(residual),
        )
    }

    #[staticmethod]
    fn group_norm(groups: Option<usize>, epsilon: f32) -> Self {
        operator(groups.map_or(GroupNorm::instance(), GroupNorm::new).epsilon(epsilon))
    }

    #[staticmethod]
    fn attention(
        scale: Option<f32>,
        soft_cap: Option<f32>,
        window: [Option<usize>; 2],
        first_position: Option<usize>,
        dropout: Option<f32>,
    ) -> Self {
        let mut scoring = Scoring::new().window(window).first_position(first_position);
        (scoring.scale, scoring.soft_cap) = (scale.map(Scalar), soft_cap.map(Scalar));
        let mut attention = Attention::new(scoring);
        attention.dropout = dropout.map(Scalar);
        operator(attention)
    }

    #[staticmethod]
    fn rotary(span: usize, interleaved: bool) -> Self {
        operator(Rotary::new(Rotation::new().span(span).interleaved(interleaved)))
    }

    #[staticmethod]
    fn gated(name: &str) -> Result<Self> {
        Ok(operator(Gated::new(eltwise(name, &[])?)))
    }

    #[staticmethod]
    fn recurrent(cell: &str, direction: &str, optional: Vec<String>) -> Result<Self> {
        let op = Recurrent::new(recurrence(cell, direction)?);
        let with = |op: Recurrent, name: &String| recurrent_input(name).map(|input| op.with(input));
        optional.iter().try_fold(op, with).map(operator)
    }

    #[staticmethod]
    fn lrn(size: usize, alpha: f32, beta: f32, bias: f32) -> Self {
        operator(Lrn::new(size).alpha(alpha).beta(beta).bias(bias))
    }

    #[staticmethod]
    fn softmax(axis: isize, log: bool) -> Self {
        operator(Softmax::new(axis).log(log))
    }

    #[staticmethod]
    fn cross_entropy(smoothing: f32, ignored_label: i64) -> Self {
        operator(CrossEntropy::new().smoothing(smoothing).ignored_label(ignored_label))
    }

    #[staticmethod]
    fn resize(size: Vec<usize>, mode: &str, align_corners: bool) -> Result<Self> {
        let nearest = Interpolation::Nearest(NearestRounding::Floor);
        let (interpolation, coordinates) = match (mode, align_corners) {
            ("nearest", false) => (nearest, Coordinates::PytorchAsymmetric),
            ("linear", false) => (Interpolation::Linear, Coordinates::HalfPixel),
            ("linear", true) => (Interpolation::Linear, Coordinates::AlignCorners),
            (_, false) => return unknown("resize", mode),
            (_, true) => return unknown("resize with aligned corners", mode),
        };
        Ok(operator(Resize::new(size, interpolation).coordinates(coordinates)))
    }

    #[staticmethod]
    fn unary(name: &str, parameters: Vec<f32>) -> Result<Self> {
        Ok(operator(Unary::new(eltwise(name, &parameters)?)))
    }

    #[staticmethod]
    fn binary(name: &str) -> Result<Self> {
        Ok(operator(Binary::new(match name {
            "add" => BinaryOp::Add,
            "subtract" => BinaryOp::Sub,
            "multiply" => BinaryOp::Mul,
            "divide" => BinaryOp::Div,
            "maximum" => BinaryOp::Max,
            "minimum" => BinaryOp::Min,
            "prelu" => BinaryOp::Prelu,
            _ => return unknown("binary", name),
        })))
    }

    #[staticmethod]
    fn between() -> Self {
        operator(Formula::Between)
    }

    #[staticmethod]
    fn select() -> Self {
        operator(Formula::Select)
    }

    #[staticmethod]
    fn reduce(name: &str, axes: Vec<isize>) -> Result<Self> {
        let op = match name {
            "sum" => ReduceOp::Sum,
            "mean" => ReduceOp::Mean,
            "max" => ReduceOp::Max,
            "min" => ReduceOp::Min,
            "product" => ReduceOp::Product,
            "l1" => ReduceOp::L1,
            "l2" => ReduceOp::L2,
            _ => return unknown("reduce", name),
        };
        Ok(operator(Reduce::new(op, axes)))
    }

    #[staticmethod]
    fn concat(axis: isize) -> Self {
        operator(Concat::new(axis))
    }

    #[staticmethod]
    fn gather(axis: isize) -> Self {
        operator(Gather::new(axis))
    }

    #[staticmethod]
    fn top_k(count: usize, axis: isize, least: bool) -> Self {
        operator(TopK::new(axis, count).least(least))
    }
}
