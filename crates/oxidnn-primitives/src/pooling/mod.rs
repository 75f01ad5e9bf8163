//! Pooling over fixed, global and adaptive windows.

mod backward;
mod bytes;
mod folds;
mod geometry;
mod global;
mod reference;
#[cfg(test)]
mod tests;

pub use backward::PoolingBackward;

use crate::plan::{Describe, Implementation, Signature, forward_methods};
use crate::stencil::{forward_signature, spatial_dims};
use crate::window::{AXES, PerAxis, Window, widen, window_builders};
use crate::{Buffer, BufferMut, Cpu, DataType, MemoryDesc, Plan, Result, ensure};
use geometry::{Axis, Geometry};

/// What becomes of the elements in a window. Padding is not an element.
///
/// A window without any element gives 0 or, for `Max`, the lowest finite value of the result's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// The greatest, or NaN if there is one.
    Max,
    /// Their mean.
    Average,
    /// Their mean, with padding counted as zeros. What overhangs the padding does not count.
    AverageWithPadding,
    /// Their sum.
    Sum,
    /// `(Σxᵖ)^(1/p)`, as in MXNet. An odd root keeps the sign.
    Lp(u32),
    /// `(Σ|x|ᵖ)^(1/p)`, as in ONNX.
    LpAbs(u32),
}

/// What happens at the end of an axis when the stride leaves elements over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolRounding {
    /// They are left out.
    #[default]
    Floor,
    /// One more window overhangs the end, even if it starts beyond the input, as in MXNet and Paddle.
    Ceil,
    /// As `Ceil`, but a last window that starts beyond the input is dropped, as in PyTorch and ONNX.
    CeilInside,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Extent {
    Kernel(PerAxis),
    Global,
    Output(PerAxis),
}

/// Reduces windows of a tensor with a batch, channels and one to three spatial axes.
///
/// The types are `f32`, `f16`, `bf16`, `i8` and `u8`. Arithmetic is in `f32`, and integer results
/// round to nearest, ties to even, and saturate.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, PoolKind, Pooling};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 1, 2, 4], DataType::F32, Layout::RowMajor)?;
/// let plan = Pooling::new(&src, PoolKind::Max, [2, 2]).stride([2, 2]).plan_forward(&cpu)?;
/// let mut dst = [0f32; 2];
/// plan.execute(&cpu, &[1f32, 2.0, 8.0, 7.0, 4.0, 3.0, 5.0, 6.0], &mut dst)?;
/// assert_eq!(dst, [4.0, 8.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pooling {
    src: MemoryDesc,
    dst: Option<MemoryDesc>,
    kind: PoolKind,
    extent: Extent,
    window: Window,
    rounding: PoolRounding,
    training: bool,
}

impl Pooling {
    /// Slides a window with this many taps on each spatial axis.
    pub fn new(src: &MemoryDesc, kind: PoolKind, kernel: impl AsRef<[usize]>) -> Self {
        Pooling { extent: Extent::Kernel(kernel.as_ref().into()), ..Self::global(src, kind) }
    }

    /// Reduces each spatial axis to size 1. Stride, dilation, padding and rounding are ignored.
    pub fn global(src: &MemoryDesc, kind: PoolKind) -> Self {
        Pooling {
            src: src.clone(),
            dst: None,
            kind,
            extent: Extent::Global,
            window: Window::default(),
            rounding: PoolRounding::Floor,
            training: false,
        }
    }

    /// Reduces the spatial axes to the sizes `output`. From `n` elements to `m`, window `o` is
    /// `⌊o·n/m⌋..⌈(o+1)·n/m⌉`. Stride, dilation, padding and rounding are ignored.
    pub fn adaptive(src: &MemoryDesc, kind: PoolKind, output: impl AsRef<[usize]>) -> Self {
        Pooling { extent: Extent::Output(output.as_ref().into()), ..Self::global(src, kind) }
    }

    window_builders!();

    /// Sets how the number of windows is rounded. The default is [`PoolRounding::Floor`].
    pub fn rounding(self, rounding: PoolRounding) -> Self {
        Pooling { rounding, ..self }
    }

    /// Sets the result's layout and type. The default is the source's type and dense layout.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Pooling { dst: Some(dst.clone()), ..self }
    }

    /// Prepares for [`PoolingBackward`]. For [`PoolKind::Max`] that adds a second output, the
    /// workspace, with the result's dimensions; other kinds need none.
    ///
    /// The workspace holds each winner's row-major position in its window, padding included: as
    /// `u8` for windows of up to 255 taps, and otherwise as `i32`. The first of equal values wins,
    /// but the last NaN.
    pub fn training(self) -> Self {
        Pooling { training: true, ..self }
    }

    fn axes(&self) -> Result<[Axis; AXES]> {
        let input =
            |setting| spatial_dims(Self::NAME, &self.src, setting).map(|dims| widen(dims, 1));
        match &self.extent {
            Extent::Global => Ok(input(None)?.map(|size| Axis::adaptive(size, 1))),
            Extent::Output(output) => {
                let (input, output) = (input(Some(("output", output)))?, widen(output, 1));
                Ok(std::array::from_fn(|axis| Axis::adaptive(input[axis], output[axis])))
            }
            Extent::Kernel(kernel) => {
                let input = input(Some(("kernel", kernel)))?;
                let windows = self.window.axes(Self::NAME, kernel)?;
                let sliding =
                    |axis: usize| Axis::sliding(input[axis], windows[axis], self.rounding);
                Ok([sliding(0)?, sliding(1)?, sliding(2)?])
            }
        }
    }
}

impl Plan<Pooling> {
    /// Pools `src` into `dst`, for a plan that has a workspace.
    pub fn execute_training<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
        workspace: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[src.into()], &mut [dst.into(), workspace.into()], None)
    }

    /// The workspace of max pooling in [training](Pooling::training), with its layout settled.
    pub fn workspace_desc(&self) -> Option<&MemoryDesc> {
        self.output_descs().get(1)
    }
}

forward_methods!(Pooling:
    /// Pools `src` into `dst`.
    src
);

impl Describe for Pooling {
    const NAME: &'static str = "pooling";
    const IMPLEMENTATIONS: &'static [Implementation<Geometry>] = &[
        Implementation { name: "global", plan: global::forward },
        Implementation { name: "bytes", plan: bytes::forward },
        Implementation { name: "stencil", plan: folds::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Geometry;

    fn describe(&self) -> Result<(Geometry, Signature)> {
        let Pooling { src, kind, .. } = self;
        ensure!(
            !matches!(kind, PoolKind::Lp(0) | PoolKind::LpAbs(0)),
            Self::NAME,
            "the power in {kind:?} should be at least 1"
        );
        let axes = self.axes()?;
        let output = &axes.map(|axis| axis.output)[2 + AXES - src.rank()..];
        let (mut signature, dst) = forward_signature(Self::NAME, src, output, self.dst.as_ref())?;
        let geometry = Geometry::new(*kind, &dst, axes);
        if self.training && *kind == PoolKind::Max {
            let taps = geometry.window_taps();
            ensure!(
                i32::try_from(taps).is_ok(),
                Self::NAME,
                "the workspace cannot number a window of {:?}",
                &axes.map(|axis| axis.kernel())[2 + AXES - src.rank()..]
            );
            let data_type = if taps <= u8::MAX.into() { DataType::U8 } else { DataType::I32 };
            signature = signature.output("workspace", &dst.any().with_type(data_type));
        }
        Ok((geometry, signature))
    }
}
