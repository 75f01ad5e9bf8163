//! Plans that depend on a value which comes only with each execution, such as a zero point.
//!
//! The first program assumes the usual case. Each execution checks that, and another program is made
//! where it does not hold.

use super::{Builder, Finding, Home, Program, Question, TensorId};
use oxidnn_primitives::DataType;
use std::ops::RangeInclusive;
use std::slice;

/// The bits of the positive, finite floats.
const POSITIVE: RangeInclusive<i32> = 1..=f32::MAX.to_bits().cast_signed();

impl Question {
    fn assumed(&self) -> i32 {
        self.range.is_some().into()
    }
}

impl Builder<'_> {
    /// Gives `None` unless the tensor is an argument of that type.
    fn ask(
        &mut self,
        tensor: TensorId,
        data_type: DataType,
        range: Option<RangeInclusive<i32>>,
    ) -> Option<i32> {
        let Home::Argument(argument) = self.home(tensor) else { return None };
        (self[tensor].data_type() == data_type && !self[tensor].is_empty()).then_some(())?;
        let (question, number) =
            (Question { argument, range }, self.program.arguments[argument].number);
        let answer = match self.findings {
            Some(findings) => findings.iter().find(|finding| finding.0 == number)?.1,
            None => question.assumed(),
        };
        self.program.questions.push(question);
        Some(answer)
    }

    /// Whether all these zero points are values of a type of bytes.
    pub(crate) fn fit(&mut self, zero_points: TensorId, bytes: DataType) -> bool {
        let range = if bytes == DataType::U8 { 0..=255 } else { -128..=127 };
        self[zero_points].data_type() == bytes
            || self.ask(zero_points, DataType::I32, Some(range)) == Some(1)
    }

    pub(crate) fn are_positive(&mut self, scales: TensorId) -> bool {
        self.ask(scales, DataType::F32, Some(POSITIVE)) == Some(1)
    }

    /// The value of a single zero point.
    pub(crate) fn value_of(&mut self, zero_point: TensorId) -> Option<i32> {
        (self[zero_point].element_count() == 1)
            .then(|| self.ask(zero_point, DataType::I32, None))?
    }
}

impl Program {
    /// Answers the program's questions, and gives whether the answers are those that it assumed.
    ///
    /// # Safety
    /// `address` gives a readable start for the argument with an index, and its number of elements.
    pub(crate) unsafe fn answer<E>(
        &self,
        address: impl Fn(usize) -> Result<(*mut u8, usize), E>,
        findings: &mut impl Extend<Finding>,
    ) -> Result<bool, E> {
        let mut as_assumed = true;
        for question in &self.questions {
            let (start, count) = address(question.argument)?;
            // SAFETY: the caller vouches for the elements, which `ask` checked to have 32 bits.
            let words = unsafe { slice::from_raw_parts(start.cast::<[u8; 4]>(), count) };
            let mut values = words.iter().map(|&word| i32::from_ne_bytes(word));
            let answer = match &question.range {
                Some(range) => values.all(|value| range.contains(&value)).into(),
                None => values.next().unwrap_or(0),
            };
            as_assumed &= answer == question.assumed();
            findings.extend([(self.arguments[question.argument].number, answer)]);
        }
        Ok(as_assumed)
    }
}
