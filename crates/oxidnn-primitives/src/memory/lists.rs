//! The short lists inside a descriptor.
//!
//! Planning makes and clones descriptors by the dozen, so these are copied as whole arrays. Cloning
//! a `SmallVec` goes element by element, which took a fifth of the time of planning.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::{array, fmt};

/// Tensors of up to this rank need no allocation.
const INLINE: usize = 6;

/// One value for each axis.
pub(crate) enum AxisList<T> {
    /// The length, and the values followed by defaults.
    Inline(u8, [T; INLINE]),
    Allocated(Box<[T]>),
}

impl<T: Copy + Default> AxisList<T> {
    #[inline]
    pub(crate) fn from_fn(len: usize, mut value: impl FnMut(usize) -> T) -> Self {
        if len > INLINE {
            return AxisList::Allocated((0..len).map(value).collect());
        }
        let values = array::from_fn(|axis| if axis < len { value(axis) } else { T::default() });
        AxisList::Inline(len as u8, values)
    }
}

impl<T: Copy> Clone for AxisList<T> {
    #[inline]
    fn clone(&self) -> Self {
        #[cold]
        fn allocate<T: Copy>(values: &[T]) -> Box<[T]> {
            values.into()
        }
        match self {
            AxisList::Inline(len, values) => AxisList::Inline(*len, *values),
            AxisList::Allocated(values) => AxisList::Allocated(allocate(values)),
        }
    }
}

impl<T: Copy + Default> Default for AxisList<T> {
    fn default() -> Self {
        AxisList::Inline(0, [T::default(); _])
    }
}

impl<T: Copy + Default> From<&[T]> for AxisList<T> {
    #[inline]
    fn from(values: &[T]) -> Self {
        AxisList::from_fn(values.len(), |axis| values[axis])
    }
}

impl<T> Deref for AxisList<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            AxisList::Inline(len, values) => &values[..usize::from(*len)],
            AxisList::Allocated(values) => values,
        }
    }
}

impl<T> DerefMut for AxisList<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            AxisList::Inline(len, values) => &mut values[..usize::from(*len)],
            AxisList::Allocated(values) => values,
        }
    }
}

impl<T: PartialEq> PartialEq for AxisList<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (AxisList::Inline(len, ours), AxisList::Inline(other_len, theirs)) => {
                len == other_len && ours.iter().zip(theirs).all(|(a, b)| a == b)
            }
            _ => self[..] == other[..],
        }
    }
}

impl<T: Eq> Eq for AxisList<T> {}

impl<T: Hash> Hash for AxisList<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl<T: fmt::Debug> fmt::Debug for AxisList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

/// The `(axis, size)` of each inner block of a layout, outermost first.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct InnerBlocks {
    len: u8,
    blocks: [(u8, u8); Self::MAX_COUNT],
}

impl InnerBlocks {
    pub(super) const MAX_COUNT: usize = 4;
    pub(super) const MAX_SIZE: usize = 128;

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.blocks[..usize::from(self.len)].iter().map(|&(axis, size)| (axis.into(), size.into()))
    }
}

/// The blocks must be within the limits.
impl FromIterator<(usize, usize)> for InnerBlocks {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(blocks: I) -> Self {
        let mut all = InnerBlocks::default();
        for (axis, size) in blocks {
            all.blocks[usize::from(all.len)] = (axis as u8, size as u8);
            all.len += 1;
        }
        all
    }
}

impl fmt::Debug for InnerBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
