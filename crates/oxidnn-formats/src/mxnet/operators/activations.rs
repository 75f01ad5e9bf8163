//! Operators that treat each element on its own.

use super::{Attributes, Function, function, unary};
use oxidnn_ops::Result;
use oxidnn_ops::internal::Uniform;
use oxidnn_ops::ops::{Binary, BinaryOp, Dropout, Eltwise, Unary};
use oxidnn_primitives::ensure;

pub(super) fn map(function: Eltwise) -> Result<Function> {
    unary(Unary::new(function))
}

pub(super) fn activation(attributes: &mut Attributes) -> Result<Function> {
    let functions = [
        ("relu", Eltwise::Relu),
        ("sigmoid", Eltwise::Sigmoid),
        ("tanh", Eltwise::Tanh),
        ("softrelu", Eltwise::Softplus { beta: 1.0, threshold: f32::INFINITY }),
        ("softsign", Eltwise::Softsign),
    ];
    map(attributes.required_choice("act_type", &functions)?)
}

pub(super) fn leaky_relu(attributes: &mut Attributes) -> Result<Function> {
    #[derive(Clone, Copy)]
    enum Slope {
        Fixed(Eltwise),
        Learnt,
        Random,
    }
    let slope = attributes.or("slope", 0.25)?;
    let (lower, upper) =
        (attributes.or("lower_bound", 0.125)?, attributes.or("upper_bound", 0.334)?);
    let kinds = [
        ("leaky", Slope::Fixed(Eltwise::LeakyRelu { slope })),
        ("elu", Slope::Fixed(Eltwise::Elu { alpha: slope })),
        ("selu", Slope::Fixed(Eltwise::Selu)),
        ("gelu", Slope::Fixed(Eltwise::Gelu)),
        ("prelu", Slope::Learnt),
        ("rrelu", Slope::Random),
    ];
    match attributes.choice("act_type", &kinds)?.unwrap_or(kinds[0].1) {
        Slope::Fixed(fixed) => map(fixed),
        Slope::Learnt => function(|inputs| {
            let [data, gamma] = inputs.exactly()?;
            data.prelu(gamma)
        }),
        Slope::Random => function(move |inputs| {
            let [data] = inputs.exactly()?;
            if !inputs.context.training {
                return data.map(Eltwise::LeakyRelu { slope: f32::midpoint(lower, upper) });
            }
            let draws = inputs.seed()?.apply(Uniform { dims: data.dims().to_vec() }, &[])?;
            let slopes = draws.map(Eltwise::Linear { scale: upper - lower, shift: lower })?;
            data.apply(Binary::new(BinaryOp::Prelu), &[&slopes])
        }),
    }
}

pub(super) fn hard_sigmoid(attributes: &mut Attributes) -> Result<Function> {
    let (slope, offset) = (attributes.or("alpha", 0.2)?, attributes.or("beta", 0.5)?);
    map(Eltwise::HardSigmoid { slope, offset })
}

pub(super) fn clip(attributes: &mut Attributes) -> Result<Function> {
    let (min, max) = (attributes.required("a_min")?, attributes.required("a_max")?);
    ensure!(min <= max, attributes.op, "a_min {min} and a_max {max} are not in order");
    map(Eltwise::Clip { min, max })
}

pub(super) fn dropout(attributes: &mut Attributes) -> Result<Function> {
    let probability = attributes.or("p", 0.5)?;
    ensure!(
        (0.0..=1.0).contains(&probability),
        attributes.op,
        "p {probability} is not within 0 and 1"
    );
    let op = Dropout::new(probability).shared_axes(attributes.or("axes", Vec::<isize>::new())?);
    let always =
        attributes.choice("mode", &[("training", false), ("always", true)])?.unwrap_or(false);
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let drops = probability > 0.0 && (always || inputs.context.training);
        if drops { data.apply(op.clone(), &[inputs.seed()?]) } else { Ok(data.clone()) }
    })
}
