//! A pointwise layer: for each image, the weights times a matrix whose rows are the planes.
//!
//! With few weights and many positions it goes to [`panels`], and otherwise to the matrix product.

use super::panels;
use crate::conv::Problem;
use crate::plan::{Call, Chain, Choice, Decline, decline_unless};
use crate::{DataType, Layout, Matmul, MemoryDesc};

/// The positions are the columns, and fewer would leave many lanes empty.
const MIN_POSITIONS: usize = 128;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (src, dst) = (&call.inputs[0], &call.outputs[0]);
    decline_unless(problem.is_pointwise() && problem.groups == 1, "it has a window or groups")?;
    decline_unless(!call.allows_bf16(), "it is rounded to bf16")?;
    let positions: usize = problem.src_size.iter().product();
    decline_unless(positions >= MIN_POSITIONS, "it has few positions")?;
    if let Ok(choice) = panels::plan(problem, call) {
        return Ok(choice);
    }

    let (&Problem { batch, src_channels, dst_channels, .. }, weights) = (problem, &call.inputs[1]);
    let weights = weights.in_order(&problem.order_of_taps(weights.rank(), src.rank())).f32();
    let chain = Chain::new(call, dst.clone(), false);
    let matrices = |dims: [usize; 3]| MemoryDesc::new(&dims, DataType::F32, Layout::RowMajor);
    let product = || {
        let left = matrices([1, dst_channels, src_channels])?;
        let product = Matmul::new(&left, &matrices([batch, src_channels, positions])?);
        Ok((chain.step(&product.dst(&matrices([batch, dst_channels, positions])?), true)?, None))
    };
    chain.choice(vec![src.clone(), weights], &[1, 0], product())
}
