//! A graph with its kernels prepared and its memory planned.

mod lower;
mod packed;
mod placement;
#[cfg(test)]
mod tests;

pub(crate) use packed::{PackedConstants, Weights};

use crate::graph::Graph;
use crate::{Error, Result};
use lower::Lowering;
use oxidnn_ops::internal::{Arena, Source};
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::{Device, MemoryDesc, Operator, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The number of a stretch of the arena. A result and its views share one, and so does any result
/// that replaces it in place.
type BufferId = usize;

#[derive(Clone, Debug)]
enum Home {
    Input(usize),
    Constant(Arc<Tensor>),
    Buffer(BufferId),
}

/// Where a tensor lies while a program runs.
#[derive(Clone, Debug)]
struct Place {
    home: Home,
    /// In bytes, from the beginning of its home.
    offset: usize,
    desc: MemoryDesc,
}

/// One run of a kernel.
pub(crate) struct Step {
    pub(crate) layer: Arc<str>,
    pub(crate) op: Arc<dyn Operator>,
    pub(crate) prepared: Arc<Prepared>,
    inputs: Vec<Place>,
    /// The input that the first output replaces.
    in_place: Option<usize>,
    /// A buffer, and the offset within it.
    outputs: Vec<(BufferId, usize)>,
}

/// It never changes, so many threads can run it at once, each in an arena of its own.
pub(crate) struct Program {
    steps: Vec<Step>,
    outputs: Vec<(BufferId, usize, MemoryDesc)>,
    /// Where in the arena each buffer begins.
    offsets: Vec<usize>,
    arena_size: usize,
}

impl Program {
    /// The program for inputs that lie as `inputs` describes.
    pub(crate) fn new(
        device: &Device,
        mut graph: Graph,
        inputs: &[MemoryDesc],
        constants: &mut PackedConstants,
    ) -> Result<Program> {
        constants.forget_unused();
        // Each node goes when it is done, and with it the original of any weights that it packed.
        let nodes = graph.take_nodes();
        let mut lowering = Lowering::new(device, &graph, inputs, constants);
        for node in nodes {
            lowering.add_node(&node).map_err(Error::in_layer(&node.layer))?;
        }
        Ok(lowering.finish()?)
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) fn arena_size(&self) -> usize {
        self.arena_size
    }

    /// Gives the outputs, and appends the time of each step to `times`.
    pub(crate) fn run(
        &self,
        arena: &mut Arena,
        inputs: &[&Tensor],
        mut times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Tensor>> {
        for step in &self.steps {
            let start = times.is_some().then(Instant::now);
            self.run_step(step, arena, inputs).map_err(Error::in_layer(&step.layer))?;
            if let (Some(times), Some(start)) = (&mut times, start) {
                times.push(start.elapsed());
            }
        }
        let outputs = self.outputs.iter();
        outputs
            .map(|(buffer, offset, desc)| Ok(arena.read(self.offsets[*buffer] + offset, desc)?))
            .collect()
    }

    fn run_step(
        &self,
        step: &Step,
        arena: &mut Arena,
        inputs: &[&Tensor],
    ) -> oxidnn_ops::Result<()> {
        let sources = step.inputs.iter().enumerate().map(|(index, place)| match &place.home {
            _ if step.in_place == Some(index) => Source::InPlace,
            Home::Input(input) => Source::Tensor(inputs[*input], place.offset),
            Home::Constant(tensor) => Source::Tensor(tensor, place.offset),
            Home::Buffer(buffer) => Source::Arena(self.offsets[*buffer] + place.offset),
        });
        let outputs = step.outputs.iter().map(|&(buffer, offset)| self.offsets[buffer] + offset);
        let (sources, outputs): (SmallVec<[_; 8]>, SmallVec<[_; 4]>) =
            (sources.collect(), outputs.collect());
        arena.run(&step.prepared, &sources, &outputs)
    }
}
