//! The part of a network that one kind of call needs.

use super::{Network, Slot};
use std::collections::HashSet;

impl Network {
    /// The network that gives only the outputs with these indices. Its further inputs are the defaults
    /// with the indices `replaced`. It shares this one's weights.
    pub(crate) fn part(&self, outputs: &[usize], replaced: &[usize]) -> Network {
        let (mut block, mut constants) = match &self.unfolded {
            Some(unfolded) if !replaced.is_empty() => unfolded.clone(),
            _ => (self.block.clone(), self.constants.clone()),
        };
        for slot in replaced.iter().map(|&index| self.defaults[index]) {
            constants[slot] = None;
            block.inputs.push(slot);
        }
        block.outputs = outputs.iter().map(|&index| block.outputs[index]).collect();
        let mut needed: HashSet<Slot> = block.outputs.iter().copied().collect();
        block.layers.reverse();
        block.layers.retain(|layer| {
            let is_needed = layer.outputs.iter().flatten().any(|slot| needed.contains(slot));
            needed.extend(layer.reads().filter(|_| is_needed));
            is_needed
        });
        block.layers.reverse();
        block.finish(&mut 0);
        Network { block, constants, defaults: Vec::new(), unfolded: None }
    }
}
