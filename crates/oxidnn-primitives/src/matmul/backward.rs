//! The gradients of a matrix product: products again, summed over any axes that were broadcast.

use super::{Matmul, Problem, transposed};
use crate::gemm::{FactorGradient, Finish};
use crate::memory::Dims;
use crate::plan::{
    Call, Chain, Choice, Decline, Describe, Implementation, Signature, Slices, decline_unless,
};
use crate::{
    DataBackward, DataType, Layout, MemoryDesc, Plan, Precision, Primitive, ReduceOp, Reduction,
    Request, Result, WeightsBackward,
};

/// A validated gradient.
#[derive(Debug)]
pub struct GradientProblem {
    forward: Problem,
    pub(super) of_weights: bool,
}

/// With fewer terms, adding up the slices would cost more than the cache saves. So it would if the
/// result were nearly as large as a slice's copy.
const LEAST_TERMS: usize = 512;

const IMPLEMENTATIONS: &[Implementation<GradientProblem>] = &[
    Implementation { name: "by rows", plan: GradientProblem::plan_by_rows },
    Implementation { name: "matmul", plan: |problem, call| problem.plan(call, false) },
    Implementation { name: "reference", plan: |problem, call| problem.plan(call, true) },
];

macro_rules! gradient {
    ($descriptor:ty, $name:literal) => {
        impl Describe for $descriptor {
            const NAME: &'static str = $name;
            const IMPLEMENTATIONS: &'static [Implementation<GradientProblem>] = IMPLEMENTATIONS;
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

    /// With one matrix of weights, the batch is just more rows, and needs no sum of its own.
    fn is_flat(&self, result: &MemoryDesc) -> bool {
        self.of_weights && result.dims().iter().rev().skip(2).all(|&size| size == 1)
    }

    /// A layer's weight gradient transposes one factor, and so takes some rows at a time.
    fn plan_by_rows(&self, call: &Call) -> Result<Choice, Decline> {
        let (&Problem { rows, columns, depth, ref batch, .. }, result) =
            (&self.forward, &call.outputs[0]);
        decline_unless(
            self.is_flat(result) && result.rank() == 2,
            "it is not the gradient of one matrix of weights",
        )?;
        let slices = Slices::new(
            rows * batch.iter().product::<usize>(),
            columns.max(depth),
            LEAST_TERMS.max(2 * columns.min(depth)),
            true,
        )?;
        let mut call = call.clone();
        call.inputs.iter_mut().for_each(|own| *own = own.row_major());
        let part = |rows| GradientProblem {
            forward: Problem { rows, batch: Default::default(), ..self.forward.clone() },
            of_weights: true,
        };
        let cut = |own: &MemoryDesc, rows| {
            Ok(plain(&[rows, own.dims()[own.rank() - 1]])?.with_type(own.data_type()))
        };
        slices.choice(&call, IMPLEMENTATIONS, part, cut)
    }

    /// The call's inputs are diff_dst and the other factor.
    pub(super) fn plan(&self, call: &Call, reference: bool) -> Result<Choice, Decline> {
        let given = &call.outputs[0];
        let flat = self.is_flat(given);
        let are_bf16 = call.isa.has_bf16() && call.has_bf16_kernels(&call.inputs);
        let factor_type = if are_bf16 { DataType::Bf16 } else { DataType::F32 };
        let wanted = |given: &MemoryDesc| match given.strides() {
            Some(_) if !flat && given.data_type() == factor_type => given.clone(),
            Some(_) if !flat => given.compact().with_type(factor_type),
            _ => given.row_major().with_type(factor_type),
        };
        let inputs = vec![wanted(&call.inputs[0]), wanted(&call.inputs[1])];

        // A layer's weights lie column by column, and so their gradient is computed as its transpose.
        let by_columns = flat && !given.is_row_major() && transposed(given).is_row_major();
        let result = if by_columns { given.clone() } else { given.row_major() };
        let product = self.product(&inputs, flat, by_columns);
        let is_one_step = product.as_ref().is_ok_and(|own| {
            own.infer().is_ok_and(|own| own[0].element_count() == given.element_count())
        });
        let keeps_type = are_bf16 && is_one_step && call.requests[0] != Request::Add;
        let result = if keeps_type { result } else { result.f32() };
        let order: &[usize] = if self.of_weights && !by_columns { &[1, 0] } else { &[0, 1] };
        let call =
            &call.with_precision(if call.allows_bf16() { Precision::Bf16 } else { Precision::F32 });
        let chain = Chain::new(call, result.clone(), reference);
        let steps = product.and_then(|product| steps(&chain, product, &result));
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
        let (diff_dst, src) = (
            plain(&[rows, columns])?.with_type(diff_dst.data_type()),
            plain(&[rows, depth])?.with_type(factor.data_type()),
        );
        let (left, right) = if by_columns { (diff_dst, src) } else { (src, diff_dst) };
        Ok(Matmul::new(&transposed(&left), &right))
    }
}

/// The product, and if that has more elements than the result, their sum.
fn steps(chain: &Chain<'_>, product: Matmul, result: &MemoryDesc) -> Result<(Plan, Option<Plan>)> {
    let full = product.infer()?[0].row_major().with_type(result.data_type());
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
