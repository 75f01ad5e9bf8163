//! Dimensions, element type and layout.

use super::lists::{AxisList, InnerBlocks};
use crate::{DataType, Result, ensure};
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::{fmt, mem};

pub(crate) type Dims = SmallVec<[usize; 6]>;

const NAME: &str = "memory descriptor";

/// The common layouts. [`MemoryDesc::strided`] and [`MemoryDesc::blocked`] describe the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Whichever the plan prefers. Ask the plan what it chose; no buffer has this layout.
    Any,
    /// The last axis varies fastest, as in NCHW.
    RowMajor,
    /// Axis 1 varies fastest and the others keep their order, as in NHWC.
    ChannelsLast,
    /// Row-major over blocks of this many channels, as in `nChw8c` and `nChw16c`.
    ChannelBlocks(usize),
}

/// How a tensor lies in memory.
///
/// Dimensions are in logical order (batch, channels, then space) whatever the layout. Two
/// descriptors are equal when they put every element in the same place, so the stride of an axis
/// of size 1 does not count.
#[derive(Clone)]
pub struct MemoryDesc {
    pub(super) dims: AxisList<usize>,
    pub(super) data_type: DataType,
    /// In elements, from one index to the next or, on a blocked axis, one block to the next.
    /// `None` stands for [`Layout::Any`].
    pub(super) strides: Option<AxisList<isize>>,
    pub(super) blocks: InnerBlocks,
    /// It is a kernel's own form of weights. A copy into it zeroes subnormal values.
    pub(super) packed: bool,
}

impl MemoryDesc {
    /// The most axes that a tensor may have.
    pub const MAX_RANK: usize = 16;
    /// The most elements that a tensor may have or span. It keeps all index arithmetic from overflowing.
    pub const MAX_ELEMENTS: usize =
        if usize::BITS >= 64 { usize::MAX >> 20 } else { usize::MAX >> 5 };

    /// Describes a tensor in one of the common layouts.
    pub fn new(dims: &[usize], data_type: DataType, layout: Layout) -> Result<Self> {
        let rank = dims.len();
        ensure!(
            rank <= Self::MAX_RANK,
            NAME,
            "rank {rank} is above the limit of {}",
            Self::MAX_RANK
        );
        check_size(dims, dims.iter().copied())?;
        let any = MemoryDesc {
            dims: dims.into(),
            data_type,
            strides: None,
            blocks: InnerBlocks::default(),
            packed: false,
        };
        match layout {
            Layout::Any => Ok(any),
            Layout::RowMajor => Ok(any.row_major()),
            Layout::ChannelsLast => Ok(any.channels_last()),
            Layout::ChannelBlocks(size) => {
                Self::blocked(dims, data_type, &Dims::from_iter(0..rank), &[(1, size)])
            }
        }
    }

    /// Describes a tensor by its strides, in elements. They may be zero or negative. A buffer
    /// begins at the element with the lowest address.
    pub fn strided(dims: &[usize], data_type: DataType, strides: &[isize]) -> Result<Self> {
        let desc = Self::new(dims, data_type, Layout::Any)?;
        ensure!(
            strides.len() == dims.len(),
            NAME,
            "strides {strides:?} do not match dimensions {dims:?}"
        );
        let reaches = dims
            .iter()
            .zip(strides)
            .map(|(size, stride)| size.saturating_sub(1).saturating_mul(stride.unsigned_abs()));
        let span = reaches.fold(1, usize::saturating_add);
        ensure!(
            span <= Self::MAX_ELEMENTS,
            NAME,
            "strides {strides:?} span too much memory for dimensions {dims:?}"
        );
        // The stride of a unit axis is unchecked, so it must not take part in any arithmetic.
        let stride = |axis: usize| if dims[axis] > 1 { strides[axis] } else { 1 };
        Ok(MemoryDesc { strides: Some(AxisList::from_fn(dims.len(), stride)), ..desc })
    }

