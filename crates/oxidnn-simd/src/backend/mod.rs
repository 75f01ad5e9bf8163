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

/// Two `i16`s.
#[cfg(target_arch = "x86_64")]
const PAIR_OF_ONES: f32 = f32::from_bits(0x0001_0001);

/// Defines the product of light bytes by `vpmaddubsw`, which saturates for any others.
#[cfg(target_arch = "x86_64")]
macro_rules! x86_light_bytes {
    ($raw:ident in $class:ident, $feature:tt) => {
        const HAS_LIGHT_BYTES: bool = true;

        #[inline(always)]
        fn bits_add_light_bytes(self, sums: $raw, unsigned: $raw, signed: $raw) -> $raw {
            /// Given the intrinsics, LLVM would reorder them and spill a tile's sums.
            #[inline]
            #[target_feature(enable = $feature)]
            fn instructions(mut sums: $raw, unsigned: $raw, signed: $raw, ones: $raw) -> $raw {
                // Without a type, LLVM names the wrong register.
                let _pairs: $raw;
                // SAFETY: it works on registers alone.
                unsafe {
                    std::arch::asm!(
                        "vpmaddubsw {pairs}, {unsigned}, {signed}",
                        "vpmaddwd {pairs}, {pairs}, {ones}",
                        "vpaddd {sums}, {sums}, {pairs}",
                        sums = inout($class) sums, pairs = out($class) _pairs,
                        unsigned = in($class) unsigned, signed = in($class) signed, ones = in($class) ones,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
            // SAFETY: `self` exists only if the CPU has the set.
            unsafe { instructions(sums, unsigned, signed, self.raw_splat(super::PAIR_OF_ONES)) }
        }

        #[inline(always)]
        unsafe fn bits_add_light_bytes_at(self, sums: [$raw; 2], unsigned: $raw, signed: *const f32) -> [$raw; 2] {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn instructions([mut first, mut second]: [$raw; 2], unsigned: $raw, signed: *const f32, ones: $raw) -> [$raw; 2] {
                let (_pairs, _others): ($raw, $raw);
                // SAFETY: it reads two vectors, for which the caller vouches.
                unsafe {
                    std::arch::asm!(
                        "vpmaddubsw {pairs}, {others}, [{signed}]",
                        "vpmaddubsw {others}, {others}, [{signed} + {size}]",
                        "vpmaddwd {pairs}, {pairs}, {ones}",
                        "vpmaddwd {others}, {others}, {ones}",
                        "vpaddd {first}, {first}, {pairs}",
                        "vpaddd {second}, {second}, {others}",
                        first = inout($class) first, second = inout($class) second,
                        pairs = out($class) _pairs, others = inout($class) unsigned => _others,
                        signed = in(reg) signed, size = const size_of::<$raw>(), ones = in($class) ones,
                        options(pure, readonly, nostack, preserves_flags),
                    );
                }
                [first, second]
            }
            // SAFETY: `self` exists only if the CPU has the set, and the caller's promise is passed on.
            unsafe { instructions(sums, unsigned, signed, self.raw_splat(super::PAIR_OF_ONES)) }
        }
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

/// The operations in which each lane keeps to itself.
pub trait LaneOps: Copy + Send + Sync + 'static {
    type Raw: Copy;
    type RawMask: Copy;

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
}

/// Operations on raw registers. [`crate::F32`] documents and wraps them.
pub trait VectorOps: LaneOps {
    const WIDTH: usize;
    const REGISTER_COUNT: usize;
    /// As [`Dot::HAS_SHORTS`](crate::Dot::HAS_SHORTS).
    const FAST_SHORTS: bool = false;
    /// As [`Dot::HAS_LIGHT_BYTES`](crate::Dot::HAS_LIGHT_BYTES).
    const HAS_LIGHT_BYTES: bool = false;
    /// Whether it stands for a set with `bf16` products in the tests.
    const EMULATES_BF16: bool = false;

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
    /// Two values must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_pair(self, from: *const f32) -> Self::Raw {
        // SAFETY: the caller vouches for the memory.
        let pairs = [unsafe { *from.cast::<[f32; 2]>() }; MAX_LANES / 2];
        // SAFETY: `pairs` holds the widest vector.
        unsafe { self.raw_read(pairs.as_ptr().cast()) }
    }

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

    /// # Safety
    /// `WIDTH` bytes must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_widen_bytes(self, from: *const u8) -> Self::Raw {
        let mut lanes = [0; MAX_LANES];
        for (index, lane) in lanes[..Self::WIDTH].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the memory.
            *lane = unsafe { *from.add(index) }.into();
        }
        self.with_lane_bits(lanes)
    }

    /// # Safety
    /// `count` is at most `WIDTH`, and that many bytes must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_some_bytes(self, from: *const u8, count: usize) -> Self::Raw {
        let mut whole = [0; MAX_LANES];
        // SAFETY: the caller vouches for `count` bytes, and `whole` holds the widest vector.
        unsafe {
            if count == Self::WIDTH {
                return self.bits_as_integer(self.raw_widen_bytes(from));
            }
            from.copy_to_nonoverlapping(whole.as_mut_ptr(), count);
            self.bits_as_integer(self.raw_widen_bytes(whole.as_ptr()))
        }
    }

    /// # Safety
    /// `WIDTH` values must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_f16(self, from: *const u16) -> Self::Raw {
        let mut lanes = [0; MAX_LANES];
        for (index, lane) in lanes[..Self::WIDTH].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the memory.
            let bits = u32::from(unsafe { *from.add(index) });
            let magnitude = match bits & 0x7FFF {
                subnormal @ ..0x400 => (subnormal as f32 / 16_777_216.0).to_bits(),
                finite @ ..0x7C00 => (finite << 13) + (112 << 23),
                other => other << 13 | 0x7F80_0000,
            };
            *lane = magnitude | (bits & 0x8000) << 16;
        }
        self.with_lane_bits(lanes)
    }

    /// # Safety
    /// `WIDTH` values must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_bf16(self, from: *const u16) -> Self::Raw {
        let mut lanes = [0; MAX_LANES];
        for (index, lane) in lanes[..Self::WIDTH].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the memory.
            *lane = u32::from(unsafe { *from.add(index) }) << 16;
        }
        self.with_lane_bits(lanes)
    }

    /// # Safety
    /// `count` is at most `WIDTH`, and that many values must be readable at `from`.
    #[inline(always)]
    unsafe fn raw_read_some_bf16(self, from: *const u16, count: usize) -> Self::Raw {
        let mut whole = [0; MAX_LANES];
        // SAFETY: the caller vouches for `count` values, and `whole` holds the widest vector.
        unsafe {
            from.copy_to_nonoverlapping(whole.as_mut_ptr(), count);
            self.raw_read_bf16(whole.as_ptr())
        }
    }

    /// # Safety
    /// `count` is at most `WIDTH`, and that many values must be writable at `to`.
    #[inline(always)]
    unsafe fn raw_write_upper_halves(self, to: *mut u16, count: usize, a: Self::Raw) {
        let (mut halves, lanes) = ([0; MAX_LANES], self.lane_bits(a));
        for (half, lane) in halves[..Self::WIDTH].iter_mut().zip(lanes) {
            *half = (lane >> 16) as u16;
        }
        // SAFETY: the caller vouches for the memory and for the count.
        unsafe { to.copy_from_nonoverlapping(halves.as_ptr(), count) };
    }

    /// Writes the first `count` bytes of the register as they are.
    ///
    /// # Safety
    /// It must have so many, and they must be writable at `to`.
    #[inline(always)]
    unsafe fn raw_write_bits(self, to: *mut u8, count: usize, a: Self::Raw) {
        // SAFETY: the caller vouches for the memory and for the count.
        unsafe {
            if count == 2 * Self::WIDTH {
                // The commonest count, as a constant, needs no call of `memcpy`.
                to.copy_from_nonoverlapping(self.lane_bits(a).as_ptr().cast(), 2 * Self::WIDTH);
            } else if count == 4 * Self::WIDTH {
                to.cast::<Self::Raw>().write_unaligned(a);
            } else {
                to.copy_from_nonoverlapping(self.lane_bits(a).as_ptr().cast(), count);
            }
        }
    }

    /// The lanes of four vectors as the bytes of one: rounded, plus `offset`, and saturated.
    #[inline(always)]
    fn raw_pack_bytes(self, vectors: [Self::Raw; 4], offset: u8) -> Self::Raw {
        let mut words = [0; MAX_LANES];
        for (index, vector) in vectors.into_iter().enumerate() {
            let moved = self.raw_add(self.raw_round(vector), self.raw_splat(offset.into()));
            let to = words.as_mut_ptr().cast::<u8>().wrapping_add(index * Self::WIDTH);
            // SAFETY: `words` has four bytes for each lane.
            unsafe { self.raw_write_bytes(to, moved) };
        }
        self.with_lane_bits(words)
    }

    #[inline(always)]
    fn raw_look_up(self, table: &[u8; 256], src: &[u8], dst: &mut [u8]) {
        for (dst, &byte) in dst.iter_mut().zip(src) {
            *dst = table[usize::from(byte)];
        }
    }

    /// # Safety
    /// `WIDTH` bytes must be writable at `to`.
    #[inline(always)]
    unsafe fn raw_write_bytes(self, to: *mut u8, a: Self::Raw) {
        for (index, bits) in self.lane_bits(self.raw_round(a))[..Self::WIDTH].iter().enumerate() {
            // SAFETY: the caller vouches for the memory.
            unsafe { *to.add(index) = f32::from_bits(*bits) as u8 };
        }
    }

    #[inline(always)]
    fn lane_bits(self, a: Self::Raw) -> [u32; MAX_LANES] {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: `lanes` holds the widest vector.
        unsafe { self.raw_write(lanes.as_mut_ptr().cast(), a) };
        lanes
    }

    #[inline(always)]
    fn with_lane_bits(self, lanes: [u32; MAX_LANES]) -> Self::Raw {
        // SAFETY: `lanes` holds the widest vector.
        unsafe { self.raw_read(lanes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn bits_shift_down(self, a: Self::Raw, count: u32) -> Self::Raw {
        let mut lanes = self.lane_bits(a);
        for lane in &mut lanes[..Self::WIDTH] {
            *lane >>= count;
        }
        self.with_lane_bits(lanes)
    }

    #[inline(always)]
    fn bits_raise_half(self, a: Self::Raw) -> Self::Raw {
        let mut lanes = self.lane_bits(a);
        for lane in &mut lanes[..Self::WIDTH] {
            *lane <<= 16;
        }
        self.with_lane_bits(lanes)
    }

    /// For each lane, the sum of the products of its two `i16`s, as an `i32`.
    #[inline(always)]
    fn bits_dot_shorts(self, a: Self::Raw, b: Self::Raw) -> Self::Raw {
        let (mut lanes, b) = (self.lane_bits(a), self.lane_bits(b));
        for (lane, b) in lanes[..Self::WIDTH].iter_mut().zip(b) {
            let product =
                |shift: u32| i32::from((*lane >> shift) as i16) * i32::from((b >> shift) as i16);
            *lane = product(0).wrapping_add(product(16)) as u32;
        }
        self.with_lane_bits(lanes)
    }

    /// The same for its four bytes.
    #[inline(always)]
    fn bits_dot_bytes(self, unsigned: Self::Raw, signed: Self::Raw) -> Self::Raw {
        let (mut lanes, signed) = (self.lane_bits(unsigned), self.lane_bits(signed));
        for (lane, signed) in lanes[..Self::WIDTH].iter_mut().zip(signed) {
            let mut sum = 0;
            for shift in [0, 8, 16, 24] {
                sum += i32::from((*lane >> shift) as u8) * i32::from((signed >> shift) as i8);
            }
            *lane = sum as u32;
        }
        self.with_lane_bits(lanes)
    }

    #[inline(always)]
    fn bits_add_light_bytes(
        self,
        sums: Self::Raw,
        unsigned: Self::Raw,
        signed: Self::Raw,
    ) -> Self::Raw {
        self.bits_add(sums, self.bits_dot_bytes(unsigned, signed))
    }

    /// # Safety
    /// Two vectors must be readable at `signed`.
    #[inline(always)]
    unsafe fn bits_add_light_bytes_at(
        self,
        mut sums: [Self::Raw; 2],
        unsigned: Self::Raw,
        signed: *const f32,
    ) -> [Self::Raw; 2] {
        for (index, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise is passed on.
            *sums = self.bits_add_light_bytes(*sums, unsigned, unsafe {
                self.raw_read(signed.add(index * Self::WIDTH))
            });
        }
        sums
    }

    /// For each `u16` of `most`, the greater of it and the sum of the two bytes in its place.
    #[inline(always)]
    fn bits_most_of_pairs(self, most: Self::Raw, bytes: Self::Raw) -> Self::Raw {
        let (mut lanes, bytes) = (self.lane_bits(most), self.lane_bits(bytes));
        for (lane, bytes) in lanes[..Self::WIDTH].iter_mut().zip(bytes) {
            let sums = (bytes & 0x00FF_00FF) + (bytes >> 8 & 0x00FF_00FF);
            *lane = (*lane & 0xFFFF).max(sums & 0xFFFF) | (*lane & !0xFFFF).max(sums & !0xFFFF);
        }
        self.with_lane_bits(lanes)
    }

    #[inline(always)]
    fn bits_are_light(self, _signed: Self::Raw) -> bool {
        true
    }

    #[inline(always)]
    fn raw_prefetch(self, _address: *const f32) {}

    #[inline(always)]
    fn raw_prefetch_nearest(self, address: *const f32) {
        self.raw_prefetch(address);
    }

    fn raw_interleave(self, a: Self::Raw, b: Self::Raw) -> [Self::Raw; 2];
    fn raw_deinterleave(self, a: Self::Raw, b: Self::Raw) -> [Self::Raw; 2];
    fn raw_pick(self, a: Self::Raw, lanes: Self::Raw) -> Self::Raw;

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
