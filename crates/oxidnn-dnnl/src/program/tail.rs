//! Post-ops, as changes to each element after the main step.

use super::{Builder, Op, TensorId, Types};
use crate::attributes::Quantisation;
use crate::constants::{arg, data_type};
use crate::desc::{Desc, native_type};
use crate::post_ops::Entry;
use crate::program::algorithms::{binary_step, eltwise_ops};
use oxidnn_primitives::{BinaryOp, Layout, Result, ensure};

impl Builder<'_> {
    /// Translates the post-ops and the scales of `dst`.
    pub(crate) fn take_post_ops(&mut self, dst: TensorId) -> Result<Vec<Op>> {
        let mut ops = self.take_listed_ops(dst, None)?;
        ops.extend(
            self.take_scales(arg::dst, dst)?.map(|scales| Op::binary(BinaryOp::Div, scales)),
        );
        Ok(ops)
    }

    /// Translates the post-ops alone. A sum first takes `old_zero_points` from what `dst` holds.
    pub(crate) fn take_listed_ops(
        &mut self,
        dst: TensorId,
        old_zero_points: Option<TensorId>,
    ) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        for (post_op, position) in std::mem::take(&mut self.attributes.post_ops).iter().zip(1..) {
            let base = position * arg::attr_multiple_post_op_base;
            match *post_op {
                Entry::Eltwise { algorithm, alpha, beta } => {
                    ops.extend(eltwise_ops(algorithm, alpha, beta)?)
                }
                Entry::Sum { scale, zero_point, data_type } => {
                    let mut shifts =
                        Vec::from_iter(old_zero_points.map(|own| Op::binary(BinaryOp::Sub, own)));
                    shifts.extend((zero_point != 0).then(|| Op::linear(1.0, -zero_point as f32)));
                    let old = self.old_result(dst, data_type)?;
                    let old = if shifts.is_empty() {
                        self.widened(old)?
                    } else {
                        self.mapped(old, &shifts)?
                    };
                    ops.extend(Op::add_scaled(scale, old));
                }
                Entry::Binary { algorithm, ref operand, ref condition } => {
                    let operand = self.binary_operand(base | arg::src_1, operand, dst)?;
                    let condition = (!condition.is_zero())
                        .then(|| self.binary_operand(base | arg::src_2, condition, dst));
                    ops.push(binary_step(algorithm, operand, condition.transpose()?)?);
                }
                Entry::Prelu { mask } => {
                    let (form, dims) =
                        (Quantisation::along(mask, data_type::f32), self[dst].dims().to_vec());
                    let slopes =
                        self.masked_input(base | arg::weights, &dims, &form, Layout::ChannelsLast)?;
                    ops.push(Op::binary(BinaryOp::Prelu, slopes.values));
                }
            }
        }
        Ok(ops)
    }

    /// What `dst` holds before the execution, read as the type with this code.
    fn old_result(&mut self, dst: TensorId, code: i32) -> Result<TensorId> {
        self.settle(dst, self[dst].row_major());
        let own = self[dst].data_type();
        let read = if code == data_type::undef { own } else { native_type(code)? };
        ensure!(read.size() == own.size(), self.name, "a sum cannot read {own} as {read}");
        Ok(self.view(dst, self[dst].with_type(read)))
    }

    fn binary_operand(&mut self, number: i32, desc: &Desc, dst: TensorId) -> Result<TensorId> {
        let mut operand = self.argument(number, desc, false)?;
        if desc.is_host_scalar() {
            operand = self.reshape(operand, &vec![1; self[dst].rank()])?;
        }
        self.expect_same_rank(operand, dst)?;
        self.follow(operand, dst);
        // The result's layout may be open too, or its dimensions may differ.
        self.settle(operand, self[operand].row_major());
        self.widened(self.check_type(operand, Types::Numbers)?)
    }

    /// oneDNN broadcasts unit axes, but adds none.
    pub(crate) fn expect_same_rank(&self, one: TensorId, other: TensorId) -> Result<()> {
        let (one, other) = (&self[one], &self[other]);
        ensure!(one.rank() == other.rank(), self.name, "{one} and {other} differ in rank");
        Ok(())
    }
}
