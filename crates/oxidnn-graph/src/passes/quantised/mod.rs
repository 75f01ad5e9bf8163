//! Making integer layers of floats between Dequantise and Quantise. What no rule matches runs in floats.

mod between;
mod blocks;
mod products;
mod results;
mod unsigned;

pub(super) use between::keep_bytes;
pub(super) use blocks::recognise_blocks;
pub(super) use products::{drop_zero_points, recognise_product};
pub(super) use results::{absorb_cast, absorb_quantising};
pub(super) use unsigned::make_unsigned;

use crate::constant::Constant;
use crate::graph::{Node, Operand};
use oxidnn_ops::DataType;
use oxidnn_ops::ops::{Eltwise, Formula, Unary};

/// A Quantise or a Dequantise of `u8`, with one constant scale and one constant zero point.
#[derive(Clone, Copy)]
struct Grid<'a> {
    /// What it converts.
    x: &'a Operand,
    scale: f32,
    zero_point: f32,
}

impl<'a> Grid<'a> {
    fn of(node: &'a Node, formula: Formula) -> Option<Self> {
        let [x, scale, zero_point] = &node.inputs[..] else { return None };
        let (scale, zero_point) = (scale.constant()?, zero_point.constant()?);
        let fits = node.op() == Some(&formula)
            && zero_point.desc().data_type() == DataType::U8
            && [scale, zero_point].iter().all(|own| own.desc().rank() == 0);
        // A scale far from any real one could overflow where it is folded into another.
        let scale = scale.scalar().filter(|scale| fits && (1e-15..1e15).contains(scale))?;
        Some(Grid { x, scale, zero_point: zero_point.floats()?[0] })
    }
}

fn times(constant: &Constant, scale: f32) -> Option<Constant> {
    constant.apply(Unary::new(Eltwise::Linear { scale, shift: 0.0 }), &[])
}
