//! The gradients of a convolution.
//!
//! The data gradient is the transposed problem, and runs on the forward implementations. The weight
//! gradient of a deconvolution is that of the convolution which it transposes.

use super::gradient_problems::WeightProblem;
use super::{
    Conv, IMPLEMENTATIONS, Problem, by_images, narrow, planar, reference, sliding, weight_gradient,
    winograd,
};
use crate::gemm::Epilogue;
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature};
use crate::{DataBackward, Result, WeightsBackward};

impl Describe for DataBackward<Conv> {
    const NAME: &'static str = "convolution data gradient";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let problem = self.0.forward.describe()?.0.transpose();
        let signature = self.0.signature(Self::NAME, &self.0.forward.finish, problem.flops())?;
        Ok((
            Problem { epilogue: Epilogue::storing(signature.output_desc(0)), ..problem },
            signature,
        ))
    }
}

static WEIGHT_IMPLEMENTATIONS: [Implementation<WeightProblem>; 9] = [
    Implementation { name: "by images", plan: plan_by_images },
    Implementation { name: "planar", plan: planar::plan_weight_gradient },
    Implementation { name: "depthwise", plan: sliding::plan_weight_gradient },
    Implementation { name: "narrow", plan: narrow::plan_weight_gradient },
    Implementation { name: "winograd4x4", plan: winograd::plan_weight_gradient::<4, 6> },
    Implementation { name: "winograd2x2", plan: winograd::plan_weight_gradient::<2, 4> },
    Implementation { name: "patched", plan: weight_gradient::plan_patched },
    Implementation { name: "direct", plan: weight_gradient::plan },
    Implementation { name: "reference", plan: reference::plan_weight_gradient },
];

fn plan_by_images(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    by_images::plan_weight_gradient(problem, call, &WEIGHT_IMPLEMENTATIONS)
}

impl Describe for WeightsBackward<Conv> {
    const NAME: &'static str = "convolution weight gradient";
    const IMPLEMENTATIONS: &'static [Implementation<WeightProblem>] = &WEIGHT_IMPLEMENTATIONS;
    type Problem = WeightProblem;

    fn describe(&self) -> Result<(WeightProblem, Signature)> {
        let forward = self.0.forward.describe()?.0;
        let signature = self.0.signature(Self::NAME, &self.0.forward.finish, forward.flops())?;
        let problem = match forward.transposed {
            true => WeightProblem { conv: forward.transpose(), src_input: 0, diff_dst_input: 1 },
            false => WeightProblem { conv: forward, src_input: 1, diff_dst_input: 0 },
        };
        Ok((problem, signature))
    }
}
