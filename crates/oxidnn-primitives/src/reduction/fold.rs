//! The kernels of one stage of a reduction that computes in `f32`.

use super::ReduceOp;
use crate::cpu::TASK_ELEMENTS;
use crate::lines::Lines;
use crate::memory::Float;
use oxidnn_simd::{F32, MAX_LANES, Simd};

/// The longest chunk of a contiguous line. Each lane of four accumulators takes a share,
/// which with only four lanes must still be short enough to sum accurately.
const CONTIGUOUS_CHUNK: usize = 2048;
/// The most neighbouring lines that are folded at once: a page of each row, with totals that stay in L1.
pub(super) const COLUMNS: usize = 1024;
/// The rows that are combined in registers before they meet the totals.
const ROWS: usize = 8;

/// What a stage makes of the values of a chunk.
#[derive(Clone, Copy)]
pub(super) enum Fold {
    Sum,
    SumOfSizes,
    SumOfSquares,
    Max,
    Min,
    Product,
}

impl Fold {
    pub(super) fn of(op: ReduceOp) -> Self {
        match op {
            ReduceOp::Sum | ReduceOp::Mean => Fold::Sum,
            ReduceOp::L1 => Fold::SumOfSizes,
            ReduceOp::L2 | ReduceOp::SumOfSquares => Fold::SumOfSquares,
            ReduceOp::Max => Fold::Max,
            ReduceOp::Min => Fold::Min,
            ReduceOp::Product => Fold::Product,
        }
    }

    /// The fold that joins this one's partial results.
    pub(super) fn of_parts(self) -> Self {
        match self {
            Fold::SumOfSizes | Fold::SumOfSquares => Fold::Sum,
            other => other,
        }
    }

    #[inline(always)]
    fn identity(self) -> f32 {
        match self {
            Fold::Max => f32::NEG_INFINITY,
            Fold::Min => f32::INFINITY,
            Fold::Product => 1.0,
            _ => 0.0,
        }
    }

    #[inline(always)]
    fn term<S: Simd>(self, x: F32<S>) -> F32<S> {
        match self {
            Fold::SumOfSizes => x.abs(),
            Fold::SumOfSquares => x * x,
            _ => x,
        }
    }

    #[inline(always)]
    fn join<S: Simd>(self, a: F32<S>, b: F32<S>) -> F32<S> {
        match self {
            Fold::Max => a.max(b),
            Fold::Min => a.min(b),
            Fold::Product => a * b,
            _ => a + b,
        }
    }

    /// Folds `values` into the lanes of one vector.
    #[inline(always)]
    fn slice<S: Simd, T: Float>(self, simd: S, values: &[T]) -> F32<S> {
        let identity = simd.splat(self.identity());
        let mut totals = [identity; 4];
        let mut blocks = values.chunks_exact(totals.len() * S::LANES);
        for block in &mut blocks {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = self
                    .join(*total, self.term(T::load(simd, &block[index * S::LANES..][..S::LANES])));
            }
        }
        let mut total = self.join(self.join(totals[0], totals[1]), self.join(totals[2], totals[3]));
        for lanes in blocks.remainder().chunks(S::LANES) {
            let term = self.term(T::load(simd, lanes));
            total = self.join(total, simd.first_lanes(lanes.len()).select(term, identity));
        }
        total
    }

    /// Folds `HEIGHT` rows of `width` values, `stride` apart, into `totals`.
    #[inline(always)]
    fn rows<S: Simd, T: Float, const HEIGHT: usize>(
        self,
        simd: S,
        rows: &[T],
        [stride, width]: [usize; 2],
        totals: &mut [f32],
    ) {
        let rows = rows[..(HEIGHT - 1) * stride + width].as_ptr();

        for (index, lanes) in totals.chunks_exact_mut(S::LANES).enumerate() {
            let (column, mut terms) = (index * S::LANES, [simd.splat(0.0); HEIGHT]);
            let count = width.saturating_sub(column);
            for (row, term) in terms.iter_mut().enumerate() {
                let from = rows.wrapping_add(row * stride + column);

                // SAFETY: `count` values remain in this row, and slicing checked the end of the last.
                *term = self.term(unsafe {
                    if count >= S::LANES {
                        T::read(simd, from, S::LANES)
                    } else {
                        T::read(simd, from, count)
                    }
                });
            }
            for level in (0..HEIGHT.ilog2()).rev() {
                for pair in 0..1 << level {
                    terms[pair] = self.join(terms[2 * pair], terms[2 * pair + 1]);
                }
            }
            self.join(simd.load(lanes), terms[0]).store(lanes);
        }
    }
}

/// What turns a total into a result.
#[derive(Clone, Copy)]
pub(super) enum Closing {
    Nothing,
    Divide(usize),
    SquareRoot,
}

/// One pass, which makes `outer` × `chunks` × `inner` results of its lines.
pub(super) struct Stage {
    pub(super) lines: Lines,
    /// The values that make one result, but for the last of a line.
    pub(super) chunk: usize,
    pub(super) fold: Fold,
    pub(super) closing: Closing,
}

