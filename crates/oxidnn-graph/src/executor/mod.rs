//! Running a network or a function, with all that is kept between calls.

mod arenas;
mod rounds;
mod run;

use crate::segment::{Segment, Shared};
use crate::trace::Tracer;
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
        self.call(inputs, None).map(|(outputs, _)| outputs)
    }

    /// Runs once, and times each step.
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Vec<StepProfile>> {
        self.call(inputs, Some(Vec::new())).map(|(_, profile)| profile.unwrap_or_default())
    }

    fn call(
        &self,
        inputs: &[&Tensor],
        profile: Option<Vec<StepProfile>>,
    ) -> Result<(Vec<Tensor>, Option<Vec<StepProfile>>)> {
        let is_recorded = inputs.iter().any(|input| input.placeholder_number().is_some());
        let lease = self.arenas.lock().lend();
        let mut run =
            Run { shared: &self.shared, lease, tensors: Default::default(), profile, is_recorded };
        let inputs = inputs.iter().map(|input| input.detach().to(&self.shared.device));
        let inputs: Vec<Tensor> = inputs.collect::<Result<_, _>>()?;
        let outputs = match &self.body {
            Body::Network(segments) => run.block(segments, &segments.network.block, inputs),
            Body::Function(function, graphs) => run_function(&mut run, function, graphs, &inputs),
        };
        let released = self.arenas.lock().take_back(run.lease);
        if let Some(limit) = released {
            self.release_larger_than(limit);
        }
        // Steps write their outputs so. Only what is a view of an input, or has no step, may differ.
        let row_major = |output: Tensor| match is_recorded || output.desc().is_row_major() {
            true => Ok(output),
            false => output.to_layout(Layout::RowMajor),
        };
        Ok((outputs?.into_iter().map(row_major).collect::<Result<_, _>>()?, run.profile))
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

fn run_function(
    run: &mut Run<'_>,
    function: &Function,
    graphs: &Lock<(u64, Arc<Segment>)>,
    inputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    if !run.is_recorded {
        // The old graphs live until the new one is made, so that unchanged weights stay packed.
        let (segment, _old) = {
            let (mut graphs, changes) = (graphs.lock(), Parameter::change_count());
            let old = (graphs.0 != changes)
                .then(|| mem::replace(&mut *graphs, (changes, Arc::default())));
            (graphs.1.clone(), old)
        };
        run.tensors.extend(inputs.iter().cloned().enumerate());
        let (trace, binding) = segment.bind(
            run.shared,
            &run.tensors,
            |_| true,
            |_| Tracer::new(&run.shared.device, &run.tensors).function(function),
        )?;
        if trace.end > 0 {
            return run.binding(&trace, &binding);
        }
    }
    run.as_one_step(["model", "function"], |_| function(inputs))
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("device", &self.shared.device).finish_non_exhaustive()
    }
}
