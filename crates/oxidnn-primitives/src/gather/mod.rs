//! Picking indices of an axis.

mod reference;
mod rows;
#[cfg(test)]
mod tests;

use crate::memory::Dims;
use crate::plan::{Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Error, Layout, MemoryDesc, Plan, Result, ensure};

/// Picks indices of one axis, as an embedding picks rows of its table.
///
/// The source has any type, and is read where it lies unless its layout is blocked. The indices are
/// `i64` or `i32`, and their axes take the place of that axis. A negative index counts from the
/// end, and one outside the axis is an error.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Gather, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let table = MemoryDesc::new(&[3, 2], DataType::F32, Layout::RowMajor)?;
/// let indices = MemoryDesc::new(&[2], DataType::I64, Layout::RowMajor)?;
/// let plan = Gather::new(&table, &indices, 0).plan_forward(&cpu)?;
/// let mut dst = [0f32; 4];
/// plan.execute(&cpu, &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[-1i64, 0], &mut dst)?;
/// assert_eq!(dst, [4.0, 5.0, 0.0, 1.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    src: MemoryDesc,
    indices: MemoryDesc,
    axis: usize,
    dst: Option<MemoryDesc>,
}

impl Gather {
    /// Picks along `axis` of `src`. The result's axes lie in the order of the source's.
    pub fn new(src: &MemoryDesc, indices: &MemoryDesc, axis: usize) -> Self {
        Gather { src: src.clone(), indices: indices.clone(), axis, dst: None }
    }

    /// Sets the result's layout.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Gather { dst: Some(dst.clone()), ..self }
    }

    /// Plans to write the result to a buffer of its own.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }
}

impl Plan<Gather> {
    /// Writes what `indices` pick of `src` to `dst`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        indices: impl Into<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[src.into(), indices.into()], &mut [dst.into()], None)
    }
}

impl Describe for Gather {
    const NAME: &'static str = "gather";
    const IMPLEMENTATIONS: &'static [Implementation<usize>] = &[
        Implementation { name: "rows", plan: rows::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    /// The axis.
    type Problem = usize;

    fn describe(&self) -> Result<(usize, Signature)> {
        let &Gather { ref src, ref indices, axis, ref dst } = self;
        ensure!(axis < src.rank(), Self::NAME, "{src} has no axis {axis}");
        let is_index = matches!(indices.data_type(), DataType::I64 | DataType::I32);
        ensure!(is_index, Self::NAME, "the indices {indices} should be i64 or i32");
        let mut dims = Dims::from(&src.dims()[..axis]);
        dims.extend_from_slice(indices.dims());
        dims.extend_from_slice(&src.dims()[axis + 1..]);
        let open = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;
        let dst = dst.as_ref().unwrap_or(&open);
        ensure!(dst.any() == open, Self::NAME, "dst is {dst}, but should be {open}");
        let signature = Signature::default().input("src", src).input("indices", indices);
        Ok((axis, signature.output("dst", dst)))
    }
}

/// The index from the start of an axis of `size`, if it lies on it.
#[inline(always)]
fn resolve(index: i64, size: usize) -> Option<usize> {
    let from_start = if index < 0 { index + size as i64 } else { index };
    ((from_start as u64) < size as u64).then_some(from_start as usize)
}

/// Refuses the first index that is outside an axis of `size`.
fn check(indices: &[i64], size: usize) -> Result<()> {
    indices.iter().find(|&&index| resolve(index, size).is_none()).map_or(Ok(()), |index| {
        Err(Error::invalid(Gather::NAME, format!("index {index} is outside an axis of {size}")))
    })
}
