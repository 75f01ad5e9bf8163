//! Sums of products of narrow types, several of which lie in the 32 bits of a lane.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use crate::{F32, MAX_LANES, Simd};

/// A way to sum products within each lane. Every [`Simd`] is one, and so are a set's own
/// instructions for it. [`dispatch_dot!`](crate::dispatch_dot) picks the fastest.
pub trait Dot: Copy {
    /// The set whose vectors it works on.
    type Simd: Simd;
    /// What [`Dot::add_bytes`] takes from each `u8`, where the instruction has only signed bytes.
    const BYTE_OFFSET: u8 = 0;
    /// Whether that is one instruction.
    const HAS_BYTES: bool = false;
    /// Whether [`F32::add_light_bytes`] is faster.
    const HAS_LIGHT_BYTES: bool = false;
    /// Whether [`Dot::add_shorts`] is faster than two multiply-adds of floats.
    const HAS_SHORTS: bool;
    /// The same for [`Dot::add_bf16`].
    const HAS_BF16: bool;

    /// That set.
    fn simd(self) -> Self::Simd;

    /// As [`Simd::enter`], with the features of the instructions too.
    fn enter_with_dot<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Adds to each `i32` of `sums` the four products of the lane's `u8`s and its `i8`s. It wraps around.
    #[inline(always)]
    fn add_bytes(
        self,
        sums: Lanes<Self>,
        unsigned: Lanes<Self>,
        signed: Lanes<Self>,
    ) -> Lanes<Self> {
        sums.wrapping_add(unsigned.dot_of_bytes(signed))
    }

    /// The same for two products of `i16`s.
    #[inline(always)]
    fn add_shorts(self, sums: Lanes<Self>, a: Lanes<Self>, b: Lanes<Self>) -> Lanes<Self> {
        sums.wrapping_add(a.dot_of_shorts(b))
    }

    /// Adds to each float of `sums` two products of `bf16`s. Subnormal values may count as 0.
    #[inline(always)]
    fn add_bf16(self, sums: Lanes<Self>, a: Lanes<Self>, b: Lanes<Self>) -> Lanes<Self> {
        let sums = a.keep_bits(0xFFFF_0000).mul_add(b.keep_bits(0xFFFF_0000), sums);
        a.lower_half_raised().mul_add(b.lower_half_raised(), sums)
    }

    /// The lanes of `first` and then of `second`, each rounded to the nearest `bf16`.
    #[inline(always)]
    fn round_to_bf16(self, first: Lanes<Self>, second: Lanes<Self>) -> Lanes<Self> {
        let [low, high] = first.deinterleave(second);
        let (mut words, high) = (low.to_array(), high.to_array());
        for lane in 0..MAX_LANES {
            let [low, high] = [words[lane], high[lane]].map(|x| u32::from(bf16_bits(x)));
            words[lane] = f32::from_bits(low | high << 16);
        }
        self.simd().load(&words)
    }
}

/// The vectors of a [`Dot`].
pub type Lanes<D> = F32<<D as Dot>::Simd>;

impl<S: Simd> Dot for S {
    type Simd = S;
    const HAS_LIGHT_BYTES: bool = S::HAS_LIGHT_BYTES;
    const HAS_SHORTS: bool = S::FAST_SHORTS;
    const HAS_BF16: bool = S::EMULATES_BF16;

    #[inline(always)]
    fn simd(self) -> S {
        self
    }

    #[inline(always)]
    fn enter_with_dot<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.enter(kernel)
    }
}

/// The bits of the nearest `bf16`, in a form that the compiler vectorises.
#[inline(always)]
pub fn bf16_bits(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1));
    // Rounding could carry a NaN's payload into infinity.
    (if x.is_nan() { bits | 0x0040_0000 } else { rounded } >> 16) as u16
}
