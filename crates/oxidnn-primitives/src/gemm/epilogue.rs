//! What happens to a sum before it is stored: bias, post-ops and the write request.

use super::{Activation, Fused, InRegisters};
use crate::cpu::Disjoint;
use crate::plan::{Args, Call, Choice, Inputs, Kernel};
use crate::{BinaryOp, Eltwise, Isa, MemoryDesc, Request};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;
use std::slice;

const BIAS_INPUT: usize = 2;
/// The two factors, the bias, and an operand for each step.
pub(super) const MAX_INPUTS: usize = BIAS_INPUT + 1 + Fused::MAX_STEPS;

/// How the operand of a binary step broadcasts to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OperandShape {
    Scalar,
    PerChannel,
    Full,
}

/// A validated bias and steps. It holds no allocation, because planning clones it several times.
#[derive(Clone, Debug)]
pub(crate) struct Epilogue {
    bias: bool,
    steps: [Fused; Fused::MAX_STEPS],
    step_count: usize,
    /// For each input that is a step's operand, by the input's number.
    shapes: [OperandShape; MAX_INPUTS],
    input_count: usize,
}

impl Default for Epilogue {
    fn default() -> Self {
        Epilogue::new(false)
    }
}

impl Epilogue {
    pub(super) const fn new(bias: bool) -> Self {
        Epilogue {
            bias,
            steps: [Fused::Unary(Eltwise::Relu); _],
            step_count: 0,
            shapes: [OperandShape::Scalar; _],
            input_count: BIAS_INPUT + bias as usize,
        }
    }

    /// Appends a step. A binary one has an operand, which is the next input.
    pub(super) fn push(&mut self, step: Fused, operand: Option<OperandShape>) {
        self.steps[self.step_count] = step;
        self.step_count += 1;
        if let Some(shape) = operand {
            self.shapes[self.input_count] = shape;
            self.input_count += 1;
        }
    }

    /// Each step, with the number of the input that it reads if it is binary.
    fn steps(&self) -> impl Iterator<Item = (Fused, usize)> {
        let mut next = BIAS_INPUT + usize::from(self.bias);
        self.steps[..self.step_count].iter().map(move |&step| {
            let input = next;
            next += usize::from(matches!(step, Fused::Binary(_)));
            (step, input)
        })
    }

    fn is_full_operand(&self, input: usize) -> bool {
        self.shapes[input] == OperandShape::Full
    }

    /// The choice of a kernel that wants these factors and this result, and that delivers through
    /// a [`Destination`].
    pub(crate) fn choice(
        &self,
        kernel: impl Kernel + 'static,
        call: &Call,
        [src, weights, dst]: [MemoryDesc; 3],
    ) -> Choice {
        let wanted = |index: usize| {
            if self.is_full_operand(index) {
                dst.clone()
            } else {
                call.inputs[index].row_major().f32()
            }
        };
        let inputs =
            [src, weights].into_iter().chain((BIAS_INPUT..call.inputs.len()).map(wanted)).collect();
        let choice = Choice::new(kernel, inputs, vec![dst]);
        match call.requests[0] {
            Request::Add => choice.honours_request(0),
            Request::InPlace(index) if self.is_full_operand(index) => choice.honours_request(0),
            _ => choice,
        }
    }

    /// Takes the output from `args`.
    pub(crate) fn destination<'a, 'b: 'a>(&'a self, args: &mut Args<'b>) -> Destination<'a> {
        let dst = args.output(0);
        Destination {
            epilogue: self,
            inputs: args.inputs,
            request: args.request(0),
            len: dst.len(),
            dst: Disjoint::new(dst),
        }
    }

    /// The reference: finishes the sum of this channel, whose place in the result is `offset`.
    pub(crate) fn reference(
        &self,
        inputs: Inputs<'_>,
        sum: f64,
        channel: usize,
        offset: usize,
    ) -> f32 {
        let value = |input: usize, index: usize| f64::from(inputs.get::<f32>(input)[index]);
        let biased = if self.bias { sum + value(BIAS_INPUT, channel) } else { sum };
        let apply = |x, (step, input): (Fused, usize)| match step {
            Fused::Unary(function) => function.reference(x),
            Fused::Binary(op) => {
                let index = match self.shapes[input] {
                    OperandShape::Scalar => 0,
                    OperandShape::PerChannel => channel,
                    OperandShape::Full => offset,
                };
                op.reference(x, value(input, index))
            }
        };
        self.steps().fold(biased, apply) as f32
    }
}

/// An epilogue with one execution's buffers.
pub(crate) struct Destination<'a> {
    epilogue: &'a Epilogue,
    inputs: Inputs<'a>,
    request: Request,
    dst: Disjoint<'a, f32>,
    len: usize,
}

