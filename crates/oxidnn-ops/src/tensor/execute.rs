//! Running an operator on tensors, now.

use crate::kernel::{Buffer, BufferMut, DeviceBuffer, Prepared, Request};
use crate::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use oxidnn_primitives::ensure;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::Arc;

/// What [`compute`](super::compute) does with one output.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// Nothing, and the work for it is skipped where it can be.
    Null,
    /// Returns it as a new tensor, in the layout that the kernel prefers.
    Write,
    /// The tensor is the input with this index, which is left out of the inputs, and becomes the
    /// output. Its storage is reused unless another tensor shares it or the kernel wants another layout.
    InPlace(usize, &'a mut Tensor),
    /// Adds it to the tensor, which keeps its layout.
    Add(&'a mut Tensor),
    /// Writes it to the caller's own memory, which the descriptor describes. No input may have a history.
    Into(&'a MemoryDesc, &'a mut [u8]),
}

impl Output<'_> {
    /// The existing tensor that it changes.
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match self {
            Output::InPlace(_, tensor) | Output::Add(tensor) => Some(tensor),
            Output::Null | Output::Write | Output::Into(..) => None,
        }
    }
}

/// [`compute`](super::compute) on the inputs' values alone.
pub(crate) fn execute(
    op: &dyn Operator,
    inputs: &[&Tensor],
    outputs: &mut [Output<'_>],
) -> Result<Vec<Tensor>> {
    let replaced = |index| {
        outputs
            .iter()
            .position(|output| matches!(output, Output::InPlace(input, _) if *input == index))
    };
    let count = inputs.len()
        + outputs.iter().filter(|output| matches!(output, Output::InPlace(..))).count();
    let mut others = inputs.iter();
    let slots: Option<SmallVec<[Slot<'_>; 8]>> = (0..count)
        .map(|index| {
            replaced(index)
                .map(Slot::Output)
                .or_else(|| others.next().map(|&tensor| Slot::Given(tensor)))
        })
        .collect();
    let slots = slots.ok_or_else(|| {
        Error::invalid(
            op.name(),
            format!("each output in place should name a different one of the {count} inputs"),
        )
    })?;
    ensure!(count > 0, op.name(), "it has no input");

    let device = slots[0].tensor(outputs).device().clone();
    let tensors = slots
        .iter()
        .map(|slot| slot.tensor(outputs))
        .chain(outputs.iter().filter_map(Output::tensor));
    tensors.skip(1).try_for_each(|tensor| tensor.ensure_on(op.name(), &device))?;
    let (prepared, in_place) = prepare(&device, op, &slots, outputs)?;
    let wanted = slots.iter().zip(prepared.inputs());
    let converted = wanted.map(|(slot, desc)| match slot {
        Slot::Given(tensor) => tensor.converted(&device, desc).map(Some),
        Slot::Output(_) if in_place => Ok(None),
        Slot::Output(_) => slot
            .tensor(outputs)
            .converted(&device, desc)
            .map(|tensor| Some(Cow::Owned(tensor.into_owned()))),
    });
    let converted: SmallVec<[_; 8]> = converted.collect::<Result<_>>()?;
    let results = run(&device, &prepared, &converted, outputs, in_place)?;

    let mut written = Vec::new();
    for (index, result) in results.into_iter().enumerate() {
        match (outputs.get_mut(index), result) {
            (Some(Output::InPlace(_, tensor)), Some(result)) => **tensor = result,
            (_, result) => written.extend(result),
        }
    }
    Ok(written)
}

/// Where an input comes from.
enum Slot<'a> {
    Given(&'a Tensor),
    Output(usize),
}

impl Slot<'_> {
    fn tensor<'t>(&'t self, outputs: &'t [Output<'_>]) -> &'t Tensor {
        match *self {
            Slot::Given(tensor) => tensor,
            Slot::Output(index) => match &outputs[index] {
                Output::InPlace(_, tensor) => tensor,
                _ => unreachable!("a slot names only outputs that are in place"),
            },
        }
    }
}

