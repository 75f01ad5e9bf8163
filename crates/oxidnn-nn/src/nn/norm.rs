//! Layers that normalise.

use super::product::WeightAndBias;
use super::{Layer, Mode, Parameters};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{self, Eltwise};
use oxidnn_ops::{Operator, Result, Tensor, compute};
use oxidnn_primitives::ensure;

/// Normalises each channel (axis 1): in training with the batch's statistics, and in inference
/// with running averages of them.
#[derive(Debug)]
pub struct BatchNorm {
    op: ops::BatchNorm,
    momentum: f32,
    weight: Parameter,
    bias: Parameter,
    running_mean: Parameter,
    running_var: Parameter,
}

impl BatchNorm {
    /// With a momentum of 0.1 and an epsilon of 1e-5.
    pub fn new(channels: usize) -> Result<Self> {
        let full = |value: f32| Tensor::full(&[channels], value);
        Ok(BatchNorm {
            op: ops::BatchNorm::new(),
            momentum: 0.1,
            weight: Parameter::new(full(1.0)?),
            bias: Parameter::new(full(0.0)?),
            running_mean: Parameter::frozen(full(0.0)?),
            running_var: Parameter::frozen(full(1.0)?),
        })
    }

    /// Sets the weight of the newest batch in the running averages. That of the variance is unbiased.
    pub fn momentum(self, momentum: f32) -> Self {
        BatchNorm { momentum, ..self }
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        BatchNorm { op: self.op.epsilon(epsilon), ..self }
    }

    /// Ends with a ReLU, which saves a pass and a tensor over a layer of its own.
    pub fn relu(self) -> Self {
        BatchNorm { op: self.op.activation(Some(Eltwise::Relu)), ..self }
    }

    /// Ends with a ReLU6, likewise.
    pub fn relu6(self) -> Self {
        BatchNorm { op: self.op.activation(Some(Eltwise::Relu6)), ..self }
    }

    /// As [`Layer::forward`], and adds `residual` before any ReLU, in the same pass.
    pub fn forward_adding(&self, input: &Tensor, residual: &Tensor, mode: Mode) -> Result<Tensor> {
        self.normalise(input, Some(residual), mode)
    }

    fn normalise(&self, input: &Tensor, residual: Option<&Tensor>, mode: Mode) -> Result<Tensor> {
        ensure!(
            (0.0..=1.0).contains(&self.momentum),
            "batch norm",
            "the momentum {} is not within 0 and 1",
            self.momentum
        );
        let (scale, shift) = (mode.read(&self.weight), mode.read(&self.bias));
        let running = [&self.running_mean, &self.running_var];
        if !matches!(mode, Mode::Train { .. }) {
            let [mean, variance] = running.map(Parameter::value);
            let others: Vec<_> =
                [&scale, &shift, &mean, &variance].into_iter().chain(residual).collect();
            return input.apply(self.op.clone(), &others);
        }

        let desc = input.desc();
        let count = desc.element_count() / scale.desc().element_count().max(1);
        ensure!(
            count > 1,
            "batch norm",
            "training needs two values or more for each channel, but got {desc}"
        );
        let inputs: Vec<_> = [input, &scale, &shift].into_iter().chain(residual).collect();
        let mut outputs = compute(&self.op.clone().training(true), &inputs, &mut [])?;
        let correction = Eltwise::Linear { scale: count as f32 / (count - 1) as f32, shift: 0.0 };
        for (average, batch) in running.iter().zip([&outputs[1], &outputs[2].map(correction)?]) {
            average.set(average.value().blend(batch, self.momentum)?)?;
        }
        Ok(outputs.swap_remove(0))
    }
}

impl Layer for BatchNorm {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.normalise(input, None, mode)
    }

    fn parameters(&self) -> Parameters {
        Parameters::new()
            .with("weight", &self.weight)
            .with("bias", &self.bias)
            .with("running_mean", &self.running_mean)
            .with("running_var", &self.running_var)
    }
}

