//! Convolution and deconvolution.

mod backward;
mod bands;
mod by_images;
mod direct;
mod gather;
mod gradient_problems;
mod narrow;
mod patch;
mod phase;
mod planar;
mod reference;
mod short_sums;
mod sliding;
#[cfg(test)]
mod tests;
mod unfolded;
mod weight_gradient;
mod winograd;

pub use bands::ConvChain;

use crate::gemm::{Epilogue, Finish, finish_builders, flops, integer_builder};
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature};
use crate::window::{AXES, PerAxis, Window, WindowAxis, widen, window_builders};
use crate::{DataType, Isa, Layout, MemoryDesc, Result, ensure};

/// Activations with more values than this are far beyond the second caches, and the hardware does
/// not prefetch well in the order that tiles take. Zen 5 does, until they outgrow the third cache.
fn streamed_values(isa: Isa) -> usize {
    if isa.has_bf16() { 1 << 22 } else { 1 << 19 }
}

/// A convolution, or its transpose, over one to three spatial axes.
///
/// The source is `[batch, channels, space...]`. The weights are `[out, in, kernel...]`, or
/// `[groups, out, in, kernel...]` with the channels counted within a group. The kernel is not
/// mirrored. Padding adds nothing to a sum, even beside an infinite or NaN weight. Types are `f32`,
/// `f16` and `bf16`, whose sums are in `f32`, and bytes, with [`Conv::integer`].
///
/// Channels-last activations are the fastest. Leave the weights' layout open and reorder them once,
/// or the plan packs them on each execution.
///
/// ```
/// use oxidnn_primitives::{Conv, Cpu, DataType::F32, Eltwise, Layout, Memory, MemoryDesc, ProductArgs};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 1, 4], F32, Layout::RowMajor)?;
/// let weights = Memory::from_slice(&MemoryDesc::new(&[1, 1, 2], F32, Layout::RowMajor)?, &[-1f32, 1.0])?;
///
/// let plan = Conv::new(&src, &weights.desc().any()).then(Eltwise::Relu).plan_forward(&cpu)?;
/// let weights = weights.reorder(&cpu, plan.weights_desc())?;
/// let mut rises = [0f32; 3];
/// plan.execute(&cpu, ProductArgs::new(&[1f32, 4.0, 2.0, 7.0], weights.view(), &mut rises))?;
/// assert_eq!(rises, [3.0, 0.0, 5.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    src: MemoryDesc,
    weights: MemoryDesc,
    window: Window,
    /// The output padding of a deconvolution.
    transposed: Option<PerAxis>,
    algorithm: ConvAlgorithm,
    finish: Finish,
}

/// How a convolution and its gradients are computed.
///
/// Winograd's algorithm serves 3 × 3 filters of any depth, at stride 1 and without dilation. It is up
/// to three times as fast. Its relative error is below 1e-5, but above the direct algorithm's. With
/// either, an infinity or a NaN reaches only the results whose windows hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConvAlgorithm {
    /// Whichever is expected to be the fastest.
    #[default]
    Auto,
    /// Only the products of the definition.
    Direct,
    /// Winograd's wherever it applies, even if it is slower. Depthwise layers stay direct.
    Winograd,
}

impl Conv {
    /// A convolution.
    #[inline]
    pub fn new(src: &MemoryDesc, weights: &MemoryDesc) -> Self {
        Conv {
            src: src.clone(),
            weights: weights.clone(),
            window: Window::default(),
            transposed: None,
            algorithm: ConvAlgorithm::Auto,
            finish: Finish::default(),
        }
    }

    /// Makes it a deconvolution: the data gradient of the convolution with the same weights, whose
    /// `out` axis therefore matches the source's channels. Padding is cut from the result, and
    /// `output_padding` lengthens each axis at its end; empty stands for none.
    pub fn transposed(self, output_padding: impl AsRef<[usize]>) -> Self {
        Conv { transposed: Some(output_padding.as_ref().into()), ..self }
    }

    /// Limits the choice of algorithm, for the gradients too. The default is [`ConvAlgorithm::Auto`].
    pub fn algorithm(self, algorithm: ConvAlgorithm) -> Self {
        Conv { algorithm, ..self }
    }

