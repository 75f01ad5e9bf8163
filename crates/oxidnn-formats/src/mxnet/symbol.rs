//! The symbol file, in every spelling since MXNet's first release.

use super::malformed;
use super::operators::Op;
use crate::Result;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};

const VARIABLE: &str = "null";

/// A graph in which an operator reads only variables and earlier operators, and the variables that
/// are read differ in name. The file's other fields follow from these two.
#[derive(Deserialize)]
pub(super) struct Symbol {
    pub(super) nodes: Vec<Node>,
    pub(super) heads: Vec<Entry>,
}

#[derive(Default, Deserialize)]
pub(super) struct Node {
    pub(super) op: String,
    pub(super) name: String,
    pub(super) inputs: Vec<Entry>,
    /// The oldest files have the operator's settings here, and only annotations in `attr`.
    #[serde(default)]
    param: BTreeMap<String, String>,
    #[serde(default, alias = "attr")]
    attrs: BTreeMap<String, String>,
}

/// One output of one node.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Hash)]
#[serde(try_from = "Vec<usize>")]
pub(super) struct Entry {
    pub(super) node: usize,
    pub(super) output: usize,
}

impl TryFrom<Vec<usize>> for Entry {
    type Error = String;

    fn try_from(numbers: Vec<usize>) -> Result<Entry, String> {
        match numbers[..] {
            // A third number counts the writes to an auxiliary state.
            [node, output] | [node, output, _] => Ok(Entry { node, output }),
            _ => Err(format!("a node's output is named by {} numbers", numbers.len())),
        }
    }
}

impl Node {
    /// Whether this is an input, a parameter or an auxiliary state.
    pub(super) fn is_variable(&self) -> bool {
        self.op == VARIABLE
    }

    /// Of two with the same key, the later counts.
    pub(super) fn attributes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.param.iter().chain(&self.attrs)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.attrs.get(key).map(String::as_str)
    }
}

impl Symbol {
    pub(super) fn parse(json: &[u8]) -> Result<Symbol> {
        let corrupt = |error: &dyn std::error::Error| {
            malformed(format!("the symbol is cut short, corrupt or not MXNet's ({error})"))
        };
        let json = oxidnn_files::text::decode(json).map_err(|error| corrupt(&error))?;
        let mut symbol: Symbol = serde_json::from_str(&json).map_err(|error| corrupt(&error))?;
        if symbol.heads.is_empty() {
            return Err(malformed("the symbol has no output"));
        }
        for (position, node) in symbol.nodes.iter().enumerate() {
            symbol.check(&node.inputs, position, || format!("node {:?}", node.name))?;
        }
        symbol.check(&symbol.heads, symbol.nodes.len(), || "an output".into())?;
        symbol.add_moving_statistics();
        symbol.merge_variables();
        Ok(symbol)
    }

    /// Before MXNet 0.9, a symbol did not list auxiliary states.
    fn add_moving_statistics(&mut self) {
        for position in 0..self.nodes.len() {
            let Node { op, inputs, .. } = &self.nodes[position];
            if Op::find(op) != Some("BatchNorm") || inputs.len() != 3 {
                continue;
            }
            for statistic in ["mean", "var"] {
                let name = format!("{}_moving_{statistic}", self.nodes[position].name);
                let entry = Entry { node: self.nodes.len(), output: 0 };
                self.nodes.push(Node { op: VARIABLE.into(), name, ..Node::default() });
                self.nodes[position].inputs.push(entry);
            }
        }
    }

    /// Variables get their values by name, so those with one name are one.
    fn merge_variables(&mut self) {
        let mut first = HashMap::new();
        let merged = self.nodes.iter().enumerate().map(|(position, node)| {
            if node.is_variable() { *first.entry(&node.name).or_insert(position) } else { position }
        });
        let merged = Vec::from_iter(merged);
        let entries = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        entries.chain(&mut self.heads).for_each(|entry| entry.node = merged[entry.node]);
    }

    /// Checks what is read at `position`. No cycle can pass this.
    fn check(&self, reads: &[Entry], position: usize, reader: impl Fn() -> String) -> Result<()> {
        for &Entry { node, output } in reads {
            let problem = match self.nodes.get(node) {
                None => "does not exist",
                Some(_) if node >= position => "does not come before it, as in a cycle",
                Some(read) if read.is_variable() && output > 0 => "is a variable, with one output",
                Some(_) => continue,
            };
            let reader = reader();
            return Err(malformed(format!(
                "{reader} reads output {output} of node {node}, which {problem}"
            )));
        }
        Ok(())
    }
}
