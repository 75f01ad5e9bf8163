//! From resolved nodes to layers.
//!
//! Values that the file declares as `f16` or `bf16` are held in `f32`, as on other CPU engines:
//! models rely on sums and squares that would overflow otherwise. They are rounded only by a Cast
//! to such a type, and at the model's outputs.

use super::control::Control;
use super::malformed;
use super::node::{Node, Op};
use super::operators::{self, Found};
use super::proto::TensorProto;
use super::resolve::{Graph, Resolved};
use super::small_types::SmallType;
use super::source::Source;
use crate::half::{conversion, is_half, rounding_error, widened};
use crate::{Error, Result};
use oxidnn_graph::{Action, Body, Layer, Slot};
use oxidnn_ops::{DataType, Device, Random, Tensor};
use prost::Message;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const OPSETS: RangeInclusive<i64> = 7..=29;
/// The operators that take a [`SmallType`]: those that give them too, and the others.
const MOVES_SMALL_TYPES: [&str; 6] =
    ["Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];
const READS_SMALL_TYPES: [&str; 7] = [
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "GatherBlockQuantized",
    "QuantizeLinear",
    "Shape",
    "Size",
];

/// All that a translation depends on: the operator, its opset, its outputs, its attributes, and
/// the half types and the small types of its inputs.
type TranslationKey<'a> = (
    &'a str,
    i64,
    [usize; 2],
    Vec<(&'a str, Vec<u8>)>,
    Vec<Option<DataType>>,
    Vec<Option<SmallType>>,
);

pub(super) struct Translator<'a, 's> {
    device: &'a Device,
    source: &'a mut Source<'s>,
    /// By slot: the type that the file gives a value that is held in `f32`, if that is narrower.
    pub(super) half_types: Vec<Option<DataType>>,
    /// Those that the file gives to values.
    pub(super) small_types: HashMap<Slot, SmallType>,
    signatures: HashMap<TranslationKey<'a>, usize>,
    /// Each call of a function names the same tensors again.
    tensors: HashMap<*const TensorProto, (Tensor, DataType)>,
    /// The layers that give the present graph its seeds. They come first, where they end no segment.
    seeds: Vec<Layer>,
}

impl<'a, 's> Translator<'a, 's> {
    pub(super) fn new(device: &'a Device, source: &'a mut Source<'s>, slot_count: usize) -> Self {
        let (half_types, (signatures, tensors, seeds)) =
            (vec![None; slot_count], Default::default());
        Translator {
            device,
            source,
            half_types,
            small_types: HashMap::new(),
            signatures,
            tensors,
            seeds,
        }
    }

    /// The values of a stored tensor, and the type in which they were stored.
    pub(super) fn tensor(&mut self, proto: &TensorProto) -> oxidnn_ops::Result<(Tensor, DataType)> {
        if let Some(known) = self.tensors.get(&std::ptr::from_ref(proto)) {
            return Ok(known.clone());
        }
        let stored = proto.to_tensor(self.source)?.to(self.device)?;
        let read = (widened(&stored)?, stored.data_type());
        self.tensors.insert(proto, read.clone());
        Ok(read)
    }

    pub(super) fn layers(&mut self, graph: &Graph<'a>) -> Result<Vec<Layer>> {
        let outer = std::mem::take(&mut self.seeds);
        let layers: Vec<_> =
            graph.nodes.iter().map(|node| self.layer(node)).collect::<Result<_>>()?;
        Ok(std::mem::replace(&mut self.seeds, outer).into_iter().chain(layers).collect())
    }

    fn layer(&mut self, resolved: &Resolved<'a>) -> Result<Layer> {
        let (op_type, opset) = (&resolved.proto.op_type, checked_opset(resolved.opset)?);
        match Control::find(op_type) {
            Some((name, control)) => self.control(resolved, Op(name), control, opset),
            None => self.operator(resolved, opset).map_err(Error::in_layer(&resolved.name)),
        }
    }

    fn operator(&mut self, resolved: &Resolved<'a>, opset: i64) -> oxidnn_ops::Result<Layer> {
        let half_types =
            Vec::from_iter(resolved.inputs.iter().map(|slot| self.half_types[(*slot)?]));
        let (name, translator) = operators::find(&resolved.operator()).expect("others are refused");
        let small_inputs = self.small_inputs(resolved, Op(name))?;
        let (device, read_tensor) = (self.device, &mut |proto: &TensorProto| self.tensor(proto));
        let mut node =
            Node::new(Op(name), resolved, opset, half_types.clone(), device, read_tensor);
        node.small_inputs.clone_from(&small_inputs);
        let action = match translator {
            Found::OnTensors(translator) => Action::Apply(translator(&mut node)?),
            Found::OnValues(translator) => Action::Run(translator(&mut node)?),
        };
        if let Some((graph, _)) = resolved.subgraphs.first() {
            return Err(node.op.unsupported(format!("it has the graph {graph:?}")));
        }
        node.refuse_other_attributes()?;
        let (counts, half_type) = ([node.outputs_read, node.output_count()], node.half_type);
        let (is_lazy, half_outputs, seed) = (node.is_lazy, node.half_outputs, node.seed);
        let moved = MOVES_SMALL_TYPES.contains(&name).then(|| small_inputs[0]).flatten();
        if let Some(small) = node.small_output.or(moved) {
            self.small_types.extend(resolved.outputs.iter().flatten().map(|&slot| (slot, small)));
        }
        for slot in resolved.outputs.iter().take(half_outputs).flatten() {
            self.half_types[*slot] = half_type;
        }

        // A node without inputs is a constant, which runs only once.
        let signature = (!resolved.inputs.is_empty()).then(|| {
            let attributes =
                resolved.attributes.iter().map(|(name, own)| (*name, own.encode_to_vec()));
            let count = self.signatures.len();
            let signature = (name, opset, counts, attributes.collect(), half_types, small_inputs);
            *self.signatures.entry(signature).or_insert(count)
        });
        let (mut inputs, outputs) = (resolved.inputs.clone(), resolved.outputs.clone());
        inputs.extend(seed.map(|seed| Some(self.seed(&resolved.name, seed))));
        let layer = Layer::new(&*resolved.name, name, action, inputs, outputs);
        Ok(Layer {
            signature,
            is_lazy,
            is_identity: name == "Identity",
            gives_sizes: name == "Shape",
            constant_error: half_type.map_or(0.0, rounding_error),
            ..layer
        })
    }

    /// A slot with a new seed each time that its graph runs. They follow from the node's own, or else from its place.
    fn seed(&mut self, name: &str, own: Option<f32>) -> Slot {
        let (slot, runs) = (self.new_slot(), AtomicU64::new(0));
        let random = Random::new(own.map_or(!(slot as u64), |own| own.to_bits().into()));
        let next = move |_| {
            let seed = random.fork(runs.fetch_add(1, Ordering::Relaxed)).next_u64();
            Ok(vec![Tensor::from_slice(&[], &[seed.cast_signed()])?.into()])
        };
        self.seeds.push(Layer::new(
            name,
            "seed",
            Action::Run(Arc::new(next)),
            Vec::new(),
            vec![Some(slot)],
        ));
        slot
    }

    /// Refuses an operator that would treat them as the types in which they are held.
    fn small_inputs(
        &self,
        resolved: &Resolved<'a>,
        op: Op,
    ) -> oxidnn_ops::Result<Vec<Option<SmallType>>> {
        let types = Vec::from_iter(
            resolved.inputs.iter().map(|slot| self.small_types.get(&(*slot)?).copied()),
        );
        let name = op.0.rsplit('.').next().unwrap_or_default();
        let takes_them = MOVES_SMALL_TYPES.contains(&name) || READS_SMALL_TYPES.contains(&name);
        match types.iter().flatten().next().filter(|_| !takes_them) {
            Some(small) => Err(op.unsupported(format!("it has an input of {} bits", small.bits()))),
            None => Ok(types),
        }
    }

    fn control(
        &mut self,
        resolved: &Resolved<'a>,
        op: Op,
        control: Control,
        opset: i64,
    ) -> Result<Layer> {
        let in_layer = || Error::in_layer(&resolved.name);
        let no_tensors = &mut |_: &TensorProto| unreachable!("it has no such attribute");
        let mut node = Node::new(op, resolved, opset, Vec::new(), self.device, no_tensors);
        control.check(&node, resolved).map_err(in_layer())?;
        self.small_inputs(resolved, op).map_err(in_layer())?;

        let mut bodies = Vec::new();
        for name in control.graph_names() {
            let (_, graph) =
                resolved.subgraphs.iter().find(|own| own.0 == *name).expect("it was checked");
            for (&(_, inner), outer) in graph.inputs.iter().zip(&resolved.inputs) {
                self.half_types[inner] = outer.and_then(|outer| self.half_types[outer]);
            }
            let layers = self.layers(graph)?;
            let inner = graph.outputs.iter().skip(control.output_offset());
            for (outer, &(_, inner)) in resolved.outputs.iter().zip(inner) {
                if let (&Some(outer), Some(inner)) = (outer, inner) {
                    self.half_types[outer] = self.half_types[inner];
                    let small = self.small_types.get(&inner).map(|&own| (outer, own));
                    self.small_types.extend(small);
                }
            }
            let inputs = graph.inputs.iter().map(|&(_, slot)| slot).collect();
            let outputs = graph.outputs.iter().filter_map(|&(_, slot)| slot).collect();
            bodies.push(Body::new(inputs, layers, outputs));
        }
        let action = control.action(&mut node, resolved, bodies).map_err(in_layer())?;
        node.refuse_other_attributes().map_err(in_layer())?;

        // The bodies give the state, and those of the other outputs that are read.
        let state = control.state(resolved);
        let last_state = (0..state.len()).map(|at| resolved.outputs.get(at).copied().flatten());
        let others = resolved.outputs.iter().skip(state.len()).copied().filter(Option::is_some);
        let mut inputs = resolved.inputs.clone();
        inputs.resize(inputs.len().max(state.end), None);
        let layer =
            Layer::new(&*resolved.name, op.0, action, inputs, last_state.chain(others).collect());
        Ok(Layer { captured: resolved.captured.clone(), ..layer })
    }

    /// A new slot for the model's input `wide`, and the layer that widens it, if it has a half type.
    pub(super) fn widen_input(
        &mut self,
        wide: Slot,
        declared: Option<DataType>,
    ) -> Option<(Slot, Layer)> {
        self.half_types[wide] = Some(declared.filter(|&own| is_half(own))?);
        let given = self.new_slot();
        Some((given, conversion("input", given, wide, DataType::F32)))
    }

    /// The same for rounding an output. Its declaration decides, if it has a type.
    pub(super) fn round_output(
        &mut self,
        wide: Slot,
        declared: Option<DataType>,
    ) -> Option<(Slot, Layer)> {
        let half_type = declared.or(self.half_types[wide]).filter(|&own| is_half(own))?;
        let rounded = self.new_slot();
        Some((rounded, conversion("output", wide, rounded, half_type)))
    }

    fn new_slot(&mut self) -> Slot {
        self.half_types.push(None);
        self.half_types.len() - 1
    }
}

fn checked_opset(opset: Option<i64>) -> Result<i64> {
    match opset {
        Some(opset) if OPSETS.contains(&opset) => Ok(opset),
        Some(opset) => Err(malformed(format!(
            "it has opset {opset}, and only {} to {} are supported",
            OPSETS.start(),
            OPSETS.end()
        ))),
        None => Err(malformed("it names no opset")),
    }
}
