//! Binary operations, and PReLU, which to oxidnn is one of them.

use super::prelude::*;
use crate::program::algorithms::binary_step;
use oxidnn_primitives::{Binary, BinaryOp, Fused};

/// The right operand follows the left one's layout, where they have the same shape.
fn operands(
    program: &mut Builder<'_>,
    left: &Desc,
    (number, right): (i32, &Desc),
) -> Result<[TensorId; 2]> {
    let (left, right) = (program.source(arg::src, left)?, program.input(number, right)?);
    program.expect_same_rank(left, right)?;
    program.follow(right, left);
    program.settle(right, program[right].row_major());
    Ok([left, program.widened(right)?])
}

/// Writes `left`, changed by `step` and the post-ops.
fn forward(program: &mut Builder<'_>, left: TensorId, step: Op, dst: &Desc) -> Result<()> {
    let dst = program.result(arg::dst, dst, left)?;
    let mut ops = program.take_post_ops(dst)?;
    let Op::Fused(Fused::Binary(op), Some(right)) = step else {
        program.settle(dst, program[dst].row_major());
        return program.apply(left, &[vec![step], ops].concat(), dst);
    };
    let mut binary = Binary::new(op, &program[left], &program[right]);
    if let Some(activation) = ops.first().and_then(|first| first.as_function()) {
        binary = binary.then(activation);
        ops.remove(0);
    }
    program.compute(&[left, right], &[dst], &ops, |target| binary.dst(target))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_binary_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    left: Option<&Desc>,
    right: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    dnnl_binary_primitive_desc_create_v2(out, engine, algorithm, left, right, None, dst, attributes)
}

/// Only `binary_select` has a condition.
#[unsafe(no_mangle)]
extern "C" fn dnnl_binary_primitive_desc_create_v2(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    algorithm: i32,
    left: Option<&Desc>,
    right: Option<&Desc>,
    condition: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    let condition = condition.filter(|_| algorithm == alg_kind::binary_select);
    let [left, right, condition, dst] = [left, right, condition, dst].map(Desc::or_zero);
    create(
        (out, engine, attributes),
        primitive_kind::binary,
        Pass::Only,
        move |program, context| {
            context.note(query::alg_kind, algorithm);
            let [left, right] = operands(program, &left, (arg::src_1, &right))?;
            let condition = (!condition.is_zero())
                .then(|| program.source(arg::src_2, &condition))
                .transpose()?;
            let (left, right) =
                (program.scaled(arg::src, left)?, program.scaled(arg::src_1, right)?);
            forward(program, left, binary_step(algorithm, right, condition)?, &dst)
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_prelu_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    slopes: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    let ([src, slopes, dst], pass) =
        ([src, slopes, dst].map(Desc::or_zero), Pass::Forward(prop_kind));
    create((out, engine, attributes), primitive_kind::prelu, pass, move |program, _| {
        ensure!(src.dims() == dst.dims(), program.name, "src and dst differ in their dimensions");
        let [src, slopes] = operands(program, &src, (arg::weights, &slopes))?;
        forward(program, src, Op::binary(BinaryOp::Prelu, slopes), &dst)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_prelu_backward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    src: Option<&Desc>,
    slopes: Option<&Desc>,
    diff_src: Option<&Desc>,
    diff_slopes: Option<&Desc>,
    diff_dst: Option<&Desc>,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let [src, slopes, diff_src, diff_slopes, diff_dst] =
        [src, slopes, diff_src, diff_slopes, diff_dst].map(Desc::or_zero);
    let pass = Pass::Backward(prop_kind::backward, hint);
    create((out, engine, attributes), primitive_kind::prelu, pass, move |program, _| {
        let [src, slopes] = operands(program, &src, (arg::weights, &slopes))?;
        let [diff_dst, diff_src] = program.gradients(src, &diff_dst, &diff_src)?;
        let diff_slopes = program.result(arg::diff_weights, &diff_slopes, slopes)?;
        let prelu = Binary::new(BinaryOp::Prelu, &program[src], &program[slopes]);
        let backward = prelu.plan_forward(&program.cpu)?.backward().diff_dst(&program[diff_dst]);
        let backward = backward.diff_a(&program[diff_src]).diff_b(&program[diff_slopes]);
        program.main(&backward, &[diff_dst, src, slopes], &[diff_src, diff_slopes])
    })
}
