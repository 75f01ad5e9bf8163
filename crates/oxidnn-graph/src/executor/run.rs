//! One call of a model: its segments, and the layers between them.

use super::arenas::Lease;
use crate::binding::Binding;
use crate::network::{Action, Body, Layer, Network, Slot};
use crate::segment::{Feed, Segment, Shared};
use crate::trace::{Scope, Tensors, Trace, Tracer};
use crate::{Error, Result, StepProfile, Value};
use oxidnn_ops::internal::Lock;
use oxidnn_ops::{DataType, Device, Tensor};
use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

/// Each branch that a graph takes in may double the number of graphs. Past this many, branches
/// run between segments.
const MAX_GRAPHS_WITH_BRANCHES: usize = 4;

/// A network, and the graphs that have been made of it.
pub(super) struct Segments {
    pub(super) network: Network,
    /// The inputs whose sizes never change.
    pub(super) fixed: BTreeSet<Slot>,
    /// By body, and by the position of the first layer.
    pub(super) by_start: Lock<HashMap<(usize, usize), Arc<Segment>>>,
}

impl Segments {
    pub(super) fn new(network: Network, fixed: BTreeSet<Slot>) -> Arc<Segments> {
        Arc::new(Segments { network, fixed, by_start: Lock::default() })
    }
}

pub(super) struct Run<'a> {
    pub(super) shared: &'a Shared,
    pub(super) lease: Lease,
    pub(super) tensors: Tensors,
    /// The values that are no tensors.
    pub(super) others: HashMap<Slot, Value>,
    pub(super) go_on: &'a dyn Fn() -> Result<()>,
    /// The caller's own handles to a session's state, which may grow up to a length of `limit`.
    pub(super) state: HashMap<Slot, &'a mut Tensor>,
    pub(super) limit: usize,
    pub(super) profile: Option<Vec<StepProfile>>,
    /// The tensors are another model's placeholders, so the layers become part of its graph.
    pub(super) is_recorded: bool,
}

/// Moves the tensors that are not in the memory of `device`.
pub(super) fn bring_all<'a>(
    values: impl IntoIterator<Item = &'a mut Value>,
    device: &Device,
) -> Result<()> {
    Ok(values
        .into_iter()
        .flat_map(Value::tensors_mut)
        .try_for_each(|tensor| tensor.bring_to(device))?)
}

