//! A network as its file spells it out: layers, and the constants that they read.

mod folding;
mod parts;

use crate::constant::Constant;
use crate::{Result, Translation, Value};
use oxidnn_ops::{DataType, MemoryDesc, Tensor};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

/// The number of a named tensor. All the bodies of a network share one series of numbers.
pub type Slot = usize;

/// Computes a layer's outputs from values of any kind.
pub type Procedure =
    Arc<dyn Fn(Vec<Option<Value>>) -> oxidnn_ops::Result<Vec<Value>> + Send + Sync>;

/// One node of a file.
#[derive(Clone)]
pub struct Layer {
    /// The name in errors and profiles.
    pub name: Arc<str>,
    /// The name of its operator in the file.
    pub kind: &'static str,
    /// What it does.
    pub action: Action,
    /// `None` stands for an input that is left out.
    pub inputs: Vec<Option<Slot>>,
    /// What its bodies read of the bodies around it.
    pub captured: Vec<Slot>,
    /// `None` stands for an output that nothing reads.
    pub outputs: Vec<Option<Slot>>,
    /// Layers with the same number compute the same function, so one can reuse another's work.
    pub signature: Option<usize>,
    /// The relative error with which the file stores its constants, if that is more than `f32`'s.
    pub constant_error: f32,
    /// Its operators become nodes even where they read only constants, so that the passes see them.
    /// Quantised weights then stay quantised.
    pub is_lazy: bool,
    /// It gives its one input, and so takes a value of any kind.
    pub is_identity: bool,
    /// It gives the sizes of some axes of its one input. Which axes those are depends on the rank alone.
    pub gives_sizes: bool,
}

/// What a [`Layer`] does.
#[derive(Clone)]
pub enum Action {
    /// It applies operators.
    Apply(Translation),
    /// It runs on each call, outside any graph. So it may have state, or handle sequences.
    Run(Procedure),
    /// Its one input is a `bool`. It gives the outputs of the first body if that is true, and
    /// else those of the second.
    If(Box<[Body; 2]>),
    /// It runs a body again and again.
    Loop(Box<Loop>),
}

/// A body that runs again and again, with a state that passes from each round to the next.
///
/// | | First, with `counter_ranks` | Then | Last |
/// | --- | --- | --- | --- |
/// | The layer's inputs | The most rounds, and whether to start; either may be left out | The first state | Those that are `sliced` |
/// | The body's inputs | The round's number, and `true` | The state | One slice of each |
/// | The body's outputs | Whether to go on | The next state | One part of each that is `stacked` |
/// | The layer's outputs | | The last state | Those that are `stacked` |
#[derive(Clone, Debug)]
pub struct Loop {
    /// One round.
    pub body: Body,
    /// If a count and a condition end it: the ranks in which the body takes the round's number and
    /// `true`. If not, it runs once for each slice.
    pub counter_ranks: Option<[usize; 2]>,
    /// How the inputs are cut.
    pub sliced: Vec<Sequence>,
    /// How the outputs are joined. Each has a part like those of the body, if the file declares one,
    /// for when no round runs.
    pub stacked: Vec<(Sequence, Option<MemoryDesc>)>,
}

/// How the rounds of a [`Loop`] lie in a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequence {
    /// The axis that has an index for each round. A negative one counts from the end.
    pub axis: isize,
    /// The first round has the last index.
    pub is_reversed: bool,
}

/// Layers in an order in which they can run: a whole network, a branch, or the body of a loop.
#[derive(Clone, Debug)]
pub struct Body {
    pub(crate) inputs: Vec<Slot>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) outputs: Vec<Slot>,
    /// Tells it from the network's other bodies.
    pub(crate) id: usize,
    /// For each slot that it defines, the position of the last layer that reads it.
    last_reads: HashMap<Slot, usize>,
}

impl Body {
    /// Layers that compute `outputs` from `inputs`, constants, and slots of the bodies around.
    pub fn new(inputs: Vec<Slot>, layers: Vec<Layer>, outputs: Vec<Slot>) -> Body {
        Body { inputs, layers, outputs, id: 0, last_reads: HashMap::new() }
    }

    /// Whether it defines the slot, and nothing from `position` on needs that.
    pub(crate) fn is_done_with(&self, slot: Slot, position: usize) -> bool {
        self.last_reads.get(&slot).is_some_and(|&last| last < position)
    }

