//! The graphs of one run of layers, each with its latest bindings.
//!
//! A segment nearly always has one graph. It gets another if a call breaks what the first assumed:
//! a rank, the branch that a condition takes, or the dimensions that a user's function has seen.

use crate::binding::{Binder, Binding, BindingCache, BindingKey, Memo};
use crate::constant::SharedConstants;
use crate::trace::{Input, MAX_KNOWN_ELEMENTS, Tensors, Trace};
use crate::{Result, passes};
use oxidnn_ops::internal::Lock;
use oxidnn_ops::{Device, Tensor};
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

struct Variant {
    trace: Arc<Trace>,
    memo: Memo,
    bindings: BindingCache,
}

/// It is locked while it is traced or bound, so that threads wait for weights that another is packing.
#[derive(Default)]
pub(crate) struct Segment(Lock<Vec<Variant>>);

impl Segment {
    /// A graph and its binding for these tensors. `trace` makes a graph if none serves, and is told
    /// how many there are. If `is_last`, the outputs go to the caller, and so are row-major.
    pub(crate) fn bind(
        &self,
        shared: &Shared,
        tensors: &Tensors,
        is_last: impl Fn(&Trace) -> bool,
        trace: impl FnOnce(usize) -> Result<Trace>,
    ) -> Result<(Arc<Trace>, Arc<Binding>)> {
        let mut variants = self.0.lock();
        let mut found = variants
            .iter_mut()
            .enumerate()
            .find_map(|(at, variant)| Some((at, variant.known_binding(tensors)?)));
        for (at, variant) in variants.iter_mut().enumerate() {
            if found.is_none() && variant.takes(tensors) {
                let is_last = is_last(&variant.trace);
                found = variant.bind(shared, tensors, is_last)?.map(|binding| (at, binding));
            }
        }
        let (at, binding) = match found {
            Some(found) => found,
            None => {
                let mut variant = Variant::new(trace(variants.len())?, shared);
                let binding = variant.bind(shared, tensors, is_last(&variant.trace));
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
        Variant {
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

    fn known_binding(&mut self, tensors: &Tensors) -> Option<Arc<Binding>> {
        let inputs = self.trace.inputs.iter().map(|input| tensors.get(&input.slot));
        self.bindings.find(&inputs.collect::<Option<Vec<_>>>()?)
    }

    /// Gives `None` if the graph does not hold for these tensors.
    fn bind(
        &mut self,
        shared: &Shared,
        tensors: &Tensors,
        is_last: bool,
    ) -> Result<Option<Arc<Binding>>> {
        let Variant { trace, memo, bindings } = self;
        let key_of = |input: &Input| {
            let tensor = &tensors[&input.slot];
            Ok((tensor.desc().clone(), input.is_known.then(|| tensor.to_bytes()).transpose()?))
        };
        let key = trace.inputs.iter().map(key_of).collect::<Result<BindingKey>>()?;
        bindings.add(key, |key| {
            let mut binder = Binder::new(&trace.graph, memo, &shared.device, &shared.packer);
            for (index, (input, (desc, bytes))) in trace.inputs.iter().zip(key).enumerate() {
                match bytes {
                    // A copy, because the caller's memory may change after the call.
                    Some(bytes) => {
                        let copy = Tensor::from_bytes(desc.dims(), desc.data_type(), bytes)?;
                        binder.set_known(input.value, copy.to(&shared.device)?);
                    }
                    None => binder.set_input(input.value, index, desc),
                }
            }
            let binding = binder.bind(is_last);
            shared.packer.release_memory();
            binding
        })
    }
}
