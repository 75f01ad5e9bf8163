//! Running a network or a function, with all that is kept between calls.

mod arenas;
mod rounds;
mod run;

use crate::segment::{Feed, Segment, Shared};
use crate::trace::{Trace, Tracer};
use crate::{Error, Network, Port, Result, StepProfile, Value};
use arenas::Arenas;
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::internal::Lock;
use oxidnn_ops::{Device, Layout, Tensor};
use run::{Run, Segments, bring_all};
use std::sync::Arc;
use std::{fmt, mem};

type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// The indices of the outputs that are wanted, and of the defaults that are replaced.
type PartKey = [Vec<usize>; 2];
/// The least recently used goes first.
const MAX_PARTS: usize = 8;

enum Definition {
    /// With the parts of it that recent calls have needed, the latest first.
    Network(Arc<Segments>, Lock<Vec<(PartKey, Arc<Segments>)>>),
    /// With its graphs, and the [`Parameter::change_count`] at which they were traced.
    Function(Box<Function>, Lock<(u64, Arc<Segment>)>),
}

/// Which outputs of a call are inputs of the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ties<'a> {
    /// For each input, the index of the output that is tied to it.
    pub by_input: &'a [Option<usize>],
    /// No input grows in place to more than this length.
    pub limit: usize,
}

/// How a call differs from the plain one.
#[derive(Default)]
pub struct CallOptions<'a> {
    /// The indices of the outputs to give, in ascending order, unless all are wanted.
    pub outputs: Option<&'a [usize]>,
    /// The indices of the network's defaults for which further inputs are given, in ascending order.
    pub replaced: &'a [usize],
    /// Outputs that are tied may have any layout, and one that appends to its input does so in that
    /// input's storage. The inputs keep their values.
    pub ties: Ties<'a>,
    /// It is asked between steps.
    pub is_cancelled: Option<&'a dyn Fn() -> bool>,
    /// Receives the time of each step.
    pub profile: Option<&'a mut Vec<StepProfile>>,
}

impl fmt::Debug for CallOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallOptions").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// A network or a function that is ready to run, on inputs of any sizes and from many threads.
pub struct Executor {
    definition: Definition,
    shared: Shared,
    arenas: Lock<Arenas>,
}

impl Executor {
    /// Runs `network`, whose inputs are known to be as `inputs` declares them.
    pub fn of_network(device: &Device, network: Network, inputs: &[Port]) -> Executor {
        let is_fixed = |port: &Port| port.dims().is_some_and(|dims| !dims.contains(&None));
        let slots = network.body.inputs.iter().zip(inputs);
        let fixed = slots.filter(|(_, port)| is_fixed(port)).map(|(&slot, _)| slot).collect();
        Executor::new(device, Definition::Network(Segments::new(network, fixed), Lock::default()))
    }

