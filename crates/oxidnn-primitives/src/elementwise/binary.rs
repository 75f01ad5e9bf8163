//! A function of two tensors.

use super::engine::Engine;
use super::{BinaryOp, Eltwise, arithmetic, reference};
use crate::memory::broadcast_dims;
use crate::plan::{Call, Choice, Decline, Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, Layout, MemoryDesc, Plan, Request, Result};

/// Applies a [`BinaryOp`] to two tensors, which broadcast by NumPy's rules.
///
/// The arguments are any mix of `f32`, `f16` and `bf16`, or all of one other type, which takes no
/// activation. Integers wrap around, their quotients round toward zero, and dividing one by 0 is
/// an error.
///
/// ```
/// use oxidnn_primitives::{Binary, BinaryOp, Cpu, DataType, Eltwise, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let column = MemoryDesc::new(&[2, 1], DataType::F32, Layout::RowMajor)?;
/// let row = MemoryDesc::new(&[3], DataType::F32, Layout::RowMajor)?;
/// let plan = Binary::new(BinaryOp::Sub, &column, &row).then(Eltwise::Relu).plan_forward(&cpu)?;
/// let mut dst = [0.0f32; 6];
/// plan.execute(&cpu, &[2.0f32, 10.0], &[1.0f32, 2.0, 3.0], &mut dst)?;
/// assert_eq!(dst, [1.0, 0.0, 0.0, 9.0, 8.0, 7.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binary {
    pub(crate) op: BinaryOp,
    pub(crate) activation: Option<Eltwise>,
    a: MemoryDesc,
    b: MemoryDesc,
    dst: Option<MemoryDesc>,
}

impl Binary {
    /// Applies `op` to `a` and `b`. The result has the type of `a`, and the dense layout of the
    /// larger operand.
    pub fn new(op: BinaryOp, a: &MemoryDesc, b: &MemoryDesc) -> Self {
        Binary { op, activation: None, a: a.clone(), b: b.clone(), dst: None }
    }

    /// Applies `activation` to the result in the same pass. A second call replaces the first.
    pub fn then(self, activation: Eltwise) -> Self {
        Binary { activation: Some(activation), ..self }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Binary { dst: Some(dst.clone()), ..self }
    }

    /// Plans to write the result to a buffer of its own.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }

    /// Plans to replace `a`, which must have the result's dimensions, by the result.
    pub fn plan_in_place(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[Request::InPlace(0)])
    }
}

impl Plan<Binary> {
    /// Writes the function of `a` and `b` to `dst`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        a: impl Into<Buffer<'a>>,
        b: impl Into<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[a.into(), b.into()], &mut [dst.into()], None)
    }

    /// Executes a plan from [`Binary::plan_in_place`].
    pub fn execute_in_place<'a>(
        &self,
        cpu: &Cpu,
        a: impl Into<BufferMut<'a>>,
        b: impl Into<Buffer<'a>>,
    ) -> Result<()> {
        self.execute(cpu, Buffer::IN_PLACE, b, a)
    }
}

impl Describe for Binary {
    const NAME: &'static str = "binary";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Binary { a, b, .. } = self;
        self.activation.map_or(Ok(()), |function| function.validate(Self::NAME))?;
        let dims = broadcast_dims(Self::NAME, a.dims(), b.dims())?;
        let open = MemoryDesc::new(&dims, a.data_type(), Layout::Any)?;
        let dst = self.dst.as_ref().unwrap_or(&open);
        let signature = Signature::default().input("a", a).input("b", b).output("dst", dst);
        let signature = signature.expect_dims(Self::NAME, "dst", &dims)?;
        let signature = match self.activation {
            Some(_) => signature.floats_only(Self::NAME)?,
            None => signature.floats_or_one_type(Self::NAME)?,
        };
        Ok((self.clone(), signature))
    }
}

fn plan_vector(&Binary { op, activation, .. }: &Binary, call: &Call) -> Result<Choice, Decline> {
    let own = call.inputs[0].data_type();
    if !own.computes_in_f32() {
        return Ok(Engine::typed_choice(call, Binary::NAME, arithmetic::kernel_for(op, own)));
    }
    Ok(Engine::choice(call, 2, move |isa, operands, dst| {
        op.map(isa, operands.get([0, 1]), activation, dst);
    }))
}

fn plan_reference(&Binary { op, activation, .. }: &Binary, call: &Call) -> Result<Choice, Decline> {
    let own = call.inputs[0].data_type();
    if !own.is_float() {
        return Ok(reference::map_integers(call, Binary::NAME, move |[a, b, _]| {
            op.of_integers(a, b)
        }));
    }
    if !own.computes_in_f32() {
        return Ok(reference::map_wide(
            call,
            Binary::NAME,
            move |[a, b, _]| Ok(op.reference(a, b)),
        ));
    }
    Ok(reference::map(call, move |input| {
        let result = op.reference(input(0), input(1));
        activation.map_or(result, |function| function.reference(result))
    }))
}
