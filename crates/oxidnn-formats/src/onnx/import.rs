//! From a decoded model to a network with its inputs and outputs.

use super::proto::{GraphProto, TypeProto, ValueInfoProto};
use super::prune::prune;
use super::resolve::{Model, resolve};
use super::small_types::SmallType;
use super::source::Source;
use super::translate::Translator;
use super::{malformed, tensor};
use crate::half::is_half;
use crate::{Error, Imported, Port, Result, Summary};
use oxidnn_graph::{Block, Network};
use oxidnn_ops::Device;

pub(super) fn import(mut source: Source<'_>, device: &Device) -> Result<Imported> {
    let proto = source.decode()?;
    let main = proto.graph.as_ref().filter(|graph| !graph.output.is_empty());
    let main = main.ok_or_else(|| malformed("it has no graph with an output"))?;
    let Model { mut graph, slot_count, initializers, undefined } = resolve(&proto, main)?;
    let needs = prune(&mut graph, slot_count);
    if !needs.unsupported.is_empty() {
        return Err(Error::unsupported_operators(needs.unsupported));
    } else if let Some((_, name)) = undefined.iter().find(|&&(slot, _)| needs.is_read[slot]) {
        return Err(malformed(format!("nothing defines {name:?}")));
    }
    let inputs: Vec<Port> =
        graph.inputs.iter().map(|(info, _)| port(info)).collect::<Result<_>>()?;
    let outputs: Vec<Port> = main.output.iter().map(output_port).collect::<Result<_>>()?;

    let mut translator = Translator::new(device, &mut source, slot_count);
    let mut constants = vec![None; slot_count];
    for (slot, proto) in initializers.into_iter().filter(|&(slot, _)| needs.is_read[slot]) {
        let unreadable = |error| malformed(format!("{:?}: {error}", proto.name));
        let (tensor, stored) = translator.tensor(proto).map_err(unreadable)?;
        (constants[slot], translator.half_types[slot]) =
            (Some(tensor), is_half(stored).then_some(stored));
        translator.small_types.extend(proto.small_type().map(|own| (slot, own)));
    }
    let (mut layers, mut input_slots, mut output_slots) = (Vec::new(), Vec::new(), Vec::new());
    for (&(info, slot), port) in graph.inputs.iter().zip(&inputs) {
        let declared = info.r#type.as_ref().and_then(|declared| declared.tensor_type.as_ref());
        translator.small_types.extend(
            declared.and_then(|own| SmallType::of(own.elem_type.into())).map(|own| (slot, own)),
        );
        let (given, layer) = translator.widen_input(slot, port.data_type()).unzip();
        input_slots.push(given.unwrap_or(slot));
        layers.extend(layer);
    }
    layers.extend(translator.layers(&graph)?);
    for (slot, port) in graph.outputs.iter().filter_map(|&(_, slot)| slot).zip(&outputs) {
        let (rounded, layer) = translator.round_output(slot, port.data_type()).unzip();
        output_slots.push(rounded.unwrap_or(slot));
        layers.extend(layer);
    }
    constants.resize(translator.half_types.len(), None);
    drop(translator);

    let network = Network::new(constants, Block::new(input_slots, layers, output_slots))?;
    let summary = Summary::new("ONNX", operators(main), &network);
    Ok(Imported { inputs, outputs, network, summary })
}

/// The operator of each node, also within subgraphs.
fn operators(graph: &GraphProto) -> Box<dyn Iterator<Item = &str> + '_> {
    Box::new(graph.node.iter().flat_map(|node| {
        let subgraphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
        [&*node.op_type].into_iter().chain(subgraphs.flat_map(operators))
    }))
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
    let data_type = tensor::held_type(declared.elem_type.into());
    let port = Port::new(name, data_type.map_err(|error| malformed(format!("{name:?}: {error}")))?);
    let Some(shape) = &declared.shape else { return Ok(port) };
    // Exporters write an open size as a name, as nothing, as -1 or as 0.
    let sizes = shape.dim.iter().map(|dim| dim.dim_value.filter(|&size| size > 0));
    Ok(port.with_dims(sizes.map(|size| size?.try_into().ok())))
}
