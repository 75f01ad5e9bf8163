//! The nodes of a graph.

use super::SizeList;
use crate::Translation;
use crate::constant::Constant;
use crate::expansion::{Expansion, Term};
use oxidnn_ops::ops::{Broadcast, Interpolation, Pool, PoolKind, Reshape, Resize, Transpose};
use oxidnn_ops::{MemoryDesc, Operator, Result, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;

/// The number of a tensor that depends on the graph's inputs.
pub(crate) type ValueId = usize;

/// What a node reads.
#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Value(ValueId),
    Constant(Constant),
}

impl Operand {
    pub(crate) fn value(&self) -> Option<ValueId> {
        match self {
            Operand::Value(value) => Some(*value),
            Operand::Constant(_) => None,
        }
    }

    pub(crate) fn constant(&self) -> Option<&Constant> {
        match self {
            Operand::Value(_) => None,
            Operand::Constant(constant) => Some(constant),
        }
    }
}

/// What a node does.
#[derive(Clone)]
pub(crate) enum Work {
    /// It is the same at all sizes.
    Operator(Arc<dyn Operator>),
    Deferred(Arc<Deferred>),
    /// The graph holds only while the node's input, a `bool`, has this value.
    Expect(bool),
    /// The graph holds only while this is true of the node's inputs.
    ExpectSizes(Arc<SizeRule>),
}

pub(crate) type SizeRule = dyn Fn(&[&MemoryDesc]) -> bool + Send + Sync;

/// Deferred functions that have the same one compute the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Signature {
    /// As [`Layer::signature`](crate::Layer::signature).
    Layer(usize),
    SizeList(SizeList),
}

/// A function that needs open sizes to choose its operators, and so runs again for each binding.
#[derive(Clone)]
pub(crate) struct Deferred {
    pub(crate) translation: Translation,
    /// For each of the function's inputs, whether it is given. Those that are are the node's.
    pub(crate) is_given: Vec<bool>,
    pub(crate) signature: Option<Signature>,
    /// What it did when it was traced.
    pub(crate) effect: Effect,
    /// What a pass relies on. The graph holds only while the function does no more.
    pub(crate) assumed: Effect,
    /// For each output, the [`Expansion::view`] that gave it when it was traced.
    pub(crate) views: Vec<Option<Arc<dyn Operator>>>,
    /// A pass relies on those.
    pub(crate) keeps_views: bool,
}

impl Deferred {
    /// A function of this many inputs, which is like no other.
    pub(crate) fn new(inputs: usize, translation: Translation) -> Deferred {
        let is_given = vec![true; inputs];
        Deferred {
            translation,
            is_given,
            signature: None,
            effect: Effect::Computes,
            assumed: Effect::Computes,
            views: Vec::new(),
            keeps_views: false,
        }
    }

    /// The function that gives a list from the sizes of this many inputs.
    pub(crate) fn listing(inputs: usize, list: SizeList) -> Deferred {
        let signature = Some(Signature::SizeList(list.clone()));
        let translation = move |inputs: &[Option<&Tensor>]| Ok(vec![list.evaluate(inputs)?]);
        Deferred { signature, ..Deferred::new(inputs, Arc::new(translation)) }
    }

    /// Whether an expansion for other sizes does all that the passes rely on.
    pub(crate) fn is_as_assumed(&self, expansion: &Expansion) -> bool {
        let is_kept = |(output, traced): (usize, &Option<Arc<dyn Operator>>)| {
            traced.as_ref().is_none_or(|traced| {
                let takes_dims = traced.downcast_ref::<Reshape>().is_some()
                    || traced.downcast_ref::<Broadcast>().is_some();
                expansion.view(output).is_some_and(|own| {
                    if takes_dims { own.name() == traced.name() } else { **own == **traced }
                })
            })
        };
        (self.assumed == Effect::Computes || Effect::of(expansion) <= self.assumed)
            && (!self.keeps_views || self.views.iter().enumerate().all(is_kept))
    }

