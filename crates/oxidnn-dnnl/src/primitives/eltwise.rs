//! Functions of one element.

use super::prelude::*;
use crate::program::algorithms::eltwise_ops;
use oxidnn_primitives::{Eltwise, Unary};

/// A function whose gradient is that of the algorithm's clip. oxidnn's clip passes the gradient at
/// both bounds, oneDNN's first at the upper one, and its second at neither.
fn clip_for_gradient(algorithm: i32, min: f32, max: f32) -> Eltwise {
    let min = min.next_up();
    let max = if algorithm == alg_kind::eltwise_clip { max } else { max.next_down() };
    if min <= max { Eltwise::Clip { min, max } } else { Eltwise::Linear { scale: 0.0, shift: 0.0 } }
}

fn translate(context: &mut Context, algorithm: i32, alpha: f32, beta: f32) -> Result<Vec<Op>> {
    context.note(query::alg_kind, algorithm);
    context.note(query::alpha_f32, alpha);
    context.note(query::beta_f32, beta);
    eltwise_ops(algorithm, alpha, beta)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_eltwise_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    algorithm: i32,
    src: Option<&Desc>,
    dst: Option<&Desc>,
    alpha: f32,
    beta: f32,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, dst], pass) = ([src, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    create((out, engine, attributes), primitive_kind::eltwise, pass, move |program, context| {
        let chain = translate(context, algorithm, alpha, beta)?;
        let src = program.source(arg::src, &src)?;
        let dst = program.result(arg::dst, &dst, src)?;
        ensure!(
            program[src].dims() == program[dst].dims(),
            program.name,
            "src and dst differ in their dimensions"
        );
        let ops = [chain, program.take_post_ops(dst)?].concat();
        let Some(function) = ops[0].as_function() else { return program.apply(src, &ops, dst) };
        let unary = Unary::new(&program[src], function);
        program.compute(&[src], &[dst], &ops[1..], |target| unary.dst(target))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_eltwise_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    diff_src: Option<&Desc>,
    diff_dst: Option<&Desc>,
    data: Option<&Desc>,
    alpha: f32,
    beta: f32,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [diff_src, diff_dst, data] = [diff_src, diff_dst, data].map(Desc::or_zero);
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    create((out, engine, attributes), primitive_kind::eltwise, pass, move |program, context| {
        let mut chain = translate(context, algorithm, alpha, beta)?;
        let mut reads_dst = algorithm >= alg_kind::eltwise_relu_use_dst_for_bwd;
        let data = program.source(if reads_dst { arg::dst } else { arg::src }, &data)?;
        let [mut gradient, diff_src] = program.gradients(data, &diff_dst, &diff_src)?;
        if let Some(Eltwise::Clip { min, max }) = chain[0].as_function() {
            // Strictly between the bounds, the result is the source.
            (chain[0], reads_dst) = (Op::unary(clip_for_gradient(algorithm, min, max)), false);
        }

        let mut values = vec![data];
        for (index, &op) in chain[..chain.len() - 1].iter().enumerate() {
            values.push(program.mapped(values[index], &[op])?);
        }
        for (&op, value) in chain.iter().zip(values).rev() {
            let result = if value == data { diff_src } else { program.temporary_like(data) };
            through(program, op, reads_dst, [gradient, value], result)?;
            gradient = result;
        }
        Ok(())
    })
}

/// Takes a gradient back through one change to `value`, or with `reads_dst` through one that gave it.
fn through(
    program: &mut Builder<'_>,
    op: Op,
    reads_dst: bool,
    [gradient, value]: [TensorId; 2],
    result: TensorId,
) -> Result<()> {
    match (op, op.as_function()) {
        (_, Some(function)) => {
            let forward = Unary::new(&program[value], function).plan_forward(&program.cpu)?;
            let backward =
                forward.backward().diff_dst(&program[gradient]).diff_src(&program[result]);
            let backward = if reads_dst { backward.reading_dst() } else { backward };
            program.main(&backward, &[gradient, value], &[result])
        }
        (Op::Gate(function), _) => {
            let direct = program.mapped(value, &[Op::unary(function), Op::multiply(gradient)])?;
            let (of_gate, indirect) =
                (program.mapped(gradient, &[Op::multiply(value)])?, program.temporary_like(value));
            through(program, Op::unary(function), false, [of_gate, value], indirect)?;
            program.apply(direct, &[Op::add(indirect)], result)
        }
        (Op::Power(0.0), _) => program.apply(gradient, &[Op::linear(0.0, 0.0)], result),
        (Op::Power(exponent), _) => program.apply(
            value,
            &[Op::power(exponent - 1.0), Op::linear(exponent, 0.0), Op::multiply(gradient)],
            result,
        ),
        _ => unreachable!("no algorithm has an operand"),
    }
}
