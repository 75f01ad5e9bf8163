//! Running a fold over a tensor, tile by tile.

use super::fold::Fold;
use super::kernel::{LOCAL, OUTPUTS, TAPPED};
use super::operand::{CHANNELS, Operand, Stage, WIDTH};
use super::tile::{Tile, TileKernel, View, Window};
use super::tiling::{Location, Shape, Tiling};
use crate::cpu::{Disjoint, TASK_ELEMENTS, Workers};
use crate::memory::CACHE_LINE;
use crate::plan::{Call, Decline, decline_unless};
use crate::{DataType, Isa};
use std::ops::Range;

/// No thread's scratch may hold more values.
const MAX_SCRATCH: usize = 1 << 24;

struct Argument {
    /// Its position among the kernel's arguments.
    slot: usize,
    /// Its position among the pass's inputs or outputs.
    index: usize,
    operand: Operand,
    /// Its part of the thread's scratch.
    stage: Range<usize>,
}

/// A planned fold of one tensor.
pub(super) struct Pass {
    isa: Isa,
    kernel: Box<dyn TileKernel>,
    shape: Shape,
    tiling: Tiling,
    arguments: Vec<Argument>,
    /// The values of the thread's scratch that all arguments use in turn.
    planes_len: usize,
    fetches_ahead: bool,
}

impl Pass {
    pub(super) fn new<F: Fold>(
        call: &Call,
        fold: F,
        shape: Shape,
        inputs: &[DataType],
        outputs: &[DataType],
    ) -> Result<Self, Decline> {
        let slots =
            (TAPPED..).zip(F::TAPPED.iter().copied()).chain(F::LOCAL.map(|index| (LOCAL, index)));
        let inputs = slots.map(|(slot, index)| (slot, index, inputs[index]));
        let outputs = (0..F::OUTPUTS).map(|index| (OUTPUTS + index, index, outputs[index]));
        Self::with_kernel(call, Box::new(fold), shape, inputs.chain(outputs).collect())
    }

    fn with_kernel(
        call: &Call,
        kernel: Box<dyn TileKernel>,
        shape: Shape,
        slots: Vec<(usize, usize, DataType)>,
    ) -> Result<Self, Decline> {
        let tiling = Tiling::new(call, &shape);
        // Sweeps of one phase each skip the pixels of the others, which the hardware does not
        // foresee. With whole rows, the next tile's output is simply what follows this one's.
        let [channels, .., width] = shape.output();
        let mut fetches_ahead = shape.taps[2].period().outputs > 1
            && [tiling.tile[CHANNELS], tiling.tile[WIDTH]] == [channels, width];

        let (mut arguments, mut staged_len, mut planes_len) = (Vec::new(), 0, 0);
        for (slot, index, data_type) in slots {
            let (size, len) = if slot < LOCAL {
                (shape.input(), tiling.read)
            } else {
                (shape.output(), tiling.written)
            };
            let operand = Operand::new(data_type, size, shape.planar);
            let (start, len) = (staged_len, len.next_multiple_of(CACHE_LINE / size_of::<f32>()));
            if operand.is_staged() {
                staged_len += len;
                fetches_ahead &= slot != OUTPUTS;
            }
            if operand.needs_planes() {
                planes_len = len.max(planes_len);
            }
            arguments.push(Argument { slot, index, operand, stage: start..staged_len });
        }
        let fits = shape.window() <= MAX_SCRATCH;
        let pass =
            Pass { isa: call.isa, kernel, shape, tiling, arguments, planes_len, fetches_ahead };
        decline_unless(
            fits && pass.scratch_len() <= MAX_SCRATCH,
            "one window is too large for scratch memory",
        )?;
        Ok(pass)
    }

    /// The values of scratch that each thread needs.
    pub(super) fn scratch_len(&self) -> usize {
        let staged_len = self.arguments.last().map_or(0, |argument| argument.stage.end);
        Window::scratch_len(self.shape.window()) + self.planes_len + staged_len
    }

    /// With `add`, the first output is added to what is there.
    pub(super) fn run(
        &self,
        workers: &mut Workers<'_>,
        inputs: &[&[u8]],
        outputs: [&mut [u8]; 2],
        add: bool,
    ) {
        let (outputs, tiling) = (outputs.map(Disjoint::new), &self.tiling);
        let per_task = (TASK_ELEMENTS / (tiling.read + tiling.written)).max(1);
        workers.for_each(tiling.len.div_ceil(per_task), |task, scratch| {
            for index in (task * per_task..tiling.len).take(per_task) {
                let location = tiling.locate(&self.shape, index);
                let image = |argument: &Argument| {
                    let len = argument.operand.size_in_bytes();
                    let bytes = location.image * len..(location.image + 1) * len;
                    if argument.slot < OUTPUTS {
                        inputs[argument.index][bytes].as_ptr().cast_mut()
                    } else {
                        outputs[argument.index].pointer(bytes)
                    }
                };
                // SAFETY: `image` checks the bounds, and each tile comes once.
                unsafe { self.run_tile(image, &location, scratch, add) };
            }
        });
    }

    /// # Safety
    /// `image` must give the tile's whole image of each argument, and nothing else may access the
    /// tile's part of the outputs.
    unsafe fn run_tile(
        &self,
        image: impl Fn(&Argument) -> *mut u8,
        location: &Location,
        scratch: &mut [f32],
        add: bool,
    ) {
        let (window, scratch) = Window::split_off(scratch, self.shape.window());
        let (planes, stages) = scratch.split_at_mut(self.planes_len);
        let stages = Disjoint::new(stages);
        let stage = |argument: &Argument| Stage {
            operand: argument.operand,
            image: image(argument),
            region: if argument.slot < LOCAL { &location.tapped } else { &location.own },
            pixels: stages.pointer(argument.stage.clone()),
        };

        let mut views = [View::default(); _];
        for argument in &self.arguments {
            let stage = stage(argument);
            if argument.slot < OUTPUTS || (argument.slot == OUTPUTS && add) {
                // SAFETY: taps lie within the input, and the stage was booked for the largest tile.
                unsafe { stage.transfer::<false>(self.isa, planes) };
            }
            views[argument.slot] = stage.view();
        }
        let [channels, pixels @ ..] = location.own.clone();
        let (taps, fetches_ahead) = (&self.shape.taps, self.fetches_ahead);
        let tile = Tile { taps, channels: channels.len(), pixels, views, add, fetches_ahead };
        // SAFETY: each view holds its region, and the tapped region holds every tap.
        unsafe { self.kernel.run(self.isa, &tile, window) };
        for output in self.arguments.iter().filter(|argument| argument.slot >= OUTPUTS) {
            // SAFETY: as above, and the caller vouches for this region of the outputs.
            unsafe { stage(output).transfer::<true>(self.isa, planes) };
        }
    }
}
