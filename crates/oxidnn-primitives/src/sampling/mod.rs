//! Reading images at positions that a tensor gives. With the channels last, a result is a weighted sum of pixels.

mod grid;
mod regions;
#[cfg(test)]
mod tests;

pub use grid::{Filter, GridSample, GridUnits, Outside, Sampling};
pub use regions::{RegionPooling, RoiAlign};

use crate::elementwise::typed::{Number, lane_type};
use crate::plan::Call;
use crate::{DataType, MemoryDesc};

/// Adds a pixel's channels, times `weight`.
#[inline(always)]
fn add_pixel<N: Number>(sums: &mut [N], image: &[N], pixel: usize, weight: f64) {
    let (values, weight) = (&image[pixel * sums.len()..][..sums.len()], N::of_float(weight));
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(weight.times(value)));
}

/// The type of a kernel's arithmetic, and how it wants the image, the positions and the result.
fn wanted(call: &Call) -> (DataType, Vec<MemoryDesc>, Vec<MemoryDesc>) {
    let lane = lane_type(call.inputs[0].data_type());
    let inputs = [call.inputs[0].channels_last(), call.inputs[1].row_major()];
    (
        lane,
        inputs.map(|own| own.with_type(lane)).into(),
        vec![call.outputs[0].channels_last().with_type(lane)],
    )
}
