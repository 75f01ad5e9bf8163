//! Giving each name its slot, inlining the model's own functions, and putting the nodes in order.

use super::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, ModelProto, NodeProto,
    OperatorSetIdProto, SparseTensorProto, TensorProto, ValueInfoProto,
};
use super::{MAX_ITEMS, MAX_NESTING, malformed, too_deep};
use crate::Result;
use oxidnn_graph::Slot;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};
use std::sync::LazyLock;

/// Passes a function's output on to its caller.
static IDENTITY: LazyLock<NodeProto> =
    LazyLock::new(|| NodeProto { op_type: "Identity".into(), ..NodeProto::default() });

/// A node of the file, or of one call of a function.
pub(super) struct Resolved<'a> {
    pub(super) proto: &'a NodeProto,
    /// Within a function, it begins with the name of the call.
    pub(super) name: String,
    /// That of the default domain, if the model or the function names one.
    pub(super) opset: Option<i64>,
    pub(super) attributes: Vec<(&'a str, &'a AttributeProto)>,
    /// The attributes that are graphs.
    pub(super) subgraphs: Vec<(&'a str, Graph<'a>)>,
    pub(super) inputs: Vec<Option<Slot>>,
    /// What its subgraphs read of the graphs around them.
    pub(super) captured: Vec<Slot>,
    pub(super) outputs: Vec<Option<Slot>>,
}

pub(super) struct Graph<'a> {
    /// Any lower slot belongs to a graph around it.
    first_slot: Slot,
    pub(super) inputs: Vec<(&'a ValueInfoProto, Slot)>,
    pub(super) nodes: Vec<Resolved<'a>>,
    /// `None` stands for an output that nothing reads.
    pub(super) outputs: Vec<(&'a ValueInfoProto, Option<Slot>)>,
}

pub(super) struct Initializer<'a> {
    pub(super) slot: Slot,
    /// Of a sparse one, only the values that it lists.
    pub(super) values: &'a TensorProto,
    pub(super) sparse: Option<&'a SparseTensorProto>,
    /// The input of the main graph for which it is the default.
    pub(super) input: Option<&'a ValueInfoProto>,
}

/// A model's main graph, and what its slots stand for.
pub(super) struct Model<'a> {
    pub(super) graph: Graph<'a>,
    pub(super) slot_count: usize,
    pub(super) initializers: Vec<Initializer<'a>>,
    /// Names that nothing defines, which is an error only if an output depends on one.
    pub(super) undefined: Vec<(Slot, &'a str)>,
}

impl Resolved<'_> {
    /// The operator's name, after its domain unless that is the default one.
    pub(super) fn operator(&self) -> String {
        match &self.proto.domain {
            domain if is_standard(domain) => self.proto.op_type.clone(),
            domain => format!("{domain}.{}", self.proto.op_type),
        }
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().flatten().chain(&self.captured).copied()
    }

    pub(super) fn find_captured(&mut self) {
        let free = self.subgraphs.iter().flat_map(|(_, graph)| {
            let outputs = graph.outputs.iter().filter_map(|&(_, slot)| slot);
            let reads = graph.nodes.iter().flat_map(Resolved::reads).chain(outputs);
            reads.filter(|&slot| slot < graph.first_slot)
        });
        self.captured = BTreeSet::from_iter(free).into_iter().collect();
    }
}

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(super) fn resolve<'a>(model: &'a ModelProto, graph: &'a GraphProto) -> Result<Model<'a>> {
    let functions =
        model.functions.iter().map(|own| ((&*own.domain, &*own.name, &*own.overload), own));
    let mut resolver = Resolver { functions: functions.collect(), ..Resolver::default() };
    let mut scope = Scope { opset: opset(&model.opset_import), ..Scope::default() };
    let graph = resolver.graph(graph, &mut scope)?;
    let Resolver { slot_count, initializers, undefined, .. } = resolver;
    Ok(Model { graph, slot_count, initializers, undefined })
}

fn opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().filter(|import| is_standard(&import.domain)).map(|import| import.version).max()
}

/// What the nodes of the main graph, or of one call of a function, can see.
#[derive(Default)]
struct Scope<'a> {
    /// The innermost graph is the last. A function's input that is left out has no slot.
    names: Vec<HashMap<&'a str, Option<Slot>>>,
    /// Those of the call.
    attributes: HashMap<&'a str, &'a AttributeProto>,
    opset: Option<i64>,
    prefix: String,
    /// The subgraphs and calls around it.
    depth: usize,
}

