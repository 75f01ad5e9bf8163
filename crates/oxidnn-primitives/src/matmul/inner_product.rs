//! The fully connected layer, as a matrix product.

use super::{IMPLEMENTATIONS, Problem};
use crate::gemm::{Epilogue, Finish, finish_builders};
use crate::memory::Dims;
use crate::plan::{Describe, Implementation, Signature};
use crate::{MemoryDesc, Result, ensure};

/// A fully connected layer: `[batch, in...]` and weights `[out, in...]` give `[batch, out]`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType::F32, InnerProduct, Layout, MemoryDesc, ProductArgs};
///
/// let cpu = Cpu::new()?;
/// let pair = MemoryDesc::new(&[1, 2], F32, Layout::RowMajor)?;
/// let plan = InnerProduct::new(&pair, &pair).bias().plan_forward(&cpu)?;
/// let mut sum = [0f32];
/// plan.execute(&cpu, ProductArgs::new(&[2f32, 3.0], &[10f32, 100.0], &mut sum).bias(&[1f32]))?;
/// assert_eq!(sum, [321.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InnerProduct {
    src: MemoryDesc,
    weights: MemoryDesc,
    pub(super) finish: Finish,
}

impl InnerProduct {
    /// Multiplies each row of `src` with each row of `weights`.
    pub fn new(src: &MemoryDesc, weights: &MemoryDesc) -> Self {
        InnerProduct { src: src.clone(), weights: weights.clone(), finish: Finish::default() }
    }
}

finish_builders!(InnerProduct, |_| 1);

impl Describe for InnerProduct {
    const NAME: &'static str = "inner product";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (src, weights) = (&self.src, &self.weights);
        let fits = src.rank() >= 2 && src.dims().get(1..) == weights.dims().get(1..);
        ensure!(
            fits,
            Self::NAME,
            "src {src} and weights {weights} should agree in all axes but the first, and have two or more"
        );
        let (rows, columns, depth) =
            (src.dims()[0], weights.dims()[0], src.dims()[1..].iter().product());
        let problem = Problem {
            batch: Dims::new(),
            rows,
            columns,
            depth,
            inner_product: true,
            epilogue: Epilogue::default(),
        };
        Problem::describe(Self::NAME, [src, weights], &self.finish, problem)
    }
}
