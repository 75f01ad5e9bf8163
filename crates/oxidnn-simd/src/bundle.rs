//! Several vectors as one, for functions whose instructions each wait for the last.

use crate::backend::LaneOps;
use crate::{F32, Simd};

/// `N` vectors of `S` that go through a function together, one instruction at a time.
///
/// A CPU looks too short a way ahead to overlap the polynomials of neighbouring vectors by itself. Each lane
/// gets the same bits as in a single vector.
#[derive(Clone, Copy, Debug)]
pub struct Bundle<S, const N: usize>(S);

impl<S: Simd, const N: usize> F32<Bundle<S, N>> {
    /// Bundles at least one vector.
    #[inline(always)]
    pub fn bundle(vectors: [F32<S>; N]) -> Self {
        let mut raw = [vectors[0].raw; N];
        for index in 0..N {
            raw[index] = vectors[index].raw;
        }
        F32 { simd: Bundle(vectors[0].simd), raw }
    }

    /// The first `N` vectors of `values`.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32]) -> Self {
        let (values, mut vectors) = (&values[..N * S::LANES], [simd.splat(0.0); N]);
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = simd.load(&values[index * S::LANES..]);
        }
        F32::bundle(vectors)
    }

    /// The vector with this index.
    #[inline(always)]
    pub fn part(self, index: usize) -> F32<S> {
        F32 { simd: self.simd.0, raw: self.raw[index] }
    }

    /// Writes the start of `values`.
    #[inline(always)]
    pub fn store_all(self, values: &mut [f32]) {
        let values = &mut values[..N * S::LANES];
        for index in 0..N {
            self.part(index).store(&mut values[index * S::LANES..]);
        }
    }
}

/// Defines methods that call their namesakes on each vector.
macro_rules! for_each_vector {
    ($(fn $name:ident($($arg:ident: $type:ident),*) -> $output:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: Self::$type),*) -> Self::$output {
            let mut result = [self.0.$name($($arg[0]),*); N];
            for index in 1..N {
                result[index] = self.0.$name($($arg[index]),*);
            }
            result
        }
    )*};
}

impl<S: Simd, const N: usize> LaneOps for Bundle<S, N> {
    type Raw = [S::Raw; N];
    type RawMask = [S::RawMask; N];

    #[inline(always)]
    fn raw_splat(self, value: f32) -> Self::Raw {
        [self.0.raw_splat(value); N]
    }

    for_each_vector! {
        fn raw_add(a: Raw, b: Raw) -> Raw;
        fn raw_sub(a: Raw, b: Raw) -> Raw;
        fn raw_mul(a: Raw, b: Raw) -> Raw;
        fn raw_div(a: Raw, b: Raw) -> Raw;
        fn raw_mul_add(a: Raw, b: Raw, c: Raw) -> Raw;
        fn raw_sqrt(a: Raw) -> Raw;
        fn raw_round(a: Raw) -> Raw;
        fn raw_at_least(a: Raw, floor: Raw) -> Raw;
        fn raw_at_most(a: Raw, ceiling: Raw) -> Raw;
        fn bits_and(a: Raw, b: Raw) -> Raw;
        fn bits_xor(a: Raw, b: Raw) -> Raw;
        fn bits_add(a: Raw, b: Raw) -> Raw;
        fn bits_to_exponent(a: Raw) -> Raw;
        fn bits_as_integer(a: Raw) -> Raw;
        fn raw_lt(a: Raw, b: Raw) -> RawMask;
        fn raw_le(a: Raw, b: Raw) -> RawMask;
        fn raw_eq(a: Raw, b: Raw) -> RawMask;
        fn raw_select(mask: RawMask, yes: Raw, no: Raw) -> Raw;
        fn mask_and(a: RawMask, b: RawMask) -> RawMask;
        fn mask_or(a: RawMask, b: RawMask) -> RawMask;
        fn mask_not(a: RawMask) -> RawMask;
    }

    #[inline(always)]
    fn mask_any(self, a: Self::RawMask) -> bool {
        self.0.mask_any(a[1..].iter().fold(a[0], |all, &own| self.0.mask_or(all, own)))
    }
}
