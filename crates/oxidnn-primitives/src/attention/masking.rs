//! Turning a tile of products into scores, or finding that it need not be computed.
//!
//! A tile has a row for each key and a column for each query. All that belongs to one query, such
//! as its greatest score, is then one lane of a vector, and no sum crosses lanes.

use super::problem::{Inputs, Operand};
use crate::Isa;
use crate::copy::Matrix;
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;

/// Exporters write a hidden key's score as the lowest float, or near it. At or below this, a key has
/// no weight beside one whose score is above half of this.
const NEGLIGIBLE: f32 = -1e30;

/// Some queries of one head, and some keys.
#[derive(Clone)]
pub(super) struct Tile {
    pub(super) batch: usize,
    pub(super) head: usize,
    pub(super) queries: Range<usize>,
    pub(super) keys: Range<usize>,
}

/// Which inputs change a tile's scores.
#[derive(Clone, Copy)]
pub(super) struct Changes {
    mask: bool,
    bias: bool,
}

impl Tile {
    /// Fills `dst`, which lies as the tile's scores do, with `value` where a flag is set and else with zero.
    /// `scratch` is as long.
    fn spread_flags(
        &self,
        isa: Isa,
        flags: &Operand<'_, u8>,
        value: f32,
        dst: &mut [f32],
        scratch: &mut [f32],
    ) {
        let ([.., down, across], keys, count) =
            (flags.heads.strides, self.keys.len(), self.queries.len());
        let rows = if down == 0 { 1 } else { count };
        let own = if across == 0 { 0..1 } else { self.keys.clone() };
        dispatch!(isa, |_simd| for (row, query) in
            scratch.chunks_mut(keys).zip(self.queries.clone()).take(rows)
        {
            let flags = &flags.row([self.batch, self.head, query])[own.clone()];
            row.iter_mut()
                .zip(flags)
                .for_each(|(own, &flag)| *own = if flag == 0 { 0.0 } else { value });
        });
        let width = dst.len() / keys;
        Matrix::new(scratch, [keys, count], [across, down.min(1) * keys]).copy_to(isa, dst, width);
    }

    /// Whether `holds` is true of all its values of a mask or a bias.
    #[inline(always)]
    fn all<T: Copy>(&self, operand: &Operand<'_, T>, holds: impl Fn(T) -> bool) -> bool {
        let [.., down, across] = operand.heads.strides;
        let rows = if down == 0 { 1 } else { self.queries.len() };
        let keys = if across == 0 { 0..1 } else { self.keys.clone() };
        for query in self.queries.start..self.queries.start + rows {
            let mut all = true;
            // Without an early exit, this loop runs on vectors.
            for &value in &operand.row([self.batch, self.head, query])[keys.clone()] {
                all &= holds(value);
            }
            if !all {
                return false;
            }
        }
        true
    }
}

