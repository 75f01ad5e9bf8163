//! The part of a network that one kind of call needs.

use super::{Network, Slot};
use std::collections::HashSet;

impl Network {
    /// The network that gives only the outputs with these indices. Its further inputs are the defaults
    /// with the indices `replaced`. It shares this one's weights.
    pub(crate) fn part(&self, outputs: &[usize], replaced: &[usize]) -> Network {
        let (mut body, mut constants) = match &self.unfolded {
            Some(unfolded) if !replaced.is_empty() => unfolded.clone(),
            _ => (self.body.clone(), self.constants.clone()),
        };
        for slot in replaced.iter().map(|&index| self.defaults[index]) {
            constants[slot] = None;
            body.inputs.push(slot);
        }
        body.outputs = outputs.iter().map(|&index| body.outputs[index]).collect();
        let mut needed: HashSet<Slot> = body.outputs.iter().copied().collect();
        body.layers.reverse();
        body.layers.retain(|layer| {
            let is_needed = layer.outputs.iter().flatten().any(|slot| needed.contains(slot));
            needed.extend(layer.reads().filter(|_| is_needed));
            is_needed
        });
        body.layers.reverse();
        body.finish(&mut 0);
        Network { body, constants, defaults: Vec::new(), unfolded: None }
    }
}
