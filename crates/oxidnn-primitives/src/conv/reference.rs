//! Convolution, straight from its definition.

use super::Problem;
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::window::AXES;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let problem = problem.clone();
    Ok(Choice::plain_f32(move |args: Args<'_>| convolve(&problem, args), call))
}

/// For each tap that reaches the destination's `position` from within the source: its index, and
/// that of the source's position, both row-major.
pub(super) fn taps_at(
    problem: &Problem,
    position: &[usize],
) -> impl Iterator<Item = (usize, usize)> {
    Indices::new(&problem.window.map(|axis| axis.kernel)).enumerate().filter_map(
        move |(tap_index, tap)| {
            let mut src_index = 0;
            for axis in 0..AXES {
                let (window, size) = (problem.window[axis], problem.src_size[axis]);
                let reach = tap[axis] * window.dilation;
                let at = if problem.transposed {
                    let start = (position[axis] + window.pad_begin).checked_sub(reach)?;
                    start.is_multiple_of(window.stride).then_some(start / window.stride)?
                } else {
                    (position[axis] * window.stride + reach).checked_sub(window.pad_begin)?
                };
                src_index = (at < size).then_some(src_index * size + at)?;
            }
            Some((tap_index, src_index))
        },
    )
}

/// The row-major index of the filter from a group's source channel to its destination channel.
pub(super) fn filter_index(problem: &Problem, group: usize, from: usize, to: usize) -> usize {
    let Problem { src_channels, dst_channels, .. } = *problem;
    group * src_channels * dst_channels
        + if problem.transposed { from * dst_channels + to } else { to * src_channels + from }
}

fn convolve(problem: &Problem, mut args: Args<'_>) {
    let (src, weights, dst) = (args.input::<f32>(0), args.input::<f32>(1), args.output::<f32>(0));
    let Problem { batch, groups, src_channels, dst_channels, .. } = *problem;
    let (src_plane, dst_plane) =
        (problem.src_size.iter().product::<usize>(), problem.dst_size.iter().product::<usize>());
    for (dst_index, position) in Indices::new(&problem.dst_size).enumerate() {
        for (plane, index) in Indices::new(&[batch, groups, dst_channels]).enumerate() {
            let (image, group, to) = (index[0], index[1], index[2]);
            let mut sum = 0.0;
            for (tap, src_index) in taps_at(problem, &position) {
                for from in 0..src_channels {
                    let value = src
                        [((image * groups + group) * src_channels + from) * src_plane + src_index];
                    sum += f64::from(value)
                        * f64::from(
                            weights[filter_index(problem, group, from, to) * problem.taps() + tap],
                        );
                }
            }
            let offset = plane * dst_plane + dst_index;
            dst[offset] =
                problem.epilogue.reference(args.inputs, sum, group * dst_channels + to, offset);
        }
    }
}
