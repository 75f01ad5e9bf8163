//! The kernels of one stage of a reduction of integers, `bool` or `f64`, which computes in 64 bits.

use super::fold::{COLUMNS, Closing, Fold, Stage};
use crate::elementwise::source::cast;
use crate::elementwise::typed::Number;
use crate::lines::Lines;
use crate::{DataType, Isa};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::dispatch;

/// The `f32` values of scratch that each thread needs: [`COLUMNS`] totals, and as many terms.
pub(super) const THREAD_SCRATCH: usize = 2 * COLUMNS * size_of::<f64>() / size_of::<f32>();
/// The partial totals of a contiguous line. Their number fixes the order of a sum of floats.
const PARTS: usize = 16;

/// Evaluates `$body` with `$join` bound to the function that joins two terms of `$fold`.
macro_rules! with_join {
    ($fold:expr, |$join:ident| $body:expr) => {
        match $fold {
            Fold::Max => with_join!(N::greater, $join, $body),
            Fold::Min => with_join!(N::lesser, $join, $body),
            Fold::Product => with_join!(N::times, $join, $body),
            _ => with_join!(N::plus, $join, $body),
        }
    };
    ($function:expr, $join:ident, $body:expr) => {{
        let $join = $function;
        $body
    }};
}

/// A stage's input, as the terms of its fold.
struct Terms<'a, N> {
    isa: Isa,
    fold: Fold,
    stored: DataType,
    bytes: &'a [u8],
    buffer: &'a mut [N],
}

impl<N: Number> Terms<'_, N> {
    /// At most [`COLUMNS`] terms.
    fn read(&mut self, start: usize, len: usize) -> &[N] {
        let values = &self.bytes[start * self.stored.size()..][..len * self.stored.size()];
        if self.stored == N::TYPE && !matches!(self.fold, Fold::SumOfSizes | Fold::SumOfSquares) {
            return cast_slice(values);
        }
        let terms = &mut self.buffer[..len];
        cast(self.isa, self.stored, values, N::TYPE, cast_slice_mut(terms));
        match self.fold {
            Fold::SumOfSizes => terms.iter_mut().for_each(|x| *x = x.size()),
            Fold::SumOfSquares => terms.iter_mut().for_each(|x| *x = x.times(*x)),
            _ => {}
        }
        terms
    }
}

/// Sets each of `totals` to the fold of its share of `terms`.
fn fold_lines<N: Number>(isa: Isa, fold: Fold, terms: &[N], totals: &mut [N]) {
    let lines = terms.chunks_exact(terms.len() / totals.len());
    with_join!(fold, |join| dispatch!(
        isa,
        |_simd| for (total, line) in totals.iter_mut().zip(lines) {
            let (mut result, mut rest) = (line[0], &line[1..]);
            if let ([first, blocks @ ..], remainder) = line.as_chunks::<PARTS>() {
                let mut parts = *first;
                for block in blocks {
                    for (part, &term) in parts.iter_mut().zip(block) {
                        *part = join(*part, term);
                    }
                }
                (result, rest) = (parts[1..].iter().copied().fold(parts[0], join), remainder);
            }
            *total = rest.iter().copied().fold(result, join);
        }
    ));
}

/// Joins each row of `terms` to `totals`.
fn fold_rows<N: Number>(isa: Isa, fold: Fold, terms: &[N], totals: &mut [N]) {
    let rows = terms.chunks_exact(totals.len());
    with_join!(fold, |join| dispatch!(isa, |_simd| for row in rows {
        for (total, &term) in totals.iter_mut().zip(row) {
            *total = join(*total, term);
        }
    }));
}

/// Computes the results of `stage` from number `first` on. Each side has its own type.
pub(super) fn run<N: Number>(
    stage: &Stage,
    isa: Isa,
    (stored, bytes): (DataType, &[u8]),
    mut first: usize,
    (data_type, mut dst): (DataType, &mut [u8]),
    scratch: &mut [f32],
) {
    let (totals, buffer) = cast_slice_mut::<_, N>(scratch).split_at_mut(COLUMNS);
    let mut terms = Terms { isa, fold: stage.fold, stored, bytes, buffer };
    while !dst.is_empty() {
        let wanted = &mut totals[..COLUMNS.min(dst.len() / data_type.size())];
        let count = match stage.lines.inner {
            1 => along(stage, &mut terms, first, wanted),
            _ => across(stage, &mut terms, first, wanted),
        };
        let totals = &mut totals[..count];
        match stage.closing {
            Closing::Nothing => {}
            Closing::Divide(len) => totals.iter_mut().for_each(|x| *x = x.over(N::of_count(len))),
            Closing::SquareRoot => totals.iter_mut().for_each(|x| *x = x.square_root()),
        }
        let results = dst.split_off_mut(..count * data_type.size()).expect("no more were wanted");
        cast(isa, N::TYPE, cast_slice(totals), data_type, results);
        first += count;
    }
}

/// Leaves the totals of one or more contiguous chunks, and returns their number.
fn along<N: Number>(
    stage: &Stage,
    terms: &mut Terms<'_, N>,
    first: usize,
    totals: &mut [N],
) -> usize {
    let (isa, fold, len) = (terms.isa, stage.fold, stage.lines.len);
    if len <= COLUMNS && stage.chunks() == 1 {
        let count = totals.len().min(COLUMNS / len);
        fold_lines(isa, fold, terms.read(first * len, count * len), &mut totals[..count]);
        return count;
    }
    let position = first % stage.chunks() * stage.chunk;
    let start = first / stage.chunks() * len + position;
    let end = start + stage.chunk.min(len - position);
    for from in (start..end).step_by(COLUMNS) {
        let mut part = [N::ZERO];
        fold_lines(isa, fold, terms.read(from, COLUMNS.min(end - from)), &mut part);
        match from == start {
            true => totals[0] = part[0],
            false => fold_rows(isa, fold, &part, &mut totals[..1]),
        }
    }
    1
}

/// Leaves the totals of chunks that lie side by side, and returns their number.
fn across<N: Number>(
    stage: &Stage,
    terms: &mut Terms<'_, N>,
    first: usize,
    totals: &mut [N],
) -> usize {
    let Lines { len, inner, .. } = stage.lines;
    let (slab, column) = (first / inner, first % inner);
    let (outer, position) = (slab / stage.chunks(), slab % stage.chunks() * stage.chunk);
    let (height, width) = (stage.chunk.min(len - position), totals.len().min(inner - column));
    let (start, totals) = ((outer * len + position) * inner + column, &mut totals[..width]);
    totals.copy_from_slice(terms.read(start, width));
    // Whole rows follow each other, so several can be read at once.
    let step = if width == inner { COLUMNS / width } else { 1 };
    for row in (1..height).step_by(step) {
        let (isa, rows) = (terms.isa, step.min(height - row));
        fold_rows(isa, stage.fold, terms.read(start + row * inner, rows * width), totals);
    }
    width
}
