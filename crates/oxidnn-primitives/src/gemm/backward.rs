//! The descriptors of a product's gradients, which are alike for all products.

use super::Finish;
use crate::plan::Signature;
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Primitive, Result, ensure};

/// Which factor's gradient is wanted, and the descriptors of all that is involved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FactorGradient<Forward> {
    pub(crate) forward: Forward,
    pub(crate) of_weights: bool,
    diff_dst: MemoryDesc,
    other_factor: MemoryDesc,
    result: MemoryDesc,
}

impl<Forward: Primitive> FactorGradient<Forward> {
    /// Checks it against the forward descriptor, which has this `finish`.
    pub(crate) fn signature(
        &self,
        operation: &'static str,
        finish: &Finish,
        flops: u64,
    ) -> Result<Signature> {
        ensure!(
            finish.post_ops.is_empty(),
            operation,
            "the forward pass has post-ops, which have no gradient here"
        );
        let forward = self.forward.describe()?.1;
        let (own, other) = if self.of_weights { (1, 0) } else { (0, 1) };
        let (other_role, result_role) =
            if self.of_weights { ("src", "diff_weights") } else { ("weights", "diff_src") };
        let signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .input(other_role, &self.other_factor)
            .output(result_role, &self.result);
        let signature =
            signature.expect_dims(operation, "diff_dst", forward.output_desc(0).dims())?;
        let signature =
            signature.expect_dims(operation, other_role, forward.input_desc(other).dims())?;
        signature
            .expect_dims(operation, result_role, forward.input_desc(own).dims())?
            .flops(flops)
            .precision(finish.precision)
            .floats_only(operation)
    }
}

/// The gradient of the source of a [`Conv`](crate::Conv), [`InnerProduct`](crate::InnerProduct) or
/// [`Matmul`](crate::Matmul). The forward plan's `backward_data` makes it.
///
/// The inputs are diff_dst and the weights, and the output is diff_src. This pass packs weights in
/// its own way, so if the forward descriptor left their layout open, this one does too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataBackward<Forward>(pub(crate) FactorGradient<Forward>);

/// The gradient of the weights of a [`Conv`](crate::Conv), [`InnerProduct`](crate::InnerProduct) or
/// [`Matmul`](crate::Matmul). The forward plan's `backward_weights` makes it.
///
/// The inputs are diff_dst and the source, and the output is diff_weights.
///
/// ```
/// use oxidnn_primitives::{Conv, Cpu, DataType::F32, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let line = |len| MemoryDesc::new(&[1, 1, len], F32, Layout::RowMajor);
/// let forward = Conv::new(&line(3)?, &line(2)?).plan_forward(&cpu)?;
/// let backward = forward.backward_weights(forward.dst_desc()).plan(&cpu)?;
/// let mut diff_weights = [0f32; 2];
/// backward.execute(&cpu, &[1f32, 10.0], &[1f32, 2.0, 3.0], &mut diff_weights)?;
/// assert_eq!(diff_weights, [21.0, 32.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightsBackward<Forward>(pub(crate) FactorGradient<Forward>);

impl<Forward: Primitive> DataBackward<Forward> {
    pub(crate) fn new(plan: &Plan<Forward>, weights: &MemoryDesc, diff_dst: &MemoryDesc) -> Self {
        let (forward, diff_dst) = (plan.descriptor().clone(), diff_dst.clone());
        DataBackward(FactorGradient {
            forward,
            of_weights: false,
            diff_dst,
            other_factor: weights.clone(),
            result: plan.src_desc().any(),
        })
    }

    /// Sets the weights' layout and type.
    pub fn weights(self, weights: &MemoryDesc) -> Self {
        DataBackward(FactorGradient { other_factor: weights.clone(), ..self.0 })
    }

    /// Sets the result's layout and type. By default the plan picks the layout.
    pub fn diff_src(self, diff_src: &MemoryDesc) -> Self {
        DataBackward(FactorGradient { result: diff_src.clone(), ..self.0 })
    }
}

impl<Forward: Primitive> WeightsBackward<Forward> {
    pub(crate) fn new(plan: &Plan<Forward>, diff_dst: &MemoryDesc) -> Self {
        let (forward, diff_dst, result) =
            (plan.descriptor().clone(), diff_dst.clone(), plan.input_descs()[1].row_major());
        WeightsBackward(FactorGradient {
            forward,
            of_weights: true,
            diff_dst,
            other_factor: plan.src_desc().clone(),
            result,
        })
    }

    /// Sets the result's layout and type. By default it is row-major.
    pub fn diff_weights(self, diff_weights: &MemoryDesc) -> Self {
        WeightsBackward(FactorGradient { result: diff_weights.clone(), ..self.0 })
    }
}

macro_rules! plan_and_execute {
    ($descriptor:ident, $factor:ident, $result:ident) => {
        impl<Forward> $descriptor<Forward>
        where
            Self: Primitive,
        {
            /// Plans the gradient.
            pub fn plan(&self, cpu: &Cpu) -> Result<Plan<Self>> {
                Plan::new(self, cpu, &[])
            }
        }

        impl<Forward> Plan<$descriptor<Forward>> {
            /// Computes the gradient.
            pub fn execute<'a>(
                &self,
                cpu: &Cpu,
                diff_dst: impl Into<Buffer<'a>>,
                $factor: impl Into<Buffer<'a>>,
                $result: impl Into<BufferMut<'a>>,
            ) -> Result<()> {
                self.run(cpu, &[diff_dst.into(), $factor.into()], &mut [$result.into()], None)
            }
        }
    };
}
plan_and_execute!(DataBackward, weights, diff_src);
plan_and_execute!(WeightsBackward, src, diff_weights);
