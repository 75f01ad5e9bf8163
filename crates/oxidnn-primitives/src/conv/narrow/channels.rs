//! Which channels the lanes of a vector hold.

use crate::conv::{ConvAlgorithm, Problem};
use crate::memory::Dims;
use crate::plan::{Call, Decline, decline_unless};
use oxidnn_simd::MAX_LANES;
use std::array;
use std::ops::Range;

/// Wider groups repay the pieces of a matrix product.
const MAX_GROUP: usize = 32;
/// Wider groups repay Winograd's transforms.
const MAX_GROUP_BESIDE_WINOGRAD: usize = 16;
/// Where a result has one tap, a matrix product has no pieces, and no load is shared.
const MAX_GROUP_WITHOUT_WINDOW: usize = 12;
/// Adding up the lanes of one result, and storing it, takes as long as so many steps of a matrix product.
const STEPS_OF_ADDING_LANES: usize = 20;
/// With more channels, copying the source is repaid only if each value meets [`SHARING_TAPS`] or more.
const MAX_CHEAP_COPY: usize = 128;
const SHARING_TAPS: usize = 3;

/// Each plane is a whole copy of the source. With a stride, too few products repay so many.
const MANY_PLANES: usize = 8;

/// What differs from lane to lane.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lanes {
    /// The results of several whole groups. Plane `p` of a patch gives each lane channel `p` of its group.
    Groups,
    /// The results of two groups, in turn. Their sources lie so too, and a term repeats one pair of them, which a load does for free.
    Pairs,
    /// Results of one group, which all meet the same value of the source.
    Results,
    /// Channels of the source, whose products are added up at the end into one result.
    Sources,
}

/// What [`pick`](oxidnn_simd::F32::pick) takes to give each lane the one with this number.
#[inline(always)]
pub(super) fn order(source: impl Fn(usize) -> usize) -> [f32; MAX_LANES] {
    array::from_fn(|lane| f32::from_bits(source(lane) as u32))
}

/// A **unit** is the channels of the source that one patch holds, in planes of one vector each.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub(super) form: Lanes,
    pub(super) lanes: usize,
    groups: usize,
    /// Within a group.
    src: usize,
    dst: usize,
}

fn strides(problem: &Problem) -> usize {
    problem.window.iter().fold(1, |all, axis| all.saturating_mul(axis.stride))
}

/// The taps that one result meets, in the mean.
fn taps_of_result(problem: &Problem) -> usize {
    problem.taps() / if problem.transposed { strides(problem) } else { 1 }
}

/// Whether [`Lanes::Sources`] beats a matrix product, which takes one step for each term, however few the results.
fn repays_adding_lanes(problem: &Problem) -> bool {
    let terms = taps_of_result(problem) * problem.src_channels;
    // Wide windows share more of their loads.
    let terms_per_step = if problem.window[2].kernel >= 5 { 12 } else { 6 };
    let steps = problem.dst_channels * (STEPS_OF_ADDING_LANES + terms / terms_per_step);
    let taps_of_value = problem.taps() / if problem.transposed { 1 } else { strides(problem) };
    let repays_copy = problem.src_channels <= MAX_CHEAP_COPY || taps_of_value >= SHARING_TAPS;
    problem.taps() > 1 && problem.src_size != [1; _] && repays_copy && steps <= terms
}

impl Channels {
    pub(super) fn new(problem: &Problem, call: &Call) -> Result<Self, Decline> {
        let (&Problem { groups, src_channels: src, dst_channels: dst, .. }, lanes) =
            (problem, call.isa.lanes());
        let is_strided = !problem.transposed && problem.window.iter().any(|axis| axis.stride > 1);
        let repays = src < MANY_PLANES || !is_strided;
        let shares_vectors = groups > 1 && src <= dst && dst < lanes && lanes.is_multiple_of(dst);
        // The zero points of bytes need the results in order.
        let form = if shares_vectors
            && 2 * dst == lanes
            && src > 1
            && !problem.epilogue.factors.are_bytes()
        {
            Lanes::Pairs
        } else if shares_vectors && repays {
            Lanes::Groups
        } else if 2 * dst < lanes && src >= lanes && repays_adding_lanes(problem) {
            Lanes::Sources
        } else {
            Lanes::Results
        };
        let allows_winograd = problem.is_planar()
            && problem.suits_winograd()
            && problem.algorithm != ConvAlgorithm::Direct;
        let widest = match allows_winograd {
            _ if taps_of_result(problem) <= 1 => MAX_GROUP_WITHOUT_WINDOW,
            true => MAX_GROUP_BESIDE_WINOGRAD,
            false => MAX_GROUP,
        };
        let is_narrow =
            groups > 1 && src.max(dst) <= widest && (dst <= lanes || !problem.rounds_to_bf16(call));
        decline_unless(is_narrow || form == Lanes::Sources, "the groups are wide")?;
        let is_winograd = allows_winograd && problem.algorithm == ConvAlgorithm::Winograd;
        decline_unless(!is_winograd || problem.is_depthwise(), "the caller demands Winograd's")?;
        Ok(Channels { form, lanes, groups, src, dst })
    }

