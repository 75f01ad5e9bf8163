//! A flat graph of operators, which serves inputs of any sizes.
//!
//! Its types and ranks are fixed. Its dimensions are those of the call that traced it, and so only
//! an example: a pass may use them to judge what is worth doing, but its result must hold at all
//! sizes.

mod assumptions;
mod finish;
mod node;
mod repeats;
mod size_list;

pub(crate) use node::{Deferred, Effect, Node, Operand, Role, Signature, ValueId, Work};
pub(crate) use size_list::SizeList;

use crate::constant::Constant;
use oxidnn_ops::{DataType, MemoryDesc, Operator};
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

struct ValueInfo {
    /// Its layout is `any`.
    desc: MemoryDesc,
    /// The position of its node, unless it is an input.
    producer: Option<usize>,
}

/// Nodes in an order in which they can run.
#[derive(Default)]
pub(crate) struct Graph {
    values: Vec<ValueInfo>,
    /// By value: how many inputs of steps, and outputs of the graph, it is. Binding reads only this of most values.
    readers: Vec<usize>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Operand>,
    /// The names of the nodes' layers. A step has an index, which is cheaper to copy than a name.
    /// The last is for the steps that convert outputs.
    pub(crate) layers: Vec<Arc<str>>,
    /// One more than the greatest [`Node::class`].
    pub(crate) class_count: usize,
}

impl Graph {
    pub(crate) fn value_count(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn readers(&self, value: ValueId) -> usize {
        self.readers[value]
    }

    /// The type, and the dimensions when the graph was traced.
    pub(crate) fn example(&self, value: ValueId) -> &MemoryDesc {
        &self.values[value].desc
    }

    /// The same for a constant too.
    pub(crate) fn desc<'a>(&'a self, operand: &'a Operand) -> &'a MemoryDesc {
        match operand {
            Operand::Value(value) => self.example(*value),
            Operand::Constant(constant) => constant.desc(),
        }
    }

    /// The position of the node that gives a value, unless that is an input.
    pub(crate) fn position(&self, value: ValueId) -> Option<usize> {
        self.values[value].producer
    }

    /// The step whose first output this is.
    pub(crate) fn producer(&self, operand: &Operand) -> Option<&Node> {
        let value = operand.value()?;
        let node = &self.nodes[self.position(value)?];
        (node.role == Role::Step && node.outputs[0] == value).then_some(node)
    }

    /// The step that gives only this, if nothing else reads it.
    pub(crate) fn private_producer(&self, operand: &Operand) -> Option<&Node> {
        self.producer(operand)
            .filter(|node| node.outputs.len() == 1 && self.readers(node.outputs[0]) == 1)
    }

    pub(crate) fn add_value(&mut self, desc: &MemoryDesc) -> ValueId {
        self.values.push(ValueInfo { desc: desc.any(), producer: None });
        self.readers.push(0);
        self.values.len() - 1
    }

    pub(crate) fn push(&mut self, node: Node) {
        node.outputs.iter().for_each(|&value| self.values[value].producer = Some(self.nodes.len()));
        self.nodes.push(node);
    }

    /// Ends the tracing. Steps on which no output depends are left with [`Role::Sizes`].
    pub(crate) fn set_outputs(&mut self, outputs: Vec<Operand>) {
        outputs.iter().filter_map(Operand::value).for_each(|value| self.readers[value] += 1);
        self.outputs = outputs;
        for node in self.nodes.iter_mut().rev() {
            if node.role == Role::Step && is_unread(node, &self.readers) {
                node.role = Role::Sizes;
            }
            node.reads().for_each(|value| self.readers[value] += 1);
        }
    }

    fn infer(&self, op: &dyn Operator, inputs: &[Operand]) -> Option<Vec<MemoryDesc>> {
        op.infer(&Vec::from_iter(inputs.iter().map(|input| self.desc(input).clone()))).ok()
    }

    /// A node that can stand for `old`, if `op` takes `inputs` and gives results like those of `old`.
    pub(crate) fn substitute(
        &self,
        old: &Node,
        layer: &Arc<str>,
        op: Arc<dyn Operator>,
        inputs: impl IntoIterator<Item = Operand>,
    ) -> Option<Node> {
        let inputs = Vec::from_iter(inputs);
        let wanted = old.outputs.iter().map(|&value| self.example(value).clone());
        let fits = self.infer(&*op, &inputs)?.iter().map(MemoryDesc::any).eq(wanted);
        fits.then(|| Node::new(layer, Work::Operator(op), inputs, old.outputs.clone()))
    }

    /// As [`Graph::substitute`], for an operator that does the work of some `parts` at some sizes
    /// only. It must refuse all others, and the parts then run in its place. It stands for the last.
    pub(crate) fn fuse<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a Node>,
        op: Arc<dyn Operator>,
        inputs: impl IntoIterator<Item = Operand>,
    ) -> Option<Node> {
        let parts = Vec::from_iter(parts);
        let fused = self.substitute(parts.last()?, &parts[0].layer, op, inputs)?;
        Some(Node { parts: Some(parts.into_iter().cloned().collect()), ..fused })
    }

