//! The GPU's results against the CPU's.
//!
//! Each check is two tests, and both are ignored by default. That in `on_gpu` needs a GPU. That in
//! `simulated` needs the stand-ins for NVIDIA's libraries, which `.ci/cuda` builds.

#[path = "../../../oxidnn-formats/tests/golden/runner.rs"]
mod golden;
mod networks;
mod operators;

use oxidnn::{DataType, Device, Tensor};
use std::sync::{Mutex, PoisonError};

struct Subject {
    gpu: Device,
    is_simulated: bool,
}

fn run(check: fn(&Subject), is_simulated: bool) {
    // One check uses up all memory, and the others read the record of fallbacks.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let gpu = oxidnn_cuda::device(0).unwrap();
    assert_eq!(gpu.name().contains("simulated"), is_simulated, "this test is not for {gpu:?}");
    gpu.release_memory();
    gpu.take_fallbacks();
    check(&Subject { gpu, is_simulated });
}

macro_rules! checks {
    ($($module:ident::$check:ident,)*) => {
        mod on_gpu {$(
            #[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn $check() {
                super::run(super::$module::$check, false);
            }
        )*}

        mod simulated {$(
            #[test]
            #[ignore = "needs the simulated libraries"]
            fn $check() {
                super::run(super::$module::$check, true);
            }
        )*}
    };
}

checks! {
    operators::the_golden_cases_pass,
    operators::every_request_works_in_every_layout,
    operators::functions_agree_at_extremes,
    operators::casts_agree_to_the_bit,
    operators::windows_agree_in_random_shapes,
    operators::long_sums_are_accurate,
    operators::bad_values_are_refused,
    operators::running_out_of_memory_is_an_error,
    networks::resnet_50_matches_the_cpu,
    networks::resnet_and_mobilenet_train_without_a_fallback,
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to(tensor.device().host()).unwrap().cast(DataType::F64).unwrap().to_vec().unwrap()
}

/// The distance, relative to the length of `wanted`.
fn error(got: &Tensor, wanted: &Tensor) -> f64 {
    assert_eq!(got.desc().any(), wanted.desc().any());
    let (got, wanted) = (values(got), values(wanted));
    let distance: f64 = got.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
    (distance / wanted.iter().map(|x| x * x).sum::<f64>().max(1e-30)).sqrt()
}
