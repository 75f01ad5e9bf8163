//! Rewrites that make a graph faster, and that change its finite results by rounding at most.

mod activations;
mod attention;
mod broadcast;
mod deconvolution;
mod fold;
mod fuse;
mod layer_norm;
mod padding;
mod pattern;
mod product;
mod scale_and_shift;

pub(crate) use product::Product;

use crate::graph::Graph;

/// Spelled-out functions are recognised before folding and fusing can take their parts.
pub(crate) fn optimise(graph: &mut Graph) {
    graph.rewrite(activations::recognise);
    graph.rewrite(layer_norm::recognise);
    graph.rewrite(layer_norm::absorb_scale_and_shift);
    graph.rewrite(scale_and_shift::merge);
    graph.rewrite(padding::into_convolution);
    graph.rewrite(fold::into_weights);
    graph.expand(attention::scale_into_projection);
    graph.rewrite(attention::mask_into_bias);
    graph.expand(deconvolution::into_pointwise);
    graph.expand(broadcast::gated_residual);
    graph.rewrite(fuse::into_producer);
    graph.rewrite(broadcast::repeated_operand);
}
