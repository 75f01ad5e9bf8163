//! What a pass may rely on beyond the operators: relations between sizes, and the views that deferred
//! functions made when they were traced. Binding checks both, and a call that breaks them gets another graph.

use super::{Deferred, Graph, Node, Operand, Role, Work};
use oxidnn_ops::{MemoryDesc, Operator};
use std::sync::Arc;

impl Node {
    /// The operator that gives an output from the first input alone, if it is a `T`, and that input. Of a
    /// deferred function, it holds at other sizes only after [`Graph::keep_views`].
    pub(crate) fn view<T: Operator>(&self, output: usize) -> Option<(&T, &Operand)> {
        let op = match &self.work {
            Work::Operator(op) => op,
            Work::Deferred(deferred) => deferred.views.get(output)?.as_ref()?,
            _ => return None,
        };
        Some((op.downcast_ref()?, self.inputs.first()?))
    }
}

impl Graph {
    /// The [`Node::view`] of the step that gives `operand`.
    pub(crate) fn view<T: Operator>(&self, operand: &Operand) -> Option<(&T, &Operand)> {
        let value = operand.value()?;
        let node =
            Some(&self.nodes[self.position(value)?]).filter(|node| node.role == Role::Step)?;
        node.view(node.outputs.iter().position(|&own| own == value)?)
    }

    /// Relies on the [`Graph::view`]s of these operands. The dimensions of a reshape or a broadcast may still change.
    pub(crate) fn keep_views(&mut self, operands: &[Operand]) {
        for position in operands.iter().filter_map(|own| self.values[own.value()?].producer) {
            if let Work::Deferred(deferred) = &mut self.nodes[position].work {
                *deferred = Arc::new(Deferred { keeps_views: true, ..(**deferred).clone() });
            }
        }
    }

    /// Relies on a rule for the sizes of some operands, unless it fails for the present ones.
    pub(crate) fn expect_sizes(
        &mut self,
        layer: &Arc<str>,
        operands: impl IntoIterator<Item = Operand>,
        rule: impl Fn(&[&MemoryDesc]) -> bool + Send + Sync + 'static,
    ) -> Option<()> {
        let operands = Vec::from_iter(operands);
        rule(&Vec::from_iter(operands.iter().map(|own| self.desc(own)))).then(|| {
            self.push(Node {
                role: Role::Sizes,
                ..Node::new(layer, Work::ExpectSizes(Arc::new(rule)), operands, [])
            });
        })
    }

    /// Leaves a step that was inserted for its sizes, and that nothing reads, with [`Role::Sizes`].
    pub(crate) fn demote(&mut self, result: &Operand) {
        let position =
            result.value().and_then(|value| self.position(value)).expect("it was inserted");
        self.release(&self.nodes[position].clone());
        self.nodes[position].role = Role::Sizes;
    }
}
