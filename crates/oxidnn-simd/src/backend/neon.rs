//! NEON on AArch64: 32 registers of 4 lanes.

use super::{LaneOps, VectorOps};
use std::arch::aarch64::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neon(());

impl Neon {
    pub(crate) fn detect() -> Option<Self> {
        cfg!(target_feature = "neon").then_some(Self(()))
    }
}

type Floats = float32x4_t;
type Bits = uint32x4_t;

impl LaneOps for Neon {
    type Raw = Floats;
    type RawMask = Bits;

    register_ops! {
        fn raw_splat(value: f32) -> Floats = vdupq_n_f32(value);
        fn raw_add(a: Floats, b: Floats) -> Floats = vaddq_f32(a, b);
        fn raw_sub(a: Floats, b: Floats) -> Floats = vsubq_f32(a, b);
        fn raw_mul(a: Floats, b: Floats) -> Floats = vmulq_f32(a, b);
        fn raw_div(a: Floats, b: Floats) -> Floats = vdivq_f32(a, b);
        fn raw_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = vfmaq_f32(c, a, b);
        fn raw_sqrt(a: Floats) -> Floats = vsqrtq_f32(a);
        fn raw_round(a: Floats) -> Floats = vrndnq_f32(a);
        fn raw_at_least(a: Floats, floor: Floats) -> Floats = vmaxq_f32(a, floor);
        fn raw_at_most(a: Floats, ceiling: Floats) -> Floats = vminq_f32(a, ceiling);
        fn raw_max(a: Floats, b: Floats) -> Floats = vmaxq_f32(a, b);
        fn raw_min(a: Floats, b: Floats) -> Floats = vminq_f32(a, b);

        fn bits_and(a: Floats, b: Floats) -> Floats =
            vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn bits_xor(a: Floats, b: Floats) -> Floats =
            vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn bits_add(a: Floats, b: Floats) -> Floats =
            vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn bits_to_exponent(a: Floats) -> Floats = vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)));
        fn bits_as_integer(a: Floats) -> Floats = vcvtq_f32_s32(vreinterpretq_s32_f32(a));

        fn raw_lt(a: Floats, b: Floats) -> Bits = vcltq_f32(a, b);
        fn raw_le(a: Floats, b: Floats) -> Bits = vcleq_f32(a, b);
        fn raw_eq(a: Floats, b: Floats) -> Bits = vceqq_f32(a, b);
        fn raw_select(mask: Bits, yes: Floats, no: Floats) -> Floats = vbslq_f32(mask, yes, no);
        fn mask_and(a: Bits, b: Bits) -> Bits = vandq_u32(a, b);
        fn mask_or(a: Bits, b: Bits) -> Bits = vorrq_u32(a, b);
        fn mask_not(a: Bits) -> Bits = vmvnq_u32(a);
        fn mask_any(a: Bits) -> bool = vmaxvq_u32(a) != 0;
    }
}

impl VectorOps for Neon {
    const WIDTH: usize = 4;
    const REGISTER_COUNT: usize = 32;

    #[inline(always)]
    unsafe fn raw_read(self, from: *const f32) -> Floats {
        // SAFETY: the caller vouches for the memory.
        unsafe { vld1q_f32(from) }
    }

    #[inline(always)]
    unsafe fn raw_read_pair(self, from: *const f32) -> Floats {
        // SAFETY: the caller vouches for the memory.
        unsafe { vreinterpretq_f32_f64(vdupq_n_f64(from.cast::<f64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn raw_write(self, to: *mut f32, a: Floats) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1q_f32(to, a) }
    }

    #[inline(always)]
    unsafe fn raw_read_f16(self, from: *const u16) -> Floats {
        let floats;
        // SAFETY: the caller vouches for the memory. The intrinsic is not stable yet.
        unsafe {
            std::arch::asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                lateout(vreg) floats, in(vreg) vld1_u16(from),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        floats
    }

    register_ops! {
        // The intrinsic is not stable yet.
        fn raw_prefetch(address: *const f32) -> () =
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        fn bits_dot_shorts(a: Floats, b: Floats) -> Floats = {
            let (a, b) = (vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b));
            vreinterpretq_f32_s32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        };
        // In 16 bits, even and odd bytes apart. One product always fits those.
        fn bits_dot_bytes(unsigned: Floats, signed: Floats) -> Floats = {
            let (a, b) = (vreinterpretq_u16_f32(unsigned), vreinterpretq_s16_f32(signed));
            let even = vmulq_s16(
                vreinterpretq_s16_u16(vandq_u16(a, vdupq_n_u16(0xFF))),
                vshrq_n_s16::<8>(vshlq_n_s16::<8>(b)),
            );
            let odd = vmulq_s16(vreinterpretq_s16_u16(vshrq_n_u16::<8>(a)), vshrq_n_s16::<8>(b));
            vreinterpretq_f32_s32(vpadalq_s16(vpaddlq_s16(even), odd))
        };

        fn raw_interleave(a: Floats, b: Floats) -> [Floats; 2] = [vzip1q_f32(a, b), vzip2q_f32(a, b)];
        fn raw_deinterleave(a: Floats, b: Floats) -> [Floats; 2] = [vuzp1q_f32(a, b), vuzp2q_f32(a, b)];
        fn raw_pick(a: Floats, lanes: Floats) -> Floats = {
            let lanes = vandq_u32(vreinterpretq_u32_f32(lanes), vdupq_n_u32(3));
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), lanes, 0x0404_0404);
            vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(a), vreinterpretq_u8_u32(bytes)))
        };
    }
}
