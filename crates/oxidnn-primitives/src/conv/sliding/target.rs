//! What a slide reads, and what it does with its sums: floats or bytes.

use crate::gemm::{Activation, Destination, Requantiser};
use bytemuck::Pod;
use oxidnn_simd::{F32, Simd};
use std::slice;

/// The ends of a slide.
pub(super) trait Ends: Copy {
    /// An element of the source, and one of the result.
    type Source: Pod;
    type Element;

    /// Where the block begins, and the distance between its positions.
    fn place(&self) -> (*mut Self::Element, usize);

    /// For one vector of channels: what its sums start from, and its scales and shifts.
    fn constants<S: Simd>(&self, simd: S, channel: usize) -> (F32<S>, [F32<S>; 2]);

    /// # Safety
    /// A vector must be readable at `from`.
    unsafe fn read<S: Simd>(&self, simd: S, from: *const Self::Source) -> F32<S>;

    /// Finishes the sums of one position in each line.
    ///
    /// # Safety
    /// A vector must be writable at `to`, and at the same place of the other lines.
    unsafe fn write<S: Simd>(
        &self,
        sums: &mut [F32<S>],
        factors: [F32<S>; 2],
        to: *mut Self::Element,
    );
}

/// Where a block of floats is written.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) start: *mut f32,
    pub(super) line_stride: usize,
    pub(super) position_stride: usize,
    pub(super) bias: Option<&'a [f32]>,
    pub(super) activation: Activation,
}

impl Ends for Target<'_> {
    type Source = f32;
    type Element = f32;

    #[inline(always)]
    fn place(&self) -> (*mut f32, usize) {
        (self.start, self.position_stride)
    }

    #[inline(always)]
    fn constants<S: Simd>(&self, simd: S, channel: usize) -> (F32<S>, [F32<S>; 2]) {
        let zero = simd.splat(0.0);
        (if let Some(bias) = self.bias { simd.load(&bias[channel..]) } else { zero }, [zero; 2])
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(&self, simd: S, from: *const f32) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        unsafe { simd.read(from) }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(&self, sums: &mut [F32<S>], _: [F32<S>; 2], to: *mut f32) {
        self.activation.apply(sums[0].simd(), sums);
        for (line, sum) in sums.iter().enumerate() {
            // SAFETY: the caller vouches for this place.
            unsafe { sum.write(to.add(line * self.line_stride)) };
        }
    }
}

/// Where a block of bytes is written.
#[derive(Clone, Copy)]
pub(super) struct ByteTarget<'a> {
    pub(super) start: *mut u8,
    pub(super) line_stride: usize,
    pub(super) position_stride: usize,
    /// Of the source.
    pub(super) zero_point: f32,
    pub(super) requantiser: Requantiser<'a>,
}

impl Ends for ByteTarget<'_> {
    type Source = u8;
    type Element = u8;

    #[inline(always)]
    fn place(&self) -> (*mut u8, usize) {
        (self.start, self.position_stride)
    }

    #[inline(always)]
    fn constants<S: Simd>(&self, simd: S, channel: usize) -> (F32<S>, [F32<S>; 2]) {
        (simd.splat(0.0), self.requantiser.scaling.factors(simd, channel))
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(&self, simd: S, from: *const u8) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        (unsafe { F32::read_bytes(simd, from) }) - self.zero_point
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(
        &self,
        sums: &mut [F32<S>],
        [scales, shifts]: [F32<S>; 2],
        to: *mut u8,
    ) {
        for (line, sum) in sums.iter().enumerate() {
            // SAFETY: the caller vouches for this place.
            let bytes =
                unsafe { slice::from_raw_parts_mut(to.add(line * self.line_stride), S::LANES) };
            self.requantiser.steps.store_vector(sum.mul_add(scales, shifts), bytes);
        }
    }
}

/// With this added, the bits of a float count up in steps of 1, far beyond any sum of nine products of bytes.
const INTEGER_BASE: f32 = (3 << 22) as f32;

/// Where the sums of a block of bytes are written as floats, or as `i32`.
#[derive(Clone, Copy)]
pub(super) struct WideTarget<'a> {
    pub(super) floats: Target<'a>,
    /// Of the source.
    pub(super) zero_point: f32,
    /// It has the scales and the shifts, unless the sums stay integers.
    pub(super) scaled_by: Option<&'a Destination<'a>>,
}

impl Ends for WideTarget<'_> {
    type Source = u8;
    type Element = f32;

    #[inline(always)]
    fn place(&self) -> (*mut f32, usize) {
        self.floats.place()
    }

    #[inline(always)]
    fn constants<S: Simd>(&self, simd: S, channel: usize) -> (F32<S>, [F32<S>; 2]) {
        match self.scaled_by {
            Some(own) => {
                (simd.splat(0.0), own.scaling(&(channel..channel + S::LANES)).factors(simd, 0))
            }
            None => (
                simd.splat(INTEGER_BASE),
                [simd.splat(f32::from_bits(INTEGER_BASE.to_bits().wrapping_neg())); 2],
            ),
        }
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(&self, simd: S, from: *const u8) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        (unsafe { F32::read_bytes(simd, from) }) - self.zero_point
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(
        &self,
        sums: &mut [F32<S>],
        factors @ [scales, shifts]: [F32<S>; 2],
        to: *mut f32,
    ) {
        for sum in &mut *sums {
            *sum = if self.scaled_by.is_some() {
                sum.mul_add(scales, shifts)
            } else {
                sum.wrapping_add(shifts)
            };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.floats.write(sums, factors, to) };
    }
}
