//! Sampling at the points of a grid.

use super::{add_pixel, wanted};
use crate::cpu::TASK_ELEMENTS;
use crate::elementwise::typed::Number;
use crate::memory::Dims;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{DataType, Layout, MemoryDesc, Result, ensure};
use oxidnn_simd::dispatch;

/// The slope of the cubic filter at a distance of 1.
const CUBIC_SLOPE: f64 = -0.75;

/// Which pixels make a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest, or of two the even one.
    Nearest,
    /// Two on each axis.
    Linear,
    /// Four on each axis.
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outside {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image, mirrored where the [`GridUnits`] put −1 and 1.
    Reflection,
}

/// What a grid's coordinates mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GridUnits {
    /// −1 and 1 are the outer edges of the first and the last pixel.
    Edges,
    /// −1 and 1 are their centres. This is `align_corners`.
    Centres,
    /// They are the numbers of pixels. A reflection is at the edges.
    Pixels,
}

/// The settings of a [`GridSample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sampling {
    /// Which pixels make a sample.
    pub filter: Filter,
    /// What lies outside the image.
    pub outside: Outside,
    /// What the coordinates mean.
    pub units: GridUnits,
}

/// The indices on one axis that a sample reads, with their weights.
#[derive(Clone, Copy)]
struct Taps {
    all: [(usize, f64); 4],
    count: usize,
}

impl Taps {
    const fn one(weight: f64) -> Taps {
        Taps { all: [(0, weight); 4], count: 1 }
    }
}

impl Sampling {
    /// The position in pixels, rounded as in `N`, so that ties fall as in other libraries.
    #[inline(always)]
    fn position<N: Number>(self, coordinate: N, size: usize) -> f64 {
        let [one, half] = [1.0, 0.5].map(N::of_float);
        match self.units {
            GridUnits::Edges => {
                coordinate.plus(one).times(N::of_count(size)).minus(one).times(half)
            }
            GridUnits::Centres => coordinate.plus(one).times(half).times(N::of_count(size - 1)),
            GridUnits::Pixels => coordinate,
        }
        .to_float()
    }

    #[inline(always)]
    fn reflected(self, position: f64, size: usize) -> f64 {
        let (start, span) = if self.units == GridUnits::Centres {
            (0.0, size as f64 - 1.0)
        } else {
            (-0.5, size as f64)
        };
        match position - start {
            within if (0.0..=span).contains(&within) => position,
            _ if span == 0.0 => 0.0,
            beyond => start + span - (beyond.rem_euclid(2.0 * span) - span).abs(),
        }
    }

    #[inline(always)]
    fn taps(self, position: f64, size: usize) -> Taps {
        let last = size as f64 - 1.0;
        let position = match self.outside {
            Outside::Reflection => self.reflected(position, size),
            _ => position.clamp(-3.0, last + 3.0),
        };
        if position.is_nan() {
            return Taps::one(f64::NAN);
        }
        let (first, count) = match self.filter {
            Filter::Nearest => (position.round_ties_even(), 1),
            Filter::Linear => (position.floor(), 2),
            Filter::Cubic => (position.floor() - 1.0, 4),
        };
        let mut taps = Taps { count: 0, ..Taps::one(0.0) };
        for index in (0..count).map(|tap| first + f64::from(tap)) {
            let weight = match (self.filter, (index - position).abs()) {
                (Filter::Nearest, _) => 1.0,
                (Filter::Linear, d) => 1.0 - d,
                (Filter::Cubic, d @ ..=1.0) => {
                    ((CUBIC_SLOPE + 2.0) * d - (CUBIC_SLOPE + 3.0)) * d * d + 1.0
                }
                (Filter::Cubic, d) => CUBIC_SLOPE * (((d - 5.0) * d + 8.0) * d - 4.0),
            };
            let index = match self.outside {
                Outside::Zeros if index < 0.0 || index > last => continue,
                Outside::Reflection => self.reflected(index, size),
                _ => index,
            };
            taps.all[taps.count] = (index.clamp(0.0, last) as usize, weight);
            taps.count += 1;
        }
        taps
    }
}

