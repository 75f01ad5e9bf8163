//! Vectors and narrower types. Here the 32 bits of a lane may be an `i32`, or several small numbers.

use crate::{F32, MAX_LANES, Simd};

impl<S: Simd> F32<S> {
    /// The values of the `LANES` bytes at `from`.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    pub unsafe fn read_bytes(simd: S, from: *const u8) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe { F32::widen_bytes(simd, from) }.integer_value()
    }

    /// The same, each as an `i32`.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    pub unsafe fn widen_bytes(simd: S, from: *const u8) -> Self {
        // SAFETY: the caller's promise is passed on.
        F32 { simd, raw: unsafe { simd.raw_widen_bytes(from) } }
    }

    /// The values of up to `LANES` bytes, then zeros.
    #[inline(always)]
    pub fn load_bytes(simd: S, bytes: &[u8]) -> Self {
        // SAFETY: the count is within both the slice and the vector.
        let raw = unsafe { simd.raw_read_some_bytes(bytes.as_ptr(), bytes.len().min(S::LANES)) };
        F32 { simd, raw }
    }

    /// The values of the `LANES` `f16`s at `from`.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    pub unsafe fn read_f16(simd: S, from: *const u16) -> Self {
        // SAFETY: the caller's promise is passed on.
        F32 { simd, raw: unsafe { simd.raw_read_f16(from) } }
    }

    /// The values of the `LANES` `bf16`s at `from`.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    pub unsafe fn read_bf16(simd: S, from: *const u16) -> Self {
        // SAFETY: the caller's promise is passed on.
        F32 { simd, raw: unsafe { simd.raw_read_bf16(from) } }
    }

    /// The values of the `count` `bf16`s at `from`, then zeros.
    ///
    /// # Safety
    /// They must be readable, and `count` at most `LANES`.
    #[inline(always)]
    pub unsafe fn read_bf16_partial(simd: S, from: *const u16, count: usize) -> Self {
        // SAFETY: the caller's promise is passed on.
        F32 { simd, raw: unsafe { simd.raw_read_some_bf16(from, count) } }
    }

    /// Lanes whose upper halves are as [`bf16_bits`](crate::bf16_bits) gives them.
    #[inline(always)]
    pub fn with_bf16_above(self) -> Self {
        const QUIET: u32 = 0x0040_0000;
        let below_half = self.constant(f32::from_bits(0x7FFF));
        let rounded =
            self.wrapping_add(below_half).wrapping_add(self.shifted_down(16).keep_bits(1));
        self.is_nan().select(self.keep_bits(!QUIET).flip_bits(QUIET), rounded)
    }

    /// Writes the upper 16 bits of the first `count` lanes.
    ///
    /// # Safety
    /// They must be writable, and `count` at most `LANES`.
    #[inline(always)]
    pub unsafe fn write_upper_halves(self, to: *mut u16, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.simd.raw_write_upper_halves(to, count, self.raw) }
    }

    /// Writes the first `count` bytes of the vector as they are.
    ///
    /// # Safety
    /// It must have so many, and they must be writable.
    #[inline(always)]
    pub unsafe fn write_bits(self, to: *mut u8, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.simd.raw_write_bits(to, count, self.raw) }
    }

    /// Writes the first `bytes.len()` lanes of the vectors: rounded, with ties to even, plus `offset`,
    /// and saturated. The lanes must be within ±2³⁰.
    #[inline(always)]
    pub fn store_four_as_bytes(vectors: [Self; 4], offset: u8, bytes: &mut [u8]) {
        let ([a, b, c, d], count) = (vectors, bytes.len().min(4 * S::LANES));
        let packed = a.simd.raw_pack_bytes([a.raw, b.raw, c.raw, d.raw], offset);
        // SAFETY: the count is within both the slice and the vector.
        unsafe { a.simd.raw_write_bits(bytes.as_mut_ptr(), count, packed) };
    }

    /// Writes up to `LANES` bytes: rounded, with ties to even, and saturated. NaN gives 0.
    #[inline(always)]
    pub fn store_bytes(self, bytes: &mut [u8]) {
        if bytes.len() >= S::LANES {
            // SAFETY: it holds a whole vector.
            return unsafe { self.simd.raw_write_bytes(bytes.as_mut_ptr(), self.raw) };
        }
        let mut whole = [0; MAX_LANES];
        // SAFETY: `whole` holds the widest vector.
        unsafe { self.simd.raw_write_bytes(whole.as_mut_ptr(), self.raw) };
        bytes.copy_from_slice(&whole[..bytes.len()]);
    }

    /// The nearest float to each lane's bits, read as an `i32`.
    #[inline(always)]
    pub fn integer_value(self) -> Self {
        self.with(self.simd.bits_as_integer(self.raw))
    }

    /// Each lane's bits, moved down by a count that is below 32 and best a constant.
    #[inline(always)]
    pub fn shifted_down(self, count: u32) -> Self {
        self.with(self.simd.bits_shift_down(self.raw, count))
    }

    /// Each lane's lower 16 bits, as its upper ones.
    #[inline(always)]
    pub fn lower_half_raised(self) -> Self {
        self.with(self.simd.bits_raise_half(self.raw))
    }

    /// Two `i16`s in each lane: the whole numbers nearest to `self` and to `upper`, which must fit.
    #[inline(always)]
    pub fn to_shorts(self, upper: Self) -> Self {
        // Adding this leaves the nearest whole number in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        (self + ROUNDER).keep_bits(0xFFFF).wrapping_add((upper + ROUNDER).lower_half_raised())
    }

    /// The sum of the lanes' bits as integers.
    #[inline(always)]
    pub fn wrapping_add(self, other: Self) -> Self {
        self.with(self.simd.bits_add(self.raw, other.raw))
    }

    /// Whether these `i8`s suit [`F32::add_light_bytes`]. On x86, each pair of neighbours must then have
    /// a sum within ±128, so that its products with any `u8`s fit 16 bits.
    #[inline(always)]
    pub fn are_light_bytes(self) -> bool {
        self.simd.bits_are_light(self.raw)
    }

    /// As [`Dot::add_bytes`](crate::Dot::add_bytes), if the `signed` ones [are light](F32::are_light_bytes).
    #[inline(always)]
    pub fn add_light_bytes(self, unsigned: Self, signed: Self) -> Self {
        self.with(self.simd.bits_add_light_bytes(self.raw, unsigned.raw, signed.raw))
    }

    /// The same for two vectors of signed bytes, which stay in memory and so take no register.
    ///
    /// # Safety
    /// They must be readable at `signed`.
    #[inline(always)]
    pub unsafe fn add_light_bytes_at(
        [first, second]: [Self; 2],
        unsigned: Self,
        signed: *const f32,
    ) -> [Self; 2] {
        // SAFETY: the caller's promise is passed on.
        let sums = unsafe {
            first.simd.bits_add_light_bytes_at([first.raw, second.raw], unsigned.raw, signed)
        };
        [first.with(sums[0]), second.with(sums[1])]
    }

    #[inline(always)]
    pub(crate) fn dot_of_bytes(self, signed: Self) -> Self {
        self.with(self.simd.bits_dot_bytes(self.raw, signed.raw))
    }

    #[inline(always)]
    pub(crate) fn dot_of_shorts(self, other: Self) -> Self {
        self.with(self.simd.bits_dot_shorts(self.raw, other.raw))
    }

    /// Each lane with these of its bits inverted.
    #[inline(always)]
    pub fn flip_bits(self, bits: u32) -> Self {
        self.with(self.simd.bits_xor(self.raw, self.simd.raw_splat(f32::from_bits(bits))))
    }
}

/// The greatest sum of the two bytes of any half of these words.
#[inline(always)]
pub fn most_of_pairs<S: Simd>(simd: S, words: &[f32]) -> u32 {
    let (mut most, runs) = ([simd.raw_splat(0.0); 4], words.chunks_exact(4 * S::LANES));
    for rest in runs.remainder().chunks(S::LANES) {
        most[0] = simd.bits_most_of_pairs(most[0], simd.load_partial(rest).raw);
    }
    for run in runs {
        for (index, most) in most.iter_mut().enumerate() {
            *most = simd.bits_most_of_pairs(*most, simd.load(&run[index * S::LANES..]).raw);
        }
    }
    let mut result = 0;
    for most in most {
        for lane in &simd.lane_bits(most)[..S::LANES] {
            result = result.max(lane & 0xFFFF).max(lane >> 16);
        }
    }
    result
}

/// Replaces each byte by the table's entry for it.
#[inline(always)]
pub fn look_up<S: Simd>(simd: S, table: &[u8; 256], src: &[u8], dst: &mut [u8]) {
    simd.raw_look_up(table, src, dst);
}
