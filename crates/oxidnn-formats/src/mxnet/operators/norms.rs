//! Operators that normalise.

use super::{Attributes, Function, Inputs, function, unary};
use oxidnn_ops::internal::{Normalisation, SoftmaxOutput};
use oxidnn_ops::ops::{
    BatchNorm, Eltwise, LayerNorm, Lrn, Reduce, ReduceOp, Reshape, Scalar, SequenceMask, Softmax,
};
use oxidnn_ops::{DataType, Result, Tensor, compute};
use oxidnn_primitives::ensure;
use std::sync::Arc;

/// `√(variance + epsilon)`.
fn deviation(variance: &Tensor, epsilon: f32) -> Result<Tensor> {
    variance.map(Eltwise::Linear { scale: 1.0, shift: epsilon })?.map(Eltwise::Sqrt)
}

/// Ones, whatever `gamma` holds. If it is tracked, its gradient is 0 and not absent, so that weight
/// decay still reaches it.
fn ones_for(gamma: &Tensor, one: &Tensor) -> Result<Tensor> {
    match gamma.is_tracked() {
        true => {
            gamma.apply(SequenceMask::new(0, 1.0), &[&Tensor::full(&[], 0i64)?.to(gamma.device())?])
        }
        false => one.to(gamma.device())?.broadcast_to(gamma.dims()),
    }
}

pub(super) fn batch_norm(attributes: &mut Attributes) -> Result<Function> {
    let (epsilon, momentum) = (attributes.or("eps", 1e-3)?, attributes.or("momentum", 0.9)?);
    let norm = BatchNorm::new().axis(attributes.or("axis", 1)?).epsilon(epsilon);
    let fix_gamma = attributes.or("fix_gamma", true)?;
    let use_global_stats = attributes.or("use_global_stats", false)?;
    let output_mean_var = attributes.or("output_mean_var", false)?;
    // Views of one tensor are the same constant for every shape, so a model folds them only once.
    let one = Tensor::from_slice(&[], &[1f32])?;
    Ok(Arc::new(move |inputs: Inputs<'_>| {
        let [data, gamma, beta, mean, variance] = inputs.exactly()?.map(Tensor::clone);
        let gamma = if fix_gamma { ones_for(&gamma, &one)? } else { gamma };
        let mut outputs = if inputs.context.training && !use_global_stats {
            let outputs = compute(&norm.clone().training(true), &[&data, &gamma, &beta], &mut [])?;
            let blend = |moving: &Tensor, batch| moving.blend(batch, 1.0 - momentum);
            let moving = [blend(&mean, &outputs[1])?, blend(&variance, &outputs[2])?];
            inputs.tensors[3..].clone_from_slice(&moving);
            outputs
        } else {
            vec![data.apply(norm.clone(), &[&gamma, &beta, &mean, &variance])?, mean, variance]
        };
        if output_mean_var {
            outputs[2] = deviation(&outputs[2], epsilon)?.map(Eltwise::Reciprocal)?;
        } else {
            outputs.truncate(1);
        }
        Ok(outputs)
    }))
}

/// On one device there is nothing to synchronise.
pub(super) fn sync_batch_norm(attributes: &mut Attributes) -> Result<Function> {
    attributes.skip(&["ndev", "key"]);
    batch_norm(attributes)
}

pub(super) fn l2_normalisation(attributes: &mut Attributes) -> Result<Function> {
    let epsilon = attributes.or("eps", 1e-10)?;
    let modes = [("instance", (1, None)), ("channel", (1, Some(2))), ("spatial", (2, None))];
    let (first, end) = attributes.choice("mode", &modes)?.unwrap_or(modes[0].1);
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let axes = Vec::from_iter(first..end.unwrap_or(data.rank().cast_signed()));
        let squares = data.apply(Reduce::new(ReduceOp::SumOfSquares, axes), &[])?;
        data.div(&deviation(&squares, epsilon)?)
    })
}

pub(super) fn instance_norm(attributes: &mut Attributes) -> Result<Function> {
    let epsilon = attributes.or("eps", 1e-3)?;
    function(move |inputs| {
        let [data, gamma, beta] = inputs.exactly()?;
        data.instance_norm(gamma, beta, epsilon)
    })
}

pub(super) fn layer_norm(attributes: &mut Attributes) -> Result<Function> {
    let (axis, epsilon) = (attributes.or("axis", -1)?, attributes.or("eps", 1e-5)?);
    let norm = LayerNorm::new().axes([axis, axis]).epsilon(epsilon);
    let norm = norm.statistics(attributes.or("output_mean_var", false)?);
    Ok(Arc::new(move |inputs: Inputs<'_>| {
        let mut outputs = compute(&norm, &inputs.exactly::<3>()?, &mut [])?;
        if let Some(variance) = outputs.get_mut(2) {
            *variance = deviation(variance, epsilon)?;
        }
        Ok(outputs)
    }))
}

