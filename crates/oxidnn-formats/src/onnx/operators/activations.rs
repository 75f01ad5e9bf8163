//! Activations, Clip and Dropout.

use super::arithmetic::{binary, fold, scaled, unary};
use super::{Node, Table, Translation, in_floats, scalar, scalar_like};
use oxidnn_ops::ops::{BinaryOp, Clip, Eltwise, Formula};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Celu", celu),
    ("Clip", clip),
    ("Dropout", dropout),
    ("Elu", elu),
    ("GeGLU", geglu),
    ("Gelu", |node| gelu(node).and_then(|function| unary(node, function))),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |node| unary(node, Eltwise::HardSwish)),
    ("LeakyRelu", leaky_relu),
    ("Mish", |node| unary(node, Eltwise::Mish)),
    ("PRelu", |node| binary(node, BinaryOp::Prelu)),
    ("Relu", |node| unary(node, Eltwise::Relu)),
    ("Selu", selu),
    ("Shrink", shrink),
    ("Sigmoid", |node| unary(node, Eltwise::Sigmoid)),
    ("Softplus", |node| unary(node, Eltwise::Softplus { beta: 1.0, threshold: f32::INFINITY })),
    ("Softsign", |node| unary(node, Eltwise::Softsign)),
    ("SwiGLU", swiglu),
    ("Swish", |node| swish(node, 1.0)),
    ("Tanh", |node| unary(node, Eltwise::Tanh)),
    ("ThresholdedRelu", thresholded_relu),
    ("com.microsoft.BiasGelu", |node| {
        node.compute(|[x, bias], []| x.add(bias)?.map(Eltwise::Gelu))
    }),
    ("com.microsoft.FastGelu", fast_gelu),
    ("com.microsoft.Gelu", |node| unary(node, Eltwise::Gelu)),
    ("com.microsoft.QuickGelu", |node| swish(node, 1.702)),
];

fn leaky_relu(node: &mut Node<'_>) -> Result<Translation> {
    let slope = node.float("alpha")?.unwrap_or(0.01);
    unary(node, Eltwise::LeakyRelu { slope })
}

fn elu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    unary(node, Eltwise::Elu { alpha })
}

fn celu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    if !alpha.is_normal() || alpha < 0.0 {
        return Err(node.refuse("alpha", &alpha));
    }
    node.compute(move |[x], []| {
        scaled(&x.div(&scalar_like(x, alpha)?)?.map(Eltwise::Elu { alpha: 1.0 })?, alpha)
    })
}

fn selu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.673_263_2);
    let gamma = node.float("gamma")?.unwrap_or(1.050_701);
    node.compute(move |[x], []| scaled(&x.map(Eltwise::Elu { alpha })?, gamma))
}

fn gelu(node: &mut Node<'_>) -> Result<Eltwise> {
    node.choice("approximate", &[("none", Eltwise::Gelu), ("tanh", Eltwise::GeluTanh)])
}

fn fast_gelu(node: &mut Node<'_>) -> Result<Translation> {
    node.compute(|[x], [bias]| {
        bias.map_or(Ok(x.clone()), |bias| x.add(bias))?.map(Eltwise::GeluTanh)
    })
}

fn geglu(node: &mut Node<'_>) -> Result<Translation> {
    let function = gelu(node)?;
    node.compute(move |[gate, value], []| gate.map(function)?.mul(value))
}

fn hard_sigmoid(node: &mut Node<'_>) -> Result<Translation> {
    let (slope, offset) = (node.float("alpha")?.unwrap_or(0.2), node.float("beta")?.unwrap_or(0.5));
    unary(node, Eltwise::HardSigmoid { slope, offset })
}

fn self_gated(x: &Tensor, alpha: f32) -> Result<Tensor> {
    x.mul(&scaled(x, alpha)?.map(Eltwise::Sigmoid)?)
}

fn swish(node: &mut Node<'_>, default_alpha: f32) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(default_alpha);
    node.compute(move |[x], []| self_gated(x, alpha))
}

fn swiglu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    node.compute(move |[gate, value], []| self_gated(gate, alpha)?.mul(value))
}

/// `yes` where `left < right`, and `no` elsewhere.
fn if_less(left: &Tensor, right: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
    left.apply(Formula::Less, &[right])?.apply(Formula::Select, &[yes, no])
}

fn thresholded_relu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    node.compute(move |[x], []| {
        in_floats(x, |x| if_less(&scalar_like(x, alpha)?, x, x, &scalar_like(x, 0)?))
    })
}

fn shrink(node: &mut Node<'_>) -> Result<Translation> {
    let (bias, bound) = (node.float("bias")?.unwrap_or(0.0), node.float("lambd")?.unwrap_or(0.5));
    node.compute(move |[x], []| {
        in_floats(x, |x| {
            let number = |value: f32| scalar_like(x, value);
            let upper = if_less(&number(bound)?, x, &x.sub(&number(bias)?)?, &number(0.0)?)?;
            if_less(x, &number(-bound)?, &x.add(&number(bias)?)?, &upper)
        })
    })
}

/// Where the bounds cross, the upper one wins.
fn clip(node: &mut Node<'_>) -> Result<Translation> {
    let between = |min: Option<f32>, max: Option<f32>| {
        let max = max.unwrap_or(f32::MAX);
        Eltwise::Clip { min: min.unwrap_or(f32::MIN).min(max), max }
    };
    if node.opset < 11 {
        let function = between(node.float("min")?, node.float("max")?);
        return unary(node, function);
    }
    node.compute(move |[x], bounds @ [min, max]| {
        let is_float = x.data_type().computes_in_f32();
        if is_float && bounds.iter().flatten().all(|bound| bound.placeholder_number().is_none()) {
            let [min, max] =
                bounds.map(|bound| bound.map(|own| own.cast(DataType::F32)?.item()).transpose());
            x.map(between(min?, max?))
        } else if let (true, Some(min), Some(max)) = (is_float, min, max) {
            x.apply(Clip::new(), &[&fold(BinaryOp::Min, min, &[max])?, max])
        } else {
            fold(BinaryOp::Min, &fold(BinaryOp::Max, x, min.as_slice())?, max.as_slice())
        }
    })
}

/// Outside training nothing is dropped, whatever the ratio and the seed.
fn dropout(node: &mut Node<'_>) -> Result<Translation> {
    let (op, has_mask, mask_is_bool) = (node.op, node.outputs_read > 1, node.opset >= 10);
    node.float("ratio")?;
    node.long("seed")?;
    node.compute_all(2, move |[x], [ratio, training]| {
        if training.map(Tensor::item).transpose()? == Some(true)
            && ratio.map(|ratio| op.floats(ratio)).transpose()? != Some(vec![0.0])
        {
            return Err(op.unsupported("it is in training mode"));
        }
        let kept = || if mask_is_bool { scalar(true) } else { scalar_like(x, 1) };
        let mask = has_mask.then(|| kept()?.to(x.device())?.broadcast_to(x.dims()));
        [Ok(x.clone())].into_iter().chain(mask).collect()
    })
}
