//! What binding has worked out before, so that only what has changed is worked out again.
//!
//! Each class of nodes has a few recent entries. A node so finds its own work for the last sizes,
//! or that of its twin in an earlier layer for these, without a hash table.

use crate::expansion::{Argument, Expansion, is_small};
use crate::graph::Graph;
use oxidnn_ops::kernel::{Prepared, Request};
use oxidnn_ops::{Device, MemoryDesc, Operator, Result, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;

/// One node may prepare its operator apart, in place and into a concatenation, and convert inputs.
const MAX_CALLS: usize = 6;
const MAX_EXPANSIONS: usize = 2;

/// Where the first output of a call must go.
#[derive(Clone, Copy, Default)]
pub(super) struct Destination<'a> {
    pub(super) layout: Option<&'a MemoryDesc>,
    /// The input that it replaces.
    pub(super) in_place: Option<usize>,
}

/// A call, and what preparing it gave.
struct Attempt {
    fingerprint: usize,
    op: Arc<dyn Operator>,
    inputs: Vec<MemoryDesc>,
    layout: Option<Box<MemoryDesc>>,
    in_place: Option<usize>,
    prepared: Result<Arc<Prepared>>,
}

/// An argument of a deferred function, unless it is the same for the whole class.
enum Seen {
    Known(Arc<Tensor>),
    Sizes(MemoryDesc),
}

/// A few entries of one kind, the oldest first.
struct Recent<T>(Vec<Entry<T>>);

struct Entry<T> {
    value: T,
    /// The number of the binding that made it, unless a later one has used it too.
    only_for: Option<usize>,
}

impl<T> Recent<T> {
    fn find(&mut self, binding: usize, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        let entry = self.0.iter_mut().find(|entry| is_wanted(&entry.value))?;
        entry.only_for = entry.only_for.filter(|&own| own == binding);
        Some(&entry.value)
    }

    /// Drops an entry that served only an earlier binding, so that the next takes memory that is still in a cache.
    fn make_room(&mut self, binding: usize, most: usize) {
        let passed =
            self.0.iter().position(|entry| entry.only_for.is_some_and(|own| own != binding));
        if let Some(at) = passed.or((self.0.len() >= most).then_some(0)) {
            self.0.remove(at);
        }
    }

    fn push(&mut self, binding: usize, value: T) {
        self.0.push(Entry { value, only_for: Some(binding) });
    }
}

struct Class {
    calls: Recent<Attempt>,
    most_calls: usize,
    expansions: Recent<(Vec<Seen>, Arc<Expansion>)>,
}

pub(crate) struct Memo {
    classes: Vec<Class>,
    /// The number of the binding that is being made.
    binding: usize,
}

impl Memo {
    /// The last class is for converting the graph's outputs.
    pub(crate) fn new(graph: &Graph) -> Memo {
        let class = |_| Class {
            calls: Recent(Vec::new()),
            most_calls: MAX_CALLS,
            expansions: Recent(Vec::new()),
        };
        Memo { classes: (0..=graph.class_count).map(class).collect(), binding: 0 }
    }

    pub(super) fn begin_binding(&mut self) {
        self.binding += 1;
    }

    /// Makes room for the calls of a deferred function that applies so many operators.
    pub(super) fn expect_steps(&mut self, class: usize, count: usize) {
        let most = &mut self.classes[class].most_calls;
        *most = (MAX_CALLS + 2 * count.saturating_sub(1)).max(*most);
    }

    pub(super) fn prepare(
        &mut self,
        device: &Device,
        class: usize,
        op: &Arc<dyn Operator>,
        inputs: &[&MemoryDesc],
        Destination { layout, in_place }: Destination<'_>,
    ) -> Result<Arc<Prepared>> {
        let (Class { calls, most_calls, .. }, fingerprint) =
            (&mut self.classes[class], fingerprint(inputs));
        let known = calls.find(self.binding, |call| {
            call.fingerprint == fingerprint
                && call.in_place == in_place
                && call.inputs.iter().eq(inputs.iter().copied())
                && call.layout.as_deref() == layout
                && (Arc::ptr_eq(&call.op, op) || *call.op == **op)
        });
        if let Some(known) = known {
            return known.prepared.clone();
        }
        calls.make_room(self.binding, *most_calls);
        let inputs = Vec::from_iter(inputs.iter().copied().cloned());
        let (request, output) = (in_place.map(Request::InPlace), layout.cloned().map(Some));
        let prepared = device.prepare_anew(&**op, &inputs, request.as_slice(), output.as_slice());
        let (layout, prepared) = (output.flatten().map(Box::new), prepared.map(Arc::new));
        let (op, outcome) = (op.clone(), prepared.clone());
        calls.push(self.binding, Attempt { fingerprint, op, inputs, layout, in_place, prepared });
        outcome
    }

    /// The expansion for `arguments`, of which `varying` are not constants. `expand` makes a new one.
    pub(super) fn expansion(
        &mut self,
        class: usize,
        varying: &[&Argument<'_>],
        expand: impl FnOnce() -> Result<Option<Expansion>>,
    ) -> Result<Option<Arc<Expansion>>> {
        let expansions = &mut self.classes[class].expansions;
        let is_same = |seen: &[Seen]| seen.iter().zip(varying).all(|(seen, own)| seen.is(own));
        if let Some((_, known)) = expansions.find(self.binding, |(seen, _)| is_same(seen)) {
            return Ok(Some(known.clone()));
        }
        expansions.make_room(self.binding, MAX_EXPANSIONS);
        let Some(expansion) = expand()?.map(Arc::new) else { return Ok(None) };
        if let Some(seen) = varying.iter().map(|own| Seen::of(own)).collect::<Option<_>>()
            && !expansion.made_large_tensor
        {
            expansions.push(self.binding, (seen, expansion.clone()));
        }
        Ok(Some(expansion))
    }
}

/// Tells most calls of other sizes apart without reading them. Running the model has pushed them out of the cache.
fn fingerprint(inputs: &[&MemoryDesc]) -> usize {
    let dims = inputs.iter().take(2).flat_map(|desc| desc.dims());
    dims.fold(0, |print: usize, &size| print.wrapping_mul(1021).wrapping_add(size))
}

impl Seen {
    fn of(argument: &Argument<'_>) -> Option<Seen> {
        match argument {
            Argument::Tensor(tensor) => is_small(tensor).then(|| Seen::Known(tensor.clone())),
            Argument::Placeholder { desc, .. } => Some(Seen::Sizes(desc.any())),
            Argument::Absent => None,
        }
    }

    fn is(&self, argument: &Argument<'_>) -> bool {
        match (self, argument) {
            (Seen::Known(seen), Argument::Tensor(own)) => {
                let bytes =
                    [seen, own].map(|tensor| tensor.buffer_from(0).map(|all| all.as_bytes()));
                Arc::ptr_eq(seen, own)
                    || (seen.desc() == own.desc() && matches!(bytes, [Ok(a), Ok(b)] if a == b))
            }
            (Seen::Sizes(seen), Argument::Placeholder { desc, .. }) => {
                (seen.dims(), seen.data_type()) == (desc.dims(), desc.data_type())
            }
            _ => false,
        }
    }
}

/// The descriptors of a call's inputs, without copies.
pub(super) type Descs<'a> = SmallVec<[&'a MemoryDesc; 6]>;
