//! What a model's file holds.

use oxidnn_graph::Network;
use std::collections::BTreeMap;

/// What a model's file holds, from `Model::summary`.
#[derive(Clone, Debug)]
pub struct Summary {
    format: &'static str,
    operators: BTreeMap<String, usize>,
    parameters: usize,
}

impl Summary {
    pub(crate) fn new<'a>(
        format: &'static str,
        nodes: impl Iterator<Item = &'a str>,
        network: &Network,
    ) -> Summary {
        let mut operators = BTreeMap::new();
        nodes.for_each(|operator| *operators.entry(operator.to_owned()).or_default() += 1);
        Summary { format, operators, parameters: network.parameter_count() }
    }

    /// `ONNX` or `MXNet`.
    pub fn format(&self) -> &str {
        self.format
    }

    /// Each operator as the file names it, with its number of nodes, in alphabetical order.
    pub fn operators(&self) -> impl Iterator<Item = (&str, usize)> {
        self.operators.iter().map(|(name, &count)| (name.as_str(), count))
    }

    /// How many floats and quantised bytes the network's constants hold: weights, biases and running statistics.
    pub fn parameters(&self) -> usize {
        self.parameters
    }
}
