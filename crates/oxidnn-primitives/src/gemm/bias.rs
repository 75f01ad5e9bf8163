//! The gradient of a product's bias.

use crate::plan::{Call, Chain, Choice, Decline, Describe, Implementation, Signature};
use crate::{
    Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, ReduceOp, Reduction, Result, ensure,
};

/// The gradient of the bias of a convolution, inner product or matmul: the result's gradient, summed
/// over all but its channels. The forward plan's `backward_bias` makes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BiasBackward {
    dst: MemoryDesc,
    diff_dst: MemoryDesc,
    channel_axis: usize,
}

impl BiasBackward {
    pub(crate) fn new(dst: &MemoryDesc, diff_dst: &MemoryDesc, channel_axis: usize) -> Self {
        BiasBackward { dst: dst.clone(), diff_dst: diff_dst.clone(), channel_axis }
    }

    /// Plans the sum.
    pub fn plan(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }

    fn plan_sum(&self, call: &Call, reference: bool) -> Result<Choice, Decline> {
        let layout = if self.diff_dst.is_any() { &self.dst } else { &self.diff_dst };
        let diff_dst = layout.compact().with_type(self.diff_dst.data_type());
        let (mut axes, mut dims) = (Vec::from_iter(0..diff_dst.rank()), vec![1; diff_dst.rank()]);
        axes.remove(self.channel_axis);
        dims[self.channel_axis] = diff_dst.dims()[self.channel_axis];
        let chain = Chain::new(call, call.outputs[0].row_major().f32(), reference);
        let sum = MemoryDesc::new(&dims, DataType::F32, Layout::RowMajor).and_then(|sums| {
            chain.step(&Reduction::new(&diff_dst, ReduceOp::Sum, &axes).dst(&sums), true)
        });
        chain.choice(vec![diff_dst], &[0], sum.map(|sum| (sum, None)))
    }
}

impl Plan<BiasBackward> {
    /// Sums `diff_dst` into `diff_bias`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        diff_bias: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[diff_dst.into()], &mut [diff_bias.into()], None)
    }
}

impl Describe for BiasBackward {
    const NAME: &'static str = "bias gradient";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "reduction", plan: |bias, call| bias.plan_sum(call, false) },
        Implementation { name: "reference", plan: |bias, call| bias.plan_sum(call, true) },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let (dst, diff_dst) = (&self.dst, &self.diff_dst);
        ensure!(
            diff_dst.dims() == dst.dims(),
            Self::NAME,
            "diff_dst is {diff_dst}, but the result was {dst}"
        );
        let diff_bias = MemoryDesc::new(
            &[dst.dims()[self.channel_axis]],
            diff_dst.data_type(),
            Layout::RowMajor,
        )?;
        let signature =
            Signature::default().input("diff_dst", diff_dst).output("diff_bias", &diff_bias);
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
