//! What one of oneDNN's primitives becomes: oxidnn's plans, and the homes that they read and write.

pub(crate) mod algorithms;
mod assumptions;
mod builder;
mod execute;
mod nibbles;
mod ops;
mod quantisation;
mod steps;
mod tail;
mod views;

pub(crate) use builder::{Builder, Execution, TensorId, Types};
pub(crate) use ops::Op;
pub(crate) use quantisation::{Encoding, Grouped, is_byte};

use crate::desc::Desc;
use oxidnn_primitives::{AlignedBytes, DataType, Plan, RawCopy};
use std::ops::RangeInclusive;

/// Temporaries begin on cache lines.
const ALIGNMENT: usize = 64;

/// A buffer that the caller passes.
pub(crate) struct Argument {
    /// One of `constants::arg`.
    pub(crate) number: i32,
    pub(crate) desc: Desc,
    pub(crate) written: bool,
}

/// The memory that holds a tensor, as an index into the program's list of that kind.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Argument(usize),
    Temporary(usize),
    Constant(usize),
    /// An output that nobody wants.
    Nowhere,
}

/// One buffer of a plan.
struct Operand {
    home: Home,
    /// The bytes before its first, and its own.
    offset: usize,
    bytes: usize,
    data_type: DataType,
}

struct Step {
    plan: Plan,
    /// An input, and the plan for when the first output has the same address.
    in_place: Option<(usize, Plan)>,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

/// An argument with gaps, such as a submemory, and the dense temporary that stands in for it in the
/// steps. Other threads may be writing to the gaps.
struct StandIn {
    argument: usize,
    temporary: usize,
    /// Fills the temporary before the steps, if they read it.
    gather: Option<RawCopy>,
    /// Writes the argument after the steps.
    scatter: Option<RawCopy>,
}

/// A question about an argument whose elements have 32 bits.
struct Question {
    argument: usize,
    /// Whether all lie within this range. Without one, what the first is.
    range: Option<RangeInclusive<i32>>,
}

/// What an execution found for the argument with a number: a value, or 1 if all were within the range.
pub(crate) type Finding = (i32, i32);

/// Steps that run one after another. No operand is larger than its home.
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) arguments: Vec<Argument>,
    /// The name of the implementation that does the main work.
    pub(crate) implementation: &'static str,
    steps: Vec<Step>,
    stand_ins: Vec<StandIn>,
    questions: Vec<Question>,
    constants: Vec<AlignedBytes>,
    /// Where each temporary begins in the scratch memory.
    temporary_starts: Vec<usize>,
    temporary_bytes: usize,
    /// The bytes that the hungriest plan needs, after the temporaries.
    plan_bytes: usize,
}

impl Program {
    /// The bytes of scratch memory that an execution needs, with room to align them.
    pub(crate) fn scratch_size(&self) -> usize {
        match self.temporary_bytes + self.plan_bytes {
            0 => 0,
            size => size + ALIGNMENT,
        }
    }

    pub(crate) fn argument(&self, number: i32) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.number == number)
    }
}