    window_builders!();
    integer_builder!();
}

finish_builders!(Conv, |_| 1);

/// A validated convolution, always in three dimensions.
#[derive(Clone, Debug)]
pub struct Problem {
    batch: usize,
    groups: usize,
    /// Within a group.
    src_channels: usize,
    dst_channels: usize,
    src_size: [usize; AXES],
    dst_size: [usize; AXES],
    window: [WindowAxis; AXES],
    /// The window moves over the destination, and the weights' `out` axis is the source's.
    transposed: bool,
    algorithm: ConvAlgorithm,
    /// The source is the gradient of another problem's result.
    backward: bool,
    epilogue: Epilogue,
}

impl Problem {
    fn taps(&self) -> usize {
        self.window.iter().map(|axis| axis.kernel).product()
    }

    /// Whether the window is a point that visits every position.
    fn is_pointwise(&self) -> bool {
        self.window.iter().all(|axis| (axis.kernel, axis.stride, axis.pad_begin) == (1, 1, 0))
            && self.src_size == self.dst_size
    }

    fn is_padded(&self) -> bool {
        self.window.iter().any(|axis| axis.pad_begin + axis.pad_end > 0)
    }

    /// The same problem, with each image as one line if it is pointwise.
    fn with_long_lines(&self) -> Problem {
        let line = [1, 1, self.src_size.iter().product()];
        if self.is_pointwise() {
            Problem { src_size: line, dst_size: line, ..self.clone() }
        } else {
            self.clone()
        }
    }

    /// The axes of the weights that count the source's channels and the result's.
    fn channel_axes(&self, weights_rank: usize, src_rank: usize) -> [usize; 2] {
        let first = weights_rank - src_rank;
        if self.transposed { [first, first + 1] } else { [first + 1, first] }
    }

    /// The axes of the weights as `[group][result's channel][tap][source's channel]`.
    fn order_of_taps(&self, weights_rank: usize, src_rank: usize) -> Dims {
        let (first, [from, to]) =
            (weights_rank - src_rank, self.channel_axes(weights_rank, src_rank));
        (0..first).chain([to]).chain(first + 2..weights_rank).chain([from]).collect()
    }

    /// Whether each layer of the result reads just the same layer of the source.
    fn is_planar(&self) -> bool {
        let depth = self.window[0];
        (depth.kernel, depth.stride, depth.pad_begin) == (1, 1, 0)
            && self.src_size[0] == self.dst_size[0]
    }

    /// Whether in each layer the window is 3 × 3, without gaps and at stride 1.
    fn suits_winograd(&self) -> bool {
        self.window[1..].iter().all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1))
    }

    /// The row and column of the source at which the first window begins. A deconvolution counts as
    /// a convolution with mirrored filters, over a source that is spread out by its stride.
    fn first_window(&self) -> [isize; 2] {
        [self.window[1], self.window[2]].map(|axis| {
            let pad = axis.pad_begin as isize;
            if self.transposed { pad + 1 - axis.extent() as isize } else { -pad }
        })
    }

    /// Whether the direct algorithm multiplies `bf16`s. It takes the channels in pairs. Short sums gain
    /// little and lose the most: ResNet-50's of 64 terms made three quarters of its error. A source
    /// that is `bf16` already loses nothing.
    fn rounds_to_bf16(&self, call: &Call) -> bool {
        const MIN_TERMS: usize = 96;
        let has_pairs =
            self.src_channels >= patch::FEW_CHANNELS && self.src_channels.is_multiple_of(2);
        let is_bf16 = call.inputs[0].data_type() == DataType::Bf16;
        call.allows_bf16() && has_pairs && (is_bf16 || self.src_channels * self.taps() >= MIN_TERMS)
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.src_channels == 1 && self.dst_channels == 1
    }

    fn flops(&self) -> u64 {
        let positions = if self.transposed { self.src_size } else { self.dst_size };
        flops(
            [self.batch, self.groups, self.src_channels, self.dst_channels, self.taps()]
                .iter()
                .chain(&positions),
        )
    }
}

