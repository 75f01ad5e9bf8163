//! The problems that a convolution's gradients pose.

use super::Problem;
use crate::gemm::Epilogue;

impl Problem {
    pub(super) fn transpose(&self) -> Problem {
        Problem {
            src_channels: self.dst_channels,
            dst_channels: self.src_channels,
            src_size: self.dst_size,
            dst_size: self.src_size,
            transposed: !self.transposed,
            backward: true,
            epilogue: Epilogue::default(),
            ..*self
        }
    }
}

/// A validated weight gradient.
#[derive(Clone, Debug)]
pub struct WeightProblem {
    /// Never transposed.
    pub(super) conv: Problem,
    /// The numbers of the inputs that are that convolution's source and its result's gradient.
    pub(super) src_input: usize,
    pub(super) diff_dst_input: usize,
}

impl WeightProblem {
    /// For a pointwise problem, the one whose result is the transpose of its own.
    pub(super) fn swap_sides(&self) -> Self {
        let conv = Problem { transposed: false, ..self.conv.transpose() };
        WeightProblem { conv, src_input: self.diff_dst_input, diff_dst_input: self.src_input }
    }
}
