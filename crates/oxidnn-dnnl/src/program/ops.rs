//! Changes to each element of a result, and the steps that make them.

use super::{Builder, TensorId, Types};
use oxidnn_primitives::{
    Binary, BinaryOp, DataType, Eltwise, Evaluate, Formula, Fused, MemoryDesc, Primitive, ReduceOp,
    Reduction, Result, Sum, Unary,
};

/// A change to each element, `x`. Operands broadcast to the result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    /// With the operand of a binary step.
    Fused(Fused, Option<TensorId>),
    /// Adds a multiple of the operand.
    AddScaled(f32, TensorId),
    /// `x` times a function of it.
    Gate(Eltwise),
    Power(f32),
    /// 1 where the comparison with the operand holds, and else 0.
    Compare(Comparison, TensorId),
    /// `x` where the condition is not 0, and else the other.
    Select {
        condition: TensorId,
        other: TensorId,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Comparison {
    pub(crate) formula: Formula,
    /// Whether `x` is on the formula's right.
    pub(crate) is_swapped: bool,
}

impl Op {
    pub(crate) fn unary(function: Eltwise) -> Op {
        Op::Fused(function.into(), None)
    }

    pub(crate) fn linear(scale: f32, shift: f32) -> Op {
        Op::unary(Eltwise::Linear { scale, shift })
    }

    pub(crate) fn binary(op: BinaryOp, operand: TensorId) -> Op {
        Op::Fused(op.into(), Some(operand))
    }

    pub(crate) fn add(operand: TensorId) -> Op {
        Op::binary(BinaryOp::Add, operand)
    }

    pub(crate) fn multiply(operand: TensorId) -> Op {
        Op::binary(BinaryOp::Mul, operand)
    }

    /// As in BLAS, an operand that is scaled by 0 is not read.
    pub(crate) fn add_scaled(scale: f32, operand: TensorId) -> Option<Op> {
        match scale {
            0.0 => None,
            1.0 => Some(Op::add(operand)),
            _ => Some(Op::AddScaled(scale, operand)),
        }
    }

    /// With the kernel of its own that a few exponents have.
    pub(crate) fn power(exponent: f32) -> Op {
        match exponent {
            -1.0 => Op::unary(Eltwise::Reciprocal),
            0.5 => Op::unary(Eltwise::Sqrt),
            1.0 => Op::linear(1.0, 0.0),
            2.0 => Op::unary(Eltwise::Square),
            _ => Op::Power(exponent),
        }
    }

    pub(crate) fn as_function(self) -> Option<Eltwise> {
        match self {
            Op::Fused(Fused::Unary(function), _) => Some(function),
            _ => None,
        }
    }
}

impl Builder<'_> {
    /// Appends the main step and then `ops`, which together write `outputs[0]`. `describe` is told
    /// where the main step leaves its result.
    pub(crate) fn compute<P: Primitive>(
        &mut self,
        inputs: &[TensorId],
        outputs: &[TensorId],
        ops: &[Op],
        describe: impl FnOnce(&MemoryDesc) -> P,
    ) -> Result<()> {
        let (dst, mut outputs) = (outputs[0], outputs.to_vec());
        if ops.is_empty() && self[dst].data_type().computes_in_f32() {
            return self.main(&describe(&self[dst]), inputs, &outputs);
        }
        outputs[0] = self.temporary_like(dst);
        self.main(&describe(&self[outputs[0]]), inputs, &outputs)?;
        self.apply(outputs[0], ops, dst)
    }

    /// `src` changed by `ops`, in a new temporary.
    pub(crate) fn mapped(&mut self, src: TensorId, ops: &[Op]) -> Result<TensorId> {
        let result = self.temporary_like(src);
        self.apply(src, ops, result).map(|()| result)
    }

    /// The reduction of `src` over the axes that `dst` has at length 1.
    pub(crate) fn reduce(&mut self, op: ReduceOp, src: TensorId, dst: TensorId) -> Result<()> {
        let axes = (0..self[src].rank()).filter(|&axis| self[dst].dims().get(axis) == Some(&1));
        let reduction = Reduction::new(&self[src], op, &Vec::from_iter(axes)).dst(&self[dst]);
        self.step(&reduction, &[src], &[dst])
    }

    /// Writes `src`, changed by `ops`, to `dst`. Only the last step writes there, so an operand may
    /// share its buffer.
    pub(crate) fn apply(&mut self, src: TensorId, ops: &[Op], dst: TensorId) -> Result<()> {
        self.follow(dst, src);
        if ops.is_empty() {
            return self.copy(src, dst);
        }
        let (mut value, mut between) = (self.widened(self.check_type(src, Types::Numbers)?)?, None);
        for (index, &op) in ops.iter().enumerate() {
            let result = match index + 1 == ops.len() && self[dst].data_type().computes_in_f32() {
                true => dst,
                false if self[src].dims() == self[dst].dims() => {
                    *between.get_or_insert_with(|| self.temporary_like(src))
                }
                false => *between.get_or_insert_with(|| self.temporary_like(dst)),
            };
            self.apply_one(value, op, result)?;
            value = result;
        }
        if value == dst { Ok(()) } else { self.copy(value, dst) }
    }

    fn apply_one(&mut self, value: TensorId, op: Op, result: TensorId) -> Result<()> {
        let (from, to) = (&self[value], &self[result]);
        match op {
            Op::Fused(Fused::Unary(function), _) => {
                self.step(&Unary::new(from, function).dst(to), &[value], &[result])
            }
            Op::Fused(Fused::Binary(op), Some(operand)) => self.step(
                &Binary::new(op, from, &self[operand]).dst(to),
                &[value, operand],
                &[result],
            ),
            Op::Fused(..) => unreachable!("the constructors make no other"),
            Op::AddScaled(scale, operand) => {
                let sum = Sum::new(&[from.clone(), self[operand].clone()]);
                self.step(&sum.scales(&[1.0, scale]).dst(to), &[value, operand], &[result])
            }
            Op::Gate(function) => {
                let gate = self.mapped(value, &[Op::unary(function)])?;
                self.apply_one(value, Op::multiply(gate), result)
            }
            Op::Power(exponent) => {
                let srcs = [self.in_type(value, DataType::F32)?, self.constant(&[], exponent)?];
                self.evaluate(Formula::Pow, &srcs, result)
            }
            Op::Compare(Comparison { formula, is_swapped }, operand) => {
                let sides = if is_swapped { [operand, value] } else { [value, operand] };
                let srcs = [
                    self.in_type(sides[0], DataType::F32)?,
                    self.in_type(sides[1], DataType::F32)?,
                ];
                self.evaluate(formula, &srcs, result)
            }
            Op::Select { condition, other } => {
                let condition = self.in_type(condition, DataType::Bool)?;
                let srcs = [
                    condition,
                    self.in_type(value, DataType::F32)?,
                    self.in_type(other, DataType::F32)?,
                ];
                self.evaluate(Formula::Select, &srcs, result)
            }
        }
    }

    /// Writes a formula's result to `dst`, in any type.
    pub(crate) fn evaluate(
        &mut self,
        formula: Formula,
        srcs: &[TensorId],
        dst: TensorId,
    ) -> Result<()> {
        let descs = Vec::from_iter(srcs.iter().map(|&src| self[src].clone()));
        let evaluate = Evaluate::new(formula, &descs);
        if evaluate.infer()?[0].any() == self[dst].any() {
            return self.step(&evaluate.dst(&self[dst]), srcs, &[dst]);
        }
        let result = self.temporary(evaluate.infer()?[0].any());
        self.step(&evaluate, srcs, &[result])?;
        let (dims, layout) = (self[dst].dims().to_vec(), self[result].clone());
        self.settle(dst, layout);
        self.broadcast(result, &dims).and_then(|result| self.copy(result, dst))
    }
}
