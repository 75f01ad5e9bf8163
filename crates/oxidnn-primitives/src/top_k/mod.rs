//! The greatest or least values along an axis.

mod reference;
mod select;
#[cfg(test)]
mod tests;

use crate::memory::Dims;
use crate::plan::{Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Result, ensure};

/// Finds the greatest values along an axis, in order, and their indices as `i64`.
///
/// It takes any type. NaN counts as greater than any number, and the first of equal values comes
/// before the others. Ask the plan for the layout of the results, or set it with [`TopK::dst`].
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, TopK};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[4], DataType::F32, Layout::RowMajor)?;
/// let (mut values, mut indices) = ([0f32; 2], [0i64; 2]);
/// let plan = TopK::new(&src, 0, 2).plan_forward(&cpu)?;
/// plan.execute(&cpu, &[3f32, 9.0, 1.0, 4.0], &mut values, &mut indices)?;
/// assert_eq!((values, indices), ([9.0, 4.0], [1, 3]));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    src: MemoryDesc,
    dst: Option<MemoryDesc>,
    ranking: Ranking,
}

/// What is kept of each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ranking {
    axis: usize,
    count: usize,
    least: bool,
    nan_first: bool,
}

impl Ranking {
    fn puts_nan_first(self) -> bool {
        self.nan_first || !self.least
    }
}

impl TopK {
    /// Keeps the `count` greatest values along `axis` of `src`.
    pub fn new(src: &MemoryDesc, axis: usize, count: usize) -> Self {
        let ranking = Ranking { axis, count, least: false, nan_first: false };
        TopK { src: src.clone(), dst: None, ranking }
    }

    /// Sets whether the least values are kept instead.
    pub fn least(mut self, least: bool) -> Self {
        self.ranking.least = least;
        self
    }

    /// Sets whether NaN comes first among the least values too, as in NumPy's `argmin`.
    pub fn nan_first(mut self, nan_first: bool) -> Self {
        self.ranking.nan_first = nan_first;
        self
    }

    /// Sets the layout of the values, which the indices have too.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        TopK { dst: Some(dst.clone()), ..self }
    }

    /// Plans to write both results. [`Plan::new`] can skip one.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }
}

impl Plan<TopK> {
    /// Writes the values that are kept of `src`, and their indices.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        values: impl Into<BufferMut<'a>>,
        indices: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[src.into()], &mut [values.into(), indices.into()], None)
    }
}

impl Describe for TopK {
    const NAME: &'static str = "top k";
    const IMPLEMENTATIONS: &'static [Implementation<Ranking>] = &[
        Implementation { name: "select", plan: select::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Ranking;

    fn describe(&self) -> Result<(Ranking, Signature)> {
        let (src, Ranking { axis, count, .. }) = (&self.src, self.ranking);
        ensure!(axis < src.rank(), Self::NAME, "{src} has no axis {axis}");
        let mut dims = Dims::from(src.dims());
        ensure!(count <= dims[axis], Self::NAME, "axis {axis} of {src} has no {count} values");
        dims[axis] = count;
        let open = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;
        let dst = self.dst.as_ref().unwrap_or(&open);
        ensure!(dst.any() == open, Self::NAME, "dst is {dst}, but should be {open}");
        let signature = Signature::default().input("src", src).output("values", dst);
        Ok((self.ranking, signature.output("indices", &dst.with_type(DataType::I64))))
    }
}