impl<'a> Destination<'a> {
    /// Writes the bare sums.
    pub(crate) fn plain(dst: &'a mut [f32]) -> Self {
        static NOTHING: Epilogue = Epilogue::new(false);
        Destination {
            epilogue: &NOTHING,
            inputs: Inputs::default(),
            request: Request::Write,
            len: dst.len(),
            dst: Disjoint::new(dst),
        }
    }

    pub(crate) fn bias(&self) -> Option<&'a [f32]> {
        self.epilogue.bias.then(|| self.inputs.get(BIAS_INPUT))
    }

    /// The start of an operand that lies as the result does, and is as long.
    fn full_operand(&self, input: usize) -> *const f32 {
        if self.request == Request::InPlace(input) {
            self.dst.pointer(0..self.len)
        } else {
            self.inputs.get(input)[..self.len].as_ptr()
        }
    }

    /// What follows the bias, if a kernel can do all of it before its one store.
    pub(crate) fn in_registers(&self) -> Option<InRegisters> {
        let (epilogue, first_operand) =
            (self.epilogue, BIAS_INPUT + usize::from(self.epilogue.bias));
        let (residual, rest) = match &epilogue.steps[..epilogue.step_count] {
            [] if self.request == Request::Add => {
                (Some(self.dst.pointer(0..self.len).cast_const()), &[][..])
            }
            _ if self.request == Request::Add => return None,
            [Fused::Binary(BinaryOp::Add), rest @ ..]
                if epilogue.is_full_operand(first_operand) =>
            {
                (Some(self.full_operand(first_operand)), rest)
            }
            steps => (None, steps),
        };
        Some(InRegisters { residual, activation: Activation::of(rest)? })
    }

    /// The start of the result, after checking that it holds `columns` values at each offset.
    #[inline]
    pub(crate) fn start_for(&self, offsets: &[usize], columns: usize) -> *mut f32 {
        self.dst.pointer(0..offsets.iter().fold(0, |end, offset| end.max(offset + columns)))
    }

    /// Applies the post-ops to `sums`, which has one row for each offset, and stores those rows.
    ///
    /// # Safety
    /// Nothing else may access those parts of the result.
    pub(crate) unsafe fn deliver(
        &self,
        isa: Isa,
        sums: &mut [f32],
        offsets: &[usize],
        channels: Range<usize>,
    ) {
        let (mut width, columns) = (sums.len() / offsets.len(), channels.len());
        // Rows that are mostly filler are closed up, so that the post-ops fill their vectors.
        if 2 * columns <= width && self.epilogue.step_count > 0 {
            for row in 1..offsets.len() {
                for column in 0..columns {
                    sums[row * columns + column] = sums[row * width + column];
                }
            }
            width = columns;
        }
        let sums = &mut sums[..offsets.len() * width];
        let dst = self.start_for(offsets, columns);
        for (step, input) in self.epilogue.steps() {
            let op = match step {
                Fused::Binary(op) => op,
                Fused::Unary(function) => {
                    function.apply(isa, sums);
                    continue;
                }
            };
            for (row, &offset) in sums.chunks_exact_mut(width).zip(offsets) {
                let operand = match self.epilogue.shapes[input] {
                    OperandShape::Scalar => self.inputs.get(input),
                    OperandShape::PerChannel => &self.inputs.get(input)[channels.clone()],
                    // SAFETY: it is as long as the result, and if it is the result, this part is ours.
                    OperandShape::Full => unsafe {
                        slice::from_raw_parts(self.full_operand(input).add(offset), columns)
                    },
                };
                dispatch!(isa, |simd| combine(simd, op, &mut row[..columns], operand));
            }
        }
        let add = self.request == Request::Add;
        dispatch!(isa, |simd| for (row, &offset) in sums.chunks_exact(width).zip(offsets) {
            // SAFETY: `start_for` checked the bounds, and the caller promises that this part is ours.
            store(simd, row, unsafe { slice::from_raw_parts_mut(dst.add(offset), columns) }, add);
        });
    }
}

/// Writes the first of `values` to `dst`, or with `add` adds them.
#[inline(always)]
fn store<S: Simd>(simd: S, values: &[f32], dst: &mut [f32], add: bool) {
    for (lanes, values) in dst.chunks_mut(S::LANES).zip(values.chunks(S::LANES)) {
        let values = simd.load_partial(values);
        if add { simd.load_partial(lanes) + values } else { values }.store_partial(lanes);
    }
}

/// Combines each value with its own element of `operand`, or with the only one.
#[inline(always)]
fn combine<S: Simd>(simd: S, op: BinaryOp, values: &mut [f32], operand: &[f32]) {
    for (index, lanes) in values.chunks_mut(S::LANES).enumerate() {
        let operand = if let [only] = operand {
            simd.splat(*only)
        } else {
            simd.load_partial(&operand[index * S::LANES..])
        };
        op.vector(simd.load_partial(lanes), operand).store_partial(lanes);
    }
}