    /// Describes a dense tensor whose axes lie in `order`, outermost first, around inner `blocks`
    /// of `(axis, size)`, outermost first. `OIhw16i16o` has the order `[0, 1, 2, 3]` and the blocks
    /// `[(1, 16), (0, 16)]`. A blocked axis is filled up with zeros to whole blocks.
    pub fn blocked(
        dims: &[usize],
        data_type: DataType,
        order: &[usize],
        blocks: &[(usize, usize)],
    ) -> Result<Self> {
        let mut desc = Self::new(dims, data_type, Layout::Any)?;
        ensure!(
            is_permutation(order, dims.len()),
            NAME,
            "{order:?} is not an order of the axes of {dims:?}"
        );
        let fits = blocks.len() <= InnerBlocks::MAX_COUNT
            && blocks.iter().all(|&(axis, size)| {
                axis < dims.len() && (1..=InnerBlocks::MAX_SIZE).contains(&size)
            });
        ensure!(
            fits,
            NAME,
            "{blocks:?} should be at most 4 blocks of 1 to 128 on the axes of {dims:?}"
        );
        desc.blocks = blocks.iter().copied().filter(|&(_, size)| size > 1).collect();
        check_size(dims, desc.outer_dims().iter().copied().chain([desc.block_elements()]))?;
        Ok(desc.dense_in_order(order.iter().copied()))
    }

    /// The same weights in `f32`, with their axes in `order` around panels of `(axis, width)` on each axis.
    ///
    /// Multiplying by a subnormal number takes some processors a hundred times as long, so a copy
    /// into this layout zeroes those. Gives `None` if the filler passes the limit on size.
    pub(crate) fn packed(&self, order: &[usize], panel: &[(usize, usize)]) -> Option<Self> {
        let blocked = Self::blocked(&self.dims, DataType::F32, order, panel);
        blocked.ok().map(|blocked| MemoryDesc { packed: true, ..blocked })
    }

    /// Whether a copy into it zeroes subnormal values.
    pub(crate) fn flushes(&self) -> bool {
        self.packed && self.data_type == DataType::F32
    }

    #[inline]
    fn dense_in_order(mut self, order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (counts, mut strides) = (self.outer_dims(), AxisList::from_fn(self.rank(), |_| 0));
        let (counts, slots, mut stride) = (&*counts, &mut *strides, self.block_elements());
        for axis in order.rev() {
            slots[axis] = stride as isize;
            stride *= counts[axis].max(1);
        }
        self.strides = Some(strides);
        self
    }

    /// The same tensor with its layout left to the plan.
    #[inline]
    pub fn any(&self) -> Self {
        MemoryDesc {
            dims: self.dims.clone(),
            data_type: self.data_type,
            strides: None,
            blocks: InnerBlocks::default(),
            packed: false,
        }
    }

    /// The same tensor in [`Layout::RowMajor`].
    pub fn row_major(&self) -> Self {
        self.any().dense_in_order(0..self.rank())
    }

    /// The same tensor in [`Layout::ChannelsLast`].
    pub fn channels_last(&self) -> Self {
        self.any().dense_in_order(channels_last_order(self.rank()))
    }

    /// The same tensor, dense and unblocked, with its axes in `order`, outermost first.
    pub(crate) fn in_order(&self, order: &[usize]) -> Self {
        self.any().dense_in_order(order.iter().copied())
    }

    /// The same dimensions and layout with another element type.
    #[inline]
    pub fn with_type(&self, data_type: DataType) -> Self {
        MemoryDesc { data_type, ..self.clone() }
    }

    /// The same dimensions and layout in `f32`.
    pub(crate) fn f32(&self) -> Self {
        self.with_type(DataType::F32)
    }

    /// The nearest dense, unblocked layout: the axes keep their order in memory. Blocked layouts
    /// and [`Layout::Any`] become channels-last.
    pub fn compact(&self) -> Self {
        self.in_order(&self.axis_order())
    }

    /// The axes of [`MemoryDesc::compact`], outermost first.
    pub(crate) fn axis_order(&self) -> Dims {
        let Some(strides) = self.strides() else { return self.channels_last().axis_order() };
        // Unit and broadcast axes say nothing about the order, and keep their logical places.
        let dims = self.dims();
        let telling = || (0..dims.len()).filter(|&axis| dims[axis] > 1 && strides[axis] != 0);
        let mut order = AxisList::from_fn(dims.len(), |axis| axis);
        let order = &mut *order;
        // An insertion sort, by falling stride, over the places of the other axes.
        for place in telling() {
            let mut axis = place;
            for earlier in telling().take_while(|&earlier| earlier < place) {
                let is_outer =
                    strides[place].unsigned_abs() > strides[order[earlier]].unsigned_abs();
                if is_outer {
                    mem::swap(&mut order[earlier], &mut axis);
                }
            }
            order[place] = axis;
        }
        Dims::from_slice(order)
    }

