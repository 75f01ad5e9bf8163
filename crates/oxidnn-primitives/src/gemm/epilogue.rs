//! What happens to a sum before it is stored: bias, post-ops and the write request.

use super::{Factors, Fused};
use crate::plan::{Call, Choice, Inputs, Kernel};
use crate::{DataType, Eltwise, MemoryDesc, Request};

/// The factors with what belongs to them, the bias, and an operand for each step.
pub(super) const MAX_INPUTS: usize = 4 + 1 + Fused::MAX_STEPS;
/// The source's zero point, which those of the weights follow.
const ZERO_POINT_INPUT: usize = 2;

/// How the operand of a binary step broadcasts to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OperandShape {
    Scalar,
    PerChannel,
    Full,
    /// The same in `u8`, which a product of bytes reads as it is.
    Bytes,
}

/// A validated bias and steps. It holds no allocation, because planning clones it several times.
#[derive(Clone, Debug)]
pub(crate) struct Epilogue {
    pub(crate) factors: Factors,
    /// The type that kernels write: `f32` or `bf16`, or for a product of bytes `f32`, `i32` or `u8`.
    pub(super) result: DataType,
    pub(super) channels: usize,
    /// The number of its input.
    pub(super) bias: Option<usize>,
    steps: [Fused; Fused::MAX_STEPS],
    step_count: usize,
    /// For each input that is a step's operand, by the input's number.
    pub(super) shapes: [OperandShape; MAX_INPUTS],
    input_count: usize,
}

impl Default for Epilogue {
    fn default() -> Self {
        Epilogue::NOTHING
    }
}

impl Epilogue {
    pub(super) const NOTHING: Epilogue = Epilogue::new(Factors::Floats, false, DataType::F32, 0);

    pub(super) const fn new(
        factors: Factors,
        bias: bool,
        result: DataType,
        channels: usize,
    ) -> Self {
        Epilogue {
            factors,
            result,
            channels,
            bias: if bias { Some(factors.inputs()) } else { None },
            steps: [Fused::Unary(Eltwise::Relu); _],
            step_count: 0,
            shapes: [OperandShape::Scalar; _],
            input_count: factors.inputs() + bias as usize,
        }
    }

    /// The type that a product of floats writes for this destination.
    pub(super) fn result_for(dst: &MemoryDesc) -> DataType {
        if dst.data_type() == DataType::Bf16 { DataType::Bf16 } else { DataType::F32 }
    }

    /// One that only stores the sums of floats.
    pub(crate) fn storing(dst: &MemoryDesc) -> Self {
        Epilogue { result: Epilogue::result_for(dst), ..Epilogue::NOTHING }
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

    pub(super) fn fused(&self) -> &[Fused] {
        &self.steps[..self.step_count]
    }

    /// Whether the sums of floats are all there is to the result.
    pub(crate) fn only_stores(&self) -> bool {
        self.factors == Factors::Floats && self.bias.is_none() && self.step_count == 0
    }

    pub(super) fn first_operand(&self) -> usize {
        self.factors.inputs() + usize::from(self.bias.is_some())
    }

    /// Each step, with the number of the input that it reads if it is binary.
    pub(super) fn steps(&self) -> impl Iterator<Item = (Fused, usize)> {
        let mut next = self.first_operand();
        self.steps[..self.step_count].iter().map(move |&step| {
            let input = next;
            next += usize::from(matches!(step, Fused::Binary(_)));
            (step, input)
        })
    }

    pub(crate) fn is_full_operand(&self, input: usize) -> bool {
        self.shapes[input] == OperandShape::Full
    }

    /// The choice of a kernel that wants these factors and a result in this layout, and that
    /// delivers through a [`Destination`](super::Destination).
    pub(crate) fn choice(
        &self,
        kernel: impl Kernel + 'static,
        call: &Call,
        [src, weights, dst]: [MemoryDesc; 3],
    ) -> Choice {
        let wanted = |index: usize| match self.shapes[index] {
            OperandShape::Full => dst.f32(),
            OperandShape::Bytes => dst.with_type(DataType::U8),
            _ if self.factors.are_bytes() && index == ZERO_POINT_INPUT => {
                call.inputs[index].row_major()
            }
            _ if self.factors.are_bytes() && index < self.factors.inputs() => {
                call.inputs[index].row_major().with_type(DataType::I32)
            }
            _ => call.inputs[index].row_major().f32(),
        };
        let inputs = [src, weights].into_iter().chain((2..call.inputs.len()).map(wanted)).collect();
        let choice = Choice::new(kernel, inputs, vec![dst.with_type(self.result)])
            .arithmetic(self.factors.name());
        let honours = match call.requests[0] {
            Request::Add => self.result == DataType::F32,
            Request::InPlace(index) => {
                matches!(self.shapes[index], OperandShape::Full | OperandShape::Bytes)
            }
            _ => false,
        };
        if honours { choice.honours_request(0) } else { choice }
    }

    /// The choice of a reference, which gets everything in row-major `f32`.
    pub(crate) fn reference_choice(&self, kernel: impl Kernel + 'static, call: &Call) -> Choice {
        let mut choice = Choice::plain_f32(kernel, call);
        if self.result == DataType::I32 {
            choice.outputs[0] = choice.outputs[0].with_type(DataType::I32);
        }
        choice
    }

    /// The reference: the product of a value of the source and a weight of this channel.
    pub(crate) fn term(
        &self,
        inputs: Inputs<'_>,
        [value, weight]: [f32; 2],
        channel: usize,
    ) -> f64 {
        let zero_point = |input: usize, index: usize| {
            let is_given = self.factors.are_bytes() && input < self.factors.inputs();
            if is_given { inputs.get(input)[index] } else { 0f32 }
        };
        f64::from(value - zero_point(ZERO_POINT_INPUT, 0))
            * f64::from(weight - zero_point(ZERO_POINT_INPUT + 1, channel))
    }

    /// The reference: finishes the sum of this channel, whose place in the result is `offset`. An
    /// `i32` is given as its bits.
    pub(crate) fn reference(
        &self,
        inputs: Inputs<'_>,
        sum: f64,
        channel: usize,
        offset: usize,
    ) -> f32 {
        let sum = if self.factors.are_bytes() { (sum as i64 as i32).into() } else { sum };
        if self.result == DataType::I32 {
            return f32::from_bits(sum as i32 as u32);
        }
        let value = |input: usize, index: usize| f64::from(inputs.get::<f32>(input)[index]);
        let biased = self.bias.map_or(sum, |bias| sum + value(bias, channel));
        let apply = |x, (step, input): (Fused, usize)| match step {
            Fused::Unary(function) => function.reference(x),
            Fused::Binary(op) => {
                let index = match self.shapes[input] {
                    OperandShape::Scalar => 0,
                    OperandShape::PerChannel => channel,
                    OperandShape::Full | OperandShape::Bytes => offset,
                };
                op.reference(x, value(input, index))
            }
        };
        self.steps().fold(biased, apply) as f32
    }
}
