//! From a decoded model to a network with its inputs and outputs.

use super::contents::{main_graph, output_port, port, summary};
use super::malformed;
use super::prune::prune;
use super::resolve::{Initializer, Model, resolve};
use super::small_types::SmallType;
use super::source::Source;
use super::translate::Translator;
use crate::half::is_half;
use crate::{Error, Imported, Port, Result};
use oxidnn_graph::{Body, Network};
use oxidnn_ops::{Device, Tensor};

/// Before this version of the format, every initializer had to be listed as an input.
const FIRST_VERSION_WITH_DEFAULTS: i64 = 4;

pub(super) fn import(mut source: Source<'_>, device: &Device) -> Result<Imported> {
    let proto = source.decode()?;
    let main = main_graph(&proto)?;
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

    let with_input =
        initializers.iter().filter(|_| proto.ir_version >= FIRST_VERSION_WITH_DEFAULTS);
    let defaults = with_input.filter_map(|own| Some((port(own.input?).ok()?, own.slot)));
    let (defaults, default_slots) = defaults.unzip();

    let mut translator = Translator::new(device, &mut source, slot_count);
    let mut constants = vec![None; slot_count];
    let needed = initializers.iter().filter(|own| needs.is_read[own.slot]);
    let mut dense_bytes = 0;
    for own in needed {
        let unreadable = |error| malformed(format!("{:?}: {error}", own.values.name));
        let tensor = read(&mut translator, own).map_err(unreadable)?;
        dense_bytes += own.sparse.map_or(0, |_| tensor.desc().size_in_bytes());
        if dense_bytes > device.size_limit() {
            return Err(malformed(format!(
                "its sparse tensors are above the limit of {} bytes",
                device.size_limit()
            )));
        }
        constants[own.slot] = Some(tensor);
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

    let network =
        Network::new(constants, Body::new(input_slots, layers, output_slots), default_slots)?;
    let summary = summary(&proto, main, network.parameter_count());
    Ok(Imported { inputs, defaults, outputs, network, summary })
}

fn read(translator: &mut Translator<'_, '_>, own: &Initializer<'_>) -> oxidnn_ops::Result<Tensor> {
    let (values, stored) = translator.tensor(own.values)?;
    translator.half_types[own.slot] = is_half(stored).then_some(stored);
    translator.small_types.extend(own.values.small_type().map(|small| (own.slot, small)));
    let Some(sparse) = own.sparse else { return Ok(values) };
    sparse.to_tensor(&values, &translator.tensor(&sparse.indices)?.0)
}
