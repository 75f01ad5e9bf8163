//! Pooling regions of interest to one size.

use super::{add_pixel, wanted};
use crate::elementwise::typed::Number;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, check_per_sequence,
    forward_methods,
};
use crate::{DataType, Error, Layout, MemoryDesc, Result, Scalar, ensure};
use oxidnn_simd::dispatch;

/// A bin may take this many samples along an axis, or as many as the axis has pixels.
const MAX_SAMPLES: usize = 256;

/// The settings of a [`RoiAlign`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionPooling {
    /// The rows and the columns of bins in each region.
    pub bins: [usize; 2],
    /// What turns the regions' coordinates into pixels.
    pub scale: Scalar,
    /// The samples along each side of a bin. With `None`, there is about one for each pixel.
    pub samples: Option<usize>,
    /// Coordinates count from the first pixel's edge. Otherwise they count from its centre, and a region
    /// is at least one pixel wide.
    pub is_aligned: bool,
    /// A bin gives the greatest weighted pixel of its samples, as in ONNX, and not their mean.
    pub is_max: bool,
}

/// The bins of one region along one axis.
#[derive(Clone, Copy)]
struct Bins {
    start: f64,
    len: f64,
    samples: usize,
    size: usize,
}

impl Bins {
    /// The two pixels of a sample, with their weights. One that is more than a pixel outside has none.
    #[inline(always)]
    fn taps(self, bin: usize, sample: usize) -> [(usize, f64); 2] {
        let position =
            self.start + self.len * (bin as f64 + (sample as f64 + 0.5) / self.samples as f64);
        if position < -1.0 || position > self.size as f64 {
            return [(0, 0.0); 2];
        }
        let position = position.clamp(0.0, self.size as f64 - 1.0);
        let low = position as usize;
        [(low, 1.0 - position.fract()), ((low + 1).min(self.size - 1), position.fract())]
    }
}

/// Pools regions of `[batch, channels, height, width]` floats to a grid of bins, by linear interpolation.
///
/// The further inputs are the regions, `[count, 4]` with left, top, right and bottom, and the number of each
/// one's image. The result is `[count, channels, rows, columns]`.
///
/// ```
/// use oxidnn_primitives::*;
///
/// let (cpu, mut dst) = (Cpu::new()?, [0f32]);
/// let floats = |dims: &[usize]| MemoryDesc::new(dims, DataType::F32, Layout::RowMajor);
/// let pooling = RegionPooling { bins: [1, 1], scale: Scalar(1.0), samples: None, is_aligned: true, is_max: false };
/// let images = floats(&[1])?.with_type(DataType::I32);
/// let plan = RoiAlign::new(pooling, &floats(&[1, 1, 1, 3])?, &floats(&[1, 4])?, &images).plan_forward(&cpu)?;
/// let (src, region) = ([1f32, 2.0, 4.0], [1f32, 0.0, 3.0, 1.0]);
/// plan.execute(&cpu, &[(&src).into(), (&region).into(), (&[0]).into()], &mut dst)?;
/// assert_eq!(dst, [3.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RoiAlign {
    pooling: RegionPooling,
    inputs: [MemoryDesc; 3],
}

impl RoiAlign {
    /// Pools the `regions` of `src`.
    pub fn new(
        pooling: RegionPooling,
        src: &MemoryDesc,
        regions: &MemoryDesc,
        images: &MemoryDesc,
    ) -> Self {
        RoiAlign { pooling, inputs: [src, regions, images].map(Clone::clone) }
    }
}

forward_methods!(RoiAlign:
    /// Writes the bins to `dst`. `srcs` are the three inputs.
    srcs
);

impl Describe for RoiAlign {
    const NAME: &'static str = "roi align";
    const IMPLEMENTATIONS: &'static [Implementation<RegionPooling>] =
        &[Implementation { name: "pixels", plan }];
    type Problem = RegionPooling;

    fn describe(&self) -> Result<(RegionPooling, Signature)> {
        let RoiAlign { pooling, inputs: [src, regions, images] } = self;
        let (&[(1..), channels, (1..), (1..)], &[count, 4]) = (src.dims(), regions.dims()) else {
            return Err(Error::invalid(
                Self::NAME,
                format!("it takes images and [count, 4] regions, but got {src} and {regions}"),
            ));
        };
        let are_floats = src.data_type().is_float() && regions.data_type().is_float();
        ensure!(are_floats, Self::NAME, "{src} and {regions} should be floats");
        let [rows, columns] = pooling.bins;
        let dst = MemoryDesc::new(&[count, channels, rows, columns], src.data_type(), Layout::Any)?;
        let signature =
            Signature::default().input("src", src).input("regions", regions).output("dst", &dst);
        Ok((*pooling, signature.per_sequence(Self::NAME, "images", images, count)?))
    }
}