impl Run<'_> {
    /// Gives the outputs of a graph on the call's tensors.
    pub(super) fn binding(&mut self, trace: &Trace, binding: &Binding) -> Result<Vec<Tensor>> {
        if binding.growths().is_empty() {
            return self.steps(trace, binding, &mut Vec::new());
        }
        // Steps may write only to a storage that has one handle, so both of ours give way meanwhile.
        let stand_in = Tensor::zeros(&[0], DataType::U8)?;
        let slots =
            Vec::from_iter(binding.growths().iter().map(|growth| trace.inputs[growth.input].slot));
        for (growth, slot) in binding.growths().iter().zip(&slots) {
            self.tensors.insert(*slot, stand_in.clone());
            self.own_state(*slot).reserve(&growth.room, growth.axis)?;
        }
        let mut descs = Vec::from_iter(binding.growths().iter().map(|growth| growth.room.clone()));
        let mut results = Vec::from_iter(slots.iter().zip(&mut descs).map(|(&slot, desc)| {
            let mut room = mem::replace(self.own_state(slot), stand_in.clone());
            room.swap_desc(desc);
            room
        }));
        let outputs = self.steps(trace, binding, &mut results);
        for ((&slot, desc), mut state) in slots.iter().zip(&mut descs).zip(results) {
            state.swap_desc(desc);
            *self.own_state(slot) = state;
        }
        outputs
    }

    fn own_state(&mut self, slot: Slot) -> &mut Tensor {
        self.state.get_mut(&slot).expect("only state grows")
    }

    fn steps(
        &mut self,
        trace: &Trace,
        binding: &Binding,
        results: &mut Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let inputs = Vec::from_iter(trace.inputs.iter().map(|input| &self.tensors[&input.slot]));
        let (device, mut times) = (&self.shared.device, self.profile.as_ref().map(|_| Vec::new()));
        let arena = self.lease.arena(device, binding.arena_size())?;
        let outputs = binding.run(
            device,
            &trace.graph.layers,
            arena,
            (&inputs, results),
            times.as_mut(),
            self.go_on,
        )?;
        if let (Some(profile), Some(times)) = (&mut self.profile, times) {
            let steps = binding.steps().iter().zip(times);
            profile.extend(
                steps.map(|(step, time)| {
                    StepProfile::new(&trace.graph.layers[step.layer], step, time)
                }),
            );
        }
        Ok(outputs)
    }

    /// Runs what has no graph, as one step of the profile.
    pub(super) fn as_one_step(
        &mut self,
        [layer, operator]: [&str; 2],
        work: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let Some(mut profile) = self.profile.take() else { return work(self) };
        let start = Instant::now();
        let outputs = work(self)?;
        let step =
            |first: &Tensor| StepProfile::eager(layer, operator, first.desc(), start.elapsed());
        profile.extend(outputs.iter().flat_map(Value::tensors).next().map(step));
        self.profile = Some(profile);
        Ok(outputs)
    }

    pub(super) fn body(
        &mut self,
        segments: &Segments,
        body: &Body,
        inputs: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>> {
        body.inputs.iter().zip(inputs).try_for_each(|(&slot, value)| self.set(slot, value))?;
        let mut position = 0;
        while position < body.layers.len() {
            (self.go_on)()?;
            if !self.is_recorded
                && !matches!(body.layers[position].action, Action::Run(_) | Action::Loop(_))
            {
                position = self.segment(segments, body, position)?;
            }
            if let Some(layer) = body.layers.get(position) {
                position += 1;
                let is_last_read = |slot| {
                    body.is_done_with(slot, position)
                        && layer.reads().filter(|&own| own == slot).count() == 1
                };
                let inputs = layer
                    .inputs
                    .iter()
                    .map(|&slot| slot.map(|slot| self.value(segments, slot, is_last_read)));
                let inputs = inputs.map(Option::transpose).collect::<Result<_>>()?;
                let outputs = self.layer(segments, layer, inputs)?;
                let mut named = layer
                    .outputs
                    .iter()
                    .zip(outputs)
                    .filter_map(|(&slot, value)| Some((slot?, value)));
                named.try_for_each(|(slot, value)| self.set(slot, value))?;
                self.release(body, layer.reads(), position);
            }
        }
        let is_last_read = |slot| {
            body.defines(slot) && body.outputs.iter().filter(|&&own| own == slot).count() == 1
        };
        body.outputs.iter().map(|&slot| self.value(segments, slot, is_last_read)).collect()
    }

    /// A slot of a loop's body may hold another kind of value in each round.
    fn set(&mut self, slot: Slot, value: Value) -> Result<()> {
        if let Value::Tensor(mut tensor) = value {
            tensor.bring_to(&self.shared.device)?;
            self.tensors.insert(slot, tensor);
        } else {
            self.tensors.remove(&slot);
            self.others.insert(slot, value);
        }
        Ok(())
    }

    /// The last read of a sequence takes it, so that appending to it copies nothing.
    fn value(
        &mut self,
        segments: &Segments,
        slot: Slot,
        is_last_read: impl Fn(Slot) -> bool,
    ) -> Result<Value> {
        let device = self.shared.device.host();
        Ok(match (&segments.network.constants[slot], self.tensors.get(&slot)) {
            (Some(constant), _) => constant.evaluate(device)?.to(device)?.into(),
            (None, Some(tensor)) => tensor.to(&self.shared.device)?.into(),
            _ if is_last_read(slot) => self.others.remove(&slot).expect("it was set"),
            _ => self.others[&slot].clone(),
        })
    }

    /// Runs the layers from `start` on that make one graph, and gives the position after them.
    fn segment(&mut self, segments: &Segments, body: &Body, start: usize) -> Result<usize> {
        let segment = segments.by_start.lock().entry((body.id, start)).or_default().clone();
        let Segments { network, fixed, .. } = segments;
        let is_last = |trace: &Trace| body.id == network.body.id && trace.end == body.layers.len();
        let limit = |trace: &Trace, slot| {
            (self.state.contains_key(&slot) && body.is_done_with(slot, trace.end))
                .then_some(self.limit)
        };
        let call = Feed { tensors: &self.tensors, is_last: &is_last, limit: &limit };
        let (trace, binding) = segment.bind(self.shared, call, |graphs| {
            let scope = Scope { network, fixed, takes_branches: graphs < MAX_GRAPHS_WITH_BRANCHES };
            Tracer::new(self.shared.device.host(), &self.tensors).segment(scope, body, start)
        })?;
        let outputs = self.binding(&trace, &binding)?;
        self.release(body, trace.inputs.iter().map(|input| input.slot), trace.end);
        self.tensors.extend(trace.outputs.iter().copied().zip(outputs));
        Ok(trace.end)
    }

    fn release(&mut self, body: &Body, slots: impl Iterator<Item = Slot>, position: usize) {
        for slot in slots.filter(|&slot| body.is_done_with(slot, position)) {
            self.tensors.remove(&slot);
            self.others.remove(&slot);
        }
    }

    /// Runs a layer on its own. It reads values, so it does that on the host.
    fn layer(
        &mut self,
        segments: &Segments,
        layer: &Layer,
        mut inputs: Vec<Option<Value>>,
    ) -> Result<Vec<Value>> {
        let (names, in_layer) = ([&*layer.name, layer.kind], || Error::in_layer(&layer.name));
        let device = &self.shared.device;
        if !device.is_host() && !layer.is_identity {
            bring_all(inputs.iter_mut().flatten(), device.host())?;
            if !self.is_recorded && matches!(layer.action, Action::Apply(_) | Action::Run(_)) {
                device.note_fallback(layer.kind, "what it gives depends on its inputs' values");
            }
        }
        match &layer.action {
            _ if layer.is_identity => Ok(inputs.into_iter().flatten().collect()),
            Action::Apply(translation) => self.as_one_step(names, |_| {
                let inputs = inputs.into_iter().map(|own| own.map(Value::into_tensor).transpose());
                let inputs: Vec<_> = inputs.collect::<Result<_, _>>().map_err(in_layer())?;
                let outputs = translation(&Vec::from_iter(inputs.iter().map(Option::as_ref)));
                Ok(outputs.map_err(in_layer())?.into_iter().map(Value::from).collect())
            }),
            Action::Run(procedure) => {
                self.as_one_step(names, |_| procedure(inputs).map_err(in_layer()))
            }
            Action::If(branches) => {
                let condition = inputs.remove(0).expect("a branch has a condition").into_tensor();
                let holds: bool = condition.and_then(|own| own.item()).map_err(in_layer())?;
                self.body(segments, &branches[usize::from(!holds)], [])
            }
            Action::Loop(repeated) => self.as_one_step(names, |run| {
                let (shared, is_recorded) = (run.shared, run.is_recorded);
                repeated.run(&layer.name, inputs, shared.device.host(), |inputs, only_records| {
                    (run.go_on)()?;
                    run.is_recorded = is_recorded || only_records;
                    let outputs = run.body(segments, &repeated.body, inputs);
                    run.is_recorded = is_recorded;
                    outputs
                        .and_then(|mut all| bring_all(&mut all, shared.device.host()).map(|()| all))
                })
            }),
        }
    }
}
