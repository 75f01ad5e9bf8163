//! Layer normalisation.

mod backward;
mod reference;
#[cfg(test)]
mod tests;
mod vector;

pub use backward::LayerNormBackward;

use crate::memory::Dims;
use crate::plan::{Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Result, Scalar, ensure};
use smallvec::SmallVec;
use std::ops::Range;

/// `dst = scale · (src − mean) / √(variance + epsilon) + shift`, with the mean and the biased
/// variance taken over a run of axes. It stays accurate when the mean is large.
///
/// The inputs are `src`, then `residual`, `scale` and `shift` if asked for. The outputs are `dst`, then
/// `sum`, `mean` and `variance` if asked for. The tensors are `f32`, `f16` or `bf16`, and the parameters
/// and statistics are `f32`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, LayerNorm, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[2, 2], DataType::F32, Layout::RowMajor)?;
/// let plan = LayerNorm::new(&src, 1..2).epsilon(0.0).scale().plan_forward(&cpu)?;
/// let (scale, mut dst) = ([1f32, 10.0], [0f32; 4]);
/// plan.execute(&cpu, &[1f32, 3.0, 8.0, 4.0], Some((&scale).into()), None, &mut dst, None)?;
/// assert_eq!(dst, [-1.0, 10.0, 1.0, -10.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LayerNorm {
    src: MemoryDesc,
    dst: MemoryDesc,
    residual: Option<MemoryDesc>,
    axes: Range<usize>,
    epsilon: Scalar,
    scale: bool,
    shift: bool,
    statistics: bool,
    centred: bool,
}

impl LayerNorm {
    /// Normalises `src` over `axes`.
    pub fn new(src: &MemoryDesc, axes: Range<usize>) -> Self {
        LayerNorm {
            src: src.clone(),
            dst: src.any(),
            residual: None,
            axes,
            epsilon: Scalar(1e-5),
            scale: false,
            shift: false,
            statistics: false,
            centred: true,
        }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        LayerNorm { epsilon: Scalar(epsilon), ..self }
    }

    /// Makes it an RMS norm: the mean counts as 0, so the variance is the mean of the squares.
    pub fn rms(self) -> Self {
        LayerNorm { centred: false, ..self }
    }

    /// Adds the input `residual` to the source first, in the same pass, and gives that `sum` as an output.
    /// Execute such a plan with [`Plan::run`].
    pub fn residual(self, residual: &MemoryDesc) -> Self {
        LayerNorm { residual: Some(residual.clone()), ..self }
    }

    /// Adds the input `scale`: row-major, with the dimensions of the normalised axes.
    pub fn scale(self) -> Self {
        LayerNorm { scale: true, ..self }
    }

    /// Adds the input `shift`: row-major, with the dimensions of the normalised axes.
    pub fn shift(self) -> Self {
        LayerNorm { shift: true, ..self }
    }

    /// Adds the outputs `mean` and `variance`: row-major, with the normalised axes at length 1.
    pub fn keep_statistics(self) -> Self {
        LayerNorm { statistics: true, ..self }
    }

    /// Sets the result's layout and type. By default they follow the source's, or the layout is
    /// row-major if another axis lies among the normalised ones in memory.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        LayerNorm { dst: dst.clone(), ..self }
    }

    /// Plans the normalisation.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }

    /// How many of the inputs, and how many of the outputs, have the source's dimensions.
    fn tensors(&self) -> usize {
        1 + usize::from(self.residual.is_some())
    }

    fn parameter_desc(&self) -> Result<MemoryDesc> {
        MemoryDesc::new(&self.src.dims()[self.axes.clone()], DataType::F32, Layout::RowMajor)
    }

    fn statistic_desc(&self) -> Result<MemoryDesc> {
        let mut dims = Dims::from(self.src.dims());
        dims[self.axes.clone()].fill(1);
        MemoryDesc::new(&dims, DataType::F32, Layout::RowMajor)
    }

    /// Refuses a scale or shift that was not planned, and the lack of one that was.
    fn check_parameters(&self, operation: &'static str, given: [(&str, bool); 2]) -> Result<()> {
        for ((role, given), planned) in given.into_iter().zip([self.scale, self.shift]) {
            ensure!(given || !planned, operation, "{role} was planned but not given");
            ensure!(planned || !given, operation, "{role} was given but not planned");
        }
        Ok(())
    }
}

impl Plan<LayerNorm> {
    /// Computes `dst`, and the `statistics` (mean, then variance) if the plan keeps them.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        scale: Option<Buffer<'a>>,
        shift: Option<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
        statistics: Option<[BufferMut<'a>; 2]>,
    ) -> Result<()> {
        let given = [("scale", scale.is_some()), ("shift", shift.is_some())];
        self.descriptor().check_parameters(LayerNorm::NAME, given)?;
        let inputs: SmallVec<[_; 3]> = [src.into()].into_iter().chain(scale).chain(shift).collect();
        match statistics {
            Some([mean, variance]) => {
                self.run(cpu, &inputs, &mut [dst.into(), mean, variance], None)
            }
            None => self.run(cpu, &inputs, &mut [dst.into()], None),
        }
    }
}

const BACKWARD_IMPLEMENTATIONS: &[Implementation<LayerNormBackward>] = &[
    Implementation { name: "vector", plan: vector::backward },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for LayerNorm {
    const NAME: &'static str = "layer norm";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: vector::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let LayerNorm { src, dst, axes, epsilon: Scalar(epsilon), .. } = self;
        ensure!(
            !axes.is_empty() && axes.end <= src.rank(),
            Self::NAME,
            "{axes:?} is not a run of the axes of src {src}"
        );
        ensure!(
            epsilon.is_finite() && *epsilon >= 0.0,
            Self::NAME,
            "epsilon should be finite and not negative, but is {epsilon}"
        );
        let mut signature = Signature::default().input("src", src).output("dst", dst);
        if let Some(residual) = &self.residual {
            signature = signature.input("residual", residual).output("sum", &src.any());
            signature = signature.expect_dims(Self::NAME, "residual", src.dims())?;
        }
        if self.scale {
            signature = signature.input("scale", &self.parameter_desc()?);
        }
        if self.shift {
            signature = signature.input("shift", &self.parameter_desc()?);
        }
        if self.statistics {
            let statistic = self.statistic_desc()?;
            signature = signature.output("mean", &statistic).output("variance", &statistic);
        }
        Ok((
            self.clone(),
            signature.expect_dims(Self::NAME, "dst", src.dims())?.floats_only(Self::NAME)?,
        ))
    }
}
