//! Softmax and its logarithm.

mod backward;
mod reference;
#[cfg(test)]
mod tests;
mod vector;

pub use backward::SoftmaxBackward;

use crate::plan::{Describe, Implementation, Signature, forward_methods};
use crate::{MemoryDesc, Result, Scalar, ensure};

/// `dst = eᶻ / Σ eᶻ` along one axis, where `z = (src − max src) / temperature`.
///
/// An entry of −∞ gives 0. A line that is all −∞, or that holds NaN or +∞, gives NaN throughout.
/// Takes `f32`, `f16` and `bf16`, and computes in `f32`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Softmax};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 3], DataType::F32, Layout::RowMajor)?;
/// let mut dst = [0f32; 3];
/// Softmax::new(&src, 1).plan_forward(&cpu)?.execute(&cpu, &[f32::NEG_INFINITY, 7.0, 7.0], &mut dst)?;
/// assert_eq!(dst, [0.0, 0.5, 0.5]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: usize,
    log: bool,
    temperature: Scalar,
}

impl Softmax {
    /// The softmax of `src` along `axis`.
    pub fn new(src: &MemoryDesc, axis: usize) -> Self {
        Softmax { src: src.clone(), dst: src.any(), axis, log: false, temperature: Scalar(1.0) }
    }

    /// Gives the logarithm, `z − ln Σ eᶻ`, which stays accurate where the softmax rounds to 0.
    pub fn log(self) -> Self {
        Softmax { log: true, ..self }
    }

    /// Sets the positive number that divides `src`. The default is 1.
    pub fn temperature(self, temperature: f32) -> Self {
        Softmax { temperature: Scalar(temperature), ..self }
    }

    /// Sets the result's layout and type. By default they follow the source's.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Softmax { dst: dst.clone(), ..self }
    }
}

forward_methods!(Softmax:
    /// Computes `dst` from `src`.
    src
);

const BACKWARD_IMPLEMENTATIONS: &[Implementation<SoftmaxBackward>] = &[
    Implementation { name: "vector", plan: vector::backward },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for Softmax {
    const NAME: &'static str = "softmax";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: vector::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Softmax { src, dst, axis, temperature: Scalar(temperature), .. } = self;
        ensure!(*axis < src.rank(), Self::NAME, "src {src} has no axis {axis}");
        ensure!(
            temperature.is_normal() && *temperature > 0.0,
            Self::NAME,
            "the temperature should be positive and finite, but is {temperature:?}"
        );
        let signature = Signature::default().input("src", src).output("dst", dst);
        Ok((
            self.clone(),
            signature.expect_dims(Self::NAME, "dst", src.dims())?.floats_only(Self::NAME)?,
        ))
    }
}
