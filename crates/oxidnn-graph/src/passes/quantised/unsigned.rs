//! Holding signed activations as unsigned ones, which is what integer products take.

use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand, ValueId};
use oxidnn_ops::ops::Formula;
use oxidnn_ops::{DataType, Tensor};
use std::collections::HashMap;

/// Where only Dequantise reads the result of a Quantise, 128 is added to the zero points of both.
pub(in crate::passes) fn make_unsigned(graph: &mut Graph) {
    // By value: the positions of its producer and of its readers, each with its new zero point.
    let mut users: HashMap<ValueId, Option<Vec<(usize, Constant)>>> = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        for (index, value) in
            node.inputs.iter().enumerate().filter_map(|(index, own)| Some((index, own.value()?)))
        {
            if let Some(entry) = users.get_mut(&value) {
                let zero_point =
                    raised_zero_point(node, Formula::Dequantise).filter(|_| index == 0);
                match (entry.as_mut(), zero_point) {
                    (Some(all), Some(zero_point)) => all.push((position, zero_point)),
                    _ => *entry = None,
                }
            }
        }
        if let Some(zero_point) = raised_zero_point(node, Formula::Quantise) {
            users.insert(node.outputs[0], Some(vec![(position, zero_point)]));
        }
    }
    graph.outputs.iter().filter_map(Operand::value).for_each(|value| _ = users.remove(&value));
    for (value, all) in users.into_iter().filter_map(|(value, all)| Some((value, all?))) {
        graph.retype(value, DataType::U8);
        for (position, zero_point) in all {
            graph.nodes[position].inputs[2] = Operand::Constant(zero_point);
        }
    }
}

fn raised_zero_point(node: &Node, formula: Formula) -> Option<Constant> {
    let signed =
        node.inputs.get(2).filter(|_| node.op() == Some(&formula))?.constant()?.stored()?;
    let raised = signed.to_vec::<i8>().ok()?.into_iter().map(|value| value as u8 ^ 0x80);
    Constant::new(Tensor::from_slice(signed.dims(), &Vec::from_iter(raised)).ok()?).ok()
}
