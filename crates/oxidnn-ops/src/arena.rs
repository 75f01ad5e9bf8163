//! One block of a device's memory, in which the caller places tensors.

use crate::kernel::{Buffer, BufferMut, Prepared};
use crate::operators::Convert;
use crate::{Device, Error, MemoryDesc, Result, Tensor};
use oxidnn_primitives::{AlignedBytes, ensure};
use smallvec::SmallVec;
use std::ops::Range;
use std::slice;

const NAME: &str = "arena";

/// Memory for a sequence of prepared calls, whose caller decides where each result goes.
#[derive(Debug)]
pub struct Arena {
    device: Device,
    bytes: AlignedBytes,
}

/// Where an input of a call in an [`Arena`] lies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Source<'a> {
    /// In a tensor's buffer, from this byte on.
    Tensor(&'a Tensor, usize),
    /// In the arena, from this byte on.
    Arena(usize),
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
        Ok(Arena { device: device.clone(), bytes: AlignedBytes::zeroed(bytes)? })
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Runs a call whose outputs begin at these offsets. They may overlap no input and no other
    /// output. The arguments must lie as the call wants them.
    pub fn run(&mut self, call: &Prepared, inputs: &[Source<'_>], outputs: &[usize]) -> Result<()> {
        let counts = [inputs.len(), outputs.len()];
        ensure!(
            counts == [call.inputs().len(), call.outputs().len()],
            NAME,
            "{counts:?} inputs and outputs do not fit {call:?}"
        );
        let mut free: SmallVec<[(usize, &mut [u8]); 4]> =
            SmallVec::from_iter([(0, &mut self.bytes[..])]);
        let mut written: SmallVec<[BufferMut<'_>; 4]> = SmallVec::new();
        for (&offset, desc) in outputs.iter().zip(call.outputs()) {
            let (part, range) = locate(&free, offset, desc)?;
            let (start, bytes) = free.swap_remove(part);
            let (before, rest) = bytes.split_at_mut(range.start);
            let (output, after) = rest.split_at_mut(range.len());
            free.extend([(start, before), (start + range.end, after)]);
            written.push(BufferMut::from_bytes(desc.data_type(), output)?);
        }
        let mut buffers: SmallVec<[Buffer<'_>; 8]> = SmallVec::new();
        for (source, desc) in inputs.iter().zip(call.inputs()) {
            buffers.push(match *source {
                Source::Tensor(tensor, offset) => tensor.buffer_from(offset)?,
                Source::Arena(offset) => {
                    let (part, range) = locate(&free, offset, desc)?;
                    Buffer::from_bytes(desc.data_type(), &free[part].1[range])?
                }
                Source::InPlace => Buffer::IN_PLACE,
            });
        }
        call.run(&self.device, &buffers, &mut written)
    }

    /// Copies out what lies at `offset`, as a row-major tensor.
    ///
    /// Its memory is not kept for reuse. Buffers that waited for results of changing sizes would
    /// split the heap, and raise the peak by more than their own size.
    pub fn read(&self, offset: usize, desc: &MemoryDesc) -> Result<Tensor> {
        let (_, range) = locate(&[(0, &self.bytes[..])], offset, desc)?;
        let values = Buffer::from_bytes(desc.data_type(), &self.bytes[range])?;
        let copy = Convert::new(&desc.row_major());
        let copy = self.device.prepare(&copy, slice::from_ref(desc), &[], &[])?;
        let mut tensor = Tensor::zeros(desc.dims(), desc.data_type())?.to(&self.device)?;
        copy.run(&self.device, &[values], &mut [tensor.buffer_mut()?])?;
        Ok(tensor)
    }
}

/// Which of some `(offset, bytes)` holds a tensor, and where in it.
fn locate(
    parts: &[(usize, impl AsRef<[u8]>)],
    offset: usize,
    desc: &MemoryDesc,
) -> Result<(usize, Range<usize>)> {
    let within = |(index, (start, bytes)): (usize, &(usize, _))| {
        // An empty tensor is nowhere, and so in nobody's way.
        let begin = if desc.is_empty() { 0 } else { offset.checked_sub(*start)? };
        let range = begin..begin.checked_add(desc.size_in_bytes())?;
        (range.end <= AsRef::<[u8]>::as_ref(bytes).len()).then_some((index, range))
    };
    let found = parts.iter().enumerate().find_map(within);
    found.ok_or_else(|| {
        Error::invalid(
            NAME,
            format!("{desc} at byte {offset} overlaps an output or passes the end"),
        )
    })
}
