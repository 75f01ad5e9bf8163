//! Finding nodes that repeat an earlier one. Exporters work out a mask or a shape anew in each layer.

use super::{Graph, Node, Operand, Role, ValueId};
use crate::constant::ConstantKey;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// A node's class, its role, and its inputs.
type Key = (usize, Role, Vec<Result<ValueId, Arc<ConstantKey>>>);

pub(super) struct Repeats {
    /// The position of the first node with each key.
    first: HashMap<Key, usize>,
    /// By value: the one that stands for it. That is `None` for an output of the graph, which is never replaced.
    originals: Vec<Option<ValueId>>,
}

impl Repeats {
    pub(super) fn new(graph: &Graph) -> Repeats {
        let mut originals = Vec::from_iter((0..graph.value_count()).map(Some));
        graph.outputs.iter().filter_map(Operand::value).for_each(|value| originals[value] = None);
        Repeats { first: HashMap::new(), originals }
    }

    /// Lets a node and its parts read the originals.
    pub(super) fn redirect(&self, node: &mut Node) {
        for input in &mut node.inputs {
            if let Operand::Value(value) = input {
                *value = self.originals[*value].unwrap_or(*value);
            }
        }
        if let Some(parts) = &mut node.parts {
            Arc::make_mut(parts).iter_mut().for_each(|part| self.redirect(part));
        }
    }

    /// Gives whether an earlier node takes over the readers of this one, which is otherwise the graph's next.
    pub(super) fn absorb(&mut self, graph: &mut Graph, node: &Node) -> bool {
        if node.parts.is_some() || node.outputs.iter().any(|&value| self.originals[value].is_none())
        {
            return false;
        }
        let input = |own: &Operand| match own {
            Operand::Value(value) => Ok(*value),
            Operand::Constant(constant) => Err(constant.key().clone()),
        };
        let position = match self.first.entry((
            node.class,
            node.role,
            node.inputs.iter().map(input).collect(),
        )) {
            Entry::Occupied(first) => *first.get(),
            Entry::Vacant(slot) => {
                slot.insert(graph.nodes.len());
                return false;
            }
        };
        node.reads().for_each(|value| graph.readers[value] -= 1);
        for (&own, &original) in node.outputs.iter().zip(&graph.nodes[position].outputs) {
            self.originals[own] = Some(original);
            graph.readers[original] += graph.readers[own];
        }
        true
    }
}
