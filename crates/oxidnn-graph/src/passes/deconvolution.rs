//! Filling the vectors of a deconvolution with few channels, as at the end of a segmentation network.

use super::fold::Parameters;
use crate::constant::Constant;
use crate::graph::{Deferred, Graph, Node, Work};
use oxidnn_ops::ops::{Broadcast, Conv, Reshape, Transpose};
use oxidnn_ops::{Result, Tensor};

/// With fewer channels, a row of the result does not fill a vector.
const NARROW_CHANNELS: usize = 8;

/// Where the filters tile the result, each tap is a channel of a pointwise convolution, and those
/// channels are then spread over space.
pub(super) fn into_pointwise(graph: &mut Graph, node: &Node) -> Option<Node> {
    let conv = node.op::<Conv>().filter(|conv| conv.transposed.is_some())?;
    let Parameters { weights, bias } = Parameters::of(node).filter(|_| conv.fused.is_empty())?;
    let (&[inputs, channels], kernel) = weights.desc().dims().split_first_chunk()?;
    let (begin, end) = conv.window.padding.amounts()?;
    let tiles = conv.window.stride == kernel
        && conv.window.dilation.iter().all(|&dilation| dilation == 1)
        && begin.iter().chain(end).chain(conv.transposed.iter().flatten()).all(|&pad| pad == 0);
    let (axes, taps) = (kernel.len(), kernel.iter().product::<usize>());
    if !tiles || conv.groups > 1 || channels >= NARROW_CHANNELS {
        return None;
    }

    let taps_first = Transpose::new(Vec::from_iter((2..axes + 2).chain([1, 0])));
    let filters = [&[taps * channels, inputs][..], &vec![1; axes]].concat();
    let for_each_tap =
        |bias: Constant| bias.apply(Broadcast::new([taps, channels]), &[])?.reshape(&filters[..1]);
    let pointwise = Parameters {
        weights: weights.apply(taps_first, &[])?.reshape(&filters)?,
        bias: match bias {
            Some(bias) => Some(for_each_tap(bias)?),
            None => None,
        },
    };
    let deep = graph.insert(&node.layer, Conv::new(), pointwise.after(&node.inputs[0]))?;
    let kernel = kernel.to_vec();
    let work = Deferred::of(move |[deep]| spread(deep, &kernel, channels));
    Some(Node::new(&node.layer, Work::Deferred(work.into()), vec![deep], node.outputs.clone()))
}

/// From `[batch, taps * channels, space...]` to `[batch, channels, space * kernel...]`.
fn spread(deep: &Tensor, kernel: &[usize], channels: usize) -> Result<Tensor> {
    let (batch, space, axes) = (deep.dims()[0], &deep.dims()[2..], kernel.len());
    let split = Reshape::exactly(&[&[batch], kernel, &[channels], space].concat());
    let interleaved =
        [0, axes + 1].into_iter().chain((1..=axes).flat_map(|tap| [tap + axes + 1, tap]));
    let sizes = space.iter().zip(kernel).map(|(size, taps)| size * taps);
    let joined = Reshape::exactly(&Vec::from_iter([batch, channels].into_iter().chain(sizes)));
    deep.apply(split, &[])?.transpose(Vec::from_iter(interleaved))?.apply(joined, &[])
}
