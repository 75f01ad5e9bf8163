//! Walking a graph with one set of sizes.

use super::lower::{Context, Input, Lowering};
use super::memo::{Descs, Memo};
use super::{Binding, Home, Owners, Place, PlaceRef};
use crate::expansion::{Argument, Expansion, Term};
use crate::graph::{Deferred, Graph, Node, Operand, Role, ValueId, Work};
use crate::{Error, Result};
use oxidnn_ops::{Device, MemoryDesc, Operator, Tensor};
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// What a value is at these sizes.
#[derive(Clone, Copy)]
enum Bound<'a> {
    /// Nothing reads its elements.
    Sizes(&'a MemoryDesc),
    Known(&'a Arc<Tensor>),
    Placed(PlaceRef<'a>),
}

/// The values that are bound so far. Most of a graph's numbers were lost to fusion.
struct Values<'a> {
    positions: Vec<u32>,
    bound: Vec<Bound<'a>>,
}

impl<'a> Values<'a> {
    fn get(&self, value: ValueId) -> Bound<'a> {
        self.bound[self.positions[value] as usize]
    }

    fn set(&mut self, value: ValueId, bound: Bound<'a>) {
        self.positions[value] = self.bound.len() as u32;
        self.bound.push(bound);
    }

    fn input(&self, operand: &'a Operand) -> Input<'a> {
        match operand {
            Operand::Value(value) => match self.get(*value) {
                Bound::Known(tensor) => Input::Known(tensor),
                Bound::Placed(place) => Input::Placed(place),
                Bound::Sizes(_) => unreachable!("what a step reads comes from a step"),
            },
            Operand::Constant(constant) => Input::Constant(constant),
        }
    }

    fn desc(&self, operand: &'a Operand) -> &'a MemoryDesc {
        match operand {
            Operand::Value(value) => match self.get(*value) {
                Bound::Sizes(desc) | Bound::Placed(Place { desc, .. }) => desc,
                Bound::Known(tensor) => tensor.desc(),
            },
            Operand::Constant(constant) => constant.desc(),
        }
    }
}

pub(crate) struct Binder<'a> {
    graph: &'a Graph,
    device: &'a Device,
    values: Values<'a>,
    lowering: Lowering<'a>,
}

impl<'a> Binder<'a> {
    /// Known values are computed on `device`, which is the host. Weights are packed on `packer`.
    pub(crate) fn new(
        graph: &'a Graph,
        memo: &'a mut Memo,
        owners: &'a Owners,
        device: &'a Device,
        packer: &'a Device,
    ) -> Self {
        memo.begin_binding();
        let (positions, count) = (vec![0; graph.value_count()], graph.nodes.len());
        let values = Values { positions, bound: Vec::with_capacity(count + count / 4) };
        Binder { graph, device, values, lowering: Lowering::new(packer, memo, owners, count) }
    }

    /// Says that a value is the input with this index, which lies as `desc`.
    pub(crate) fn set_input(&mut self, value: ValueId, index: usize, desc: &'a MemoryDesc) {
        self.values.set(value, Bound::Placed(Place { home: Home::Input(index), offset: 0, desc }));
    }

    /// Lets the input with this index be appended to where it lies, up to a length.
    pub(crate) fn allow_growth(&mut self, index: usize, limit: usize) {
        self.lowering.allow_growth(index, limit);
    }

    pub(crate) fn set_known(&mut self, value: ValueId, tensor: Tensor) {
        self.values.set(value, Bound::Known(self.lowering.owners.tensors.alloc(Arc::new(tensor))));
    }

    /// Gives `None` if these sizes break what the graph assumes. If `is_last`, outputs that steps
    /// write are row-major.
    pub(crate) fn bind(mut self, is_last: bool) -> Result<Option<Binding>> {
        for node in &self.graph.nodes {
            let holds = match &node.work {
                Work::Operator(_) if node.role == Role::Step => {
                    self.add_operator(node, node.class, 0)?;
                    continue;
                }
                Work::Operator(op) => self.infer(node, &**op).map(|()| true),
                Work::Deferred(deferred) => self.add_deferred(node, deferred),
                &Work::Expect(wanted) => Ok(match self.values.input(&node.inputs[0]) {
                    Input::Known(flag) => flag.item() == Ok(wanted),
                    _ => false,
                }),
                Work::ExpectSizes(rule) => Ok(rule(
                    &node.inputs.iter().map(|own| self.values.desc(own)).collect::<Descs<'_>>(),
                )),
            };
            if !holds.map_err(Error::in_layer(&node.layer))? {
                return Ok(None);
            }
        }
        let context = Context { layer: self.graph.layers.len() - 1, class: self.graph.class_count };
        let outputs = self.graph.outputs.iter().map(|output| self.values.input(output));
        Ok(Some(self.lowering.finish(context, outputs, is_last)?))
    }

    fn infer(&mut self, node: &'a Node, op: &dyn Operator) -> oxidnn_ops::Result<()> {
        let inputs = Vec::from_iter(node.inputs.iter().map(|input| self.values.desc(input).any()));
        for (&value, desc) in node.outputs.iter().zip(op.infer(&inputs)?) {
            self.values.set(value, Bound::Sizes(self.lowering.hold(desc)));
        }
        Ok(())
    }

    /// `hidden_reads` are those of its output that fusion has removed from the graph.
    fn add_operator(&mut self, node: &'a Node, class: usize, hidden_reads: usize) -> Result<()> {
        let op = node.operator().expect("only operators are fused");
        let context = Context { layer: node.layer_index, class };
        let mut inputs = SmallVec::<[_; 8]>::new();
        node.inputs.iter().for_each(|own| inputs.push(self.values.input(own)));
        let candidate = self.lowering.choose(context, op, &inputs);
        if let (Err(_), Some([earlier @ .., last])) = (&candidate, node.parts.as_deref()) {
            earlier.iter().try_for_each(|part| self.add_operator(part, class, 1))?;
            return self.add_operator(last, class, hidden_reads);
        }
        let places = candidate.and_then(|candidate| self.lowering.add(candidate, &inputs));
        for (&value, place) in
            node.outputs.iter().zip(places.map_err(Error::in_layer(&node.layer))?)
        {
            self.lowering.expect_reads(place, self.graph.readers(value) + hidden_reads);
            self.values.set(value, Bound::Placed(place));
        }
        Ok(())
    }

    /// Gives whether the function does what the graph assumes.
    fn add_deferred(&mut self, node: &'a Node, deferred: &Deferred) -> oxidnn_ops::Result<bool> {
        let mut given = node.inputs.iter();
        let inputs = deferred.is_given.iter().map(|&is_given| is_given.then(|| given.next())?);
        let inputs: SmallVec<[Option<&Operand>; 8]> = inputs.collect();
        let Some(expansion) = self.expand(node, deferred, &inputs)? else { return Ok(false) };
        let expansion: &'a Expansion = self.lowering.owners.expansions.alloc(expansion);

        let desc = |term| term_desc(term, expansion, &inputs, &self.values);
        let is_like_example = |(&value, term)| {
            let (own, example) = (desc(term), self.graph.example(value));
            (own.rank(), own.data_type()) == (example.rank(), example.data_type())
        };
        let holds = expansion.outputs.len() == node.outputs.len()
            && node.outputs.iter().zip(&expansion.outputs).all(is_like_example)
            && (node.role != Role::Known || expansion.has_only_known_outputs())
            && deferred.is_as_assumed(expansion);
        if holds && node.role == Role::Step {
            self.add_expansion(node, &inputs, expansion)?;
        } else if holds {
            for (&value, term) in node.outputs.iter().zip(&expansion.outputs) {
                let bound = match term {
                    Term::Tensor(tensor) => Bound::Known(tensor),
                    _ => Bound::Sizes(term_desc(term, expansion, &inputs, &self.values)),
                };
                self.values.set(value, bound);
            }
        }
        Ok(holds)
    }

    /// Gives `None` if the function now needs values that are not known.
    fn expand(
        &mut self,
        node: &'a Node,
        deferred: &Deferred,
        inputs: &[Option<&'a Operand>],
    ) -> oxidnn_ops::Result<Option<Arc<Expansion>>> {
        let argument = |input: &Option<&'a Operand>| match *input {
            Some(operand @ &Operand::Value(value)) => match self.values.get(value) {
                Bound::Known(tensor) => Argument::Tensor(tensor.clone()),
                _ => Argument::Placeholder { desc: self.values.desc(operand), is_open: false },
            },
            _ => Argument::Absent,
        };
        let arguments: SmallVec<[_; 8]> = inputs.iter().map(argument).collect();
        let varying = arguments.iter().filter(|own| !matches!(own, Argument::Absent));
        let device = self.device;
        self.lowering.memo.expansion(node.class, &varying.collect::<SmallVec<[_; 8]>>(), || {
            let with_constant =
                |input: &Option<&'a Operand>| match input.and_then(Operand::constant) {
                    Some(constant) => constant.evaluate(device).map(Argument::Tensor),
                    None => Ok(argument(input)),
                };
            let arguments = inputs.iter().map(with_constant);
            let arguments = arguments.collect::<oxidnn_ops::Result<SmallVec<[_; 8]>>>()?;
            Ok(Expansion::record(device, &arguments, &*deferred.translation)?.expansion())
        })
    }

    fn add_expansion(
        &mut self,
        node: &'a Node,
        inputs: &[Option<&'a Operand>],
        expansion: &'a Expansion,
    ) -> oxidnn_ops::Result<()> {
        let steps = expansion.applications.iter().filter(|own| !own.outputs.is_empty());
        let mut reads: SmallVec<[usize; 8]> = smallvec![0; expansion.len()];
        let inner = steps.clone().flat_map(|step| &step.inputs).map(|term| (term, 1));
        let outer = node.outputs.iter().map(|&value| self.graph.readers(value));
        for (term, count) in inner.chain(expansion.outputs.iter().zip(outer)) {
            if let Term::Number(number) = *term {
                reads[number] += count;
            }
        }

        // The graph counted one read of each input, and the expansion may make any number.
        let mut places: SmallVec<[Option<PlaceRef<'a>>; 8]> =
            SmallVec::with_capacity(expansion.len());
        for (input, &count) in inputs.iter().zip(&reads) {
            places.push(match input.map(|input| self.values.input(input)) {
                Some(Input::Placed(place)) => {
                    self.lowering.expect_reads(place, count);
                    self.lowering.consume(place);
                    if count > 1 {
                        self.lowering.forbid_growth(place);
                    }
                    Some(place)
                }
                _ => None,
            });
        }
        let context = Context { layer: node.layer_index, class: node.class };
        self.lowering.memo.expect_steps(node.class, expansion.applications.len());
        for step in steps {
            let inputs = step.inputs.iter().map(|term| match term {
                Term::Number(number) => Input::Placed(places[*number].expect("it is placed")),
                Term::Tensor(tensor) => Input::Known(tensor),
            });
            let inputs: SmallVec<[_; 8]> = inputs.collect();
            let candidate = self.lowering.choose(context, &step.op, &inputs)?;
            let outputs = self.lowering.add(candidate, &inputs)?;
            for (place, &count) in outputs.into_iter().zip(&reads[step.outputs.clone()]) {
                self.lowering.expect_reads(place, count);
                places.push(Some(place));
            }
        }
        for (&value, term) in node.outputs.iter().zip(&expansion.outputs) {
            let bound = match term {
                Term::Number(number) => Bound::Placed(places[*number].expect("it is placed")),
                Term::Tensor(tensor) => Bound::Known(tensor),
            };
            self.values.set(value, bound);
        }
        Ok(())
    }
}

fn term_desc<'a>(
    term: &'a Term,
    expansion: &'a Expansion,
    inputs: &[Option<&'a Operand>],
    values: &Values<'a>,
) -> &'a MemoryDesc {
    match term {
        Term::Tensor(tensor) => tensor.desc(),
        &Term::Number(number) => expansion
            .result(number)
            .unwrap_or_else(|| values.desc(inputs[number].expect("it is a placeholder"))),
    }
}
