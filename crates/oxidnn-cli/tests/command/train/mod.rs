//! `train`, on tiny data sets in which the class is the place of a bright band.

mod data;
mod parts;
mod resume;

use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use image::{GrayImage, Luma};
use oxidnn::Tensor;
use oxidnn::nn::{Layer, Weights};
use serde_json::{Value, json};
use std::{fs, io::Cursor, process::Command};
use tiff::encoder::{Compression, TiffEncoder, colortype::Gray8};

const SIDE: u32 = 8;
/// In the order of their bytes.
const CLASSES: [&str; 3] = ["a \"b\" & c", "red fox", "émeu"];
const ON_IDX: &str = "train --data idx --batch 8";
const ON_PHOTOS: &str = "train --data photos --model model --batch 4";

/// Image `number` has the class `number % 3`.
fn image(number: u32) -> GrayImage {
    GrayImage::from_fn(SIDE, SIDE, |x, y| {
        let noise = (number * 37 + x * 11 + y * 23) % 64;
        Luma([(noise + if y / 3 == number % 3 { 190 } else { 0 }) as u8])
    })
}

fn tiff(number: u32) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut encoder = TiffEncoder::new(&mut file).unwrap().with_compression(Compression::Lzw);
    encoder.write_image::<Gray8>(SIDE, SIDE, &image(number)).unwrap();
    file.into_inner()
}

fn idx(dims: &[u32], values: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let sizes = dims.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, dims.len() as u8].into_iter().chain(sizes).chain(values).collect()
}

/// A sandbox with 48 + 12 images in the folder `idx`.
fn with_idx() -> Sandbox {
    let sandbox = Sandbox::new();
    for (part, numbers) in [("train", 0..48), ("t10k", 48..60)] {
        let count = numbers.len() as u32;
        let pixels = numbers.clone().flat_map(|number| image(number).into_raw());
        let labels = numbers.map(|number| (number % 3) as u8);
        sandbox.write(&format!("idx/{part}-images-idx3-ubyte"), idx(&[count, SIDE, SIDE], pixels));
        sandbox.write(&format!("idx/{part}-labels-idx1-ubyte"), idx(&[count], labels));
    }
    sandbox
}

/// A sandbox with a ResNet in the folder `model`, and 18 images in `photos`.
fn with_photos() -> Sandbox {
    let mut saved = Saved::timm();
    saved.config["pretrained_cfg"]["crop_pct"] = json!(0.9);
    let sandbox = saved.in_sandbox();
    add_photos(&sandbox);
    sandbox
}

fn add_photos(sandbox: &Sandbox) {
    for number in 0..18 {
        let folder = sandbox.path("photos").join(folder_name(number as usize % 3));
        fs::create_dir_all(&folder).unwrap();
        let extension = ["png", "JPG"][number as usize % 2];
        image(number).save(folder.join(format!("n° {number}.{extension}"))).unwrap();
    }
}

/// Windows allows no quotes in a name.
fn folder_name(class: usize) -> String {
    if cfg!(windows) { CLASSES[class].replace('"', "'") } else { CLASSES[class].to_owned() }
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    serde_json::from_str(command.arg("--json").succeeds().lines().last().unwrap()).unwrap()
}

/// The files that a finished run leaves, by name.
fn contents(sandbox: &Sandbox, out: &str) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(sandbox.path(out)).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    let mut files = Vec::from_iter(entries.map(read));
    files.sort();
    files
}

#[track_caller]
fn assert_same_files(sandbox: &Sandbox, out: &str, expected: &str) {
    assert!(contents(sandbox, out) == contents(sandbox, expected), "{out} differs from {expected}");
}

fn top_label(sandbox: &Sandbox, number: u32) -> Value {
    image(number).save(sandbox.path("new.png")).unwrap();
    let mut results = sandbox.oxidnn("classify new.png --model trained --json").prints_json();
    results[0]["predictions"][0]["label"].take()
}

