//! The descriptor of attention's gradients.

use super::problem::Problem;
use super::{Attention, BACKWARD_IMPLEMENTATIONS};
use crate::plan::{Describe, Implementation, Signature, list_methods};
use crate::{MemoryDesc, Plan, Result};

/// The gradients of an [`Attention`]. It makes the scores again, a tile at a time, so its memory is
/// linear in the number of positions too.
///
/// The inputs are `diff_dst`, then the forward pass's `dst` and `statistics`, and then all its inputs.
/// The outputs are `diff_query`, `diff_key`, `diff_value` and, with a bias, `diff_bias`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttentionBackward {
    forward: Attention,
    dst: MemoryDesc,
    diff_dst: MemoryDesc,
}

impl Plan<Attention> {
    /// Describes the gradients, with this plan's layouts and types.
    pub fn backward(&self) -> AttentionBackward {
        let mut forward = self.descriptor().clone();
        let optional = [&mut forward.mask, &mut forward.bias, &mut forward.lengths];
        let kept = forward.dropout.as_mut().map(|(kept, _)| kept);
        let inputs = forward.factors.iter_mut().chain(optional.into_iter().flatten()).chain(kept);
        inputs.zip(self.input_descs()).for_each(|(own, settled)| own.clone_from(settled));
        AttentionBackward {
            forward,
            dst: self.dst_desc().clone(),
            diff_dst: self.dst_desc().clone(),
        }
    }
}

impl AttentionBackward {
    /// Sets the layout and type of the result's gradient.
    pub fn diff_dst(self, diff_dst: &MemoryDesc) -> Self {
        AttentionBackward { diff_dst: diff_dst.clone(), ..self }
    }
}

list_methods!(AttentionBackward, plan);

impl Describe for AttentionBackward {
    const NAME: &'static str = "attention backward";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let AttentionBackward { forward, dst, diff_dst } = self;
        let problem = Problem::new(forward, 3)?;
        let mut signature = Signature::default()
            .input("diff_dst", diff_dst)
            .input("dst", dst)
            .input("statistics", &forward.statistics_desc()?)
            .expect_dims(Self::NAME, "diff_dst", dst.dims())?;
        let roles = ["diff_query", "diff_key", "diff_value", "diff_bias"];
        for (role, desc) in roles.into_iter().zip(forward.factors.iter().chain(&forward.bias)) {
            signature = signature.output(role, &desc.any());
        }
        // Five products, where the forward pass has two.
        let flops = (problem.flops() / 2).saturating_mul(5);
        Ok((problem, problem.add_inputs(forward, signature)?.flops(flops)))
    }
}
