//! Matrix products.

mod backward;
mod blocks;
mod dot;
mod inner_product;
mod reference;
mod row;
#[cfg(test)]
mod tests;
mod tiled;
mod wide;

pub use blocks::BlockMatmul;
pub use inner_product::InnerProduct;
pub use wide::WideMatmul;

use crate::gemm::{Epilogue, Factors, Finish, finish_builders, flops, integer_builder};
use crate::memory::{AxisList, Dims, broadcast_dims};
use crate::plan::{Call, Decline, Describe, Implementation, Signature};
use crate::{DataType, Error, Layout, MemoryDesc, Result, ensure};

/// The product of `[batch..., M, K]` and `[batch..., K, N]`, whose batch axes broadcast.
///
/// Transpose a factor with [`MemoryDesc::permute`]. Bias and post-ops take the last axis as the
/// channels. If the second factor is used again, leave its layout open and reorder it once.
/// Weights of `f16` or `bf16` then stay so, and are widened as they are used.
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

    integer_builder!();
}

finish_builders!(Matmul, |rank| rank - 1);

/// A validated product.
#[derive(Clone, Debug)]
pub struct Problem {
    batch: Dims,
    rows: usize,
    columns: usize,
    depth: usize,
    /// The whole batch has one matrix of weights.
    shares_weights: bool,
    epilogue: Epilogue,
}

/// Where the elements of a batch of matrices lie.
#[derive(Clone, Debug)]
struct Matrices {
    /// For each of the problem's batch axes; 0 where it is broadcast.
    batch_strides: AxisList<usize>,
    row_stride: usize,
    column_stride: usize,
}

impl Problem {
    fn new(operation: &'static str, src: &MemoryDesc, weights: &MemoryDesc) -> Result<Self> {
        let (Some((src_batch, &[rows, depth])), Some((weights_batch, &[weights_depth, columns]))) =
            (src.dims().split_last_chunk(), weights.dims().split_last_chunk())
        else {
            let reason = format!("{src} and {weights} should each have two axes or more");
            return Err(Error::invalid(operation, reason));
        };
        ensure!(
            depth == weights_depth,
            operation,
            "{src} has {depth} columns but {weights} has {weights_depth} rows"
        );
        let batch = broadcast_dims(operation, src_batch, weights_batch)?;
        let shares_weights = weights_batch.iter().all(|&size| size == 1);
        Ok(Problem { batch, rows, columns, depth, shares_weights, epilogue: Epilogue::default() })
    }

    /// Adds the bias and the post-ops, and names the arguments.
    fn describe(
        mut self,
        operation: &'static str,
        [src, weights]: [&MemoryDesc; 2],
        finish: &Finish,
    ) -> Result<(Problem, Signature)> {
        let dims = self.batched(&[self.rows, self.columns]);
        let dst = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;
        let factors =
            Signature::default().input("src", src).input("weights", weights).flops(self.flops());
        let signature;
        (self.epilogue, signature) = finish.describe(operation, factors, dst, dims.len() - 1)?;
        Ok((self, signature))
    }

    /// The dimensions of a whole batch of such matrices.
    fn batched(&self, matrix: &[usize]) -> AxisList<usize> {
        let rank = self.batch.len();
        AxisList::from_fn(rank + 2, |axis| {
            if axis < rank { self.batch[axis] } else { matrix[axis - rank] }
        })
    }

    fn flops(&self) -> u64 {
        flops(self.batch.iter().chain(&[self.rows, self.columns, self.depth]))
    }

    /// A factor as a batch of matrices, if its layout can be read so.
    fn matrices(&self, factor: &MemoryDesc) -> Option<Matrices> {
        let view =
            factor.broadcast_to(&self.batched(&factor.dims()[factor.rank() - 2..])).ok()??;
        let strides = view.strides().filter(|strides| strides.iter().all(|&stride| stride >= 0))?;
        let (stride, rank) = (|axis: usize| strides[axis].unsigned_abs(), self.batch.len());
        let batch_strides = AxisList::from_fn(rank, stride);
        Some(Matrices { batch_strides, row_stride: stride(rank), column_stride: stride(rank + 1) })
    }

    /// The source as the fast kernels want it, with contiguous rows: as it is given, if that will do.
    fn contiguous_left(&self, src: &MemoryDesc) -> Result<(MemoryDesc, Matrices), Decline> {
        if let per_word @ 2.. = self.epilogue.factors.per_word() {
            let dims = [&src.dims()[..src.rank() - 1], &[self.depth.div_ceil(per_word)]].concat();
            let in_words = MemoryDesc::new(&dims, DataType::F32, Layout::RowMajor).ok();
            let left =
                in_words.and_then(|words| self.matrices(&words)).ok_or("the batch is too large")?;
            return Ok((self.epilogue.factors.left(src, &Dims::from_iter(0..src.rank()))?, left));
        }
        let usable = |desc: MemoryDesc| {
            self.matrices(&desc)
                .filter(|left| left.column_stride == 1 || self.depth == 1)
                .map(|left| (desc, left))
        };
        let given = (src.data_type() == DataType::F32).then(|| usable(src.clone())).flatten();
        let given = given.filter(|(_, left)| !self.rereads_weights(left));
        given.or_else(|| usable(src.row_major().f32())).ok_or("the batch is too large")
    }

    /// Whether short matrices that share their weights lie apart, so that each would read them anew.
    /// Copying them into one matrix costs far less.
    fn rereads_weights(&self, left: &Matrices) -> bool {
        const FEW_ROWS: usize = 48;
        let innermost = self.batch.iter().rposition(|&size| size > 1);
        self.shares_weights
            && (2..FEW_ROWS).contains(&self.rows)
            && innermost.is_some_and(|axis| left.batch_strides[axis] != self.rows * left.row_stride)
    }

    /// The same problem, with the factors that suit its weights once those are packed.
    fn with_packed_factors(&self, call: &Call) -> Problem {
        let mut problem = self.clone();
        problem.epilogue.factors = match (self.epilogue.factors, call.inputs[1].data_type()) {
            (Factors::Floats, _) if call.allows_bf16() => {
                Factors::in_bf16(&call.inputs[0], self.columns)
            }
            (Factors::Floats, narrow @ (DataType::F16 | DataType::Bf16)) => Factors::Narrow(narrow),
            (factors, _) => factors,
        };
        problem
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

/// The view with the last two axes swapped.
fn transposed(matrices: &MemoryDesc) -> MemoryDesc {
    let mut axes = AxisList::from_fn(matrices.rank(), |axis| axis);
    axes.swap(matrices.rank() - 2, matrices.rank() - 1);
    matrices.permute(&axes).expect("it is an order of the axes")
}

impl Describe for Matmul {
    const NAME: &'static str = "matmul";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "dot", plan: dot::plan },
        Implementation { name: "row", plan: row::plan },
        Implementation { name: "tiled", plan: tiled::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let Matmul { src, weights, finish } = self;
        Problem::new(Self::NAME, src, weights)?.describe(Self::NAME, [src, weights], finish)
    }
}
