//! Memory in which the caller places tensors: one block for those that come and go, and tensors of
//! their own for those that are handed on.

use crate::device::Allocation;
use crate::kernel::{Buffer, BufferMut, DeviceBuffer, Prepared};
use crate::{Device, Error, MemoryDesc, Result, Tensor};
use oxidnn_primitives::ensure;
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

const NAME: &str = "arena";

/// One block of a device's memory, for the intermediate results of a sequence of prepared calls.
#[derive(Default)]
pub struct Arena(Allocation);

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena({} bytes)", self.size())
    }
}

/// The memory of one such sequence: an arena, and the tensors that receive its results.
#[derive(Debug)]
pub struct Frame<'a> {
    device: &'a Device,
    /// The arena is the first.
    regions: Vec<&'a mut [u8]>,
    /// In their place on an accelerator.
    device_regions: Vec<DeviceBuffer<'a>>,
}

/// A byte of a [`Frame`].
#[derive(Clone, Copy, Debug)]
pub struct Address {
    region: usize,
    offset: usize,
}

impl Address {
    /// This byte of the arena.
    pub fn in_arena(offset: usize) -> Address {
        Address { region: 0, offset }
    }

    /// The first byte of the result with this index.
    pub fn in_result(index: usize) -> Address {
        Address { region: index + 1, offset: 0 }
    }

    /// The index of the result that holds it, unless the arena does.
    pub fn result(self) -> Option<usize> {
        self.region.checked_sub(1)
    }

    /// This many bytes further on.
    pub fn after(self, bytes: usize) -> Address {
        Address { offset: self.offset + bytes, ..self }
    }
}

/// Where an input of a call in a [`Frame`] lies.
#[derive(Clone, Copy, Debug)]
pub enum FrameInput<'a> {
    /// In a tensor's buffer, from this byte on.
    Tensor(&'a Tensor, usize),
    /// In the frame.
    Frame(Address),
    /// In the output that replaces it.
    InPlace,
}

impl Arena {
    /// Offsets that are multiples of this are the fastest.
    pub const ALIGNMENT: usize = 64;

    /// Allocates `bytes` on the device.
    pub fn new(device: &Device, bytes: usize) -> Result<Arena> {
        let limit = device.size_limit();
        ensure!(bytes <= limit, NAME, "{bytes} bytes are above the device's limit of {limit}");
        device.recycler().allocate(bytes).map(Arena)
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// A tensor to receive a result.
    ///
    /// On the host, its memory is not kept for reuse. Buffers that waited for results of changing sizes would
    /// split the heap, and raise the peak by more than their own size.
    pub fn result(device: &Device, desc: &MemoryDesc) -> Result<Tensor> {
        if device.is_host() {
            Tensor::zeroed(device, desc)
        } else {
            Tensor::for_result(device, desc)
        }
    }

    /// The frame of this arena and of tensors from [`Arena::result`].
    pub fn frame<'a>(
        &'a mut self,
        device: &'a Device,
        results: &'a mut [Tensor],
    ) -> Result<Frame<'a>> {
        if !device.is_host() {
            let results = results.iter_mut().map(|result| result.device_buffer_mut(0));
            let device_regions =
                [Ok(self.0.device_buffer())].into_iter().chain(results).collect::<Result<_>>()?;
            return Ok(Frame { device, regions: Vec::new(), device_regions });
        }
        let Allocation::Host(bytes) = &mut self.0 else {
            return Err(Error::invalid(NAME, "it is another device's"));
        };
        let results = results.iter_mut().map(|result| Ok(result.buffer_mut()?.into_bytes()));
        let regions = [Ok(&mut bytes[..])].into_iter().chain(results).collect::<Result<_>>()?;
        Ok(Frame { device, regions, device_regions: Vec::new() })
    }
}

