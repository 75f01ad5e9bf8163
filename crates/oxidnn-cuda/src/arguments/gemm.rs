//! Matrix products. cuBLAS stores columns, so it sees each of our matrices transposed, and `A·B` is its `Bᵀ·Aᵀ`.

use crate::int;
use oxidnn_ops::{MemoryDesc, Result};

/// One factor as cuBLAS reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Matrix {
    pub(crate) is_transposed: bool,
    pub(crate) leading: i32,
    /// From one matrix of a batch to the next.
    pub(crate) batch_stride: i64,
}

impl Matrix {
    /// Gives `None` if `[batch..., rows, columns]` must be copied first.
    pub(crate) fn of(desc: &MemoryDesc) -> Option<Matrix> {
        let axes = Vec::from_iter(
            desc.dims().iter().map(|size| size.cast_signed()).zip(desc.strides()?.iter().copied()),
        );
        let [ref batch @ .., rows, columns] = axes[..] else { return None };
        let leading = |(count, step): (isize, isize), (len, inner_step): (isize, isize)| {
            let step = if count == 1 { len } else { step };
            ((len == 1 || inner_step == 1) && step >= len).then_some(step)
        };
        let by_rows = leading(rows, columns);
        let batch = Vec::from_iter(batch.iter().filter(|axis| axis.0 > 1));
        let batch_stride = batch.last().map_or(0, |axis| axis.1);
        let is_even =
            batch.windows(2).all(|pair| pair[0].1 == pair[1].0 * pair[1].1) && batch_stride >= 0;
        let leading = by_rows.or(leading(columns, rows)).filter(|_| is_even)?.try_into().ok()?;
        Some(Matrix {
            is_transposed: by_rows.is_none(),
            leading,
            batch_stride: batch_stride as i64,
        })
    }
}

/// In cuBLAS's terms: `a` is our right factor, and the result is our row-major one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gemm {
    pub(crate) m: i32,
    pub(crate) n: i32,
    pub(crate) k: i32,
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) batch: i32,
}

impl Gemm {
    /// Of `[batch, rows, depth]` and `[batch, depth, columns]`.
    pub(crate) fn new(
        [batch, rows, depth, columns]: [usize; 4],
        [left, right]: [Matrix; 2],
    ) -> Result<Gemm> {
        Ok(Gemm {
            m: int(columns)?,
            n: int(rows)?,
            k: int(depth)?,
            a: right,
            b: left,
            batch: int(batch)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use oxidnn_ops::DataType;

    fn matrix(dims: &[usize], strides: &[isize]) -> Option<(bool, i32, i64)> {
        let own = Matrix::of(&MemoryDesc::strided(dims, DataType::F32, strides).unwrap())?;
        Some((own.is_transposed, own.leading, own.batch_stride))
    }

    #[test]
    fn factors_are_read_as_they_lie_where_that_can_be_said() {
        assert_eq!(matrix(&[3, 4], &[6, 1]), Some((false, 6, 0)));
        assert_eq!(matrix(&[2, 5, 3, 4], &[60, 12, 1, 3]), Some((true, 3, 12)));
        assert_eq!(matrix(&[5, 3, 4], &[0, 4, 1]), Some((false, 4, 0)));
        // A leading dimension may not be less than the length of what it steps over.
        assert_eq!(matrix(&[1, 4], &[1, 1]), Some((false, 4, 0)));
        assert_eq!(matrix(&[1, 4], &[1, 7]), Some((true, 7, 0)));
        for strides in
            [[0, 12, 4, 1], [120, 24, 8, 2], [60, 12, 0, 1], [60, 12, -4, 1], [-60, -12, 4, 1]]
        {
            assert_eq!(matrix(&[2, 5, 3, 4], &strides), None, "{strides:?}");
        }
    }

    #[test]
    fn the_factors_change_places() {
        let [left, right] =
            [4, 5].map(|leading| Matrix { is_transposed: false, leading, batch_stride: 0 });
        let expected = Gemm { m: 5, n: 3, k: 4, a: right, b: left, batch: 2 };
        assert_eq!(Gemm::new([2, 3, 4, 5], [left, right]).unwrap(), expected);
    }
}
