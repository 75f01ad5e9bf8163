//! From operators to steps: choosing kernels, and following each value through layouts and views.

mod concat;
mod growth;

use super::memo::{Attempt, Descs, Destination, Memo};
use super::placement::{Lifetime, place};
use super::{Binding, BufferId, Growth, Home, Place, Step};
use crate::constant::{Constant, is_as_wanted};
use oxidnn_ops::internal::Address;
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::ops::{CacheWrite, Convert};
use oxidnn_ops::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use smallvec::{SmallVec, smallvec};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

/// What an operator is applied to. One that is placed stands for one pending read.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Placed(&'a Place),
    Constant(&'a Constant),
    Known(&'a Arc<Tensor>),
}

impl<'a> Input<'a> {
    /// How it lies. What is converted only once can lie however the kernel likes, if there is a choice.
    fn desc(self) -> Cow<'a, MemoryDesc> {
        match self {
            Input::Placed(place) => Cow::Borrowed(&place.desc),
            Input::Constant(constant) => Cow::Borrowed(constant.offered()),
            Input::Known(tensor) => Cow::Owned(Constant::offer(tensor.desc())),
        }
    }
}

/// The node that steps are made for.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) layer: usize,
    pub(super) class: usize,
}

struct Buffer {
    lifetime: Lifetime,
    /// The reads that are still to come, through any view of it.
    pending_reads: usize,
    /// The class and the call of its first step, so that it can be prepared again.
    made_by: Option<(usize, Arc<Attempt>)>,
    /// It is the room of a session's state.
    is_state: bool,
}

/// Existing memory for a step's output.
#[derive(Clone, Copy)]
struct Target {
    buffer: BufferId,
    offset: usize,
    /// The input that lies there.
    replaces: Option<usize>,
}

type Places<'a> = [Cow<'a, Place>];

