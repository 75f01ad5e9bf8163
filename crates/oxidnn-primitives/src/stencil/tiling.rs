//! Choosing the tiles of a pass. They decide its speed, but not its results.

use super::kernel::UNROLL;
use super::operand::{CHANNELS, DEPTH, Extent, HEIGHT, Region, WIDTH};
use super::taps::Taps;
use crate::cpu::TASK_ELEMENTS;
use crate::plan::Call;
use crate::window::AXES;
use std::array;

/// The values that a tile may read and write, so that it stays in the second-level cache.
const TILE_VALUES: usize = 96 * 1024;

/// The proportions of a good tile, in channels, depth, height and width: long runs in memory, but
/// enough rows that few are read by two tiles.
const PROPORTIONS: Extent = [512, 1, 2, 32];

/// What a pass works on.
pub(super) struct Shape {
    pub(super) images: usize,
    pub(super) channels: usize,
    pub(super) planar: bool,
    pub(super) taps: [Taps; AXES],
}

impl Shape {
    pub(super) fn new(batch: usize, channels: usize, planar: bool, taps: [Taps; AXES]) -> Self {
        // The planes of all images fill the lanes together.
        let (images, channels) = if planar { (1, batch * channels) } else { (batch, channels) };
        Shape { images, channels, planar, taps }
    }

    /// The channels, depth, height and width of one image of the input.
    pub(super) fn input(&self) -> Extent {
        let [depth, height, width] = self.taps.each_ref().map(Taps::input);
        [self.channels, depth, height, width]
    }

    /// The same for the output.
    pub(super) fn output(&self) -> Extent {
        let [depth, height, width] = self.taps.each_ref().map(Taps::output);
        [self.channels, depth, height, width]
    }

    /// The most taps that one output has.
    pub(super) fn window(&self) -> usize {
        self.taps.iter().map(Taps::window).fold(1, usize::saturating_mul)
    }

    /// How many planes a tile takes.
    fn planes_per_tile(&self, lanes: usize) -> usize {
        let area = |size: Extent| size[DEPTH..].iter().product::<usize>();
        let (width, block) = (&self.taps[2], UNROLL * lanes);
        if width.run_len() < UNROLL && width.output() > UNROLL {
            // Only more planes can share the cost of laying out each pixel's taps. An odd number
            // of blocks spreads the pixels over the sets of the cache.
            5 * block
        } else if block * (area(self.input()) + area(self.output())) <= TILE_VALUES / 2 {
            block
        } else {
            // Runs of pixels fill the kernel, so a tile can take more of fewer planes.
            lanes
        }
    }
}

/// Where a tile lies.
pub(super) struct Location {
    pub(super) image: usize,
    pub(super) own: Region,
    /// The inputs under its taps.
    pub(super) tapped: Region,
}

pub(super) struct Tiling {
    /// The channels, depth, height and width of one tile.
    pub(super) tile: Extent,
    /// The tiles along each of those axes.
    counts: Extent,
    /// The tiles of all images together.
    pub(super) len: usize,
    /// The most values that a tile reads from one input, and writes to one output.
    pub(super) read: usize,
    pub(super) written: usize,
}

impl Tiling {
    /// Halves the tile until it fits the cache and every thread has several.
    pub(super) fn new(call: &Call, shape: &Shape) -> Self {
        let (size, block) = (shape.output(), UNROLL * call.isa.lanes());
        let mut tile = size;
        if shape.planar {
            tile[CHANNELS] = size[CHANNELS].min(shape.planes_per_tile(call.isa.lanes()));
        }
        let mut reach: [usize; AXES] =
            array::from_fn(|axis| widest_reach(&shape.taps[axis], size[DEPTH + axis]));
        loop {
            let counts: Extent = array::from_fn(|axis| size[axis].div_ceil(tile[axis]));
            let len = shape.images * counts.iter().product::<usize>();
            let read = tile[CHANNELS] * reach.iter().product::<usize>();
            let written = tile.iter().product();
            let limit = if len < 4 * call.threads { TASK_ELEMENTS } else { TILE_VALUES };
            let longest = (0..4)
                .filter(|&axis| tile[axis] > if axis == CHANNELS { block } else { 1 })
                .max_by_key(|&axis| {
                    tile[axis].saturating_mul(PROPORTIONS[CHANNELS] / PROPORTIONS[axis])
                });
            match longest.filter(|_| read + written > limit) {
                None => return Tiling { tile, counts, len, read, written },
                Some(CHANNELS) => {
                    tile[CHANNELS] = tile[CHANNELS].div_ceil(2).next_multiple_of(block)
                }
                Some(axis) => {
                    tile[axis] = tile[axis].div_ceil(2);
                    reach[axis - DEPTH] = widest_reach(&shape.taps[axis - DEPTH], tile[axis]);
                }
            }
        }
    }

    /// Tiles follow each other as they lie in memory.
    pub(super) fn locate(&self, shape: &Shape, index: usize) -> Location {
        let (size, mut own, mut rest) = (shape.output(), Region::default(), index);
        for axis in if shape.planar {
            [WIDTH, HEIGHT, DEPTH, CHANNELS]
        } else {
            [CHANNELS, WIDTH, HEIGHT, DEPTH]
        } {
            let start = rest % self.counts[axis] * self.tile[axis];
            own[axis] = start..size[axis].min(start + self.tile[axis]);
            rest /= self.counts[axis];
        }
        let reach = |axis: usize| shape.taps[axis].reach(own[DEPTH + axis].clone());
        Location { image: rest, tapped: [own[CHANNELS].clone(), reach(0), reach(1), reach(2)], own }
    }
}

/// The most inputs that a tile of `len` outputs spans.
fn widest_reach(taps: &Taps, len: usize) -> usize {
    let tiles = (0..taps.output()).step_by(len).map(|start| start..taps.output().min(start + len));
    tiles.map(|outputs| taps.reach(outputs).len()).max().unwrap_or(0)
}
