//! A [`Formula`] of one to three tensors.

use super::engine::Engine;
use super::{Formula, formula_kernels, reference};
use crate::memory::{Dims, broadcast_dims};
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature, forward_methods};
use crate::{DataType, Error, Layout, MemoryDesc, Result, ensure};
use smallvec::SmallVec;

/// Evaluates a [`Formula`] of tensors of any type, which broadcast by NumPy's rules.
///
/// ```
/// use oxidnn_primitives::{BufferMut, Cpu, DataType, Evaluate, Formula, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let values = MemoryDesc::new(&[3], DataType::I64, Layout::RowMajor)?;
/// let limit = MemoryDesc::new(&[], DataType::I64, Layout::RowMajor)?;
/// let plan = Evaluate::new(Formula::Less, &[values, limit]).plan_forward(&cpu)?;
/// let mut dst = [0u8; 3];
/// let flags = BufferMut::from_bytes(DataType::Bool, &mut dst)?;
/// plan.execute(&cpu, &[(&[1i64, 5, 9]).into(), (&[5i64]).into()], flags)?;
/// assert_eq!(dst, [1, 0, 0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Evaluate {
    formula: Formula,
    srcs: Vec<MemoryDesc>,
    dst: Option<MemoryDesc>,
}

impl Evaluate {
    /// Applies `formula` to `srcs`. The result has the dense layout of the largest.
    pub fn new(formula: Formula, srcs: &[MemoryDesc]) -> Self {
        Evaluate { formula, srcs: srcs.to_vec(), dst: None }
    }

    /// Sets the result's layout.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Evaluate { dst: Some(dst.clone()), ..self }
    }
}

forward_methods!(Evaluate:
    /// Writes the formula of `srcs` to `dst`.
    srcs
);

fn types(descs: &[MemoryDesc]) -> SmallVec<[DataType; 3]> {
    descs.iter().map(MemoryDesc::data_type).collect()
}

impl Describe for Evaluate {
    const NAME: &'static str = "formula";
    const IMPLEMENTATIONS: &'static [Implementation<Formula>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = Formula;

    fn describe(&self) -> Result<(Formula, Signature)> {
        let Evaluate { formula, srcs, dst } = self;
        let data_type = formula.result_type(&types(srcs)).ok_or_else(|| {
            Error::invalid(Self::NAME, format!("{formula:?} is not defined on {srcs:?}"))
        })?;
        let widen = |dims: Dims, src: &MemoryDesc| broadcast_dims(Self::NAME, &dims, src.dims());
        let dims = srcs[1..].iter().try_fold(srcs[0].dims().into(), widen)?;
        let open = MemoryDesc::new(&dims, data_type, Layout::Any)?;
        let dst = dst.as_ref().unwrap_or(&open);
        ensure!(dst.any() == open, Self::NAME, "dst is {dst}, but should be {open}");
        let signature = srcs.iter().fold(Signature::default(), |all, src| all.input("src", src));
        Ok((*formula, signature.output("dst", dst)))
    }
}

fn plan_vector(&formula: &Formula, call: &Call) -> Result<Choice, Decline> {
    let kernel = formula_kernels::kernel_for(formula, &types(&call.inputs));
    Ok(Engine::typed_choice(call, Evaluate::NAME, kernel))
}

fn plan_reference(&formula: &Formula, call: &Call) -> Result<Choice, Decline> {
    let result = call.outputs[0].data_type();
    Ok(match call.inputs.iter().any(|src| src.data_type().is_float()) {
        true => {
            reference::map_wide(call, Evaluate::NAME, move |x| Ok(formula.of_floats(x, result)))
        }
        false => reference::map_integers(call, Evaluate::NAME, move |x| formula.of_integers(x)),
    })
}
