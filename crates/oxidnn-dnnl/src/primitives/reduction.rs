//! Reductions over the axes that the destination has at length 1.

use super::prelude::*;
use oxidnn_primitives::{Eltwise, Error, ReduceOp, Reduction};

const NAME: &str = "reduction";

/// The reduction, and the functions that follow it.
fn translate(algorithm: i32, power: f32, epsilon: f32) -> Result<(ReduceOp, Vec<Eltwise>)> {
    use alg_kind::*;
    let at_least = Eltwise::Clip { min: epsilon, max: f32::INFINITY };
    let plus = Eltwise::Linear { scale: 1.0, shift: epsilon };
    let (guard, rooted) = match algorithm {
        reduction_max => return Ok((ReduceOp::Max, vec![])),
        reduction_min => return Ok((ReduceOp::Min, vec![])),
        reduction_sum => return Ok((ReduceOp::Sum, vec![])),
        reduction_mul => return Ok((ReduceOp::Product, vec![])),
        reduction_mean => return Ok((ReduceOp::Mean, vec![])),
        reduction_norm_lp_max => (at_least, true),
        reduction_norm_lp_sum => (plus, true),
        reduction_norm_lp_power_p_max => (at_least, false),
        reduction_norm_lp_power_p_sum => (plus, false),
        _ => return Err(foreign_algorithm(NAME, algorithm)),
    };
    ensure!(power >= 1.0, NAME, "a norm's power should be 1 or more, but is {power}");
    Ok(match power {
        1.0 => (ReduceOp::L1, vec![guard]),
        2.0 if rooted => (ReduceOp::SumOfSquares, vec![guard, Eltwise::Sqrt]),
        2.0 => (ReduceOp::SumOfSquares, vec![guard]),
        _ => return Err(Error::unsupported(NAME, format!("the power {power}"))),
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
            let (op, functions) = translate(algorithm, power, epsilon)?;
            let shrinks = |&axis: &usize| src.dims().get(axis) != dst.dims().get(axis);
            let axes: Vec<usize> = (0..src.rank()).filter(shrinks).collect();

            let (src, dst) = (program.source(arg::src, &src)?, program.output(arg::dst, &dst)?);
            let mut ops = Vec::from_iter(functions.into_iter().map(Op::unary));
            ops.extend(program.take_post_ops(dst)?);
            let reduction = Reduction::new(&program[src], op, &axes);
            program.compute(&[src], &[dst], &ops, |target| reduction.dst(target))
        },
    )
}