    /// The same for a function with one output.
    pub(crate) fn of<const N: usize>(
        function: impl Fn([&Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Deferred {
        let translation = move |inputs: &[Option<&Tensor>]| {
            Ok(vec![function(std::array::from_fn(|at| inputs[at].expect("each input is given")))?])
        };
        Deferred::new(N, Arc::new(translation))
    }
}

/// What is done to the elements of a first input, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Effect {
    /// They are moved, and none changes.
    Rearranges,
    /// Each of the result is one of them, picked by its place or as the greatest of some.
    Selects,
    Computes,
}

impl Effect {
    fn of_operator(op: &dyn Operator) -> Effect {
        let is_greatest = |pool: &Pool| pool.kind == PoolKind::Max && !pool.training;
        let is_nearest =
            |resize: &Resize| matches!(resize.interpolation, Interpolation::Nearest(_));
        if op.downcast_ref::<Reshape>().is_some() || op.downcast_ref::<Transpose>().is_some() {
            Effect::Rearranges
        } else if op.downcast_ref().is_some_and(is_greatest)
            || op.downcast_ref().is_some_and(is_nearest)
        {
            Effect::Selects
        } else {
            Effect::Computes
        }
    }

    /// What an expansion's one output does to its first argument.
    pub(crate) fn of(expansion: &Expansion) -> Effect {
        let (mut last, mut effect) = (0, Effect::Rearranges);
        for application in &expansion.applications {
            if !matches!(application.inputs[..], [Term::Number(input)] if input == last) {
                return Effect::Computes;
            }
            (last, effect) =
                (application.outputs.start, effect.max(Effect::of_operator(&*application.op)));
        }
        if matches!(expansion.outputs[..], [Term::Number(output)] if output == last) {
            effect
        } else {
            Effect::Computes
        }
    }
}

impl Work {
    /// The same work, if it has no more than this effect, for a pass that relies on that.
    pub(crate) fn assuming(&self, most: Effect) -> Option<Work> {
        match self {
            Work::Operator(op) => (Effect::of_operator(&**op) <= most).then(|| self.clone()),
            Work::Deferred(deferred) => (deferred.effect <= most).then(|| {
                Work::Deferred(Arc::new(Deferred {
                    assumed: most.min(deferred.assumed),
                    ..(**deferred).clone()
                }))
            }),
            Work::Expect(_) | Work::ExpectSizes(_) => None,
        }
    }
}

/// When a node's work is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// On each call.
    Step,
    /// When the graph is bound, because its values follow from sizes. That is shape arithmetic.
    Known,
    /// Never. Only the sizes of its results are worked out, or those of its inputs checked.
    Sizes,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) layer: Arc<str>,
    pub(crate) work: Work,
    pub(crate) role: Role,
    /// Both lists are inline, because binding walks all nodes while none is in the cache.
    pub(crate) inputs: SmallVec<[Operand; 5]>,
    pub(crate) outputs: SmallVec<[ValueId; 2]>,
    /// As [`Layer::constant_error`](crate::Layer::constant_error).
    pub(crate) constant_error: f32,
    /// The nodes that were fused into it, in order. They run in its place at sizes that it refuses.
    pub(crate) parts: Option<Arc<[Node]>>,
    /// The position of `layer` among [`Graph::layers`](super::Graph::layers).
    pub(crate) layer_index: usize,
    /// Nodes that did the same on the same sizes when they were traced have the same number, and
    /// share what binding works out for them.
    pub(crate) class: usize,
}

impl Node {
    pub(crate) fn new(
        layer: &Arc<str>,
        work: Work,
        inputs: impl IntoIterator<Item = Operand>,
        outputs: impl IntoIterator<Item = ValueId>,
    ) -> Node {
        Node {
            layer: layer.clone(),
            work,
            role: Role::Step,
            inputs: inputs.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            constant_error: 0.0,
            parts: None,
            layer_index: 0,
            class: 0,
        }
    }

    pub(crate) fn operator(&self) -> Option<&Arc<dyn Operator>> {
        match &self.work {
            Work::Operator(op) => Some(op),
            _ => None,
        }
    }

    /// Its operator, if that is a `T`.
    pub(crate) fn op<T: Operator>(&self) -> Option<&T> {
        self.operator()?.downcast_ref()
    }

    /// The values whose elements it reads on each call.
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().filter(|_| self.role == Role::Step).filter_map(Operand::value)
    }
}
