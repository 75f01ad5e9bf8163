//! Turning the nodes of lazy layers that read only constants into constants.

use crate::constant::Constant;
use crate::graph::Node;
use oxidnn_ops::Device;
use oxidnn_ops::ops::Formula;
use std::sync::Arc;

/// Up to this size a result is computed now, so that passes can read it, as they do scales.
const MAX_EAGER_ELEMENTS: usize = 1 << 18;

/// Dequantised weights, and what is made of them, stay expressions, in which a pass finds the bytes.
pub(super) fn of_node(node: &Node, device: &Device) -> Option<Constant> {
    let inputs = node.inputs.iter().map(|input| input.constant().cloned());
    let inputs: Vec<Constant> =
        inputs.collect::<Option<_>>().filter(|all: &Vec<_>| !all.is_empty())?;
    let is_stored = inputs.iter().all(Constant::is_stored);
    let constant = Constant::of(&**node.operator()?, inputs)?;
    let is_weights = node.op() == Some(&Formula::Dequantise) && constant.desc().rank() >= 2;
    if !is_stored || is_weights || constant.desc().element_count() > MAX_EAGER_ELEMENTS {
        return Some(constant);
    }
    Constant::new(Arc::unwrap_or_clone(constant.evaluate(device).ok()?)).ok()
}
