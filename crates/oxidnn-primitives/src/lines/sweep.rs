//! Sharing lines out to threads, and bringing them into strips.
//!
//! Long contiguous lines of `f32` are strips where they lie. Others are copied, a batch at a time, into
//! the thread's scratch memory. That also keeps strides of a power of two from thrashing the cache.

use super::copy::{copy_rows, transpose_in, transpose_out};
use super::{BATCH_VALUES, Lines, Strip};
use crate::copy::{Conversion, convert};
use crate::cpu::{Disjoint, TASK_ELEMENTS, carve};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice};
use crate::{DataType, Isa, MemoryDesc, Request};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;
use std::{array, iter, slice};

/// The neighbouring lines that are worth fetching together from each row.
const STRIDED_BATCH_LINES: usize = 64;
/// Contiguous lines of up to this many vectors are transposed, which saves folding their lanes.
const SHORT_LINE_VECTORS: usize = 3;

/// A planned pass over the lines of up to three inputs and two outputs, the first of each of a call.
pub(crate) struct Sweep {
    pub(crate) lines: Lines,
    /// The lines of a full strip, which is also the distance between a line's values in it.
    pub(crate) width: usize,
    /// The order of the axes that the kernel wants, outermost first.
    pub(crate) order: Dims,
    operands: usize,
    results: usize,
    batch_lines: usize,
    batches_per_task: usize,
    /// Whether a copy of each operand is booked.
    copies: bool,
    /// Those that are not `f32` are converted a batch at a time.
    input_types: [DataType; 3],
    output_type: DataType,
}

/// Some strips, one after another in each operand.
pub(crate) struct StripRun<'a> {
    pub(crate) inputs: [&'a [f32]; 3],
    /// Empty if the request is `Null`. The kernel overwrites it, whatever the request.
    pub(crate) output: &'a mut [f32],
    /// Empty unless there is one, and it is wanted.
    pub(crate) second_output: &'a mut [f32],
    /// The scratch that the kernel booked for itself.
    pub(crate) spare: &'a mut [f32],
    pub(crate) lines: Range<usize>,
    pub(crate) task: usize,
    pub(crate) is_first_of_task: bool,
}

impl Sweep {
    /// Plans for the lines through `axes` of the first `operands` inputs, in the layout of the last.
    pub(crate) fn new(call: &Call, operands: usize, axes: Range<usize>) -> Self {
        let (order, lines) = arrange(&call.inputs[operands - 1], axes);
        let lanes = call.isa.lanes();
        let across = lines.inner > 1 || lines.len <= SHORT_LINE_VECTORS * lanes;
        let width = if across { lanes } else { 1 };
        let least = match lines.inner {
            1 => 1,
            _ => (4 * TASK_ELEMENTS / lines.len).clamp(MAX_LANES, STRIDED_BATCH_LINES),
        };
        let batch_lines =
            (BATCH_VALUES / lines.len).max(least).min(stretch(lines)).next_multiple_of(width);
        let batches_per_task = (TASK_ELEMENTS / 2).div_ceil(batch_lines * lines.len);
        let moves = across || matches!(call.requests[0], Request::Add | Request::InPlace(_));
        // Every thread books room for a batch, so very long lines are converted beforehand.
        let taken = |desc: &MemoryDesc| match desc.data_type() {
            own @ (DataType::F16 | DataType::Bf16) if !moves && lines.len <= TASK_ELEMENTS => own,
            _ => DataType::F32,
        };
        let input_types =
            array::from_fn(|at| call.inputs[..operands].get(at).map_or(DataType::F32, taken));
        let output_type = taken(&call.outputs[0]);
        let copies = moves || input_types != [DataType::F32; 3] || output_type != DataType::F32;
        Sweep {
            lines,
            width,
            order,
            operands,
            results: 1,
            batch_lines,
            batches_per_task,
            copies,
            input_types,
            output_type,
        }
    }

    /// Sets whether the second output is swept too.
    pub(crate) fn with_second_output(self, is_swept: bool) -> Self {
        Sweep { results: 1 + usize::from(is_swept), ..self }
    }

    /// Gives each task at least `strips`, unless that leaves fewer than `tasks`.
    pub(crate) fn with_longer_tasks(self, strips: usize, tasks: usize) -> Self {
        let batches = strips.div_ceil(self.batch_strips()).min(self.batches() / tasks);
        Sweep { batches_per_task: self.batches_per_task.max(batches), ..self }
    }

    pub(crate) fn strip_len(&self) -> usize {
        self.lines.len * self.width
    }

    /// The most strips of a batch.
    pub(crate) fn batch_strips(&self) -> usize {
        self.batch_lines / self.width
    }

    /// The number of tasks, which does not depend on the number of threads.
    pub(crate) fn tasks(&self) -> usize {
        self.batches().div_ceil(self.batches_per_task)
    }

    fn batches(&self) -> usize {
        let stretch = stretch(self.lines);
        self.lines.count() / stretch * stretch.div_ceil(self.batch_lines)
    }