    pub(crate) fn defines(&self, slot: Slot) -> bool {
        self.last_reads.contains_key(&slot)
    }

    /// Numbers it and the bodies within it, and finds their last reads.
    fn finish(&mut self, next_id: &mut usize) {
        (self.id, *next_id) = (*next_id, *next_id + 1);
        self.last_reads = self.inputs.iter().map(|&slot| (slot, 0)).collect();
        for (position, layer) in self.layers.iter_mut().enumerate() {
            layer.bodies_mut().iter_mut().for_each(|body| body.finish(next_id));
            for slot in layer.reads() {
                self.last_reads.entry(slot).and_modify(|last| *last = position);
            }
            self.last_reads.extend(layer.outputs.iter().flatten().map(|&slot| (slot, position)));
        }
        for &slot in &self.outputs {
            self.last_reads.entry(slot).and_modify(|last| *last = usize::MAX);
        }
    }
}

impl Layer {
    /// A layer that captures nothing, and that is like no other.
    pub fn new(
        name: impl Into<Arc<str>>,
        kind: &'static str,
        action: Action,
        inputs: Vec<Option<Slot>>,
        outputs: Vec<Option<Slot>>,
    ) -> Layer {
        Layer {
            name: name.into(),
            kind,
            action,
            inputs,
            captured: Vec::new(),
            outputs,
            signature: None,
            constant_error: 0.0,
            is_lazy: false,
            is_identity: false,
            gives_sizes: false,
        }
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().flatten().chain(&self.captured).copied()
    }

    fn bodies_mut(&mut self) -> &mut [Body] {
        match &mut self.action {
            Action::Apply(_) | Action::Run(_) => &mut [],
            Action::If(branches) => &mut branches[..],
            Action::Loop(repeated) => std::slice::from_mut(&mut repeated.body),
        }
    }
}

/// A file's layers, with the constants that they read.
#[derive(Debug)]
pub struct Network {
    pub(crate) body: Body,
    /// By slot.
    pub(crate) constants: Vec<Option<Constant>>,
    /// The constants that a call may replace.
    pub(crate) defaults: Vec<Slot>,
    /// If there are any: the layers and the constants as they were before folding.
    unfolded: Option<(Body, Vec<Option<Constant>>)>,
}

impl Network {
    /// `constants` has an entry for each slot. The layers that read only constants run now, and
    /// leave constants. A call may replace those that are `defaults`.
    pub fn new(
        mut constants: Vec<Option<Tensor>>,
        mut body: Body,
        defaults: Vec<Slot>,
    ) -> Result<Network> {
        let unfolded = (!defaults.is_empty()).then(|| (body.clone(), constants.clone()));
        let reads = folding::fold(&mut body, &mut constants)?;
        body.finish(&mut 0);
        let constant = |tensor, reads| {
            if reads == 1 { Constant::private(tensor) } else { Constant::new(tensor) }
        };
        let constants = constants.into_iter().zip(reads);
        let constants =
            constants.map(|(own, reads)| own.map(|own| constant(own, reads)).transpose());
        let constants: Vec<_> = constants.collect::<Result<_, _>>()?;
        // It holds no second handle to weights, so that packing still frees them.
        let unfolded = unfolded.map(|(body, originals)| {
            let shared = |(original, kept): (Option<Tensor>, &Option<Constant>)| {
                original.map(|own| kept.clone().map_or_else(|| Constant::new(own), Ok)).transpose()
            };
            originals
                .into_iter()
                .zip(&constants)
                .map(shared)
                .collect::<Result<_, _>>()
                .map(|all| (body, all))
        });
        Ok(Network { body, constants, defaults, unfolded: unfolded.transpose()? })
    }

    /// How many floats and bytes the constants hold.
    pub fn parameter_count(&self) -> usize {
        let descs = self.constants.iter().flatten().map(Constant::desc);
        let weights = descs.filter(|desc| {
            desc.data_type().is_float() || matches!(desc.data_type(), DataType::U8 | DataType::I8)
        });
        weights.map(|desc| desc.element_count()).fold(0, usize::saturating_add)
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?} -> {:?}", self.name, self.inputs, self.outputs)
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Apply(_) => f.write_str("Apply"),
            Action::Run(_) => f.write_str("Run"),
            Action::If(branches) => branches.fmt(f),
            Action::Loop(repeated) => repeated.fmt(f),
        }
    }
}
