//! The part of a descriptor that all products share: bias, post-ops and destination.

use super::epilogue::{Epilogue, OperandShape};
use super::factors::ByteFactors;
use super::{Factors, Fused, PostOp};
use crate::plan::Signature;
use crate::{BinaryOp, DataType, Error, Layout, MemoryDesc, Precision, Result, ensure};

/// A descriptor's bias, post-ops and destination, as its builders set them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Finish {
    pub(crate) factors: Factors,
    pub(crate) precision: Precision,
    pub(crate) bias: Option<DataType>,
    pub(crate) post_ops: Vec<PostOp>,
    pub(crate) dst: Option<MemoryDesc>,
}

impl Finish {
    pub(crate) fn set_bytes(
        &mut self,
        src: &MemoryDesc,
        weights: &MemoryDesc,
        has_weight_zero_points: bool,
    ) {
        self.factors = Factors::Bytes(ByteFactors {
            signed_src: src.data_type() == DataType::I8,
            unsigned_weights: weights.data_type() == DataType::U8,
            has_weight_zero_points,
            as_floats: false,
        });
    }

    /// Completes a signature that has the factors. `dst` is the default destination.
    pub(crate) fn describe(
        &self,
        operation: &'static str,
        mut signature: Signature,
        dst: MemoryDesc,
        channel_axis: usize,
    ) -> Result<(Epilogue, Signature)> {
        let dst = if self.factors.are_bytes() { dst.with_type(DataType::I32) } else { dst };
        let (dims, channels) = (dst.dims(), dst.dims()[channel_axis]);
        let given = self.dst.as_ref().unwrap_or(&dst);
        ensure!(
            given.dims() == dims,
            operation,
            "dst is {given}, but the result has dimensions {dims:?}"
        );
        ensure!(
            self.post_ops.len() <= Fused::MAX_STEPS,
            operation,
            "{} post-ops are more than {}",
            self.post_ops.len(),
            Fused::MAX_STEPS
        );
        let vector = |data_type| MemoryDesc::new(&[channels], data_type, Layout::RowMajor);
        let mut result = Epilogue::result_for(given);
        if let Factors::Bytes(bytes) = self.factors {
            result = self.check_bytes(operation, &signature, given)?;
            let [src, weights] = [0, 1].map(|factor| signature.input_desc(factor).data_type());
            signature =
                signature.input("zero_point", &MemoryDesc::new(&[], src, Layout::RowMajor)?);
            if bytes.has_weight_zero_points {
                signature = signature.input("weight_zero_points", &vector(weights)?);
            }
        }
        if let Some(data_type) = self.bias {
            signature = signature.input("bias", &vector(data_type)?);
        }

        let mut epilogue = Epilogue::new(self.factors, self.bias.is_some(), result, channels);
        for PostOp { step, operand } in &self.post_ops {
            let (operand, shape) = match (step, operand) {
                (Fused::Unary(function), _) => {
                    function.validate(operation)?;
                    epilogue.push(*step, None);
                    continue;
                }
                (_, None) => (&vector(DataType::F32)?, OperandShape::PerChannel),
                (_, Some(operand)) => (operand, shape_of(operation, operand, dims, channel_axis)?),
            };
            let is_bytes = self.factors.are_bytes() && is_byte(operand);
            let shape = match (shape, operand.data_type()) {
                (OperandShape::Full, DataType::U8) if is_bytes => OperandShape::Bytes,
                _ => shape,
            };
            ensure!(
                self.factors == Factors::Floats
                    || is_bytes
                    || operand.data_type().computes_in_f32(),
                operation,
                "a post-op's operand is {operand}, but should be f32, f16 or bf16"
            );
            signature = signature.input("a post-op's operand", operand);
            // Where the scales take the bias's place among an operator's inputs, it comes as a step.
            let is_bias = matches!(self.factors, Factors::Blocks { .. })
                && (*step, shape) == (Fused::Binary(BinaryOp::Add), OperandShape::PerChannel)
                && epilogue.bias.is_none()
                && epilogue.fused().is_empty();
            if is_bias {
                epilogue = Epilogue::new(self.factors, true, result, channels);
            } else {
                epilogue.push(*step, Some(shape));
            }
        }
        let signature = signature.output("dst", given).precision(self.precision);
        match self.factors {
            Factors::Floats => Ok((epilogue, signature.floats_only(operation)?)),
            _ => Ok((epilogue, signature)),
        }
    }

    /// Checks the types of a product of bytes, and gives the one in which kernels write `dst`.
    fn check_bytes(
        &self,
        operation: &'static str,
        factors: &Signature,
        dst: &MemoryDesc,
    ) -> Result<DataType> {
        let (src, weights) = (factors.input_desc(0), factors.input_desc(1));
        ensure!(
            is_byte(src) && is_byte(weights),
            operation,
            "src {src} and weights {weights} of an integer product should each be u8 or i8"
        );
        ensure!(self.bias.is_none(), operation, "an integer product takes its bias as a post-op");
        match dst.data_type() {
            DataType::I32 if self.post_ops.is_empty() => Ok(DataType::I32),
            DataType::U8 => Ok(DataType::U8),
            own if own.computes_in_f32() || own == DataType::I8 => Ok(DataType::F32),
            _ => {
                let reason =
                    format!("dst is {dst}, but should be bytes, floats, or i32 without post-ops");
                Err(Error::invalid(operation, reason))
            }
        }
    }
}

fn is_byte(desc: &MemoryDesc) -> bool {
    matches!(desc.data_type(), DataType::U8 | DataType::I8)
}

/// How an operand broadcasts to a result of `dims`.
fn shape_of(
    operation: &'static str,
    operand: &MemoryDesc,
    dims: &[usize],
    channel_axis: usize,
) -> Result<OperandShape> {
    let (count, channels) = (operand.element_count(), dims[channel_axis]);
    let along_channels = operand.dims().iter().rev().nth(dims.len() - 1 - channel_axis);
    match operand.rank() <= dims.len() {
        true if operand.dims() == dims => Ok(OperandShape::Full),
        true if count == 1 => Ok(OperandShape::Scalar),
        true if count == channels && along_channels == Some(&channels) => {
            Ok(OperandShape::PerChannel)
        }
        _ => {
            let reason = format!(
                "a post-op's operand {operand} is neither {dims:?}, nor one value a channel, nor one value"
            );
            Err(Error::invalid(operation, reason))
        }
    }
}