    pub(super) fn units(&self) -> usize {
        match self.form {
            Lanes::Groups | Lanes::Pairs => (self.groups * self.dst).div_ceil(self.lanes),
            _ => self.groups,
        }
    }

    pub(super) fn planes(&self) -> usize {
        if self.form == Lanes::Groups { self.src } else { self.src.div_ceil(self.lanes) }
    }

    /// The vectors of sums that a unit has at each position.
    pub(super) fn vectors(&self) -> usize {
        match self.form {
            Lanes::Groups | Lanes::Pairs => 1,
            Lanes::Results => self.dst.div_ceil(self.lanes),
            Lanes::Sources => self.dst,
        }
    }

    /// The products that each tap adds to a vector of sums.
    pub(super) fn terms(&self) -> usize {
        if self.form == Lanes::Sources { self.planes() } else { self.src }
    }

    /// The channels of the source that a plane is made from.
    pub(super) fn sources(&self, unit: usize, plane: usize) -> Range<usize> {
        match self.form {
            Lanes::Groups | Lanes::Pairs => {
                let len = self.lanes / self.dst * self.src;
                unit * len..(self.groups * self.src).min((unit + 1) * len)
            }
            _ => self.vector_of_group(self.src, unit, plane),
        }
    }

    /// Which of those each lane of the plane holds, unless they stay in order.
    pub(super) fn shuffle(&self, plane: usize) -> Option<[f32; MAX_LANES]> {
        match self.form {
            Lanes::Groups if self.dst > 1 => Some(order(|lane| lane / self.dst * self.src + plane)),
            Lanes::Pairs => Some(order(|lane| lane % 2 * self.src + lane / 2)),
            _ => None,
        }
    }

    /// The channels of the result that a vector of sums gives.
    pub(super) fn results(&self, unit: usize, vector: usize) -> Range<usize> {
        match self.form {
            Lanes::Groups | Lanes::Pairs => self.vector_of_group(self.groups * self.dst, 0, unit),
            Lanes::Results => self.vector_of_group(self.dst, unit, vector),
            Lanes::Sources => unit * self.dst + vector..unit * self.dst + vector + 1,
        }
    }

    /// Whether a lane of a vector of weights is filler.
    pub(super) fn is_filler(&self, [unit, vector, term]: [usize; 3], lane: usize) -> bool {
        match self.form {
            Lanes::Sources => lane >= self.sources(unit, term).len(),
            Lanes::Pairs => 2 * unit + lane % 2 >= self.groups,
            _ => lane >= self.results(unit, vector).len(),
        }
    }

    fn vector_of_group(&self, len: usize, group: usize, vector: usize) -> Range<usize> {
        group * len + vector * self.lanes..group * len + len.min((vector + 1) * self.lanes)
    }

    /// The order of axes and the blocks with which weights lie as `[unit][vector][tap][term][lane]`.
    pub(super) fn arrangement(
        &self,
        problem: &Problem,
        rank: usize,
        src_rank: usize,
    ) -> (Dims, Vec<(usize, usize)>) {
        let [from, to] = problem.channel_axes(rank, src_rank);
        let blocks = match self.form {
            Lanes::Groups if self.dst == 1 => vec![(0, self.lanes)],
            Lanes::Groups => vec![(0, self.lanes / self.dst), (to, self.dst)],
            Lanes::Pairs => vec![(to, self.dst), (0, 2)],
            Lanes::Results => vec![(to, self.lanes)],
            Lanes::Sources => vec![(from, self.lanes)],
        };
        (problem.order_of_taps(rank, src_rank), blocks)
    }
}
