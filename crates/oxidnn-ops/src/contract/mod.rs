//! What every operator promises, checked for all that are registered: each request for each
//! output in several layouts, and gradients that agree with finite differences.
//!
//! `samples` has the forward calls. The backward calls follow from [`Operator::gradients`].

mod requests;
mod samples;
#[cfg(test)]
mod tests;

use crate::Random;
use crate::kernel::{Gradient, Saved};
use crate::{DataType, Device, Layout, MemoryDesc, Operator, Tensor, compute};
use samples::{Sample, Slopes, samples};
use std::sync::Arc;

/// Ways for a tensor to lie in memory.
#[derive(Clone, Copy, Debug)]
enum Form {
    Dense(Layout),
    /// Every other element of a longer last axis, backwards.
    Strided,
}

const PLAIN: Form = Form::Dense(Layout::RowMajor);
const FORMS: [Form; 4] = [
    PLAIN,
    Form::Dense(Layout::ChannelsLast),
    Form::Dense(Layout::ChannelBlocks(8)),
    Form::Strided,
];

impl Form {
    /// A copy that shares nothing with `tensor`.
    fn of(self, tensor: &Tensor) -> Tensor {
        let (dims, data_type) = (tensor.dims(), tensor.data_type());
        let mut strides = tensor.desc().row_major().strides().unwrap().to_vec();
        strides.iter_mut().for_each(|stride| *stride *= 2);
        strides.last_mut().into_iter().for_each(|stride| *stride *= -1);
        let desc = match self {
            // An accelerator's kernels leave blocks to the CPU, and so would not be checked.
            Form::Dense(Layout::ChannelBlocks(_)) if !tensor.device().is_host() => {
                Ok(tensor.desc().row_major())
            }
            Form::Dense(layout) if dims.len() >= 2 => MemoryDesc::new(dims, data_type, layout),
            Form::Dense(_) => MemoryDesc::new(dims, data_type, Layout::RowMajor),
            Form::Strided => MemoryDesc::strided(dims, data_type, &strides),
        };
        tensor.copied(tensor.device(), tensor.desc(), &desc.unwrap()).unwrap()
    }
}

/// An operator with its inputs.
#[derive(Clone, Debug)]
struct Case {
    op: Arc<dyn Operator>,
    inputs: Vec<Tensor>,
}

impl Case {
    fn run(&self) -> Vec<Tensor> {
        let outputs = compute(&*self.op, &Vec::from_iter(&self.inputs), &mut []);
        outputs.unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }

    fn descs(&self) -> Vec<MemoryDesc> {
        self.inputs.iter().map(|input| input.desc().clone()).collect()
    }

    fn map_inputs(&self, map: impl Fn(&Tensor) -> Tensor) -> Case {
        Case { op: self.op.clone(), inputs: self.inputs.iter().map(map).collect() }
    }

    fn for_training(&self) -> Option<Case> {
        self.op.for_training().map(|op| Case { op, inputs: self.inputs.clone() })
    }

    /// The backward calls, each with how it connects to this one. The incoming gradients
    /// lie in `form`, and are always the same.
    fn backward(&self, form: Form) -> Vec<(Case, Gradient)> {
        let forward = self.for_training().unwrap_or_else(|| self.clone());
        let outputs = forward.run();
        let incoming = |&index: &usize| form.of(&weights_for(&outputs[index]));
        let find = |saved: &Saved| match *saved {
            Saved::Input(index) => self.inputs[index].clone(),
            Saved::Output(index) => outputs[index].clone(),
        };
        let gradients = forward.op.gradients(&self.descs()).unwrap().into_iter();
        gradients
            .map(|gradient| {
                let inputs =
                    gradient.of_outputs.iter().map(incoming).chain(gradient.saved.iter().map(find));
                (Case { op: gradient.op.clone(), inputs: inputs.collect() }, gradient)
            })
            .collect()
    }
}

/// Seeded values that all float types hold exactly, with the dimensions and type of `tensor`.
fn weights_for(tensor: &Tensor) -> Tensor {
    let mut random = Random::new(7);
    let count = tensor.desc().element_count();
    let weights: Vec<f32> = (0..count).map(|_| random.below(33) as f32 / 16.0 - 0.75).collect();
    let weights = Tensor::from_slice(tensor.dims(), &weights).unwrap();
    weights.cast(tensor.data_type()).unwrap().to(tensor.device()).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to(tensor.device().host()).unwrap().cast(DataType::F64).unwrap().to_vec().unwrap()
}

/// The sample's call, its form for training if it has one, and its backward calls.
fn calls(sample: &Sample, case: Case, incoming: Form) -> Vec<Case> {
    let backward = if sample.slopes == Slopes::Refused { vec![] } else { case.backward(incoming) };
    let forward = case.for_training().into_iter().chain([case]);
    forward.chain(backward.into_iter().map(|(call, _)| call)).collect()
}

fn check_requests(prepare: impl Fn(&Tensor) -> Tensor, incoming: Form) {
    for sample in samples() {
        let plain = calls(&sample, sample.case.clone(), PLAIN);
        let varied = calls(&sample, sample.case.map_inputs(&prepare), incoming);
        assert_eq!(plain.len(), varied.len(), "{:?}", sample.case);
        for (plain, varied) in plain.iter().zip(&varied) {
            requests::check(varied, &plain.run());
        }
    }
}

/// Panics unless every request of every sample gives the CPU's results on `device`, in every layout.
pub fn check_every_request(device: &Device) {
    for (index, form) in FORMS.into_iter().enumerate() {
        // A gradient often arrives in another layout than its value had.
        check_requests(
            |input| form.of(&input.to(device).unwrap()),
            FORMS[(index + 1) % FORMS.len()],
        );
    }
}
