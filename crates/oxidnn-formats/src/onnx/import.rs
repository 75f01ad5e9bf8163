//! Checking a decoded model, resolving its names and ordering its nodes.

use super::node::Node;
use super::proto::{GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto};
use super::source::Source;
use super::{malformed, operators, tensor};
use crate::{Error, Imported, Port, Result, Summary};
use oxidnn_graph::{Layer, Network, Slot};
use oxidnn_ops::Device;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};
use std::ops::RangeInclusive;

const OPSETS: RangeInclusive<i64> = 9..=29;

pub(super) fn import(mut source: Source<'_>, device: &Device) -> Result<Imported> {
    let model = source.decode()?;
    let graph = model.graph.as_ref().filter(|graph| !graph.output.is_empty());
    let graph = graph.ok_or_else(|| malformed("it has no graph with an output"))?;
    check_operators(graph)?;
    let opset = opset(&model)?;
    if !graph.sparse_initializer.is_empty() {
        return Err(malformed("sparse initializers are not supported"));
    }

    // Older files list each initializer as an input too.
    let initialised: HashSet<&str> = graph.initializer.iter().map(|proto| &*proto.name).collect();
    let inputs = graph.input.iter().filter(|input| !initialised.contains(&*input.name));
    let inputs: Vec<Port> = inputs.map(port).collect::<Result<_>>()?;
    let outputs: Vec<Port> = graph.output.iter().map(output_port).collect::<Result<_>>()?;

    let network = network(graph, &inputs, opset, device, &mut source)?;
    let summary = Summary::new("ONNX", graph.node.iter().map(|node| &*node.op_type), &network);
    Ok(Imported { inputs, outputs, network, summary })
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn check_operators(graph: &GraphProto) -> Result<()> {
    let unknown = |node: &NodeProto| match is_standard(&node.domain) {
        true => operators::find(&node.op_type).is_none().then(|| node.op_type.clone()),
        false => Some(format!("{}.{}", node.domain, node.op_type)),
    };
    let names: BTreeSet<String> = graph.node.iter().filter_map(unknown).collect();
    if names.is_empty() {
        return Ok(());
    }
    let names = names.iter().map(|name| name.escape_debug().to_string());
    Err(Error::unsupported_operators(names))
}

fn opset(model: &ModelProto) -> Result<i64> {
    let standard = model.opset_import.iter().filter(|import| is_standard(&import.domain));
    match standard.map(|import| import.version).max() {
        Some(opset) if OPSETS.contains(&opset) => Ok(opset),
        Some(opset) => Err(malformed(format!(
            "it has opset {opset}, and only {} to {} are supported",
            OPSETS.start(),
            OPSETS.end()
        ))),
        None => Err(malformed("it names no opset")),
    }
}

/// An output that was added to expose a layer is often just a name.
fn output_port(info: &ValueInfoProto) -> Result<Port> {
    let is_untyped = |declared: &TypeProto| {
        declared.tensor_type.as_ref().is_some_and(|tensor| tensor.elem_type == 0)
    };
    if info.r#type.as_ref().is_none_or(is_untyped) {
        Ok(Port::untyped(&info.name))
    } else {
        port(info)
    }
}

fn port(info: &ValueInfoProto) -> Result<Port> {
    let name = &info.name;
    let declared = info.r#type.as_ref().and_then(|declared| declared.tensor_type.as_ref());
    let declared =
        declared.ok_or_else(|| malformed(format!("{name:?} is not declared as a tensor")))?;
    let data_type = tensor::data_type(declared.elem_type.into());
    let port = Port::new(name, data_type.map_err(|error| malformed(format!("{name:?}: {error}")))?);
    let Some(shape) = &declared.shape else { return Ok(port) };
    // Exporters write an open size as a name, as nothing, as -1 or as 0.
    let sizes = shape.dim.iter().map(|dim| dim.dim_value.filter(|&size| size > 0));
    Ok(port.with_dims(sizes.map(|size| size?.try_into().ok())))
}

