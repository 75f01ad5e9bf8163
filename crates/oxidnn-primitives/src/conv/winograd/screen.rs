//! Finding the tiles whose values differ too much in size for Winograd's algorithm.
//!
//! Each result of a tile gets a rounding error in proportion to the largest value under the whole
//! tile. That is harmless while each window holds a value of similar size. It is not for a window
//! beside a value of 1e30, or for a window of zeros, whose result must be exactly its bias.

use super::tiles::{OUTSIDE, Square};
use super::transform::MAX_PLANES;
use oxidnn_simd::{F32, Simd};

/// How much larger a tile's largest value may be than a window's. In the activations of trained
/// networks, which have many channels, hardly a tile exceeds this.
const MAX_RATIO: f32 = 64.0;

/// One bit for each result of a tile, row by row.
pub(super) type Windows = u16;

/// How a tile is to be computed.
#[derive(Clone, Copy)]
pub(super) enum Method {
    /// The sums of the windows that hold only zeros are replaced by exact zeros.
    Winograd {
        zeros: Windows,
    },
    Direct,
}

impl Method {
    pub(super) const WINOGRAD: Method = Method::Winograd { zeros: 0 };
}

/// For each pixel under a tile of `SIDE` by `SIDE` results, the windows that hold it.
const fn windows_of_pixels<const SIDE: usize, const N: usize>() -> [[Windows; N]; N] {
    let (mut windows, mut result) = ([[0; N]; N], 0);
    while result < SIDE * SIDE {
        let mut tap = 0;
        while tap < super::TAPS {
            windows[result / SIDE + tap / 3][result % SIDE + tap % 3] |= 1 << result;
            tap += 1;
        }
        result += 1;
    }
    windows
}

/// The largest magnitude in each lane, over `count` channels of a square. It is a loop of its own,
/// because the transform has no registers to spare.
///
/// # Safety
/// `count` channels must be readable at each of the `N * N` addresses.
#[inline(always)]
pub(super) unsafe fn magnitudes<S: Simd, const N: usize>(
    simd: S,
    addresses: &[*const f32; MAX_PLANES],
    count: usize,
) -> F32<S> {
    let (whole, mut columns) = (count / S::LANES * S::LANES, [simd.splat(0.0); N]);
    for row in addresses[..N * N].chunks_exact(N) {
        for channel in (0..whole).step_by(S::LANES) {
            for x in 0..N {
                // SAFETY: the caller vouches for these channels.
                columns[x] = columns[x].at_least_abs(unsafe { simd.read(row[x].add(channel)) });
            }
        }
        if whole < count {
            for x in 0..N {
                // SAFETY: as above.
                let last = unsafe { simd.read_partial(row[x].add(whole), count - whole) };
                columns[x] = columns[x].at_least_abs(last);
            }
        }
    }
    let mut largest = columns[0];
    for &column in &columns[1..] {
        largest = largest.at_least(column);
    }
    largest
}

/// The method for the tile over a square whose largest magnitude is `largest`.
/// NaN may go unseen here, but it shows in the tile's sums.
#[inline(always)]
pub(super) fn method_for<S: Simd, const SIDE: usize, const N: usize>(
    simd: S,
    square: &Square<'_>,
    largest: f32,
) -> Method {
    // Each window holds one of the four middle pixels, whose first channels usually settle it.
    let Some(src) = square.real_layers().next() else { return Method::WINOGRAD };
    let (floor, first) = (largest / MAX_RATIO, square.channels.min(S::LANES));
    let mut is_settled = true;
    for at in [0, 1, N, N + 1] {
        let pixel = square.pixels[SIDE / 2 * (N + 1) + at];
        is_settled &= pixel != OUTSIDE && {
            let values = simd.load_partial(&src[pixel..pixel + first]);
            values.abs().gt(simd.splat(floor)).any()
        };
    }
    if is_settled || largest == 0.0 {
        return Method::WINOGRAD;
    }
    simd.enter(
        #[inline(always)]
        || search_windows::<S, SIDE, N>(simd, square, floor),
    )
}

/// Looks in each window for a magnitude above `floor`.
#[inline(always)]
fn search_windows<S: Simd, const SIDE: usize, const N: usize>(
    simd: S,
    square: &Square<'_>,
    floor: f32,
) -> Method {
    let (zero, floor) = (simd.splat(0.0), simd.splat(floor));
    let windows_of_pixels = &const { windows_of_pixels::<SIDE, N>() };
    // The windows in which no large value has been seen yet, and those with any value but zero.
    let (mut faint, mut nonzero) = (Windows::MAX >> (Windows::BITS as usize - SIDE * SIDE), 0);
    let middle_first = || (2..N).chain(0..2);
    for y in middle_first() {
        for x in middle_first() {
            let (pixel, windows) = (square.pixels[y * N + x], windows_of_pixels[y][x]);
            if faint & windows == 0 || pixel == OUTSIDE {
                continue;
            }
            let mut magnitude = zero;
            for layer in square.real_layers() {
                let mut vectors = layer[pixel..pixel + square.channels].chunks_exact(S::LANES);
                for lanes in &mut vectors {
                    magnitude = magnitude.at_least(simd.load(lanes).abs());
                }
                if !vectors.remainder().is_empty() {
                    magnitude = magnitude.at_least(simd.load_partial(vectors.remainder()).abs());
                }
            }
            if magnitude.gt(floor).any() {
                faint &= !windows;
                if faint == 0 {
                    return Method::WINOGRAD;
                }
            } else if magnitude.gt(zero).any() {
                nonzero |= windows;
            }
        }
    }
    if faint & nonzero == 0 { Method::Winograd { zeros: faint } } else { Method::Direct }
}
