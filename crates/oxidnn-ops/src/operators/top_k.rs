//! The greatest or least values along an axis.

use super::wide::{self, Wide};
use super::{Builtin, exactly, resolve_axis};
use crate::kernel::{Call, Prepared};
use crate::{DataType, Error, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// Gives the `count` greatest values along an axis, in order, and their indices as `i64`.
///
/// It takes any type. NaN counts as greater than any number, and the first of equal values comes
/// before the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TopK {
    /// The axis that is searched.
    pub axis: isize,
    /// How many values are kept.
    pub count: usize,
    /// The least values are kept instead.
    pub least: bool,
    /// NaN comes first among the least values too, as in NumPy's `argmin`.
    pub nan_first: bool,
}

impl TopK {
    /// Keeps the `count` greatest values along `axis`.
    pub fn new(axis: isize, count: usize) -> Self {
        TopK { axis, count, least: false, nan_first: false }
    }

    setters! {
        /// Sets whether the least values are kept instead.
        least(least: bool) = least;
        /// Sets whether NaN comes first among the least values too.
        nan_first(nan_first: bool) = nan_first;
    }

    fn search<W: Wide>(&self, call: &Call<'_>) -> Result<Prepared> {
        let (src, &TopK { count, least, nan_first, .. }) = (&call.inputs()[0], self);
        let axis = resolve_axis(self, self.axis, src)?;
        let (len, total) = (src.dims()[axis], src.element_count());
        wide::along_lines(call, &[axis], move |inputs, outputs| {
            let (mut values, mut order) = (vector(len, W::default())?, vector(len, 0)?);
            for line in 0..total / len {
                wide::load(inputs[0], line * len, &mut values);
                let compare = |&a: &usize, &b: &usize| {
                    let is_number = |index: usize| !values[index].float().is_nan();
                    let ranking = match values[a].partial_cmp(&values[b]) {
                        Some(ascending) if least => ascending,
                        Some(ascending) => ascending.reverse(),
                        None if least && !nan_first => is_number(b).cmp(&is_number(a)),
                        None => is_number(a).cmp(&is_number(b)),
                    };
                    ranking.then(a.cmp(&b))
                };
                order.iter_mut().zip(0..).for_each(|(place, index)| *place = index);
                order.select_nth_unstable_by(count - 1, compare).0.sort_unstable_by(compare);
                for (position, &index) in (line * count..).zip(&order[..count]) {
                    wide::store(&[values[index]], &mut outputs[0], position);
                    wide::store(&[index as i64], &mut outputs[1], position);
                }
            }
            Ok(())
        })
    }
}

fn vector<T: Copy>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        Error::unsupported("top k", format!("a line of {len} values does not fit in memory"))
    })?;
    values.resize(len, value);
    Ok(values)
}

impl Operator for TopK {
    fn name(&self) -> &'static str {
        "top k"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src] = exactly(self, inputs)?;
        let (axis, mut dims) = (resolve_axis(self, self.axis, src)?, src.dims().to_vec());
        let count = self.count;
        ensure!(count <= dims[axis], self.name(), "axis {axis} of {src} has no {count} values");
        dims[axis] = count;
        let values = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;
        Ok(vec![values.clone(), values.with_type(DataType::I64)])
    }
}

impl Builtin for TopK {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        match call.inputs()[0].data_type().is_float() {
            true => self.search::<f64>(call),
            false => self.search::<i64>(call),
        }
    }
}
