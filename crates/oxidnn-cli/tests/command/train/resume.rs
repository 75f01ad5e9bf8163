//! Checkpoints, and the care that `train` takes of `--out`.

use super::{ON_IDX, ON_PHOTOS, assert_same_files, contents, report, tiff, with_idx, with_photos};
use crate::sandbox::{Outcome, Sandbox, assert_says};
use oxidnn::nn::Weights;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// Written after the first of six epochs on [`with_idx`], by the small network with four channels
/// in each layer. Never make it anew: it stands for the checkpoints that users have.
const VERSION_1: &[u8] = include_bytes!("checkpoint-1.safetensors");
/// Written after the first of three epochs, at the rate 0.002, on the folder `data` of
/// [`a_checkpoint_of_version_two_resumes_on_the_images_that_it_began_with`]. Never make it anew.
const VERSION_2: &[u8] = include_bytes!("checkpoint-2.safetensors");
const CHECKPOINT: &str = "trained/checkpoint.safetensors";
const KEY: &str = "oxidnn.checkpoint";

fn record(weights: &Weights) -> Value {
    serde_json::from_str(weights.metadata(KEY).unwrap()).unwrap()
}

/// Kills it once it has printed a line that begins so.
fn kill_at(command: &mut Command, moment: &str) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().starts_with(moment));
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    for (sandbox, train) in [(with_idx(), ON_IDX), (with_photos(), ON_PHOTOS)] {
        sandbox.oxidnn(&format!("{train} --epochs 4 --out unbroken")).succeeds();
        let resume = || sandbox.oxidnn(&format!("{train} --epochs 4 --resume"));
        for moment in ["model: ", "epoch 1/", "epoch 3/"] {
            kill_at(&mut resume(), moment);
        }
        // It needs neither the first model nor the options again.
        _ = fs::remove_dir_all(sandbox.path("model"));
        let data = train.split_whitespace().nth(2).unwrap();
        let printed = sandbox.oxidnn(&format!("train --data {data} --resume")).succeeds();
        assert_says(&printed, &["resuming after epoch"]);
        assert_same_files(&sandbox, "trained", "unbroken");
    }
}

#[test]
fn a_resumed_run_keeps_its_precision() {
    let (sandbox, train) = (with_idx(), format!("{ON_IDX} --epochs 2 --resume"));
    sandbox.oxidnn(&format!("{train} --precision bf16 --out unbroken")).succeeds();
    kill_at(&mut sandbox.oxidnn(&format!("{train} --precision bf16")), "epoch 1/");
    sandbox
        .oxidnn(&format!("{train} --precision f32"))
        .fails_saying(&["the run began with --precision bf16"]);
    sandbox.oxidnn(&train).succeeds();
    assert_same_files(&sandbox, "trained", "unbroken");
}

#[test]
fn a_resumed_run_drops_out_the_same_elements() {
    let (sandbox, train) =
        (with_idx(), "train --data idx --model mobilenet_v2 --epochs 2 --resume");
    let printed = sandbox.oxidnn(&format!("{train} --out unbroken")).succeeds();
    assert_says(&printed, &["no checkpoint to resume from"]);
    kill_at(&mut sandbox.oxidnn(train), "epoch 1/");
    sandbox.oxidnn(train).succeeds();
    assert_same_files(&sandbox, "trained", "unbroken");
}

#[test]
fn the_last_checkpoint_is_enough_to_make_the_other_files() {
    let sandbox = with_idx();
    let unbroken = report(&mut sandbox.oxidnn(&format!("{ON_IDX} --epochs 2 --out unbroken")));
    sandbox.write(CHECKPOINT, fs::read(sandbox.path("unbroken/checkpoint.safetensors")).unwrap());
    sandbox.write("trained/model.safetensors.0123456789abcdef.partial", "half a file");
    let resumed = report(&mut sandbox.oxidnn(&format!("{ON_IDX} --resume")));
    assert_eq!(resumed["history"], unbroken["history"]);
    assert_same_files(&sandbox, "trained", "unbroken");
}

#[test]
fn a_checkpoint_of_version_one_resumes() {
    let sandbox = with_idx();
    sandbox.write(CHECKPOINT, VERSION_1);
    let report = report(&mut sandbox.oxidnn("train --data idx --resume"));
    let (history, earlier) = (&report["history"], record(&Weights::from_bytes(VERSION_1).unwrap()));
    assert_eq!((history.as_array().unwrap().len(), &history[0]), (6, &earlier["history"][0]));
    assert_eq!(report["accuracy"], 1.0);
    assert_eq!(report["learning_rate"], earlier["settings"]["learning_rate"]);
    // The run that wrote it went on to this loss. Instruction sets round differently.
    assert!((history[1]["loss"].as_f64().unwrap() - 0.2709).abs() < 1e-3, "{history}");
}

