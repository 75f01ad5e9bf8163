//! The part of a descriptor that all products share: bias, post-ops and destination.

use super::epilogue::{Epilogue, OperandShape};
use super::{Fused, PostOp};
use crate::plan::Signature;
use crate::{DataType, Error, Layout, MemoryDesc, Result, ensure};

/// A descriptor's bias, post-ops and destination, as its builders set them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Finish {
    pub(crate) bias: Option<DataType>,
    pub(crate) post_ops: Vec<PostOp>,
    pub(crate) dst: Option<MemoryDesc>,
}

impl Finish {
    /// Completes a signature that has the two factors. `dst` is the default destination.
    pub(crate) fn describe(
        &self,
        operation: &'static str,
        mut signature: Signature,
        dst: MemoryDesc,
        channel_axis: usize,
    ) -> Result<(Epilogue, Signature)> {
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
        if let Some(data_type) = self.bias {
            signature = signature.input("bias", &vector(data_type)?);
        }

        let mut epilogue = Epilogue::new(self.bias.is_some());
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
            signature = signature.input("a post-op's operand", operand);
            epilogue.push(*step, Some(shape));
        }
        Ok((epilogue, signature.output("dst", given).floats_only(operation)?))
    }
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
