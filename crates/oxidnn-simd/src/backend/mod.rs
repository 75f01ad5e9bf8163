//! What an instruction set must supply, and one file for each set.

use crate::MAX_LANES;

/// Defines methods that are each one expression of intrinsics on registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! register_ops {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $output {
            // SAFETY: `self` exists only if the CPU has the set, and no memory is accessed.
            unsafe { $body }
        }
    )*};
}

/// Defines `detect` and `call` from one list, so that no feature is enabled without a check.
#[cfg(target_arch = "x86_64")]
macro_rules! x86_features {
    ($token:ident: $($feature:tt),*) => {
        impl $token {
            pub(crate) fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&*).then_some(Self(()))
            }
        }

        /// As `OutOfLine`, with the features enabled.
trait WithFeatures<R>: FnOnce() -> R + Sized {
            $(#[target_feature(enable = $feature)])*
            unsafe fn call_with_features(self) -> R {
                self()
            }
        }

        impl<R, F: FnOnce() -> R> WithFeatures<R> for F {}
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;

/// As a method of the closure, each kernel is compiled with its own module, in parallel.
trait OutOfLine<R>: FnOnce() -> R + Sized {
    #[inline(never)]
    fn call_out_of_line(self) -> R {
        self()
    }
}

impl<R, F: FnOnce() -> R> OutOfLine<R> for F {}

/// Operations on raw registers. [`crate::F32`] documents and wraps them.
pub trait Backend: Copy + Send + Sync + 'static {
    type Raw: Copy;
    type RawMask: Copy;
    const WIDTH: usize;
    const REGISTER_COUNT: usize;

    /// The default serves the sets that need no features to be enabled.
    #[inline(always)]
    fn call<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel.call_out_of_line()
    }

    /// # Safety
    /// `WIDTH` values must be readable at `from`.
    unsafe fn raw_read(self, from: *const f32) -> Self::Raw;
    /// # Safety
    /// `WIDTH` values must be writable at `to`.
    unsafe fn raw_write(self, to: *mut f32, a: Self::Raw);

    /// # Safety
    /// `count` is at most `WIDTH`, and that many values must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_partial(self, from: *const f32, count: usize) -> Self::Raw {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes[..Self::WIDTH].iter_mut().enumerate() {
            if index < count {
                // SAFETY: the caller vouches for `count` values.
                *lane = unsafe { *from.add(index) };
            }
        }
        // SAFETY: `lanes` holds the widest vector.
        unsafe { self.raw_read(lanes.as_ptr()) }
    }

    /// # Safety
    /// `count` is at most `WIDTH`, and that many values must be writable at `to`.
    #[inline(always)]
    unsafe fn raw_write_partial(self, to: *mut f32, count: usize, a: Self::Raw) {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds the widest vector.
        unsafe { self.raw_write(lanes.as_mut_ptr(), a) };
        for (index, &lane) in lanes[..Self::WIDTH].iter().enumerate() {
            if index < count {
                // SAFETY: the caller vouches for `count` values.
                unsafe { *to.add(index) = lane };
            }
        }
    }

    #[inline(always)]
    fn raw_prefetch(self, _address: *const f32) {}

    fn raw_splat(self, value: f32) -> Self::Raw;
    fn raw_add(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn raw_sub(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn raw_mul(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn raw_div(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn raw_mul_add(self, a: Self::Raw, b: Self::Raw, c: Self::Raw) -> Self::Raw;
    fn raw_sqrt(self, a: Self::Raw) -> Self::Raw;
    fn raw_round(self, a: Self::Raw) -> Self::Raw;
    fn raw_at_least(self, a: Self::Raw, floor: Self::Raw) -> Self::Raw;
    fn raw_at_most(self, a: Self::Raw, ceiling: Self::Raw) -> Self::Raw;

    fn bits_and(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    fn bits_xor(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// Wrapping addition of the lanes' bits as integers.
    fn bits_add(self, a: Self::Raw, b: Self::Raw) -> Self::Raw;
    /// Shifts each lane's low bits up into the exponent field.
    fn bits_to_exponent(self, a: Self::Raw) -> Self::Raw;
    /// The value of each lane's bits read as an `i32`.
    fn bits_as_integer(self, a: Self::Raw) -> Self::Raw;

    fn raw_lt(self, a: Self::Raw, b: Self::Raw) -> Self::RawMask;
    fn raw_le(self, a: Self::Raw, b: Self::Raw) -> Self::RawMask;
    fn raw_eq(self, a: Self::Raw, b: Self::Raw) -> Self::RawMask;
    fn raw_select(self, mask: Self::RawMask, yes: Self::Raw, no: Self::Raw) -> Self::Raw;
    fn mask_and(self, a: Self::RawMask, b: Self::RawMask) -> Self::RawMask;
    fn mask_or(self, a: Self::RawMask, b: Self::RawMask) -> Self::RawMask;
    fn mask_not(self, a: Self::RawMask) -> Self::RawMask;
    fn mask_any(self, a: Self::RawMask) -> bool;

    #[inline(always)]
    fn raw_at_least_abs(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
        self.raw_at_least(a, self.bits_and(b, self.raw_splat(f32::from_bits(0x7FFF_FFFF))))
    }

    #[inline(always)]
    fn raw_max(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
        self.raw_select(self.raw_eq(b, b), self.raw_at_least(a, b), b)
    }

    #[inline(always)]
    fn raw_min(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
        self.raw_select(self.raw_eq(b, b), self.raw_at_most(a, b), b)
    }

    fn raw_interleave(self, a: Self::Raw, b: Self::Raw) -> [Self::Raw; 2];
    fn raw_deinterleave(self, a: Self::Raw, b: Self::Raw) -> [Self::Raw; 2];

    /// Two vectors whose lanes pair off what round `round` of a fold of all lanes combines.
    #[inline(always)]
    fn raw_fold_pairs(self, a: Self::Raw, _round: u32) -> [Self::Raw; 2] {
        self.raw_deinterleave(a, a)
    }

    /// Each round of interleaving moves one bit of the row index into the lane index.
    #[inline(always)]
    fn raw_transpose(self, rows: &mut [Self::Raw; MAX_LANES]) {
        let half = Self::WIDTH / 2;
        for _ in 0..Self::WIDTH.ilog2() {
            let before = *rows;
            for row in 0..half {
                [rows[2 * row], rows[2 * row + 1]] =
                    self.raw_interleave(before[row], before[row + half]);
            }
        }
    }
}