/// The order of an activation's axes.
fn channels_last(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

static IMPLEMENTATIONS: [Implementation<Problem>; 10] = [
    Implementation { name: "by images", plan: plan_by_images },
    Implementation { name: "planar", plan: planar::plan },
    Implementation { name: "depthwise", plan: sliding::plan },
    Implementation { name: "narrow", plan: narrow::plan },
    Implementation { name: "winograd4x4", plan: winograd::plan::<4, 6> },
    Implementation { name: "winograd2x2", plan: winograd::plan::<2, 4> },
    Implementation { name: "row", plan: direct::plan_row },
    Implementation { name: "unfolded", plan: unfolded::plan },
    Implementation { name: "direct", plan: direct::plan },
    Implementation { name: "reference", plan: reference::plan },
];

fn plan_by_images(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    by_images::plan(problem, call, &IMPLEMENTATIONS)
}

impl Describe for Conv {
    const NAME: &'static str = "convolution";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (src, weights, rank) = (&self.src, &self.weights, self.src.rank());
        ensure!(
            (3..=2 + AXES).contains(&rank),
            Self::NAME,
            "src {src} should have 1 to {AXES} spatial axes"
        );
        let fits = (rank..=rank + 1).contains(&weights.rank()) && !weights.is_empty();
        ensure!(
            fits,
            Self::NAME,
            "weights {weights} should be [out, in, kernel...] or [groups, out, in, kernel...] for src {src}"
        );
        let (groups, filter) = weights.dims().split_at(weights.rank() - rank);
        let (groups, transposed) = (groups.iter().product::<usize>(), self.transposed.is_some());
        let (src_channels, dst_channels) =
            if transposed { (filter[0], filter[1]) } else { (filter[1], filter[0]) };
        ensure!(
            src.dims()[1] == groups * src_channels,
            Self::NAME,
            "src {src} should have {} channels to match weights {weights}",
            groups * src_channels
        );

        let window = self.window.axes(Self::NAME, &filter[2..])?;
        let (batch, src_size) = (src.dims()[0], widen(&src.dims()[2..], 1));
        let dst_size = self.dst_size(&window, src_size)?;
        let dims = Dims::from_iter(
            [batch, groups * dst_channels]
                .into_iter()
                .chain(dst_size[2 + AXES - rank..].iter().copied()),
        );
        let dst = MemoryDesc::new(&dims, src.data_type(), Layout::Any)?;

        let factors = Signature::default().input("src", src).input("weights", weights);
        let (epilogue, signature) = self.finish.describe(Self::NAME, factors, dst, 1)?;
        let problem = Problem {
            batch,
            groups,
            src_channels,
            dst_channels,
            src_size,
            dst_size,
            window,
            transposed,
            algorithm: self.algorithm,
            backward: false,
            epilogue,
        };
        let flops = problem.flops();
        Ok((problem, signature.flops(flops)))
    }
}

impl Conv {
    fn dst_size(
        &self,
        window: &[WindowAxis; AXES],
        src_size: [usize; AXES],
    ) -> Result<[usize; AXES]> {
        let mut dst_size = [0; AXES];
        for (index, (axis, size)) in window.iter().zip(src_size).enumerate() {
            let Some(output_padding) = &self.transposed else {
                dst_size[index] = axis.travel(Self::NAME, size)? / axis.stride + 1;
                continue;
            };
            let valid = [0, self.src.rank() - 2].contains(&output_padding.len())
                && widen(output_padding, 0)[index] < axis.stride.max(axis.dilation);
            ensure!(
                valid,
                Self::NAME,
                "output padding {output_padding:?} should be below the stride or dilation of each axis of {}",
                self.src
            );
            let uncut = size
                .saturating_sub(1)
                .saturating_mul(axis.stride)
                .saturating_add(axis.extent() + widen(output_padding, 0)[index]);
            let cut = axis.pad_begin + axis.pad_end;
            ensure!(
                size > 0 && uncut > cut,
                Self::NAME,
                "padding of {cut} leaves no result from an axis of {size}"
            );
            dst_size[index] = uncut - cut;
        }
        Ok(dst_size)
    }
}