/// A binding that is being made.
pub(super) struct Lowering<'a> {
    device: &'a Device,
    pub(super) memo: &'a mut Memo,
    buffers: Vec<Buffer>,
    steps: Vec<Step>,
    /// The inputs that may still grow, each with the limit on its length.
    may_grow: BTreeMap<usize, usize>,
    growths: Vec<(BufferId, Growth)>,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(device: &'a Device, memo: &'a mut Memo, nodes: usize) -> Self {
        let (buffers, steps) = (Vec::with_capacity(nodes), Vec::with_capacity(nodes));
        Lowering { device, memo, buffers, steps, may_grow: BTreeMap::new(), growths: Vec::new() }
    }

    /// Finds the kernel for a call, with its outputs in new memory and in the layouts that it prefers.
    pub(super) fn prepare(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        inputs: &[Input<'_>],
    ) -> Arc<Attempt> {
        let descs: SmallVec<[_; 4]> = inputs.iter().map(|input| input.desc()).collect();
        let descs: Descs<'_> = descs.iter().map(|desc| &**desc).collect();
        self.memo.prepare(self.device, context.class, op, &descs, Destination::default())
    }

    /// Adds the steps for a call that [`Lowering::prepare`] has seen, and gives its outputs' places.
    pub(super) fn add(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        inputs: &[Input<'_>],
        attempt: Arc<Attempt>,
    ) -> Result<SmallVec<[Place; 1]>> {
        let prepared = attempt.prepared.clone()?;
        let mut places = SmallVec::<[_; 4]>::new();
        for (&input, wanted) in inputs.iter().zip(prepared.inputs()) {
            places.push(self.fetch(context, input, wanted)?);
        }
        if !self.may_grow.is_empty() {
            places.iter().skip(1).for_each(|place| self.forbid_growth(place));
            if let Some(grown) =
                self.append_in_place(context, &**op, &places, &prepared.outputs()[0])?
            {
                return Ok(smallvec![grown]);
            }
            places.first().into_iter().for_each(|place| self.forbid_growth(place));
        }
        Ok(if let (Some(skip), [input]) = (prepared.view_offset(), &places[..]) {
            self.consume(input);
            let desc = prepared.outputs()[0].clone();
            smallvec![Place { home: input.home.clone(), offset: input.offset + skip, desc }]
        } else if let Some(joined) = self.join_in_place(context, &**op, &places, &prepared)? {
            smallvec![joined]
        } else if let Some((target, moved)) =
            self.in_place(context, op, &attempt, &places, &prepared)
        {
            self.add_step(context, op, moved, &places, Some(target))
        } else {
            let first = self.buffers.len();
            let outputs = self.add_step(context, op, prepared, &places, None);
            self.buffers[first].made_by = Some((context.class, attempt));
            outputs
        })
    }

    /// Gives each output a tensor of its own to lie in, and places the other buffers in the arena.
    pub(super) fn finish<'o>(
        mut self,
        context: Context,
        outputs: impl Iterator<Item = Input<'o>>,
        is_last: bool,
    ) -> Result<Binding> {
        let outputs = outputs.map(|output| self.hand_over(context, output, is_last));
        let outputs: Vec<Place> = outputs.collect::<Result<_>>()?;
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
        Ok(Binding { steps: self.steps, addresses, arena_size, growths, results, outputs })
    }

    /// An output is copied only if it is a part of its buffer, or if the caller wants another layout.
    fn hand_over(&mut self, context: Context, output: Input<'_>, is_last: bool) -> Result<Place> {
        let place = match output {
            Input::Placed(place) => place,
            _ => return Ok(self.fetch(context, output, &output.desc().row_major())?.into_owned()),
        };
        let Home::Buffer(buffer) = place.home else { return Ok(place.clone()) };
        let is_whole = place.desc.size_in_bytes() == self.buffers[buffer].lifetime.bytes;
        match is_last {
            _ if self.buffers[buffer].is_state => Ok(place.clone()),
            _ if is_whole && (!is_last || place.desc.is_row_major()) => Ok(place.clone()),
            true => self.copy(context, place, &place.desc.row_major()),
            false => self.copy(context, place, &place.desc.compact()),
        }
    }

    /// Gives an input as `wanted`, with steps that convert it if need be.
    fn fetch<'p>(
        &mut self,
        context: Context,
        input: Input<'p>,
        wanted: &MemoryDesc,
    ) -> Result<Cow<'p, Place>> {
        let tensor = match input {
            Input::Placed(place) if place.desc == *wanted => return Ok(Cow::Borrowed(place)),
            Input::Placed(place) => return self.convert(context, place, wanted).map(Cow::Owned),
            Input::Constant(constant) => constant.as_wanted(self.device, wanted)?,
            Input::Known(tensor) if is_as_wanted(tensor, self.device, wanted) => tensor.clone(),
            Input::Known(tensor) => Arc::new(tensor.kept_as(self.device, wanted)?),
        };
        Ok(Cow::Owned(Place { home: Home::Constant(tensor), offset: 0, desc: wanted.clone() }))
    }

    fn convert(&mut self, context: Context, place: &Place, wanted: &MemoryDesc) -> Result<Place> {
        match place.desc.reshape(wanted.dims())? {
            Some(desc) if desc == *wanted => Ok(Place { desc, ..place.clone() }),
            Some(desc) => self.copy(context, &Place { desc, ..place.clone() }, wanted),
            None => {
                let plain = self.copy(context, place, &place.desc.row_major())?;
                self.convert(context, &plain, wanted)
            }
        }
    }

    fn copy(&mut self, context: Context, from: &Place, to: &MemoryDesc) -> Result<Place> {
        let copy = self.copy_to(context, from, to, None)?;
        self.expect_reads(&copy, 1);
        Ok(copy)
    }

    fn copy_to(
        &mut self,
        context: Context,
        from: &Place,
        to: &MemoryDesc,
        target: Option<Target>,
    ) -> Result<Place> {
        let op: Arc<dyn Operator> = Arc::new(Convert::new(to));
        let attempt = self.memo.prepare(
            self.device,
            context.class,
            &op,
            &[&from.desc],
            Destination::default(),
        );
        let prepared = attempt.prepared.clone()?;
        if prepared.inputs() != slice::from_ref(&from.desc) || prepared.view_offset().is_some() {
            let reason = format!("{prepared:?} does not copy {}", from.desc);
            return Err(Error::unsupported(op.name(), reason));
        }
        Ok(self.add_step(context, &op, prepared, &[Cow::Borrowed(from)], target).remove(0))
    }

    /// The same call, writing over an input that nothing reads afterwards, if it loses nothing by that.
    fn in_place(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        attempt: &Attempt,
        inputs: &Places<'_>,
        apart: &Prepared,
    ) -> Option<(Target, Arc<Prepared>)> {
        let (input, buffer) = op.in_place_inputs(inputs.len()).find_map(|index| {
            let Place { home: Home::Buffer(buffer), desc, .. } = &**inputs.get(index)? else {
                return None;
            };
            // A call that fails must leave a session's state as it was, but for the positions that it writes.
            let own = &self.buffers[*buffer];
            let fits = own.pending_reads == 1
                && (!own.is_state || op.downcast_ref::<CacheWrite>().is_some())
                && apart.outputs() == slice::from_ref(desc);
            fits.then_some((index, *buffer))
        })?;
        let Place { offset, desc, .. } = &*inputs[input];
        let mut given: Descs<'_> = attempt.inputs.iter().collect();
        given[input] = desc;
        let destination = Destination { layout: Some(desc), in_place: Some(input) };
        let moved = self.memo.prepare(self.device, context.class, op, &given, destination);
        let moved = moved.prepared.as_ref().ok().filter(|moved| is_as_good(moved, apart))?;
        Some((Target { buffer, offset: *offset, replaces: Some(input) }, moved.clone()))
    }

    /// Gives the places of the step's outputs.
    fn add_step(
        &mut self,
        context: Context,
        op: &Arc<dyn Operator>,
        prepared: Arc<Prepared>,
        inputs: &Places<'_>,
        target: Option<Target>,
    ) -> SmallVec<[Place; 1]> {
        let step = self.steps.len();
        for input in inputs {
            self.consume(input);
            if let Home::Buffer(buffer) = input.home {
                self.buffers[buffer].lifetime.last_step = step;
            }
        }
        let outputs: SmallVec<[_; 1]> = match target {
            Some(Target { buffer, offset, .. }) => smallvec![(buffer, offset)],
            None => prepared.outputs().iter().map(|desc| (self.add_buffer(desc), 0)).collect(),
        };
        let place = |(&(buffer, offset), desc): (_, &MemoryDesc)| Place {
            home: Home::Buffer(buffer),
            offset,
            desc: desc.clone(),
        };
        let places = outputs.iter().zip(prepared.outputs()).map(place).collect();
        self.steps.push(Step {
            layer: context.layer,
            op: op.clone(),
            prepared,
            inputs: inputs.iter().map(|input| (input.home.clone(), input.offset)).collect(),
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

    pub(super) fn expect_reads(&mut self, place: &Place, count: usize) {
        if let Home::Buffer(buffer) = place.home {
            self.buffers[buffer].pending_reads += count;
        }
    }

    /// Counts a pending read as done.
    pub(super) fn consume(&mut self, place: &Place) {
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
