//! MXNet checkpoints. MXNet 1.9.1 wrote those in `checkpoints/`, each with an input and its output.

mod operators;
mod params;
mod symbols;

use oxidnn::Model;
use oxidnn::nn::Weights;
use oxidnn::{Device, Tensor, ops::Concat};
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

fn file(checkpoint: &str, ending: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mxnet/checkpoints");
    folder.join(format!("{checkpoint}-{ending}"))
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[track_caller]
fn assert_refused<T: Debug>(result: oxidnn::Result<T>, reason: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(reason), "{reason:?} is not in {message:?}");
}

#[test]
fn checkpoints_give_the_results_of_mxnet_at_any_batch_size() {
    for name in ["residual", "depthwise-concat", "module-softmax"] {
        let model = Model::load(file(name, "symbol.json")).unwrap();
        assert_eq!(Vec::from_iter(model.inputs().iter().map(|port| port.name())), ["data"]);
        let recorded = Weights::read(file(name, "io.safetensors")).unwrap();
        let once = ["data", "output"].map(|role| recorded.get(role).unwrap().clone());
        let twice = once.each_ref().map(|own| own.apply(Concat::new(0), &[own]).unwrap());
        for [data, wanted] in [once, twice] {
            let got = model.run(&[&data]).unwrap().remove(0);
            assert_eq!(got.dims(), wanted.dims());
            for (got, wanted) in floats(&got).into_iter().zip(floats(&wanted)) {
                let is_close = (got - wanted).abs() <= 1e-4 * (1.0 + wanted.abs());
                assert!(is_close, "{name}: {got} should be {wanted}");
            }
        }
    }
}

#[test]
fn a_damaged_checkpoint_gives_an_error_or_runs() {
    let name = "module-softmax";
    let whole = ["symbol.json", "0000.params"].map(|ending| fs::read(file(name, ending)).unwrap());
    let recorded = Weights::read(file(name, "io.safetensors")).unwrap();
    let run = |[symbol, params]: &[Vec<u8>; 2]| {
        Model::from_mxnet_bytes(symbol, params, &Device::cpu().unwrap())?
            .run(&[recorded.get("data").unwrap()])
    };
    for half in [0, 1] {
        for position in (0..whole[half].len()).step_by(29) {
            let mut damaged = whole.clone();
            damaged[half][position] ^= 1 << (position % 8);
            assert_eq!(run(&damaged).map_or(1, |outputs| outputs.len()), 1);
            damaged[half].truncate(position);
            assert!(run(&damaged).is_err());
        }
    }
}
