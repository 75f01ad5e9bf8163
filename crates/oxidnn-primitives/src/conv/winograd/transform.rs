//! The transforms along one axis, for `N` points.
//!
//! Sliding a filter of `L` taps over `N` values gives `N + 1 − L` results, which are
//! `interpolate(spread(values) ⊙ evaluate(filter))`. Only the first `N` entries of a [`Line`] count.

use oxidnn_simd::{F32, Simd};

pub(super) const MAX_POINTS: usize = 6;
/// The points of a whole tile.
pub(super) const MAX_PLANES: usize = MAX_POINTS * MAX_POINTS;

pub(super) type Line<S> = [F32<S>; MAX_POINTS];

/// Six points are 0, ±A, ±B and infinity, and four are 0, ±1 and infinity. These have half the
/// rounding error of the usual ±1 and ±2, and because `A * B` is 1 they cost no more.
const A: f64 = 2.0 / 3.0;
const B: f64 = 1.5;

/// The positive point of a pair, and the factor that its products lack.
const fn pair<const N: usize>(index: usize) -> (f64, f64) {
    let (own, other) = if index == 0 { (A, B) } else { (B, A) };
    if N == 4 { (1.0, 0.5) } else { (own, 0.5 / (own * own * (own * own - other * other))) }
}

/// How one row of a square filter's planes is made. Match on it outside a loop, so that each kind
/// has a loop of its own.
#[derive(Clone, Copy)]
pub(super) enum FilterRow {
    /// At 0 and at infinity a polynomial is just its first or its last coefficient.
    Edge {
        last: bool,
    },
    At(f32),
}

impl FilterRow {
    #[inline(always)]
    pub(super) fn new<const N: usize>(row: usize) -> Self {
        if row == 0 || row == N - 1 {
            return FilterRow::Edge { last: row > 0 };
        }
        let (positive, _) = pair::<N>((row - 1) / 2);
        FilterRow::At((if row % 2 == 1 { positive } else { -positive }) as f32)
    }

    /// The planes of one vector of `L` by `L` filters, whose taps are `stride` apart.
    #[inline(always)]
    pub(super) fn planes<S: Simd, const N: usize, const L: usize>(
        self,
        simd: S,
        taps: &[f32],
        stride: usize,
    ) -> Line<S> {
        let mut line = [simd.splat(0.0); MAX_POINTS];
        for x in 0..L {
            line[x] = match self {
                FilterRow::Edge { last } => {
                    simd.load(&taps[(usize::from(last) * (L - 1) * L + x) * stride..])
                }
                FilterRow::At(point) => {
                    let mut value = simd.load(&taps[((L - 1) * L + x) * stride..]);
                    for y in (0..L - 1).rev() {
                        value = value
                            .mul_add(simd.splat(point), simd.load(&taps[(y * L + x) * stride..]));
                    }
                    value
                }
            };
        }
        evaluate::<S, N, L>(line)
    }
}

/// `x * factor + addend`.
#[inline(always)]
fn scaled_sum<S: Simd>(x: F32<S>, factor: f64, addend: F32<S>) -> F32<S> {
    match factor {
        1.0 => addend + x,
        -1.0 => addend - x,
        _ => x.mul_add(x.simd().splat(factor as f32), addend),
    }
}

/// The transform of the values under a tile.
#[inline(always)]
pub(super) fn spread<S: Simd, const N: usize>(d: Line<S>) -> Line<S> {
    if N == 4 {
        return [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[0], d[0]];
    }
    let (even_a, odd_a) = (scaled_sum(d[2], -B * B, d[4]), scaled_sum(d[1], -B * B, d[3]));
    let (even_b, odd_b) = (scaled_sum(d[2], -A * A, d[4]), scaled_sum(d[1], -A * A, d[3]));
    [
        scaled_sum(d[2], -A * A - B * B, d[0] + d[4]),
        scaled_sum(odd_a, A, even_a),
        scaled_sum(odd_a, -A, even_a),
        scaled_sum(odd_b, B, even_b),
        scaled_sum(odd_b, -B, even_b),
        scaled_sum(d[3], -A * A - B * B, d[1] + d[5]),
    ]
}

/// The polynomial whose coefficients are the filter's 2 to 4 taps, at each point.
#[inline(always)]
fn evaluate<S: Simd, const N: usize, const L: usize>(filter: Line<S>) -> Line<S> {
    let mut values = [filter[0]; MAX_POINTS];
    for index in 0..N / 2 - 1 {
        let (at, _) = pair::<N>(index);
        let even = if L > 2 { scaled_sum(filter[2], at * at, filter[0]) } else { filter[0] };
        let odd = if L > 3 { scaled_sum(filter[3], at * at, filter[1]) } else { filter[1] };
        values[2 * index + 1] = scaled_sum(odd, at, even);
        values[2 * index + 2] = scaled_sum(odd, -at, even);
    }
    values[N - 1] = filter[L - 1];
    values
}

/// The `R` results, from the products at each point.
#[inline(always)]
pub(super) fn interpolate<S: Simd, const N: usize, const R: usize>(products: Line<S>) -> Line<S> {
    // Adding -0 changes nothing, and so compiles to nothing.
    let mut results = [products[0].simd().splat(-0.0); MAX_POINTS];
    (results[0], results[R - 1]) = (products[0], products[N - 1]);
    for index in 0..N / 2 - 1 {
        let (at, mut factor) = pair::<N>(index);
        let (positive, negative) = (products[2 * index + 1], products[2 * index + 2]);
        let by_parity = [positive + negative, positive - negative];
        for power in 0..R {
            results[power] = scaled_sum(by_parity[power % 2], factor, results[power]);
            factor *= at;
        }
    }
    results
}
