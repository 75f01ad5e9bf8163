//! From operators to steps: choosing kernels, and following each value through layouts and views.

mod concat;
mod growth;

use super::memo::{Descs, Destination, Memo};
use super::placement::{Lifetime, place};
use super::{Binding, BufferId, Growth, Home, Owners, Place, PlaceRef, Step};
use crate::constant::{Constant, is_as_wanted};
use oxidnn_ops::internal::Address;
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::ops::{CacheWrite, Convert};
use oxidnn_ops::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

/// What an operator is applied to. One that is placed stands for one pending read.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Placed(PlaceRef<'a>),
    Constant(&'a Constant),
    Known(&'a Arc<Tensor>),
}

/// The node that steps are made for.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) layer: usize,
    pub(super) class: usize,
}

/// An operator, with the kernel that writes its outputs to new memory, in the layouts that it prefers.
pub(super) struct Candidate<'a> {
    context: Context,
    op: &'a Arc<dyn Operator>,
    /// The inputs as the kernel was told of them.
    given: Descs<'a>,
    prepared: &'a Arc<Prepared>,
}

struct Buffer<'a> {
    lifetime: Lifetime,
    /// The reads that are still to come, through any view of it.
    pending_reads: usize,
    /// That of its first step, so that it can be prepared again.
    made_by: Option<Candidate<'a>>,
    /// It is the room of a session's state.
    is_state: bool,
}

/// Existing memory for a step's only output.
#[derive(Clone, Copy)]
struct Target {
    buffer: BufferId,
    offset: usize,
    /// The input that lies there.
    replaces: Option<usize>,
}

/// Where the outputs of one operator lie.
type Outputs<'a> = SmallVec<[PlaceRef<'a>; 1]>;