/// Prepares the call, and says whether its outputs in place really reuse their storage.
fn prepare(
    device: &Device,
    op: &dyn Operator,
    slots: &[Slot<'_>],
    outputs: &mut [Output<'_>],
) -> Result<(Arc<Prepared>, bool)> {
    let inputs: Vec<MemoryDesc> =
        slots.iter().map(|slot| slot.tensor(outputs).desc().clone()).collect();
    let (mut requests, mut layouts, mut reusable) = (Vec::new(), Vec::new(), None);
    for output in outputs {
        let (request, layout) = match output {
            Output::Null => (Request::Null, None),
            Output::Write => (Request::Write, None),
            Output::Into(desc, _) => {
                ensure!(!desc.is_any(), op.name(), "{desc} does not say where the elements lie");
                ensure!(
                    device.is_host(),
                    op.name(),
                    "it runs on {}, but its result is to lie on the cpu",
                    device.name()
                );
                (Request::Write, Some((*desc).clone()))
            }
            Output::Add(tensor) => (Request::Add, Some(tensor.make_exclusive()?.clone())),
            Output::InPlace(input, tensor) => {
                reusable = Some(reusable.unwrap_or(true) && tensor.is_exclusive());
                (Request::InPlace(*input), Some(tensor.desc().clone()))
            }
        };
        requests.push(request);
        layouts.push(layout);
    }
    if reusable == Some(true)
        && let Ok(prepared) = device.prepare(op, &inputs, &requests, &layouts)
        && requests.iter().all(|request| !matches!(*request, Request::InPlace(input) if prepared.inputs()[input] != inputs[input]))
    {
        return Ok((prepared, true));
    }
    for (request, layout) in requests.iter_mut().zip(&mut layouts) {
        if let Request::InPlace(_) = request {
            (*request, *layout) = (Request::Write, layout.as_ref().map(MemoryDesc::any));
        }
    }
    Ok((device.prepare(op, &inputs, &requests, &layouts)?, false))
}

/// Runs the call, and gives a tensor for each output that needed a new one.
fn run(
    device: &Device,
    prepared: &Prepared,
    inputs: &[Option<Cow<'_, Tensor>>],
    outputs: &mut [Output<'_>],
    in_place: bool,
) -> Result<Vec<Option<Tensor>>> {
    if let (Some(offset), [Some(input)]) = (prepared.view_offset(), inputs) {
        return Ok(vec![Some(input.view(&prepared.outputs()[0], offset)?)]);
    }
    let allocate = |(index, desc)| match outputs.get(index) {
        Some(Output::Null | Output::Add(_) | Output::Into(..)) => Ok(None),
        Some(Output::InPlace(..)) if in_place => Ok(None),
        _ => Tensor::for_result(device, desc).map(Some),
    };
    let mut results: Vec<Option<Tensor>> =
        prepared.outputs().iter().enumerate().map(allocate).collect::<Result<_>>()?;

    if !device.is_host() {
        let read = inputs.iter().map(|own| {
            own.as_ref().map_or(Ok(DeviceBuffer::default()), |own| own.device_buffer(0))
        });
        let mut requested = outputs.iter_mut();
        let written = results.iter_mut().map(|result| match (result, requested.next()) {
            (Some(tensor), _) => tensor.device_buffer(0),
            (None, Some(Output::InPlace(_, tensor) | Output::Add(tensor))) => {
                tensor.device_buffer_mut(0)
            }
            (None, _) => Ok(DeviceBuffer::default()),
        });
        prepared.run_on_accelerator(
            device,
            &read.collect::<Result<Vec<_>>>()?,
            &written.collect::<Result<Vec<_>>>()?,
        )?;
        return Ok(results);
    }
    let input_buffers = inputs
        .iter()
        .map(|input| input.as_ref().map_or(Ok(Buffer::IN_PLACE), |tensor| tensor.buffer_from(0)));
    let input_buffers: SmallVec<[_; 8]> = input_buffers.collect::<Result<_>>()?;
    let mut requested = outputs.iter_mut();
    let output_buffers = results.iter_mut().zip(prepared.outputs()).map(|(result, desc)| {
        match (result, requested.next()) {
            (Some(tensor), _) => tensor.buffer_mut(),
            (None, Some(Output::InPlace(_, tensor) | Output::Add(tensor))) => tensor.buffer_mut(),
            (None, Some(Output::Into(_, bytes))) => BufferMut::from_bytes(desc.data_type(), bytes),
            (None, _) => BufferMut::from_bytes(desc.data_type(), &mut []),
        }
    });
    prepared.run(
        device,
        &input_buffers,
        &mut output_buffers.collect::<Result<SmallVec<[_; 4]>>>()?,
    )?;
    Ok(results)
}
