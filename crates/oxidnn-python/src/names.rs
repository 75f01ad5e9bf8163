//! Operators' settings by their names in Python.

use crate::error::Result;
use oxidnn::OperatorError;
use oxidnn::ops::{Cell, Direction, Eltwise, PoolKind, Recurrence, RecurrentInput};

pub(crate) fn unknown<T>(operation: &'static str, name: &str) -> Result<T> {
    Err(OperatorError::invalid(operation, format!("it has no form named {name:?}")).into())
}

pub(crate) fn pool_kind(name: &str) -> Result<PoolKind> {
    match name {
        "max" => Ok(PoolKind::Max),
        "average" => Ok(PoolKind::Average),
        "average_with_padding" => Ok(PoolKind::AverageWithPadding),
        "sum" => Ok(PoolKind::Sum),
        _ => unknown("pooling", name),
    }
}

pub(crate) fn eltwise(name: &str, parameters: &[f32]) -> Result<Eltwise> {
    Ok(match (name, parameters) {
        ("relu", []) => Eltwise::Relu,
        ("relu6", []) => Eltwise::Relu6,
        ("clip", &[min, max]) => Eltwise::Clip { min, max },
        ("leaky_relu", &[slope]) => Eltwise::LeakyRelu { slope },
        ("elu", &[alpha]) => Eltwise::Elu { alpha },
        ("selu", []) => Eltwise::Selu,
        ("gelu", []) => Eltwise::Gelu,
        ("gelu_tanh", []) => Eltwise::GeluTanh,
        ("sigmoid", []) => Eltwise::Sigmoid,
        ("tanh", []) => Eltwise::Tanh,
        ("softplus", &[beta]) => Eltwise::Softplus { beta, threshold: f32::INFINITY },
        ("hard_sigmoid", &[slope, offset]) => Eltwise::HardSigmoid { slope, offset },
        ("hard_swish", []) => Eltwise::HardSwish,
        ("silu", []) => Eltwise::Silu,
        ("mish", []) => Eltwise::Mish,
        ("exp", []) => Eltwise::Exp,
        ("log", []) => Eltwise::Log,
        ("erf", []) => Eltwise::Erf,
        _ => return unknown("activation", name),
    })
}

pub(crate) fn recurrence(cell: &str, direction: &str) -> Result<Recurrence> {
    let recurrence = match cell {
        "tanh" => Recurrence::new(Cell::Simple),
        "relu" => Recurrence::new(Cell::Simple).activations(&[Eltwise::Relu]),
        "lstm" => Recurrence::new(Cell::Lstm),
        "gru" => Recurrence::new(Cell::Gru),
        "gru_reset_first" => Recurrence::new(Cell::GruResetFirst),
        _ => return unknown("recurrent layer", cell),
    };
    Ok(recurrence.direction(match direction {
        "forward" => Direction::Forward,
        "reverse" => Direction::Reverse,
        "both" => Direction::Both,
        _ => return unknown("recurrent layer", direction),
    }))
}

pub(crate) fn recurrent_input(name: &str) -> Result<RecurrentInput> {
    Ok(match name {
        "state" => RecurrentInput::State,
        "cell_state" => RecurrentInput::CellState,
        "reset_bias" => RecurrentInput::ResetBias,
        "peepholes" => RecurrentInput::Peepholes,
        "projection" => RecurrentInput::Projection,
        "lengths" => RecurrentInput::Lengths,
        _ => return unknown("recurrent layer", name),
    })
}
