//! If, Loop and Scan: the operators that have graphs as attributes.

use super::node::Node;
use super::proto::ValueInfoProto;
use super::resolve::{Graph, Resolved};
use super::tensor;
use oxidnn_graph::{Action, Body, Loop, Sequence};
use oxidnn_ops::{DataType, Layout, MemoryDesc, Result};
use std::ops::Range;

/// Which of the three a node is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Control {
    If,
    Loop,
    Scan,
}

impl Control {
    pub(super) fn find(op_type: &str) -> Option<(&'static str, Control)> {
        let all = [("If", Control::If), ("Loop", Control::Loop), ("Scan", Control::Scan)];
        all.into_iter().find(|(name, _)| *name == op_type)
    }

    /// The names of its graphs, in the order in which its [`Action`] takes them.
    pub(super) fn graph_names(self) -> &'static [&'static str] {
        if self == Control::If { &["then_branch", "else_branch"] } else { &["body"] }
    }

    /// How many of a graph's outputs come before the one for the node's first: Loop's condition.
    pub(super) fn output_offset(self) -> usize {
        usize::from(self == Control::Loop)
    }

    /// Which of the node's inputs pass from round to round.
    pub(super) fn state(self, node: &Resolved<'_>) -> Range<usize> {
        let sliced = node.attributes.iter().find(|(name, _)| *name == "num_scan_inputs");
        let sliced = sliced.map_or(0, |(_, count)| count.i.try_into().unwrap_or(0));
        match self {
            Control::If => 0..0,
            Control::Loop => 2..node.inputs.len().max(2),
            Control::Scan => 0..node.inputs.len().saturating_sub(sliced),
        }
    }

    /// Checks that the node and its graphs fit each other, before anything relies on that.
    pub(super) fn check(self, node: &Node<'_>, resolved: &Resolved<'_>) -> Result<()> {
        let (state, count) = (self.state(resolved), resolved.inputs.len());
        let inputs = match self {
            Control::If => node.check_inputs(1, 0).map(|()| 0)?,
            Control::Loop => state.end,
            Control::Scan if node.opset < 9 => {
                return Err(node.op.unsupported("it has the form of opset 8"));
            }
            Control::Scan => count,
        };
        if resolved.inputs.iter().skip(state.start).any(Option::is_none) {
            return Err(node.op.invalid("an input that it needs is left out"));
        }
        let mut names = Vec::from_iter(resolved.subgraphs.iter().map(|(name, _)| *name));
        names.sort_unstable_by(|a, b| b.cmp(a));
        if names != self.graph_names() {
            let wanted = self.graph_names();
            return Err(node.op.invalid(format!("it has the graphs {names:?}, not {wanted:?}")));
        }
        let outputs = self.output_offset() + state.len().max(node.output_count());
        for (name, graph) in &resolved.subgraphs {
            let (taken, given) = (graph.inputs.len(), graph.outputs.len());
            if taken != inputs || given < outputs {
                return Err(node.op.invalid(format!(
                    "its {name} has {taken} inputs and {given} outputs, but should have {inputs} and {outputs}"
                )));
            }
        }
        Ok(())
    }

    /// `bodies` are those of its graphs, in the order of their names above.
    pub(super) fn action(
        self,
        node: &mut Node<'_>,
        resolved: &Resolved<'_>,
        mut bodies: Vec<Body>,
    ) -> Result<Action> {
        let last = bodies.pop().expect("the graphs were checked");
        if let Some(first) = bodies.pop() {
            return Ok(Action::If(Box::new([first, last])));
        }
        let (state, body): (_, &Graph<'_>) = (self.state(resolved), &resolved.subgraphs[0].1);
        let parts = &body.outputs[self.output_offset() + state.len()..];
        let (mut sliced, mut stacks) = (Vec::new(), vec![Sequence::default(); parts.len()]);
        if self == Control::Scan {
            let count = node.required("num_scan_inputs", Node::size)?;
            if !(1..=resolved.inputs.len()).contains(&count) {
                return Err(node.op.invalid(format!("it cannot scan {count} of its inputs")));
            }
            sliced = sequences(node, "scan_input", count)?;
            stacks = sequences(node, "scan_output", parts.len())?;
        }
        let read = stacks.into_iter().zip(parts).filter(|(_, (_, slot))| slot.is_some());
        let stacked = read.map(|(stack, (info, _))| (stack, declared(info))).collect();
        let counter_ranks = (self == Control::Loop)
            .then(|| [0, 1].map(|at| declared(body.inputs[at].0).map_or(0, |own| own.rank())));
        Ok(Action::Loop(Box::new(Loop { body: last, counter_ranks, sliced, stacked })))
    }
}

fn sequences(node: &mut Node<'_>, prefix: &str, count: usize) -> Result<Vec<Sequence>> {
    let [axes, directions] = ["axes", "directions"].map(|ending| {
        let name = format!("{prefix}_{ending}");
        match node.ints(&name)?.unwrap_or_else(|| vec![0; count]) {
            values if values.len() == count => Ok(values),
            values => {
                Err(node.op.invalid(format!("{name} is {values:?}, but should be {count} values")))
            }
        }
    });
    let sequence = |(axis, direction)| Sequence { axis, is_reversed: direction != 0 };
    Ok(axes?.into_iter().zip(directions?).map(sequence).collect())
}

/// The type and the sizes, if a graph declares both. As in ONNX Runtime, a size that it leaves open is 0.
fn declared(info: &ValueInfoProto) -> Option<MemoryDesc> {
    let declared = info.r#type.as_ref()?.tensor_type.as_ref()?;
    let data_type = tensor::data_type(declared.elem_type.into()).ok()?;
    let sizes = declared.shape.as_ref()?.dim.iter().map(|size| size.dim_value.unwrap_or(0));
    let dims = Vec::from_iter(sizes.map(|size| size.try_into().unwrap_or(0)));
    let held = if data_type.computes_in_f32() { DataType::F32 } else { data_type };
    MemoryDesc::new(&dims, held, Layout::Any).ok()
}
