//! Determinants.

use super::{Builtin, exactly};
use crate::kernel::{Call, Prepared};
use crate::{DataType, Error, Layout, MemoryDesc, Operator, Result};

/// The determinant of each square matrix in the last two axes of an `f64` tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Determinant;

impl Operator for Determinant {
    fn name(&self) -> &'static str {
        "determinant"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src] = exactly(self, inputs)?;
        match src.dims() {
            [batch @ .., rows, columns] if rows == columns && src.data_type() == DataType::F64 => {
                Ok(vec![MemoryDesc::new(batch, DataType::F64, Layout::Any)?])
            }
            _ => {
                Err(Error::invalid(self.name(), format!("{src} should be square matrices of f64")))
            }
        }
    }
}

impl Builtin for Determinant {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let side = call.inputs()[0].dims().last().copied().unwrap_or(0);
        call.plain(move |inputs, outputs| {
            let (src, dst): (&[f64], &mut [f64]) =
                (inputs[0].as_slice()?, outputs[0].reborrow().into_slice()?);
            for (at, dst) in dst.iter_mut().enumerate() {
                *dst = eliminate(&mut src[at * side * side..][..side * side].to_vec(), side);
            }
            Ok(())
        })
    }
}

/// Gaussian elimination with partial pivoting.
fn eliminate(matrix: &mut [f64], side: usize) -> f64 {
    let mut determinant = 1.0;
    for column in 0..side {
        let size = |row: &usize| matrix[row * side + column].abs();
        let best = (column..side).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(column);
        let (pivots, below) = matrix[column * side..].split_at_mut(side);
        if best != column {
            pivots.swap_with_slice(&mut below[(best - column - 1) * side..][..side]);
            determinant = -determinant;
        }
        determinant *= pivots[column];
        if pivots[column] == 0.0 {
            return 0.0;
        }
        for row in below.chunks_exact_mut(side) {
            let factor = row[column] / pivots[column];
            row.iter_mut().zip(&*pivots).for_each(|(value, pivot)| *value -= factor * pivot);
        }
    }
    determinant
}
