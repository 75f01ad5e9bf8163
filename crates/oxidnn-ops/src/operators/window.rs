//! How the window of a convolution or a pooling moves.

use smallvec::SmallVec;

/// An amount for each spatial axis.
type Pads = SmallVec<[usize; 3]>;

/// What is added around each spatial axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// Nothing.
    #[default]
    Valid,
    /// This much before each axis, and this much after.
    Explicit(Vec<usize>, Vec<usize>),
    /// Enough for `ceil(size / stride)` outputs, with any odd one at the end.
    SameUpper,
    /// The same, with any odd one at the beginning.
    SameLower,
}

impl Padding {
    /// The amounts before and after each axis, unless they depend on its size. Empty stands for none.
    #[doc(hidden)]
    pub fn amounts(&self) -> Option<(&[usize], &[usize])> {
        match self {
            Padding::Valid => Some((&[], &[])),
            Padding::Explicit(begin, end) => Some((begin, end)),
            Padding::SameUpper | Padding::SameLower => None,
        }
    }
}

/// The same amount at both ends of each axis.
impl<const N: usize> From<[usize; N]> for Padding {
    fn from(both_ends: [usize; N]) -> Self {
        Padding::Explicit(both_ends.into(), both_ends.into())
    }
}

/// The settings of a sliding window, with one value for each spatial axis. Empty stands for ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Window {
    /// The step from one output to the next.
    pub stride: Vec<usize>,
    /// The distance between taps.
    pub dilation: Vec<usize>,
    /// What is added around the input.
    pub padding: Padding,
}

impl Window {
    /// The padding before and after axes of these sizes. Empty stands for none, and the
    /// values are checked only when an operator is applied.
    #[doc(hidden)]
    pub fn pads(&self, sizes: &[usize], kernel: &[usize]) -> (Pads, Pads) {
        let total = |(axis, (&size, &kernel)): (usize, (&usize, &usize))| {
            let [stride, dilation] = [&self.stride, &self.dilation]
                .map(|values| values.get(axis).map_or(1, |&value| value.max(1)));
            let reach = kernel.saturating_sub(1).saturating_mul(dilation);
            reach.saturating_sub(size.saturating_sub(1) % stride)
        };
        let totals = sizes.iter().zip(kernel).enumerate().map(total);
        match &self.padding {
            Padding::Valid => Default::default(),
            Padding::Explicit(begin, end) => (Pads::from_slice(begin), Pads::from_slice(end)),
            Padding::SameUpper => totals.map(|total| (total / 2, total.div_ceil(2))).unzip(),
            Padding::SameLower => totals.map(|total| (total.div_ceil(2), total / 2)).unzip(),
        }
    }
}

/// Defines the builder methods of an operator that has a `window` field.
macro_rules! window_setters {
    () => {
        /// Sets the step on each spatial axis, in place of 1.
        pub fn stride(mut self, stride: impl Into<Vec<usize>>) -> Self {
            self.window.stride = stride.into();
            self
        }

        /// Sets the distance between taps on each spatial axis, in place of 1.
        pub fn dilation(mut self, dilation: impl Into<Vec<usize>>) -> Self {
            self.window.dilation = dilation.into();
            self
        }

        /// Sets the padding. An array gives the amount at both ends of each spatial axis.
        pub fn padding(mut self, padding: impl Into<$crate::operators::Padding>) -> Self {
            self.window.padding = padding.into();
            self
        }
    };
}
pub(super) use window_setters;
