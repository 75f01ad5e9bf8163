//! The gradients of a matrix product: products again, summed over any axes that were broadcast.

use super::{InnerProduct, Matmul, Problem};
use crate::gemm::{Finish, Gradient};
use crate::memory::Dims;
use crate::plan::{Call, Chain, Choice, Decline, Describe, Implementation, Signature};
use crate::{
    DataBackward, DataType, Layout, MemoryDesc, Plan, Primitive, ReduceOp, Reduction, Result,
    WeightsBackward,
};

/// A validated gradient.
#[derive(Debug)]
pub struct GradientProblem {
    forward: Problem,
    of_weights: bool,
}

const IMPLEMENTATIONS: &[Implementation<GradientProblem>] = &[
    Implementation { name: "matmul", plan: |problem, call| problem.plan(call, false) },
    Implementation { name: "reference", plan: |problem, call| problem.plan(call, true) },
];

fn describe<Forward: Primitive<Problem = Problem>>(
    operation: &'static str,
    gradient: &Gradient<Forward>,
    finish: &Finish,
) -> Result<(GradientProblem, Signature)> {
    let forward = gradient.forward.describe()?.0;
    let signature = gradient.signature(operation, finish, forward.flops())?;
    Ok((GradientProblem { forward, of_weights: gradient.of_weights }, signature))
}

macro_rules! gradients {
    ($($descriptor:ty: $name:literal,)*) => {$(
        impl Describe for $descriptor {
            const NAME: &'static str = $name;
            const IMPLEMENTATIONS: &'static [Implementation<GradientProblem>] = IMPLEMENTATIONS;
            type Problem = GradientProblem;

            fn describe(&self) -> Result<(GradientProblem, Signature)> {
                describe(Self::NAME, &self.0, &self.0.forward.finish)
            }
        }
    )*};
}

gradients! {
    DataBackward<Matmul>: "matmul data gradient",
    WeightsBackward<Matmul>: "matmul weight gradient",
    DataBackward<InnerProduct>: "inner product data gradient",
    WeightsBackward<InnerProduct>: "inner product weight gradient",
}

fn plain(dims: &[usize]) -> Result<MemoryDesc> {
    MemoryDesc::new(dims, DataType::F32, Layout::RowMajor)
}

fn transposed(matrices: &MemoryDesc) -> Result<MemoryDesc> {
    let mut axes = Dims::from_iter(0..matrices.rank());
    axes.swap(matrices.rank() - 2, matrices.rank() - 1);
    matrices.permute(&axes)
}

impl GradientProblem {
    fn plan(&self, call: &Call, reference: bool) -> Result<Choice, Decline> {
        let forward = &self.forward;
        // With one matrix of weights, the batch is just more rows, and needs no sum of its own.
        let weights = if self.of_weights { &call.outputs[0] } else { &call.inputs[1] };
        let flat = forward.inner_product
            || (self.of_weights && weights.dims().iter().rev().skip(2).all(|&size| size == 1));
        let wanted = |given: &MemoryDesc| {
            let as_it_lies =
                !flat && given.strides().is_some() && given.data_type() == DataType::F32;
            if as_it_lies { given.clone() } else { given.row_major().f32() }
        };
        let inputs = vec![wanted(&call.inputs[0]), wanted(&call.inputs[1])];
        let order: &[usize] =
            if self.of_weights && !forward.inner_product { &[1, 0] } else { &[0, 1] };
        let chain = Chain::new(call, reference);
        let steps = self
            .product(&inputs, flat)
            .and_then(|product| steps(&chain, product, &call.outputs[0]));
        chain.choice(inputs, order, steps)
    }

    fn product(&self, inputs: &[MemoryDesc], flat: bool) -> Result<Matmul> {
        let Problem { columns, depth, inner_product, .. } = self.forward;
        let rows = self.forward.rows * self.forward.batch.iter().product::<usize>();
        Ok(match (self.of_weights, inner_product) {
            (false, true) => Matmul::new(&inputs[0], &plain(&[columns, depth])?),
            (true, true) => Matmul::new(&transposed(&inputs[0])?, &plain(&[rows, depth])?),
            (false, false) => Matmul::new(&inputs[0], &transposed(&inputs[1])?),
            (true, false) if flat => {
                Matmul::new(&transposed(&plain(&[rows, depth])?)?, &plain(&[rows, columns])?)
            }
            (true, false) => Matmul::new(&transposed(&inputs[1])?, &inputs[0]),
        })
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
