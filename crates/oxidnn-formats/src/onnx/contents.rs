//! What a model declares: its inputs and outputs, its operators and its metadata.

use super::proto::{ElementTypeProto, GraphProto, ModelProto, TypeProto, ValueInfoProto};
use super::{malformed, tensor};
use crate::half::is_half;
use crate::{Metadata, Port, Result, Summary};
use std::collections::HashSet;

/// What an ONNX file declares, which is known even if its model cannot run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    /// What the model takes. One of a type that oxidnn lacks has only its name.
    pub inputs: Vec<Port>,
    /// What it gives.
    pub outputs: Vec<Port>,
    /// Its parameters are all the values of its initializers.
    pub summary: Summary,
}

impl Contents {
    pub(super) fn of(model: &ModelProto) -> Result<Contents> {
        let graph = main_graph(model)?;
        let stored: HashSet<&str> = graph.initializer.iter().map(|own| &*own.name).collect();
        let lenient =
            |info: &ValueInfoProto| port(info).unwrap_or_else(|_| Port::untyped(&info.name));
        let count = |dims: &[i64]| {
            dims.iter().fold(1, |count: usize, &size| count.saturating_mul(size as usize))
        };
        let parameters =
            graph.initializer.iter().map(|own| count(&own.dims)).fold(0, usize::saturating_add);
        Ok(Contents {
            inputs: graph
                .input
                .iter()
                .filter(|own| !stored.contains(&*own.name))
                .map(lenient)
                .collect(),
            outputs: graph.output.iter().map(lenient).collect(),
            summary: summary(model, graph, parameters),
        })
    }
}

pub(super) fn main_graph(model: &ModelProto) -> Result<&GraphProto> {
    let main = model.graph.as_ref().filter(|graph| !graph.output.is_empty());
    main.ok_or_else(|| malformed("it has no graph with an output"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(super) fn summary(model: &ModelProto, main: &GraphProto, parameters: usize) -> Summary {
    let metadata = Metadata {
        producer: text(&model.producer_name),
        producer_version: text(&model.producer_version),
        domain: text(&model.domain),
        version: model.model_version,
        description: text(&model.doc_string),
        graph_name: text(&main.name),
        graph_description: text(&main.doc_string),
        entries: model
            .metadata_props
            .iter()
            .map(|own| (text(&own.key), text(&own.value)))
            .collect(),
    };
    Summary::new("ONNX", operators(main), parameters, metadata)
}

/// The operator of each node, also within subgraphs.
fn operators(graph: &GraphProto) -> Box<dyn Iterator<Item = &str> + '_> {
    Box::new(graph.node.iter().flat_map(|node| {
        let subgraphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
        [&*node.op_type].into_iter().chain(subgraphs.flat_map(operators))
    }))
}

/// An output that was added to expose a layer is often just a name.
pub(super) fn output_port(info: &ValueInfoProto) -> Result<Port> {
    let is_untyped = |declared: &TypeProto| {
        declared.tensor_type.as_ref().is_some_and(|tensor| tensor.elem_type == 0)
    };
    if info.r#type.as_ref().is_none_or(is_untyped) {
        Ok(Port::untyped(&info.name))
    } else {
        port(info)
    }
}

/// The type within `declared`, if that is of the `kind`, and whether it is.
fn unwrapped(
    declared: &TypeProto,
    kind: fn(&TypeProto) -> Option<&ElementTypeProto>,
) -> (&TypeProto, bool) {
    kind(declared).map_or((declared, false), |own| (&own.elem_type, true))
}

pub(super) fn port(info: &ValueInfoProto) -> Result<Port> {
    let name = &info.name;
    let unknown =
        || malformed(format!("{name:?} is not declared as a tensor or a sequence of tensors"));
    let (declared, is_optional) =
        unwrapped(info.r#type.as_ref().ok_or_else(unknown)?, |own| own.optional_type.as_deref());
    let (declared, is_sequence) = unwrapped(declared, |own| own.sequence_type.as_deref());
    let declared = declared.tensor_type.as_ref().ok_or_else(unknown)?;
    let data_type = tensor::held_type(declared.elem_type.into())
        .map_err(|error| malformed(format!("{name:?}: {error}")))?;
    if is_half(data_type) && (is_sequence || is_optional) {
        return Err(malformed(format!(
            "{name:?} is a sequence or an optional value of {data_type}, which is not supported"
        )));
    }
    let port = Port::new(name, data_type).holding(is_sequence, is_optional);
    let Some(shape) = &declared.shape else { return Ok(port) };
    // Exporters write an open size as a name, as nothing, as -1 or as 0.
    let sizes = shape.dim.iter().map(|dim| dim.dim_value.filter(|&size| size > 0)?.try_into().ok());
    let names =
        shape.dim.iter().map(|dim| (!dim.dim_param.is_empty()).then(|| text(&dim.dim_param)));
    Ok(port.with_dims(sizes).with_axis_names(names))
}
