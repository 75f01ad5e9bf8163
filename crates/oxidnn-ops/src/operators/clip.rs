//! Clipping to bounds that are tensors.

use super::backward::HasBackward;
use super::{Backward, Builtin, Eltwise, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{Cpu, DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::{Plan, Primitive, Unary, ensure};

/// [`Eltwise::Clip`] with bounds that are read on each run, as Paddle and ONNX allow.
///
/// The inputs are data, the lower bound and the upper bound. A bound is one float, and gets no gradient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Clip {}

impl Clip {
    /// Clips its first input to the other two.
    pub fn new() -> Self {
        Clip {}
    }
}

impl Operator for Clip {
    fn name(&self) -> &'static str {
        "clip"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src, bounds @ ..] = exactly::<3>(self, inputs)?;
        let fits = |bound: &MemoryDesc| bound.element_count() == 1 && bound.data_type().is_float();
        ensure!(
            bounds.iter().all(fits),
            self.name(),
            "the bounds {bounds:?} should each be one float"
        );
        Unary::new(src, Eltwise::Relu).infer()
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient(
            "clip backward",
            self,
            inputs,
            [0, 1, 2].map(Saved::Input),
            [0],
        )])
    }
}

impl Builtin for Clip {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        with_bounds(call, |_, clip, inputs| Ok(Unary::new(&inputs[0], clip)))
    }
}

impl HasBackward for Clip {
    fn prepare_backward(&self, _: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        with_bounds(call, |cpu, clip, inputs| {
            Ok(Unary::new(&inputs[1], clip).plan_forward(cpu)?.backward().diff_dst(&inputs[0]))
        })
    }
}

/// Prepares a call whose last two inputs are bounds, and whose others go to a primitive. The
/// layouts are settled now, and the primitive is planned on each run, which costs little.
fn with_bounds<P: Primitive>(
    call: &Call<'_>,
    describe: fn(&Cpu, Eltwise, &[MemoryDesc]) -> Result<P>,
) -> Result<Prepared> {
    let (count, requests) = (call.inputs().len() - 2, call.requests().to_vec());
    let plan = move |cpu: &Cpu, min, max, inputs: &[MemoryDesc], outputs: &[MemoryDesc]| {
        let primitive = describe(cpu, Eltwise::Clip { min, max }, inputs)?;
        Plan::with_outputs(&primitive, cpu, &requests, outputs)
    };
    let settled = plan(call.device().engine(), 0.0, 0.0, call.inputs(), call.outputs())?;
    let bounds =
        call.inputs()[count..].iter().map(|bound| bound.row_major().with_type(DataType::F32));
    let inputs = settled.input_descs().iter().cloned().chain(bounds).collect();
    let outputs = settled.output_descs().to_vec();
    Ok(Prepared::around(settled, inputs, outputs, move |settled, args| {
        let (tensors, bounds) = args.inputs.split_at(count);
        let (min, max) = (bounds[0].as_slice::<f32>()?[0], bounds[1].as_slice::<f32>()?[0]);
        plan(args.cpu, min, max, settled.input_descs(), settled.output_descs())?.run(
            args.cpu,
            tensors,
            args.outputs,
            None,
        )
    }))
}
