//! Changing and copying elements.

use super::{Builder, Target, View};
use crate::kernels::{
    BUFFERS, ConvertJob, Function, MapJob, Operation, STEPS, Step, StepKind, Type, Walk,
};
use crate::{int, lack};
use oxidnn_ops::ops::{BinaryOp, Eltwise};
use oxidnn_ops::{DataType, Result};

/// A change to each element, `x`. Operands broadcast to the result.
#[derive(Clone)]
pub(crate) enum Op {
    Unary(Eltwise),
    Binary(BinaryOp, View),
    /// The operand, times the function's derivative at the argument `x`.
    GradientAtArgument(Eltwise, View),
    /// The same where `x` is the function's result.
    GradientAtResult(Eltwise, View),
    /// `x` times the derivative by the left operand, or else by the right one.
    BinaryGradient {
        op: BinaryOp,
        of_left: bool,
        operands: [View; 2],
    },
    /// `x` where the first is at least the second, and else 0.
    KeepIfAtLeast([View; 2]),
}

impl Op {
    pub(crate) fn scale(scale: f32) -> Op {
        // Unlike 0, this shift keeps the sign of a zero.
        Op::Unary(Eltwise::Linear { scale, shift: -0.0 })
    }

    fn operands(&self) -> &[View] {
        match self {
            Op::Unary(_) => &[],
            Op::Binary(_, own) | Op::GradientAtArgument(_, own) | Op::GradientAtResult(_, own) => {
                std::slice::from_ref(own)
            }
            Op::BinaryGradient { operands, .. } | Op::KeepIfAtLeast(operands) => operands,
        }
    }

    /// With its operands in the buffers from `first` on.
    fn step(&self, first: i32) -> Result<Step> {
        let unary = |kind, function| {
            Function::of(function).map(|(own, parameters)| (kind, own as i32, parameters))
        };
        let binary = |kind, op| Operation::of(op).map(|own| (kind, own as i32, [0.0; 2]));
        let (kind, function, parameters) = match *self {
            Op::Unary(function) => unary(StepKind::Unary, function)?,
            Op::GradientAtArgument(function, _) => unary(StepKind::GradientAtArgument, function)?,
            Op::GradientAtResult(function, _) => unary(StepKind::GradientAtResult, function)?,
            Op::Binary(op, _) => binary(StepKind::Binary, op)?,
            Op::BinaryGradient { op, of_left: true, .. } => binary(StepKind::GradientOfLeft, op)?,
            Op::BinaryGradient { op, .. } => binary(StepKind::GradientOfRight, op)?,
            Op::KeepIfAtLeast(_) => (StepKind::KeepIfAtLeast, 0, [0.0; 2]),
        };
        Ok(Step { kind: kind as i32, function, operands: [first, first + 1], parameters })
    }
}

fn walk(views: &[View]) -> Result<Walk> {
    let dims = views[0].dims();
    Walk::new(dims, 0..dims.len(), &Vec::from_iter(views.iter().map(View::strides)))
}

impl Builder<'_> {
    /// Writes `src`, changed by `ops`, to `target`. All are `f32`.
    pub(crate) fn map(&mut self, src: &View, ops: &[Op], target: &Target) -> Result<()> {
        let (dims, mut job) =
            (target.view.dims(), MapJob { adds: target.adds, ..MapJob::default() });
        let mut views = vec![target.view.clone(), src.broadcast(dims)?];
        for (position, op) in ops.iter().enumerate() {
            if position == STEPS || views.len() + op.operands().len() > BUFFERS {
                let between = self.mapped(&views[1], &ops[..position])?;
                return self.map(&between, &ops[position..], target);
            }
            job.steps[position] = op.step(int(views.len())?)?;
            for operand in op.operands() {
                views.push(operand.broadcast(dims)?);
            }
        }
        if let Some(other) = views.iter().find(|view| view.desc.data_type() != DataType::F32) {
            return Err(lack(format!("its kernel takes f32, not {}", other.desc.data_type())));
        }
        (job.walk, job.step_count) = (walk(&views)?, int(ops.len())?);
        self.launch(c"map", job.walk.count, 1, &Vec::from_iter(views.iter().map(Some)), job)
    }

    /// `src` changed by `ops`: itself if there are none, and else a temporary.
    pub(crate) fn mapped(&mut self, src: &View, ops: &[Op]) -> Result<View> {
        if ops.is_empty() {
            return Ok(src.clone());
        }
        let result = self.temporary(src.dims(), DataType::F32)?;
        self.map(src, ops, &result.target()).map(|()| result)
    }

    /// Lets `write` fill or add to row-major memory, and writes that, changed by `ops`, to `target`.
    pub(crate) fn write_then(
        &mut self,
        ops: &[Op],
        target: &Target,
        write: impl FnOnce(&mut Self, &Target) -> Result<()>,
    ) -> Result<()> {
        if ops.is_empty()
            && target.view.desc.data_type() == DataType::F32
            && target.view.desc.is_row_major()
        {
            return write(self, target);
        }
        let result = self.temporary(target.view.dims(), DataType::F32)?;
        write(self, &result.target())?;
        self.map(&result, ops, target)
    }

    /// Converts as a cast does.
    pub(crate) fn copy(&mut self, src: &View, target: &Target) -> Result<()> {
        let (from, to) = (Type::of(src.desc.data_type())?, Type::of(target.view.desc.data_type())?);
        match (from, to) {
            (Type::F32, Type::F32) => return self.map(src, &[], target),
            (_, Type::F16 | Type::Bf16 | Type::Bool) if target.adds => {
                return Err(lack(format!("no kernel adds to {to:?}")));
            }
            (Type::F32 | Type::F16 | Type::Bf16, _) => {}
            // By way of `f32` it would round twice.
            (_, Type::F16 | Type::Bf16) => {
                return Err(lack(format!("no kernel rounds {from:?} to {to:?}")));
            }
            _ => {}
        }
        let views = [target.view.clone(), src.broadcast(target.view.dims())?];
        let job =
            ConvertJob { walk: walk(&views)?, from: from as i32, to: to as i32, adds: target.adds };
        self.launch(c"convert", job.walk.count, 1, &views.each_ref().map(Some), job)
    }
}
