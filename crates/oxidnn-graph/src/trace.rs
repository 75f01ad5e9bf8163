//! Turning layers into a graph, by running them on placeholders.

use crate::constant::Constant;
use crate::expansion::{Argument, Expansion, Outcome, Term};
use crate::graph::{
    Deferred, Effect, Graph, Node, Operand, Role, Signature, SizeList, ValueId, Work,
};
use crate::network::{Action, Body, Layer, Network, Slot};
use crate::{Error, Result, Translation};
use oxidnn_ops::{DataType, Device, MemoryDesc, Tensor, compute};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// Shapes, indices and flags have no more values than this.
pub(crate) const MAX_KNOWN_ELEMENTS: usize = 64;

/// The tensors of a call that exist so far.
pub(crate) type Tensors = HashMap<Slot, Tensor>;

/// What a graph takes, and what it assumes of that.
pub(crate) struct Input {
    pub(crate) slot: Slot,
    pub(crate) value: ValueId,
    /// Its sizes may differ from the example's.
    pub(crate) is_open: bool,
    /// Shape arithmetic reads it, so each of its values has a binding of its own.
    pub(crate) is_known: bool,
}

/// The graph of a run of layers.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<Input>,
    /// Where the graph's outputs go.
    pub(crate) outputs: Vec<Slot>,
    /// The position of the first layer that is not part of it.
    pub(crate) end: usize,
}

/// What is known of a value while it is traced.
#[derive(Default)]
struct Facts {
    is_open: bool,
    /// Its values on this call, if binding will work them out.
    known: Option<Arc<Tensor>>,
    /// Where those come from, if they are only sizes and constants.
    size_list: Option<SizeList>,
    /// Its position among the inputs, if it is one.
    input: Option<usize>,
}

impl Facts {
    fn open(known: Option<Arc<Tensor>>) -> Facts {
        Facts { is_open: true, known, ..Facts::default() }
    }
}

pub(crate) struct Tracer<'a> {
    device: &'a Device,
    tensors: &'a Tensors,
    trace: Trace,
    /// By value.
    facts: Vec<Facts>,
    operands: HashMap<Slot, Operand>,
}