    /// Replaces the result of each step for which `rule` gives a constant, wherever it is read.
    pub(crate) fn fold(&mut self, rule: impl Fn(&Node) -> Option<Constant>) {
        let mut folded: HashMap<ValueId, Constant> = HashMap::new();
        let replace = |folded: &HashMap<_, Constant>, operand: &mut Operand| {
            if let Some(constant) = operand.value().and_then(|value| folded.get(&value)) {
                *operand = Operand::Constant(constant.clone());
            }
        };
        for node in &mut self.nodes {
            node.inputs.iter_mut().for_each(|input| replace(&folded, input));
            if let (Role::Step, &[value]) = (node.role, &node.outputs[..])
                && let Some(constant) = rule(node)
            {
                (node.role, self.readers[value]) = (Role::Sizes, 0);
                folded.insert(value, constant);
            }
        }
        self.outputs.iter_mut().for_each(|output| replace(&folded, output));
    }

    /// Gives a value another type. The caller changes its producer and its readers to match.
    pub(crate) fn retype(&mut self, value: ValueId, data_type: DataType) {
        self.values[value].desc = self.values[value].desc.with_type(data_type);
    }

    /// Offers each step in turn to `rule`, and puts any [`Graph::substitute`] in its place. A rule
    /// so starts from the last node of its pattern, where everything that the pattern reads exists.
    /// The pattern's other nodes stop being steps once nothing reads them.
    pub(crate) fn rewrite(&mut self, rule: impl Fn(&Graph, &Node) -> Option<Node>) {
        self.expand(|graph, node| rule(graph, node));
    }

    /// As [`Graph::rewrite`], for a rule that may also [`Graph::insert`] nodes before its own.
    pub(crate) fn expand(&mut self, rule: impl Fn(&mut Graph, &Node) -> Option<Node>) {
        let nodes = Vec::with_capacity(self.nodes.len());
        for old in mem::replace(&mut self.nodes, nodes) {
            let before = self.nodes.len();
            if let Some(new) = (old.role == Role::Step).then(|| rule(self, &old)).flatten() {
                self.push_step(new);
                self.release(&old);
            } else {
                for unused in self.nodes.split_off(before) {
                    unused.reads().for_each(|value| self.readers[value] -= 1);
                }
                self.push(old);
            }
        }
    }

    /// Offers each step to `rule`, which may give an operator that does the work of the step's first
    /// input's producer and then of the step. Its inputs are that producer's, and then the step's others,
    /// which must be constants. Its outputs are the step's, and then the producer's, whose place it takes.
    pub(crate) fn join_producers(
        &mut self,
        rule: impl Fn(&Node, &Node) -> Option<Arc<dyn Operator>>,
    ) {
        for node in mem::take(&mut self.nodes) {
            let joined = || {
                let (first, others) =
                    node.inputs.split_first().filter(|_| node.role == Role::Step)?;
                let producer = self
                    .producer(first)
                    .filter(|_| others.iter().all(|own| own.constant().is_some()))?;
                let (op, inputs) =
                    (rule(producer, &node)?, producer.inputs.iter().chain(others).cloned());
                let outputs = node.outputs.iter().chain(&producer.outputs).copied();
                let joined = Node::new(&node.layer, Work::Operator(op.clone()), inputs, outputs);
                self.infer(&*op, &joined.inputs)?;
                Some((
                    first.value()?,
                    Node { parts: Some([producer.clone(), node.clone()].into()), ..joined },
                ))
            };
            let Some((between, joined)) = joined() else {
                self.push(node);
                continue;
            };
            let position = self.position(between).expect("it has a producer");
            node.outputs.iter().for_each(|&value| self.values[value].producer = Some(position));
            self.readers[between] -= 1;
            self.nodes[position] = joined;
        }
    }

    /// Appends a node, and gives its only output, unless `op` refuses `inputs`.
    pub(crate) fn insert(
        &mut self,
        layer: &Arc<str>,
        op: impl Operator,
        inputs: Vec<Operand>,
    ) -> Option<Operand> {
        let output = self.infer(&op, &inputs)?.into_iter().next()?;
        let output = self.add_value(&output);
        self.push_step(Node::new(layer, Work::Operator(Arc::new(op)), inputs, vec![output]));
        Some(Operand::Value(output))
    }

    /// Appends a node like `original`, on other inputs of the same sizes, and gives its only output.
    pub(crate) fn insert_like(
        &mut self,
        original: &Node,
        work: Work,
        inputs: impl IntoIterator<Item = Operand>,
    ) -> Operand {
        let output = self.add_value(&self.example(original.outputs[0]).clone());
        self.push_step(Node::new(&original.layer, work, inputs, vec![output]));
        Operand::Value(output)
    }

    fn push_step(&mut self, node: Node) {
        node.reads().for_each(|value| self.readers[value] += 1);
        self.push(node);
    }

    /// Forgets the reads of a removed node. Whatever only it read stops being a step.
    fn release(&mut self, removed: &Node) {
        let mut reads = Vec::from_iter(removed.reads());
        while let Some(value) = reads.pop() {
            self.readers[value] -= 1;
            if let Some(position) = self.position(value)
                && is_unread(&self.nodes[position], &self.readers)
                && self.nodes[position].role == Role::Step
            {
                reads.extend(self.nodes[position].reads());
                self.nodes[position].role = Role::Sizes;
            }
        }
    }
}

fn is_unread(node: &Node, readers: &[usize]) -> bool {
    node.outputs.iter().all(|&value| readers[value] == 0)
}
