//! Cutting a stencil into tiles, and running them.

use super::kernel::{Fold, Tile, UNROLL, View, fold_tile};
use super::operand::{Operand, Region, Stage};
use super::taps::Taps;
use crate::cpu::{Disjoint, TASK_ELEMENTS, Workers};
use crate::memory::CACHE_LINE;
use crate::plan::{Call, Decline, decline_unless};
use crate::window::AXES;
use crate::{DataType, Isa};
use oxidnn_simd::dispatch;
use std::array;
use std::ops::Range;

/// The values that a tile may read and write, so that it stays in the second-level cache.
const TILE_VALUES: usize = 48 * 1024;

/// The proportions of a good tile, in channels, depth, height and width: long runs in memory, but
/// enough rows that few are read by two tiles.
const PROPORTIONS: [usize; 4] = [512, 1, 2, 32];

/// No thread's scratch may hold more values.
const MAX_SCRATCH: usize = 1 << 24;

/// What a pass works on.
pub(super) struct Shape {
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) planar: bool,
    pub(super) taps: [Taps; AXES],
}

impl Shape {
    pub(super) fn input_len(&self) -> usize {
        self.batch * self.channels * self.taps.iter().map(Taps::input).product::<usize>()
    }

    /// The most taps that one output has.
    pub(super) fn window(&self) -> usize {
        self.taps.iter().map(Taps::window).fold(1, usize::saturating_mul)
    }
}

/// [`fold_tile`] for one fold, so that the code around it is compiled only once.
trait TileKernel: Send + Sync {
    /// # Safety
    /// As for [`fold_tile`].
    unsafe fn run(&self, isa: Isa, tile: &Tile<'_>);
}

impl<F: Fold> TileKernel for F {
    unsafe fn run(&self, isa: Isa, tile: &Tile<'_>) {
        // SAFETY: the caller's promise is passed on.
        dispatch!(isa, |simd| unsafe { fold_tile(simd, *self, tile) });
    }
}

/// What an argument is to the kernel.
#[derive(Clone, Copy)]
enum Role {
    Tapped(usize),
    Local,
    Output(usize),
}

struct Argument {
    role: Role,
    /// Its position among the inputs or the outputs.
    index: usize,
    operand: Operand,
    /// Its part of the thread's scratch.
    stage: Range<usize>,
}

/// One sweep of a fold over a tensor.
pub(super) struct Pass {
    isa: Isa,
    kernel: Box<dyn TileKernel>,
    taps: [Taps; AXES],
    images: usize,
    planar: bool,
    /// The channels, depth, height and width of one output image, and of one tile.
    size: [usize; 4],
    tile: [usize; 4],
    tiles_per_task: usize,
    arguments: Vec<Argument>,
    /// The values at the start of the thread's scratch, which all arguments use in turn.
    planes_len: usize,
}

impl Pass {
    pub(super) fn new<F: Fold>(
        call: &Call,
        fold: F,
        shape: Shape,
        inputs: &[DataType],
        outputs: &[DataType],
    ) -> Result<Self, Decline> {
        let tapped = F::TAPPED
            .iter()
            .enumerate()
            .map(|(slot, &index)| (Role::Tapped(slot), index, inputs[index]));
        let local = F::LOCAL.map(|index| (Role::Local, index, inputs[index]));
        let outputs = (0..F::OUTPUTS).map(|index| (Role::Output(index), index, outputs[index]));
        Self::tiled(call, Box::new(fold), shape, tapped.chain(local).chain(outputs).collect())
    }

    fn tiled(
        call: &Call,
        kernel: Box<dyn TileKernel>,
        Shape { batch, channels, planar, taps }: Shape,
        roles: Vec<(Role, usize, DataType)>,
    ) -> Result<Self, Decline> {
        // The planes of all images fill the lanes together, and a single plane needs no transposing.
        let (images, channels) = if planar { (1, batch * channels) } else { (batch, channels) };
        let planar = planar && channels > 1;
        let [input, size] = [Taps::input, Taps::output]
            .map(|len| [channels, len(&taps[0]), len(&taps[1]), len(&taps[2])]);

        let block = UNROLL * call.isa.lanes();
        let mut tile = size;
        if planar {
            tile[0] = block.min(channels);
        }
        let mut reach: [usize; AXES] =
            array::from_fn(|axis| widest_reach(&taps[axis], size[1 + axis]));
        let (read, written) = loop {
            let (read, written) =
                (tile[0] * reach.iter().product::<usize>(), tile.iter().product::<usize>());
            let tiles = images * tile_counts(size, tile).iter().product::<usize>();
            let limit = if tiles < 4 * call.threads { TASK_ELEMENTS } else { TILE_VALUES };
            let excess = |axis: &usize| tile[*axis] * PROPORTIONS[0] / PROPORTIONS[*axis];
            let longest = (0..4)
                .filter(|&axis| tile[axis] > if axis == 0 { block } else { 1 })
                .max_by_key(excess);
            match longest.filter(|_| read + written > limit) {
                None => break (read, written),
                Some(0) => tile[0] = tile[0].div_ceil(2).next_multiple_of(block),
                Some(axis) => {
                    tile[axis] = tile[axis].div_ceil(2);
                    reach[axis - 1] = widest_reach(&taps[axis - 1], tile[axis]);
                }
            }
        };

        let in_lines = |len: usize| len.next_multiple_of(CACHE_LINE / size_of::<f32>());
        let mut arguments: Vec<Argument> = Vec::new();
        let (mut staged_len, mut planes_len) = (0, 0);
        for (role, index, data_type) in roles {
            let (size, len) =
                if let Role::Tapped(_) = role { (input, read) } else { (size, written) };
            let operand = Operand { data_type, size, planar };
            let start = staged_len;
            staged_len += if operand.is_staged() { in_lines(len) } else { 0 };
            planes_len = planes_len.max(if operand.needs_planes() { in_lines(len) } else { 0 });
            arguments.push(Argument { role, index, operand, stage: start..staged_len });
        }
        decline_unless(staged_len <= MAX_SCRATCH, "one window is too large for scratch memory")?;
        let tiles_per_task = (TASK_ELEMENTS / (read + written)).max(1);
        let isa = call.isa;
        Ok(Pass {
            isa,
            kernel,
            taps,
            images,
            planar,
            size,
            tile,
            tiles_per_task,
            arguments,
            planes_len,
        })
    }

