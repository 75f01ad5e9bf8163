//! Quantising a tensor to the range of its own values.

use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Decline, Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Result};
use oxidnn_simd::{F32, Simd, dispatch};
use std::slice;

/// ONNX's DynamicQuantizeLinear: `dst = round(src / scale) + zero_point`, in `u8`.
///
/// The 256 steps span the least and the greatest value, and 0. Ties go to even. A tensor of zeros
/// gets the scale 1. NaN does not count for the range, and becomes 0.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, DynamicQuantise, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[3], DataType::F32, Layout::RowMajor)?;
/// let mut dst = [0u8; 3];
/// let plan = DynamicQuantise::new(&src).plan_forward(&cpu)?;
/// assert_eq!(plan.execute(&cpu, &[-10f32, 1.0, 500.0], &mut dst)?, (2.0, 5));
/// assert_eq!(dst, [0, 5, 255]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DynamicQuantise {
    src: MemoryDesc,
}

impl DynamicQuantise {
    /// Quantises floats. The result's axes lie in the order of the source's.
    pub fn new(src: &MemoryDesc) -> Self {
        DynamicQuantise { src: src.clone() }
    }

    /// Plans it. The outputs are `dst`, the scale and the zero point.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }
}

impl Plan<DynamicQuantise> {
    /// Writes `dst`, and gives the scale and the zero point.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
    ) -> Result<(f32, u8)> {
        let (mut scale, mut zero_point, mut dst) = (0f32, 0u8, dst.into());
        let mut outputs = [
            dst.reborrow(),
            slice::from_mut(&mut scale).into(),
            slice::from_mut(&mut zero_point).into(),
        ];
        self.run(cpu, &[src.into()], &mut outputs, None)?;
        Ok((scale, zero_point))
    }
}

impl Describe for DynamicQuantise {
    const NAME: &'static str = "dynamic quantise";
    const IMPLEMENTATIONS: &'static [Implementation<()>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = ();

    fn describe(&self) -> Result<((), Signature)> {
        let single = |data_type| MemoryDesc::new(&[], data_type, Layout::RowMajor);
        let signature = (Signature::default().input("src", &self.src).floats_only(Self::NAME)?)
            .output("dst", &self.src.any().with_type(DataType::U8))
            .output("scale", &single(DataType::F32)?)
            .output("zero_point", &single(DataType::U8)?);
        Ok(((), signature))
    }
}

fn choice(call: &Call, kernel: impl Fn(Args<'_>) + Send + Sync + 'static) -> Choice {
    let src = call.inputs[0].compact().f32();
    let outputs =
        vec![src.with_type(DataType::U8), call.outputs[1].clone(), call.outputs[2].clone()];
    Choice::new(kernel, vec![src], outputs)
}

/// Writes the scale and the zero point for a range that holds 0, and gives them.
fn settle(args: &mut Args<'_>, [least, greatest]: [f32; 2]) -> [f32; 2] {
    let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
    let zero_point = (-least / scale).round_ties_even() as u8;
    (args.output(1)[0], args.output(2)[0]) = (scale, zero_point);
    [scale, zero_point.into()]
}

fn widest(values: &[f32]) -> [f32; 2] {
    values.iter().fold([0.0; 2], |[least, greatest], &x| [x.min(least), x.max(greatest)])
}

fn plan_reference(_: &(), call: &Call) -> Result<Choice, Decline> {
    Ok(choice(call, |mut args| {
        let src = args.input::<f32>(0);
        let [scale, zero_point] = settle(&mut args, widest(src));
        for (byte, x) in args.output::<u8>(0).iter_mut().zip(src) {
            *byte = ((x / scale).round_ties_even() + zero_point) as u8;
        }
    }))
}

fn plan_vector(_: &(), call: &Call) -> Result<Choice, Decline> {
    let tasks = call.inputs[0].element_count().div_ceil(TASK_ELEMENTS);
    let kernel = move |mut args: Args<'_>| {
        let (isa, src) = (args.isa, args.input::<f32>(0));
        let part =
            |task: usize| &src[task * TASK_ELEMENTS..src.len().min((task + 1) * TASK_ELEMENTS)];
        let ranges = &mut std::mem::take(&mut args.scratch)[..2 * tasks];
        args.workers.for_each_chunk(ranges, 2, |task, own, _| {
            own.copy_from_slice(&dispatch!(isa, |simd| range(simd, part(task))));
        });
        let ([scale, zero_point], dst) = (settle(&mut args, widest(ranges)), args.output::<u8>(0));
        args.workers.for_each_chunk(dst, TASK_ELEMENTS, |task, dst, _| {
            dispatch!(isa, |simd| quantise(simd, part(task), scale, zero_point, dst));
        });
    };
    Ok(choice(call, kernel).shared_scratch(2 * tasks))
}

#[inline(always)]
fn range<S: Simd>(simd: S, values: &[f32]) -> [f32; 2] {
    #[inline(always)]
    fn widened<S: Simd>([least, greatest]: [F32<S>; 2], x: F32<S>) -> [F32<S>; 2] {
        let x = x.is_nan().select(x.simd().splat(0.0), x);
        [least.at_most(x), greatest.at_least(x)]
    }
    let vectors = values.chunks_exact(S::LANES);
    let mut range = widened([simd.splat(0.0); 2], simd.load_partial(vectors.remainder()));
    for lanes in vectors {
        range = widened(range, simd.load(lanes));
    }
    let [least, greatest] = range;
    [
        least.reduce(
            #[inline(always)]
            |a, b| a.at_most(b),
        ),
        greatest.reduce(
            #[inline(always)]
            |a, b| a.at_least(b),
        ),
    ]
}

#[inline(always)]
fn quantise<S: Simd>(simd: S, src: &[f32], scale: f32, zero_point: f32, dst: &mut [u8]) {
    let (mut bytes, mut lanes) = (dst.chunks_exact_mut(S::LANES), src.chunks_exact(S::LANES));
    for (bytes, lanes) in bytes.by_ref().zip(lanes.by_ref()) {
        ((simd.load(lanes) / scale).round() + zero_point).store_bytes(bytes);
    }
    let rest = simd.load_partial(lanes.remainder());
    ((rest / scale).round() + zero_point).store_bytes(bytes.into_remainder());
}

#[cfg(test)]
mod tests {
    use super::DynamicQuantise;
    use crate::testing::{Check, plain};

    #[test]
    fn matches_the_reference() {
        for src in [plain(&[]), plain(&[2, 5, 7]).channels_last(), plain(&[40_001])] {
            Check::within(0.0).against_reference(&DynamicQuantise::new(&src));
        }
    }

    #[test]
    fn the_zero_point_and_the_values_round_ties_to_even() {
        let src = [-20.25, 107.25, 0.25, 0.75, -1.25, f64::NAN];
        let dst = [0.0, 254.0, 40.0, 42.0, 38.0, 0.0];
        Check::exact()
            .input(0, &src)
            .gives(&DynamicQuantise::new(&plain(&[6])), &[&dst, &[0.5], &[40.0]]);
    }

    #[test]
    fn zeros_and_empty_tensors_get_the_scale_1() {
        for len in [0, 3] {
            let zeros = vec![0.0; len];
            Check::exact()
                .input(0, &[0.0])
                .gives(&DynamicQuantise::new(&plain(&[len])), &[&zeros, &[1.0], &[0.0]]);
        }
    }
}