#[test]
fn a_checkpoint_of_version_two_resumes_on_the_images_that_it_began_with() {
    // A new run would take these folders for parts, and would read the TIFF file.
    let sandbox = Sandbox::new();
    for part in ["train", "val", "more"] {
        for (class, file) in [("a", "cmyk.jpg"), ("b", "progressive-grey.jpg")] {
            let sample = format!("{}/src/photo/samples/{file}", env!("CARGO_MANIFEST_DIR"));
            sandbox.write(&format!("data/{part}/{class}/0.jpg"), fs::read(sample).unwrap());
        }
    }
    sandbox.write("data/train/a/1.tif", tiff(0));
    sandbox.write(CHECKPOINT, VERSION_2);
    sandbox.oxidnn("train --data data/train --resume").fails_saying(&["other data", "earlier"]);
    // The second time, it reads the checkpoint that it has written itself.
    for _ in 0..2 {
        let report = report(&mut sandbox.oxidnn("train --data data --resume"));
        assert_eq!(report["classes"], json!(["more", "train", "val"]));
        assert_eq!(report["learning_rate"], 0.002);
        // The run that wrote it went on to this loss.
        assert!((report["history"][1]["loss"].as_f64().unwrap() - 1.1114).abs() < 1e-3, "{report}");
    }
}

#[test]
fn other_settings_other_data_and_unknown_checkpoints_are_refused() {
    let sandbox = with_idx();
    let resume = |options| sandbox.oxidnn(&format!("train --data idx --resume {options}"));
    let changed = |pointer, value| {
        let weights = Weights::from_bytes(VERSION_1).unwrap();
        let mut record = record(&weights);
        *record.pointer_mut(pointer).unwrap() = value;
        weights.with_metadata(KEY, record.to_string()).to_bytes().unwrap()
    };
    for (checkpoint, reason) in [
        (changed("/version", json!(4)), "version 4"),
        (changed("/settings/batch", json!(0)), "damaged"),
        (changed("/settings/epochs", json!(0)), "damaged"),
        (changed("/config", json!("{}")), "damaged"),
        (Weights::new().to_bytes().unwrap(), "not a checkpoint"),
        (VERSION_1[..VERSION_1.len() - 1].to_vec(), "cannot read"),
    ] {
        sandbox.write(CHECKPOINT, checkpoint);
        resume("").fails_saying(&[reason]);
    }

    sandbox.write(CHECKPOINT, VERSION_1);
    for option in ["--epochs 7", "--seed 1", "--batch 9", "--learning-rate 0.5", "--model small"] {
        resume(option).fails_saying(&[&format!("cannot resume with {option}"), "began with"]);
    }
    let name = "idx/train-images-idx3-ubyte";
    let mut images = fs::read(sandbox.path(name)).unwrap();
    images[100] ^= 1;
    sandbox.write(name, images);
    resume("").fails_saying(&["other data"]);
    assert!(fs::read(sandbox.path(CHECKPOINT)).unwrap() == VERSION_1);
}

#[test]
fn nothing_in_the_folder_is_overwritten() {
    let sandbox = with_photos();
    let train = |options| sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1 {options}"));
    sandbox.write("trained/notes.partial", "mine");
    train("").succeeds();
    assert_eq!(fs::read(sandbox.path("trained/notes.partial")).unwrap(), b"mine");

    let before = ["trained", "model"].map(|out| contents(&sandbox, out));
    train("--seed 1").fails_saying(&["earlier run", "--resume"]);
    train("--out model").fails_saying(&["config.json", "another --out"]);
    train("--out model --resume").fails_saying(&["config.json", "no checkpoint"]);
    assert!(before == ["trained", "model"].map(|out| contents(&sandbox, out)));

    sandbox.write("trained/config.json", "edited");
    train("--resume").succeeds();
    assert_eq!(fs::read(sandbox.path("trained/config.json")).unwrap(), b"edited");

    fs::copy(sandbox.path("photos/émeu/n° 2.png"), sandbox.path("photos/émeu/n° 8.png")).unwrap();
    train("--resume").fails_saying(&["other data"]);
    let lock = File::open(sandbox.path("trained/.oxidnn-train.lock")).unwrap();
    lock.lock().unwrap();
    train("--resume").fails_saying(&["another run is using"]);
}
