//! Recording a function's graph by running it on placeholders.

use super::{Constant, Graph, Node, Operand};
use crate::lock;
use oxidnn_ops::internal::Recorder;
use oxidnn_ops::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// A network. It may call its second argument to name the layer that the next operators belong to.
pub(crate) type Function =
    dyn Fn(&[Tensor], &dyn Fn(&Arc<str>)) -> crate::Result<Vec<Tensor>> + Send + Sync;

#[derive(Default)]
struct Tracer {
    graph: Mutex<Graph>,
    layer: Mutex<Option<Arc<str>>>,
    read: AtomicBool,
}

/// Gives `None` if the function needs the values of its inputs, and so has no one graph.
pub(crate) fn trace(
    device: &Device,
    inputs: &[MemoryDesc],
    function: &Function,
) -> crate::Result<Option<Graph>> {
    let tracer = Arc::new(Tracer::default());
    let placeholder = |desc| {
        Tensor::placeholder(device, desc, tracer.clone(), lock(&tracer.graph).add_value(desc))
    };
    let inputs: Vec<Tensor> = inputs.iter().map(placeholder).collect();
    let outputs = function(&inputs, &|layer| *lock(&tracer.layer) = Some(layer.clone()));
    if tracer.read.load(Ordering::Relaxed) {
        return Ok(None);
    }
    let outputs = outputs?;

    let mut graph = mem::take(&mut *lock(&tracer.graph));
    let outputs: Vec<_> =
        outputs.iter().map(|output| graph.operand(output)).collect::<Result<_>>()?;
    graph.add_readers(&outputs);
    Ok(Some(Graph { outputs, ..graph }))
}

impl Recorder for Tracer {
    fn record(
        &self,
        op: &dyn Operator,
        inputs: &[&Tensor],
        outputs: &[MemoryDesc],
    ) -> Result<Vec<usize>> {
        let mut graph = lock(&self.graph);
        let position = graph.nodes.len();
        let inputs: Vec<_> =
            inputs.iter().map(|input| graph.operand(input)).collect::<Result<_>>()?;
        let outputs: Vec<_> = outputs.iter().map(|desc| graph.add_value(desc)).collect();
        let layer = lock(&self.layer).clone().unwrap_or_else(|| format!("#{position}").into());
        graph.add_readers(&inputs);
        graph.push(Node { layer, op: op.to_shared(), inputs, outputs: outputs.clone() });
        Ok(outputs)
    }

    fn note_read(&self) {
        self.read.store(true, Ordering::Relaxed);
    }
}

impl Graph {
    fn operand(&self, tensor: &Tensor) -> Result<Operand> {
        match tensor.placeholder_number() {
            None => Constant::new(tensor.clone()).map(Operand::Constant),
            Some(number)
                if self.values.get(number).is_some_and(|own| own.desc == *tensor.desc()) =>
            {
                Ok(Operand::Value(number))
            }
            Some(_) => Err(Error::invalid("model", format!("{tensor:?} is from an earlier call"))),
        }
    }
}