    /// The size of each axis.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The element type.
    #[inline]
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of logical elements.
    #[inline]
    pub fn element_count(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether there is no element.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.element_count() == 0
    }

    /// Whether the layout is [`Layout::Any`].
    #[inline]
    pub fn is_any(&self) -> bool {
        self.strides.is_none()
    }

    /// Whether the elements lie as in [`Layout::RowMajor`].
    pub fn is_row_major(&self) -> bool {
        self.is_dense_in_order(0..self.rank())
    }

    /// Whether the elements lie as in [`Layout::ChannelsLast`]. With one channel or one position,
    /// they lie as in row-major order too.
    pub fn is_channels_last(&self) -> bool {
        self.is_dense_in_order(channels_last_order(self.rank()))
    }

    fn is_dense_in_order(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let Some(strides) = self.strides().filter(|_| !self.packed) else { return false };
        let dims = self.dims();
        let nest = |span: usize, axis: usize| {
            (dims[axis] == 1 || strides[axis] == span as isize).then(|| span * dims[axis])
        };
        order.rev().try_fold(1, nest).is_some() || self.is_empty()
    }

    /// The stride of each axis in elements, unless the layout is blocked or [`Layout::Any`].
    #[inline]
    pub fn strides(&self) -> Option<&[isize]> {
        self.strides.as_deref().filter(|_| self.blocks.is_empty())
    }

    /// The elements that a buffer must hold, with gaps and filler; 0 for [`Layout::Any`].
    pub fn span(&self) -> usize {
        let Some(strides) = &self.strides else { return 0 };
        let mut span = self.block_elements();
        let blocked = (!self.blocks.is_empty()).then(|| self.outer_dims());
        for (count, stride) in blocked.as_ref().unwrap_or(&self.dims).iter().zip(strides.iter()) {
            let Some(steps) = count.checked_sub(1) else { return 0 };
            span += steps * stride.unsigned_abs();
        }
        span
    }

    /// The bytes that a buffer must hold.
    pub fn size_in_bytes(&self) -> usize {
        self.span() * self.data_type.size()
    }

    /// Where in a buffer the element at `index` lies, if there is such an element.
    pub fn offset_of(&self, index: &[usize]) -> Option<usize> {
        let exists = !self.is_any()
            && index.len() == self.rank()
            && index.iter().zip(self.dims()).all(|(at, size)| at < size);
        let along_axes = index.iter().enumerate().map(|(axis, &at)| self.axis_offset(axis, at));
        exists.then(|| self.origin().wrapping_add_signed(along_axes.sum()))
    }

    /// Where the element with all indices 0 lies: past the elements that negative strides reach.
    pub(crate) fn origin(&self) -> usize {
        self.steps()
            .map(|(count, stride)| count.saturating_sub(1) * stride.min(0).unsigned_abs())
            .sum()
    }

    /// How far index `at` of `axis` lies from index 0.
    pub(crate) fn axis_offset(&self, axis: usize, mut at: usize) -> isize {
        let (mut offset, mut stride) = (0, 1);
        for (blocked_axis, size) in self.blocks.iter().rev() {
            if blocked_axis == axis {
                offset += at % size * stride;
                at /= size;
            }
            stride *= size;
        }
        offset as isize + at as isize * self.strides.as_ref().map_or(0, |strides| strides[axis])
    }

    /// How many indices of `axis` one block holds.
    pub(crate) fn block_size(&self, axis: usize) -> usize {
        self.blocks.iter().filter(|block| block.0 == axis).map(|block| block.1).product()
    }

    /// The size of `axis` with its filler.
    pub(crate) fn padded_dim(&self, axis: usize) -> usize {
        self.dims[axis].next_multiple_of(self.block_size(axis))
    }