/// The size of the fewest, nearly equal pieces of about `limit` that make up `len`.
fn even_piece(len: usize, limit: usize, multiple: usize) -> usize {
    len.div_ceil(len.div_ceil(limit)).next_multiple_of(multiple).min(len)
}

impl Stage {
    pub(super) fn new(lines: Lines, fold: Fold) -> Self {
        let chunk = match lines.inner {
            1 => even_piece(lines.len, CONTIGUOUS_CHUNK, 4 * MAX_LANES),
            inner => even_piece(lines.len, (2 * TASK_ELEMENTS / inner).clamp(64, 256), ROWS),
        };
        Stage { lines, chunk, fold, closing: Closing::Nothing }
    }

    pub(super) fn chunks(&self) -> usize {
        self.lines.len.div_ceil(self.chunk)
    }

    pub(super) fn results(&self) -> usize {
        self.lines.count() * self.chunks()
    }

    pub(super) fn results_per_task(&self) -> usize {
        let width = even_piece(self.lines.inner, COLUMNS, MAX_LANES);
        width * TASK_ELEMENTS.div_ceil(width * self.chunk)
    }

    /// Computes the results from number `first` on.
    #[inline(always)]
    pub(super) fn run<S: Simd, T: Float>(
        &self,
        simd: S,
        src: &[T],
        first: usize,
        dst: &mut [f32],
        add: bool,
    ) {
        let mut totals = [0.0; COLUMNS];
        let mut done = 0;
        while done < dst.len() {
            let (first, wanted) = (first + done, COLUMNS.min(dst.len() - done));
            // Naming each fold makes it a constant of its own copy of the loops.
            macro_rules! specialise {
                ($($fold:ident)*) => {
                    match self.fold {$(
                        Fold::$fold if self.lines.inner == 1 => {
                            self.along(simd, Fold::$fold, src, first, wanted, &mut totals)
                        }
                        Fold::$fold => self.across(simd, Fold::$fold, src, first, wanted, &mut totals),
                    )*}
                };
            }
            let count = specialise!(Sum SumOfSizes SumOfSquares Max Min Product);
            let results = dst[done..done + count].chunks_mut(S::LANES);
            for (results, totals) in results.zip(totals.chunks_exact(S::LANES)) {
                let result = match self.closing {
                    Closing::Nothing => simd.load(totals),
                    Closing::Divide(divisor) => simd.load(totals) / divisor as f32,
                    Closing::SquareRoot => simd.load(totals).sqrt(),
                };
                if add { result + simd.load_partial(results) } else { result }
                    .store_partial(results);
            }
            done += count;
        }
    }

    /// Leaves `wanted` totals of contiguous chunks, and returns that number.
    #[inline(always)]
    fn along<S: Simd, T: Float>(
        &self,
        simd: S,
        fold: Fold,
        src: &[T],
        first: usize,
        wanted: usize,
        totals: &mut [f32; COLUMNS],
    ) -> usize {
        let mut position = first % self.chunks() * self.chunk;
        let mut rest = &src[first / self.chunks() * self.lines.len + position..];
        let mut vectors = [simd.splat(0.0); MAX_LANES];
        for start in (0..wanted).step_by(S::LANES) {
            for vector in &mut vectors[..S::LANES.min(wanted - start)] {
                let values;
                (values, rest) = rest.split_at(self.chunk.min(self.lines.len - position));
                *vector = fold.slice(simd, values);
                position += values.len();
                if position == self.lines.len {
                    position = 0;
                }
            }
            // Folds the lanes of all the vectors at once, leaving each one's total in one lane.
            for level in (0..S::LANES.ilog2()).rev() {
                for pair in 0..1 << level {
                    let [even, odd] = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
                    vectors[pair] = fold.join(even, odd);
                }
            }
            vectors[0].store(&mut totals[start..]);
        }
        wanted
    }

    /// Leaves the totals of up to `wanted` chunks that lie side by side, and returns their number.
    #[inline(always)]
    fn across<S: Simd, T: Float>(
        &self,
        simd: S,
        fold: Fold,
        src: &[T],
        first: usize,
        wanted: usize,
        totals: &mut [f32; COLUMNS],
    ) -> usize {
        let Lines { len, inner, .. } = self.lines;
        let (slab, column) = (first / inner, first % inner);
        let (outer, position) = (slab / self.chunks(), slab % self.chunks() * self.chunk);
        let (height, width) = (self.chunk.min(len - position), wanted.min(inner - column));
        let src = &src[(outer * len + position) * inner + column..];
        let totals = &mut totals[..width.next_multiple_of(S::LANES)];
        totals.fill(fold.identity());
        for row in (0..height / ROWS).map(|block| block * ROWS) {
            fold.rows::<S, T, ROWS>(simd, &src[row * inner..], [inner, width], totals);
        }
        for row in height / ROWS * ROWS..height {
            fold.rows::<S, T, 1>(simd, &src[row * inner..], [inner, width], totals);
        }
        width
    }
}
