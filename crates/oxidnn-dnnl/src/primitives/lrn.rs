//! Local response normalisation. It needs no workspace.

use super::prelude::*;
use oxidnn_primitives::{BinaryOp, Eltwise, Lrn, PoolKind, Pooling};

const NAME: &str = "lrn";

/// `dst = src · (bias + alpha · mean of the squares)^−beta`.
struct Norm {
    is_across_channels: bool,
    window: usize,
    alpha: f32,
    beta: f32,
    bias: f32,
}

impl Norm {
    fn read(
        context: &mut Context,
        src: &MemoryDesc,
        (algorithm, size): (i32, i64),
        [alpha, beta, bias]: [f32; 3],
    ) -> Result<Norm> {
        context.note(query::alg_kind, algorithm);
        context.note(query::local_size_s64, size);
        context.note(query::alpha_f32, alpha);
        context.note(query::beta_f32, beta);
        context.note(query::k_f32, bias);
        let is_across_channels = algorithm == alg_kind::lrn_across_channels;
        if !is_across_channels && algorithm != alg_kind::lrn_within_channel {
            return Err(foreign_algorithm(NAME, algorithm));
        }
        ensure!(size > 0, NAME, "the size should be positive, but is {size}");
        // oneDNN's window of an even size is one shorter, but is still divided by that size.
        let (window, axes) =
            ((size - 1) | 1, if is_across_channels { 1 } else { spatial(src).len() });
        let alpha = alpha * (window as f32 / size as f32).powi(axes as i32);
        Ok(Norm { is_across_channels, window: window as usize, alpha, beta, bias })
    }

    fn across_channels(&self, src: &MemoryDesc) -> Lrn {
        Lrn::new(src, self.window).alpha(self.alpha).beta(self.beta).bias(self.bias)
    }

    /// The mean of each window within a channel, in which the padding counts.
    fn means(&self, program: &mut Builder<'_>, values: TensorId) -> Result<TensorId> {
        let axes = spatial(&program[values]).len();
        if axes == 0 {
            return Ok(values);
        }
        let means = program.temporary_like(values);
        let pooling =
            Pooling::new(&program[values], PoolKind::AverageWithPadding, vec![self.window; axes]);
        let pooling = pooling.stride(vec![1; axes]).padding(vec![self.window / 2; axes]);
        program.step(&pooling.dst(&program[means]), &[values], &[means]).map(|()| means)
    }

    /// Within a channel: the base of the power, and the power.
    fn factors(&self, program: &mut Builder<'_>, src: TensorId) -> Result<[TensorId; 2]> {
        let squares = program.mapped(src, &[Op::unary(Eltwise::Square)])?;
        let means = self.means(program, squares)?;
        let base = program.mapped(means, &[Op::linear(self.alpha, self.bias)])?;
        Ok([base, program.mapped(base, &[Op::power(-self.beta)])?])
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_lrn_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    algorithm: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    size: i64,
    alpha: f32,
    beta: f32,
    bias: f32,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    create((out, engine, attributes), primitive_kind::lrn, pass, move |program, context| {
        let src = program.source(arg::src, &src)?;
        let dst = program.result(arg::dst, &dst, src)?;
        let norm = Norm::read(context, &program[src], (algorithm, size), [alpha, beta, bias])?;
        if !norm.is_across_channels {
            let [_, factors] = norm.factors(program, src)?;
            return program.apply(src, &[Op::multiply(factors)], dst);
        }
        let lrn = norm.across_channels(&program[src]);
        program.compute(&[src], &[dst], &[], |target| lrn.dst(target))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_lrn_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    src: Option<&Desc>,
    size: i64,
    alpha: f32,
    beta: f32,
    bias: f32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst, src] = [diff_src, diff_dst, src].map(Desc::or_zero);
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    create((out, engine, attributes), primitive_kind::lrn, pass, move |program, context| {
        let src = program.source(arg::src, &src)?;
        let [diff_dst, diff_src] = program.gradients(src, &diff_dst, &diff_src)?;
        let norm = Norm::read(context, &program[src], (algorithm, size), [alpha, beta, bias])?;
        if !norm.is_across_channels {
            let [base, factors] = norm.factors(program, src)?;
            let direct = program.mapped(diff_dst, &[Op::multiply(factors)])?;
            let terms =
                program.mapped(direct, &[Op::multiply(src), Op::binary(BinaryOp::Div, base)])?;
            let (means, slope) =
                (norm.means(program, terms)?, Op::linear(-2.0 * norm.alpha * beta, 0.0));
            return program.apply(means, &[Op::multiply(src), slope, Op::add(direct)], diff_src);
        }
        let backward = norm.across_channels(&program[src]).plan_forward(&program.cpu)?.backward();
        let backward = backward.diff_dst(&program[diff_dst]).diff_src(&program[diff_src]);
        program.main(&backward, &[diff_dst, src], &[diff_src])
    })
}