impl Inputs<'_> {
    /// `None` if no key of the tile has any weight. `greatest` has a score that each query reaches elsewhere.
    pub(super) fn survey(&self, isa: Isa, tile: &Tile, greatest: &[f32]) -> Option<Changes> {
        if self.mask.is_none() && self.bias.is_none() {
            return Some(Changes { mask: false, bias: false });
        }
        let sees_others = greatest[..tile.queries.len()].iter().all(|&own| own > NEGLIGIBLE / 2.0);
        let floor = if sees_others { NEGLIGIBLE } else { f32::NEG_INFINITY };
        dispatch!(isa, |_simd| {
            let mut changes = Changes { mask: false, bias: false };
            if let Some(mask) = &self.mask {
                if self.problem.scoring.fill.0 <= floor && tile.all(mask, |own| own == 0) {
                    return None;
                }
                changes.mask = !tile.all(mask, |own| own != 0);
            }
            if let Some(bias) = &self.bias {
                if tile.all(bias, |own| own <= floor) {
                    return None;
                }
                changes.bias = !tile.all(bias, |own| own == 0.0);
            }
            Some(changes)
        })
    }

    /// Turns a tile's scaled products into scores. Its rows hold whole vectors, and `scratch` is twice as long.
    ///
    /// `slopes`, unless it is empty, may get each score's derivative by its product. Gives whether it
    /// did: otherwise they are all 1 wherever a key has weight.
    pub(super) fn finish_scores(
        &self,
        isa: Isa,
        (tile, changes): (&Tile, Changes),
        [scores, slopes]: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) -> bool {
        let (scoring, keys, count) = (self.problem.scoring, tile.keys.len(), tile.queries.len());
        let (width, fill) = (scores.len() / keys, scoring.fill.0);
        let (addends, by_query) = scratch.split_at_mut(scores.len());
        let has_slopes = !slopes.is_empty()
            && (scoring.soft_cap.is_some() || (changes.mask && fill > f32::NEG_INFINITY));
        let slopes = if has_slopes { &mut slopes[..scores.len()] } else { &mut [] };
        match scoring.soft_cap {
            Some(cap) => soft_cap(isa, cap.0, scores, slopes),
            None => slopes.fill(1.0),
        }
        if let Some(mask) = self.mask.filter(|_| changes.mask) {
            tile.spread_flags(isa, &mask, 1.0, addends, by_query);
            dispatch!(isa, |_simd| for (values, hidden) in
                [(&mut *scores, fill), (&mut *slopes, 0.0)]
            {
                for (value, &flag) in values.iter_mut().zip(&*addends) {
                    *value = if flag == 0.0 { hidden } else { *value };
                }
            });
        }
        if let Some(bias) = self.bias.filter(|_| changes.bias) {
            let [.., down, across] = bias.heads.strides;
            let start = bias.heads.offset([tile.batch, tile.head, tile.queries.start]);
            let values = &bias.values[start + tile.keys.start * across..];
            Matrix::new(values, [keys, count], [across, down]).copy_to(isa, addends, width);
            dispatch!(isa, |_simd| for (score, &bias) in scores.iter_mut().zip(&*addends) {
                *score = biased(*score, bias);
            });
        }
        self.hide_outside_windows(isa, tile, scores);
        has_slopes
    }

    /// What dropout multiplies a tile's `len` weights by, in `dst`. It is empty if there is none. `scratch` is as long.
    pub(super) fn dropout_factors<'a>(
        &self,
        isa: Isa,
        tile: &Tile,
        len: usize,
        dst: &'a mut [f32],
        scratch: &mut [f32],
    ) -> &'a [f32] {
        let Some(kept) = &self.kept else { return &[] };
        tile.spread_flags(isa, kept, self.problem.kept_scale, &mut dst[..len], scratch);
        &dst[..len]
    }

    fn hide_outside_windows(&self, isa: Isa, tile: &Tile, scores: &mut [f32]) {
        let Tile { batch, queries, keys, .. } = tile;
        let (first, last) =
            (self.window(*batch, queries.start), self.window(*batch, queries.end - 1));
        if last.start <= keys.start && keys.end <= first.end {
            return;
        }
        let (width, lanes) = (scores.len() / keys.len(), isa.lanes());
        for column in (0..width).step_by(lanes) {
            let mut bounds = [[0.0; oxidnn_simd::MAX_LANES]; 2];
            for (lane, query) in queries.clone().skip(column).take(lanes).enumerate() {
                let Range { start, end } = self.window(*batch, query);
                [bounds[0][lane], bounds[1][lane]] =
                    [start, end].map(|key| (key.clamp(keys.start, keys.end) - keys.start) as f32);
            }
            dispatch!(isa, |simd| {
                let (start, end) = (simd.load(&bounds[0]), simd.load(&bounds[1]));
                let (mut key, hidden) = (simd.splat(0.0), simd.splat(f32::NEG_INFINITY));
                for row in scores.chunks_exact_mut(width) {
                    let lanes = &mut row[column..];
                    (key.ge(start) & key.lt(end)).select(simd.load(lanes), hidden).store(lanes);
                    key = key + 1.0;
                }
            });
        }
    }

    /// [`Inputs::finish_scores`] for one query, whose scores for `keys` are contiguous.
    pub(super) fn finish_row(
        &self,
        isa: Isa,
        query: [usize; 3],
        keys: &Range<usize>,
        scores: &mut [f32],
    ) {
        let (scoring, window) = (self.problem.scoring, self.window(query[0], query[2]));
        if let Some(cap) = scoring.soft_cap {
            soft_cap(isa, cap.0, scores, &mut []);
        }
        if let Some(mask) = &self.mask {
            let fill = scoring.fill.0;
            combine(
                isa,
                scores,
                mask.row(query),
                keys,
                |score, flag| if flag == 0 { fill } else { score },
            );
        }
        if let Some(bias) = &self.bias {
            combine(isa, scores, bias.row(query), keys, biased);
        }
        let [start, end] =
            [window.start, window.end].map(|key| key.clamp(keys.start, keys.end) - keys.start);
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
    }
}

/// A bias of −∞ hides a key whatever its score, as a mask does.
#[inline(always)]
fn biased(score: f32, bias: f32) -> f32 {
    if bias == f32::NEG_INFINITY { bias } else { score + bias }
}

/// Combines each score with its key's value in a row of a mask or a bias, which may have one for all.
#[inline(always)]
fn combine<T: Copy>(
    isa: Isa,
    scores: &mut [f32],
    row: &[T],
    keys: &Range<usize>,
    function: impl Fn(f32, T) -> f32,
) {
    if let &[only] = row {
        return scores.iter_mut().for_each(|score| *score = function(*score, only));
    }
    dispatch!(isa, |_simd| for (score, &own) in scores.iter_mut().zip(&row[keys.clone()]) {
        *score = function(*score, own);
    });
}

/// The scores are whole vectors. `slopes` is as long, or empty.
fn soft_cap(isa: Isa, cap: f32, scores: &mut [f32], slopes: &mut [f32]) {
    dispatch!(isa, |simd| for at in (0..scores.len()).step_by(isa.lanes()) {
        let bent = (simd.load(&scores[at..]) / cap).tanh();
        (bent * cap).store(&mut scores[at..]);
        if !slopes.is_empty() {
            (-bent).mul_add(bent, simd.splat(1.0)).store(&mut slopes[at..]);
        }
    });
}