pub(super) fn lrn(attributes: &mut Attributes) -> Result<Function> {
    let lrn = Lrn::new(attributes.required("nsize")?).alpha(attributes.or("alpha", 1e-4)?);
    unary(lrn.beta(attributes.or("beta", 0.75)?).bias(attributes.or("knorm", 2.0)?))
}

pub(super) fn softmax(attributes: &mut Attributes) -> Result<Function> {
    softmax_of_form(attributes, false)
}

pub(super) fn log_softmax(attributes: &mut Attributes) -> Result<Function> {
    softmax_of_form(attributes, true)
}

pub(super) fn softmax_activation(attributes: &mut Attributes) -> Result<Function> {
    let axis = attributes.choice("mode", &[("instance", -1), ("channel", 1)])?;
    unary(Softmax::new(axis.unwrap_or(-1)))
}

fn softmax_of_form(attributes: &mut Attributes, log: bool) -> Result<Function> {
    let axis = attributes.or("axis", -1)?;
    let op = Softmax::new(axis).log(log).temperature(attributes.or("temperature", 1.0)?);
    let data_type = attributes.result_type(DataType::is_float)?;
    let use_length = attributes.or("use_length", false)?;
    ensure!(!(log && use_length), attributes.op, "it takes no lengths");
    function(move |inputs| {
        let (data, lengths) = inputs.variadic(Some(1 + usize::from(use_length)))?;
        let lengths = lengths.first().map(|lengths| lengths.cast(DataType::I64)).transpose()?;
        let mask = |values: Tensor, fill| match &lengths {
            Some(lengths) => values.apply(SequenceMask::new(axis, fill), &[lengths]),
            None => Ok(values),
        };
        let logits = if data_type.is_some() { data.cast(DataType::F32)? } else { data.clone() };
        // The second mask is for lines of length 0, whose softmax is NaN.
        let result = mask(mask(logits, f32::NEG_INFINITY)?.apply(op.clone(), &[])?, 0.0)?;
        result.cast(data_type.unwrap_or(data.data_type()))
    })
}

pub(super) fn softmax_output(attributes: &mut Attributes) -> Result<Function> {
    let multi_output = attributes.or("multi_output", false)?;
    let preserve_shape = attributes.or("preserve_shape", false)?;
    let smoothing = attributes.or("smooth_alpha", 0.0)?;
    let divisors = [
        ("null", Normalisation::Positions),
        ("batch", Normalisation::Labels),
        ("valid", Normalisation::ValidLabels),
    ];
    let op = SoftmaxOutput {
        scale: Scalar(attributes.or("grad_scale", 1.0)?),
        normalisation: attributes.choice("normalization", &divisors)?.unwrap_or(divisors[0].1),
        ignore_label: Scalar(attributes.or("ignore_label", -1.0)?),
        use_ignore: attributes.or("use_ignore", false)?,
        smoothing: Scalar(if multi_output { 0.0 } else { smoothing }),
        use_incoming: attributes.or("out_grad", false)?,
    };
    function(move |inputs| {
        let has_label = inputs.context.training || inputs.tensors.len() > 1;
        let (data, labels) = inputs.variadic(Some(1 + usize::from(has_label)))?;
        let rank = data.rank();
        ensure!(rank >= 2, inputs.op, "the data {data:?} should have two axes or more");
        if rank == 2 && !inputs.context.training {
            return data.softmax(1);
        }
        let dims = data.dims();
        let classes = match (multi_output, preserve_shape) {
            (true, _) => 1..2,
            (false, true) => rank - 1..rank,
            (false, false) => 1..rank,
        };
        let runs = [0..classes.start, classes.clone(), classes.end..rank];
        let merged @ [samples, _, positions] = runs.map(|axes| dims[axes].iter().product());
        let logits = data.apply(Reshape::exactly(&merged), &[])?;
        let result = if inputs.context.training {
            let own: &[usize] =
                if labels[0].dims() == dims { &merged } else { &[samples, positions] };
            let labels = labels[0].cast(DataType::F32)?.apply(Reshape::exactly(own), &[])?;
            logits.apply(op.clone(), &[&labels])?
        } else {
            logits.softmax(1)?
        };
        result.apply(Reshape::exactly(dims), &[])
    })
}
