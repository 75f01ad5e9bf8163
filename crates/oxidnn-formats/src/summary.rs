//! What a model's file holds.

use std::collections::BTreeMap;

/// What a model's file holds, from `Model::summary`.
#[derive(Clone, Debug)]
pub struct Summary {
    format: &'static str,
    operators: BTreeMap<String, usize>,
    parameters: usize,
    metadata: Metadata,
}

/// What a file says about its model. What it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote it.
    pub producer: String,
    /// That program's version.
    pub producer_version: String,
    /// The model's namespace, such as `com.example`.
    pub domain: String,
    /// The model's own version.
    pub version: Option<i64>,
    /// A text about the model.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// A text about that graph.
    pub graph_description: String,
    /// Any other texts by key, such as a recogniser's characters.
    pub entries: BTreeMap<String, String>,
}

impl Summary {
    pub(crate) fn new<'a>(
        format: &'static str,
        nodes: impl Iterator<Item = &'a str>,
        parameters: usize,
        metadata: Metadata,
    ) -> Summary {
        let mut operators = BTreeMap::new();
        nodes.for_each(|operator| *operators.entry(operator.to_owned()).or_default() += 1);
        Summary { format, operators, parameters, metadata }
    }

    /// What the file says about its model.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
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
