//! x86's instructions for sums of products, on top of AVX-512 and of AVX2.

use crate::backend::{avx2::Avx2, avx512::Avx512};
use crate::{Dot, F32};
use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

/// Defines a token in a module of its own, which has the trait that enables its features.
macro_rules! token {
    ($module:ident::$token:ident($base:ident, $($feature:tt),*) { $($items:tt)* }) => {
        pub(crate) use $module::$token;

        mod $module {
            use super::*;

            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub struct $token($base);

            trait WithFeatures<R>: FnOnce() -> R + Sized {
                $(#[target_feature(enable = $feature)])*
                unsafe fn call_with_features(self) -> R {
                    self()
                }
            }

            impl<R, F: FnOnce() -> R> WithFeatures<R> for F {}

            impl $token {
                pub(crate) fn detect(base: $base) -> Option<Self> {
                    ($(is_x86_feature_detected!($feature))&&*).then_some(Self(base))
                }
            }

            impl Dot for $token {
                type Simd = $base;

                #[inline(always)]
                fn simd(self) -> $base {
                    self.0
                }

                #[inline(always)]
                fn enter_with_dot<R>(self, kernel: impl FnOnce() -> R) -> R {
                    // SAFETY: `self` exists only if `detect` found the features.
                    unsafe { kernel.call_with_features() }
                }

                $($items)*
            }
        }
    };
}

macro_rules! vnni {
    ($base:ident, $raw:ident in $class:ident, $feature:tt, $encoding:literal, $bytes:ident, $to_bits:ident, $from_bits:ident) => {
        const HAS_BYTES: bool = true;
        const HAS_SHORTS: bool = true;
        const HAS_BF16: bool = false;

        #[inline(always)]
        fn add_bytes(self, sums: F32<$base>, a: F32<$base>, b: F32<$base>) -> F32<$base> {
            // SAFETY: `self` exists only if the CPU has the instruction, and no memory is accessed.
            sums.with(unsafe { $from_bits($bytes($to_bits(sums.raw), $to_bits(a.raw), $to_bits(b.raw))) })
        }

        #[inline(always)]
        fn add_shorts(self, sums: F32<$base>, a: F32<$base>, b: F32<$base>) -> F32<$base> {
            /// LLVM would split the intrinsic into a product and a sum, which halves a tile's speed.
            #[inline]
            #[target_feature(enable = $feature)]
            fn instruction(mut sums: $raw, a: $raw, b: $raw) -> $raw {
                // SAFETY: it works on registers alone.
                unsafe {
                    asm!(
                        concat!($encoding, "vpdpwssd {}, {}, {}"),
                        inout($class) sums, in($class) a, in($class) b,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
            // SAFETY: as above.
            sums.with(unsafe { instruction(sums.raw, a.raw, b.raw) })
        }
    };
}

token!(wide::Avx512Vnni(Avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni") {
    vnni!(Avx512, __m512 in zmm_reg, "avx512vnni", "", _mm512_dpbusd_epi32, _mm512_castps_si512, _mm512_castsi512_ps);
});

token!(narrow::AvxVnni(Avx2, "avx2", "fma", "f16c", "avxvnni") {
    vnni!(Avx2, __m256 in ymm_reg, "avxvnni", "{{vex}} ", _mm256_dpbusd_avx_epi32, _mm256_castps_si256, _mm256_castsi256_ps);
});

token!(brain_float::Avx512Bf16(Avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16") {
    const HAS_SHORTS: bool = false;
    const HAS_BF16: bool = true;

    #[inline(always)]
    fn add_bf16(self, sums: F32<Avx512>, a: F32<Avx512>, b: F32<Avx512>) -> F32<Avx512> {
        // SAFETY: `self` exists only if the CPU has the instruction, and any bits are `bf16`s.
        sums.with(unsafe {
            let (a, b) = (transmute::<__m512, __m512bh>(a.raw), transmute::<__m512, __m512bh>(b.raw));
            _mm512_dpbf16_ps(sums.raw, a, b)
        })
    }

    #[inline(always)]
    fn round_to_bf16(self, first: F32<Avx512>, second: F32<Avx512>) -> F32<Avx512> {
        // SAFETY: as above.
        first.with(unsafe { transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second.raw, first.raw)) })
    }
});
