//! A graph bound to one set of sizes: its kernels are prepared, and its results have their places.

mod binder;
mod cache;
mod lower;
mod memo;
mod owners;
mod placement;
#[cfg(test)]
mod tests;

pub(crate) use binder::Binder;
pub(crate) use cache::{BindingCache, BindingKey, InputKey};
pub(crate) use memo::Memo;
pub(crate) use owners::Owners;

use crate::{Error, Result};
use oxidnn_ops::internal::{Address, Arena, FrameInput};
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::{Device, MemoryDesc, Operator, Tensor};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The number of a stretch of memory. A result and its views share one, and so does any result
/// that replaces it in place.
type BufferId = usize;

/// The memory that holds a tensor.
#[derive(Clone, Copy, Debug)]
enum Home {
    Input(usize),
    /// An index into [`Binding::constants`].
    Constant(usize),
    Buffer(BufferId),
}

/// Where a tensor lies while a binding runs.
#[derive(Clone, Copy, Debug)]
struct Place<Desc> {
    home: Home,
    /// In bytes, from the beginning of its home.
    offset: usize,
    desc: Desc,
}

/// A place in a binding that is being made. [`Owners`] has its descriptor.
type PlaceRef<'a> = Place<&'a MemoryDesc>;

/// One run of a kernel.
pub(crate) struct Step {
    /// An index into [`Graph::layers`](crate::graph::Graph::layers).
    pub(crate) layer: usize,
    pub(crate) op: Arc<dyn Operator>,
    pub(crate) prepared: Arc<Prepared>,
    /// Its part of [`Binding::sources`].
    inputs: Range<usize>,
    /// The input that the first output replaces.
    in_place: Option<usize>,
    outputs: SmallVec<[(BufferId, usize); 1]>,
}

/// An input that the steps append to where it lies.
pub(crate) struct Growth {
    pub(crate) input: usize,
    pub(crate) axis: usize,
    /// How it must lie, with the positions that are still to come.
    pub(crate) room: MemoryDesc,
}

/// It never changes, so many threads can run it at once, each in an arena of its own.
#[cfg_attr(test, derive(Default))]
pub(crate) struct Binding {
    steps: Vec<Step>,
    /// The inputs of all steps, each with the offset within its home.
    sources: Vec<(Home, usize)>,
    constants: Vec<Arc<Tensor>>,
    /// Where each buffer begins: in the arena, or in one of `growths` or `results`.
    addresses: Vec<Address>,
    arena_size: usize,
    growths: Vec<Growth>,
    /// The tensors that each call allocates, and that steps write, because outputs lie in them.
    results: Vec<MemoryDesc>,
    outputs: Vec<Place<MemoryDesc>>,
}

impl Binding {
    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) fn arena_size(&self) -> usize {
        self.arena_size
    }

    pub(crate) fn growths(&self) -> &[Growth] {
        &self.growths
    }

    /// Gives the outputs, and appends the time of each step to `times`. `results` begins with the rooms of
    /// the [`Binding::growths`], whose places among the inputs are not read. `go_on` is asked before each step.
    pub(crate) fn run(
        &self,
        device: &Device,
        layers: &[Arc<str>],
        arena: &mut Arena,
        (inputs, results): (&[&Tensor], &mut Vec<Tensor>),
        mut times: Option<&mut Vec<Duration>>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        for desc in &self.results {
            results.push(Arena::result(device, desc)?);
        }
        let mut frame = arena.frame(device, results)?;
        for step in &self.steps {
            go_on()?;
            let start = times.is_some().then(Instant::now);
            let sources = self.sources[step.inputs.clone()].iter().enumerate();
            let sources = sources.map(|(index, &(home, offset))| match home {
                _ if step.in_place == Some(index) => FrameInput::InPlace,
                Home::Input(input) => FrameInput::Tensor(inputs[input], offset),
                Home::Constant(constant) => FrameInput::Tensor(&self.constants[constant], offset),
                Home::Buffer(buffer) => FrameInput::Frame(self.addresses[buffer].after(offset)),
            });
            let outputs =
                step.outputs.iter().map(|&(buffer, offset)| self.addresses[buffer].after(offset));
            let (sources, outputs): (SmallVec<[_; 8]>, SmallVec<[_; 4]>) =
                (sources.collect(), outputs.collect());
            frame
                .run(&step.prepared, &sources, &outputs)
                .map_err(Error::in_layer(&layers[step.layer]))?;
            if let (Some(times), Some(start)) = (&mut times, start) {
                device.wait()?;
                times.push(start.elapsed());
            }
        }
        drop(frame);
        let output = |Place { home, offset, desc }: &Place<MemoryDesc>| {
            let whole = match home {
                Home::Input(input) => inputs[*input],
                Home::Constant(constant) => &self.constants[*constant],
                Home::Buffer(buffer) => {
                    &results[self.addresses[*buffer].result().expect("an output lies in a result")]
                }
            };
            Ok(whole.view(desc, *offset)?.to(device)?)
        };
        self.outputs.iter().map(output).collect()
    }
}
