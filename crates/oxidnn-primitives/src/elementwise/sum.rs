//! The weighted sum of several tensors.

use super::{ensure_dims, reference};
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result, Scalar, ensure};

/// Adds `f32`, `f16` or `bf16` tensors of the same dimensions, each times its scale.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Sum};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[2], DataType::F32, Layout::RowMajor)?;
/// let plan = Sum::new(&[src.clone(), src]).scales(&[1.0, 0.5]).plan_forward(&cpu)?;
/// let mut dst = [0.0f32; 2];
/// plan.execute(&cpu, &[(&[1.0f32, 2.0]).into(), (&[10.0f32, 20.0]).into()], &mut dst)?;
/// assert_eq!(dst, [6.0, 12.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sum {
    srcs: Vec<MemoryDesc>,
    scales: Vec<Scalar>,
    dst: Option<MemoryDesc>,
}

impl Sum {
    /// Adds one or more tensors. The result has the type and dense layout of the first.
    pub fn new(srcs: &[MemoryDesc]) -> Self {
        Sum { srcs: srcs.to_vec(), scales: vec![Scalar(1.0); srcs.len()], dst: None }
    }

    /// Sets one factor for each source, in place of 1.
    pub fn scales(self, scales: &[f32]) -> Self {
        Sum { scales: scales.iter().copied().map(Scalar).collect(), ..self }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Sum { dst: Some(dst.clone()), ..self }
    }

    /// Plans the sum.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }
}

impl Plan<Sum> {
    /// Writes the sum of `srcs` to `dst`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        srcs: &[Buffer<'_>],
        dst: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, srcs, &mut [dst.into()], None)
    }
}

impl Describe for Sum {
    const NAME: &'static str = "sum";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] =
        &[Implementation { name: "reference", plan: plan_reference }];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Sum { srcs, scales, dst } = self;
        ensure!(!srcs.is_empty(), Self::NAME, "there should be at least one source");
        ensure!(
            scales.len() == srcs.len(),
            Self::NAME,
            "{} scales for {} sources",
            scales.len(),
            srcs.len()
        );
        let dst = dst.clone().unwrap_or_else(|| srcs[0].any());
        ensure_dims(Self::NAME, "dst", &dst, srcs[0].dims())?;
        let mut signature = Signature::default().output("dst", &dst);
        for src in srcs {
            ensure_dims(Self::NAME, "a source", src, dst.dims())?;
            signature = signature.input("src", src);
        }
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}

fn plan_reference(sum: &Sum, call: &Call) -> Result<Choice, Decline> {
    let scales = sum.scales.clone();
    Ok(reference::map(call, move |input| {
        scales.iter().enumerate().map(|(index, scale)| f64::from(scale.0) * input(index)).sum()
    }))
}
