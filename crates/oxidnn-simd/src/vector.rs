//! The vector types that kernels are written with.

use crate::MAX_LANES;
use crate::backend::{LaneOps, VectorOps};
use std::{fmt, ops};

/// An instruction set as a type. A value of it proves that the CPU has the set, and makes vectors.
pub trait Simd: VectorOps {
    /// How many `f32` values one vector holds.
    const LANES: usize = Self::WIDTH;
    /// How many vector registers there are.
    const REGISTERS: usize = Self::REGISTER_COUNT;

    /// Runs an `#[inline(always)]` closure in a function that has this set's features.
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.call(kernel)
    }

    /// `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> F32<Self> {
        F32 { simd: self, raw: self.raw_splat(value) }
    }

    /// The first `LANES` values.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline(always)]
    fn load(self, values: &[f32]) -> F32<Self> {
        // SAFETY: indexing checks the length.
        unsafe { self.read(values[..Self::LANES].as_ptr()) }
    }

    /// Up to `LANES` values, then zeros.
    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> F32<Self> {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { self.read_partial(values.as_ptr(), values.len().min(Self::LANES)) }
    }

    /// True in the first `count` lanes: those that a partial load fills.
    #[inline(always)]
    fn first_lanes(self, count: usize) -> Mask<Self> {
        const NUMBERS: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        self.load(&NUMBERS).lt(self.splat(count.min(Self::LANES) as f32))
    }

    /// The `LANES` values at `from`.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32<Self> {
        // SAFETY: the caller's promise is passed on.
        F32 { simd: self, raw: unsafe { self.raw_read(from) } }
    }

    /// The two values at `from`, over and over.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read_pair(self, from: *const f32) -> F32<Self> {
        // SAFETY: the caller's promise is passed on.
        F32 { simd: self, raw: unsafe { self.raw_read_pair(from) } }
    }

    /// The `count` values at `from`, then zeros.
    ///
    /// # Safety
    /// They must be readable, and `count` at most `LANES`.
    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> F32<Self> {
        // SAFETY: the caller's promise is passed on.
        F32 { simd: self, raw: unsafe { self.raw_read_partial(from, count) } }
    }

    /// Asks for the cache line at `address` to be brought near. Any address is allowed.
    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        self.raw_prefetch(address);
    }

    /// The same, into the first cache.
    #[inline(always)]
    fn prefetch_nearest(self, address: *const f32) {
        self.raw_prefetch_nearest(address);
    }

    /// Transposes the square that the first `LANES` vectors form.
    #[inline(always)]
    fn transpose(self, rows: &mut [F32<Self>; MAX_LANES]) {
        let mut raw = [rows[0].raw; MAX_LANES];
        for index in 0..Self::LANES {
            raw[index] = rows[index].raw;
        }
        self.raw_transpose(&mut raw);
        for index in 0..Self::LANES {
            rows[index].raw = raw[index];
        }
    }
}

impl<B: VectorOps> Simd for B {}

/// A [`Simd`] or a [`Bundle`](crate::Bundle): what a function of each lane alone may be written for.
pub trait Lanewise: LaneOps {}

impl<L: LaneOps> Lanewise for L {}

/// A vector of `f32`. Arithmetic operators work lane by lane, with a vector or an `f32` on the right.
#[derive(Clone, Copy)]
pub struct F32<S: Lanewise> {
    pub(crate) simd: S,
    pub(crate) raw: S::Raw,
}

/// One truth value per lane. Combine with `&`, `|` and `!`.
#[derive(Clone, Copy)]
pub struct Mask<S: Lanewise> {
    simd: S,
    raw: S::RawMask,
}

/// Defines methods that hand their vectors to one backend operation.
macro_rules! lanewise {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident),*) -> $output:ident = $backend:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, $($arg: Self),*) -> $output<S> {
            $output { simd: self.simd, raw: self.simd.$backend(self.raw, $($arg.raw),*) }
        }
    )*};
}

impl<S: Lanewise> F32<S> {
    lanewise! {
        /// `self * factor + addend`, rounded once on every set but the portable one.
        fn mul_add(factor, addend) -> F32 = raw_mul_add;
        /// The square root.
        fn sqrt() -> F32 = raw_sqrt;
        /// The nearest whole number, ties going to even.
        fn round() -> F32 = raw_round;
        /// Raises lanes to `floor`, which should not be NaN. A NaN lane stays NaN.
        fn at_least(floor) -> F32 = raw_at_least;
        /// Lowers lanes to `ceiling`, which should not be NaN. A NaN lane stays NaN.
        fn at_most(ceiling) -> F32 = raw_at_most;
        /// Raises lanes that are not negative to the absolute value of `other`. Its NaN may be skipped.
        fn at_least_abs(other) -> F32 = raw_at_least_abs;
        /// The greater value, or NaN if either is. Slower than [`F32::at_least`] on x86.
        fn max(other) -> F32 = raw_max;
        /// The lesser value, or NaN if either is. Slower than [`F32::at_most`] on x86.
        fn min(other) -> F32 = raw_min;
        /// Where `self < other`.
        fn lt(other) -> Mask = raw_lt;
        /// Where `self <= other`.
        fn le(other) -> Mask = raw_le;
        /// Where `self == other`.
        fn eq(other) -> Mask = raw_eq;
    }

    /// Where `self > other`.
    #[inline(always)]
    pub fn gt(self, other: Self) -> Mask<S> {
        other.lt(self)
    }

