//! Layers that multiply by weights and add a bias.

use super::{Layer, Mode, Parameters, Random};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{self, Padding};
use oxidnn_ops::{Operator, Result, Tensor};
use oxidnn_primitives::ensure;

#[derive(Debug)]
pub(super) struct WeightAndBias {
    weight: Parameter,
    bias: Option<Parameter>,
}

impl WeightAndBias {
    pub(super) fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        WeightAndBias { weight: Parameter::new(weight), bias: bias.map(Parameter::new) }
    }

    /// Both are uniform within `1 / √fan-in`, where PyTorch takes all axes but the first as the fan-in.
    fn random(dims: &[usize], outputs: usize, random: &mut Random) -> Result<Self> {
        let fan_in: f32 = dims[1..].iter().map(|&size| size as f32).product();
        let bound = if fan_in > 0.0 { fan_in.sqrt().recip() } else { 0.0 };
        Ok(Self::new(random.uniform(dims, bound)?, Some(random.uniform(&[outputs], bound)?)))
    }

    pub(super) fn read(&self, mode: Mode) -> Vec<Tensor> {
        [&self.weight].into_iter().chain(&self.bias).map(|own| mode.read(own)).collect()
    }

    pub(super) fn apply(&self, op: impl Operator, input: &Tensor, mode: Mode) -> Result<Tensor> {
        input.apply(op, &Vec::from_iter(&self.read(mode)))
    }

    pub(super) fn parameters(&self) -> Parameters {
        let weight = Parameters::new().with("weight", &self.weight);
        self.bias.iter().fold(weight, |all, bias| all.with("bias", bias))
    }
}

/// A convolution or deconvolution, over as many axes as its kernel has.
#[derive(Debug)]
pub struct Conv {
    op: ops::Conv,
    values: WeightAndBias,
}

impl Conv {
    /// From `inputs` to `outputs` channels, with a bias, stride 1 and no padding.
    pub fn new(
        inputs: usize,
        outputs: usize,
        kernel: impl AsRef<[usize]>,
        random: &mut Random,
    ) -> Result<Self> {
        Conv::with_operator(ops::Conv::new(), inputs, outputs, kernel, random)
    }

    /// As [`Conv::new`], with the weights that `op` needs. It may be dilated, grouped or transposed.
    pub fn with_operator(
        op: ops::Conv,
        inputs: usize,
        outputs: usize,
        kernel: impl AsRef<[usize]>,
        random: &mut Random,
    ) -> Result<Self> {
        let groups = op.groups;
        ensure!(
            groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
            op.name(),
            "{inputs} input and {outputs} output channels do not fall into {groups} groups"
        );
        let channels = match op.transposed {
            Some(_) => [inputs, outputs / groups],
            None => [outputs, inputs / groups],
        };
        let dims = [&channels, kernel.as_ref()].concat();
        Ok(Conv { op, values: WeightAndBias::random(&dims, outputs, random)? })
    }

    /// Starts from these values in place of random ones.
    pub fn from_weights(op: ops::Conv, weight: Tensor, bias: Option<Tensor>) -> Self {
        Conv { op, values: WeightAndBias::new(weight, bias) }
    }

    /// Sets the step on each spatial axis.
    pub fn stride(self, stride: impl Into<Vec<usize>>) -> Self {
        Conv { op: self.op.stride(stride), ..self }
    }

    /// Sets the padding. An array gives the amount at both ends of each spatial axis.
    pub fn padding(self, padding: impl Into<Padding>) -> Self {
        Conv { op: self.op.padding(padding), ..self }
    }

    /// Drops the bias, which does nothing before a batch norm.
    pub fn without_bias(mut self) -> Self {
        self.values.bias = None;
        self
    }
}

impl Layer for Conv {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.values.apply(self.op.clone(), input, mode)
    }

    fn parameters(&self) -> Parameters {
        self.values.parameters()
    }
}

/// A fully connected layer over the last axis.
#[derive(Debug)]
pub struct Linear(WeightAndBias);

impl Linear {
    /// From `inputs` to `outputs` features, with a bias.
    pub fn new(inputs: usize, outputs: usize, random: &mut Random) -> Result<Self> {
        WeightAndBias::random(&[outputs, inputs], outputs, random).map(Linear)
    }

    /// Starts from these values in place of random ones. The weight is `[outputs, inputs]`.
    pub fn from_weights(weight: Tensor, bias: Option<Tensor>) -> Self {
        Linear(WeightAndBias::new(weight, bias))
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Linear(WeightAndBias { bias: None, ..self.0 })
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.0.apply(ops::Linear::new(), input, mode)
    }

    fn parameters(&self) -> Parameters {
        self.0.parameters()
    }
}
