//! Models of functions, compared with those functions run eagerly.

mod accelerator;
mod interface;
mod passes;
mod random_graphs;
mod sequence_passes;
mod sessions;
mod sharing;

use oxidnn::{Model, Port};
use oxidnn_ops::{DataType, Device, Result, Tensor};
use std::sync::Arc;

/// Values from -1 to 1 that depend on the seed.
fn noise(dims: &[usize], seed: u32) -> Tensor {
    let mut state = seed.wrapping_mul(0x9e37_79b9) | 1;
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    let values: Vec<f32> = (0..dims.iter().product()).map(|_| next()).collect();
    Tensor::from_slice(dims, &values).unwrap()
}

fn scalar(value: f32) -> Tensor {
    Tensor::from_slice(&[], &[value]).unwrap()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.cast(DataType::F32).unwrap().to_vec().unwrap()
}

#[track_caller]
fn assert_close(got: &Tensor, wanted: &Tensor) {
    assert_eq!(*got.desc(), wanted.desc().row_major());
    let tolerance = if got.data_type() == DataType::F16 { 4e-3 } else { 2e-5 };
    let (got, wanted) = (floats(got), floats(wanted));
    let largest = wanted
        .iter()
        .filter(|value| value.is_finite())
        .fold(1f32, |most, value| most.max(value.abs()));
    for (got, wanted) in got.iter().zip(&wanted) {
        assert!(
            got == wanted || (got - wanted).abs() <= tolerance * largest,
            "{got} should be {wanted}"
        );
    }
}

/// Checks the model of `function` against the function, and gives its operators but for reorders.
#[track_caller]
fn check(
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Vec<String> {
    let ports = inputs.iter().map(|input| Port::new("x", input.data_type())).collect();
    let (function, given) = (Arc::new(function), Vec::from_iter(inputs));
    let wanted = function(inputs).unwrap();
    let model = Model::from_fn(&Device::cpu().unwrap(), ports, move |inputs| Ok(function(inputs)?));

    // The first run leaves its values in the arena, for the second to trip over.
    let profile = model.profile(&given).unwrap();
    let got = model.run(&given).unwrap();
    assert_eq!(got.len(), wanted.len());
    for (got, wanted) in got.iter().zip(&wanted) {
        assert_close(got, wanted);
    }
    profile
        .iter()
        .map(|step| step.operator().to_string())
        .filter(|name| name != "reorder")
        .collect()
}
