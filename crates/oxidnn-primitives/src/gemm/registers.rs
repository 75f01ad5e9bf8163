//! The commonest [`Fused`] steps, compiled to the form that kernels apply before their one store.

use super::Fused;
use crate::Eltwise;
use crate::elementwise::{clamp, gelu, hard_swish};
use oxidnn_simd::{F32, Lanewise, Simd};

/// Adding a residual that lies as the result does, and then an activation.
#[derive(Clone, Copy, Default)]
pub(crate) struct InRegisters {
    pub(crate) residual: Option<*const f32>,
    pub(crate) activation: Activation,
}

/// Gives the same bits as the steps that it stands for.
#[derive(Clone, Copy, Default)]
pub(crate) enum Activation {
    #[default]
    None,
    Clamp {
        min: f32,
        max: f32,
    },
    /// With the affine step that often follows it.
    HardSwish {
        scale: f32,
        shift: f32,
    },
}

impl Activation {
    /// The one that does these steps in turn, if any does.
    pub(super) fn of(steps: &[Fused]) -> Option<Self> {
        use Fused::Unary;
        match *steps {
            [] => Some(Activation::None),
            [Unary(Eltwise::HardSwish)] => Some(Activation::HardSwish { scale: 1.0, shift: -0.0 }),
            [Unary(Eltwise::HardSwish), Unary(Eltwise::Linear { scale, shift })] => {
                Some(Activation::HardSwish { scale, shift })
            }
            [Unary(function)] => {
                function.as_clamp().map(|[min, max]| Activation::Clamp { min, max })
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, sums: &mut [F32<S>]) {
        match self {
            Activation::None => {}
            Activation::Clamp { min, max } => {
                for sum in sums {
                    *sum = clamp(*sum, min, max);
                }
            }
            Activation::HardSwish { scale, shift } => {
                for sum in sums {
                    *sum = hard_swish(*sum).mul_add(simd.splat(scale), simd.splat(shift));
                }
            }
        }
    }
}

/// An activation whose polynomial needs many spare registers. Depthwise kernels have those, if the set has 32.
/// A register tile has none: the mere presence of this code makes its sums spill.
#[derive(Clone, Copy)]
pub(crate) enum LongActivation {
    Silu,
    Gelu,
}

impl LongActivation {
    pub(crate) const REGISTERS: usize = 32;

    pub(super) fn of(steps: &[Fused]) -> Option<Self> {
        match steps {
            [Fused::Unary(Eltwise::Silu)] => Some(LongActivation::Silu),
            [Fused::Unary(Eltwise::Gelu)] => Some(LongActivation::Gelu),
            _ => None,
        }
    }

    /// The sums go through it together.
    #[inline(always)]
    pub(crate) fn apply<S: Simd, const N: usize>(self, sums: &mut [F32<S>; N]) {
        let results = self.of_lanes(F32::bundle(*sums));
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = results.part(index);
        }
    }

    #[inline(always)]
    fn of_lanes<S: Lanewise>(self, x: F32<S>) -> F32<S> {
        match self {
            LongActivation::Silu => x.times_sigmoid(x),
            LongActivation::Gelu => gelu(x),
        }
    }
}
