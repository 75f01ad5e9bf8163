//! Sums, extremes, products and norms over any set of axes.

mod backward;
mod fold;
mod reducer;
mod reference;
mod spread;
#[cfg(test)]
mod tests;
mod typed;

pub use backward::ReductionBackward;
pub(crate) use reducer::Reducer;

use crate::elementwise::typed::Number;
use crate::memory::{Dims, Float};
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{DataType, Layout, MemoryDesc, Request, Result, ensure};
use bytemuck::cast_slice_mut;
use half::bf16;

/// How a [`Reduction`] makes one value of many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// `Σx`.
    Sum,
    /// `Σx / n`, which is NaN for no values.
    Mean,
    /// The greatest value, which is −∞ for no values.
    Max,
    /// The least value, which is +∞ for no values.
    Min,
    /// `Πx`.
    Product,
    /// `Σ|x|`.
    L1,
    /// `√Σx²`.
    L2,
    /// `Σx²`.
    SumOfSquares,
}

impl ReduceOp {
    /// Whether the gradient is the same for all values, so that [`ReductionBackward`] does not take them.
    pub fn is_linear(self) -> bool {
        matches!(self, ReduceOp::Sum | ReduceOp::Mean)
    }
}

/// Reduces a set of axes to length 1.
///
/// Sums are formed in blocks, so long ones stay accurate. A NaN among the values gives NaN.
/// It computes in `f32` for `f32`, `f16` and `bf16`, which may be mixed. With any other type, the
/// result has that type too: integers wrap around and round toward zero, and the greatest of no
/// integers is the least of the type.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, ReduceOp, Reduction};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[2, 3], DataType::F32, Layout::RowMajor)?;
/// let plan = Reduction::new(&src, ReduceOp::Mean, &[1]).plan_forward(&cpu)?;
/// assert_eq!(plan.dst_desc().dims(), [2, 1]);
/// let mut dst = [0f32; 2];
/// plan.execute(&cpu, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &mut dst)?;
/// assert_eq!(dst, [2.0, 5.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    src: MemoryDesc,
    dst: Option<MemoryDesc>,
    op: ReduceOp,
    axes: Dims,
}

impl Reduction {
    /// Reduces the `axes` of `src`, given in any order. With none, each element is reduced alone.
    pub fn new(src: &MemoryDesc, op: ReduceOp, axes: &[usize]) -> Self {
        let mut axes = Dims::from(axes);
        axes.sort_unstable();
        Reduction { src: src.clone(), dst: None, op, axes }
    }

    /// Sets the result's layout and type. By default they follow the source's.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Reduction { dst: Some(dst.clone()), ..self }
    }

    fn dst_dims(&self) -> Dims {
        let mut dims = Dims::from(self.src.dims());
        self.axes.iter().for_each(|&axis| dims[axis] = 1);
        dims
    }
}

forward_methods!(Reduction:
    /// Computes `dst` from `src`.
    src
);

impl Describe for Reduction {
    const NAME: &'static str = "reduction";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "tree", plan: plan_tree },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Reduction { src, axes, .. } = self;
        ensure!(
            axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < src.rank()),
            Self::NAME,
            "{axes:?} are not distinct axes of src {src}"
        );
        let any = MemoryDesc::new(&self.dst_dims(), src.data_type(), Layout::Any)?;
        let signature =
            Signature::default().input("src", src).output("dst", self.dst.as_ref().unwrap_or(&any));
        Ok((
            self.clone(),
            signature.expect_dims(Self::NAME, "dst", any.dims())?.floats_or_one_type(Self::NAME)?,
        ))
    }
}

fn plan_tree(reduction: &Reduction, call: &Call) -> Result<Choice, Decline> {
    match call.inputs[0].data_type() {
        DataType::F64 => return Ok(plan_typed::<f64>(reduction, call)),
        DataType::U64 => return Ok(plan_typed::<u64>(reduction, call)),
        own if !own.is_float() => return Ok(plan_typed::<i64>(reduction, call)),
        _ => {}
    }
    match call.has_bf16_kernels(&call.inputs) {
        true => Ok(plan_floats::<bf16>(reduction, call)),
        false => Ok(plan_floats::<f32>(reduction, call)),
    }
}

fn plan_floats<T: Float>(reduction: &Reduction, call: &Call) -> Choice {
    let src = call.inputs[0].compact().with_type(T::TYPE);
    let dst = call.outputs[0].in_order(&src.axis_order()).f32();
    let reducer = Reducer::new(&src, reduction.op, &reduction.axes);
    let scratch = reducer.scratch_len();
    let kernel = move |mut args: Args<'_>| {
        let (src, dst, add) = (args.input(0), args.output(0), args.request(0) == Request::Add);
        reducer.run::<T>(args.isa, &mut args.workers, src, dst, args.scratch, add);
    };
    let choice = Choice::new(kernel, vec![src], vec![dst]).shared_scratch(scratch);
    if call.requests[0] == Request::Add { choice.honours_request(0) } else { choice }
}

fn plan_typed<N: Number>(reduction: &Reduction, call: &Call) -> Choice {
    let src = call.inputs[0].compact();
    let (dst, stored) = (call.outputs[0].in_order(&src.axis_order()), src.data_type());
    let reducer = Reducer::new(&src, reduction.op, &reduction.axes);
    let scratch = reducer.scratch_len() * size_of::<N>() / size_of::<f32>();
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input(0), args.output(0));
        let parts = if scratch == 0 { &mut [] } else { cast_slice_mut(args.scratch) };
        reducer.run_typed::<N>(args.isa, &mut args.workers, (stored, src), dst, parts);
    };
    let choice = Choice::new(kernel, vec![src], vec![dst]);
    choice.shared_scratch(scratch).thread_scratch(typed::THREAD_SCRATCH)
}
