//! A primitive that runs on one slice of its batch after another.
//!
//! What its plan converts is then small, and stays in the cache between the copy and the kernel.

use super::execute::Executable;
use super::implementation::{
    Args, Call, Choice, Decline, Implementation, Requests, decline_unless,
};
use crate::{Buffer, BufferMut, MemoryDesc, Request, Result};
use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use std::ops::Range;

/// The values that a slice should convert, at most.
const SLICE_VALUES: usize = 1 << 19;

/// How the items of a batch are cut. The number of threads plays no part, because sums change their order.
#[derive(Clone, Copy)]
pub(crate) struct Slices {
    items: usize,
    per_slice: usize,
    /// Both factors are cut, and the slices' results are added up. Otherwise the first factor and the result are cut.
    sums: bool,
}

impl Slices {
    /// For items of which so many values each are converted. A slice has at least `least` of them.
    pub(crate) fn new(
        items: usize,
        values: usize,
        least: usize,
        sums: bool,
    ) -> Result<Self, Decline> {
        let count = items / (SLICE_VALUES / values.max(1)).max(least).max(1);
        decline_unless(count > 1 && values > 0, "it converts little")?;
        Ok(Slices { items, per_slice: items.div_ceil(count), sums })
    }

    /// `call` has its arguments as the kernel will want them: each item of those that are cut follows the one before.
    /// `cut` gives such an argument for so many items, and `problem` the problem. The list begins with the caller itself.
    pub(crate) fn choice<Problem>(
        self,
        call: &Call,
        implementations: &[Implementation<Problem>],
        problem: impl Fn(usize) -> Problem,
        cut: impl Fn(&MemoryDesc, usize) -> Result<MemoryDesc>,
    ) -> Result<Choice, Decline> {
        let (Slices { items, per_slice, sums }, mut whole) = (self, call.clone());
        let (cut_inputs, adds) = (1 + usize::from(sums), !sums && call.requests[0] == Request::Add);
        if sums {
            whole.outputs[0] = whole.outputs[0].f32();
        }
        // The first plan settles the open layouts, which all slices share.
        let mut plan = |count: usize| {
            let request = if sums || adds { Request::Add } else { Request::Write };
            let mut call = Call {
                requests: Requests::from_slice(&[request]),
                settles_types: true,
                ..whole.clone()
            };
            let outputs = call.outputs.iter_mut().filter(|_| !sums);
            for desc in call.inputs[..cut_inputs].iter_mut().chain(outputs) {
                *desc = cut(desc, count)?;
            }
            let plan =
                Executable::choose_among(implementations, &"a slice", &problem(count), call, 1)?;
            whole.inputs[cut_inputs..].clone_from_slice(&plan.inputs.descs[cut_inputs..]);
            if sums {
                whole.outputs[0] = plan.outputs.descs[0].clone();
            }
            Ok(plan)
        };
        let counts = [per_slice, items % per_slice].into_iter().filter(|&count| count > 0);
        let plans: Vec<_> =
            counts.map(&mut plan).collect::<Result<_>>().map_err(|_| "a slice has no plan")?;
        let (scratch, arithmetic) =
            (plans.iter().map(Executable::scratch_size).max(), plans[0].arithmetic);
        let kernel = move |mut args: Args<'_>| *args.outcome = self.run(&plans, &mut args);
        let choice = Choice::new(kernel, whole.inputs, whole.outputs)
            .arithmetic(arithmetic)
            .shared_scratch(scratch.unwrap_or(0).div_ceil(size_of::<f32>()));
        Ok(if adds { choice.honours_request(0) } else { choice })
    }

    /// `plans` are for a whole slice, and for a shorter last one.
    fn run(self, plans: &[Executable], args: &mut Args<'_>) -> Result<()> {
        let dst: &mut [u8] = args.output(0);
        if self.sums {
            dst.fill(0);
        }
        for first in (0..self.items).step_by(self.per_slice) {
            let items = first..self.items.min(first + self.per_slice);
            let plan = &plans[usize::from(items.len() < self.per_slice)];
            let part = |len: usize, is_cut: bool| -> Range<usize> {
                if is_cut {
                    len / self.items * items.start..len / self.items * items.end
                } else {
                    0..len
                }
            };
            let input = |(index, desc): (usize, &MemoryDesc)| {
                let bytes: &[u8] = args.input(index);
                Buffer::from_bytes(
                    desc.data_type(),
                    &bytes[part(bytes.len(), index <= usize::from(self.sums))],
                )
            };
            let inputs: SmallVec<[_; 8]> =
                plan.inputs.descs.iter().enumerate().map(input).collect::<Result<_>>()?;
            let written = part(dst.len(), !self.sums);
            let output =
                BufferMut::from_bytes(plan.outputs.descs[0].data_type(), &mut dst[written])?;
            plan.run(args.cpu, &inputs, &mut [output], Some(cast_slice_mut(args.scratch)))?;
        }
        Ok(())
    }
}