    /// How many indices each axis has or, if it is blocked, how many blocks.
    #[inline]
    pub(super) fn outer_dims(&self) -> AxisList<usize> {
        let mut counts = self.dims.clone();
        for (axis, size) in self.blocks.iter() {
            counts[axis] = counts[axis].div_ceil(size);
        }
        counts
    }

    fn block_elements(&self) -> usize {
        self.blocks.iter().map(|block| block.1).product()
    }

    /// `(count, stride)` of each axis, with a stride of 0 wherever it is never used.
    fn steps(&self) -> impl Iterator<Item = (usize, isize)> {
        let (empty, counts) = (self.is_empty(), self.outer_dims());
        self.strides.as_deref().unwrap_or_default().iter().enumerate().map(
            move |(axis, &stride)| {
                let count = counts[axis];
                (count, if count > 1 && !empty { stride } else { 0 })
            },
        )
    }

    /// Whether some axis steps past the end of all that lies inside it, as in a slice of columns.
    #[doc(hidden)]
    pub fn has_gaps(&self) -> bool {
        let mut steps: SmallVec<[_; 6]> =
            self.steps().map(|(count, stride)| (stride.unsigned_abs(), count)).collect();
        steps.sort_unstable();
        let join = |span, (stride, count): (usize, usize)| {
            (stride <= span).then(|| span + (count - 1) * stride)
        };
        !self.is_empty() && steps.into_iter().try_fold(self.block_elements(), join).is_none()
    }

    /// Whether each axis steps over all that lie inside it, so that no two elements share a place.
    pub fn is_writable(&self) -> bool {
        if self.is_any() || self.is_row_major() || self.is_channels_last() {
            return true;
        }
        let steps = self
            .steps()
            .filter(|step| step.0 > 1)
            .map(|(count, stride)| (stride.unsigned_abs(), count));
        let mut steps: SmallVec<[_; 6]> = steps.collect();
        steps.sort_unstable();
        let nest = |span, (stride, count): (usize, usize)| {
            (stride >= span).then(|| span + (count - 1) * stride)
        };
        self.is_empty() || steps.into_iter().try_fold(self.block_elements(), nest).is_some()
    }
}

fn channels_last_order(rank: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..rank).map(move |place| match place {
        0 => 0,
        _ if place == rank - 1 => 1,
        _ => place + 1,
    })
}

pub(super) fn is_permutation(axes: &[usize], rank: usize) -> bool {
    axes.len() == rank && {
        let seen = axes.iter().fold(0u32, |seen, &axis| seen | 1 << axis.min(MemoryDesc::MAX_RANK));
        seen == (1 << rank) - 1
    }
}

/// Zero sizes count as 1, so that any product of some of the dimensions is within the limit too.
fn check_size(dims: &[usize], sizes: impl Iterator<Item = usize>) -> Result<()> {
    let limit = MemoryDesc::MAX_ELEMENTS;
    let count = sizes.fold(1, |count: usize, size| count.saturating_mul(size.max(1)));
    ensure!(count <= limit, NAME, "dimensions {dims:?} are above the limit of {limit} elements");
    Ok(())
}

impl PartialEq for MemoryDesc {
    fn eq(&self, other: &Self) -> bool {
        (&self.dims, self.data_type, &self.blocks, self.packed)
            == (&other.dims, other.data_type, &other.blocks, other.packed)
            && (self.strides == other.strides
                || (self.is_any() == other.is_any() && self.steps().eq(other.steps())))
    }
}

impl Eq for MemoryDesc {}

impl Hash for MemoryDesc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Each write to a hasher is slow, and few keys differ in their layouts alone.
        let layout = self
            .steps()
            .fold(self.data_type as isize, |mixed, (_, stride)| mixed.rotate_left(13) ^ stride);
        usize::hash_slice(&self.dims, state);
        layout.hash(state);
    }
}

impl fmt::Display for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.data_type, self.dims)?;
        match &self.strides {
            None => write!(f, ":any"),
            Some(_) if self.is_row_major() => Ok(()),
            Some(_) if self.is_channels_last() => write!(f, ":channels-last"),
            Some(strides) if self.blocks.is_empty() => write!(f, ":strides{strides:?}"),
            Some(_) if self.packed => write!(f, ":packed{:?}", self.blocks),
            Some(_) => write!(f, ":blocks{:?}", self.blocks),
        }
    }
}

impl fmt::Debug for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