/// What a [`Tracer`] needs to follow a network's layers.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) network: &'a Network,
    /// The inputs whose sizes never change.
    pub(crate) fixed: &'a BTreeSet<Slot>,
    /// Whether a branch whose condition may change becomes part of the graph.
    pub(crate) takes_branches: bool,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(device: &'a Device, tensors: &'a Tensors) -> Self {
        let (trace, facts, operands) = Default::default();
        Tracer { device, tensors, trace, facts, operands }
    }

    /// The graph of a function of the first slots, for exactly their dimensions. It ends at 0 if
    /// the function needs their values, and at 1 otherwise.
    pub(crate) fn function(
        mut self,
        function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Trace> {
        let inputs =
            Vec::from_iter((0..self.tensors.len()).map(|slot| Some(self.input(slot, false))));
        let outcome = Expansion::record(self.device, &self.arguments(&inputs, false), |inputs| {
            function(&Vec::from_iter(inputs.iter().flatten().map(|&input| input.clone())))
        })?;
        if let Outcome::Expanded(expansion) = outcome {
            let outputs = self.splice(None, &inputs, &[], expansion)?;
            self.trace.graph.set_outputs(outputs);
            self.trace.end = 1;
        }
        Ok(self.trace)
    }

    /// The graph of the layers from `start` on, up to one that needs values.
    pub(crate) fn segment(mut self, scope: Scope<'_>, body: &Body, start: usize) -> Result<Trace> {
        let end = start + self.layers(scope, &body.layers[start..])?;
        let defined =
            body.layers[start..end].iter().flat_map(|layer| layer.outputs.iter().flatten());
        let outputs =
            Vec::from_iter(defined.copied().filter(|&slot| !body.is_done_with(slot, end)));
        let operands = outputs.iter().map(|slot| self.operands[slot].clone()).collect();
        self.trace.graph.set_outputs(operands);
        Ok(Trace { outputs, end, ..self.trace })
    }

    /// Gives how many of the layers could be added.
    fn layers(&mut self, scope: Scope<'_>, layers: &[Layer]) -> Result<usize> {
        for (count, layer) in layers.iter().enumerate() {
            if matches!(layer.action, Action::Run(_))
                || !self.are_tensors(scope, layer.inputs.iter().flatten())
            {
                return Ok(count);
            }
            let inputs = layer.inputs.iter().map(|slot| slot.map(|slot| self.operand(scope, slot)));
            let inputs = Vec::from_iter(inputs);
            let outputs = match &layer.action {
                Action::Apply(translation) => {
                    self.apply(layer, translation, &inputs).map_err(Error::in_layer(&layer.name))?
                }
                Action::If(branches) => self.branch(scope, layer, branches, &inputs)?,
                Action::Loop(_) | Action::Run(_) => None,
            };
            let Some(outputs) = outputs else { return Ok(count) };
            let named = layer.outputs.iter().zip(outputs);
            self.operands.extend(named.filter_map(|(&slot, output)| Some((slot?, output))));
        }
        Ok(layers.len())
    }

    fn are_tensors<'s>(&self, scope: Scope<'_>, mut slots: impl Iterator<Item = &'s Slot>) -> bool {
        slots.all(|slot| {
            scope.network.constants[*slot].is_some()
                || self.operands.contains_key(slot)
                || self.tensors.contains_key(slot)
        })
    }

    fn operand(&mut self, scope: Scope<'_>, slot: Slot) -> Operand {
        match (&scope.network.constants[slot], self.operands.get(&slot)) {
            (Some(constant), _) => Operand::Constant(constant.clone()),
            (None, Some(operand)) => operand.clone(),
            (None, None) => self.input(slot, !scope.fixed.contains(&slot)),
        }
    }

    fn input(&mut self, slot: Slot, is_open: bool) -> Operand {
        let facts = Facts { is_open, input: Some(self.trace.inputs.len()), ..Facts::default() };
        let value = self.add_value(self.tensors[&slot].desc(), facts);
        self.trace.inputs.push(Input { slot, value, is_open, is_known: false });
        self.operands.insert(slot, Operand::Value(value));
        Operand::Value(value)
    }

    fn add_value(&mut self, desc: &MemoryDesc, facts: Facts) -> ValueId {
        self.facts.push(facts);
        self.trace.graph.add_value(desc)
    }

    fn is_known(&self, value: ValueId) -> bool {
        self.facts[value].known.is_some()
    }

    /// Known values are placeholders too, unless `with_known` is set.
    fn arguments(&self, inputs: &[Option<Operand>], with_known: bool) -> Vec<Argument<'_>> {
        let argument = |input: &Option<Operand>| match input {
            None => Argument::Absent,
            Some(Operand::Constant(constant)) => {
                Argument::Tensor(constant.stored().expect("only passes derive constants"))
            }
            Some(Operand::Value(value)) => match &self.facts[*value] {
                Facts { known: Some(known), .. } if with_known => Argument::Tensor(known.clone()),
                &Facts { is_open, .. } => {
                    Argument::Placeholder { desc: self.trace.graph.example(*value), is_open }
                }
            },
        };
        inputs.iter().map(argument).collect()
    }

    /// Adds a layer as operators if they serve all sizes, and else as a deferred function. Gives
    /// `None` if it needs values that only running the graph can give.
    fn apply(
        &mut self,
        layer: &Layer,
        translation: &Translation,
        inputs: &[Option<Operand>],
    ) -> oxidnn_ops::Result<Option<Vec<Operand>>> {
        let values = || inputs.iter().flatten().filter_map(Operand::value);
        let mut is_deferred = values().next().is_some() && values().all(|own| self.is_known(own));
        loop {
            let mut arguments = self.arguments(inputs, is_deferred);
            if layer.is_lazy && !is_deferred {
                for (argument, input) in arguments.iter_mut().zip(inputs) {
                    if let Some(Operand::Constant(constant)) = input {
                        *argument = Argument::Placeholder { desc: constant.desc(), is_open: false };
                    }
                }
            }
            let outcome = Expansion::record(self.device, &arguments, &**translation)?;
            let given = Vec::from_iter(arguments.into_iter().map(|argument| match argument {
                Argument::Tensor(tensor) => Some(tensor),
                _ => None,
            }));
            match outcome {
                Outcome::Expanded(expansion) if is_deferred => {
                    return Ok(Some(self.defer(layer, translation, inputs, &expansion)));
                }
                Outcome::Expanded(expansion) if expansion.depends_on_sizes => {}
                Outcome::Expanded(expansion) => {
                    return self.splice(Some(layer), inputs, &given, expansion).map(Some);
                }
                Outcome::NeedsValues(read) => {
                    let read = inputs.iter().enumerate().filter(|&(at, _)| read.contains(at));
                    if !self.make_known(read.filter_map(|(_, input)| input.as_ref()?.value()))? {
                        return Ok(None);
                    }
                }
            }
            is_deferred = true;
        }
    }

    /// Adds the operators of an expansion. `given` has the tensors that stood for constant inputs.
    fn splice(
        &mut self,
        layer: Option<&Layer>,
        inputs: &[Option<Operand>],
        given: &[Option<Arc<Tensor>>],
        expansion: Expansion,
    ) -> oxidnn_ops::Result<Vec<Operand>> {
        // The graph must use the network's own constant, so that packing it frees the original.
        let identity = |tensor: &Tensor| (tensor.version(), tensor.desc().clone());
        let originals = given
            .iter()
            .zip(inputs)
            .filter_map(|(own, input)| Some((identity(own.as_deref()?), input.as_ref()?)));
        let originals: HashMap<_, _> = originals.collect();
        let mut numbered = inputs.to_vec();
        let operand = |numbered: &[Option<Operand>], term: &Term| match term {
            Term::Number(number) => Ok(numbered[*number].clone().expect("it is a placeholder")),
            Term::Tensor(tensor) => match originals.get(&identity(tensor)) {
                Some(&original) => Ok(original.clone()),
                None => Constant::new((**tensor).clone()).map(Operand::Constant),
            },
        };
        for application in &expansion.applications {
            let inputs = application.inputs.iter().map(|term| operand(&numbered, term));
            let inputs: Vec<Operand> = inputs.collect::<oxidnn_ops::Result<_>>()?;
            let is_open =
                inputs.iter().filter_map(Operand::value).any(|own| self.facts[own].is_open);
            let results = application.outputs.clone().filter_map(|number| expansion.result(number));
            let outputs = Vec::from_iter(
                results.map(|desc| self.add_value(desc, Facts { is_open, ..Facts::default() })),
            );
            numbered.extend(outputs.iter().map(|&value| Some(Operand::Value(value))));
            let position = self.trace.graph.nodes.len();
            let name = layer.map_or_else(|| format!("#{position}").into(), |own| own.name.clone());
            let node = Node::new(&name, Work::Operator(application.op.clone()), inputs, outputs);
            let constant_error = layer.map_or(0.0, |layer| layer.constant_error);
            // A check of fixed sizes has been made once and for all.
            if is_open || !node.outputs.is_empty() {
                self.trace.graph.push(Node { constant_error, ..node });
            }
        }
        expansion.outputs.iter().map(|term| operand(&numbered, term)).collect()
    }

    fn defer(
        &mut self,
        layer: &Layer,
        translation: &Translation,
        inputs: &[Option<Operand>],
        expansion: &Expansion,
    ) -> Vec<Operand> {
        let role = if expansion.has_only_known_outputs() { Role::Known } else { Role::Step };
        let mut outputs = Vec::new();
        for term in &expansion.outputs {
            let (desc, known) = match term {
                Term::Tensor(tensor) => {
                    (tensor.desc(), (role == Role::Known).then(|| tensor.clone()))
                }
                &Term::Number(number) => {
                    let input = || inputs[number].as_ref().expect("it is a placeholder");
                    (
                        expansion.result(number).unwrap_or_else(|| self.trace.graph.desc(input())),
                        None,
                    )
                }
            };
            outputs.push(self.add_value(&desc.clone(), Facts::open(known)));
        }
        let list = (role == Role::Known).then(|| self.size_list(layer, translation, inputs));
        let (deferred, inputs) = if let Some(list) = list.flatten() {
            let (own, sources) = list.for_node();
            self.facts[outputs[0]].size_list = Some(list);
            (
                Deferred::listing(sources.len(), own),
                Vec::from_iter(sources.into_iter().map(Operand::Value)),
            )
        } else {
            let deferred = Deferred {
                is_given: inputs.iter().map(Option::is_some).collect(),
                signature: layer.signature.map(Signature::Layer),
                effect: Effect::of(expansion),
                views: (0..outputs.len()).map(|output| expansion.view(output).cloned()).collect(),
                ..Deferred::new(0, translation.clone())
            };
            (deferred, inputs.iter().flatten().cloned().collect())
        };
        let node = Node::new(&layer.name, Work::Deferred(deferred.into()), inputs, outputs.clone());
        self.trace.graph.push(Node { role, ..node });
        outputs.into_iter().map(Operand::Value).collect()
    }

    /// The only output of a layer of shape arithmetic, if it just picks and joins sizes.
    fn size_list(
        &self,
        layer: &Layer,
        translation: &Translation,
        inputs: &[Option<Operand>],
    ) -> Option<SizeList> {
        if let (true, &[Some(Operand::Value(value))]) = (layer.gives_sizes, inputs) {
            return SizeList::of_shape(
                self.device,
                translation,
                value,
                self.trace.graph.example(value),
            );
        }
        // A list is as long at all sizes. Any other value may not be.
        let list = |input: &Option<Operand>| match input {
            Some(Operand::Value(value)) => self.facts[*value].size_list.as_ref().map(Some),
            _ => Some(None),
        };
        let lists = inputs.iter().map(list).collect::<Option<Vec<_>>>()?;
        SizeList::of_moves(self.device, translation, &self.arguments(inputs, false), &lists)
    }

    /// Adds the branch that this call takes, if the condition follows from sizes and flags and the
    /// whole branch can be traced.
    fn branch(
        &mut self,
        scope: Scope<'_>,
        layer: &Layer,
        branches: &[Body; 2],
        inputs: &[Option<Operand>],
    ) -> Result<Option<Vec<Operand>>> {
        let Some(Some(condition)) = inputs.first() else { return Ok(None) };
        if let Some(value) = condition.value()
            && !(scope.takes_branches
                && self.make_known([value]).map_err(Error::in_layer(&layer.name))?)
        {
            return Ok(None);
        }
        let Argument::Tensor(flag) = &self.arguments(&inputs[..1], true)[0] else {
            return Ok(None);
        };
        let holds = flag.item::<bool>().map_err(Error::in_layer(&layer.name))?;

        let (before, body) = (self.trace.graph.nodes.len(), &branches[usize::from(!holds)]);
        if condition.value().is_some() {
            let node = Node::new(&layer.name, Work::Expect(holds), vec![condition.clone()], vec![]);
            self.trace.graph.push(Node { role: Role::Known, ..node });
        }
        if self.layers(scope, &body.layers)? < body.layers.len()
            || !self.are_tensors(scope, body.outputs.iter())
        {
            self.trace.graph.nodes.truncate(before);
            return Ok(None);
        }
        Ok(Some(body.outputs.iter().map(|&slot| self.operand(scope, slot)).collect()))
    }

    /// Moves the computing of these values into binding, if they and all that they come from are
    /// small, and if the inputs among those are integers or flags.
    fn make_known(
        &mut self,
        values: impl IntoIterator<Item = ValueId>,
    ) -> oxidnn_ops::Result<bool> {
        let (mut pending, mut inputs) = (Vec::from_iter(values), Vec::new());
        let mut positions = BTreeSet::new();
        while let Some(value) = pending.pop() {
            let (graph, facts) = (&self.trace.graph, &self.facts[value]);
            let desc = graph.example(value);
            match graph.position(value) {
                _ if facts.known.is_some() => {}
                _ if desc.element_count() > MAX_KNOWN_ELEMENTS => return Ok(false),
                None if is_integer(desc.data_type()) => inputs.extend(facts.input),
                None => return Ok(false),
                Some(position) if positions.insert(position) => {
                    pending.extend(graph.nodes[position].reads());
                }
                Some(_) => {}
            }
        }
        for input in inputs {
            let input = &mut self.trace.inputs[input];
            input.is_known = true;
            let known = self.tensors[&input.slot].to(self.device.host())?;
            self.facts[input.value] = Facts::open(Some(known.into()));
        }
        positions.into_iter().try_for_each(|position| self.evaluate(position))?;
        Ok(true)
    }

    /// Makes a step of known inputs part of the shape arithmetic.
    fn evaluate(&mut self, position: usize) -> oxidnn_ops::Result<()> {
        let node = &self.trace.graph.nodes[position];
        let deferred = match node.work.clone() {
            Work::Deferred(deferred) => deferred,
            Work::Operator(op) => Arc::new(Deferred::new(
                node.inputs.len(),
                Arc::new(move |inputs| {
                    compute(&*op, &Vec::from_iter(inputs.iter().flatten().copied()), &mut [])
                }),
            )),
            Work::Expect(_) | Work::ExpectSizes(_) => unreachable!("it gives no value"),
        };
        let mut given = node.inputs.iter().cloned();
        let inputs = deferred.is_given.iter().map(|&is_given| is_given.then(|| given.next())?);
        let arguments = self.arguments(&Vec::from_iter(inputs), true);
        let tensors = arguments.iter().map(|argument| match argument {
            Argument::Tensor(tensor) => Some(&**tensor),
            _ => None,
        });
        let outputs = (deferred.translation)(&Vec::from_iter(tensors))?;

        let node = &mut self.trace.graph.nodes[position];
        (node.work, node.role) = (Work::Deferred(deferred), Role::Known);
        for (&value, output) in node.outputs.iter().zip(outputs) {
            self.facts[value] = Facts::open(Some(output.into()));
        }
        Ok(())
    }
}

fn is_integer(data_type: DataType) -> bool {
    matches!(data_type, DataType::I64 | DataType::I32 | DataType::Bool)
}
