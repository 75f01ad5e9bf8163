//! Which elements each window holds.

use super::{PoolKind, PoolRounding, Pooling};
use crate::plan::Describe;
use crate::stencil::Period;
use crate::window::{AXES, WindowAxis};
use crate::{DataType, MemoryDesc, Result, bf16, f16};
use std::ops::Range;

/// The windows along one spatial axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) input: usize,
    pub(super) output: usize,
    /// `None` for adaptive windows.
    sliding: Option<WindowAxis>,
}

/// One window on one axis.
pub(super) struct Span {
    /// The taps that meet an element.
    taps: Range<usize>,
    /// The element that the first of them meets.
    first: usize,
    dilation: usize,
    /// How many taps meet an element or padding.
    padded: usize,
}

impl Span {
    /// Each tap that meets an element, with that element.
    pub(super) fn elements(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.taps.clone().zip((self.first..).step_by(self.dilation))
    }

    /// This axis's factor of what the window's sum is divided by.
    pub(super) fn divisor(&self, kind: PoolKind) -> usize {
        match kind {
            PoolKind::Average => self.taps.len().max(1),
            PoolKind::AverageWithPadding => self.padded.max(1),
            _ => 1,
        }
    }
}

impl Axis {
    pub(super) fn adaptive(input: usize, output: usize) -> Self {
        Axis { input, output, sliding: None }
    }

    pub(super) fn sliding(
        input: usize,
        window: WindowAxis,
        rounding: PoolRounding,
    ) -> Result<Self> {
        // Rounding up lets even the first window overhang, by less than a stride.
        let overhang = window.extent().saturating_sub(input + window.pad_begin + window.pad_end);
        let is_allowed = rounding != PoolRounding::Floor && input > 0 && overhang < window.stride;
        let travel =
            window.travel(Pooling::NAME, if is_allowed { input + overhang } else { input })?;
        let last = match rounding {
            PoolRounding::Floor => travel / window.stride,
            PoolRounding::Ceil | PoolRounding::CeilInside => travel.div_ceil(window.stride),
        };
        let dropped = rounding == PoolRounding::CeilInside
            && last * window.stride >= input + window.pad_begin;
        Ok(Axis { input, output: last + usize::from(!dropped), sliding: Some(window) })
    }

    /// The taps of the longest window.
    pub(super) fn kernel(&self) -> usize {
        match self.sliding {
            Some(window) => window.kernel,
            None if self.output == 0 => 0,
            // With `n/m` in lowest terms, a window starts at most `(m − 1)/m` into an element.
            None => {
                let Period { inputs, outputs } = self.period();
                (inputs + outputs - 1).div_ceil(outputs)
            }
        }
    }

    /// Whether there is one window, which holds every element and no padding.
    pub(super) fn is_global(&self) -> bool {
        self.output == 1 && [self.span(0).taps.len(), self.span(0).padded] == [self.input; 2]
    }

    pub(super) fn period(&self) -> Period {
        match self.sliding {
            Some(window) => Period::new(window.stride, 1),
            None => Period::new(self.input, self.output),
        }
    }

    /// The window of output `at`.
    #[inline]
    pub(super) fn span(&self, at: usize) -> Span {
        let Some(WindowAxis { kernel, stride, dilation, pad_begin, pad_end }) = self.sliding else {
            let (at, input, output) = (at as u128, self.input as u128, self.output as u128);
            let first = (at * input / output) as usize;
            let len = ((at + 1) * input).div_ceil(output) as usize - first;
            return Span { taps: 0..len, first, dilation: 1, padded: len };
        };
        // Both count from the start of the padding.
        let (start, end) = (at * stride, pad_begin + self.input);
        if start >= pad_begin && start + (kernel - 1) * dilation < end {
            return Span { taps: 0..kernel, first: start - pad_begin, dilation, padded: kernel };
        }
        let taps_before = |limit: usize| limit.saturating_sub(start).div_ceil(dilation).min(kernel);
        let taps = taps_before(pad_begin)..taps_before(end);
        let first = (start + taps.start * dilation).saturating_sub(pad_begin);
        Span { taps, first, dilation, padded: taps_before(end + pad_end) }
    }
}

/// A validated pooling.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub(super) kind: PoolKind,
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) axes: [Axis; AXES],
    /// The maximum of a window without elements.
    pub(super) lowest: f32,
}

impl Geometry {
    pub(super) fn new(kind: PoolKind, dst: &MemoryDesc, axes: [Axis; AXES]) -> Self {
        let lowest = match dst.data_type() {
            DataType::F16 => f16::MIN.into(),
            DataType::Bf16 => bf16::MIN.into(),
            _ => f32::MIN,
        };
        Geometry { kind, batch: dst.dims()[0], channels: dst.dims()[1], axes, lowest }
    }

    /// The taps of the largest window.
    pub(super) fn window_taps(&self) -> usize {
        self.axes.iter().map(Axis::kernel).fold(1, usize::saturating_mul)
    }

    /// By how much a tap's position in the window grows with its index on each axis.
    pub(super) fn position_strides(&self) -> [usize; AXES] {
        let [_, height, width] = self.axes.map(|axis| axis.kernel());
        [height * width, width, 1]
    }
}
