//! Group normalisation. Statistics and gradients see the source as `[batch, groups, channels, positions]`.

use super::normalisation::{Flags, parameter, vector};
use super::prelude::*;
use super::standardise::Norm;
use crate::constants::normalization_flags::{use_global_stats, use_scale, use_shift};
use oxidnn_primitives::GroupNorm;

/// What both passes know.
struct Groups {
    src: TensorId,
    flags: Flags,
    epsilon: f32,
    dims: [usize; 4],
    /// Of a vector with a value for each channel.
    channels: Desc,
}

impl Groups {
    fn new(
        program: &mut Builder<'_>,
        context: &mut Context,
        src: &Desc,
        (groups, flags, epsilon): (i64, i32, f32),
    ) -> Result<Self> {
        let flags = Flags::read(context, flags, use_global_stats | use_scale | use_shift, epsilon)?;
        let fits = groups > 0 && src.dims().get(1).is_some_and(|channels| channels % groups == 0);
        ensure!(
            fits,
            program.name,
            "the channels of {:?} do not fall into {groups} groups",
            src.dims()
        );
        context.note(query::group_size_s64, src.dims()[1] / groups);
        let (src, groups) = (program.source(arg::src, src)?, groups as usize);
        let (batch, channels) = (program[src].dims()[0], program[src].dims()[1]);
        let dims = [batch, groups, channels / groups, spatial(&program[src]).iter().product()];
        Ok(Groups { src, flags, epsilon, dims, channels: vector(channels, DataType::F32)? })
    }

    fn norm(&self, program: &mut Builder<'_>) -> Result<Norm> {
        Ok(Norm {
            src: program.read_as(self.src, &self.dims)?,
            axis: 2,
            flags: self.flags,
            epsilon: self.epsilon,
        })
    }

    fn statistics_desc(&self) -> Result<Desc> {
        Ok(MemoryDesc::new(&self.dims[..2], DataType::F32, Layout::RowMajor)?.into())
    }

    /// A vector for the channels, with the rank of the view.
    fn in_groups(&self, program: &mut Builder<'_>, vector: TensorId) -> Result<TensorId> {
        program.reshape(vector, &[1, self.dims[1], self.dims[2], 1])
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_group_normalization_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    groups: i64,
    epsilon: f32,
    flags: i32,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    create(
        (out, engine, attributes),
        primitive_kind::group_normalization,
        pass,
        move |program, context| {
            let own = Groups::new(program, context, &src, (groups, flags, epsilon))?;
            let dst = program.result(arg::dst, &dst, own.src)?;
            ensure!(
                program[dst].dims() == program[own.src].dims(),
                program.name,
                "src and dst differ in their dimensions"
            );
            let scale = parameter(program, own.flags.has(use_scale), arg::scale, &own.channels)?;
            let shift = parameter(program, own.flags.has(use_shift), arg::shift, &own.channels)?;
            let mut post_ops =
                Vec::from_iter(program.take_scales(arg::src, dst)?.map(Op::multiply));
            post_ops.extend(program.take_post_ops(dst)?);

            let result = if post_ops.is_empty() { dst } else { program.temporary_like(own.src) };
            if own.flags.has(use_global_stats) {
                let norm = own.norm(program)?;
                let statistics = norm.statistics(program, &own.statistics_desc()?, false)?;
                let mut ops = norm.standardise(program, statistics)?;
                ops.extend([
                    Op::multiply(own.in_groups(program, scale)?),
                    Op::add(own.in_groups(program, shift)?),
                ]);
                program.write_as(result, &own.dims, |program, result| {
                    program.apply(norm.src, &ops, result)
                })?;
            } else {
                // First, since the result may replace the source.
                if context.is_training() {
                    let norm = own.norm(program)?;
                    let statistics = norm.statistics(program, &own.statistics_desc()?, true)?;
                    let outputs = [program.unwanted(program[norm.src].clone())]
                        .into_iter()
                        .chain(statistics.mean);
                    let outputs = Vec::from_iter(outputs.chain([statistics.variance]));
                    program.step(
                        &norm.describe(program).keep_statistics(),
                        &[norm.src],
                        &outputs,
                    )?;
                }
                // The result has the source's type, which must not round it before a wider type gets it.
                let is_wider = program[result].data_type() != program[own.src].data_type();
                let src = if is_wider { program.in_type(own.src, DataType::F32)? } else { own.src };
                let norm = GroupNorm::new(&program[src], own.dims[1]).epsilon(epsilon);
                program.main(&norm, &[src, scale, shift], &[result])?;
            }
            if post_ops.is_empty() { Ok(()) } else { program.apply(result, &post_ops, dst) }
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_group_normalization_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    src: Option<&Desc>,
    groups: i64,
    epsilon: f32,
    flags: i32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let ([diff_src, diff_dst, src], pass) =
        ([diff_src, diff_dst, src].map(Desc::or_zero), Pass::Backward(prop_kind, hint));
    create(
        (out, engine, attributes),
        primitive_kind::group_normalization,
        pass,
        move |program, context| {
            let own = Groups::new(program, context, &src, (groups, flags, epsilon))?;
            let [diff_dst, diff_src] = program.gradients(own.src, &diff_dst, &diff_src)?;
            let norm = own.norm(program)?;
            let given = (
                program.read_as(diff_dst, &own.dims)?,
                norm.statistics(program, &own.statistics_desc()?, false)?,
            );
            let scale = own
                .flags
                .has(use_scale)
                .then(|| program.input(arg::scale, &own.channels))
                .transpose()?;
            let scale = scale.map(|scale| own.in_groups(program, scale)).transpose()?;
            let [diff_scale, diff_shift] =
                own.flags.parameter_gradients(program, context, &own.channels)?;
            let gradients =
                [own.in_groups(program, diff_scale)?, own.in_groups(program, diff_shift)?];
            norm.parameter_gradients(program, given, gradients)?;
            program.write_as(diff_src, &own.dims, |program, diff_src| {
                norm.src_gradient(program, given, scale, diff_src)
            })
        },
    )
}
