//! Matrix products of `f64` and of integers, for which the microkernel has no form.

use crate::cpu::TASK_ELEMENTS;
use crate::elementwise::reference::broadcast_offset;
use crate::elementwise::typed::{Number, lane_type, with_number};
use crate::gemm::flops;
use crate::memory::{Dims, broadcast_dims};
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{Error, Layout, MemoryDesc, Result, ensure};
use oxidnn_simd::dispatch;

/// The rows that share each pass over the right factor.
const ROWS: usize = 8;

/// The product of `[batch..., M, K]` and `[batch..., K, N]`, in the factors' one type, which may be any. The
/// batch axes broadcast. [`Matmul`](crate::Matmul) is much faster for the types that it takes.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, WideMatmul};
///
/// let (cpu, mut dst) = (Cpu::new()?, [0i64]);
/// let matrix = |dims: &[usize]| MemoryDesc::new(dims, DataType::I64, Layout::RowMajor);
/// let plan = WideMatmul::new(&matrix(&[1, 2])?, &matrix(&[2, 1])?).plan_forward(&cpu)?;
/// plan.execute(&cpu, &[(&[1i64 << 60, 1]).into(), (&[2i64, 3]).into()], &mut dst)?;
/// assert_eq!(dst, [(1 << 61) + 3]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WideMatmul([MemoryDesc; 2]);

impl WideMatmul {
    /// Multiplies `left` by `right`.
    pub fn new(left: &MemoryDesc, right: &MemoryDesc) -> Self {
        WideMatmul([left, right].map(Clone::clone))
    }
}

forward_methods!(WideMatmul:
    /// Writes the product of the two `srcs` to `dst`.
    srcs
);

/// A validated product.
#[derive(Clone, Debug)]
pub struct Problem {
    /// Those of the two factors and of the result.
    batches: [Dims; 3],
    rows: usize,
    depth: usize,
    columns: usize,
}

impl Describe for WideMatmul {
    const NAME: &'static str = "matmul";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] =
        &[Implementation { name: "wide", plan }];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let [left, right] = &self.0;
        let ([own @ .., rows, depth], [other @ .., steps, columns]) = (left.dims(), right.dims())
        else {
            return Err(Error::invalid(
                Self::NAME,
                format!("{left} and {right} should be matrices"),
            ));
        };
        let fits = depth == steps && left.data_type() == right.data_type();
        ensure!(fits, Self::NAME, "{left} cannot be multiplied by {right}");
        let batch = broadcast_dims(Self::NAME, own, other)?;
        let dims = [&batch[..], &[*rows, *columns]].concat();
        let dst = MemoryDesc::new(&dims, left.data_type(), Layout::Any)?;
        let signature =
            Signature::default().input("left", left).input("right", right).output("dst", &dst);
        let problem = Problem {
            batches: [own.into(), other.into(), batch],
            rows: *rows,
            depth: *depth,
            columns: *columns,
        };
        Ok((problem, signature.flops(flops(dims.iter().chain([depth])))))
    }
}

fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (problem, lane) = (problem.clone(), lane_type(call.inputs[0].data_type()));
    let wanted =
        |all: &[MemoryDesc]| all.iter().map(|own| own.row_major().with_type(lane)).collect();
    let kernel = move |args: Args<'_>| with_number!(lane, |N| problem.run::<N>(args));
    Ok(Choice::new(kernel, wanted(&call.inputs), wanted(&call.outputs)))
}

impl Problem {
    /// The numbers of the two matrices that make this one of the result.
    fn factors(&self, mut matrix: usize) -> [usize; 2] {
        let mut index = self.batches[2].clone();
        for size in index.iter_mut().rev() {
            (*size, matrix) = (matrix % *size, matrix / *size);
        }
        [0, 1].map(|side| broadcast_offset(&self.batches[side], &index))
    }

    fn run<N: Number>(&self, mut args: Args<'_>) {
        let Problem { rows, depth, columns, .. } = *self;
        let (isa, [left, right], dst) =
            (args.isa, [0, 1].map(|at| args.input::<N>(at)), args.output::<N>(0));
        let task_rows = (TASK_ELEMENTS / columns.saturating_mul(depth).max(1)).max(ROWS);
        args.workers.for_each_chunk(dst, task_rows * columns, |task, mut dst, _| {
            dst.fill(N::ZERO);
            let mut row = task * task_rows;
            while !dst.is_empty() {
                let count = ROWS.min(rows - row % rows).min(dst.len() / columns);
                let [own, other] = self.factors(row / rows);
                let left = &left[(own * rows + row % rows) * depth..];
                let steps =
                    right[other * depth * columns..][..depth * columns].chunks_exact(columns);
                let sums = dst.split_off_mut(..count * columns).expect("so many are left");
                dispatch!(isa, |_simd| for (step, values) in steps.enumerate() {
                    for (at, sums) in sums.chunks_exact_mut(columns).enumerate() {
                        let factor = left[at * depth + step];
                        for (sum, &value) in sums.iter_mut().zip(values) {
                            *sum = sum.plus(factor.times(value));
                        }
                    }
                });
                row += count;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, Check, cpus, plain};
    use crate::{DataType, Matmul};
    use proptest::sample::select;

    #[test]
    fn it_agrees_with_the_product_of_floats() {
        let sizes = (
            1..20usize,
            0..9usize,
            1..12usize,
            select(&[DataType::F64, DataType::I32, DataType::I64]),
        );
        testing::for_all(30, sizes, |(rows, depth, columns, own)| {
            let (left, right) = (plain(&[2, 1, rows, depth]), plain(&[3, depth, columns]));
            let values = [1.0, -2.0, 3.0, 0.0, 5.0, -1.0, 2.0];
            let (check, cpu) =
                (Check::exact().input(0, &values).input(1, &values[..5]), &cpus()[0]);
            let wanted =
                check.results(&Matmul::new(&left, &right).plan_forward(cpu).unwrap(), cpu, &[]);
            check.gives(
                &WideMatmul::new(&left.with_type(own), &right.with_type(own)),
                &[&wanted[0]],
            );
        });
    }
}