/// A binding that is being made.
pub(super) struct Lowering<'a> {
    device: &'a Device,
    pub(super) memo: &'a mut Memo,
    pub(super) owners: &'a Owners,
    buffers: Vec<Buffer<'a>>,
    steps: Vec<Step>,
    sources: Vec<(Home, usize)>,
    constants: Vec<Arc<Tensor>>,
    /// The inputs that may still grow, each with the limit on its length.
    may_grow: BTreeMap<usize, usize>,
    growths: Vec<(BufferId, Growth)>,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        device: &'a Device,
        memo: &'a mut Memo,
        owners: &'a Owners,
        nodes: usize,
    ) -> Self {
        Lowering {
            device,
            memo,
            owners,
            buffers: Vec::with_capacity(nodes),
            steps: Vec::with_capacity(nodes),
            sources: Vec::with_capacity(3 * nodes),
            constants: Vec::with_capacity(2 * nodes),
            may_grow: BTreeMap::new(),
            growths: Vec::new(),
        }
    }

    /// How an input lies. What is converted only once can lie however the kernel likes, if there is a choice.
    fn offer(&self, input: Input<'a>) -> &'a MemoryDesc {
        match input {
            Input::Placed(place) => place.desc,
            Input::Constant(constant) => constant.offered(),
            Input::Known(tensor) => self.hold(Constant::offer(tensor.desc())),
        }
    }

    pub(super) fn hold(&self, desc: MemoryDesc) -> &'a MemoryDesc {
        self.owners.descs.alloc(desc)
    }

    fn prepare(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        inputs: &[&MemoryDesc],
        destination: Destination<'_>,
    ) -> Result<&'a Arc<Prepared>> {
        let prepared = self.memo.prepare(self.device, context.class, op, inputs, destination)?;
        Ok(self.owners.kernels.alloc(prepared))
    }

    /// Finds the kernel for a call.
    pub(super) fn choose(
        &mut self,
        context: Context,
        op: &'a Arc<dyn Operator>,
        inputs: &[Input<'a>],
    ) -> Result<Candidate<'a>> {
        let mut given = Descs::new();
        inputs.iter().for_each(|&input| given.push(self.offer(input)));
        let prepared = self.prepare(context, op, &given, Destination::default())?;
        Ok(Candidate { context, op, given, prepared })
    }

    /// Adds the steps for a call, and gives its outputs' places.
    pub(super) fn add(
        &mut self,
        candidate: Candidate<'a>,
        inputs: &[Input<'a>],
    ) -> Result<Outputs<'a>> {
        let Candidate { context, op, prepared, .. } = candidate;
        let mut places = SmallVec::<[_; 8]>::new();
        for (&input, wanted) in inputs.iter().zip(prepared.inputs()) {
            places.push(self.fetch(context, input, wanted)?);
        }
        if !self.may_grow.is_empty() {
            places.iter().skip(1).for_each(|&place| self.forbid_growth(place));
            if let Some(grown) = self.append_in_place(&candidate, &places)? {
                return Ok(smallvec![grown]);
            }
            places.first().into_iter().for_each(|&place| self.forbid_growth(place));
        }
        Ok(if let (Some(skip), &[input]) = (prepared.view_offset(), &places[..]) {
            self.consume(input);
            smallvec![Place { offset: input.offset + skip, desc: &prepared.outputs()[0], ..input }]
        } else if let Some(joined) = self.join_in_place(&candidate, &places)? {
            smallvec![joined]
        } else if let Some((target, moved)) = self.in_place(&candidate, &places) {
            self.add_step(context, op, moved, &places, Some(target))
        } else {
            let first = self.buffers.len();
            let outputs = self.add_step(context, op, prepared, &places, None);
            self.buffers[first].made_by = Some(candidate);
            outputs
        })
    }

    /// Gives each output a tensor of its own to lie in, and places the other buffers in the arena.
    pub(super) fn finish(
        mut self,
        context: Context,
        outputs: impl Iterator<Item = Input<'a>>,
        is_last: bool,
    ) -> Result<Binding> {
        let outputs = outputs.map(|output| self.hand_over(context, output, is_last));
        let own =
            |Place { home, offset, desc }: PlaceRef<'_>| Place { home, offset, desc: desc.clone() };
        let outputs: Vec<_> = outputs.map(|output| output.map(own)).collect::<Result<_>>()?;
        let (mut results, mut homes) = (Vec::new(), vec![None; self.buffers.len()]);
        for (index, &(buffer, _)) in self.growths.iter().enumerate() {
            (homes[buffer], self.buffers[buffer].lifetime.bytes) =
                (Some(Address::in_result(index)), 0);
        }
        for output in &outputs {
            if let Home::Buffer(buffer) = output.home
                && homes[buffer].is_none()
            {
                homes[buffer] = Some(Address::in_result(self.growths.len() + results.len()));
                results.push(output.desc.clone());
                self.buffers[buffer].lifetime.bytes = 0;
            }
        }
        let lifetimes: Vec<Lifetime> = self.buffers.iter().map(|buffer| buffer.lifetime).collect();
        let (offsets, arena_size) = place(&lifetimes)?;
        let growths = Vec::from_iter(self.growths.into_iter().map(|own| own.1));
        let sizes = results
            .iter()
            .chain(growths.iter().map(|own| &own.room))
            .map(MemoryDesc::size_in_bytes);
        let (bytes, limit) =
            (sizes.fold(arena_size, usize::saturating_add), self.device.size_limit());
        if bytes > limit {
            let reason =
                format!("its results take {bytes} bytes, above the device's limit of {limit}");
            return Err(Error::invalid("model", reason));
        }
        let address = |(home, offset): (Option<_>, _)| home.unwrap_or(Address::in_arena(offset));
        let addresses = homes.into_iter().zip(offsets).map(address).collect();
        let Lowering { steps, sources, constants, .. } = self;
        Ok(Binding { steps, sources, constants, addresses, arena_size, growths, results, outputs })
    }

    /// An output is copied only if it is a part of its buffer, or if the caller wants another layout.
    fn hand_over(
        &mut self,
        context: Context,
        output: Input<'a>,
        is_last: bool,
    ) -> Result<PlaceRef<'a>> {
        let Input::Placed(place) = output else {
            return self.fetch(context, output, self.hold(self.offer(output).row_major()));
        };
        let Home::Buffer(buffer) = place.home else { return Ok(place) };
        let is_whole = place.desc.size_in_bytes() == self.buffers[buffer].lifetime.bytes;
        match is_last {
            _ if self.buffers[buffer].is_state => Ok(place),
            _ if is_whole && (!is_last || place.desc.is_row_major()) => Ok(place),
            true => self.copy(context, place, &place.desc.row_major()),
            false => self.copy(context, place, &place.desc.compact()),
        }
    }

    /// Gives an input as `wanted`, with steps that convert it if need be.
    fn fetch(
        &mut self,
        context: Context,
        input: Input<'a>,
        wanted: &'a MemoryDesc,
    ) -> Result<PlaceRef<'a>> {
        let tensor = match input {
            Input::Placed(place) if place.desc == wanted => return Ok(place),
            Input::Placed(place) => return self.convert(context, place, wanted),
            Input::Constant(constant) => constant.as_wanted(self.device, wanted)?,
            Input::Known(tensor) if is_as_wanted(tensor, self.device, wanted) => tensor.clone(),
            Input::Known(tensor) => Arc::new(tensor.kept_as(self.device, wanted)?),
        };
        self.constants.push(tensor);
        Ok(Place { home: Home::Constant(self.constants.len() - 1), offset: 0, desc: wanted })
    }

    fn convert(
        &mut self,
        context: Context,
        place: PlaceRef<'a>,
        wanted: &'a MemoryDesc,
    ) -> Result<PlaceRef<'a>> {
        match place.desc.reshape(wanted.dims())? {
            Some(desc) if desc == *wanted => Ok(Place { desc: wanted, ..place }),
            Some(desc) => self.copy(context, Place { desc: self.hold(desc), ..place }, wanted),
            None => {
                let plain = self.copy(context, place, &place.desc.row_major())?;
                self.convert(context, plain, wanted)
            }
        }
    }

    fn copy(
        &mut self,
        context: Context,
        from: PlaceRef<'a>,
        to: &MemoryDesc,
    ) -> Result<PlaceRef<'a>> {
        let copy = self.copy_to(context, from, to, None)?;
        self.expect_reads(copy, 1);
        Ok(copy)
    }

    fn copy_to(
        &mut self,
        context: Context,
        from: PlaceRef<'a>,
        to: &MemoryDesc,
        target: Option<Target>,
    ) -> Result<PlaceRef<'a>> {
        let op: Arc<dyn Operator> = Arc::new(Convert::new(to));
        let prepared = self.prepare(context, &op, &[from.desc], Destination::default())?;
        if prepared.inputs() != slice::from_ref(from.desc) || prepared.view_offset().is_some() {
            let reason = format!("{prepared:?} does not copy {}", from.desc);
            return Err(Error::unsupported(op.name(), reason));
        }
        Ok(self.add_step(context, &op, prepared, &[from], target)[0])
    }

    /// The same call, writing over an input that nothing reads afterwards, if it loses nothing by that.
    fn in_place(
        &mut self,
        apart: &Candidate<'a>,
        inputs: &[PlaceRef<'a>],
    ) -> Option<(Target, &'a Arc<Prepared>)> {
        let (input, buffer) = apart.op.in_place_inputs(inputs.len()).find_map(|index| {
            let &Place { home: Home::Buffer(buffer), desc, .. } = inputs.get(index)? else {
                return None;
            };
            // A call that fails must leave a session's state as it was, but for the positions that it writes.
            let own = &self.buffers[buffer];
            let fits = own.pending_reads == 1
                && (!own.is_state || apart.op.downcast_ref::<CacheWrite>().is_some())
                && apart.prepared.outputs() == slice::from_ref(desc);
            fits.then_some((index, buffer))
        })?;
        let (Place { offset, desc, .. }, mut given) = (inputs[input], apart.given.clone());
        given[input] = desc;
        let destination = Destination { layout: Some(desc), in_place: Some(input) };
        let moved = self.prepare(apart.context, apart.op, &given, destination).ok()?;
        is_as_good(moved, apart.prepared)
            .then_some((Target { buffer, offset, replaces: Some(input) }, moved))
    }

    /// Gives the places of the step's outputs.
    fn add_step(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        prepared: &'a Arc<Prepared>,
        inputs: &[PlaceRef<'a>],
        target: Option<Target>,
    ) -> Outputs<'a> {
        let (step, first_source) = (self.steps.len(), self.sources.len());
        for &input in inputs {
            self.consume(input);
            self.sources.push((input.home, input.offset));
            if let Home::Buffer(buffer) = input.home {
                self.buffers[buffer].lifetime.last_step = step;
            }
        }
        let (mut outputs, mut places) = (SmallVec::new(), Outputs::new());
        for desc in prepared.outputs() {
            let (buffer, offset) = match target {
                Some(Target { buffer, offset, .. }) => (buffer, offset),
                None => (self.add_buffer(desc), 0),
            };
            outputs.push((buffer, offset));
            places.push(Place { home: Home::Buffer(buffer), offset, desc });
        }
        self.steps.push(Step {
            layer: context.layer,
            op: op.clone(),
            prepared: prepared.clone(),
            inputs: first_source..self.sources.len(),
            in_place: target.and_then(|target| target.replaces),
            outputs,
        });
        places
    }

    fn add_buffer(&mut self, desc: &MemoryDesc) -> BufferId {
        let step = self.steps.len();
        let lifetime = Lifetime { bytes: desc.size_in_bytes(), first_step: step, last_step: step };
        self.buffers.push(Buffer { lifetime, pending_reads: 0, made_by: None, is_state: false });
        self.buffers.len() - 1
    }

    pub(super) fn expect_reads(&mut self, place: PlaceRef<'_>, count: usize) {
        if let Home::Buffer(buffer) = place.home {
            self.buffers[buffer].pending_reads += count;
        }
    }

    /// Counts a pending read as done.
    pub(super) fn consume(&mut self, place: PlaceRef<'_>) {
        if let Home::Buffer(buffer) = place.home {
            self.buffers[buffer].pending_reads -= 1;
        }
    }
}

/// More scratch means that the kernel cannot write there, and that its plan would make a copy.
fn is_as_good(moved: &Prepared, apart: &Prepared) -> bool {
    moved.implementation() == apart.implementation()
        && moved.inputs() == apart.inputs()
        && moved.scratch_size() <= apart.scratch_size()
}
