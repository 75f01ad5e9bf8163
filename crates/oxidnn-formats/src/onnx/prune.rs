//! Keeping only the nodes on which an output depends.

use super::control::Control;
use super::operators;
use super::resolve::{Graph, Resolved, is_standard};
use std::collections::BTreeSet;
use std::mem;

/// What the outputs of a model need.
pub(super) struct Needs {
    /// By slot.
    pub(super) is_read: Vec<bool>,
    /// The operators among them that are not implemented.
    pub(super) unsupported: BTreeSet<String>,
}

/// Removes the other nodes, also from subgraphs, and leaves out the outputs that nothing reads.
pub(super) fn prune(graph: &mut Graph<'_>, slot_count: usize) -> Needs {
    let mut needs = Needs { is_read: vec![false; slot_count], unsupported: BTreeSet::new() };
    needs.graph(graph);
    needs
}

impl Needs {
    fn graph(&mut self, graph: &mut Graph<'_>) {
        graph
            .outputs
            .iter()
            .filter_map(|&(_, slot)| slot)
            .for_each(|slot| self.is_read[slot] = true);
        for mut node in mem::take(&mut graph.nodes).into_iter().rev() {
            node.outputs
                .iter_mut()
                .for_each(|output| _ = output.take_if(|slot| !self.is_read[*slot]));
            if node.outputs.iter().any(Option::is_some) {
                self.node(&mut node);
                graph.nodes.push(node);
            }
        }
        graph.nodes.reverse();
    }

    fn node(&mut self, node: &mut Resolved<'_>) {
        let (domain, op_type) = (&node.proto.domain, &node.proto.op_type);
        let control = Control::find(op_type).filter(|_| is_standard(domain));
        if !is_standard(domain) {
            self.unsupported.insert(format!("{domain}.{op_type}").escape_debug().to_string());
        } else if control.is_none() && operators::find(op_type).is_none() {
            self.unsupported.insert(op_type.escape_debug().to_string());
        }
        // A loop's state is needed by its next round, whoever reads it afterwards.
        let layout = control.map(|(_, own)| (own.output_offset(), own.state(node).len()));
        for (_, graph) in &mut node.subgraphs {
            if let Some((offset, state)) = layout {
                for (at, (_, slot)) in graph.outputs.iter_mut().skip(offset).enumerate().skip(state)
                {
                    slot.take_if(|_| node.outputs.get(at).is_none_or(Option::is_none));
                }
            }
            self.graph(graph);
        }
        node.find_captured();
        node.inputs.iter().flatten().for_each(|&slot| self.is_read[slot] = true);
    }
}
