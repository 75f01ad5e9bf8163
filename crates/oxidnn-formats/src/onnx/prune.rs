//! Keeping only the nodes on which an output depends.

use super::control::Control;
use super::operators;
use super::resolve::{Graph, Resolved};
use oxidnn_graph::Slot;
use std::collections::{BTreeSet, HashMap};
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
        let operator = node.operator();
        let control = Control::find(&operator);
        if control.is_none() && operators::find(&operator).is_none() {
            self.unsupported.insert(operator.escape_debug().to_string());
        }
        let layout = control.map(|(_, own)| (own.output_offset(), own.state(node)));
        for (_, graph) in &mut node.subgraphs {
            if let Some((offset, state)) = &layout {
                let is_unread = |at: usize| node.outputs.get(at).is_none_or(Option::is_none);
                for (at, (_, slot)) in
                    graph.outputs.iter_mut().skip(*offset).enumerate().skip(state.len())
                {
                    slot.take_if(|_| is_unread(at));
                }
                let unread = (0..state.len()).filter(|&at| is_unread(at));
                pass_idle_state(graph, unread.map(|at| (state.start + at, offset + at)).collect());
            }
            self.graph(graph);
        }
        node.find_captured();
        node.inputs.iter().flatten().for_each(|&slot| self.is_read[slot] = true);
    }
}

/// Of a loop's states whose last values nothing reads, given as the positions of the body's input
/// and output, those on which no other output depends pass through the body unchanged.
fn pass_idle_state(body: &mut Graph<'_>, unread: Vec<(usize, usize)>) {
    let states = unread.into_iter().filter_map(|(input, output)| {
        Some((body.inputs.get(input)?.1, (output, body.outputs.get(output)?.1?)))
    });
    let mut idle: HashMap<Slot, (usize, Slot)> = states.collect();
    let producers = body
        .nodes
        .iter()
        .flat_map(|node| node.outputs.iter().flatten().map(move |&slot| (slot, node)));
    let mut producers: HashMap<_, _> = producers.collect();

    let idle_outputs = BTreeSet::from_iter(idle.values().map(|&(output, _)| output));
    let others = body.outputs.iter().enumerate().filter(|(at, _)| !idle_outputs.contains(at));
    let mut needed = Vec::from_iter(others.filter_map(|(_, &(_, slot))| slot));
    while let Some(slot) = needed.pop() {
        needed.extend(idle.remove(&slot).map(|(_, next)| next));
        needed.extend(producers.remove(&slot).into_iter().flat_map(Resolved::reads));
    }
    for (input, (output, _)) in idle {
        body.outputs[output].1 = Some(input);
    }
}