    fn batch(&self, index: usize) -> Range<usize> {
        let stretch = stretch(self.lines);
        let per_stretch = stretch.div_ceil(self.batch_lines);
        let (base, start) = (index / per_stretch * stretch, index % per_stretch * self.batch_lines);
        base + start..base + stretch.min(start + self.batch_lines)
    }

    /// The values of the copy of one operand, in whole cache lines.
    fn copy_len(&self) -> usize {
        if self.copies {
            (self.batch_lines * self.lines.len).next_multiple_of(MAX_LANES)
        } else {
            0
        }
    }

    /// Accepts `call`, with `spare` values for each batch. The inputs and the outputs that are not
    /// swept are wanted with their axes in these orders: one for each such input, and one for all outputs.
    pub(crate) fn choice(
        self,
        call: &Call,
        spare: usize,
        (input_orders, output_order): (&[Dims], &[usize]),
        kernel: impl Fn(&Sweep, Args<'_>) + Send + Sync + 'static,
    ) -> Choice {
        let swept = |count| iter::repeat_n(&self.order[..], count);
        let wanted = |(desc, order): (&MemoryDesc, &[usize])| desc.in_order(order).f32();
        let input_orders = swept(self.operands).chain(input_orders.iter().map(|order| &order[..]));
        let mut inputs: Vec<_> = call.inputs.iter().zip(input_orders).map(wanted).collect();
        inputs.iter_mut().zip(self.input_types).for_each(|(desc, own)| *desc = desc.with_type(own));
        let output_orders = swept(self.results).chain(iter::repeat(output_order));
        let mut outputs: Vec<_> = call.outputs.iter().zip(output_orders).map(wanted).collect();
        outputs[0] = outputs[0].with_type(self.output_type);
        let honoured = match call.requests[0] {
            Request::InPlace(input) => input < self.operands,
            Request::Add => self.width == 1,
            _ => true,
        };
        let scratch = ((self.operands + self.results) * self.copy_len()).saturating_add(spare);
        let choice = Choice::new(move |args: Args<'_>| kernel(&self, args), inputs, outputs)
            .thread_scratch(scratch);
        if honoured { choice.honours_request(0) } else { choice }
    }

    /// The strips of a batch with these `lines`.
    #[inline(always)]
    pub(crate) fn strips<S: Simd>(
        &self,
        simd: S,
        lines: &Range<usize>,
    ) -> impl Iterator<Item = Strip<S>> + use<S> {
        let (width, len, Range { start, end }) = (self.width, self.strip_len(), lines.clone());
        (start..end).step_by(width).enumerate().map(move |(index, first)| Strip {
            simd,
            values: index * len..(index + 1) * len,
            lines: first..end.min(first + width),
            across: width > 1,
        })
    }

    /// Calls `kernel` with each batch, and carries out the request for the output.
    pub(crate) fn run(&self, args: &mut Args<'_>, kernel: &(dyn Fn(StripRun<'_>) + Sync)) {
        let (isa, inputs, request) = (args.isa, args.inputs, args.request(0));
        let (output, narrow_output) = match self.output_type {
            DataType::F32 => (args.output::<f32>(0), &mut [][..]),
            _ => (&mut [][..], args.output::<u16>(0)),
        };
        let (output, narrow_output) = (Disjoint::new(output), Disjoint::new(narrow_output));
        let batches = self.batches();
        let second = if self.results > 1 { args.output::<f32>(1) } else { &mut [] };
        let second = (!second.is_empty()).then(|| Disjoint::new(second));

        args.workers.for_each(self.tasks(), |task, scratch| {
            let (copies, spare) =
                scratch.split_at_mut((self.operands + self.results) * self.copy_len());
            let first = task * self.batches_per_task;
            for index in first..batches.min(first + self.batches_per_task) {
                let lines = self.batch(index);
                let (count, extent) = (lines.len(), self.extent(&lines));
                let len = count.next_multiple_of(self.width) * self.lines.len;
                let mut copies = &mut *copies;
                let [result, second_result] =
                    carve(&mut copies, [self.copy_len(), (self.results - 1) * self.copy_len()]);

                let mut sources: [&[f32]; 3] = [&[]; 3];
                for (input, source) in sources[..self.operands].iter_mut().enumerate() {
                    let copy;
                    (copy, copies) = copies.split_at_mut(self.copy_len());
                    if let own @ (DataType::F16 | DataType::Bf16) = self.input_types[input] {
                        let (from, to) =
                            (&inputs.get::<u16>(input)[extent.clone()], &mut copy[..len]);
                        convert(
                            isa,
                            own,
                            cast_slice(from),
                            DataType::F32,
                            cast_slice_mut(to),
                            Conversion::Nearest,
                        );
                        *source = to;
                        continue;
                    }
                    let from = if request == Request::InPlace(input) {
                        output.pointer(extent.clone())
                    } else {
                        *source = &inputs.get(input)[extent.clone()];
                        if self.width == 1 {
                            continue;
                        }
                        source.as_ptr()
                    };
                    // SAFETY: the extent was checked, and only this batch writes to its lines.
                    unsafe { self.copy_in(isa, from, count, &mut copy[..len]) };
                    *source = &copy[..len];
                }

                let (inputs, is_first_of_task) = (sources, index == first);
                let second_output = match &second {
                    None => &mut [],
                    // SAFETY: contiguous lines fill their extent, and only this batch accesses them.
                    Some(second) if self.width == 1 => unsafe { second.slice(extent.clone()) },
                    Some(_) => &mut second_result[..len],
                };
                let run = |output: &mut [f32]| {
                    kernel(StripRun {
                        inputs,
                        output,
                        second_output,
                        spare,
                        lines,
                        task,
                        is_first_of_task,
                    });
                };
                if request == Request::Null {
                    run(&mut []);
                } else if self.output_type != DataType::F32 {
                    run(&mut result[..len]);
                    // SAFETY: contiguous lines fill their extent, and only this batch accesses them.
                    let to = cast_slice_mut(unsafe { narrow_output.slice(extent.clone()) });
                    let from = cast_slice(&result[..len]);
                    convert(isa, DataType::F32, from, self.output_type, to, Conversion::Nearest);
                } else if self.width == 1 && request != Request::Add {
                    // SAFETY: contiguous lines fill their extent, and only this batch accesses them.
                    run(unsafe { output.slice(extent.clone()) });
                } else {
                    run(&mut result[..len]);
                    // SAFETY: the extent is checked, and only this batch accesses its lines.
                    unsafe {
                        self.deliver(isa, &mut result[..len], count, output.pointer(extent.clone()))
                    };
                }
                if let Some(second) = second.as_ref().filter(|_| self.width > 1) {
                    // SAFETY: as above.
                    unsafe {
                        self.deliver(isa, &mut second_result[..len], count, second.pointer(extent))
                    };
                }
            }
        });
    }

