//! Convolution and deconvolution.

use super::prelude::*;
use super::product::Tensors;
use super::window::Window;
use crate::primitive::Creation;
use oxidnn_primitives::{Conv, ConvAlgorithm};

fn convolution(
    creation: Creation<'_>,
    (kind, algorithm): (i32, i32),
    pass: Pass<'_>,
    descs: [Option<&Desc>; 4],
    window: [Array<i64>; 4],
) -> Status {
    use alg_kind::*;
    let descs = descs.map(Desc::or_zero);
    let window = Window::read(&descs[0], window);
    create(creation, kind, pass, move |program, context| {
        let [direct, winograd] = match kind {
            primitive_kind::convolution => [convolution_direct, convolution_winograd],
            _ => [deconvolution_direct, deconvolution_winograd],
        };
        let allowed = match algorithm {
            _ if algorithm == direct => ConvAlgorithm::Direct,
            _ if algorithm == winograd => ConvAlgorithm::Winograd,
            convolution_auto if kind == primitive_kind::convolution => ConvAlgorithm::Auto,
            _ => return Err(foreign_algorithm(program.name, algorithm)),
        };
        translate(program, context, &descs, &window.clone()?, allowed)?;

        let chosen = if program.implementation().contains("winograd") { winograd } else { direct };
        let honoured = algorithm == chosen || algorithm == convolution_auto;
        supported!(honoured, program.name, "Winograd's algorithm for this window");
        context.note(query::alg_kind, chosen);
        Ok(())
    })
}

fn translate(
    program: &mut Builder<'_>,
    context: &mut Context,
    descs: &[Desc; 4],
    window: &Window,
    algorithm: ConvAlgorithm,
) -> Result<()> {
    let mut tensors = Tensors::declare(program, context, descs)?;
    if program.has_encoding(arg::src) || !program[tensors.src].data_type().computes_in_f32() {
        program.settle(tensors.src, program[tensors.src].channels_last());
    }
    tensors = tensors.decode(program, context)?;
    let Tensors { src, weights, dst, .. } = tensors;
    program.settle(dst, program[dst].channels_last());
    let (rank, filter) = (program[src].rank(), &program[weights]);
    let fits = rank >= 3 && (rank..=rank + 1).contains(&filter.rank());
    ensure!(fits, program.name, "the weights {filter} do not fit src {}", program[src]);
    let out_axis = filter.rank() - rank;

    let transposed = context.kind == primitive_kind::deconvolution;
    let sides = if transposed { [dst, src] } else { [src, dst] }.map(|side| &program[side]);
    let geometry = window.geometry(context, &filter.dims()[out_axis + 2..], sides)?;
    let describe = |src: &MemoryDesc, weights: &MemoryDesc| {
        let conv = Conv::new(src, weights).algorithm(algorithm);
        let conv = conv.stride(&geometry.stride).dilation(&geometry.dilation);
        conv.unequal_padding(&geometry.pad_begin, &geometry.pad_end)
    };
    if !transposed {
        let is_written = context.prop_kind == prop_kind::backward_data;
        return geometry.on_used_part(program, src, is_written, |program, src| {
            let conv = describe(&program[src], &program[weights]);
            Tensors { src, ..tensors }.translate(program, context, conv)
        });
    }
    supported!(geometry.drops.is_empty(), program.name, "padding that drops a whole window");

    // oxidnn takes the weights of the convolution that is transposed, whose `out` is the source.
    let mut swap = Vec::from_iter(0..filter.rank());
    swap.swap(out_axis, out_axis + 1);
    let swapped = program.view(weights, filter.permute(&swap)?);
    let conv = describe(&program[src], &program[swapped]).transposed(&geometry.left_over);
    Tensors { weights: swapped, ..tensors }.translate(program, context, conv)?;
    program.settle(weights, program[swapped].permute(&swap)?);
    Ok(())
}

/// Exports the three passes of a primitive kind.
macro_rules! passes {
    ($kind:ident: $forward:ident, $backward_data:ident, $backward_weights:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $forward(
            out: Out<Box<Handle>>,
            engine: Option<&Cpu>,
            prop_kind: i32,
            algorithm: i32,
            src: Option<&Desc>,
            weights: Option<&Desc>,
            bias: Option<&Desc>,
            dst: Option<&Desc>,
            strides: Array<i64>,
            dilations: Array<i64>,
            pad_begin: Array<i64>,
            pad_end: Array<i64>,
            attributes: Option<&Attributes>,
        ) -> Status {
            convolution(
                (out, engine, attributes),
                (primitive_kind::$kind, algorithm),
                Pass::Forward(prop_kind),
                [src, weights, bias, dst],
                [strides, dilations, pad_begin, pad_end],
            )
        }

        #[unsafe(no_mangle)]
        extern "C" fn $backward_data(
            out: Out<Box<Handle>>,
            engine: Option<&Cpu>,
            algorithm: i32,
            diff_src: Option<&Desc>,
            weights: Option<&Desc>,
            diff_dst: Option<&Desc>,
            strides: Array<i64>,
            dilations: Array<i64>,
            pad_begin: Array<i64>,
            pad_end: Array<i64>,
            hint: Option<&Handle>,
            attributes: Option<&Attributes>,
        ) -> Status {
            convolution(
                (out, engine, attributes),
                (primitive_kind::$kind, algorithm),
                Pass::Backward(prop_kind::backward_data, hint),
                [diff_src, weights, None, diff_dst],
                [strides, dilations, pad_begin, pad_end],
            )
        }

        #[unsafe(no_mangle)]
        extern "C" fn $backward_weights(
            out: Out<Box<Handle>>,
            engine: Option<&Cpu>,
            algorithm: i32,
            src: Option<&Desc>,
            diff_weights: Option<&Desc>,
            diff_bias: Option<&Desc>,
            diff_dst: Option<&Desc>,
            strides: Array<i64>,
            dilations: Array<i64>,
            pad_begin: Array<i64>,
            pad_end: Array<i64>,
            hint: Option<&Handle>,
            attributes: Option<&Attributes>,
        ) -> Status {
            convolution(
                (out, engine, attributes),
                (primitive_kind::$kind, algorithm),
                Pass::Backward(prop_kind::backward_weights, hint),
                [src, diff_weights, diff_bias, diff_dst],
                [strides, dilations, pad_begin, pad_end],
            )
        }
    };
}

passes!(convolution:
    dnnl_convolution_forward_primitive_desc_create,
    dnnl_convolution_backward_data_primitive_desc_create,
    dnnl_convolution_backward_weights_primitive_desc_create
);
passes!(deconvolution:
    dnnl_deconvolution_forward_primitive_desc_create,
    dnnl_deconvolution_backward_data_primitive_desc_create,
    dnnl_deconvolution_backward_weights_primitive_desc_create
);