fn plan(&pooling: &RegionPooling, call: &Call) -> Result<Choice, Decline> {
    let (lane, mut inputs, outputs) = wanted(call);
    inputs.push(call.inputs[2].row_major().with_type(DataType::I64));
    let dims = call.inputs[0].dims().try_into().expect("it was checked");
    let kernel = move |mut args: Args<'_>| {
        let run = if lane == DataType::F64 {
            RegionPooling::run::<f64>
        } else {
            RegionPooling::run::<f32>
        };
        run(pooling, dims, &mut args).unwrap_or_else(|error| args.fail(error));
    };
    Ok(Choice::new(kernel, inputs, outputs))
}

impl RegionPooling {
    /// The rows and the columns of a region. They are found in `N`, so that their counts of samples are other libraries'.
    fn bins_of<N: Number>(self, region: &[N], sizes: [usize; 2]) -> [Bins; 2] {
        let pixels = |at: usize| region[at].times(N::of_float(self.scale.0.into()));
        let shift = N::of_float(if self.is_aligned { 0.5 } else { 0.0 });
        [0, 1].map(|axis| {
            let [start, end] = [1 - axis, 3 - axis].map(|at| pixels(at).minus(shift));
            let span = if self.is_aligned {
                end.minus(start)
            } else {
                end.minus(start).greater(N::of_count(1))
            };
            let len = span.over(N::of_count(self.bins[axis])).to_float();
            let samples = self.samples.unwrap_or(len.ceil() as usize);
            Bins { start: start.to_float(), len, samples, size: sizes[axis] }
        })
    }

    fn run<N: Number>(
        self,
        [batch, channels, height, width]: [usize; 4],
        args: &mut Args<'_>,
    ) -> Result<()> {
        let (isa, [src, regions], images) =
            (args.isa, [0, 1].map(|at| args.input::<N>(at)), args.input::<i64>(2));
        check_per_sequence(RoiAlign::NAME, "images", images, batch - 1)?;
        let mut all =
            regions.chunks_exact(4).flat_map(|region| self.bins_of(region, [height, width]));
        if let Some(Bins { samples, .. }) = all.find(|own| own.samples > own.size.max(MAX_SAMPLES))
        {
            return Err(Error::invalid(
                RoiAlign::NAME,
                format!("a bin would take {samples} samples along an axis"),
            ));
        }
        let (dst, [rows, columns]) = (args.output::<N>(0), self.bins);
        args.workers.for_each_chunk(dst, rows * columns * channels, |region, dst, _| {
            let axes = self.bins_of(&regions[4 * region..], [height, width]);
            let image = &src[images[region] as usize * height * width * channels..];
            dispatch!(isa, |_simd| for (bin, sums) in dst.chunks_exact_mut(channels).enumerate() {
                self.pool(image, axes, [bin / columns, bin % columns], sums);
            });
        });
        Ok(())
    }

    #[inline(always)]
    fn pool<N: Number>(
        self,
        image: &[N],
        [down, across]: [Bins; 2],
        [row, column]: [usize; 2],
        dst: &mut [N],
    ) {
        let count = down.samples * across.samples;
        dst.fill(if self.is_max && count > 0 { N::of_float(f64::NEG_INFINITY) } else { N::ZERO });
        for (y, row_weight) in (0..down.samples).flat_map(|sample| down.taps(row, sample)) {
            for (x, weight) in (0..across.samples).flat_map(|sample| across.taps(column, sample)) {
                let (pixel, weight) = (y * across.size + x, row_weight * weight);
                if self.is_max {
                    let values =
                        image[pixel * dst.len()..].iter().map(|own| own.times(N::of_float(weight)));
                    dst.iter_mut()
                        .zip(values)
                        .for_each(|(most, value)| *most = most.greater(value));
                } else if weight != 0.0 {
                    add_pixel(dst, image, pixel, weight / count as f64);
                }
            }
        }
    }
}
