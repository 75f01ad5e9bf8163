//! A function of one tensor.

use super::engine::Engine;
use super::typed::TypedKernel;
use super::{Eltwise, reference};
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature, forward_methods};
use crate::{Buffer, BufferMut, Cpu, DataType, Isa, MemoryDesc, Plan, Request, Result};
use bytemuck::{cast_slice, cast_slice_mut};

/// Applies an [`Eltwise`] function to each element of an `f32`, `f16` or `bf16` tensor.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Eltwise, Layout, MemoryDesc, Unary};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[3], DataType::F32, Layout::RowMajor)?;
/// let mut values = [-1.0f32, 2.0, 7.0];
/// Unary::new(&src, Eltwise::Relu6).plan_in_place(&cpu)?.execute_in_place(&cpu, &mut values)?;
/// assert_eq!(values, [0.0, 2.0, 6.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unary {
    pub(super) function: Eltwise,
    src: MemoryDesc,
    dst: MemoryDesc,
}

impl Unary {
    /// Applies `function` to `src`. The result has the source's type and dense layout.
    pub fn new(src: &MemoryDesc, function: Eltwise) -> Self {
        Unary { function, src: src.clone(), dst: src.any() }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Unary { dst: dst.clone(), ..self }
    }

    /// Plans to replace the source by the result.
    pub fn plan_in_place(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[Request::InPlace(0)])
    }
}

impl Plan<Unary> {
    /// Executes a plan from [`Unary::plan_in_place`].
    pub fn execute_in_place<'a>(&self, cpu: &Cpu, values: impl Into<BufferMut<'a>>) -> Result<()> {
        self.execute(cpu, Buffer::IN_PLACE, values)
    }
}

forward_methods!(Unary:
    /// Writes the function of `src` to `dst`.
    src
);

impl Describe for Unary {
    const NAME: &'static str = "unary";
    const IMPLEMENTATIONS: &'static [Implementation<Eltwise>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = Eltwise;

    fn describe(&self) -> Result<(Eltwise, Signature)> {
        self.function.validate(Self::NAME)?;
        let signature = Signature::default().input("src", &self.src).output("dst", &self.dst);
        let signature = signature.expect_dims(Self::NAME, "dst", self.src.dims())?;
        let is_double = [&self.src, &self.dst].iter().all(|own| own.data_type() == DataType::F64);
        Ok((self.function, if is_double { signature } else { signature.floats_only(Self::NAME)? }))
    }
}

fn plan_vector(&function: &Eltwise, call: &Call) -> Result<Choice, Decline> {
    if call.inputs[0].data_type() == DataType::F64 {
        return Ok(in_doubles(function, call));
    }
    Ok(Engine::choice(call, 1, move |isa, operands, dst| {
        let [src] = operands.get([0]);
        function.map(isa, src, dst);
    }))
}

fn plan_reference(&function: &Eltwise, call: &Call) -> Result<Choice, Decline> {
    Ok(reference::map(call, move |input| function.reference(input(0))))
}

/// The vector functions are only as exact as `f32`.
fn in_doubles(function: Eltwise, call: &Call) -> Choice {
    let run = move |_: Isa, [src, ..]: [&[u8]; 3], dst: &mut [u8]| {
        for (dst, &x) in cast_slice_mut::<_, f64>(dst).iter_mut().zip(cast_slice(src)) {
            *dst = function.reference(x);
        }
        Ok(())
    };
    let kernel = TypedKernel { operands: [DataType::F64; 3], result: DataType::F64, run };
    Engine::typed_choice(call, Unary::NAME, kernel)
}
