//! Running a depthwise layer together with its neighbours, so that their large results stay in the cache.

use crate::graph::{Graph, Node};
use oxidnn_ops::internal::ConvChain;
use oxidnn_ops::ops::Conv;
use oxidnn_ops::{Device, MemoryDesc};
use std::sync::Arc;

/// Joins a grouped layer to the convolution before it, and then the next one to them.
pub(super) fn join(graph: &Graph, node: &Node, device: &Device) -> Option<Node> {
    let layer = |node: &Node| Some((node.op::<Conv>()?.clone(), node.inputs.len() - 1));
    let (last, producer) = (layer(node)?, graph.private_producer(&node.inputs[0])?);
    let mut layers = match producer.op::<ConvChain>() {
        Some(chain) => chain.layers.clone(),
        None => vec![layer(producer)?],
    };
    layers.push(last);
    let are_grouped = Vec::from_iter(layers.iter().map(|layer| layer.0.groups > 1));
    let fits = matches!(are_grouped[..], [false, true] | [false, true, false]);
    let chain = fits.then_some(ConvChain { layers, band_lines: None })?;
    let inputs = producer.inputs.iter().chain(&node.inputs[1..]);
    let descs: Vec<MemoryDesc> = inputs.clone().map(|input| graph.desc(input).clone()).collect();
    device.prepare_anew(&chain, &descs, &[], &[]).ok()?;
    graph.fuse([producer, node], Arc::new(chain), inputs.cloned())
}
