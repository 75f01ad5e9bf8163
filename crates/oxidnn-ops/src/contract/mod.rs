//! What every operator promises, checked for all that are registered: each request for each
//! output in several layouts, and gradients that agree with finite differences.
//!
//! [`samples`] has the forward calls. The backward calls follow from [`Operator::gradients`].

mod requests;
mod samples;

use crate::Random;
use crate::kernel::{Gradient, Registry, Saved};
use crate::{DataType, Error, Layout, MemoryDesc, Operator, Tensor, compute};
use samples::{Sample, Slopes, samples};
use std::any::Any;
use std::collections::HashSet;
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
            Form::Dense(layout) if dims.len() >= 2 => MemoryDesc::new(dims, data_type, layout),
            Form::Dense(_) => MemoryDesc::new(dims, data_type, Layout::RowMajor),
            Form::Strided => MemoryDesc::strided(dims, data_type, &strides),
        };
        let values = tensor.buffer_from(0).unwrap();
        Tensor::copy_of(tensor.device(), values, tensor.desc(), &desc.unwrap()).unwrap()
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
    Tensor::from_slice(tensor.dims(), &weights).unwrap().cast(tensor.data_type()).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.cast(DataType::F64).unwrap().to_vec().unwrap()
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

#[test]
fn every_registered_operator_has_a_sample() {
    let calls = samples().into_iter().flat_map(|sample| calls(&sample, sample.case.clone(), PLAIN));
    let reached: HashSet<_> = calls.map(|call| (&*call.op as &dyn Any).type_id()).collect();
    let registry = Registry::builtin();
    let missed = registry.operators().filter(|(id, _)| !reached.contains(id));
    let missed: Vec<&str> = missed.map(|(_, name)| name).collect();
    assert!(missed.is_empty(), "no sample reaches {missed:?}");
}

#[test]
fn every_request_works_in_every_layout() {
    for (index, form) in FORMS.into_iter().enumerate() {
        // A gradient often arrives in another layout than its value had.
        check_requests(|input| form.of(input), FORMS[(index + 1) % FORMS.len()]);
    }
}

#[test]
fn every_request_works_in_bf16() {
    let narrow = |input: &Tensor| match input.data_type() {
        DataType::F32 => input.cast(DataType::Bf16).unwrap(),
        _ => input.clone(),
    };
    check_requests(narrow, PLAIN);
}

#[test]
fn every_gradient_agrees_with_finite_differences() {
    for Sample { case, slopes, constants } in samples() {
        if slopes == Slopes::Refused {
            let answer = case.op.gradients(&case.descs());
            assert!(matches!(answer, Err(Error::Unsupported { .. })), "{case:?}: {answer:?}");
            continue;
        }
        let mut reached = constants;
        for (call, Gradient { of_inputs, of_outputs, .. }) in case.backward(PLAIN) {
            for (gradient, index) in call.run().iter().zip(of_inputs) {
                assert_eq!(gradient.desc().any(), case.inputs[index].desc().any(), "{call:?}");
                if slopes == Slopes::True {
                    check_slopes(&case, &of_outputs, index, &values(gradient));
                }
                reached.push(index);
            }
        }
        reached.sort_unstable();
        let floats = (0..case.inputs.len()).filter(|&at| case.inputs[at].data_type().is_float());
        assert_eq!(reached, Vec::from_iter(floats), "the inputs with gradients, of {case:?}");
    }
}

/// Each slope should lie between the differences to either side, which also holds near a kink.
fn check_slopes(case: &Case, outputs: &[usize], index: usize, slopes: &[f64]) {
    const STEP: f64 = 1.0 / 512.0;
    let joined = |case: &Case, map: fn(&Tensor) -> Tensor| {
        let results = case.run();
        Vec::from_iter(outputs.iter().flat_map(|&output| values(&map(&results[output]))))
    };
    let (weights, input) = (joined(case, weights_for), &case.inputs[index]);
    let (result, centre) = (joined(case, Tensor::clone), values(input));
    for (element, &slope) in slopes.iter().enumerate() {
        let [before, after] = [-STEP, STEP].map(|step| {
            let (mut moved, mut case) = (centre.clone(), case.clone());
            moved[element] += step;
            let moved = Tensor::from_slice(input.dims(), &moved).unwrap();
            case.inputs[index] = moved.cast(input.data_type()).unwrap();
            let changes = joined(&case, Tensor::clone).into_iter().zip(&result).zip(&weights);
            let changed = changes.filter(|((new, old), _)| new != *old);
            changed.map(|((new, old), weight)| (new - old) * weight).sum::<f64>() / step
        });
        let margin = 2e-3 * (1.0 + slope.abs());
        assert!(
            (before.min(after) - margin..=before.max(after) + margin).contains(&slope),
            "{case:?}: element {element} of input {index} has {slope}, not {before} to {after}"
        );
    }
}
