//! The products of one task: one for each point of a tile, which we call a plane.
//!
//! The left factors are transformed squares of the source, and stay for all columns. The right ones
//! are transformed filters. Those are made a row of planes at a time just before they are used, so
//! they never leave the cache, and memory holds only the filters themselves.

use super::fused;
use super::transform::{self, FilterRow, Line, MAX_PLANES, MAX_POINTS};
use crate::Isa;
use crate::gemm::{Ahead, Batch};
use crate::memory::LINE_VALUES;
use oxidnn_simd::{F32, Simd, dispatch};
use std::ops::Range;

/// The largest products of a task.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) points: usize,
    pub(super) rows: usize,
    /// The sums are done chunk by chunk. A chunk is whole cache lines.
    pub(super) chunks: usize,
    pub(super) chunk: usize,
    pub(super) panel_width: usize,
    /// Whether the products are [`fused`], for which the rows are whole groups of tiles.
    pub(super) fused: bool,
}

impl Extent {
    /// From one row of planes to the next, on the left. The extra cache line keeps the rows from
    /// being whole pages apart, at which they would compete for the same sets of the cache.
    pub(super) fn left_stride(&self) -> usize {
        self.rows * self.points * self.chunk + LINE_VALUES
    }

    fn left_len(&self) -> usize {
        self.chunks * self.points * self.left_stride()
    }

    fn right_len(&self) -> usize {
        self.chunk * self.points * self.panel_width
    }

    pub(super) fn scratch_len(&self) -> usize {
        let sums_len = self.rows * self.points * self.points * self.panel_width;
        self.left_len() + self.right_len() + sums_len
    }

    /// The steps of each chunk of a sum.
    pub(super) fn chunks_of(
        &self,
        steps: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let (chunk, end) = (self.chunk, steps.end);
        steps.step_by(chunk).map(move |start| start..end.min(start + chunk))
    }
}

/// What is fetched during each of some calls of [`Planes::multiply`].
pub(super) fn shares(whole: Ahead, calls: usize) -> impl Iterator<Item = Ahead> {
    (0..calls).map(move |call| whole.part(calls, call))
}

/// A task's factors and sums, for `N` points.
pub(super) struct Planes<'a, const N: usize> {
    isa: Isa,
    extent: Extent,
    rows: usize,
    /// `[chunk][row of planes][row][plane][step]`.
    left: &'a mut [f32],
    /// `[step][plane][column]`, for one row of planes.
    right: &'a mut [f32],
    /// `[row][row of planes][plane][column]`, for one panel.
    sums: &'a mut [f32],
}

impl<'a, const N: usize> Planes<'a, N> {
    pub(super) fn new(isa: Isa, extent: Extent, rows: usize, scratch: &'a mut [f32]) -> Self {
        assert!(extent.points == N && rows <= extent.rows);
        let (left, rest) = scratch.split_at_mut(extent.left_len());
        let (right, sums) = rest.split_at_mut(extent.right_len());
        if extent.fused {
            // The rows that fill a group are multiplied too, and stale values could be subnormal and slow.
            for planes in left.chunks_exact_mut(extent.left_stride()) {
                planes[rows * N * extent.chunk..].fill(0.0);
            }
        }
        Planes { isa, extent, rows, left, right, sums }
    }

    /// The start of some rows' left factors in one chunk, after checking their bounds. Step `s` of
    /// plane `(i, j)` of row `r` is at `i * left_stride + (r * N + j) * chunk + s`.
    #[inline]
    pub(super) fn left_rows(&mut self, chunk: usize, rows: Range<usize>) -> *mut f32 {
        let (stride, row_len) = (self.extent.left_stride(), N * self.extent.chunk);
        self.left[chunk * N * stride + rows.start * row_len..]
            [..(N - 1) * stride + rows.len() * row_len]
            .as_mut_ptr()
    }

    /// Multiplies a chunk by `filters`, which lie as `[step][L * L taps][panel width]`, in their
    /// first `columns`. Chunk 0 begins the sums.
    pub(super) fn multiply<const L: usize>(
        &mut self,
        chunk: usize,
        filters: &[f32],
        columns: usize,
        upcoming: [Ahead; 2],
    ) {
        let (isa, extent) = (self.isa, self.extent);
        for row in 0..N {
            dispatch!(isa, |simd| match extent.panel_width / isa.lanes() {
                1 => transform_filters::<_, N, L, 1>(simd, row, filters, self.right),
                2 => transform_filters::<_, N, L, 2>(simd, row, filters, self.right),
                3 => transform_filters::<_, N, L, 3>(simd, row, filters, self.right),
                _ => transform_filters::<_, N, L, 4>(simd, row, filters, self.right),
            });
            let batch = Batch {
                count: N,
                rows: self.rows,
                steps: filters.len() / (L * L * extent.panel_width),
                columns,
                left: &self.left[(chunk * N + row) * extent.left_stride()..],
                right: self.right,
                left_stride: extent.chunk,
                right_stride: extent.panel_width,
                step_stride: N * extent.panel_width,
                ahead: upcoming.map(|upcoming| upcoming.part(N, row)),
            };
            batch.multiply(isa, &mut self.sums[row * N * columns..], N * N * columns, chunk > 0);
        }
    }

