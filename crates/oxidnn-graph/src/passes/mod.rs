//! Rewrites that make a graph faster, and that change its finite results by rounding at most.

mod activations;
mod attention;
mod bands;
mod broadcast;
mod constants;
mod deconvolution;
mod fold;
mod fuse;
mod group_norm;
mod layer_norm;
mod narrow;
mod padding;
mod pattern;
mod product;
mod quantised;
mod rotary;
mod scale_and_shift;

pub(crate) use product::Product;

use crate::graph::Graph;
use oxidnn_ops::Device;

/// Spelled-out functions are recognised before folding and fusing can take their parts.
/// The graph will run on `target`, and constants are computed on its host.
pub(crate) fn optimise(graph: &mut Graph, target: &Device) {
    let device = target.host();
    graph.fold(|node| constants::of_node(node, device));
    quantised::make_unsigned(graph);
    graph.rewrite(quantised::recognise_product);
    graph.rewrite(|graph, node| quantised::recognise_blocks(graph, node, device));
    graph.rewrite(|graph, node| quantised::drop_zero_points(graph, node, device));
    graph.rewrite(quantised::absorb_cast);
    graph.rewrite(activations::recognise);
    graph.rewrite(activations::recognise_snake);
    graph.rewrite(layer_norm::recognise);
    graph.rewrite(layer_norm::absorb_scale_and_shift);
    graph.expand(group_norm::recognise);
    graph.rewrite(group_norm::absorb_scale_and_shift);
    graph.expand(rotary::recognise);
    graph.rewrite(scale_and_shift::merge);
    graph.expand(attention::transpose_in_one_step);
    graph.expand(attention::recognise);
    graph.rewrite(padding::into_convolution);
    graph.rewrite(fold::into_weights);
    graph.expand(deconvolution::into_pointwise);
    graph.expand(broadcast::gated_residual);
    if target.is_host() {
        graph.expand(broadcast::gate_into_weights);
    }
    graph.rewrite(fuse::into_producer);
    graph.rewrite(quantised::absorb_quantising);
    graph.expand(|graph, node| quantised::keep_bytes(graph, node, device));
    graph.rewrite(broadcast::repeated_operand);
    graph.rewrite(activations::gate);
    graph.join_producers(layer_norm::with_residual);
    graph.rewrite(|_, node| narrow::weights(node, device));
    graph.expand(narrow::table);
    if target.is_host() {
        graph.rewrite(|graph, node| bands::join(graph, node, device));
    }
}
