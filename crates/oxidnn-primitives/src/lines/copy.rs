//! Copying lines between a tensor and strips that hold one line in each lane.

use super::Lines;
use oxidnn_simd::{MAX_LANES, Simd};

/// Transposes contiguous `lines` of `len` values into `strips`.
#[inline(always)]
pub(super) fn transpose_in<S: Simd>(simd: S, len: usize, lines: &[f32], strips: &mut [f32]) {
    for (index, strip) in strips.chunks_exact_mut(len * S::LANES).enumerate() {
        let lines = &lines[index * len * S::LANES..];
        for position in (0..len).step_by(S::LANES) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            // What a load takes from the next line ends in vectors that are not stored.
            if let Some(lines) = lines.get(position..position + (S::LANES - 1) * len + S::LANES) {
                for (line, vector) in square[..S::LANES].iter_mut().enumerate() {
                    *vector = simd.load(&lines[line * len..]);
                }
            } else {
                for (line, vector) in square[..S::LANES].iter_mut().enumerate() {
                    *vector = simd.load_partial(lines.get(line * len + position..).unwrap_or(&[]));
                }
            }
            simd.transpose(&mut square);
            for (step, vector) in square[..S::LANES].iter().enumerate() {
                if position + step < len {
                    vector.store(&mut strip[(position + step) * S::LANES..]);
                }
            }
        }
    }
}

/// Transposes `strips` into contiguous `lines` of `len` values.
#[inline(always)]
pub(super) fn transpose_out<S: Simd>(simd: S, len: usize, strips: &[f32], lines: &mut [f32]) {
    for (index, strip) in strips.chunks_exact(len * S::LANES).enumerate() {
        let lines = &mut lines[index * len * S::LANES..];
        // In this order, what a store spills into later lines is overwritten afterwards.
        for position in (0..len.div_ceil(S::LANES)).rev().map(|square| square * S::LANES) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for (step, vector) in square[..S::LANES].iter_mut().enumerate() {
                *vector = simd.load(&strip[(position + step).min(len - 1) * S::LANES..]);
            }
            simd.transpose(&mut square);
            if let Some(lines) = lines.get_mut(position..position + (S::LANES - 1) * len + S::LANES)
            {
                for (line, vector) in square[..S::LANES].iter().enumerate() {
                    vector.store(&mut lines[line * len..]);
                }
            } else {
                for (line, vector) in square[..S::LANES].iter().enumerate() {
                    vector.store_partial(lines.get_mut(line * len + position..).unwrap_or(&mut []));
                }
            }
        }
    }
}

/// Copies `count` strided lines that lie side by side into `strips` or, with `OUT`, back. It goes
/// a row at a time, so that the tensor is met in long runs.
///
/// # Safety
/// The lines begin at `first`. They must be readable, or with `OUT` writable, and nothing else may
/// write to them.
#[inline(always)]
pub(super) unsafe fn copy_rows<S: Simd, const OUT: bool>(
    simd: S,
    Lines { len, inner, .. }: Lines,
    first: *mut f32,
    count: usize,
    strips: &mut [f32],
) {
    let strips = strips[..count.next_multiple_of(S::LANES) * len].as_mut_ptr();
    let whole = count - count % S::LANES;
    for position in 0..len {
        // SAFETY: each row has `count` values, and each strip a whole vector for each position.
        unsafe {
            let (row, vectors) = (first.add(position * inner), strips.add(position * S::LANES));
            for line in (0..count / S::LANES).map(|strip| strip * S::LANES) {
                let (values, vector) = (row.add(line), vectors.add(line * len));
                // The next batch lies there, in more streams than the hardware follows.
                simd.prefetch(values.wrapping_add(count));
                if OUT { simd.read(vector).write(values) } else { simd.read(values).write(vector) }
            }
            if whole < count {
                let (values, vector) = (row.add(whole), vectors.add(whole * len));
                match OUT {
                    true => simd.read(vector).write_partial(values, count - whole),
                    false => simd.read_partial(values, count - whole).write(vector),
                }
            }
        }
    }
}
