//! AVX-512, as on Skylake-X and later: 32 registers of 16 lanes.

use super::Backend;
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Avx512(());

x86_features!(Avx512: "avx512f", "avx512bw", "avx512dq", "avx512vl");

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Backend for Avx512 {
    type Raw = __m512;
    type RawMask = __mmask16;
    const WIDTH: usize = 16;
    const REGISTER_COUNT: usize = 32;

    #[inline(always)]
    fn call<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { kernel.call_with_features() }
    }

    #[inline(always)]
    unsafe fn raw_read(self, from: *const f32) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn raw_write(self, to: *mut f32, a: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, a) }
    }

    #[inline(always)]
    unsafe fn raw_read_partial(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: only the first `count` lanes are accessed, and the caller vouches for them.
        unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) }
    }

    #[inline(always)]
    unsafe fn raw_write_partial(self, to: *mut f32, count: usize, a: __m512) {
        // SAFETY: only the first `count` lanes are accessed, and the caller vouches for them.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), a) }
    }

    register_ops! {
        fn raw_prefetch(address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T1>(address.cast());
        fn raw_splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn raw_add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn raw_sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn raw_mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn raw_div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn raw_mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn raw_sqrt(a: __m512) -> __m512 = _mm512_sqrt_ps(a);
        fn raw_round(a: __m512) -> __m512 =
            _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        // Given a NaN, x86's minimum and maximum return their second operand.
        fn raw_at_least(a: __m512, floor: __m512) -> __m512 = _mm512_max_ps(floor, a);
        fn raw_at_most(a: __m512, ceiling: __m512) -> __m512 = _mm512_min_ps(ceiling, a);
        fn raw_at_least_abs(a: __m512, b: __m512) -> __m512 = _mm512_range_ps::<0b1011>(a, b);

        fn bits_and(a: __m512, b: __m512) -> __m512 = _mm512_and_ps(a, b);
        fn bits_xor(a: __m512, b: __m512) -> __m512 = _mm512_xor_ps(a, b);
        fn bits_add(a: __m512, b: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)));
        fn bits_to_exponent(a: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        fn bits_as_integer(a: __m512) -> __m512 = _mm512_cvtepi32_ps(_mm512_castps_si512(a));

        fn raw_lt(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        fn raw_le(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b);
        fn raw_eq(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        fn raw_select(mask: __mmask16, yes: __m512, no: __m512) -> __m512 = _mm512_mask_blend_ps(mask, no, yes);
        fn mask_and(a: __mmask16, b: __mmask16) -> __mmask16 = _kand_mask16(a, b);
        fn mask_or(a: __mmask16, b: __mmask16) -> __mmask16 = _kor_mask16(a, b);
        fn mask_not(a: __mmask16) -> __mmask16 = _knot_mask16(a);
        fn mask_any(a: __mmask16) -> bool = _cvtmask16_u32(a) != 0;

        fn raw_interleave(a: __m512, b: __m512) -> [__m512; 2] =
            pick_twice(a, b, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), 8);
        fn raw_deinterleave(a: __m512, b: __m512) -> [__m512; 2] =
            pick_twice(a, b, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), 1);
    }
}

/// Of the 32 lanes of `a` and `b`: those at `lanes`, then those `shift` further on.
#[inline]
#[target_feature(enable = "avx512f")]
fn pick_twice(a: __m512, b: __m512, lanes: __m512i, shift: i32) -> [__m512; 2] {
    let shifted = _mm512_add_epi32(lanes, _mm512_set1_epi32(shift));
    [_mm512_permutex2var_ps(a, lanes, b), _mm512_permutex2var_ps(a, shifted, b)]
}
