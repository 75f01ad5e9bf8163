//! Planning a problem.

use super::notation::{Factors, Kind, Pass, Problem};
use anyhow::{Result, ensure};
use oxidnn::primitives::DataType::{self, Bf16, F32, I8, I32, U8};
use oxidnn::primitives::{BatchNorm, Binary, BinaryOp, Concat, Conv, Cpu, Eltwise};
use oxidnn::primitives::{Interpolation, LayerNorm, Layout, Matmul, MemoryDesc, NearestRounding};
use oxidnn::primitives::{Plan, PoolKind, Pooling, Primitive, Reorder, Resampling, Softmax, Unary};

pub(super) struct Plans {
    pub(super) forward: Plan,
    /// The gradient, if that is what the problem times.
    pub(super) backward: Option<Plan>,
}

impl Factors {
    /// Of the source, the weights and the result.
    fn types(self) -> [DataType; 3] {
        match self {
            Factors::F32 => [F32; 3],
            Factors::Bf16 => [Bf16, Bf16, F32],
            Factors::Int8 => [U8, I8, I32],
        }
    }
}

impl Plans {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Result<Plans> {
        let operand =
            |dims: &Vec<usize>| MemoryDesc::new(dims, problem.factors.types()[0], problem.layout);
        let operands = problem.shapes.iter().map(operand).collect::<Result<Vec<_>, _>>()?;
        let planner = Planner { cpu, problem, src: &operands[0] };
        match problem.kind {
            Kind::Conv | Kind::Deconv => planner.convolution(),
            Kind::PoolMax => planner.pooling(PoolKind::Max),
            Kind::PoolAvg => planner.pooling(PoolKind::Average),
            Kind::Bnorm => planner.batch_norm(),
            Kind::ResampleNearest => {
                planner.resampling(Interpolation::Nearest(NearestRounding::HalfUp))
            }
            Kind::ResampleLinear => planner.resampling(Interpolation::Linear),
            Kind::Softmax => planner.softmax(),
            Kind::Lnorm => planner.layer_norm(),
            Kind::Relu => planner.unary(Eltwise::Relu),
            Kind::Gelu => planner.unary(Eltwise::Gelu),
            Kind::Reorder => planner.reorder(),
            Kind::Matmul => planner.matmul(&operands[1]),
            Kind::Add => planner.forward(&Binary::new(BinaryOp::Add, &operands[0], &operands[1])),
            Kind::Mul => planner.forward(&Binary::new(BinaryOp::Mul, &operands[0], &operands[1])),
            Kind::Concat => planner.forward(&Concat::new(&operands, 1)),
        }
    }
}

struct Planner<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    src: &'a MemoryDesc,
}

impl Planner<'_> {
    fn forward(&self, primitive: &impl Primitive) -> Result<Plans> {
        Ok(Plans { forward: Plan::new(primitive, self.cpu, &[])?.erase(), backward: None })
    }

    /// Plans `primitive` and, for a backward pass, its `gradient`.
    fn both<Forward: Primitive, Backward: Primitive>(
        &self,
        primitive: &Forward,
        gradient: impl FnOnce(&Plan<Forward>) -> Backward,
    ) -> Result<Plans> {
        if matches!(self.problem.pass, Pass::Infer | Pass::Train) {
            return self.forward(primitive);
        }
        let forward = Plan::new(primitive, self.cpu, &[])?;
        let backward = Plan::new(&gradient(&forward), self.cpu, &[])?.erase();
        Ok(Plans { forward: forward.erase(), backward: Some(backward) })
    }

    fn convolution(&self) -> Result<Plans> {
        let Problem { kind, factors, pass, layout, sizes, .. } = self.problem;
        let [_, weights_type, dst_type] = factors.types();
        let groups = sizes.groups;
        let mut filter = vec![groups, sizes.out_channels / groups, sizes.in_channels / groups];
        filter.extend(sizes.per_axis(sizes.kernel));
        if *kind == Kind::Deconv {
            filter.swap(1, 2);
        }
        let weights = MemoryDesc::new(&filter, weights_type, Layout::Any)?;
        let conv = Conv::new(self.src, &weights)
            .stride(sizes.per_axis(sizes.stride))
            .dilation(sizes.per_axis(sizes.dilation))
            .padding(sizes.per_axis(sizes.padding));
        let conv = if *kind == Kind::Deconv { conv.transposed([]) } else { conv };
        let conv = if *factors == Factors::Int8 { conv.integer() } else { conv };
        let dst = MemoryDesc::new(conv.infer()?[0].dims(), dst_type, *layout)?;
        let (conv, diff_dst) = (conv.dst(&dst), dst.with_type(weights_type));
        if *pass == Pass::BackwardWeights {
            return self.both(&conv, |plan| {
                plan.backward_weights(&diff_dst).diff_weights(&weights.with_type(F32))
            });
        }
        self.both(&conv, |plan| plan.backward_data(&diff_dst).diff_src(&self.src.with_type(F32)))
    }

    fn pooling(&self, kind: PoolKind) -> Result<Plans> {
        let sizes = &self.problem.sizes;
        let pooling = Pooling::new(self.src, kind, sizes.per_axis(sizes.kernel))
            .stride(sizes.per_axis(sizes.stride))
            .dilation(sizes.per_axis(sizes.dilation))
            .padding(sizes.per_axis(sizes.padding));
        let pooling = if self.problem.pass == Pass::Infer { pooling } else { pooling.training() };
        self.both(&pooling, |plan| plan.backward())
    }

    fn batch_norm(&self) -> Result<Plans> {
        let norm = BatchNorm::new(self.src);
        let norm = if self.problem.pass == Pass::Infer { norm } else { norm.training() };
        self.both(&norm, |plan| plan.backward())
    }

    fn resampling(&self, interpolation: Interpolation) -> Result<Plans> {
        let output = self.problem.sizes.per_axis(self.problem.sizes.out_side);
        self.both(&Resampling::new(self.src, output, interpolation), |plan| plan.backward())
    }

    fn softmax(&self) -> Result<Plans> {
        self.both(&Softmax::new(self.src, self.src.rank() - 1), |plan| plan.backward())
    }

    fn layer_norm(&self) -> Result<Plans> {
        let last_axis = self.src.rank() - 1..self.src.rank();
        self.both(&LayerNorm::new(self.src, last_axis).scale().shift(), |plan| plan.backward())
    }

    fn unary(&self, function: Eltwise) -> Result<Plans> {
        self.both(&Unary::new(self.src, function), |plan| plan.backward())
    }

    fn reorder(&self) -> Result<Plans> {
        ensure!(!self.src.is_any(), "reorder goes from nchw or nhwc to the other, not from any");
        let is_planar = self.problem.layout == Layout::RowMajor;
        let dst = if is_planar { self.src.channels_last() } else { self.src.row_major() };
        self.forward(&Reorder::new(self.src, &dst))
    }

    /// Only the weights may be packed ahead, as in a network.
    fn matmul(&self, weights: &MemoryDesc) -> Result<Plans> {
        let [_, weights_type, dst_type] = self.problem.factors.types();
        let matmul = Matmul::new(&self.src.row_major(), &weights.with_type(weights_type));
        let matmul = if self.problem.factors == Factors::Int8 { matmul.integer() } else { matmul };
        let dst = matmul.infer()?[0].with_type(dst_type);
        self.forward(&matmul.dst(&dst))
    }
}