/// Normalises the last axes with their own statistics, then scales and shifts each element.
#[derive(Debug)]
pub struct LayerNorm {
    op: ops::LayerNorm,
    values: WeightAndBias,
}

/// A scale of ones, and perhaps a shift of zeros.
fn identity(dims: &[usize], has_bias: bool) -> Result<WeightAndBias> {
    let bias = has_bias.then(|| Tensor::full(dims, 0f32)).transpose()?;
    Ok(WeightAndBias::new(Tensor::full(dims, 1f32)?, bias))
}

impl LayerNorm {
    /// Over last axes of these sizes, with an epsilon of 1e-5.
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self> {
        LayerNorm::with_operator(ops::LayerNorm::new(), dims.as_ref())
    }

    fn with_operator(op: ops::LayerNorm, dims: &[usize]) -> Result<Self> {
        ensure!(!dims.is_empty(), op.name(), "it needs at least one axis");
        let values = identity(dims, !op.rms)?;
        Ok(LayerNorm { op: op.axes([-(dims.len() as isize), -1]), values })
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        LayerNorm { op: self.op.epsilon(epsilon), ..self }
    }

    /// Normalises `input + residual` in one pass, and gives the result and that sum.
    pub fn forward_sum(
        &self,
        input: &Tensor,
        residual: &Tensor,
        mode: Mode,
    ) -> Result<(Tensor, Tensor)> {
        let values = self.values.read(mode);
        let inputs = Vec::from_iter([input, residual].into_iter().chain(&values));
        let outputs = compute(&self.op.clone().residual(true), &inputs, &mut [])?;
        Ok((outputs[0].clone(), outputs[1].clone()))
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.values.apply(self.op.clone(), input, mode)
    }

    fn parameters(&self) -> Parameters {
        self.values.parameters()
    }
}

/// Divides the last axes by their root mean square, then scales each element.
#[derive(Debug)]
pub struct RmsNorm(LayerNorm);

impl RmsNorm {
    /// Over last axes of these sizes, with an epsilon of [`f32::EPSILON`].
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self> {
        let op = ops::LayerNorm::new().rms(true).epsilon(f32::EPSILON);
        LayerNorm::with_operator(op, dims.as_ref()).map(RmsNorm)
    }

    /// Sets what is added to the mean square.
    pub fn epsilon(self, epsilon: f32) -> Self {
        RmsNorm(self.0.epsilon(epsilon))
    }

    /// As [`LayerNorm::forward_sum`].
    pub fn forward_sum(
        &self,
        input: &Tensor,
        residual: &Tensor,
        mode: Mode,
    ) -> Result<(Tensor, Tensor)> {
        self.0.forward_sum(input, residual, mode)
    }
}

impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.0.forward(input, mode)
    }

    fn parameters(&self) -> Parameters {
        self.0.parameters()
    }
}

/// Normalises each group of channels (axis 1) of each sample, then scales and shifts each channel.
#[derive(Debug)]
pub struct GroupNorm {
    op: ops::GroupNorm,
    values: WeightAndBias,
}

impl GroupNorm {
    /// With an epsilon of 1e-5.
    pub fn new(groups: usize, channels: usize) -> Result<Self> {
        let op = ops::GroupNorm::new(groups);
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            op.name(),
            "{channels} channels do not fall into {groups} groups"
        );
        Ok(GroupNorm { op, values: identity(&[channels], true)? })
    }

    /// Instance norm, in which each channel is a group. It is PyTorch's with `affine=True`.
    pub fn instance(channels: usize) -> Result<Self> {
        GroupNorm::new(channels, channels)
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        GroupNorm { op: self.op.epsilon(epsilon), ..self }
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.values.apply(self.op.clone(), input, mode)
    }

    fn parameters(&self) -> Parameters {
        self.values.parameters()
    }
}
