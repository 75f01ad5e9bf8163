//! Running totals along an axis.

use crate::cpu::TASK_ELEMENTS;
use crate::elementwise::typed::{Number, lane_type, with_number};
use crate::lines::Lines;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{DataType, MemoryDesc, Result, ensure};

/// What [`Cumulative`] keeps of the values so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Total {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The logarithm of the sum of their exponentials, for floats.
    LogSumExp,
}

/// Gives each position of an axis the total of the values up to it. Totals of floats are kept in `f64`.
///
/// ```
/// use oxidnn_primitives::{Cpu, Cumulative, DataType, Layout, MemoryDesc, Total};
///
/// let (cpu, mut dst) = (Cpu::new()?, [0; 3]);
/// let src = MemoryDesc::new(&[3], DataType::I32, Layout::RowMajor)?;
/// Cumulative::new(Total::Sum, &src, 0).plan_forward(&cpu)?.execute(&cpu, &[1, 2, 3], &mut dst)?;
/// assert_eq!(dst, [1, 3, 6]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative {
    total: Total,
    src: MemoryDesc,
    axis: usize,
}

impl Cumulative {
    /// Along `axis` of `src`, which may have any type.
    pub fn new(total: Total, src: &MemoryDesc, axis: usize) -> Self {
        Cumulative { total, src: src.clone(), axis }
    }
}

forward_methods!(Cumulative:
    /// Writes the running totals of `src` to `dst`.
    src
);

impl Describe for Cumulative {
    const NAME: &'static str = "running total";
    const IMPLEMENTATIONS: &'static [Implementation<(Total, Lines)>] =
        &[Implementation { name: "rows", plan }];
    type Problem = (Total, Lines);

    fn describe(&self) -> Result<((Total, Lines), Signature)> {
        let &Cumulative { total, ref src, axis } = self;
        ensure!(axis < src.rank(), Self::NAME, "{src} has no axis {axis}");
        let is_defined = total != Total::LogSumExp || src.data_type().is_float();
        ensure!(is_defined, Self::NAME, "{total:?} is not defined on {src}");
        let signature = Signature::default().input("src", src).output("dst", &src.any());
        Ok(((total, Lines::new(src.dims(), axis..axis + 1)), signature))
    }
}

fn plan(&(total, lines): &(Total, Lines), call: &Call) -> Result<Choice, Decline> {
    let own = call.inputs[0].data_type();
    let lane = if own.is_float() { DataType::F64 } else { lane_type(own) };
    let kernel = move |args: Args<'_>| match total {
        Total::Sum => {
            with_number!(lane, |N| accumulate(args, lines, |a: N, b| a.plus(b).wrapped(own)))
        }
        Total::Product => {
            with_number!(lane, |N| accumulate(args, lines, |a: N, b| a.times(b).wrapped(own)))
        }
        Total::LogSumExp => accumulate(args, lines, log_add_exp),
    };
    let desc = call.inputs[0].row_major().with_type(lane);
    Ok(Choice::new(kernel, vec![desc.clone()], vec![desc]))
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    let (high, low) = (a.greater(b), a.lesser(b));
    if high.is_infinite() { high } else { high + (low - high).exp().ln_1p() }
}

fn accumulate<N: Number>(
    mut args: Args<'_>,
    Lines { len, inner, .. }: Lines,
    join: impl Fn(N, N) -> N + Sync,
) {
    let (src, dst, slab) = (args.input::<N>(0), args.output::<N>(0), len * inner);
    let per_task = TASK_ELEMENTS.next_multiple_of(slab);
    args.workers.for_each_chunk(dst, per_task, |task, dst, _| {
        dst.copy_from_slice(&src[task * per_task..][..dst.len()]);
        for slab in dst.chunks_exact_mut(slab) {
            (inner..slab.len()).for_each(|at| slab[at] = join(slab[at - inner], slab[at]));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, Check, any_layout, plain};

    #[test]
    fn each_line_has_its_own_total() {
        testing::for_all(10, any_layout(&[2, 3, 2], DataType::I32), |src| {
            let check = Check::exact().input(0, &[1., 2., 3., 4., 5., 6.]);
            check.gives(&Cumulative::new(Total::Sum, &src, 1), &[&[1., 2., 4., 6., 9., 12.]]);
            check.gives(&Cumulative::new(Total::Product, &src, 2), &[&[1., 2., 3., 12., 5., 30.]]);
        });
    }

    #[test]
    fn exponentials_neither_overflow_nor_lose_an_infinity() {
        let (low, high) = (f64::NEG_INFINITY, f64::INFINITY);
        let check = Check::within(1e-6).input(0, &[low, low, 1000.0, 1000.0, high, high]);
        let totals = [low, low, 1000.0, 1000.0 + 2f64.ln(), high, high];
        check.gives(&Cumulative::new(Total::LogSumExp, &plain(&[6]), 0), &[&totals]);
    }
}
