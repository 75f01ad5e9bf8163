//! AArch64's instruction for sums of products of signed bytes.

use crate::backend::neon::Neon;
use crate::{Dot, F32};
use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NeonDot(Neon);

impl NeonDot {
    pub(crate) fn detect(base: Neon) -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(base))
    }
}

trait WithFeatures<R>: FnOnce() -> R + Sized {
    #[target_feature(enable = "dotprod")]
    unsafe fn call_with_features(self) -> R {
        self()
    }
}

impl<R, F: FnOnce() -> R> WithFeatures<R> for F {}

impl Dot for NeonDot {
    type Simd = Neon;
    const BYTE_OFFSET: u8 = 128;
    const HAS_BYTES: bool = true;
    const HAS_SHORTS: bool = false;
    const HAS_BF16: bool = false;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter_with_dot<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only if `detect` found the feature.
        unsafe { kernel.call_with_features() }
    }

    #[inline(always)]
    fn add_bytes(self, sums: F32<Neon>, unsigned: F32<Neon>, signed: F32<Neon>) -> F32<Neon> {
        // SAFETY: as above.
        sums.with(unsafe { add_centred(sums.raw, unsigned.raw, signed.raw) })
    }
}

#[inline]
#[target_feature(enable = "dotprod")]
fn add_centred(mut sums: float32x4_t, unsigned: float32x4_t, signed: float32x4_t) -> float32x4_t {
    let centred = veorq_u8(vreinterpretq_u8_f32(unsigned), vdupq_n_u8(NeonDot::BYTE_OFFSET));
    // SAFETY: it works on registers alone. The intrinsic is not stable yet.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) centred, in(vreg) signed,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
