//! The types of float that kernels read and write where they lie.

use super::DataType;
use bytemuck::Pod;
use half::bf16;
use oxidnn_simd::{F32, MAX_LANES, Simd};

/// `f32` or `bf16`. In a vector, both are `f32`.
pub(crate) trait Float: Pod + Send + Sync + Into<f32> {
    const TYPE: DataType;

    /// The `count` values at `from`, then zeros. It is fastest where `count` is the constant `LANES`.
    ///
    /// # Safety
    /// They must be readable, and `count` at most `LANES`.
    unsafe fn read<S: Simd>(simd: S, from: *const Self, count: usize) -> F32<S>;

    /// Writes the first `count` lanes, each as the nearest value.
    ///
    /// # Safety
    /// They must be writable, and `count` at most `LANES`.
    unsafe fn write<S: Simd>(values: F32<S>, to: *mut Self, count: usize);

    /// Up to `LANES` values, then zeros.
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> F32<S> {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { Self::read(simd, values.as_ptr(), values.len().min(S::LANES)) }
    }
}

/// Whether a large kernel is compiled for this type and set. `bf16` is worth that only on the sets for which
/// [`Call::has_bf16_kernels`](crate::plan::Call::has_bf16_kernels) holds.
pub(crate) const fn is_compiled<S: Simd, T: Float>() -> bool {
    size_of::<T>() == size_of::<f32>() || S::LANES == MAX_LANES
}

impl Float for f32 {
    const TYPE: DataType = DataType::F32;

    #[inline(always)]
    unsafe fn read<S: Simd>(simd: S, from: *const f32, count: usize) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        unsafe { if count == S::LANES { simd.read(from) } else { simd.read_partial(from, count) } }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(values: F32<S>, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if count == S::LANES { values.write(to) } else { values.write_partial(to, count) }
        }
    }
}

impl Float for bf16 {
    const TYPE: DataType = DataType::Bf16;

    #[inline(always)]
    unsafe fn read<S: Simd>(simd: S, from: *const bf16, count: usize) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match count == S::LANES {
                true => F32::read_bf16(simd, from.cast()),
                false => F32::read_bf16_partial(simd, from.cast(), count),
            }
        }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(values: F32<S>, to: *mut bf16, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { values.with_bf16_above().write_upper_halves(to.cast(), count) }
    }
}
