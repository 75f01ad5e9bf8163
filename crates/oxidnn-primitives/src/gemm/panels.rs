//! The right-hand side of a product, and what is prefetched while it is multiplied.

use crate::Isa;
use crate::cpu::is_wide;
use crate::memory::CACHE_LINE;
use std::ops::Range;

/// How many steps of the sum share one test of the loop and one prefetch.
pub(super) const UNROLL: usize = 4;
/// The most cache lines of other panels that one such round prefetches. With it, two tiles can fetch
/// all the next weights, which took a sixth off MiniLM at 33 tokens on Zen 5.
pub(super) const MAX_ROUND_LINES: usize = 8;

/// The same of consecutive values, with the widest vectors. Thin layers wait for memory with fewer.
const WIDE_ROUND_LINES: usize = 4;

/// Memory to fetch meanwhile, with a share for each pair of a tile and a panel. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub(super) start: *const f32,
    pub(super) tile_stride: usize,
    pub(super) panel_stride: usize,
    /// From one round of the innermost loop to the next.
    pub(super) stride: usize,
}

/// The right-hand side of a block, for one stretch of the sum.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub(crate) start: *const f32,
    /// From one step of the sum to the next.
    pub(crate) step_stride: usize,
    pub(crate) panel_stride: usize,
    /// The first is fetched step by step. The second is fetched in bursts, and should be the smaller.
    pub(crate) ahead: [Ahead; 2],
}

/// The columns of some panels: of them all, and of each but the last.
#[derive(Clone, Copy)]
pub(crate) struct Widths {
    pub(crate) columns: usize,
    pub(crate) panel_width: usize,
}

/// What is worth prefetching while a stretch is multiplied.
#[derive(Clone, Copy, Default)]
pub(crate) enum Ahead {
    #[default]
    Nothing,
    /// Other panels, which are packed as these are.
    Panels(*const f32),
    /// So many consecutive values.
    Values(*const f32, usize),
}

/// The lengths of the three loops over which prefetches are spread.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    pub(super) tiles: usize,
    pub(super) panel_count: usize,
    pub(super) steps: usize,
}

impl Ahead {
    /// A range of the values at `start`, which may pass their end.
    pub(crate) fn range<T>(start: *const T, range: Range<usize>) -> Self {
        if range.is_empty() {
            Ahead::Nothing
        } else {
            let words = (range.len() * size_of::<T>()).div_ceil(size_of::<f32>());
            Ahead::Values(start.wrapping_add(range.start).cast(), words)
        }
    }

    /// One of some equal parts of consecutive values.
    #[inline]
    pub(crate) fn part(self, parts: usize, index: usize) -> Self {
        let Ahead::Values(start, len) = self else { return self };
        Ahead::range(start, len * index / parts..len * (index + 1) / parts)
    }

    /// Spreads the prefetches evenly over the tiles, the panels and the steps.
    pub(super) fn schedule(
        self,
        isa: Isa,
        panels: &Panels,
        Loops { tiles, panel_count, steps }: Loops,
    ) -> Prefetch {
        let rounds = (steps / UNROLL).max(1);
        match self {
            Ahead::Nothing => {
                Prefetch { start: panels.start, tile_stride: 0, panel_stride: 0, stride: 0 }
            }
            Ahead::Panels(start) => {
                let stride = (UNROLL * panels.step_stride * size_of::<f32>())
                    .div_ceil(tiles)
                    .min(MAX_ROUND_LINES * CACHE_LINE);
                Prefetch {
                    start,
                    tile_stride: stride * rounds,
                    panel_stride: panels.panel_stride * size_of::<f32>(),
                    stride,
                }
            }
            Ahead::Values(start, len) => {
                let lines = if is_wide(isa) { WIDE_ROUND_LINES } else { 1 };
                let share = (len * size_of::<f32>()).div_ceil(tiles * panel_count);
                Prefetch {
                    start,
                    tile_stride: share * panel_count,
                    panel_stride: share,
                    stride: share.div_ceil(rounds).min(lines * CACHE_LINE),
                }
            }
        }
    }
}
