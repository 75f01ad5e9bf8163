//! Winograd's algorithm for 3 × 3 filters at stride 1.
//!
//! A tile of 4 × 4 results takes 36 multiplications for each pair of channels in place of 144, and
//! one of 2 × 2 takes 16 in place of 36. The weight gradient is the same algorithm with the roles
//! changed: a tile of the result's gradient is the filter, and 3 × 3 results come out.
//!
//! The layers of a filter in three dimensions count as further channels of the source. Those of all
//! layers together are the **terms** of a sum.
//!
//! The transforms mix all values under a tile, so an infinity, a NaN or a huge value would spoil
//! results whose windows do not hold it. Such tiles get the direct algorithm ([`fallback`]): those
//! whose sums are not finite, and those that [`screen`] picks by the sizes of their values.

mod cost;
mod fallback;
mod forward;
mod fused;
mod planes;
mod screen;
#[cfg(test)]
mod tests;
mod tiles;
mod transform;
mod weight_gradient;

pub(super) use forward::plan;
pub(super) use weight_gradient::plan as plan_weight_gradient;

use super::{ConvAlgorithm, Problem};
use crate::MemoryDesc;
use crate::memory::Dims;
use crate::plan::{Call, Decline, decline_unless};
use cost::{Blocks, Shape};

/// The taps of one layer of a filter.
const TAPS: usize = 9;
/// The direct algorithm's time in `bf16`, over that in `f32`. Winograd's stays in `f32`.
const BF16_SHARE: f64 = 0.55;

/// Accepts the problem for tiles of `points` if no other algorithm would be faster. `shape` gives
/// the products for a number of points.
fn check(
    problem: &Problem,
    call: &Call,
    points: usize,
    shape: impl Fn(usize) -> Shape,
) -> Result<(), Decline> {
    decline_unless(
        problem.algorithm != ConvAlgorithm::Direct,
        "the caller demands the direct algorithm",
    )?;
    decline_unless(problem.suits_winograd(), "the window is not 3 x 3 with stride 1")?;
    let layers = problem.window[0].kernel;
    decline_unless(layers <= tiles::MAX_LAYERS, "the filters have many layers")?;
    let are_whole = layers == 1 || problem.src_channels.is_multiple_of(call.isa.lanes());
    decline_unless(are_whole, "the channels of a layer are not whole vectors")?;

    // The choice changes the result's bits, so the number of threads may play no part in it.
    let cycles = |points| Blocks::new(call.isa, 1, shape(points)).cycles(call.isa, 1);
    decline_unless(points == 4 || cycles(points) < cycles(4), "smaller tiles are faster")?;
    let share = if problem.rounds_to_bf16(call) { BF16_SHARE } else { 1.0 };
    let pays = cycles(points) < share * cost::direct_cycles(call.isa, problem);
    decline_unless(
        pays || problem.algorithm == ConvAlgorithm::Winograd,
        "the direct algorithm is faster",
    )
}

fn terms(problem: &Problem) -> usize {
    problem.window[0].kernel * problem.src_channels
}

/// Filters as `[group][panel][term][tap][column]`.
fn packed(
    problem: &Problem,
    weights: &MemoryDesc,
    src_rank: usize,
    panel_width: usize,
) -> Result<MemoryDesc, Decline> {
    let (first, [from, to]) =
        (weights.rank() - src_rank, problem.channel_axes(weights.rank(), src_rank));
    let (taps, end) = (weights.rank() - 2, weights.rank());
    let order: Dims =
        (0..first).chain([to]).chain(first + 2..taps).chain([from]).chain(taps..end).collect();
    weights.packed(&order, &[(to, panel_width)]).ok_or("the weights are too large to pack")
}
