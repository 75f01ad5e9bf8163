//! Matrix products.

mod backward;
mod dot;
mod inner_product;
mod reference;
#[cfg(test)]
mod tests;
mod tiled;

pub use inner_product::InnerProduct;

use crate::gemm::{Epilogue, Finish, finish_builders, flops};
use crate::memory::{Dims, broadcast_dims};
use crate::plan::{Decline, Describe, Implementation, Signature};
use crate::{Layout, MemoryDesc, Result, ensure};

/// The product of `[batch..., M, K]` and `[batch..., K, N]`, whose batch axes broadcast.
///
/// Transpose a factor with [`MemoryDesc::permute`]. Bias and post-ops take the last axis as the
/// channels. If the second factor is used again, leave its layout open and reorder it once.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType::F32, Layout, Matmul, MemoryDesc, ProductArgs};
///
/// let cpu = Cpu::new()?;
/// let row = MemoryDesc::new(&[1, 2], F32, Layout::RowMajor)?;
/// let plan = Matmul::new(&row.permute(&[1, 0])?, &row).plan_forward(&cpu)?;
/// let mut table = [0f32; 4];
/// plan.execute(&cpu, ProductArgs::new(&[2f32, 3.0], &[10f32, 100.0], &mut table))?;
/// assert_eq!(table, [20.0, 200.0, 30.0, 300.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    src: MemoryDesc,
    weights: MemoryDesc,
    finish: Finish,
}

impl Matmul {
    /// Multiplies `src`, on the left, by `weights`.
    pub fn new(src: &MemoryDesc, weights: &MemoryDesc) -> Self {
        Matmul { src: src.clone(), weights: weights.clone(), finish: Finish::default() }
    }
}

finish_builders!(Matmul, |rank| rank - 1);

/// A validated product.
#[derive(Clone, Debug)]
pub struct Problem {
    batch: Dims,
    rows: usize,
    columns: usize,
    depth: usize,
    /// The source is `[rows, depth...]` and the weights are `[columns, depth...]`.
    inner_product: bool,
    epilogue: Epilogue,
}

/// Where the elements of a batch of matrices lie.
#[derive(Clone, Debug)]
struct Matrices {
    /// For each of the problem's batch axes; 0 where it is broadcast.
    batch_strides: Dims,
    row_stride: usize,
    column_stride: usize,
}

impl Problem {
    fn describe(
        operation: &'static str,
        [src, weights]: [&MemoryDesc; 2],
        finish: &Finish,
        mut problem: Problem,
    ) -> Result<(Problem, Signature)> {
        let dims = [&problem.batch[..], &[problem.rows, problem.columns]].concat();
        let dst = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;

        let factors =
            Signature::default().input("src", src).input("weights", weights).flops(problem.flops());
        let signature;
        (problem.epilogue, signature) = finish.describe(operation, factors, dst, dims.len() - 1)?;
        Ok((problem, signature))
    }

    fn flops(&self) -> u64 {
        flops(self.batch.iter().chain(&[self.rows, self.columns, self.depth]))
    }

    /// The source as `rows` by `depth` matrices, if its layout can be read so.
    fn left(&self, src: &MemoryDesc) -> Option<Matrices> {
        if self.inner_product {
            self.matrices(&src.reshape(&[self.rows, self.depth]).ok()??)
        } else {
            self.matrices(src)
        }
    }

    /// The weights as `depth` by `columns` matrices, if their layout can be read so.
    fn right(&self, weights: &MemoryDesc) -> Option<Matrices> {
        if self.inner_product {
            self.matrices(
                &weights.reshape(&[self.columns, self.depth]).ok()??.permute(&[1, 0]).ok()?,
            )
        } else {
            self.matrices(weights)
        }
    }

    fn matrices(&self, desc: &MemoryDesc) -> Option<Matrices> {
        let dims = [&self.batch[..], &desc.dims()[desc.rank() - 2..]].concat();
        let view = desc.broadcast_to(&dims).ok()??;
        let mut strides = view
            .strides()?
            .iter()
            .map(|&stride| usize::try_from(stride).ok())
            .collect::<Option<Dims>>()?;
        let (column_stride, row_stride) = (strides.pop()?, strides.pop()?);
        Some(Matrices { batch_strides: strides, row_stride, column_stride })
    }

    /// The source as the fast kernels want it, with contiguous rows: as it is given, if that will do.
    fn contiguous_left(&self, src: &MemoryDesc) -> Result<(MemoryDesc, Matrices), Decline> {
        let usable = |desc: MemoryDesc| {
            self.left(&desc)
                .filter(|left| left.column_stride == 1 || self.depth == 1)
                .map(|left| (desc, left))
        };
        let given =
            (src.data_type() == crate::DataType::F32).then(|| usable(src.clone())).flatten();
        given.or_else(|| usable(src.row_major().f32())).ok_or("the batch is too large")
    }

    /// Where matrix `index` of the batch begins.
    fn batch_offset(&self, batch_strides: &[usize], mut index: usize) -> usize {
        let along_axis = |(&size, &stride): (&usize, &usize)| {
            let at = index % size;
            index /= size;
            at * stride
        };
        self.batch.iter().zip(batch_strides).rev().map(along_axis).sum()
    }
}

const IMPLEMENTATIONS: &[Implementation<Problem>] = &[
    Implementation { name: "dot", plan: dot::plan },
    Implementation { name: "tiled", plan: tiled::plan },
    Implementation { name: "reference", plan: reference::plan },
];

impl Describe for Matmul {
    const NAME: &'static str = "matmul";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (src, weights) = (&self.src, &self.weights);
        let (Some((src_batch, &[rows, depth])), Some((weights_batch, &[weights_depth, columns]))) =
            (src.dims().split_last_chunk(), weights.dims().split_last_chunk())
        else {
            return Err(crate::Error::invalid(
                Self::NAME,
                format!("{src} and {weights} should each have two axes or more"),
            ));
        };
        ensure!(
            depth == weights_depth,
            Self::NAME,
            "{src} has {depth} columns but {weights} has {weights_depth} rows"
        );
        let batch = broadcast_dims(Self::NAME, src_batch, weights_batch)?;
        let problem = Problem {
            batch,
            rows,
            columns,
            depth,
            inner_product: false,
            epilogue: Epilogue::default(),
        };
        Problem::describe(Self::NAME, [src, weights], &self.finish, problem)
    }
}
