//! Scales and post-ops, as elementwise steps before and after the main one.

use super::{Builder, Tensor, Types};
use crate::algorithms::{binary_op, eltwise_functions};
use crate::constants::{arg, data_type};
use crate::desc::{Desc, type_code};
use crate::ffi::supported;
use crate::post_ops::Entry;
use oxidnn_primitives::{
    Binary, BinaryOp, DataType, Eltwise, Fused, Layout, MemoryDesc, Primitive, Result, Sum, Unary,
    ensure,
};

/// A change to each element of a result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    /// With the operand of a binary step, which broadcasts to the result.
    Fused(Fused, Option<Tensor>),
    /// Adds a multiple of the operand.
    AddScaled(f32, Tensor),
}

impl Op {
    pub(crate) fn unary(function: Eltwise) -> Op {
        Op::Fused(function.into(), None)
    }

    pub(crate) fn binary(op: BinaryOp, operand: Tensor) -> Op {
        Op::Fused(op.into(), Some(operand))
    }

    pub(crate) fn multiply(operand: Tensor) -> Op {
        Op::binary(BinaryOp::Mul, operand)
    }

    /// As in BLAS, an operand that is scaled by 0 is not read.
    pub(crate) fn add_scaled(scale: f32, operand: Tensor) -> Option<Op> {
        match scale {
            0.0 => None,
            1.0 => Some(Op::binary(BinaryOp::Add, operand)),
            _ => Some(Op::AddScaled(scale, operand)),
        }
    }
}

impl Builder<'_> {
    /// Declares an input that varies along the axes of `tensor` that have a bit in `mask`.
    fn masked_input(
        &mut self,
        number: i32,
        tensor: Tensor,
        mask: i32,
        (data_type, layout): (DataType, Layout),
    ) -> Result<Tensor> {
        let whole = &self[tensor];
        ensure!(mask >> whole.rank() == 0, self.name, "the mask {mask} does not fit {whole}");
        let size = |(axis, &size): (usize, &usize)| if mask >> axis & 1 == 1 { size } else { 1 };
        let dims: Vec<usize> = whole.dims().iter().enumerate().map(size).collect();
        let desc = MemoryDesc::new(&dims, data_type, layout)?;
        let input = self.argument(number, &desc.into(), false)?;
        self.widened(input)
    }

    /// Declares the scales of the argument with this number, if it has any.
    pub(crate) fn take_scales(&mut self, number: i32, tensor: Tensor) -> Result<Option<Tensor>> {
        let Some(scales) = self.attributes.scales.remove(&number) else { return Ok(None) };
        let form = (scales.data_type, Layout::RowMajor);
        self.masked_input(arg::attr_scales | number, tensor, scales.mask, form).map(Some)
    }

    /// The input with this number, times its scales if it has any.
    pub(crate) fn scaled(&mut self, number: i32, input: Tensor) -> Result<Tensor> {
        let Some(scales) = self.take_scales(number, input)? else { return Ok(input) };
        self.settle(input, self[input].row_major());
        let product = self.temporary_like(input);
        self.apply(input, &[Op::multiply(scales)], product).map(|()| product)
    }

    /// Translates the post-ops and the scales of `dst`.
    pub(crate) fn take_post_ops(&mut self, dst: Tensor) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        for (post_op, position) in std::mem::take(&mut self.attributes.post_ops).iter().zip(1..) {
            let base = position * arg::attr_multiple_post_op_base;
            match *post_op {
                Entry::Eltwise { algorithm, alpha, beta } => {
                    ops.extend(
                        eltwise_functions(algorithm, alpha, beta)?.into_iter().map(Op::unary),
                    );
                }
                Entry::Sum { scale, zero_point, data_type } => {
                    let own_type = [data_type::undef, type_code(self[dst].data_type())];
                    let plain = zero_point == 0 && own_type.contains(&data_type);
                    supported!(plain, self.name, "a sum with a zero point or a type of its own");
                    ops.extend(Op::add_scaled(scale, self.widened(dst)?));
                }
                Entry::Binary { algorithm, ref operand } => {
                    let operand = self.binary_operand(base | arg::src_1, operand, dst)?;
                    ops.push(Op::binary(binary_op(algorithm)?, operand));
                }
                Entry::Prelu { mask } => {
                    let form = (DataType::F32, Layout::ChannelsLast);
                    let slopes = self.masked_input(base | arg::weights, dst, mask, form)?;
                    ops.push(Op::binary(BinaryOp::Prelu, slopes));
                }
            }
        }
        ops.extend(
            self.take_scales(arg::dst, dst)?.map(|scales| Op::binary(BinaryOp::Div, scales)),
        );
        Ok(ops)
    }

    fn binary_operand(&mut self, number: i32, desc: &Desc, dst: Tensor) -> Result<Tensor> {
        let operand = self.argument(number, desc, false)?;
        self.expect_same_rank(operand, dst)?;
        self.follow(operand, dst);
        self.widened(self.check_type(operand, Types::Numbers)?)
    }

    /// oneDNN broadcasts unit axes, but adds none.
    pub(crate) fn expect_same_rank(&self, one: Tensor, other: Tensor) -> Result<()> {
        let (one, other) = (&self[one], &self[other]);
        ensure!(one.rank() == other.rank(), self.name, "{one} and {other} differ in rank");
        Ok(())
    }

    /// Appends the main step and then `ops`, which together write `outputs[0]`. `describe` is told
    /// where the main step leaves its result.
    pub(crate) fn compute<P: Primitive>(
        &mut self,
        inputs: &[Tensor],
        outputs: &[Tensor],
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

    /// Writes `src`, changed by `ops`, to `dst`. Only the last step writes there, so an operand may
    /// share its buffer.
    pub(crate) fn apply(&mut self, src: Tensor, ops: &[Op], dst: Tensor) -> Result<()> {
        self.follow(dst, src);
        if ops.is_empty() {
            return self.copy(src, dst);
        }
        let (mut value, mut between) = (self.widened(self.check_type(src, Types::Numbers)?)?, None);
        for (index, op) in ops.iter().enumerate() {
            let result = match index + 1 == ops.len() && self[dst].data_type().computes_in_f32() {
                true => dst,
                false => *between.get_or_insert_with(|| self.temporary_like(src)),
            };
            let (from, to) = (&self[value], &self[result]);
            match *op {
                Op::Fused(Fused::Unary(function), _) => {
                    self.step(&Unary::new(from, function).dst(to), &[value], &[result])?;
                }
                Op::Fused(Fused::Binary(op), Some(operand)) => {
                    let binary = Binary::new(op, from, &self[operand]).dst(to);
                    self.step(&binary, &[value, operand], &[result])?;
                }
                Op::AddScaled(scale, operand) => {
                    let sum = Sum::new(&[from.clone(), self[operand].clone()]);
                    self.step(&sum.scales(&[1.0, scale]).dst(to), &[value, operand], &[result])?;
                }
                Op::Fused(..) => unreachable!("the constructors make no other"),
            }
            value = result;
        }
        if value == dst { Ok(()) } else { self.copy(value, dst) }
    }
}