    /// Runs `function`, which is traced for each set of dimensions, and again after a
    /// [`Parameter`] has changed.
    pub fn of_function(
        device: &Device,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Executor {
        Executor::new(device, Definition::Function(Box::new(function), Lock::default()))
    }

    fn new(device: &Device, definition: Definition) -> Executor {
        Executor { definition, shared: Shared::new(device), arenas: Lock::default() }
    }

    /// Computes the outputs, which are row-major and on the device. The inputs are moved there.
    pub fn run(&self, given: &mut [Value], request: CallOptions<'_>) -> Result<Vec<Value>> {
        let CallOptions {
            outputs: wanted,
            replaced,
            ties: Ties { by_input, limit },
            is_cancelled,
            profile,
        } = request;
        let is_recorded =
            given.iter().flat_map(Value::tensors).any(|input| input.placeholder_number().is_some());
        for input in given.iter_mut().flat_map(Value::tensors_mut) {
            *input = input.detach().to(&self.shared.device)?;
        }
        let (segments, inputs) = (self.segments(wanted, replaced), given.to_vec());
        let slot = |index| segments.as_ref().map_or(index, |own| own.network.body.inputs[index]);
        let tied = given.iter_mut().zip(by_input).enumerate().filter(|(_, own)| own.1.is_some());
        let state = tied
            .filter_map(|(index, (own, _))| Some((slot(index), own.tensors_mut().first_mut()?)))
            .collect();
        let go_on =
            &|| if is_cancelled.is_some_and(|ask| ask()) { Err(Error::Cancelled) } else { Ok(()) };
        let (shared, lease, (tensors, others)) =
            (&self.shared, self.arenas.lock().lend(), Default::default());
        let steps = profile.is_some().then(Vec::new);
        let mut run = Run {
            shared,
            lease,
            tensors,
            others,
            go_on,
            state,
            limit,
            profile: steps,
            is_recorded,
        };
        let outputs = match (&self.definition, &segments) {
            (Definition::Function(function, graphs), _) => {
                run_function(&mut run, function, graphs, inputs).map(|all| {
                    let is_wanted =
                        |(index, _): &(usize, Value)| wanted.is_none_or(|own| own.contains(index));
                    all.into_iter().enumerate().filter(is_wanted).map(|own| own.1).collect()
                })
            }
            (_, segments) => {
                let segments = segments.as_ref().expect("a network has them");
                run.body(segments, &segments.network.body, inputs)
            }
        };
        let released = self.arenas.lock().take_back(run.lease);
        if let Some(limit) = released {
            self.release_larger_than(limit);
        }
        profile.into_iter().zip(run.profile).for_each(|(all, steps)| all.extend(steps));
        // Steps write their outputs so. Only what is a view of an input, or has no step, may differ.
        let mut outputs = outputs?;
        bring_all(&mut outputs, &self.shared.device)?;
        let untied = outputs
            .iter_mut()
            .enumerate()
            .filter(|own| !is_recorded && !by_input.contains(&Some(own.0)));
        for output in
            untied.flat_map(|own| own.1.tensors_mut()).filter(|own| !own.desc().is_row_major())
        {
            *output = output.to_layout(Layout::RowMajor)?;
        }
        Ok(outputs)
    }

    /// What a call of a network runs.
    fn segments(&self, outputs: Option<&[usize]>, replaced: &[usize]) -> Option<Arc<Segments>> {
        let Definition::Network(whole, parts) = &self.definition else { return None };
        let count = whole.network.body.outputs.len();
        if outputs.is_none_or(|own| own.len() == count) && replaced.is_empty() {
            return Some(whole.clone());
        }
        let key = [outputs.map_or_else(|| (0..count).collect(), <[_]>::to_vec), replaced.to_vec()];
        let mut parts = parts.lock();
        let part = match parts.iter().position(|own| own.0 == key) {
            Some(at) => parts.remove(at).1,
            None => Segments::new(whole.network.part(&key[0], replaced), whole.fixed.clone()),
        };
        parts.insert(0, (key, part.clone()));
        parts.truncate(MAX_PARTS);
        Some(part)
    }

    /// Frees what else a large call has left behind.
    fn release_larger_than(&self, bytes: usize) {
        let segments = match &self.definition {
            Definition::Network(whole, parts) => {
                let all =
                    Vec::from_iter(parts.lock().iter().map(|own| &own.1).chain([whole]).cloned());
                all.iter()
                    .flat_map(|own| Vec::from_iter(own.by_start.lock().values().cloned()))
                    .collect()
            }
            Definition::Function(_, graphs) => vec![graphs.lock().1.clone()],
        };
        segments.iter().for_each(|segment| segment.forget_larger_than(bytes));
        self.shared.packer.release_memory();
        self.shared.device.release_memory();
    }
}

fn run_function(
    run: &mut Run<'_>,
    function: &Function,
    graphs: &Lock<(u64, Arc<Segment>)>,
    inputs: Vec<Value>,
) -> Result<Vec<Value>> {
    let (count, values) =
        (inputs.len(), |all: Vec<Tensor>| all.into_iter().map(Value::from).collect());
    for (slot, input) in inputs.into_iter().enumerate() {
        run.tensors.insert(slot, input.into_tensor()?);
    }
    if !run.is_recorded {
        // The old graphs live until the new one is made, so that unchanged weights stay packed.
        let (segment, _old) = {
            let (mut graphs, changes) = (graphs.lock(), Parameter::change_count());
            let old = (graphs.0 != changes)
                .then(|| mem::replace(&mut *graphs, (changes, Arc::default())));
            (graphs.1.clone(), old)
        };
        let limit = |_: &Trace, slot| run.state.contains_key(&slot).then_some(run.limit);
        let call = Feed { tensors: &run.tensors, is_last: &|_| true, limit: &limit };
        let (trace, binding) = segment.bind(run.shared, call, |_| {
            Tracer::new(&run.shared.device, &run.tensors).function(function)
        })?;
        if trace.end > 0 {
            return run.binding(&trace, &binding).map(values);
        }
    }
    run.as_one_step(["model", "function"], |run| {
        function(&Vec::from_iter((0..count).map(|slot| run.tensors[&slot].clone()))).map(values)
    })
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("device", &self.shared.device).finish_non_exhaustive()
    }
}