#[test]
fn the_small_network_learns_idx_files_and_classify_uses_it() {
    let sandbox = with_idx();
    let report = report(&mut sandbox.oxidnn(&format!("{ON_IDX} --epochs 4")));
    assert_eq!((&report["accuracy"], &report["held_out_images"]), (&json!(1.0), &json!(12)));
    assert!(report["seconds"].as_f64().unwrap() > 0.0);
    let loss = |epoch: usize| report["history"][epoch]["loss"].as_f64().unwrap();
    assert!(loss(3) < loss(0) / 2.0);
    assert_eq!([100, 101, 102].map(|number| top_label(&sandbox, number)), ["1", "2", "0"]);

    let plot = fs::read_to_string(sandbox.path("trained/training.svg")).unwrap();
    assert_eq!((plot.matches("<polyline").count(), plot.matches("<circle").count()), (3, 8));
    assert!(!plot.contains("NaN"));
}

#[test]
fn classes_are_named_after_their_folders() {
    let sandbox = with_photos();
    let report =
        report(&mut sandbox.oxidnn("train --data photos --model small --batch 4 --epochs 5"));
    let names = [0, 1, 2].map(folder_name);
    assert_eq!((&report["classes"], &report["held_out_images"]), (&json!(names), &json!(3)));
    assert_eq!([30, 31, 32].map(|number| top_label(&sandbox, number)), names);
}