/// The slot of each name.
struct Names<'a>(HashMap<&'a str, Slot>);

impl<'a> Names<'a> {
    fn new(graph: &'a GraphProto, inputs: &'a [Port]) -> Result<Self> {
        let given =
            inputs.iter().map(Port::name).chain(graph.initializer.iter().map(|proto| &*proto.name));
        let mut slots = HashMap::new();
        for name in given.chain(graph.node.iter().flat_map(|node| named(&node.output))) {
            if slots.insert(name, slots.len()).is_some() {
                return Err(malformed(format!("{name:?} is defined twice")));
            }
        }
        Ok(Names(slots))
    }

    fn slot(&self, name: &str) -> Result<Slot> {
        self.0.get(name).copied().ok_or_else(|| malformed(format!("nothing defines {name:?}")))
    }

    fn slots(&self, names: &[String]) -> Result<Vec<Option<Slot>>> {
        names.iter().map(|name| (!name.is_empty()).then(|| self.slot(name)).transpose()).collect()
    }
}

/// An empty name stands for an input or an output that is left out.
fn named(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

/// Exporters need not name a node, but they must name its outputs.
fn layer_name(node: &NodeProto) -> &str {
    named(std::slice::from_ref(&node.name))
        .chain(named(&node.output))
        .next()
        .unwrap_or(&node.op_type)
}

/// Translates the nodes, and reads the initializers, on which an output depends.
fn network(
    graph: &GraphProto,
    inputs: &[Port],
    opset: i64,
    device: &Device,
    source: &mut Source<'_>,
) -> Result<Network> {
    let names = Names::new(graph, inputs)?;
    let outputs: Vec<Slot> =
        graph.output.iter().map(|output| names.slot(&output.name)).collect::<Result<_>>()?;
    let mut is_read = vec![false; names.0.len()];
    outputs.iter().for_each(|&slot| is_read[slot] = true);

    let mut layers = Vec::new();
    for proto in sorted(&graph.node)?.into_iter().rev() {
        let outputs = names.slots(&proto.output)?.into_iter();
        let outputs: Vec<_> = outputs.map(|slot| slot.filter(|&slot| is_read[slot])).collect();
        let Some(last_read) = outputs.iter().rposition(Option::is_some) else { continue };
        let (name, inputs) = (layer_name(proto), names.slots(&proto.input)?);
        inputs.iter().flatten().for_each(|&slot| is_read[slot] = true);
        let translation = Node::translate(proto, opset, last_read + 1, device, source)
            .map_err(Error::in_layer(name))?;
        layers.push(Layer { name: name.into(), translation, inputs, outputs });
    }
    layers.reverse();

    let mut constants = vec![None; is_read.len()];
    for proto in &graph.initializer {
        let (name, slot) = (&proto.name, names.slot(&proto.name)?);
        if is_read[slot] {
            let tensor =
                proto.to_tensor(source).map_err(|error| malformed(format!("{name:?}: {error}")))?;
            constants[slot] = Some(tensor.to(device)?);
        }
    }
    Network::new(constants, layers, outputs)
}

/// The nodes in the file's order, but for any that comes before one that it reads.
fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| named(&node.output).map(move |name| (name, at)));
    let producers: HashMap<&str, usize> = outputs.collect();
    let (mut readers, mut awaited) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    for (at, node) in nodes.iter().enumerate() {
        for &producer in named(&node.input).filter_map(|name| producers.get(name)) {
            readers[producer].push(at);
            awaited[at] += 1;
        }
    }

    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| awaited[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(at)) = ready.pop() {
        order.push(&nodes[at]);
        for &reader in &readers[at] {
            awaited[reader] -= 1;
            ready.extend((awaited[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match awaited.iter().position(|&count| count > 0) {
        Some(at) => Err(malformed(format!("node {:?} depends on a cycle", layer_name(&nodes[at])))),
        None => Ok(order),
    }
}
