//! The gradients of a matrix product: products again, summed over any axes that were broadcast.

use super::{Matmul, Problem, transposed};
use crate::gemm::{FactorGradient, Finish};
use crate::memory::Dims;
use crate::plan::{Call, Chain, Choice, Decline, Describe, Implementation, Signature};
use crate::{
    DataBackward, DataType, Layout, MemoryDesc, Plan, Precision, Primitive, ReduceOp, Reduction,
    Result, WeightsBackward,
};

/// A validated gradient.
#[derive(Debug)]
pub struct GradientProblem {
    forward: Problem,
    pub(super) of_weights: bool,
}

macro_rules! gradient {
    ($descriptor:ty, $name:literal) => {
        impl Describe for $descriptor {
            const NAME: &'static str = $name;
            const IMPLEMENTATIONS: &'static [Implementation<GradientProblem>] = &[
                Implementation { name: "matmul", plan: |problem, call| problem.plan(call, false) },
                Implementation {
                    name: "reference",
                    plan: |problem, call| problem.plan(call, true),
                },
            ];
            type Problem = GradientProblem;

            fn describe(&self) -> Result<(GradientProblem, Signature)> {
                GradientProblem::describe(Self::NAME, &self.0, &self.0.forward.finish)
            }
        }
    };
}
gradient!(DataBackward<Matmul>, "matmul data gradient");
gradient!(WeightsBackward<Matmul>, "matmul weight gradient");

fn plain(dims: &[usize]) -> Result<MemoryDesc> {
    MemoryDesc::new(dims, DataType::F32, Layout::RowMajor)
}

impl GradientProblem {
    pub(super) fn describe<Forward: Primitive<Problem = Problem>>(
        operation: &'static str,
        gradient: &FactorGradient<Forward>,
        finish: &Finish,
    ) -> Result<(Self, Signature)> {
        let forward = gradient.forward.describe()?.0;
        let signature = gradient.signature(operation, finish, forward.flops())?;
        Ok((GradientProblem { forward, of_weights: gradient.of_weights }, signature))
    }

    /// The call's inputs are diff_dst and the other factor.
    pub(super) fn plan(&self, call: &Call, reference: bool) -> Result<Choice, Decline> {
        let given = &call.outputs[0];
        // With one matrix of weights, the batch is just more rows, and needs no sum of its own.
        let flat = self.of_weights && given.dims().iter().rev().skip(2).all(|&size| size == 1);
        let wanted = |given: &MemoryDesc| match given.strides() {
            Some(_) if !flat && given.data_type() == DataType::F32 => given.clone(),
            Some(_) if !flat => given.compact().f32(),
            _ => given.row_major().f32(),
        };
        let inputs = vec![wanted(&call.inputs[0]), wanted(&call.inputs[1])];

        // A layer's weights lie column by column, and so their gradient is computed as its transpose.
        let by_columns = flat && !given.is_row_major() && transposed(given).is_row_major();
        let result = if by_columns { given.f32() } else { given.row_major().f32() };
        let order: &[usize] = if self.of_weights && !by_columns { &[1, 0] } else { &[0, 1] };
        let call =
            &call.with_precision(if call.allows_bf16() { Precision::Bf16 } else { Precision::F32 });
        let chain = Chain::new(call, result, reference);
        let product = self.product(&inputs, flat, by_columns);
        let steps = product.and_then(|product| steps(&chain, product, given));
        chain.choice(inputs, order, steps)
    }

    fn product(&self, inputs: &[MemoryDesc], flat: bool, by_columns: bool) -> Result<Matmul> {
        let (diff_dst, factor) = (&inputs[0], &inputs[1]);
        if !self.of_weights {
            return Ok(Matmul::new(diff_dst, &transposed(factor)));
        } else if !flat {
            return Ok(Matmul::new(&transposed(factor), diff_dst));
        }
        let Problem { columns, depth, .. } = self.forward;
        let rows = self.forward.rows * self.forward.batch.iter().product::<usize>();
        let (diff_dst, src) = (plain(&[rows, columns])?, plain(&[rows, depth])?);
        let (left, right) = if by_columns { (diff_dst, src) } else { (src, diff_dst) };
        Ok(Matmul::new(&transposed(&left), &right))
    }
}

/// The product, and if that has more elements than the result, their sum.
fn steps(chain: &Chain<'_>, product: Matmul, result: &MemoryDesc) -> Result<(Plan, Option<Plan>)> {
    let full = product.infer()?[0].row_major();
    if full.element_count() == result.element_count() {
        return Ok((chain.step(&product.dst(&full), true)?, None));
    }
    let kept = |axis: usize| {
        (axis + result.rank()).checked_sub(full.rank()).map_or(1, |own| result.dims()[own])
    };
    let axes: Vec<usize> =
        (0..full.rank()).filter(|&axis| kept(axis) != full.dims()[axis]).collect();
    let sum = Reduction::new(&full, ReduceOp::Sum, &axes)
        .dst(&plain(&Dims::from_iter((0..full.rank()).map(kept)))?);
    Ok((chain.step(&product.dst(&full), false)?, Some(chain.step(&sum, true)?)))
}
