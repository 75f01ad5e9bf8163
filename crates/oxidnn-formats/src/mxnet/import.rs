//! From a symbol and its arrays to a network.

use super::malformed;
use super::operators::{Context, Op};
use super::params::{self, Arrays, tensors};
use super::symbol::{Entry, Node, Symbol};
use crate::half::{conversion, is_half, widened};
use crate::refuse_lfs_pointer;
use crate::{Error, Imported, Port, Result, Summary};
use oxidnn_graph::{Action, Body, Layer, Network, Slot, Translation};
use oxidnn_ops::{DataType, Device};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// Operators whose second input is a label, which inference does not read.
const WITH_LABEL: [&str; 4] =
    ["SoftmaxOutput", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"];
/// Operators whose inputs after the first are learnt, and so cannot be inputs of the model.
const WITH_PARAMETERS: [&str; 8] = [
    "BatchNorm",
    "Convolution",
    "Deconvolution",
    "FullyConnected",
    "InstanceNorm",
    "LayerNorm",
    "LeakyReLU",
    "_contrib_SyncBatchNorm",
];

/// A symbol whose operators are all known.
pub(crate) struct Checkpoint {
    symbol: Symbol,
    /// For each node, the outputs that inference reads.
    read: Vec<BTreeSet<usize>>,
}

impl Checkpoint {
    pub(crate) fn new(json: &[u8]) -> Result<Checkpoint> {
        refuse_lfs_pointer("MXNet", json)?;
        let mut symbol = Symbol::parse(json)?;
        let mut read = vec![BTreeSet::new(); symbol.nodes.len()];
        let mut unknown = BTreeSet::new();
        symbol.heads.iter().for_each(|head| _ = read[head.node].insert(head.output));
        for (position, node) in symbol.nodes.iter_mut().enumerate().rev() {
            if read[position].is_empty() || node.is_variable() {
                continue;
            }
            match Op::find(&node.op) {
                Some(op) if WITH_LABEL.contains(&op) => node.inputs.truncate(1),
                Some(_) => {}
                None => _ = unknown.insert(node.op.escape_debug().to_string()),
            }
            node.inputs.iter().for_each(|input| _ = read[input.node].insert(input.output));
        }
        if !unknown.is_empty() {
            return Err(Error::unsupported_operators(unknown));
        }
        Ok(Checkpoint { symbol, read })
    }

    pub(crate) fn import(&self, params: &[u8], device: &Device) -> Result<Imported> {
        refuse_lfs_pointer("MXNet", params)?;
        let arrays = params::parse(params)?;
        let (variables, operators): (Vec<_>, Vec<_>) =
            self.nodes().partition(|(_, node)| node.is_variable());
        let (stored, mut inputs): (Vec<_>, Vec<_>) =
            variables.into_iter().partition(|(_, node)| arrays.contains_key(&*node.name));
        // Gluon numbers a block's arguments, but lists them in the order of their first use.
        inputs.sort_by_key(|(_, node)| node.name.strip_prefix("data")?.parse::<usize>().ok());

        let variables = inputs.iter().chain(&stored).map(|&(node, _)| Entry { node, output: 0 });
        let computed = operators.iter().flat_map(|&(node, _)| self.outputs(node));
        let slots: HashMap<Entry, Slot> = variables.chain(computed).zip(0..).collect();

        let mut types = Vec::from_iter(self.symbol.nodes.iter().map(declared_type));
        let mut layers = Vec::new();
        for &(position, node) in &operators {
            let op = Op::new(&node.op, node.attributes()).and_then(|op| {
                match (op.name(), op.result_type()) {
                    // Like the arrays, a cast to `f64` gives `f32`.
                    ("Cast", Some(DataType::F64)) => Op::new("Cast", [("dtype", "float32")]),
                    _ => Ok(op),
                }
            });
            let op = op.map_err(Error::in_layer(&node.name))?;
            if WITH_PARAMETERS.contains(&op.name()) {
                self.check_parameters(node, &arrays)?;
            }
            let first_type = node.inputs.first().map(|first| types[first.node]);
            types[position] = op.result_type().or(first_type).unwrap_or(DataType::F32);
            let inputs = node.inputs.iter().map(|input| Some(slots[input])).collect();
            let outputs = self.outputs(position).map(|output| Some(slots[&output])).collect();
            let (kind, action) =
                (op.name(), Action::Apply(translate(op, self.read[position].clone())));
            layers.push(Layer::new(&*node.name, kind, action, inputs, outputs));
        }

        let mut constants = vec![None; slots.len()];
        let heads = self.symbol.heads.iter();
        let mut output_slots = Vec::from_iter(heads.clone().map(|head| slots[head]));
        for (slot, head) in output_slots.iter_mut().zip(heads.clone()) {
            if is_half(types[head.node]) {
                layers.push(conversion("output", *slot, constants.len(), types[head.node]));
                *slot = constants.len();
                constants.push(None);
            }
        }
        let names = stored.iter().map(|(_, node)| &*node.name);
        for (constant, tensor) in constants[inputs.len()..].iter_mut().zip(tensors(&arrays, names))
        {
            let tensor = tensor?.to(device)?;
            *constant = Some(tensor.cast(for_arithmetic(tensor.data_type()))?);
        }
        let body = Body::new((0..inputs.len()).collect(), layers, output_slots);
        let network = Network::new(constants, body, Vec::new())?;
        let summary = Summary::new(
            "MXNet",
            operators.iter().map(|(_, node)| &*node.op),
            network.parameter_count(),
            Default::default(),
        );
        // A symbol binds to inputs of any shape, whichever it declares.
        let inputs = inputs.iter().map(|&(position, node)| Port::new(&node.name, types[position]));
        let outputs = heads.map(|&head| Port::new(self.output_name(head), types[head.node]));
        Ok(Imported {
            inputs: inputs.collect(),
            defaults: Vec::new(),
            outputs: outputs.collect(),
            network,
            summary,
        })
    }

    /// The nodes that inference needs, with their positions.
    fn nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.symbol.nodes.iter().enumerate().filter(|&(at, _)| !self.read[at].is_empty())
    }

    /// Those of a node's outputs that inference reads.
    fn outputs(&self, node: usize) -> impl Iterator<Item = Entry> {
        self.read[node].iter().map(move |&output| Entry { node, output })
    }

    /// Without this, a layer's weights that the file lacks would pass for an input of the model.
    fn check_parameters(&self, layer: &Node, arrays: &Arrays<'_>) -> Result<()> {
        let mut parameters =
            layer.inputs.iter().skip(1).map(|input| &self.symbol.nodes[input.node]);
        let lacking =
            parameters.find(|node| node.is_variable() && !arrays.contains_key(&*node.name));
        let Some(Node { name, .. }) = lacking else { return Ok(()) };
        let hint = match arrays.keys().any(|own| own.ends_with(".weight")) {
            true => {
                "; they seem to be from Gluon's save_parameters, and export writes the right ones"
            }
            false => "",
        };
        Err(malformed(format!("the parameters lack {name:?}, of layer {:?}{hint}", layer.name)))
    }

    /// As MXNet names an operator's one output. Its parts of an array are numbered.
    fn output_name(&self, Entry { node, output }: Entry) -> String {
        match &self.symbol.nodes[node] {
            variable if variable.is_variable() => variable.name.clone(),
            Node { name, op, .. } if output > 0 || Op::find(op) == Some("SliceChannel") => {
                format!("{name}_output{output}")
            }
            Node { name, .. } => format!("{name}_output"),
        }
    }
}

/// Arithmetic is in `f32`, so a network of other floats runs as one of those.
fn for_arithmetic(stored: DataType) -> DataType {
    if stored.is_float() { DataType::F32 } else { stored }
}

fn declared_type(variable: &Node) -> DataType {
    let code = variable.annotation("__dtype__").and_then(|code| code.parse().ok());
    code.and_then(params::data_type).map_or(DataType::F32, for_arithmetic)
}

/// The function that gives these outputs of `op`. A cast to `f16` rounds, and stays in `f32`.
fn translate(op: Op, wanted: BTreeSet<usize>) -> Translation {
    Arc::new(move |inputs| {
        let mut inputs = Vec::from_iter(inputs.iter().flatten().map(|&input| input.clone()));
        let outputs = op.apply(&mut inputs, &Context::new())?;
        let output = |&number: &usize| {
            let lacking = || format!("output {number} is read, but it has {}", outputs.len());
            let lacking = || oxidnn_ops::Error::invalid(op.name(), lacking());
            widened(outputs.get(number).ok_or_else(lacking)?)
        };
        wanted.iter().map(output).collect()
    })
}