    /// From the first value of a batch's lines to the last.
    fn extent(&self, lines: &Range<usize>) -> Range<usize> {
        let (start, Lines { len, inner, .. }) = (self.lines.start(lines.start), self.lines);
        start..start + if inner == 1 { lines.len() * len } else { (len - 1) * inner + lines.len() }
    }

    /// Fills `strips` with `count` lines of a batch.
    ///
    /// # Safety
    /// The lines begin at `first` and must be readable. Nothing may write to them meanwhile.
    unsafe fn copy_in(&self, isa: Isa, first: *const f32, count: usize, strips: &mut [f32]) {
        if self.lines.inner > 1 {
            // SAFETY: the caller's promise is passed on.
            return dispatch!(isa, |simd| unsafe {
                copy_rows::<_, false>(simd, self.lines, first.cast_mut(), count, strips)
            });
        }
        // SAFETY: these lines are contiguous.
        let lines = unsafe { slice::from_raw_parts(first, count * self.lines.len) };
        match self.width {
            1 => strips.copy_from_slice(lines),
            _ => dispatch!(isa, |simd| transpose_in(simd, self.lines.len, lines, strips)),
        }
    }

    /// Writes `strips` to `count` lines of a batch. Strips of one line come here only to be added.
    ///
    /// # Safety
    /// The lines begin at `first` and must be writable. Nothing else may access them meanwhile.
    unsafe fn deliver(&self, isa: Isa, strips: &mut [f32], count: usize, first: *mut f32) {
        if self.lines.inner > 1 {
            // SAFETY: the caller's promise is passed on.
            return dispatch!(isa, |simd| unsafe {
                copy_rows::<_, true>(simd, self.lines, first, count, strips)
            });
        }
        // SAFETY: these lines are contiguous.
        let lines = unsafe { slice::from_raw_parts_mut(first, count * self.lines.len) };
        match self.width {
            1 => lines.iter_mut().zip(strips).for_each(|(old, new)| *old += *new),
            _ => dispatch!(isa, |simd| transpose_out(simd, self.lines.len, strips, lines)),
        }
    }
}

/// How many lines in succession are evenly spaced. A batch stays within them.
fn stretch(lines: Lines) -> usize {
    if lines.inner == 1 { lines.outer } else { lines.inner }
}

/// The tensor's own order of axes if `axes` are neighbours in it, or else the logical order.
fn arrange(desc: &MemoryDesc, axes: Range<usize>) -> (Dims, Lines) {
    let order = desc.axis_order();
    let dims: Dims = order.iter().map(|&axis| desc.dims()[axis]).collect();
    let counts = |place: &usize| axes.contains(&order[*place]) && dims[*place] > 1;
    let (first, last) = ((0..order.len()).find(counts), (0..order.len()).rfind(counts));
    let places = first.zip(last).map_or(0..0, |(first, last)| first..last + 1);
    let (lines, logical) = (Lines::new(&dims, places), Lines::new(desc.dims(), axes.clone()));
    if lines.len == logical.len { (order, lines) } else { ((0..order.len()).collect(), logical) }
}
