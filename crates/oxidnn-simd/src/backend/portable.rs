//! Plain arrays of `N` lanes, for the compiler to vectorise as the target allows.

use super::{LaneOps, VectorOps};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Portable<const N: usize>;

/// Defines methods that apply one scalar expression to each lane.
macro_rules! lane_ops {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: [$type; N]),*) -> [$output; N] {
            let mut result = [<$output>::default(); N];
            for lane in 0..N {
                $(let $arg = $arg[lane];)*
                result[lane] = $body;
            }
            result
        }
    )*};
}

impl<const N: usize> LaneOps for Portable<N> {
    type Raw = [f32; N];
    type RawMask = [bool; N];

    #[inline(always)]
    fn raw_splat(self, value: f32) -> [f32; N] {
        [value; N]
    }

    lane_ops! {
        fn raw_add(a: f32, b: f32) -> f32 = a + b;
        fn raw_sub(a: f32, b: f32) -> f32 = a - b;
        fn raw_mul(a: f32, b: f32) -> f32 = a * b;
        fn raw_div(a: f32, b: f32) -> f32 = a / b;
        // Without the instruction, a fused multiply-add would be a library call.
        fn raw_mul_add(a: f32, b: f32, c: f32) -> f32 = a * b + c;
        fn raw_sqrt(a: f32) -> f32 = a.sqrt();
        fn raw_round(a: f32) -> f32 = a.round_ties_even();
        fn raw_at_least(a: f32, floor: f32) -> f32 = if a < floor { floor } else { a };
        fn raw_at_most(a: f32, ceiling: f32) -> f32 = if a > ceiling { ceiling } else { a };

        fn bits_and(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits() & b.to_bits());
        fn bits_xor(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits() ^ b.to_bits());
        fn bits_add(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits().wrapping_add(b.to_bits()));
        fn bits_to_exponent(a: f32) -> f32 = f32::from_bits(a.to_bits() << 23);
        fn bits_as_integer(a: f32) -> f32 = a.to_bits() as i32 as f32;

        fn raw_lt(a: f32, b: f32) -> bool = a < b;
        fn raw_le(a: f32, b: f32) -> bool = a <= b;
        fn raw_eq(a: f32, b: f32) -> bool = a == b;
        fn raw_select(mask: bool, yes: f32, no: f32) -> f32 = if mask { yes } else { no };
        fn mask_and(a: bool, b: bool) -> bool = a & b;
        fn mask_or(a: bool, b: bool) -> bool = a | b;
        fn mask_not(a: bool) -> bool = !a;
    }

    #[inline(always)]
    fn mask_any(self, a: [bool; N]) -> bool {
        a.contains(&true)
    }
}

impl<const N: usize> VectorOps for Portable<N> {
    const WIDTH: usize = N;
    /// As SSE at 4 lanes, and as AVX-512 at 16.
    const REGISTER_COUNT: usize = if N == 16 { 32 } else { 16 };
    const EMULATES_BF16: bool = N == 16;

    #[inline(always)]
    unsafe fn raw_read(self, from: *const f32) -> [f32; N] {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[f32; N]>().read() }
    }

    #[inline(always)]
    unsafe fn raw_write(self, to: *mut f32, a: [f32; N]) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; N]>().write(a) }
    }

    #[inline(always)]
    fn raw_interleave(self, a: [f32; N], b: [f32; N]) -> [[f32; N]; 2] {
        let mut mixed = [[0.0; N]; 2];
        for (index, lane) in mixed.as_flattened_mut().iter_mut().enumerate() {
            *lane = [a, b][index % 2][index / 2];
        }
        mixed
    }

    #[inline(always)]
    fn raw_deinterleave(self, a: [f32; N], b: [f32; N]) -> [[f32; N]; 2] {
        let mut sorted = [[0.0; N]; 2];
        for (index, &lane) in [a, b].as_flattened().iter().enumerate() {
            sorted[index % 2][index / 2] = lane;
        }
        sorted
    }

    #[inline(always)]
    fn raw_pick(self, a: [f32; N], mut lanes: [f32; N]) -> [f32; N] {
        for lane in &mut lanes {
            *lane = a[lane.to_bits() as usize % N];
        }
        lanes
    }
}
