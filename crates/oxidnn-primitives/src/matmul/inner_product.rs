//! The fully connected layer: another spelling of [`Matmul`](super::Matmul).
//!
//! Its source `[batch, in...]` is the matrix `[batch, in]`, and its weights `[out, in...]` are the
//! transpose of `[in, out]`. Each pass shows matmul's implementations those views of its arguments,
//! and gives their answer back in the layer's own dimensions.

use super::backward::GradientProblem;
use super::{Matmul, Problem, transposed};
use crate::gemm::{Finish, WORD, finish_builders, integer_builder};
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature, decline_unless};
use crate::{
    DataBackward, Layout, MemoryDesc, Precision, Request, Result, WeightsBackward, ensure,
};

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
    finish: Finish,
}

impl InnerProduct {
    /// Multiplies each row of `src` with each row of `weights`.
    pub fn new(src: &MemoryDesc, weights: &MemoryDesc) -> Self {
        InnerProduct { src: src.clone(), weights: weights.clone(), finish: Finish::default() }
    }

    integer_builder!();
}

finish_builders!(InnerProduct, |_| 1);

impl Describe for InnerProduct {
    const NAME: &'static str = "inner product";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &{
        let all = [of_matmul::<0>(), of_matmul::<1>(), of_matmul::<2>(), of_matmul::<3>()];
        assert!(all.len() == Matmul::IMPLEMENTATIONS.len());
        all
    };
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (src, weights) = (&self.src, &self.weights);
        let fits = src.rank() >= 2 && src.dims().get(1..) == weights.dims().get(1..);
        ensure!(
            fits,
            Self::NAME,
            "src {src} and weights {weights} should agree in all axes but the first, and have two or more"
        );
        let (left, right) = (as_rows(src), transposed(&as_rows(weights)));
        Problem::new(Self::NAME, &left, &right)?.describe(Self::NAME, [src, weights], &self.finish)
    }
}

macro_rules! gradient {
    ($descriptor:ty, $name:literal) => {
        impl Describe for $descriptor {
            const NAME: &'static str = $name;
            const IMPLEMENTATIONS: &'static [Implementation<GradientProblem>] = &[
                Implementation {
                    name: "matmul",
                    plan: |problem, call| backward(problem, call, false),
                },
                Implementation {
                    name: "reference",
                    plan: |problem, call| backward(problem, call, true),
                },
            ];
            type Problem = GradientProblem;

            fn describe(&self) -> Result<(GradientProblem, Signature)> {
                GradientProblem::describe(Self::NAME, &self.0, &self.0.forward.finish)
            }
        }
    };
}
gradient!(DataBackward<InnerProduct>, "inner product data gradient");
gradient!(WeightsBackward<InnerProduct>, "inner product weight gradient");

/// Matmul's implementation with this index, on views of the factors as matrices.
const fn of_matmul<const INDEX: usize>() -> Implementation<Problem> {
    Implementation { name: Matmul::IMPLEMENTATIONS[INDEX].name, plan: forward::<INDEX> }
}

fn forward<const INDEX: usize>(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let mut views = call.clone();
    views.inputs[0] = as_rows(&call.inputs[0]);
    views.inputs[1] = transposed(&as_rows(&call.inputs[1]));
    // No layout of the layer's own axes has words that run on from one line into the next.
    let (weights, words_fit) = (&call.inputs[1], |terms| fills_words(&call.inputs[1], terms));
    if call.allows_bf16() && !words_fit(2) {
        views = views.with_precision(Precision::F32);
        views.inputs[1] = views.inputs[1].f32();
    }
    let is_fast = INDEX + 1 < Matmul::IMPLEMENTATIONS.len();
    decline_unless(
        !(is_fast && problem.epilogue.factors.are_bytes()) || words_fit(WORD),
        "a line ends within a word",
    )?;
    let mut choice = (Matmul::IMPLEMENTATIONS[INDEX].plan)(problem, &views)?;
    choice.inputs[0] = from_rows(&choice.inputs[0], &call.inputs[0])?;
    choice.inputs[1] = from_rows(&transposed(&choice.inputs[1]), weights)?;
    Ok(choice)
}

/// The last axis that has more than one index, of those that make up a row.
fn terms_axis(desc: &MemoryDesc) -> usize {
    (1..desc.rank()).rfind(|&axis| desc.dims()[axis] > 1).unwrap_or(1)
}

fn fills_words(desc: &MemoryDesc, terms: usize) -> bool {
    terms_axis(desc) == 1 || desc.dims()[terms_axis(desc)].is_multiple_of(terms)
}

/// The second input is one factor, and the output is the gradient of the other.
fn backward(problem: &GradientProblem, call: &Call, reference: bool) -> Result<Choice, Decline> {
    let turn = |desc: MemoryDesc, is_weights| if is_weights { transposed(&desc) } else { desc };
    let view = |desc: &MemoryDesc, is_weights| {
        let rows = as_rows(desc);
        turn(if rows.strides().is_some() { rows } else { rows.row_major() }, is_weights)
    };
    let (of_weights, mut views) = (problem.of_weights, call.clone());
    views.inputs[1] = view(&call.inputs[1], !of_weights);
    views.outputs[0] = view(&call.outputs[0], of_weights);
    // A result that is no matrix passes through scratch memory, and the plan carries out the request.
    if as_rows(&call.outputs[0]).strides().is_none() {
        views.requests[0] = Request::Write;
    }
    let mut choice = problem.plan(&views, reference)?;
    choice.inputs[1] = from_rows(&turn(choice.inputs[1].clone(), !of_weights), &call.inputs[1])?;
    choice.outputs[0] = from_rows(&turn(choice.outputs[0].clone(), of_weights), &call.outputs[0])?;
    Ok(choice)
}

/// `[rows, depth...]` as a matrix. If the layout cannot express that, it is left open.
fn as_rows(desc: &MemoryDesc) -> MemoryDesc {
    let dims = [desc.dims()[0], desc.dims()[1..].iter().product()];
    let open = || MemoryDesc::new(&dims, desc.data_type(), Layout::Any).ok();
    desc.reshape(&dims).ok().flatten().or_else(open).expect("it has as many elements")
}

/// The inverse of [`as_rows`], for a matrix that is strided or packed in panels of rows.
fn from_rows(matrix: &MemoryDesc, own: &MemoryDesc) -> Result<MemoryDesc, Decline> {
    let order = Dims::from_iter(0..own.rank());
    let desc = match [matrix.block_size(0), matrix.block_size(1)] {
        [1, 1] => matrix.reshape(own.dims()).ok().flatten(),
        [width, 1] => {
            own.packed(&order, &[(0, width)]).map(|packed| packed.with_type(matrix.data_type()))
        }
        [width, terms] => {
            let blocks = [(0, width), (terms_axis(own), terms)];
            MemoryDesc::blocked(own.dims(), matrix.data_type(), &order, &blocks).ok()
        }
    };
    desc.ok_or("the weights are too large to pack")
}