impl Frame<'_> {
    /// Runs a call whose outputs begin at these addresses. They may overlap no input and no other
    /// output. The arguments must lie as the call wants them.
    pub fn run(
        &mut self,
        call: &Prepared,
        inputs: &[FrameInput<'_>],
        outputs: &[Address],
    ) -> Result<()> {
        let counts = [inputs.len(), outputs.len()];
        ensure!(
            counts == [call.inputs().len(), call.outputs().len()],
            NAME,
            "{counts:?} inputs and outputs do not fit {call:?}"
        );
        if !self.device.is_host() {
            return self.run_on_accelerator(call, inputs, outputs);
        }
        let read = inputs.iter().filter_map(|source| match source {
            FrameInput::Frame(address) => Some(address),
            _ => None,
        });
        let mut used: SmallVec<[usize; 8]> = read.chain(outputs).map(|own| own.region).collect();
        used.sort_unstable();
        used.dedup();
        let (mut regions, mut next) = (self.regions.iter_mut(), 0);
        let mut free: SmallVec<[(Address, &mut [u8]); 6]> = SmallVec::new();
        for region in used {
            let bytes = regions.nth(region - next);
            free.extend(bytes.map(|bytes| (Address { region, offset: 0 }, &mut **bytes)));
            next = region + 1;
        }

        let mut written: SmallVec<[BufferMut<'_>; 4]> = SmallVec::new();
        for (&address, desc) in outputs.iter().zip(call.outputs()) {
            let (part, range) = locate(&free, address, desc)?;
            let (start, bytes) = free.swap_remove(part);
            let (before, rest) = bytes.split_at_mut(range.start);
            let (output, after) = rest.split_at_mut(range.len());
            free.extend([(start, before), (start.after(range.end), after)]);
            written.push(BufferMut::from_bytes(desc.data_type(), output)?);
        }
        let mut buffers: SmallVec<[Buffer<'_>; 8]> = SmallVec::new();
        for (source, desc) in inputs.iter().zip(call.inputs()) {
            buffers.push(match *source {
                FrameInput::Tensor(tensor, offset) => tensor.buffer_from(offset)?,
                FrameInput::Frame(address) => {
                    let (part, range) = locate(&free, address, desc)?;
                    Buffer::from_bytes(desc.data_type(), &free[part].1[range])?
                }
                FrameInput::InPlace => Buffer::IN_PLACE,
            });
        }
        call.run(self.device, &buffers, &mut written)
    }

    fn run_on_accelerator(
        &self,
        call: &Prepared,
        inputs: &[FrameInput<'_>],
        outputs: &[Address],
    ) -> Result<()> {
        let placed = |(address, desc): (&Address, &MemoryDesc)| {
            self.device_regions[address.region].part(address.offset, desc.size_in_bytes())
        };
        let read = inputs.iter().zip(call.inputs()).map(|(source, desc)| match source {
            FrameInput::Tensor(tensor, offset) => {
                tensor.ensure_on(NAME, self.device).and_then(|()| tensor.device_buffer(*offset))
            }
            FrameInput::Frame(address) => placed((address, desc)),
            FrameInput::InPlace => Ok(DeviceBuffer::default()),
        });
        let written = outputs.iter().zip(call.outputs()).map(placed);
        call.run_on_accelerator(
            self.device,
            &read.collect::<Result<Vec<_>>>()?,
            &written.collect::<Result<Vec<_>>>()?,
        )
    }
}

/// Which of some parts of a frame holds a tensor, and where in it.
fn locate(
    parts: &[(Address, &mut [u8])],
    address: Address,
    desc: &MemoryDesc,
) -> Result<(usize, Range<usize>)> {
    let size = desc.size_in_bytes();
    let within = |(index, (start, bytes)): (usize, &(Address, &mut [u8]))| {
        // An empty tensor is nowhere, and so in nobody's way.
        let begin = if size == 0 { 0 } else { address.offset.checked_sub(start.offset)? };
        let range = begin..begin.checked_add(size)?;
        (start.region == address.region && range.end <= bytes.len()).then_some((index, range))
    };
    parts.iter().enumerate().find_map(within).ok_or_else(|| {
        Error::invalid(NAME, format!("{desc} at {address:?} overlaps an output or passes the end"))
    })
}
