//! AVX-512, as on Skylake-X and later: 32 registers of 16 lanes.

use super::{LaneOps, VectorOps};
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Avx512(());

x86_features!(Avx512: "avx512f", "avx512bw", "avx512dq", "avx512vl");

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

#[inline(always)]
fn first_bytes(count: usize) -> __mmask64 {
    !u64::MAX.unbounded_shl(count as u32)
}

impl LaneOps for Avx512 {
    type Raw = __m512;
    type RawMask = __mmask16;

    register_ops! {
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
    }
}

impl VectorOps for Avx512 {
    const WIDTH: usize = 16;
    const REGISTER_COUNT: usize = 32;

    x86_light_bytes!(__m512 in zmm_reg, "avx512bw");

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
    unsafe fn raw_read_pair(self, from: *const f32) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_castpd_ps(_mm512_set1_pd(from.cast::<f64>().read_unaligned())) }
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

    #[inline(always)]
    unsafe fn raw_widen_bytes(self, from: *const u8) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn raw_write_bytes(self, to: *mut u8, a: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            // The maximum also turns NaN into 0. The two conversions saturate at the upper end.
            let whole = _mm512_cvtps_epu32(_mm512_max_ps(a, _mm512_setzero_ps()));
            _mm_storeu_si128(to.cast(), _mm512_cvtusepi32_epi8(whole));
        }
    }

    #[inline(always)]
    unsafe fn raw_read_some_bytes(self, from: *const u8, count: usize) -> __m512 {
        // SAFETY: only the first `count` bytes are accessed, and the caller vouches for them.
        unsafe {
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(
                first_lanes(count),
                from.cast(),
            )))
        }
    }

    #[inline(always)]
    unsafe fn raw_read_f16(self, from: *const u16) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn raw_read_bf16(self, from: *const u16) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        self.bits_raise_half(unsafe {
            _mm512_castsi512_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))
        })
    }

    #[inline(always)]
    unsafe fn raw_read_some_bf16(self, from: *const u16, count: usize) -> __m512 {
        // SAFETY: only the first `count` values are accessed, and the caller vouches for them.
        self.bits_raise_half(unsafe {
            let halves = _mm256_maskz_loadu_epi16(first_lanes(count), from.cast());
            _mm512_castsi512_ps(_mm512_cvtepu16_epi32(halves))
        })
    }

    #[inline(always)]
    unsafe fn raw_write_upper_halves(self, to: *mut u16, count: usize, a: __m512) {
        // SAFETY: only the first `count` values are accessed, and the caller vouches for them.
        unsafe {
            let halves = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(_mm512_castps_si512(a)));
            _mm256_mask_storeu_epi16(to.cast(), first_lanes(count), halves);
        }
    }

    #[inline(always)]
    unsafe fn raw_write_bits(self, to: *mut u8, count: usize, a: __m512) {
        // SAFETY: only the first `count` bytes are accessed, and the caller vouches for them.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), first_bytes(count), _mm512_castps_si512(a)) }
    }

    /// A permutation picks among 64 pairs of entries. The highest bit chooses one of two such, and
    /// the lowest one entry of the pair.
    #[inline(always)]
    fn raw_look_up(self, table: &[u8; 256], src: &[u8], dst: &mut [u8]) {
        // SAFETY: `self` exists only if the CPU has the set. The masks keep within the chunks.
        unsafe {
            let quarters = table.as_ptr().cast::<[__m512i; 4]>().read_unaligned();
            for (dst, src) in dst.chunks_mut(32).zip(src.chunks(32)) {
                let mask = first_bytes(dst.len().min(src.len())) as u32;
                let bytes = _mm256_maskz_loadu_epi8(mask, src.as_ptr().cast());
                let entries = _mm512_cvtepu8_epi16(bytes);
                let pairs = _mm512_srli_epi16::<1>(entries);
                let pair = _mm512_mask_blend_epi16(
                    _mm256_movepi8_mask(bytes),
                    _mm512_permutex2var_epi16(quarters[0], pairs, quarters[1]),
                    _mm512_permutex2var_epi16(quarters[2], pairs, quarters[3]),
                );
                let is_odd = _mm512_test_epi16_mask(entries, _mm512_set1_epi16(1));
                let found = _mm512_cvtepi16_epi8(_mm512_mask_srli_epi16::<8>(pair, is_odd, pair));
                _mm256_mask_storeu_epi8(dst.as_mut_ptr().cast(), mask, found);
            }
        }
    }

    register_ops! {
        fn raw_prefetch(address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T1>(address.cast());
        fn raw_prefetch_nearest(address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn bits_shift_down(a: __m512, count: u32) -> __m512 =
            _mm512_castsi512_ps(_mm512_srlv_epi32(_mm512_castps_si512(a), _mm512_set1_epi32(count as i32)));
        fn bits_raise_half(a: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(a)));
        fn raw_pack_bytes(vectors: [__m512; 4], offset: u8) -> __m512 = {
            let ([a, b, c, d], offset) = (vectors, _mm512_set1_epi16(offset.into()));
            let first = _mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b));
            let second = _mm512_packs_epi32(_mm512_cvtps_epi32(c), _mm512_cvtps_epi32(d));
            let bytes = _mm512_packus_epi16(_mm512_adds_epi16(first, offset), _mm512_adds_epi16(second, offset));
            // Packing works within each quarter.
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_castsi512_ps(_mm512_permutexvar_epi32(order, bytes))
        };
        fn bits_most_of_pairs(most: __m512, bytes: __m512) -> __m512 = {
            let sums = _mm512_maddubs_epi16(_mm512_castps_si512(bytes), _mm512_set1_epi8(1));
            _mm512_castsi512_ps(_mm512_max_epu16(_mm512_castps_si512(most), sums))
        };
        fn bits_are_light(signed: __m512) -> bool = {
            let pairs = _mm512_maddubs_epi16(_mm512_set1_epi8(1), _mm512_castps_si512(signed));
            _mm512_cmpgt_epi16_mask(_mm512_abs_epi16(pairs), _mm512_set1_epi16(128)) == 0
        };
        // In 16 bits, even and odd bytes apart.
        fn bits_dot_bytes(unsigned: __m512, signed: __m512) -> __m512 = {
            let (a, b) = (_mm512_castps_si512(unsigned), _mm512_castps_si512(signed));
            let even = _mm512_madd_epi16(
                _mm512_and_si512(a, _mm512_set1_epi16(0xFF)),
                _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(b)),
            );
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(a), _mm512_srai_epi16::<8>(b));
            _mm512_castsi512_ps(_mm512_add_epi32(even, odd))
        };

        fn raw_interleave(a: __m512, b: __m512) -> [__m512; 2] =
            pick_twice(a, b, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), 8);
        fn raw_deinterleave(a: __m512, b: __m512) -> [__m512; 2] =
            pick_twice(a, b, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), 1);
        fn raw_pick(a: __m512, lanes: __m512) -> __m512 = _mm512_permutexvar_ps(_mm512_castps_si512(lanes), a);

        // The first two rounds need no slow shuffle that crosses quarters.
        fn raw_fold_pairs(a: __m512, round: u32) -> [__m512; 2] = match round {
            0 => [a, _mm512_permute_ps::<0xB1>(a)],
            1 => [a, _mm512_permute_ps::<0x4E>(a)],
            2 => [a, _mm512_shuffle_f32x4::<0xB1>(a, a)],
            _ => [a, _mm512_shuffle_f32x4::<0x4E>(a, a)],
        };
    }
}

/// Of the 32 lanes of `a` and `b`: those at `lanes`, then those `shift` further on.
#[inline]
#[target_feature(enable = "avx512f")]
fn pick_twice(a: __m512, b: __m512, lanes: __m512i, shift: i32) -> [__m512; 2] {
    let shifted = _mm512_add_epi32(lanes, _mm512_set1_epi32(shift));
    [_mm512_permutex2var_ps(a, lanes, b), _mm512_permutex2var_ps(a, shifted, b)]
}
