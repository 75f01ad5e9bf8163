//! Matmul and the inner product.

use super::prelude::*;
use super::product::Tensors;
use super::weight_only::Blocks;
use crate::primitive::Creation;
use oxidnn_primitives::{InnerProduct, Matmul};

#[unsafe(no_mangle)]
extern "C" fn dnnl_matmul_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    src: Option<&Desc>,
    weights: Option<&Desc>,
    bias: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    let descs = [src, weights, bias, dst].map(Desc::or_zero);
    create(
        (out, engine, attributes),
        primitive_kind::matmul,
        Pass::Only,
        move |program, context| {
            if let Some(blocks) = Blocks::of(program, &descs)? {
                return blocks.translate(program, &descs);
            }
            let given = Tensors::declare(program, context, &descs)?;
            program.expect_same_rank(given.src, given.weights)?;
            // oneDNN never chooses blocks for these, and programs count on that.
            for data in [given.src, given.dst] {
                program.settle(data, program[data].row_major());
            }
            let tensors = given.decode(program, context)?;
            let matmul = Matmul::new(&program[tensors.src], &program[tensors.weights]);
            tensors.translate(program, context, matmul)
        },
    )
}

fn inner_product(creation: Creation<'_>, pass: Pass<'_>, descs: [Option<&Desc>; 4]) -> Status {
    let descs = descs.map(Desc::or_zero);
    create(creation, primitive_kind::inner_product, pass, move |program, context| {
        let tensors = Tensors::declare(program, context, &descs)?.decode(program, context)?;
        for matrix in [tensors.src, tensors.dst] {
            if program[matrix].rank() == 2 {
                program.settle(matrix, program[matrix].row_major());
            }
        }
        let product = InnerProduct::new(&program[tensors.src], &program[tensors.weights]);
        tensors.translate(program, context, product)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_inner_product_forward_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    prop_kind: i32,
    src: Option<&Desc>,
    weights: Option<&Desc>,
    bias: Option<&Desc>,
    dst: Option<&Desc>,
    attributes: Option<&Attributes>,
) -> Status {
    inner_product((out, engine, attributes), Pass::Forward(prop_kind), [src, weights, bias, dst])
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_inner_product_backward_data_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    diff_src: Option<&Desc>,
    weights: Option<&Desc>,
    diff_dst: Option<&Desc>,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let pass = Pass::Backward(prop_kind::backward_data, hint);
    inner_product((out, engine, attributes), pass, [diff_src, weights, None, diff_dst])
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_inner_product_backward_weights_primitive_desc_create(
    out: Out<Box<Handle>>,
    engine: Option<&Cpu>,
    src: Option<&Desc>,
    diff_weights: Option<&Desc>,
    diff_bias: Option<&Desc>,
    diff_dst: Option<&Desc>,
    hint: Option<&Handle>,
    attributes: Option<&Attributes>,
) -> Status {
    let pass = Pass::Backward(prop_kind::backward_weights, hint);
    inner_product((out, engine, attributes), pass, [src, diff_weights, diff_bias, diff_dst])
}
