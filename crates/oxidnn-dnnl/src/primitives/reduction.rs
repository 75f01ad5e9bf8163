//! Reductions over the axes that the destination has at length 1.

use super::prelude::*;
use oxidnn_primitives::{Eltwise, ReduceOp, Reduction};

const NAME: &str = "reduction";

/// The changes before the reduction, the reduction, and the changes after it.
fn translate(algorithm: i32, power: f32, epsilon: f32) -> Result<(Vec<Op>, ReduceOp, Vec<Op>)> {
    use alg_kind::*;
    let at_least = Eltwise::Clip { min: epsilon, max: f32::INFINITY };
    let plus = Eltwise::Linear { scale: 1.0, shift: epsilon };
    let (guard, rooted) = match algorithm {
        reduction_max => return Ok((vec![], ReduceOp::Max, vec![])),
        reduction_min => return Ok((vec![], ReduceOp::Min, vec![])),
        reduction_sum => return Ok((vec![], ReduceOp::Sum, vec![])),
        reduction_mul => return Ok((vec![], ReduceOp::Product, vec![])),
        reduction_mean => return Ok((vec![], ReduceOp::Mean, vec![])),
        reduction_norm_lp_max => (at_least, true),
        reduction_norm_lp_sum => (plus, true),
        reduction_norm_lp_power_p_max => (at_least, false),
        reduction_norm_lp_power_p_sum => (plus, false),
        _ => return Err(foreign_algorithm(NAME, algorithm)),
    };
    ensure!(power >= 1.0, NAME, "a norm's power should be 1 or more, but is {power}");
    let root = (rooted && power != 1.0).then(|| Op::power(power.recip()));
    let after = [Op::unary(guard)].into_iter().chain(root).collect();
    Ok(match power {
        1.0 => (vec![], ReduceOp::L1, after),
        2.0 => (vec![], ReduceOp::SumOfSquares, after),
        _ => (vec![Op::unary(Eltwise::Abs), Op::power(power)], ReduceOp::Sum, after),
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_reduction_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    power: f32,
    epsilon: f32,
    attributes: Option<&Attributes>,
) -> Status {
    let [src, dst] = [src, dst].map(Desc::or_zero);
    create(
        (out, engine, attributes),
        primitive_kind::reduction,
        Pass::Only,
        move |program, context| {
            context.note(query::alg_kind, algorithm);
            context.note(query::p_f32, power);
            context.note(query::epsilon_f32, epsilon);
            let (before, op, mut ops) = translate(algorithm, power, epsilon)?;
            let shrinks = |&axis: &usize| src.dims().get(axis) != dst.dims().get(axis);
            let axes: Vec<usize> = (0..src.rank()).filter(shrinks).collect();

            let (src, dst) = (program.source(arg::src, &src)?, program.output(arg::dst, &dst)?);
            let src = if before.is_empty() { src } else { program.mapped(src, &before)? };
            ops.extend(program.take_post_ops(dst)?);
            let reduction = Reduction::new(&program[src], op, &axes);
            program.compute(&[src], &[dst], &ops, |target| reduction.dst(target))
        },
    )
}