#[test]
fn fine_tuning_keeps_the_model_s_pooling() {
    let mut saved = Saved::timm();
    let mut shape = saved.network.config().clone();
    shape.pooling = oxidnn::models::ResNetPooling::BothJoined;
    saved.network = crate::resnets::random(&shape);
    saved.config["model_args"]["global_pool"] = json!("catavgmax");
    let sandbox = saved.in_sandbox();
    add_photos(&sandbox);
    sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1")).succeeds();
    let config = fs::read_to_string(sandbox.path("trained/config.json")).unwrap();
    assert_says(&config, &[r#""global_pool": "catavgmax""#]);
    sandbox.oxidnn("classify --model trained").succeeds();
}

#[test]
fn fine_tuning_starts_from_the_model_with_a_new_head() {
    let mut transformers = Saved::transformers();
    let mut shape = transformers.network.config().clone();
    (shape.downsample_in_first_stage, shape.downsample_in_bottleneck) = (false, false);
    shape.stem_width = 64;
    let undescribable = transformers.in_sandbox();
    add_photos(&undescribable);
    undescribable.oxidnn(ON_PHOTOS).fails_saying(&["cannot fine-tune model", "stem"]);

    transformers.network = crate::resnets::random(&shape);
    transformers.config["embedding_size"] = json!(64);
    for key in ["downsample_in_first_stage", "downsample_in_bottleneck"] {
        transformers.config[key] = json!(false);
    }
    for saved in [Saved::timm(), transformers] {
        let sandbox = saved.in_sandbox();
        add_photos(&sandbox);
        sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1 --learning-rate 0.002")).succeeds();
        let before = saved.network.parameters().save().unwrap();
        let after = Weights::read(sandbox.path("trained/model.safetensors")).unwrap();
        assert_eq!(after.get("fc.bias").unwrap().dims(), [3]);
        // Four steps at the body's rate could not take it so far from zero.
        let head = after.get("fc.weight").unwrap().to_vec::<f32>().unwrap();
        let largest = head.into_iter().map(f32::abs).fold(0.0, f32::max);
        assert!(0.006 < largest && largest < 0.02, "{largest}");

        let stem =
            |weights: &Weights| weights.get("conv1.weight").unwrap().to_vec::<f32>().unwrap();
        let changes =
            stem(&before).into_iter().zip(stem(&after)).map(|(old, new)| (old - new).abs());
        let largest = changes.fold(0.0, f32::max);
        assert!(0.0 < largest && largest < 0.006, "{largest}");
        assert!((0..3).any(|class| top_label(&sandbox, 0) == folder_name(class)));
    }
}

#[test]
fn with_freeze_only_the_head_changes_and_at_any_image_size() {
    let (sandbox, command) = (with_photos(), format!("{ON_PHOTOS} --epochs 2"));
    sandbox.oxidnn(&format!("{command} --freeze --image-size 24")).succeeds();
    let [old, new] = ["model", "trained"]
        .map(|folder| Weights::read(sandbox.path(folder).join("model.safetensors")).unwrap());
    let values = |tensor: &Tensor| tensor.to_bytes().unwrap();
    let changed = new.iter().filter(|(name, own)| values(own) != values(old.get(name).unwrap()));
    assert_eq!(Vec::from_iter(changed.map(|own| own.0)), ["fc.bias", "fc.weight"]);
    let config: Value =
        serde_json::from_slice(&fs::read(sandbox.path("trained/config.json")).unwrap()).unwrap();
    assert_eq!(config["pretrained_cfg"]["input_size"], json!([3, 24, 24]));

    sandbox.oxidnn(&format!("{command} --resume")).succeeds();
    let refusal = |options: &str| sandbox.oxidnn(options).exits_with(1).1;
    assert_says(&refusal(&format!("{command} --resume --image-size 32")), &["--image-size 24"]);
    assert_says(&refusal("train --data photos --out b --model small --freeze"), &["pretrained"]);
    assert_says(
        &refusal("train --data photos --out b --model small --image-size 0"),
        &["from 1 to"],
    );
}

#[test]
fn the_default_rate_follows_the_size_of_the_convolutions_weights() {
    let sandbox = with_photos();
    let set_size = |size: f32| {
        let mut weights = Saved::timm().network.parameters().save().unwrap();
        for (name, tensor) in weights.clone().iter().filter(|(_, each)| each.dims().len() == 4) {
            let values = tensor.to_vec::<f32>().unwrap();
            let values = Vec::from_iter(values.into_iter().map(|value| size.copysign(value)));
            weights.insert(name, Tensor::from_slice(tensor.dims(), &values).unwrap());
        }
        weights.write(sandbox.path("model/model.safetensors")).unwrap();
    };
    let train = |options: &str| sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1 {options}"));
    for (size, rate) in [(0.3, 0.002), (0.02, 0.00013)] {
        set_size(size);
        assert_eq!(report(&mut train(&format!("--out {size}")))["learning_rate"], rate);
        train(&format!("--learning-rate {rate} --out {size}-given")).succeeds();
        assert_same_files(&sandbox, &size.to_string(), &format!("{size}-given"));
    }
    // The model has changed since this run began.
    assert_eq!(report(&mut train("--out 0.3 --resume"))["learning_rate"], 0.002);
    for size in [0.0, f32::NAN] {
        set_size(size);
        train("").fails_saying(&["cannot fine-tune model", "all zero, or not all finite"]);
    }
}

#[test]
fn a_wrong_model_is_refused_before_the_data_are_read() {
    let sandbox = Sandbox::new();
    sandbox.write("damaged/config.json", "{");
    let train = |model| sandbox.oxidnn(&format!("train --data absent --model {model}"));
    train("resnet5").fails_saying(&["--model resnet5", "resnet50"]);
    train("damaged").fails_saying(&["cannot load damaged"]);
}

#[test]
fn the_seed_decides_every_bit_at_any_number_of_threads() {
    for (sandbox, train) in [(with_idx(), ON_IDX), (with_photos(), ON_PHOTOS)] {
        for threads in ["1", "2", "4"] {
            let mut command = sandbox.oxidnn(&format!("{train} --epochs 2 --out {threads}"));
            command.env("OXIDNN_NUM_THREADS", threads).succeeds();
            assert_same_files(&sandbox, threads, "1");
        }
        sandbox.oxidnn(&format!("{train} --epochs 2 --out other --seed 1")).succeeds();
        let weights = |out| fs::read(sandbox.path(out).join("model.safetensors")).unwrap();
        assert!(weights("other") != weights("1"));
    }
}

#[test]
fn a_diverged_loss_is_an_error_and_leaves_no_model() {
    let sandbox = with_idx();
    sandbox
        .oxidnn(&format!("{ON_IDX} --learning-rate 1e30"))
        .fails_saying(&["epoch 1/", "diverged"]);
    assert!(!sandbox.path("trained/model.safetensors").exists());
    for option in ["--learning-rate=nan", "--epochs=0", "--batch=1"] {
        let name = option.split('=').next().unwrap();
        assert_says(
            &sandbox.oxidnn(&format!("train --data idx {option}")).exits_with(2).1,
            &[name],
        );
    }
}

#[test]
fn a_closed_pipe_does_not_cost_the_run() {
    let (sandbox, (reader, writer)) = (with_idx(), std::io::pipe().unwrap());
    drop(reader);
    sandbox.oxidnn(&format!("{ON_IDX} --epochs 2")).stdout(writer).succeeds();
    assert!(sandbox.path("trained/model.safetensors").exists());
}
