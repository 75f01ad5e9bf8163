//! Finding the distinct indices of an axis.

use crate::{DataType, Element, Result, Tensor};
use std::cmp::Ordering;

/// What [`Tensor::distinct`] finds. Each is a vector of `i64`.
#[derive(Debug)]
pub struct Distinct {
    /// The first index of each kind.
    pub firsts: Tensor,
    /// For each index, the number of its kind.
    pub kinds: Tensor,
    /// How many indices each kind has.
    pub counts: Tensor,
}

/// The indices of equal rows, in the order of their values. NaN equals itself, and comes last.
fn groups<T: Element + PartialOrd>(rows: &Tensor) -> Result<Vec<Vec<i64>>> {
    let (values, count) = (rows.cast(T::TYPE)?.to_vec::<T>()?, rows.dims()[0]);
    let (len, is_nan) = (values.len() / count.max(1), |x: &T| x.partial_cmp(x).is_none());
    let row = |at: i64| &values[at as usize * len..][..len];
    let compare = |&a: &i64, &b: &i64| {
        let mut orders = row(a)
            .iter()
            .zip(row(b))
            .map(|(a, b)| a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b))));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order = Vec::from_iter(0..count as i64);
    order.sort_by(compare);
    Ok(order.chunk_by(|a, b| compare(a, b).is_eq()).map(<[_]>::to_vec).collect())
}

impl Tensor {
    /// Sorts the indices of an axis into kinds of equal values. The kinds are numbered by their values if
    /// `is_sorted`, and else by their first indices.
    #[doc(hidden)]
    pub fn distinct(&self, axis: isize, is_sorted: bool) -> Result<Distinct> {
        let rows = self.move_axis(axis, 0)?;
        let mut groups = match self.data_type() {
            DataType::U64 => groups::<u64>(&rows)?,
            own if own.is_float() => groups::<f64>(&rows)?,
            _ => groups::<i64>(&rows)?,
        };
        if !is_sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }
        let mut kinds = vec![0; rows.dims()[0]];
        for (kind, group) in (0..).zip(&groups) {
            group.iter().for_each(|&at| kinds[at as usize] = kind);
        }
        let vector =
            |values: Vec<i64>| Tensor::from_slice(&[values.len()], &values)?.to(self.device());
        Ok(Distinct {
            firsts: vector(groups.iter().map(|group| group[0]).collect())?,
            kinds: vector(kinds)?,
            counts: vector(groups.iter().map(|group| group.len() as i64).collect())?,
        })
    }
}