    /// Where `self >= other`.
    #[inline(always)]
    pub fn ge(self, other: Self) -> Mask<S> {
        other.le(self)
    }

    /// Where `self` is NaN.
    #[inline(always)]
    pub fn is_nan(self) -> Mask<S> {
        !self.eq(self)
    }

    /// The instruction set of this vector.
    #[inline(always)]
    pub fn simd(self) -> S {
        self.simd
    }

    #[inline(always)]
    pub(crate) fn with(self, raw: S::Raw) -> Self {
        F32 { simd: self.simd, raw }
    }

    /// As many lanes as `self` has, each with this value.
    #[inline(always)]
    pub fn constant(self, value: f32) -> Self {
        self.with(self.simd.raw_splat(value))
    }

    /// Each lane with only these of its bits.
    #[inline(always)]
    pub fn keep_bits(self, bits: u32) -> Self {
        self.with(self.simd.bits_and(self.raw, self.simd.raw_splat(f32::from_bits(bits))))
    }

    /// The absolute value.
    #[inline(always)]
    pub fn abs(self) -> Self {
        self.keep_bits(0x7FFF_FFFF)
    }

    /// `self`, negated where the sign bit of `sign` is set.
    #[inline(always)]
    pub fn times_sign_of(self, sign: Self) -> Self {
        self.with(self.simd.bits_xor(self.raw, sign.keep_bits(0x8000_0000).raw))
    }
}

impl<S: Simd> F32<S> {
    /// The lanes of `self` and `other` in alternation.
    #[inline(always)]
    pub fn interleave(self, other: Self) -> [Self; 2] {
        let [low, high] = self.simd.raw_interleave(self.raw, other.raw);
        [self.with(low), self.with(high)]
    }

    /// Of the lanes of `self` and then `next`: those at even positions, and those at odd ones.
    #[inline(always)]
    pub fn deinterleave(self, next: Self) -> [Self; 2] {
        let [even, odd] = self.simd.raw_deinterleave(self.raw, next.raw);
        [self.with(even), self.with(odd)]
    }

    /// In each lane, the lane of `self` whose number is the bits of `lanes` there, modulo `LANES`.
    #[inline(always)]
    pub fn pick(self, lanes: Self) -> Self {
        self.with(self.simd.raw_pick(self.raw, lanes.raw))
    }

    /// Folds all lanes into one, pairwise, with a commutative, `#[inline(always)]` closure.
    #[inline(always)]
    pub fn reduce(mut self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        for round in 0..S::LANES.ilog2() {
            let [one, other] = self.simd.raw_fold_pairs(self.raw, round);
            self = combine(self.with(one), self.with(other));
        }
        self.to_array()[0]
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.reduce(
            #[inline(always)]
            |a, b| a + b,
        )
    }

    /// The lanes, then zeros.
    #[inline(always)]
    pub fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }

    /// Overwrites the first `LANES` values.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline(always)]
    pub fn store(self, values: &mut [f32]) {
        // SAFETY: indexing checks the length.
        unsafe { self.write(values[..S::LANES].as_mut_ptr()) }
    }

    /// Overwrites up to `LANES` values.
    #[inline(always)]
    pub fn store_partial(self, values: &mut [f32]) {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { self.write_partial(values.as_mut_ptr(), values.len().min(S::LANES)) }
    }

    /// Overwrites the `LANES` values at `to`.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    pub unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.simd.raw_write(to, self.raw) }
    }

    /// Overwrites the `count` values at `to`.
    ///
    /// # Safety
    /// They must be writable, and `count` at most `LANES`.
    #[inline(always)]
    pub unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.simd.raw_write_partial(to, count, self.raw) }
    }
}

impl<S: Lanewise> Mask<S> {
    /// `yes` in the true lanes and `no` in the others.
    #[inline(always)]
    pub fn select(self, yes: F32<S>, no: F32<S>) -> F32<S> {
        yes.with(self.simd.raw_select(self.raw, yes.raw, no.raw))
    }

    /// Whether a lane is true.
    #[inline(always)]
    pub fn any(self) -> bool {
        self.simd.mask_any(self.raw)
    }
}

macro_rules! binary_operators {
    ($type:ident: $($trait:ident $method:ident $backend:ident),*) => {$(
        impl<S: Lanewise> ops::$trait for $type<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                $type { simd: self.simd, raw: self.simd.$backend(self.raw, other.raw) }
            }
        }
    )*};
}
binary_operators!(F32: Add add raw_add, Sub sub raw_sub, Mul mul raw_mul, Div div raw_div);
binary_operators!(Mask: BitAnd bitand mask_and, BitOr bitor mask_or);

macro_rules! scalar_operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<S: Lanewise> ops::$trait<f32> for F32<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}
scalar_operators!(Add add, Sub sub, Mul mul, Div div);

impl<S: Lanewise> ops::AddAssign for F32<S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Lanewise> ops::Neg for F32<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        self.times_sign_of(self.constant(-1.0))
    }
}

impl<S: Lanewise> ops::Not for Mask<S> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        Mask { simd: self.simd, raw: self.simd.mask_not(self.raw) }
    }
}

impl<S: Simd> fmt::Debug for F32<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_array()[..S::LANES].fmt(f)
    }
}

impl<S: Simd> fmt::Debug for Mask<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.select(self.simd.splat(1.0), self.simd.splat(0.0)).fmt(f)
    }
}
