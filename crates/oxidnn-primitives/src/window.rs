//! The geometry of a sliding window, which convolution and pooling share.

use crate::memory::AxisList;
use crate::{Result, ensure};

/// Kernels see every problem as three-dimensional, with unit axes in front.
pub(crate) const AXES: usize = 3;

/// No stride, dilation, padding or kernel may be larger. It keeps their products from overflowing.
const MAX_SETTING: usize = 1 << 24;

/// One value for each spatial axis. Empty stands for the default on all of them.
pub(crate) type PerAxis = AxisList<usize>;

/// How a window moves, as a descriptor holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub(crate) stride: PerAxis,
    pub(crate) dilation: PerAxis,
    pub(crate) pad_begin: PerAxis,
    pub(crate) pad_end: PerAxis,
}

/// A validated window on one axis. Tap `k` of position `o` reads `o * stride + k * dilation - pad_begin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WindowAxis {
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) pad_begin: usize,
    pub(crate) pad_end: usize,
}

impl WindowAxis {
    /// How far the window reaches, from its first tap to its last.
    pub(crate) fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How far the window can move over `size` padded elements.
    pub(crate) fn travel(&self, operation: &'static str, size: usize) -> Result<usize> {
        let (padded, extent) = (size + self.pad_begin + self.pad_end, self.extent());
        ensure!(
            extent <= padded,
            operation,
            "a window of {extent} does not fit an axis of {size}, padded to {padded}"
        );
        Ok(padded - extent)
    }
}

impl Window {
    /// Validates the window for a kernel of one to three axes.
    pub(crate) fn axes(
        &self,
        operation: &'static str,
        kernel: &[usize],
    ) -> Result<[WindowAxis; AXES]> {
        let rank = kernel.len();
        ensure!(
            (1..=AXES).contains(&rank),
            operation,
            "expected 1 to {AXES} spatial axes, got {rank}"
        );
        let setting = |name: &str, values: &[usize], least: usize| -> Result<[usize; AXES]> {
            let valid = (values.is_empty() || values.len() == rank)
                && values.iter().all(|value| (least..=MAX_SETTING).contains(value));
            ensure!(
                valid,
                operation,
                "{name} {values:?} should be {rank} values from {least} to {MAX_SETTING}"
            );
            Ok(widen(values, least))
        };
        let (kernel, stride) = (setting("kernel", kernel, 1)?, setting("stride", &self.stride, 1)?);
        let dilation = setting("dilation", &self.dilation, 1)?;
        let (pad_begin, pad_end) =
            (setting("padding", &self.pad_begin, 0)?, setting("padding", &self.pad_end, 0)?);
        Ok(std::array::from_fn(|axis| WindowAxis {
            kernel: kernel[axis],
            stride: stride[axis],
            dilation: dilation[axis],
            pad_begin: pad_begin[axis],
            pad_end: pad_end[axis],
        }))
    }
}

/// Up to three spatial values, with `fill` in front of them.
pub(crate) fn widen(values: &[usize], fill: usize) -> [usize; AXES] {
    assert!(values.len() <= AXES);
    std::array::from_fn(|axis| {
        (axis + values.len()).checked_sub(AXES).map_or(fill, |at| values[at])
    })
}

/// Defines the builder methods of a descriptor that has a `window` field.
macro_rules! window_builders {
    () => {
        /// Sets the step of the window on each spatial axis. The default is 1.
        #[inline]
        pub fn stride(mut self, stride: impl AsRef<[usize]>) -> Self {
            self.window.stride = stride.as_ref().into();
            self
        }

        /// Sets the distance between the window's taps on each spatial axis. The default is 1.
        #[inline]
        pub fn dilation(mut self, dilation: impl AsRef<[usize]>) -> Self {
            self.window.dilation = dilation.as_ref().into();
            self
        }

        /// Sets the padding at both ends of each spatial axis. The default is 0.
        #[inline]
        pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
            self.unequal_padding(&padding, &padding)
        }

        /// Sets the padding before and after each spatial axis.
        #[inline]
        pub fn unequal_padding(
            mut self,
            begin: impl AsRef<[usize]>,
            end: impl AsRef<[usize]>,
        ) -> Self {
            (self.window.pad_begin, self.window.pad_end) =
                (begin.as_ref().into(), end.as_ref().into());
            self
        }
    };
}
pub(crate) use window_builders;
