//! Other ways to look at the same memory.
//!
//! Each method checks its arguments against the dimensions, and gives `None` where they are valid
//! but the layout cannot express the view. A row-major copy can express them all.

use super::desc::{Dims, is_permutation};
use super::lists::AxisList;
use crate::{Error, Layout, MemoryDesc, Result, ensure};

impl MemoryDesc {
    /// The view whose axis `i` is this one's axis `axes[i]`. Every layout can express it.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        ensure!(
            is_permutation(axes, self.rank()),
            "permute",
            "{axes:?} is not an order of the axes of {self}"
        );
        let moved = |old| axes.iter().take_while(|&&axis| axis != old).count();
        Ok(MemoryDesc {
            dims: AxisList::from_fn(axes.len(), |axis| self.dims[axes[axis]]),
            data_type: self.data_type,
            packed: self.packed,
            strides: self
                .strides
                .as_ref()
                .map(|strides| AxisList::from_fn(axes.len(), |axis| strides[axes[axis]])),
            blocks: self.blocks.iter().map(|(axis, size)| (moved(axis), size)).collect(),
        })
    }

    /// The view with the same elements, in the same logical order, under other dimensions.
    pub fn reshape(&self, dims: &[usize]) -> Result<Option<Self>> {
        let any = MemoryDesc::new(dims, self.data_type, Layout::Any)?;
        ensure!(
            any.element_count() == self.element_count(),
            "reshape",
            "{self} cannot become {dims:?}"
        );
        if dims == self.dims() {
            return Ok(Some(self.clone()));
        } else if self.is_any() {
            return Ok(Some(any));
        } else if self.is_empty() || self.is_row_major() {
            return Ok(Some(any.row_major()));
        }
        let Some(old_strides) = self.strides() else { return Ok(None) };

        // From the inside out, each new axis is cut from a run of old axes that merge into one.
        let mut old_axes = self.dims.iter().zip(old_strides).filter(|axis| *axis.0 > 1).rev();
        let mut strides = AxisList::from_fn(dims.len(), |_| 1);
        let (mut run, mut stride) = (1, 1);
        for (axis, &size) in dims.iter().enumerate().rev() {
            while run % size != 0 {
                match old_axes.next() {
                    Some((&old_size, &old_stride)) if run == 1 => {
                        (run, stride) = (old_size, old_stride)
                    }
                    Some((&old_size, &old_stride)) if old_stride == stride * run as isize => {
                        run *= old_size
                    }
                    _ => return Ok(None),
                }
            }
            strides[axis] = stride;
            (run, stride) = (run / size, stride * size as isize);
        }
        Ok(Some(MemoryDesc { strides: Some(strides), ..any }))
    }

    /// The view of `len` indices of `axis`, from `start` on and `step` apart, and the number of
    /// elements by which its buffer begins after this one's.
    pub fn slice(
        &self,
        axis: usize,
        start: usize,
        len: usize,
        step: isize,
    ) -> Result<Option<(Self, usize)>> {
        ensure!(axis < self.rank(), "slice", "{self} has no axis {axis}");
        let size = self.dims[axis];
        let last = start as i128 + (len.min(size + 1) as i128 - 1) * step as i128;
        let within = if len == 0 {
            start <= size
        } else {
            start < size && (0..size as i128).contains(&last)
        };
        ensure!(
            step != 0 && within,
            "slice",
            "{len} indices from {start} in steps of {step} leave axis {axis} of {self}"
        );
        let Some(strides) = self.strides() else { return Ok(None) };

        let (mut dims, mut strides) = (self.dims.clone(), AxisList::from(strides));
        dims[axis] = len;
        strides[axis] *= if len > 1 { step } else { 1 };
        let view = MemoryDesc::strided(&dims, self.data_type, &strides)?;
        let first = self.origin().wrapping_add_signed(self.axis_offset(axis, start));
        let offset = if view.is_empty() { 0 } else { first - view.origin() };
        Ok(Some((view, offset)))
    }

    /// The view that repeats this tensor to fill `dims`, by NumPy's rules.
    pub fn broadcast_to(&self, dims: &[usize]) -> Result<Option<Self>> {
        let own = self.dims();
        let fills = |(&size, &full): (&usize, &usize)| size == 1 || size == full;
        ensure!(
            own.len() <= dims.len() && own.iter().rev().zip(dims.iter().rev()).all(fills),
            "broadcast",
            "{self} cannot fill {dims:?}"
        );
        let Some(old_strides) = self.strides() else {
            return Ok((dims == self.dims()).then(|| self.clone()));
        };
        let any = MemoryDesc::new(dims, self.data_type, Layout::Any)?;
        let stride = |axis: usize| match (axis + own.len()).checked_sub(dims.len()) {
            _ if dims[axis] <= 1 => 1,
            Some(old) if own[old] > 1 => old_strides[old],
            _ => 0,
        };
        Ok(Some(MemoryDesc { strides: Some(AxisList::from_fn(dims.len(), stride)), ..any }))
    }

    /// The tensor whose elements are this one's inner blocks, with its strides still counted in
    /// elements, and the `(axis, size)` of those blocks, outermost first.
    #[doc(hidden)]
    pub fn split_blocks(&self) -> (Self, Vec<(usize, usize)>) {
        let dims = self.outer_dims();
        (
            MemoryDesc { dims, strides: self.strides.clone(), ..self.any() },
            self.blocks.iter().collect(),
        )
    }

    /// The inverse of [`MemoryDesc::split_blocks`]: the tensor of `dims` whose `blocks` lie as the
    /// elements of this unblocked one. A view of a blocked tensor is one of its blocks, joined again.
    #[doc(hidden)]
    pub fn join_blocks(&self, dims: &[usize], blocks: &[(usize, usize)]) -> Result<Self> {
        let order = Dims::from_iter(0..dims.len());
        let dense = MemoryDesc::blocked(dims, self.data_type, &order, blocks)?;
        ensure!(
            self.strides().is_some() && dense.split_blocks().0.dims == self.dims,
            "join blocks",
            "{self} does not place the blocks of {dense}"
        );
        Ok(MemoryDesc { strides: self.strides.clone(), ..dense })
    }
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Dims> {
    if a == b || b.is_empty() {
        return Some(Dims::from_slice(a));
    }
    let from_end =
        |dims: &[usize], back: usize| dims.len().checked_sub(back).map_or(1, |axis| dims[axis]);
    let combine = |back| match (from_end(a, back), from_end(b, back)) {
        (1, size) | (size, 1) => Some(size),
        (size, other) => (size == other).then_some(size),
    };
    (1..=a.len().max(b.len())).rev().map(combine).collect()
}

/// The dimensions that `a` and `b` broadcast to, by NumPy's rules.
pub(crate) fn broadcast_dims(operation: &'static str, a: &[usize], b: &[usize]) -> Result<Dims> {
    broadcast(a, b).ok_or_else(|| {
        Error::invalid(operation, format!("dimensions {a:?} and {b:?} do not broadcast"))
    })
}
