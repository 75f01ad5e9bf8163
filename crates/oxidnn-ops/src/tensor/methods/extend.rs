//! Making an axis longer. These only join and copy views, and so take every type and have gradients.

use crate::axes::resolve_axis;
use crate::operators::{Concat, Pad, Reshape, Slice};
use crate::{Result, Tensor};
use oxidnn_primitives::ensure;

/// What [`Tensor::pad`] puts around `a b c`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Border<'a> {
    /// A single value, which is converted to the tensor's type.
    Constant(&'a Tensor),
    /// `a a | a b c | c c`.
    Edge,
    /// `c b | a b c | b a`.
    Reflect,
    /// `b c | a b c | a b`.
    Wrap,
}

impl Tensor {
    /// Adds indices before and after one axis.
    ///
    /// ```
    /// use oxidnn_ops::{Tensor, ops::Border};
    ///
    /// let x = Tensor::from_slice(&[3], &[1, 2, 3])?;
    /// assert_eq!(x.pad(0, [2, 1], Border::Reflect)?.to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), oxidnn_ops::Error>(())
    /// ```
    pub fn pad(&self, axis: isize, amounts: [usize; 2], border: Border<'_>) -> Result<Tensor> {
        let (concat, [before, after]) = (Concat::new(axis), amounts);
        let position = resolve_axis("pad", axis, self.rank())?;
        if amounts == [0, 0] {
            return Ok(self.clone());
        }
        let own_value =
            |value: &Tensor| value.reshape([])?.cast(self.data_type())?.to(self.device());
        // A value that needs a gradient is joined on like any other border.
        if let Border::Constant(value) = border
            && !value.is_tracked()
        {
            return self.apply(Pad { axis: position, amounts }, &[&own_value(value)?]);
        }
        let size = self.dims()[position];
        let has_values = size > 0 || matches!(border, Border::Constant(_));
        ensure!(has_values, "pad", "axis {position} of {self:?} has no values to repeat");
        let repeated = |values: Tensor, len| {
            let mut dims = self.dims().to_vec();
            dims[position] = len;
            values.broadcast_to(&dims)
        };
        let backwards = |start, len| self.apply(Slice::new(axis, start, len).step(-1), &[]);
        let [first, last] = match border {
            Border::Constant(value) => {
                let value = own_value(value)?;
                [repeated(value.clone(), before)?, repeated(value, after)?]
            }
            Border::Edge => [
                repeated(self.slice(axis, 0..1)?, before)?,
                repeated(self.slice(axis, size - 1..size)?, after)?,
            ],
            Border::Reflect if before.max(after) < size => {
                [backwards(before, before)?, backwards(size.saturating_sub(2), after)?]
            }
            Border::Reflect => {
                let inner = size.saturating_sub(2);
                let period = self.apply(concat, &[&backwards(inner, inner)?])?;
                return period.cycled(position, before, size.saturating_add(after));
            }
            Border::Wrap => return self.cycled(position, before, size.saturating_add(after)),
        };
        // Fast kernels decline a call with an empty argument.
        match amounts {
            [0, _] => self.apply(concat, &[&last]),
            [_, 0] => first.apply(concat, &[self]),
            _ => first.apply(concat, &[self, &last]),
        }
    }

    /// The indices from `-before` up to `end`, of an axis that repeats for ever.
    fn cycled(&self, axis: usize, before: usize, end: usize) -> Result<Tensor> {
        let period = self.dims()[axis];
        let start = (period - before % period) % period;
        let end = start.saturating_add(before).saturating_add(end);
        self.tile(axis as isize, end.div_ceil(period))?.slice(axis as isize, start..end)
    }

    /// Joins this many copies along one axis.
    pub fn tile(&self, axis: isize, times: usize) -> Result<Tensor> {
        let axis = resolve_axis("tile", axis, self.rank())?;
        if times == 1 {
            return Ok(self.clone());
        }
        let mut dims = self.dims().to_vec();
        dims.insert(axis, 1);
        let single = self.apply(Reshape::exactly(&dims), &[])?;
        dims[axis] = times;
        let copies = single.broadcast_to(&dims)?;
        dims.remove(axis);
        dims[axis] *= times;
        copies.apply(Reshape::exactly(&dims), &[])
    }
}
