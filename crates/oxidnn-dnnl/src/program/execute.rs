//! Running a program on the caller's addresses.
//!
//! C may pass one buffer as an input and as an output, which Rust's references cannot express. So
//! each step compares addresses first. It then takes its in-place plan, or reads a copy of the input.

use super::{ALIGNMENT, Home, Operand, Program, StandIn, Step};
use crate::constants::arg;
use oxidnn_primitives::{Buffer, BufferMut, Cpu, Result, Scratch, ensure};
use smallvec::SmallVec;
use std::cell::Cell;
use std::{ptr, slice};

thread_local! {
    static TEMPORARIES: Cell<Scratch> = Cell::default();
    static COPIES: Cell<Scratch> = Cell::default();
}

#[derive(Clone, Copy)]
struct Region {
    start: *mut u8,
    len: usize,
}

impl Region {
    fn overlaps(self, other: Region) -> bool {
        let (one, another) = (self.start.addr(), other.start.addr());
        one.max(another) < (one + self.len).min(another + other.len)
    }

    /// # Safety
    /// The region is readable, and nothing writes it while the slice lives.
    unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: as the caller promises. An empty region may be null.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.start, self.len) } }
    }

    /// # Safety
    /// The region is writable, and nothing else uses it while the slice lives.
    unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        if self.len == 0 {
            return &mut [];
        }
        // SAFETY: as the caller promises.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Program {
    /// # Safety
    /// There is an address for each argument. From there on, the elements of its descriptor are
    /// readable, and writable if it is written.
    pub(crate) unsafe fn run(&self, cpu: &Cpu, addresses: &[*mut u8]) -> Result<()> {
        let run_steps = |temporaries: *mut u8, mut scratch: Option<&mut [u8]>| {
            let locate = |operand: &Operand| Region {
                start: match operand.home {
                    Home::Argument(index) => addresses[index],
                    Home::Temporary(index) => {
                        temporaries.wrapping_add(self.temporary_starts[index])
                    }
                    Home::Constant(index) => self.constants[index].as_ptr().cast_mut(),
                    Home::Nowhere => ptr::null_mut(),
                }
                .wrapping_add(operand.offset),
                len: operand.bytes,
            };
            let ends = |stand_in: &StandIn| {
                let dense = temporaries.wrapping_add(self.temporary_starts[stand_in.temporary]);
                (addresses[stand_in.argument], dense)
            };
            for stand_in in &self.stand_ins {
                if let (Some(gather), (argument, dense)) = (&stand_in.gather, ends(stand_in)) {
                    // SAFETY: the caller vouches for the argument, and the temporary was made for it.
                    unsafe { gather.run(cpu, argument, dense)? };
                }
            }
            // SAFETY: no operand is larger than its home, and no step writes a constant or an input.
            let run = |step: &Step| unsafe { step.run(cpu, locate, scratch.as_deref_mut()) };
            self.steps.iter().try_for_each(run)?;
            for stand_in in &self.stand_ins {
                if let (Some(scatter), (argument, dense)) = (&stand_in.scatter, ends(stand_in)) {
                    // SAFETY: as above, and this argument is one that is written.
                    unsafe { scatter.run(cpu, dense, argument)? };
                }
            }
            Ok(())
        };

        if self.arguments.last().is_none_or(|last| last.number != arg::scratchpad) {
            let size = self.temporary_bytes;
            return Scratch::lend(&TEMPORARIES, size, |bytes| run_steps(bytes.as_mut_ptr(), None));
        }
        let scratchpad = Region { start: addresses[addresses.len() - 1], len: self.scratch_size() };
        for (argument, &start) in self.arguments.iter().zip(addresses).rev().skip(1) {
            let len = argument.desc.end().saturating_sub(argument.desc.start());
            let apart = !scratchpad.overlaps(Region { start, len });
            ensure!(apart, "execution", "the scratchpad overlaps argument {}", argument.number);
        }
        // SAFETY: it is an argument that is written, and it overlaps no other.
        let bytes = unsafe { scratchpad.bytes_mut() };
        let aligned = &mut bytes[scratchpad.start.addr().wrapping_neg() % ALIGNMENT..];
        let (temporaries, scratch) = aligned.split_at_mut(self.temporary_bytes);
        run_steps(temporaries.as_mut_ptr(), Some(scratch))
    }
}

impl Step {
    /// # Safety
    /// `locate` gives readable regions, and writable ones for the outputs. None overlaps `scratch`.
    unsafe fn run(
        &self,
        cpu: &Cpu,
        locate: impl Fn(&Operand) -> Region,
        scratch: Option<&mut [u8]>,
    ) -> Result<()> {
        let written: SmallVec<[Region; 6]> = self.outputs.iter().map(&locate).collect();
        let clashes =
            |region: Region, others: &[Region]| others.iter().any(|&other| region.overlaps(other));
        let apart = (0..written.len()).all(|index| !clashes(written[index], &written[..index]));
        ensure!(apart, "execution", "two outputs of {:?} overlap", self.plan);

        let (replaced, plan) = match &self.in_place {
            Some((input, plan)) if locate(&self.inputs[*input]).start == written[0].start => {
                (Some(*input), plan)
            }
            _ => (None, &self.plan),
        };
        let read = self.inputs.iter().enumerate().map(|(index, operand)| {
            let region = locate(operand);
            let region = if replaced == Some(index) { Region { len: 0, ..region } } else { region };
            let copied = clashes(region, &written).then(|| region.len.next_multiple_of(ALIGNMENT));
            (region, operand.data_type, copied)
        });

        Scratch::lend(&COPIES, read.clone().filter_map(|input| input.2).sum(), |mut room| {
            let mut inputs: SmallVec<[Buffer<'_>; 16]> = SmallVec::new();
            for (region, data_type, copied) in read {
                // SAFETY: if an output overlaps it, only its copy is used beyond this loop.
                let mut bytes = unsafe { region.bytes() };
                if let Some(copy) = copied.and_then(|size| room.split_off_mut(..size)) {
                    copy[..region.len].copy_from_slice(bytes);
                    bytes = &copy[..region.len];
                }
                inputs.push(Buffer::from_bytes(data_type, bytes)?);
            }
            let mut outputs: SmallVec<[BufferMut<'_>; 6]> = SmallVec::new();
            for (region, operand) in written.iter().zip(&self.outputs) {
                // SAFETY: it overlaps no other output, and no input that the plan receives.
                let bytes = unsafe { region.bytes_mut() };
                outputs.push(BufferMut::from_bytes(operand.data_type, bytes)?);
            }
            // An in-place plan may need more than the scratchpad was measured for.
            let scratch = scratch.filter(|scratch| scratch.len() >= plan.scratch_size());
            plan.run(cpu, &inputs, &mut outputs, scratch)
        })
    }
}