    /// The values of scratch that each thread needs.
    pub(super) fn scratch_len(&self) -> usize {
        self.planes_len + self.arguments.last().map_or(0, |argument| argument.stage.end)
    }

    /// With `add`, the first output is added to what is there.
    pub(super) fn run(
        &self,
        workers: &mut Workers<'_>,
        inputs: &[&[u8]],
        outputs: [&mut [u8]; 2],
        add: bool,
    ) {
        let outputs = outputs.map(Disjoint::new);
        let counts = tile_counts(self.size, self.tile);
        let tiles = self.images * counts.iter().product::<usize>();
        workers.for_each(tiles.div_ceil(self.tiles_per_task), |task, scratch| {
            for mut rest in (task * self.tiles_per_task..tiles).take(self.tiles_per_task) {
                // Tiles follow each other as they lie in memory.
                let mut region = Region::default();
                for axis in if self.planar { [3, 2, 1, 0] } else { [0, 3, 2, 1] } {
                    let start = rest % counts[axis] * self.tile[axis];
                    region[axis] = start..self.size[axis].min(start + self.tile[axis]);
                    rest /= counts[axis];
                }
                let image = |argument: &Argument| {
                    let len = argument.operand.size_in_bytes();
                    let bytes = rest * len..(rest + 1) * len;
                    match argument.role {
                        Role::Output(_) => outputs[argument.index].pointer(bytes),
                        _ => inputs[argument.index][bytes].as_ptr().cast_mut(),
                    }
                };
                // SAFETY: `image` checks the bounds, and each region of each image comes once.
                unsafe { self.run_tile(&image, &region, scratch, add) };
            }
        });
    }

    /// # Safety
    /// `image` must give a whole image of each argument. The region must lie within the outputs,
    /// and nothing else may access it there.
    unsafe fn run_tile(
        &self,
        image: &dyn Fn(&Argument) -> *mut u8,
        region: &Region,
        scratch: &mut [f32],
        add: bool,
    ) {
        let (isa, [channels, pixels @ ..]) = (self.isa, region.clone());
        let reach = |axis: usize| self.taps[axis].reach(pixels[axis].clone());
        let tapped_region = [channels.clone(), reach(0), reach(1), reach(2)];
        let unused = View::default();
        let mut tile = Tile {
            taps: &self.taps,
            channels: channels.len(),
            pixels,
            tapped: [unused; 2],
            local: unused,
            outputs: [unused; 2],
            add,
        };
        let (planes, stages) = scratch.split_at_mut(self.planes_len);
        let stages = Disjoint::new(stages);
        let stage = |argument: &Argument, region| Stage {
            operand: argument.operand,
            image: image(argument),
            region,
            pixels: stages.pointer(argument.stage.clone()),
        };
        for argument in &self.arguments {
            let (region, view, loaded) = match argument.role {
                Role::Tapped(slot) => (&tapped_region, &mut tile.tapped[slot], true),
                Role::Local => (region, &mut tile.local, true),
                Role::Output(slot) => (region, &mut tile.outputs[slot], add && slot == 0),
            };
            let stage = stage(argument, region);
            if loaded {
                // SAFETY: taps lie within the input, and the stage was booked for the largest tile.
                unsafe { stage.transfer::<false>(isa, planes) };
            }
            *view = stage.view();
        }
        // SAFETY: each view holds its region, and the tapped region holds every tap.
        unsafe { self.kernel.run(isa, &tile) };
        for argument in &self.arguments {
            if let Role::Output(_) = argument.role {
                // SAFETY: as above, and the caller vouches for this region of the outputs.
                unsafe { stage(argument, region).transfer::<true>(isa, planes) };
            }
        }
    }
}

fn tile_counts(size: [usize; 4], tile: [usize; 4]) -> [usize; 4] {
    array::from_fn(|axis| size[axis].div_ceil(tile[axis]))
}

/// The most inputs that a tile of `len` outputs spans.
fn widest_reach(taps: &Taps, len: usize) -> usize {
    let tiles = (0..taps.output()).step_by(len).map(|start| start..taps.output().min(start + len));
    tiles.map(|outputs| taps.reach(outputs).len()).max().unwrap_or(0)
}