/// Reads `[batch, channels, space...]` floats, with one to three spatial axes, at the points of a grid.
///
/// The grid is `[batch, points..., axes]`, and lists a point's coordinates from the last axis to the first.
/// The result is `[batch, channels, points...]`.
///
/// ```
/// use oxidnn_primitives::*;
///
/// let (cpu, mut dst) = (Cpu::new()?, [0f32]);
/// let floats = |dims: &[usize]| MemoryDesc::new(dims, DataType::F32, Layout::RowMajor);
/// let sampling = Sampling { filter: Filter::Linear, outside: Outside::Zeros, units: GridUnits::Centres };
/// let plan = GridSample::new(sampling, &floats(&[1, 1, 2])?, &floats(&[1, 1, 1])?).plan_forward(&cpu)?;
/// plan.execute(&cpu, &[(&[10f32, 20.0]).into(), (&[0.5f32]).into()], &mut dst)?;
/// assert_eq!(dst, [17.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GridSample {
    sampling: Sampling,
    src: MemoryDesc,
    grid: MemoryDesc,
}

impl GridSample {
    /// Reads `src` at the points of `grid`.
    pub fn new(sampling: Sampling, src: &MemoryDesc, grid: &MemoryDesc) -> Self {
        GridSample { sampling, src: src.clone(), grid: grid.clone() }
    }
}

forward_methods!(GridSample:
    /// Writes the samples to `dst`. `srcs` are the image and the grid.
    srcs
);

impl Describe for GridSample {
    const NAME: &'static str = "grid sample";
    const IMPLEMENTATIONS: &'static [Implementation<Sampling>] =
        &[Implementation { name: "pixels", plan }];
    type Problem = Sampling;

    fn describe(&self) -> Result<(Sampling, Signature)> {
        let GridSample { sampling, src, grid } = self;
        let fits = match (src.dims(), grid.dims()) {
            ([batch, _, space @ ..], [own, _, .., axes]) => {
                batch == own
                    && space.len() == *axes
                    && (1..=3).contains(axes)
                    && !space.contains(&0)
            }
            _ => false,
        };
        ensure!(
            fits && src.data_type().is_float() && grid.data_type().is_float(),
            Self::NAME,
            "{grid} should be floats with a coordinate for each of one to three spatial axes of {src}, none empty"
        );
        let dims = [&src.dims()[..2], &grid.dims()[1..grid.rank() - 1]].concat();
        let dst = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;
        Ok((
            *sampling,
            Signature::default().input("src", src).input("grid", grid).output("dst", &dst),
        ))
    }
}

fn plan(&sampling: &Sampling, call: &Call) -> Result<Choice, Decline> {
    let ((lane, inputs, outputs), dims) = (wanted(call), Dims::from(call.inputs[0].dims()));
    let kernel = move |args: Args<'_>| match lane {
        DataType::F64 => sample::<f64>(sampling, &dims, args),
        _ => sample::<f32>(sampling, &dims, args),
    };
    Ok(Choice::new(kernel, inputs, outputs))
}

fn sample<N: Number>(sampling: Sampling, dims: &[usize], mut args: Args<'_>) {
    let (isa, [src, grid], dst) =
        (args.isa, [0, 1].map(|at| args.input::<N>(at)), args.output::<N>(0));
    let (batch, channels, space) = (dims[0], dims[1], &dims[2..]);
    let (points, per_task) =
        (dst.len() / channels / batch, TASK_ELEMENTS.div_ceil(4 * channels + 64));
    args.workers.for_each_chunk(dst, per_task * channels, |task, dst, _| {
        dispatch!(isa, |_simd| for (point, sums) in
            (task * per_task..).zip(dst.chunks_exact_mut(channels))
        {
            let (mut axes, mut stride) = ([(Taps::one(1.0), 0); 3], 1);
            for ((axis, &size), &coordinate) in
                axes.iter_mut().zip(space.iter().rev()).zip(&grid[point * space.len()..])
            {
                *axis = (sampling.taps(sampling.position(coordinate, size), size), stride);
                stride *= size;
            }
            let ([(across, _), (down, row), (deep, slab)], first) =
                (&axes, point / points * stride);
            sums.fill(N::ZERO);
            for &(z, depth_weight) in &deep.all[..deep.count] {
                for &(y, row_weight) in &down.all[..down.count] {
                    for &(x, weight) in &across.all[..across.count] {
                        add_pixel(
                            sums,
                            src,
                            first + z * slab + y * row + x,
                            depth_weight * row_weight * weight,
                        );
                    }
                }
            }
        });
    });
}
