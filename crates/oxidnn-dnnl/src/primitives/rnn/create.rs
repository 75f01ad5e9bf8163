//! The functions that create recurrent primitives. They differ only in their lists of tensors.

use super::network::{Network, Settings};
use super::number::*;
use super::{backward, forward};
use crate::primitive::Creation;
use crate::primitives::prelude::*;

fn rnn(
    creation: Creation<'_>,
    pass: Pass<'_>,
    settings: Settings,
    descs: &[(i32, Option<&Desc>)],
) -> Status {
    let descs = Vec::from_iter(descs.iter().map(|&(number, desc)| (number, Desc::or_zero(desc))));
    create(creation, primitive_kind::rnn, pass, move |program, context| {
        let network = Network::declare(program, context, settings, &descs)?;
        if context.is_forward() {
            forward::translate(program, &network)
        } else {
            backward::translate(program, &network)
        }
    })
}

/// Exports both passes of a cell. Each tensor has its parameter, that of its gradient, and its number.
/// Only the plain cell has the settings in brackets.
macro_rules! passes {
    ($cell:ident: $forward:ident, $backward:ident, $([$activation:ident $alpha:ident $beta:ident])? $($tensor:ident $gradient:ident $number:ident),*) => {
        #[unsafe(no_mangle)]
        extern "C" fn $forward(
            out: Out<Box<Handle>>,
            engine: Option<&Cpu>,
            prop_kind: i32,
            $($activation: i32,)?
            direction: i32,
            $($tensor: Option<&Desc>,)*
            flags: i32,
            $($alpha: f32, $beta: f32,)?
            attributes: Option<&Attributes>,
        ) -> Status {
            let activation = None$(.or(Some(($activation, [$alpha, $beta]))))?;
            let settings = Settings { cell: alg_kind::$cell, direction, flags, activation };
            rnn((out, engine, attributes), Pass::Forward(prop_kind), settings, &[$(($number, $tensor)),*])
        }

        #[unsafe(no_mangle)]
        extern "C" fn $backward(
            out: Out<Box<Handle>>,
            engine: Option<&Cpu>,
            prop_kind: i32,
            $($activation: i32,)?
            direction: i32,
            $($tensor: Option<&Desc>,)*
            $($gradient: Option<&Desc>,)*
            flags: i32,
            $($alpha: f32, $beta: f32,)?
            hint: Option<&Handle>,
            attributes: Option<&Attributes>,
        ) -> Status {
            let activation = None$(.or(Some(($activation, [$alpha, $beta]))))?;
            let settings = Settings { cell: alg_kind::$cell, direction, flags, activation };
            let descs = [$(($number, $tensor),)* $((gradient($number), $gradient)),*];
            rnn((out, engine, attributes), Pass::Backward(prop_kind, hint), settings, &descs)
        }
    };
}

/// For the cells that have no cell state.
macro_rules! passes_with_one_state {
    ($cell:ident: $forward:ident, $backward:ident, $([$($settings:ident)*])? $($attention:ident $gradient:ident $number:ident)?) => {
        passes!($cell: $forward, $backward, $([$($settings)*])?
            src diff_src SRC, state diff_state STATE, $($attention $gradient $number,)?
            weights diff_weights WEIGHTS, state_weights diff_state_weights STATE_WEIGHTS, bias diff_bias BIAS,
            dst diff_dst DST, last_state diff_last_state LAST_STATE);
    };
}

passes_with_one_state!(vanilla_rnn:
    dnnl_vanilla_rnn_forward_primitive_desc_create, dnnl_vanilla_rnn_backward_primitive_desc_create, [function alpha beta]);
passes_with_one_state!(vanilla_gru:
    dnnl_gru_forward_primitive_desc_create, dnnl_gru_backward_primitive_desc_create,);
passes_with_one_state!(lbr_gru:
    dnnl_lbr_gru_forward_primitive_desc_create, dnnl_lbr_gru_backward_primitive_desc_create,);
passes_with_one_state!(vanilla_augru:
    dnnl_augru_forward_primitive_desc_create, dnnl_augru_backward_primitive_desc_create, attention diff_attention ATTENTION);
passes_with_one_state!(lbr_augru:
    dnnl_lbr_augru_forward_primitive_desc_create, dnnl_lbr_augru_backward_primitive_desc_create, attention diff_attention ATTENTION);
passes!(vanilla_lstm:
    dnnl_lstm_forward_primitive_desc_create, dnnl_lstm_backward_primitive_desc_create,
    src diff_src SRC, state diff_state STATE, cell_state diff_cell_state CELL_STATE,
    weights diff_weights WEIGHTS, state_weights diff_state_weights STATE_WEIGHTS,
    peepholes diff_peepholes PEEPHOLES, projection diff_projection PROJECTION, bias diff_bias BIAS,
    dst diff_dst DST, last_state diff_last_state LAST_STATE, last_cell_state diff_last_cell_state LAST_CELL_STATE);
