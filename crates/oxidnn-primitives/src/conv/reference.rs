//! Convolution, straight from its definition.

use super::Problem;
use super::gradient_problems::WeightProblem;
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::window::AXES;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let owned = problem.clone();
    Ok(problem.epilogue.reference_choice(move |args: Args<'_>| convolve(&owned, args), call))
}

/// The position of the source, if any, that a tap brings to the destination's `position`. Taps and
/// the result are numbered in row-major order.
fn source_of(problem: &Problem, position: &[usize], tap: usize) -> Option<usize> {
    let [_, height, width] = problem.window.map(|axis| axis.kernel);
    let tap = [tap / width / height, tap / width % height, tap % width];
    (0..AXES).try_fold(0, |index, axis| {
        let (window, size) = (problem.window[axis], problem.src_size[axis]);
        let reach = tap[axis] * window.dilation;
        let at = if problem.transposed {
            let start = (position[axis] + window.pad_begin).checked_sub(reach)?;
            start.is_multiple_of(window.stride).then_some(start / window.stride)?
        } else {
            (position[axis] * window.stride + reach).checked_sub(window.pad_begin)?
        };
        (at < size).then(|| index * size + at)
    })
}

/// The row-major index of the filter from a group's source channel to its destination channel.
fn filter_index(problem: &Problem, group: usize, from: usize, to: usize) -> usize {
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
            for tap in 0..problem.taps() {
                let Some(src_index) = source_of(problem, &position, tap) else { continue };
                for from in 0..src_channels {
                    let value = src
                        [((image * groups + group) * src_channels + from) * src_plane + src_index];
                    let weight =
                        weights[filter_index(problem, group, from, to) * problem.taps() + tap];
                    sum += problem.epilogue.term(
                        args.inputs,
                        [value, weight],
                        group * dst_channels + to,
                    );
                }
            }
            let offset = plane * dst_plane + dst_index;
            dst[offset] =
                problem.epilogue.reference(args.inputs, sum, group * dst_channels + to, offset);
        }
    }
}

pub(super) fn plan_weight_gradient(
    problem: &WeightProblem,
    call: &Call,
) -> Result<Choice, Decline> {
    let problem = problem.clone();
    Ok(Choice::plain_f32(move |args: Args<'_>| correlate(&problem, args), call))
}

fn correlate(
    WeightProblem { conv, src_input, diff_dst_input }: &WeightProblem,
    mut args: Args<'_>,
) {
    let (src, diff_dst) = (args.input::<f32>(*src_input), args.input::<f32>(*diff_dst_input));
    let Problem { batch, groups, src_channels, dst_channels, .. } = *conv;
    let (src_plane, dst_plane) =
        (conv.src_size.iter().product::<usize>(), conv.dst_size.iter().product::<usize>());
    let filters = Indices::new(&[groups, dst_channels, src_channels, conv.taps()]);
    for (result, index) in args.output::<f32>(0).iter_mut().zip(filters) {
        let (group, to, from, tap) = (index[0], index[1], index[2], index[3]);
        let mut sum = 0.0;
        for (dst_index, position) in Indices::new(&conv.dst_size).enumerate() {
            let Some(src_index) = source_of(conv, &position, tap) else { continue };
            for planes in (0..batch).map(|image| image * groups + group) {
                let gradient = diff_dst[(planes * dst_channels + to) * dst_plane + dst_index];
                sum += f64::from(gradient)
                    * f64::from(src[(planes * src_channels + from) * src_plane + src_index]);
            }
        }
        *result = sum as f32;
    }
}
