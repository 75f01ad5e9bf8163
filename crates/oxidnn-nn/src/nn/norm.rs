//! Layers that normalise.

use super::{Layer, Mode, Parameters};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{self, Eltwise};
use oxidnn_ops::{Result, Tensor, compute};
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
        if mode == Mode::Eval {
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
    weight: Parameter,
    bias: Parameter,
}

impl LayerNorm {
    /// Over last axes of these sizes, with an epsilon of 1e-5.
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        ensure!(!dims.is_empty(), "layer norm", "it needs at least one axis");
        Ok(LayerNorm {
            op: ops::LayerNorm::new().axes([-(dims.len() as isize), -1]),
            weight: Parameter::new(Tensor::full(dims, 1f32)?),
            bias: Parameter::new(Tensor::full(dims, 0f32)?),
        })
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        LayerNorm { op: self.op.epsilon(epsilon), ..self }
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        input.apply(self.op.clone(), &[&mode.read(&self.weight), &mode.read(&self.bias)])
    }

    fn parameters(&self) -> Parameters {
        Parameters::new().with("weight", &self.weight).with("bias", &self.bias)
    }
}
