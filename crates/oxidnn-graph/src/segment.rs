//! The graphs of one run of layers, each with its latest bindings.
//!
//! A segment nearly always has one graph. It gets another if a call breaks what the first assumed:
//! a rank, the branch that a condition takes, or the dimensions that a user's function has seen.

use crate::binding::{Binder, Binding, BindingCache, BindingKey, InputKey, Memo, Owners};
use crate::constant::SharedConstants;
use crate::trace::{Input, MAX_KNOWN_ELEMENTS, Tensors, Trace};
use crate::{Result, Slot, passes};
use oxidnn_ops::internal::Lock;
use oxidnn_ops::{Device, Tensor};
use std::collections::HashSet;
use std::sync::Arc;

/// The least recently used goes first. None holds weights of its own.
const MAX_GRAPHS: usize = 8;
/// What packing prepares is used once, but for layers of the same shape.
const PACKER_CACHE_BYTES: usize = 1 << 20;

/// What all the segments of a model share.
pub(crate) struct Shared {
    pub(crate) device: Device,
    /// Like `device`, with buffers of its own, so that what packing needs for a moment is not kept.
    pub(crate) packer: Device,
    pub(crate) constants: Lock<SharedConstants>,
}

impl Shared {
    pub(crate) fn new(device: &Device) -> Shared {
        let packer = device.with_cache_limit(PACKER_CACHE_BYTES);
        Shared { device: device.clone(), packer, constants: Lock::default() }
    }
}

/// A call's tensors, and what may be done with them.
#[derive(Clone, Copy)]
pub(crate) struct Feed<'a> {
    pub(crate) tensors: &'a Tensors,
    /// Whether a graph's outputs go to the caller, and so are row-major.
    pub(crate) is_last: &'a dyn Fn(&Trace) -> bool,
    /// For a session's state that nothing reads after a graph: the length up to which it may grow.
    pub(crate) limit: &'a dyn Fn(&Trace, Slot) -> Option<usize>,
}

struct Variant {
    trace: Arc<Trace>,
    /// For each input: whether its one reader gives an output of the graph. Only such a one grows in place.
    leads_to_output: Vec<bool>,
    memo: Memo,
    bindings: BindingCache,
}

/// It is locked while it is traced or bound, so that threads wait for weights that another is packing.
#[derive(Default)]
pub(crate) struct Segment(Lock<Vec<Variant>>);

impl Segment {
    /// A graph and its binding for these tensors. `trace` makes a graph if none serves, and is told
    /// how many there are.
    pub(crate) fn bind(
        &self,
        shared: &Shared,
        call: Feed<'_>,
        trace: impl FnOnce(usize) -> Result<Trace>,
    ) -> Result<(Arc<Trace>, Arc<Binding>)> {
        let mut variants = self.0.lock();
        let mut found = variants
            .iter_mut()
            .enumerate()
            .find_map(|(at, variant)| Some((at, variant.known_binding(call)?)));
        for (at, variant) in variants.iter_mut().enumerate() {
            if found.is_none() && variant.takes(call.tensors) {
                found = variant.bind(shared, call)?.map(|binding| (at, binding));
            }
        }
        let (at, binding) = match found {
            Some(found) => found,
            None => {
                let mut variant = Variant::new(trace(variants.len())?, shared);
                let binding = variant.bind(shared, call);
                // It keeps the weights that it packed, also if a later layer refused these sizes.
                variants.insert(0, variant);
                variants.truncate(MAX_GRAPHS);
                (0, binding?.ok_or_else(inconsistent)?)
            }
        };
        variants[..=at].rotate_right(1);
        Ok((variants[0].trace.clone(), binding))
    }

    pub(crate) fn forget_larger_than(&self, bytes: usize) {
        for variant in self.0.lock().iter_mut() {
            variant.bindings.forget_larger_than(bytes);
        }
    }
}

fn inconsistent() -> oxidnn_ops::Error {
    oxidnn_ops::Error::invalid("model", "a layer does not do the same twice on the same inputs")
}

impl Variant {
    fn new(mut trace: Trace, shared: &Shared) -> Variant {
        passes::optimise(&mut trace.graph, &shared.packer);
        trace.graph.finish(&mut shared.constants.lock());
        let graph = &trace.graph;
        let producers = graph.outputs.iter().filter_map(|output| graph.position(output.value()?));
        let read: HashSet<_> = producers
            .collect::<HashSet<_>>()
            .into_iter()
            .flat_map(|at| graph.nodes[at].reads())
            .collect();
        let leads_to_output =
            |input: &Input| graph.readers(input.value) == 1 && read.contains(&input.value);
        Variant {
            leads_to_output: trace.inputs.iter().map(leads_to_output).collect(),
            memo: Memo::new(&trace.graph),
            trace: Arc::new(trace),
            bindings: BindingCache::default(),
        }
    }

    /// Whether the tensors are like those that it was traced on. Another graph may have other inputs.
    fn takes(&self, tensors: &Tensors) -> bool {
        self.trace.inputs.iter().all(|&Input { slot, value, is_open, is_known }| {
            let example = self.trace.graph.example(value);
            tensors.get(&slot).map(Tensor::desc).is_some_and(|desc| {
                (desc.data_type(), desc.rank()) == (example.data_type(), example.rank())
                    && (is_open || desc.dims() == example.dims())
                    && (!is_known || desc.element_count() <= MAX_KNOWN_ELEMENTS)
            })
        })
    }

    /// The tensor of each input, and the length up to which it may grow.
    fn inputs<'a>(&self, call: Feed<'a>) -> Option<Vec<(&'a Tensor, Option<usize>)>> {
        let inputs =
            self.trace.inputs.iter().zip(&self.leads_to_output).map(|(input, &leads_to_output)| {
                let limit =
                    leads_to_output.then(|| (call.limit)(&self.trace, input.slot)).flatten();
                Some((call.tensors.get(&input.slot)?, limit))
            });
        inputs.collect()
    }

    fn known_binding(&mut self, call: Feed<'_>) -> Option<Arc<Binding>> {
        self.bindings.find(&self.inputs(call)?)
    }

    /// Gives `None` if the graph does not hold for these tensors.
    fn bind(&mut self, shared: &Shared, call: Feed<'_>) -> Result<Option<Arc<Binding>>> {
        let Some(inputs) = self.inputs(call) else { return Ok(None) };
        let Variant { trace, memo, bindings, .. } = self;
        let key_of = |(input, (tensor, limit)): (&Input, (&Tensor, _))| {
            let bytes = input.is_known.then(|| tensor.to_bytes()).transpose()?;
            Ok(InputKey { desc: tensor.desc().clone(), bytes, limit })
        };
        let key = trace.inputs.iter().zip(inputs).map(key_of).collect::<Result<BindingKey>>()?;
        bindings.add(key, |key| {
            let (owners, host) = (Owners::default(), shared.device.host());
            let mut binder = Binder::new(&trace.graph, memo, &owners, host, &shared.packer);
            for (index, (input, InputKey { desc, bytes, limit })) in
                trace.inputs.iter().zip(key).enumerate()
            {
                match bytes {
                    // A copy, because the caller's memory may change after the call.
                    Some(bytes) => {
                        let copy = Tensor::from_bytes(desc.dims(), desc.data_type(), bytes)?;
                        binder.set_known(input.value, copy.to(host)?);
                    }
                    None => binder.set_input(input.value, index, desc),
                }
                limit.iter().for_each(|&limit| binder.allow_growth(index, limit));
            }
            let binding = binder.bind((call.is_last)(trace));
            shared.packer.release_memory();
            binding
        })
    }
}
