//! Dropping elements at random.

mod backward;
mod random;
#[cfg(test)]
mod tests;

pub use backward::DropoutBackward;

use crate::cpu::TASK_ELEMENTS;
use crate::elementwise::engine::{Engine, Target, TileFn, result_order};
use crate::elementwise::lanes::map_lanes;
use crate::elementwise::reference::broadcast_offset;
use crate::elementwise::walk::Walk;
use crate::indices::Indices;
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline, Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Result, Scalar, ensure};
use oxidnn_simd::{Simd, dispatch};
use random::Coin;

/// Sets each element to zero with some probability, and scales the others to keep the mean.
///
/// The inputs are src, in `f32`, `f16` or `bf16`, and the seed, one `i64`. The outputs are dst and
/// the mask, a `u8` that is 1 where elements are kept. The mask depends only on the seed, the
/// probability and its own dimensions: not on layouts, threads or the instruction set. It repeats
/// after 2³² elements, and is not fit for cryptography.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Dropout, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[8], DataType::F32, Layout::RowMajor)?;
/// let (mut dst, mut mask) = ([0.0f32; 8], [0u8; 8]);
/// Dropout::new(&src, 0.5).plan_forward(&cpu)?.execute(&cpu, &[3.0f32; 8], 42, &mut dst, &mut mask)?;
/// assert_eq!(dst, mask.map(|kept| if kept == 1 { 6.0 } else { 0.0 }));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dropout {
    src: MemoryDesc,
    dst: MemoryDesc,
    probability: Scalar,
    shared_axes: Dims,
    is_scaled: bool,
}

impl Dropout {
    /// Drops elements of `src` with a `probability` from 0 to 1. The result has the source's type
    /// and dense layout.
    pub fn new(src: &MemoryDesc, probability: f32) -> Self {
        Dropout {
            src: src.clone(),
            dst: src.any(),
            probability: Scalar(probability),
            shared_axes: Dims::new(),
            is_scaled: true,
        }
    }

    /// Makes one decision for all indices of these axes, along which the mask then has size 1.
    pub fn shared_along(self, axes: &[usize]) -> Self {
        Dropout { shared_axes: axes.into(), ..self }
    }

    /// Leaves the kept elements as they are, in place of dividing them by `1 - probability`.
    pub fn unscaled(self) -> Self {
        Dropout { is_scaled: false, ..self }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Dropout { dst: dst.clone(), ..self }
    }

    /// Plans the dropout. The plan chooses the mask's layout.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }

    fn scale(&self) -> f32 {
        if self.is_scaled { (1.0 - f64::from(self.probability.0)).recip() as f32 } else { 1.0 }
    }
}

impl Plan<Dropout> {
    /// Draws the `mask` from `seed`, and applies it to `src`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        seed: i64,
        dst: impl Into<BufferMut<'a>>,
        mask: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[src.into(), (&[seed]).into()], &mut [dst.into(), mask.into()], None)
    }
}

impl Describe for Dropout {
    const NAME: &'static str = "dropout";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let Dropout { src, dst, probability: Scalar(probability), .. } = self;
        ensure!(
            (0.0..=1.0).contains(probability),
            Self::NAME,
            "the probability should be from 0 to 1, got {probability}"
        );
        let mut mask_dims = Dims::from(src.dims());
        for &axis in &self.shared_axes {
            ensure!(axis < src.rank(), Self::NAME, "src {src} has no axis {axis}");
            mask_dims[axis] = 1;
        }
        let signature = Signature::default()
            .input("src", src)
            .output("dst", dst)
            .expect_dims(Self::NAME, "dst", src.dims())?
            .floats_only(Self::NAME)?
            .input("seed", &MemoryDesc::new(&[1], DataType::I64, Layout::RowMajor)?)
            .output("mask", &MemoryDesc::new(&mask_dims, DataType::U8, Layout::Any)?);
        Ok((self.clone(), signature))
    }
}

/// The first operand times `scale` where the second is not 0, and elsewhere 0.
fn masked(scale: f32) -> impl TileFn {
    move |isa, operands, dst| {
        let [values, mask] = operands.get([0, 1]);
        dispatch!(isa, |simd| {
            let zero = simd.splat(0.0);
            map_lanes!(simd, dst, |x = values, kept = mask| kept.gt(zero).select(x * scale, zero));
        });
    }
}

fn plan_vector(dropout: &Dropout, call: &Call) -> Result<Choice, Decline> {
    let order = result_order(&call.inputs[..1], &call.outputs[0]);
    let [dst, mask] = [0, 1].map(|index| call.outputs[index].in_order(&order));
    let engine = Engine::new(&[call.inputs[0].clone(), mask.clone()], dst.dims(), &order);
    let counters =
        Walk::new(&mask.row_major(), mask.dims(), &order).expect("row-major is walkable");

    let inputs = vec![engine.inputs[0].clone(), call.inputs[1].clone()];
    let (probability, formula) = (dropout.probability.0, masked(dropout.scale()));
    let data_type = dst.data_type();
    let kernel = move |mut args: Args<'_>| {
        let (isa, coin) = (args.isa, Coin::new(args.input(1)[0], probability));
        let (src, mask) = (args.input(0), args.output::<u8>(1));
        args.workers.for_each_chunk(mask, TASK_ELEMENTS, |task, mask, _| {
            coin.toss_all(isa, &counters, task * TASK_ELEMENTS, mask);
        });
        let target = Target { bytes: args.output(0), data_type, request: args.request(0) };
        let mask: &[u8] = mask;
        engine.run(isa, &mut args.workers, &|index| [src, mask][index], target, &formula);
    };
    let choice = Choice::new(kernel, inputs, vec![dst, mask]);
    let choice = choice.thread_scratch(Engine::THREAD_SCRATCH);
    Ok(if Engine::honours(call.requests[0], data_type, 1) {
        choice.honours_request(0)
    } else {
        choice
    })
}

fn plan_reference(dropout: &Dropout, call: &Call) -> Result<Choice, Decline> {
    let (src, mask) = (call.inputs[0].row_major().f32(), call.outputs[1].row_major());
    let (inputs, outputs) =
        (vec![src.clone(), call.inputs[1].clone()], vec![src.clone(), mask.clone()]);
    let (probability, scale) = (dropout.probability.0, dropout.scale());
    let kernel = move |mut args: Args<'_>| {
        let coin = Coin::new(args.input(1)[0], probability);
        let (dst, kept) = (args.output::<f32>(0), args.output::<u8>(1));
        for (counter, kept) in kept.iter_mut().enumerate() {
            *kept = coin.keeps(counter as u32).into();
        }
        for ((dst, x), index) in
            dst.iter_mut().zip(args.input::<f32>(0)).zip(Indices::new(src.dims()))
        {
            *dst = if kept[broadcast_offset(mask.dims(), &index)] == 1 { x * scale } else { 0.0 };
        }
    };
    Ok(Choice::new(kernel, inputs, outputs))
}
