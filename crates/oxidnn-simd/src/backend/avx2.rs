//! AVX2 with FMA: 16 registers of 8 lanes.

use super::{LaneOps, VectorOps};
use crate::MAX_LANES;
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Avx2(());

x86_features!(Avx2: "avx2", "fma", "f16c");

impl LaneOps for Avx2 {
    type Raw = __m256;
    type RawMask = __m256;

    register_ops! {
        fn raw_splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn raw_add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn raw_sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn raw_mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn raw_div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn raw_mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn raw_sqrt(a: __m256) -> __m256 = _mm256_sqrt_ps(a);
        fn raw_round(a: __m256) -> __m256 =
            _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        // Given a NaN, x86's minimum and maximum return their second operand.
        fn raw_at_least(a: __m256, floor: __m256) -> __m256 = _mm256_max_ps(floor, a);
        fn raw_at_most(a: __m256, ceiling: __m256) -> __m256 = _mm256_min_ps(ceiling, a);
        // A true mask is itself a NaN, and `or` is cheaper than a blend.
        fn raw_max(a: __m256, b: __m256) -> __m256 =
            _mm256_or_ps(_mm256_max_ps(b, a), _mm256_cmp_ps::<_CMP_UNORD_Q>(b, b));
        fn raw_min(a: __m256, b: __m256) -> __m256 =
            _mm256_or_ps(_mm256_min_ps(b, a), _mm256_cmp_ps::<_CMP_UNORD_Q>(b, b));

        fn bits_and(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        fn bits_xor(a: __m256, b: __m256) -> __m256 = _mm256_xor_ps(a, b);
        fn bits_add(a: __m256, b: __m256) -> __m256 =
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
        fn bits_to_exponent(a: __m256) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        fn bits_as_integer(a: __m256) -> __m256 = _mm256_cvtepi32_ps(_mm256_castps_si256(a));

        fn raw_lt(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        fn raw_le(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(a, b);
        fn raw_eq(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        fn raw_select(mask: __m256, yes: __m256, no: __m256) -> __m256 = _mm256_blendv_ps(no, yes, mask);
        fn mask_and(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        fn mask_or(a: __m256, b: __m256) -> __m256 = _mm256_or_ps(a, b);
        fn mask_not(a: __m256) -> __m256 = _mm256_xor_ps(a, _mm256_castsi256_ps(_mm256_set1_epi32(-1)));
        fn mask_any(a: __m256) -> bool = _mm256_movemask_ps(a) != 0;
    }
}

impl VectorOps for Avx2 {
    const WIDTH: usize = 8;
    const REGISTER_COUNT: usize = 16;
    const FAST_SHORTS: bool = true;

    x86_light_bytes!(__m256 in ymm_reg, "avx2");

    #[inline(always)]
    fn call<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { kernel.call_with_features() }
    }

    #[inline(always)]
    unsafe fn raw_read(self, from: *const f32) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn raw_read_pair(self, from: *const f32) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_castpd_ps(_mm256_set1_pd(from.cast::<f64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn raw_write(self, to: *mut f32, a: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, a) }
    }

    #[inline(always)]
    unsafe fn raw_read_partial(self, from: *const f32, count: usize) -> __m256 {
        // SAFETY: only the first `count` lanes are accessed, and the caller vouches for them.
        unsafe {
            let lane_numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_maskload_ps(
                from,
                _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lane_numbers),
            )
        }
    }

    /// Stores in pieces of 4, 2 and 1, because a masked store is microcoded on Zen 1 to 3.
    #[inline(always)]
    unsafe fn raw_write_partial(self, mut to: *mut f32, count: usize, a: __m256) {
        // SAFETY: the pieces add up to `count` values, and the caller vouches for them.
        unsafe {
            if count == 8 {
                return _mm256_storeu_ps(to, a);
            }
            let mut rest = _mm256_castps256_ps128(a);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(a));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    #[inline(always)]
    unsafe fn raw_widen_bytes(self, from: *const u8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))) }
    }