#[derive(Default)]
struct Resolver<'a> {
    /// By domain, name and overload.
    functions: HashMap<(&'a str, &'a str, &'a str), &'a FunctionProto>,
    slot_count: usize,
    initializers: Vec<Initializer<'a>>,
    undefined: Vec<(Slot, &'a str)>,
    /// The names, nodes and attributes so far. A few functions that call each other can make billions.
    items: usize,
}

impl<'a> Resolver<'a> {
    fn graph(&mut self, proto: &'a GraphProto, scope: &mut Scope<'a>) -> Result<Graph<'a>> {
        let sparse = proto.sparse_initializer.iter().map(|own| (&own.values, Some(own)));
        let stored = Vec::from_iter(proto.initializer.iter().map(|own| (own, None)).chain(sparse));
        self.count(1 + proto.input.len() + stored.len() + proto.output.len())?;
        let first_slot = self.slot_count;
        scope.names.push(HashMap::new());
        // Older files list each initializer as an input too.
        let initialised: HashSet<&str> = stored.iter().map(|own| &*own.0.name).collect();
        let inputs = proto.input.iter().filter(|input| !initialised.contains(&*input.name));
        let inputs = inputs.map(|input| Ok((input, self.define(&input.name, scope)?)));
        let inputs = inputs.collect::<Result<_>>()?;
        let main_inputs = proto.input.iter().filter(|_| scope.depth == 0);
        let main_inputs: HashMap<_, _> = main_inputs.map(|own| (&*own.name, own)).collect();
        for (values, sparse) in stored {
            let (slot, input) =
                (self.define(&values.name, scope)?, main_inputs.get(&*values.name).copied());
            self.initializers.push(Initializer { slot, values, sparse, input });
        }
        let mut nodes = Vec::new();
        self.nodes(&proto.node, scope, &mut nodes)?;
        let outputs = proto.output.iter().map(|output| {
            let slot = self.slot(&output.name, scope);
            (output, Some(slot.unwrap_or_else(|| self.undefined(&output.name))))
        });
        let outputs = outputs.collect();
        scope.names.pop();
        Ok(Graph { first_slot, inputs, nodes: sorted(nodes)?, outputs })
    }

    fn count(&mut self, items: usize) -> Result<()> {
        self.items += items;
        if self.items > MAX_ITEMS {
            return Err(malformed(format!(
                "with its functions inlined, its names, nodes and attributes pass the limit of {MAX_ITEMS}"
            )));
        }
        Ok(())
    }

    fn new_slot(&mut self) -> Slot {
        self.slot_count += 1;
        self.slot_count - 1
    }

    fn define(&mut self, name: &'a str, scope: &mut Scope<'a>) -> Result<Slot> {
        let (slot, names) = (self.new_slot(), scope.names.last_mut().expect("a graph is open"));
        match names.insert(name, Some(slot)) {
            None => Ok(slot),
            Some(_) => Err(malformed(format!("{name:?} is defined twice"))),
        }
    }

    fn undefined(&mut self, name: &'a str) -> Slot {
        let slot = self.new_slot();
        self.undefined.push((slot, name));
        slot
    }

    /// An empty name stands for an input or an output that is left out.
    fn slot(&mut self, name: &'a str, scope: &Scope<'a>) -> Option<Slot> {
        if name.is_empty() {
            return None;
        }
        let known = scope.names.iter().rev().find_map(|names| names.get(name).copied());
        known.unwrap_or_else(|| Some(self.undefined(name)))
    }

    fn nodes(
        &mut self,
        protos: &'a [NodeProto],
        scope: &mut Scope<'a>,
        nodes: &mut Vec<Resolved<'a>>,
    ) -> Result<()> {
        for name in protos.iter().flat_map(|proto| &proto.output).filter(|name| !name.is_empty()) {
            self.define(name, scope)?;
        }
        for proto in protos {
            let node = self.node(proto, scope)?;
            match self.functions.get(&(&*proto.domain, &*proto.op_type, &*proto.overload)) {
                Some(function) => self.inline(function, node, scope, nodes)?,
                None => nodes.push(node),
            }
        }
        Ok(())
    }

    fn node(&mut self, proto: &'a NodeProto, scope: &mut Scope<'a>) -> Result<Resolved<'a>> {
        // Exporters need not name a node, but they must name its outputs.
        let names = [&proto.name].into_iter().chain(&proto.output);
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or(&proto.op_type);
        let name = format!("{}{name}", scope.prefix);
        self.count(
            1 + name.len() / 64 + proto.input.len() + proto.output.len() + proto.attribute.len(),
        )?;
        let (mut attributes, mut subgraphs) = (Vec::new(), Vec::new());
        for own in &proto.attribute {
            if !own.ref_attr_name.is_empty() {
                // One that the call leaves out, and that has no default, is left out here too.
                let given = scope.attributes.get(&*own.ref_attr_name);
                attributes.extend(given.map(|&given| (&*own.name, given)));
            } else if let Some(graph) = own.g.as_deref().filter(|_| own.is(AttributeType::Graph)) {
                scope.depth = deeper(scope.depth)?;
                subgraphs.push((&*own.name, self.graph(graph, scope)?));
                scope.depth -= 1;
            } else {
                attributes.push((&*own.name, own));
            }
        }
        let mut slots =
            |names: &'a [String]| names.iter().map(|own| self.slot(own, scope)).collect();
        let (inputs, outputs) = (slots(&proto.input), slots(&proto.output));
        let (opset, captured) = (scope.opset, Vec::new());
        let mut node =
            Resolved { proto, name, opset, attributes, subgraphs, inputs, captured, outputs };
        node.find_captured();
        Ok(node)
    }

    fn inline(
        &mut self,
        function: &'a FunctionProto,
        call: Resolved<'a>,
        caller: &Scope<'a>,
        nodes: &mut Vec<Resolved<'a>>,
    ) -> Result<()> {
        let (name, inputs, outputs) = (&function.name, &function.input, &function.output);
        if call.inputs.len() > inputs.len() || call.outputs.len() > outputs.len() {
            return Err(malformed(format!(
                "node {:?} does not fit the function {name:?}, from {inputs:?} to {outputs:?}",
                call.name
            )));
        } else if !call.subgraphs.is_empty() {
            return Err(malformed(format!(
                "a graph as an attribute of the function {name:?} is not supported"
            )));
        }
        self.count(inputs.len() + function.attribute_proto.len() + function.opset_import.len())?;
        let given = call.inputs.iter().copied().chain(std::iter::repeat(None));
        let defaults = function.attribute_proto.iter().map(|own| (&*own.name, own));
        let mut scope = Scope {
            names: vec![inputs.iter().map(String::as_str).zip(given).collect()],
            attributes: defaults.chain(call.attributes).collect(),
            opset: opset(&function.opset_import).or(caller.opset),
            prefix: format!("{}/", call.name),
            depth: deeper(caller.depth)?,
        };
        self.nodes(&function.node, &mut scope, nodes)?;
        for (name, &output) in outputs.iter().zip(&call.outputs) {
            self.count(1 + call.name.len() / 64)?;
            nodes.push(Resolved {
                proto: &IDENTITY,
                name: call.name.clone(),
                opset: scope.opset,
                attributes: Vec::new(),
                subgraphs: Vec::new(),
                inputs: vec![self.slot(name, &scope)],
                captured: Vec::new(),
                outputs: vec![output],
            });
        }
        Ok(())
    }
}

fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_NESTING { Ok(depth + 1) } else { Err(malformed(too_deep())) }
}

/// The nodes in the file's order, but for any that comes before one that it reads.
fn sorted(nodes: Vec<Resolved<'_>>) -> Result<Vec<Resolved<'_>>> {
    let numbered = || nodes.iter().enumerate();
    let outputs =
        numbered().flat_map(|(at, node)| node.outputs.iter().flatten().map(move |&own| (own, at)));
    let producers: HashMap<Slot, usize> = outputs.collect();
    let (mut readers, mut awaited) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    for (at, node) in numbered() {
        for &producer in node.reads().filter_map(|slot| producers.get(&slot)) {
            readers[producer].push(at);
            awaited[at] += 1;
        }
    }

    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| awaited[at] == 0).map(Reverse).collect();
    let mut waiting = Vec::from_iter(nodes.into_iter().map(Some));
    let mut order = Vec::with_capacity(waiting.len());
    while let Some(Reverse(at)) = ready.pop() {
        order.extend(waiting[at].take());
        for &reader in &readers[at] {
            awaited[reader] -= 1;
            ready.extend((awaited[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waiting.iter().flatten().next() {
        Some(node) => Err(malformed(format!("node {:?} depends on a cycle", node.name))),
        None => Ok(order),
    }
}
