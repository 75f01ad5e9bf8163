//! Recurrent layers in bytes. They run in floats, on the values that the bytes stand for.

use super::number::*;
use crate::attributes::{RnnQuantisation, RnnWeightScales};
use crate::primitives::prelude::*;
use crate::program::is_byte;
use oxidnn_primitives::{BinaryOp, Eltwise, Recurrence};

pub(super) struct Quantised {
    given: RnnQuantisation,
    /// The range of the states' bytes.
    bounds: [f32; 2],
}

/// The scales, with the rank of the weights.
fn table(
    program: &mut Builder<'_>,
    scales: &RnnWeightScales,
    weights: TensorId,
) -> Result<TensorId> {
    let dims = program[weights].dims().iter().enumerate();
    let dims = Vec::from_iter(
        dims.map(|(axis, &size)| if scales.mask >> axis & 1 == 1 { size } else { 1 }),
    );
    let (count, given) = (dims.iter().product::<usize>(), scales.values.len());
    supported!(scales.mask & 0b111 == 0, program.name, "scales for each layer, direction or input");
    ensure!(
        count <= given,
        program.name,
        "{given} scales are too few for the mask {}",
        scales.mask
    );
    program.table(&dims, &scales.values[..count])
}

/// For a reorder into bytes: the steps that the attributes of a recurrent layer ask for. Weights have
/// five axes or, if they are a projection's, blocks.
pub(crate) fn quantising(
    program: &mut Builder<'_>,
    src: TensorId,
    dst: TensorId,
) -> Result<Option<Op>> {
    let (given, to) = (program.take_rnn_quantisation(), &program[dst]);
    if given == RnnQuantisation::default() || is_byte(&program[src]) || !is_byte(to) {
        return Ok(None);
    }
    let scales = match to.rank() {
        5 => &given.weights,
        4 if to.strides().is_none() => &given.projection,
        _ => return Ok(given.data.map(|[scale, shift]| Op::linear(scale, shift))),
    };
    table(program, scales, dst).map(|scales| Some(Op::multiply(scales)))
}

impl Quantised {
    /// Gives `None` for a layer of floats, which has no use for the attributes.
    pub(super) fn take(
        program: &mut Builder<'_>,
        context: &Context,
        [src, weights]: [DataType; 2],
    ) -> Result<Option<Self>> {
        let given = program.take_rnn_quantisation();
        if src.computes_in_f32() && weights.computes_in_f32() {
            return Ok(None);
        }
        let is_served = matches!(src, DataType::U8 | DataType::I8) && weights == DataType::I8;
        supported!(
            is_served && context.prop_kind == prop_kind::forward_inference,
            program.name,
            "this pass for {src} times {weights}"
        );
        let bounds = if src == DataType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] };
        Ok(Some(Quantised { given, bounds }))
    }

    pub(super) fn recurrence(&self, recurrence: Recurrence) -> Recurrence {
        recurrence.quantised(self.given.data(), self.bounds)
    }

    fn saturate(&self) -> Op {
        Op::unary(Eltwise::Clip { min: self.bounds[0], max: self.bounds[1] })
    }

    /// The values that the layer multiplies, for (a part of) the argument with this number.
    pub(super) fn decoded(
        &self,
        program: &mut Builder<'_>,
        number: i32,
        tensor: TensorId,
    ) -> Result<TensorId> {
        let [scale, shift] = self.given.data();
        let decode = Op::linear(scale.recip(), -shift / scale);
        let ops = match number {
            WEIGHTS | STATE_WEIGHTS => {
                vec![Op::binary(BinaryOp::Div, table(program, &self.given.weights, tensor)?)]
            }
            PROJECTION => {
                vec![Op::binary(BinaryOp::Div, table(program, &self.given.projection, tensor)?)]
            }
            SRC | STATE if is_byte(&program[tensor]) => vec![decode],
            STATE => {
                vec![Op::linear(scale, shift), self.saturate(), Op::unary(Eltwise::Round), decode]
            }
            _ => return Ok(tensor),
        };
        let floats =
            program.converted(tensor, program[tensor].row_major().with_type(DataType::F32))?;
        program.mapped(floats, &ops)
    }

    /// The step from a state to an element of `dst`, if that is a byte.
    pub(super) fn encoding(&self, dst: &MemoryDesc) -> Option<Op> {
        let [scale, shift] = self.given.data();
        is_byte(dst).then(|| Op::linear(scale, shift))
    }

    /// The same for the sum of two directions. oneDNN adds their bytes, each with its shift, and saturates.
    pub(super) fn encoding_of_sum(&self, dst: &MemoryDesc) -> Vec<Op> {
        let [scale, shift] = self.given.data();
        let decode = (!is_byte(dst)).then(|| Op::linear(scale.recip(), -2.0 * shift / scale));
        [Op::linear(scale, 2.0 * shift), self.saturate()].into_iter().chain(decode).collect()
    }
}
