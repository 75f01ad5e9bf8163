//! Running a network or a function, with all that is kept between calls.

mod arenas;
mod rounds;
mod run;

use crate::segment::{Call, Segment, Shared};
use crate::trace::{Trace, Tracer};
use crate::{Network, Port, Result, StepProfile};
use arenas::Arenas;
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::internal::Lock;
use oxidnn_ops::{Device, Layout, Tensor};
use run::{Run, Segments};
use std::sync::Arc;
use std::{fmt, mem};

type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

enum Body {
    Network(Segments),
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

/// A network or a function that is ready to run, on inputs of any sizes and from many threads.
pub struct Executor {
    body: Body,
    shared: Shared,
    arenas: Lock<Arenas>,
}

impl Executor {
    /// Runs `network`, whose inputs are known to be as `inputs` declares them.
    pub fn of_network(device: &Device, network: Network, inputs: &[Port]) -> Executor {
        let is_fixed = |port: &Port| port.dims().is_some_and(|dims| !dims.contains(&None));
        let slots = network.block.inputs.iter().zip(inputs);
        let fixed = slots.filter(|(_, port)| is_fixed(port)).map(|(&slot, _)| slot).collect();
        Executor::new(device, Body::Network(Segments { network, fixed, by_start: Lock::default() }))
    }

    /// Runs `function`, which is traced for each set of dimensions, and again after a
    /// [`Parameter`] has changed.
    pub fn of_function(
        device: &Device,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Executor {
        Executor::new(device, Body::Function(Box::new(function), Lock::default()))
    }

    fn new(device: &Device, body: Body) -> Executor {
        Executor { body, shared: Shared::new(device), arenas: Lock::default() }
    }

    /// Computes the outputs, which are row-major.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.call(&mut owned(inputs), Ties::default(), None).map(|(outputs, _)| outputs)
    }

    /// The same, where some outputs are to be the inputs of the next call. Those may have any layout, and
    /// one that appends to its input does so in that input's storage. The inputs keep their values.
    pub fn run_tied(&self, inputs: &mut [Tensor], ties: Ties<'_>) -> Result<Vec<Tensor>> {
        self.call(inputs, ties, None).map(|(outputs, _)| outputs)
    }

    /// Runs once, and times each step.
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Vec<StepProfile>> {
        let (_, profile) = self.call(&mut owned(inputs), Ties::default(), Some(Vec::new()))?;
        Ok(profile.unwrap_or_default())
    }

    fn call(
        &self,
        given: &mut [Tensor],
        Ties { by_input, limit }: Ties<'_>,
        profile: Option<Vec<StepProfile>>,
    ) -> Result<(Vec<Tensor>, Option<Vec<StepProfile>>)> {
        let is_recorded = given.iter().any(|input| input.placeholder_number().is_some());
        for input in &mut *given {
            *input = input.detach().to(&self.shared.device)?;
        }
        let slot = |index: usize| match &self.body {
            Body::Network(segments) => segments.network.block.inputs[index],
            Body::Function(..) => index,
        };
        let inputs = given.to_vec();
        let tied = given.iter_mut().zip(by_input).enumerate().filter(|(_, own)| own.1.is_some());
        let state = tied.map(|(index, (tensor, _))| (slot(index), tensor)).collect();
        let (shared, lease) = (&self.shared, self.arenas.lock().lend());
        let mut run =
            Run { shared, lease, tensors: Default::default(), state, limit, profile, is_recorded };
        let outputs = match &self.body {
            Body::Network(segments) => run.block(segments, &segments.network.block, inputs),
            Body::Function(function, graphs) => run_function(&mut run, function, graphs, inputs),
        };
        let released = self.arenas.lock().take_back(run.lease);
        if let Some(limit) = released {
            self.release_larger_than(limit);
        }
        // Steps write their outputs so. Only what is a view of an input, or has no step, may differ.
        let mut outputs = outputs?;
        for (index, output) in outputs.iter_mut().enumerate().filter(|_| !is_recorded) {
            if !output.desc().is_row_major() && !by_input.contains(&Some(index)) {
                *output = output.to_layout(Layout::RowMajor)?;
            }
        }
        Ok((outputs, run.profile))
    }

    /// Frees what else a large call has left behind.
    fn release_larger_than(&self, bytes: usize) {
        let segments = match &self.body {
            Body::Network(segments) => segments.by_start.lock().values().cloned().collect(),
            Body::Function(_, graphs) => vec![graphs.lock().1.clone()],
        };
        segments.iter().for_each(|segment| segment.forget_larger_than(bytes));
        self.shared.packer.release_memory();
        self.shared.device.release_memory();
    }
}

fn owned(tensors: &[&Tensor]) -> Vec<Tensor> {
    tensors.iter().copied().cloned().collect()
}

fn run_function(
    run: &mut Run<'_>,
    function: &Function,
    graphs: &Lock<(u64, Arc<Segment>)>,
    inputs: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let count = inputs.len();
    run.tensors.extend(inputs.into_iter().enumerate());
    if !run.is_recorded {
        // The old graphs live until the new one is made, so that unchanged weights stay packed.
        let (segment, _old) = {
            let (mut graphs, changes) = (graphs.lock(), Parameter::change_count());
            let old = (graphs.0 != changes)
                .then(|| mem::replace(&mut *graphs, (changes, Arc::default())));
            (graphs.1.clone(), old)
        };
        let limit = |_: &Trace, slot| run.state.contains_key(&slot).then_some(run.limit);
        let call = Call { tensors: &run.tensors, is_last: &|_| true, limit: &limit };
        let (trace, binding) = segment.bind(run.shared, call, |_| {
            Tracer::new(&run.shared.device, &run.tensors).function(function)
        })?;
        if trace.end > 0 {
            return run.binding(&trace, &binding);
        }
    }
    run.as_one_step(["model", "function"], |run| {
        function(&Vec::from_iter((0..count).map(|slot| run.tensors[&slot].clone())))
    })
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("device", &self.shared.device).finish_non_exhaustive()
    }
}