    #[inline(always)]
    unsafe fn raw_write_bytes(self, to: *mut u8, a: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            // NaN passes the minimum and becomes the least integer, which the packing raises to 0.
            let whole = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(255.0), a));
            let halves = _mm_packs_epi32(
                _mm256_castsi256_si128(whole),
                _mm256_extracti128_si256::<1>(whole),
            );
            _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
        }
    }

    #[inline(always)]
    unsafe fn raw_read_f16(self, from: *const u16) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn raw_read_bf16(self, from: *const u16) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        self.bits_raise_half(unsafe {
            _mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))
        })
    }

    register_ops! {
        fn raw_prefetch(address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T1>(address.cast());
        fn raw_prefetch_nearest(address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn bits_shift_down(a: __m256, count: u32) -> __m256 =
            _mm256_castsi256_ps(_mm256_srlv_epi32(_mm256_castps_si256(a), _mm256_set1_epi32(count as i32)));
        fn bits_raise_half(a: __m256) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(a)));
        fn raw_pack_bytes(vectors: [__m256; 4], offset: u8) -> __m256 = {
            let ([a, b, c, d], offset) = (vectors, _mm256_set1_epi16(offset.into()));
            let first = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
            let second = _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d));
            let bytes = _mm256_packus_epi16(_mm256_adds_epi16(first, offset), _mm256_adds_epi16(second, offset));
            // Packing works within each half.
            _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
        };
        fn bits_dot_shorts(a: __m256, b: __m256) -> __m256 =
            _mm256_castsi256_ps(_mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b)));
        fn bits_most_of_pairs(most: __m256, bytes: __m256) -> __m256 = {
            let sums = _mm256_maddubs_epi16(_mm256_castps_si256(bytes), _mm256_set1_epi8(1));
            _mm256_castsi256_ps(_mm256_max_epu16(_mm256_castps_si256(most), sums))
        };
        fn bits_are_light(signed: __m256) -> bool = {
            let pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), _mm256_castps_si256(signed));
            _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_abs_epi16(pairs), _mm256_set1_epi16(128))) == 0
        };
        // In 16 bits, even and odd bytes apart.
        fn bits_dot_bytes(unsigned: __m256, signed: __m256) -> __m256 = {
            let (a, b) = (_mm256_castps_si256(unsigned), _mm256_castps_si256(signed));
            let even = _mm256_madd_epi16(
                _mm256_and_si256(a, _mm256_set1_epi16(0xFF)),
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(b)),
            );
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
            _mm256_castsi256_ps(_mm256_add_epi32(even, odd))
        };

        fn raw_interleave(a: __m256, b: __m256) -> [__m256; 2] =
            swap_halves(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        fn raw_deinterleave(a: __m256, b: __m256) -> [__m256; 2] = {
            let [low, high] = swap_halves(a, b);
            [_mm256_shuffle_ps::<0x88>(low, high), _mm256_shuffle_ps::<0xDD>(low, high)]
        };
        fn raw_pick(a: __m256, lanes: __m256) -> __m256 = _mm256_permutevar8x32_ps(a, _mm256_castps_si256(lanes));

        // Only the last round needs a slow shuffle that crosses halves.
        fn raw_fold_pairs(a: __m256, round: u32) -> [__m256; 2] = match round {
            0 => [a, _mm256_permute_ps::<0xB1>(a)],
            1 => [a, _mm256_permute_ps::<0x4E>(a)],
            _ => [a, _mm256_permute2f128_ps::<1>(a, a)],
        };

        // Two 4x4 transposes within each half need fewer of the slow shuffles that cross halves.
        fn raw_transpose(rows: &mut [__m256; MAX_LANES]) -> () = {
            let top = transpose_halves([rows[0], rows[1], rows[2], rows[3]]);
            let bottom = transpose_halves([rows[4], rows[5], rows[6], rows[7]]);
            for row in 0..4 {
                [rows[row], rows[row + 4]] = swap_halves(top[row], bottom[row]);
            }
        };
    }
}

/// The low halves of `a` and `b`, then their high halves.
#[inline]
#[target_feature(enable = "avx")]
fn swap_halves(a: __m256, b: __m256) -> [__m256; 2] {
    [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)]
}

#[inline]
#[target_feature(enable = "avx")]
fn transpose_halves([a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
    let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    [
        _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
        _mm256_shuffle_ps::<0xEE>(ab_low, cd_low),
        _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
        _mm256_shuffle_ps::<0xEE>(ab_high, cd_high),
    ]
}
