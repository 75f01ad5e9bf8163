//! Reading nodes as the arithmetic that they stand for.

use crate::graph::{Node, Operand};
use oxidnn_ops::ops::{Binary, BinaryOp, Eltwise, Sum, Unary};

/// `scale * x + shift`.
#[derive(Clone, Copy)]
pub(super) struct ScalarAffine<'a> {
    pub(super) x: &'a Operand,
    pub(super) scale: f32,
    pub(super) shift: f32,
}

/// Whether `own` broadcasts to `dims`.
pub(super) fn fills(own: &[usize], dims: &[usize]) -> bool {
    own.len() <= dims.len()
        && own.iter().rev().zip(dims.iter().rev()).all(|(own, size)| *own == 1 || own == size)
}

impl Node {
    /// The function, and what it is applied to.
    pub(super) fn as_unary(&self) -> Option<(Eltwise, &Operand)> {
        self.op::<Unary>().map(|unary| (unary.function, &self.inputs[0]))
    }

    /// The function of two inputs, with any activation that follows it.
    pub(super) fn as_binary(&self) -> Option<(BinaryOp, Option<Eltwise>)> {
        if self.op::<Sum>().is_some() && self.inputs.len() == 2 {
            return Some((BinaryOp::Add, None));
        }
        self.op::<Binary>().map(|binary| (binary.op, binary.then))
    }

    /// The left and the right input of a node that is `op` and nothing more.
    pub(super) fn operands_of(&self, op: BinaryOp) -> Option<[&Operand; 2]> {
        (self.as_binary()? == (op, None)).then(|| [&self.inputs[0], &self.inputs[1]])
    }

    /// Each order in which the two inputs give the same result, with the later value on the left first.
    pub(super) fn operand_orders(&self) -> impl Iterator<Item = [&Operand; 2]> {
        use BinaryOp::{Add, Max, Min, Mul};
        let orders = match (self.as_binary(), &self.inputs[..]) {
            (Some((Add | Mul | Max | Min, _)), [a, b]) if a.value() < b.value() => {
                [Some([b, a]), Some([a, b])]
            }
            (Some((Add | Mul | Max | Min, _)), [a, b]) => [Some([a, b]), Some([b, a])],
            (Some(_), [a, b]) => [Some([a, b]), None],
            _ => [None, None],
        };
        orders.into_iter().flatten()
    }

    /// Arithmetic on one value with finite constants, however it is written.
    pub(super) fn as_scalar_affine(&self) -> Option<ScalarAffine<'_>> {
        let (x, scale, shift) = match self.as_unary() {
            Some((Eltwise::Linear { scale, shift }, x)) => (x, scale, shift),
            _ => self.operand_orders().find_map(|[x, other]| {
                let scalar = other.constant()?.scalar()?;
                match self.as_binary()? {
                    (BinaryOp::Add, None) => Some((x, 1.0, scalar)),
                    (BinaryOp::Sub, None) => Some((x, 1.0, -scalar)),
                    (BinaryOp::Mul, None) => Some((x, scalar, 0.0)),
                    (BinaryOp::Div, None) => Some((x, scalar.recip(), 0.0)),
                    _ => None,
                }
            })?,
        };
        (scale.is_finite() && shift.is_finite()).then_some(ScalarAffine { x, scale, shift })
    }
}