    /// As [`Planes::multiply`], for an extent that is fused.
    #[inline(always)]
    pub(super) fn multiply_fused<S: Simd>(&mut self, simd: S, chunk: usize, filters: &[f32]) {
        for row in 0..N {
            let left = &self.left[(chunk * N + row) * self.extent.left_stride()..];
            for tile in (0..self.rows).step_by(fused::TILES) {
                let left = &left[tile * N * fused::CHUNK..];
                let sums = &mut self.sums[(tile * N + row) * N * S::LANES..];
                fused::multiply::<S, N>(simd, row, left, filters, sums, chunk > 0);
            }
        }
    }

    /// A row's sums, as `[plane][column]`.
    #[inline]
    pub(super) fn sums(&self, row: usize, columns: usize) -> &[f32] {
        &self.sums[row * N * N * columns..][..N * N * columns]
    }
}

/// Writes one row of the filters' planes to `right`. With the panel's `V` vectors a constant, so is
/// every distance, and the loop keeps its addresses in registers.
#[inline(always)]
fn transform_filters<S: Simd, const N: usize, const L: usize, const V: usize>(
    simd: S,
    row: usize,
    filters: &[f32],
    right: &mut [f32],
) {
    let width = V * S::LANES;
    macro_rules! for_each_vector {
        ($row:expr) => {
            for (taps, planes) in
                filters.chunks_exact(L * L * width).zip(right.chunks_exact_mut(N * width))
            {
                for column in (0..V).map(|vector| vector * S::LANES) {
                    let values = $row.planes::<S, N, L>(simd, &taps[column..], width);
                    for (plane, value) in values[..N].iter().enumerate() {
                        value.store(&mut planes[plane * width + column..]);
                    }
                }
            }
        };
    }
    match FilterRow::new::<N>(row) {
        row @ FilterRow::Edge { .. } => for_each_vector!(row),
        row @ FilterRow::At(_) => for_each_vector!(row),
    }
}

/// Transforms `lanes` channels of a square of the source, and hands each plane's row, column and
/// value to an `#[inline(always)]` closure.
///
/// # Safety
/// Those channels must be readable from `channel` on at each of the `N * N` addresses.
#[inline(always)]
pub(super) unsafe fn transform_square<S: Simd, const N: usize>(
    simd: S,
    addresses: &[*const f32; MAX_PLANES],
    channel: usize,
    lanes: usize,
    mut store: impl FnMut(usize, usize, F32<S>),
) {
    let columns = transform_columns::<S, N>(
        #[inline(always)]
        |y, x| {
            let from = addresses[y * N + x].wrapping_add(channel);
            // SAFETY: the caller vouches for these lanes.
            unsafe {
                if lanes == S::LANES { simd.read(from) } else { simd.read_partial(from, lanes) }
            }
        },
        #[inline(always)]
        |column| transform::spread::<S, N>(column),
    );
    for y in 0..N {
        for (x, &value) in transform::spread::<S, N>(row_of(&columns, y))[..N].iter().enumerate() {
            store(y, x, value);
        }
    }
}

/// Turns one vector of a row's [`Planes::sums`] into `R` by `R` results, and hands each one's number
/// and value to an `#[inline(always)]` closure.
#[inline(always)]
pub(super) fn transform_sums<S: Simd, const N: usize, const R: usize>(
    simd: S,
    sums: &[f32],
    column: usize,
    mut store: impl FnMut(usize, F32<S>),
) {
    let width = sums.len() / (N * N);
    assert!(column + S::LANES <= width);
    let columns = transform_columns::<S, N>(
        // SAFETY: each of the planes is `width` long, and holds this vector.
        #[inline(always)]
        |y, x| unsafe { simd.read(sums.as_ptr().add((y * N + x) * width + column)) },
        #[inline(always)]
        |column| transform::interpolate::<S, N, R>(column),
    );
    for y in 0..R {
        for (x, &value) in
            transform::interpolate::<S, N, R>(row_of(&columns, y))[..R].iter().enumerate()
        {
            store(y * R + x, value);
        }
    }
}

/// Reads a square and transforms each column. Spelled out, because a loop would first clear the result.
#[inline(always)]
fn transform_columns<S: Simd, const N: usize>(
    read: impl Fn(usize, usize) -> F32<S>,
    transform: impl Fn(Line<S>) -> Line<S>,
) -> [Line<S>; MAX_POINTS] {
    macro_rules! each_point {
        (|$index:ident| $value:expr) => { each_point!(|$index| $value; 0 1 2 3 4 5) };
        (|$index:ident| $value:expr; $($point:literal)*) => { [$({ let $index = $point % N; $value }),*] };
    }
    each_point!(|x| transform(each_point!(|y| read(y, x))))
}

#[inline(always)]
fn row_of<S: Simd>([a, b, c, d, e, f]: &[Line<S>; MAX_POINTS], y: usize) -> Line<S> {
    [a[y], b[y], c[y], d[y], e[y], f[y]]
}
