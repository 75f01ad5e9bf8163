//! Local response normalisation.

mod backward;
mod reference;
#[cfg(test)]
mod tests;
mod vector;

pub use backward::LrnBackward;

use crate::plan::{Describe, Implementation, Signature, forward_methods};
use crate::{MemoryDesc, Result, Scalar, ensure};

/// Local response normalisation: `dst = src · (bias + alpha / size · Σ src²)^−beta`.
///
/// The sum is over a window of `size` channels (axis 1) around each one, and absent channels add
/// nothing. Takes `f32`, `f16` and `bf16`, and computes in `f32`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, Lrn, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 2], DataType::F32, Layout::RowMajor)?;
/// let plan = Lrn::new(&src, 3).alpha(3.0).bias(6.0).plan_forward(&cpu)?;
/// let mut dst = [0f32; 2];
/// plan.execute(&cpu, &[1f32, 3.0], &mut dst)?;
/// assert_eq!(dst, [0.125, 0.375]); // (6 + 1 + 9)^0.75 is 8.
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lrn {
    src: MemoryDesc,
    dst: MemoryDesc,
    size: usize,
    reaches_up: bool,
    alpha: Scalar,
    beta: Scalar,
    bias: Scalar,
}

impl Lrn {
    /// Normalises `src`, of rank 2 or more, over windows of `size` channels. A window of even size
    /// reaches `size / 2` channels down and one fewer up, as in PyTorch and Paddle.
    pub fn new(src: &MemoryDesc, size: usize) -> Self {
        Lrn {
            src: src.clone(),
            dst: src.any(),
            size,
            reaches_up: false,
            alpha: Scalar(1e-4),
            beta: Scalar(0.75),
            bias: Scalar(1.0),
        }
    }

    /// Sets the weight of the mean square. The default is 1e-4.
    pub fn alpha(self, alpha: f32) -> Self {
        Lrn { alpha: Scalar(alpha), ..self }
    }

    /// Sets the exponent. The default is 0.75, which is also the fastest.
    pub fn beta(self, beta: f32) -> Self {
        Lrn { beta: Scalar(beta), ..self }
    }

    /// Sets what is added to the weighted mean square. The default is 1.
    pub fn bias(self, bias: f32) -> Self {
        Lrn { bias: Scalar(bias), ..self }
    }

    /// Makes a window of even size reach `size / 2` channels up and one fewer down, as in ONNX.
    pub fn reach_up(self) -> Self {
        Lrn { reaches_up: true, ..self }
    }

    /// Sets the result's layout and type. By default they follow the source's.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Lrn { dst: dst.clone(), ..self }
    }

    /// How many channels a window can hold below its own, and how many above.
    fn reach(&self) -> [usize; 2] {
        let (far, near) = (self.size / 2, (self.size - 1) / 2);
        let others = self.src.dims()[1].saturating_sub(1);
        if self.reaches_up { [near, far] } else { [far, near] }.map(|reach| reach.min(others))
    }
}

forward_methods!(Lrn:
    /// Computes `dst` from `src`.
    src
);

const BACKWARD_IMPLEMENTATIONS: &[Implementation<LrnBackward>] = &[
    Implementation { name: "vector", plan: vector::backward },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for Lrn {
    const NAME: &'static str = "lrn";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: vector::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Lrn { src, dst, size, alpha, beta, bias, .. } = self;
        ensure!(src.rank() >= 2, Self::NAME, "src {src} has no channel axis");
        ensure!(*size > 0, Self::NAME, "the size should be positive, but is 0");
        for (name, Scalar(value)) in [("alpha", alpha), ("beta", beta), ("bias", bias)] {
            ensure!(value.is_finite(), Self::NAME, "{name} should be finite, but is {value}");
        }
        let signature = Signature::default().input("src", src).output("dst", dst);
        Ok((
            self.clone(),
            signature.expect_dims(Self::NAME, "dst", src.dims())?.floats_only(Self::NAME)?,
        ))
    }
}
