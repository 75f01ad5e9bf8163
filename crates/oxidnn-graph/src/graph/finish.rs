//! Making an optimised graph ready to be bound.

use super::repeats::Repeats;
use super::{Effect, Graph, Node, Operand, Role, Signature, Work};
use crate::constant::{ConstantKey, SharedConstants};
use oxidnn_ops::{MemoryDesc, Operator};
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

/// What nodes of one class have in common.
#[derive(PartialEq, Eq, Hash)]
enum Class {
    Operator(Arc<dyn Operator>, Vec<MemoryDesc>),
    Deferred {
        signature: Signature,
        is_given: Vec<bool>,
        assumed: (Effect, bool),
        origins: Vec<Origin>,
    },
    /// The node at this position is like no other.
    Alone(usize),
}

/// What a deferred function was given for one input.
#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Constant(Arc<ConstantKey>),
    /// The output with this index of a node of this class.
    Known(usize, usize),
    Sizes(MemoryDesc),
}

impl Graph {
    /// Drops the nodes that binding does not need or that repeat another, shares constants with the
    /// model's other graphs, and sorts the nodes into classes.
    pub(crate) fn finish(&mut self, constants: &mut SharedConstants) {
        let (mut classes, mut repeats) = (HashMap::new(), Repeats::new(self));
        for mut node in self.take_needed() {
            repeats.redirect(&mut node);
            self.index(&mut node, constants);
            // With one copy of their work, the nodes of a class keep it in the cache for each other.
            let first = (classes.len(), node.work.clone());
            (node.class, node.work) = classes.entry(self.class_of(&node)).or_insert(first).clone();
            if !repeats.absorb(self, &node) {
                self.push(node);
            }
        }
        self.layers.push("output".into());
        self.class_count = classes.len();
    }

    fn take_needed(&mut self) -> Vec<Node> {
        let mut is_needed = vec![false; self.values.len()];
        self.outputs.iter().filter_map(Operand::value).for_each(|value| is_needed[value] = true);
        let mut needed = Vec::new();
        for node in mem::take(&mut self.nodes).into_iter().rev() {
            let is_check = node.outputs.is_empty();
            if is_check || node.outputs.iter().any(|&value| is_needed[value]) {
                let inputs = node.inputs.iter().filter_map(Operand::value);
                inputs.for_each(|value| is_needed[value] = true);
                needed.push(node);
            }
        }
        needed.reverse();
        needed
    }

    fn class_of(&self, node: &Node) -> Class {
        match &node.work {
            Work::Operator(op) => {
                let descs = node.inputs.iter().map(|input| self.desc(input).clone());
                Class::Operator(op.clone(), descs.collect())
            }
            Work::Deferred(deferred) => {
                deferred.signature.clone().map_or(Class::Alone(self.nodes.len()), |signature| {
                    let origins = node.inputs.iter().map(|input| self.origin(input));
                    Class::Deferred {
                        signature,
                        is_given: deferred.is_given.clone(),
                        assumed: (deferred.assumed, deferred.keeps_views),
                        origins: origins.collect(),
                    }
                })
            }
            Work::Expect(_) | Work::ExpectSizes(_) => Class::Alone(self.nodes.len()),
        }
    }

    fn origin(&self, operand: &Operand) -> Origin {
        let value = match operand {
            Operand::Constant(constant) => return Origin::Constant(constant.key().clone()),
            Operand::Value(value) => *value,
        };
        let producer = self.position(value).map(|position| &self.nodes[position]);
        match producer.filter(|producer| producer.role == Role::Known) {
            Some(Node { class, outputs, .. }) => {
                Origin::Known(*class, outputs.iter().take_while(|&&own| own != value).count())
            }
            None => Origin::Sizes(self.example(value).clone()),
        }
    }

    /// Notes the name of a node and of its parts, and shares their constants.
    fn index(&mut self, node: &mut Node, constants: &mut SharedConstants) {
        node.layer_index = self.layers.len();
        self.layers.push(node.layer.clone());
        for input in &mut node.inputs {
            if let Operand::Constant(constant) = input {
                *constant = constants.share(constant);
            }
        }
        if let Some(parts) = &mut node.parts {
            Arc::make_mut(parts).iter_mut().for_each(|part| self.index(part, constants));
        }
    }
}
