//! The sliding window of convolution and pooling.

use super::prelude::*;
use crate::desc::{Dims, c_dims};
use std::ops::Range;

const NAME: &str = "window";

/// The caller's settings for each spatial axis.
#[derive(Clone)]
pub(super) struct Window {
    strides: Dims,
    /// The elements between two taps, so 0 for none.
    gaps: Dims,
    pad_begin: Dims,
    /// It may be negative, and may be more than the last window reaches.
    pad_end: Dims,
}

/// The same in oxidnn's terms.
#[derive(Default)]
pub(super) struct Geometry {
    pub(super) stride: Vec<usize>,
    pub(super) dilation: Vec<usize>,
    pub(super) pad_begin: Vec<usize>,
    /// What the last window reaches.
    pub(super) pad_end: Vec<usize>,
    /// The elements after the last window.
    pub(super) left_over: Vec<usize>,
    /// The axes on which a further window would fit among those, each with the part that the others use.
    pub(super) drops: Vec<(usize, Range<usize>)>,
    /// Whether a window lies wholly in the padding.
    pub(super) has_empty_window: bool,
}

impl Geometry {
    /// Runs `translate` on the part of the source that the windows use. If that is a gradient and so
    /// `is_written`, the rest becomes zero.
    pub(super) fn on_used_part(
        &self,
        program: &mut Builder<'_>,
        src: TensorId,
        is_written: bool,
        translate: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<()>,
    ) -> Result<()> {
        if self.drops.is_empty() {
            return translate(program, src);
        }
        let part = program.part(src, &self.drops)?;
        if !is_written {
            return translate(program, part);
        }
        let (used, zero, dims) = (
            program.temporary(program[part].any()),
            program.constant(&[], 0.0)?,
            program[src].dims().to_vec(),
        );
        translate(program, used)?;
        program.broadcast(zero, &dims).and_then(|zeros| program.copy(zeros, src))?;
        program.copy(used, part)
    }
}

/// Reads one value for each spatial axis of `data`.
pub(super) fn per_axis(data: &Desc, values: &Array<i64>) -> Result<Dims> {
    Ok(c_dims(values.get(data.rank().saturating_sub(2))?.iter().copied()))
}

impl Window {
    /// The arrays are the strides, the dilations, and the padding before and after.
    pub(super) fn read(data: &Desc, [strides, gaps, begin, end]: [Array<i64>; 4]) -> Result<Self> {
        Ok(Window {
            strides: per_axis(data, &strides)?,
            gaps: if gaps.is_null() { Dims::default() } else { per_axis(data, &gaps)? },
            pad_begin: per_axis(data, &begin)?,
            pad_end: per_axis(data, if end.is_null() { &begin } else { &end })?,
        })
    }

    /// Checks that a `kernel` which slides over `wide` has as many positions as `narrow`.
    pub(super) fn geometry(
        &self,
        context: &mut Context,
        kernel: &[usize],
        [wide, narrow]: [&MemoryDesc; 2],
    ) -> Result<Geometry> {
        context.note(query::strides, self.strides);
        context.note(query::dilations, self.gaps);
        context.note(query::padding_l, self.pad_begin);
        context.note(query::padding_r, self.pad_end);
        let agree = wide.rank() == narrow.rank() && spatial(wide).len() == kernel.len();
        ensure!(agree, NAME, "{wide}, {narrow} and the kernel {kernel:?} differ in rank");

        let mut geometry = Geometry::default();
        for axis in 0..kernel.len() {
            let [stride, gap, begin, end] = [self.strides, self.gaps, self.pad_begin, self.pad_end]
                .map(|values| i128::from(values[axis]));
            let [taps, size, positions] =
                [kernel, spatial(wide), spatial(narrow)].map(|values| values[axis] as i128);
            let extent = (taps - 1) * (gap + 1) + 1;
            let valid = stride > 0 && gap >= 0 && begin >= 0 && end + stride >= 0;
            ensure!(
                valid && (size + begin + end - extent) / stride + 1 == positions,
                NAME,
                "{taps} taps with stride {stride}, dilation {gap} and padding {begin} and {end} \
                 do not take {size} elements to {positions}"
            );
            let overhang = (positions - 1) * stride + extent - begin - size;

            let count = |value: i128| usize::try_from(value.max(0)).unwrap_or(usize::MAX);
            if -overhang >= stride {
                geometry.drops.push((2 + axis, 0..count(size + overhang)));
            }
            // With gaps, a window can also straddle the whole axis.
            geometry.has_empty_window |= begin.max(overhang) >= extent || gap >= size;
            geometry.stride.push(count(stride));
            geometry.dilation.push(count(gap + 1));
            geometry.pad_begin.push(count(begin));
            geometry.pad_end.push(count(overhang));
            geometry.left_over.push(count(-overhang));
        }
        Ok(geometry)
    }
}
