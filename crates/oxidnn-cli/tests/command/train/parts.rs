//! Data sets that come split into folders such as `train` and `val`.

use super::{image, report};
use crate::sandbox::{Outcome, Sandbox, assert_says};
use serde_json::json;
use std::fs;

const TRAIN: &str = "train --data data --model small --batch 4";

/// Adds so many images to a folder in `data`, all with their band in one place.
fn add(sandbox: &Sandbox, folder: &str, band: u32, count: u32) {
    let folder = sandbox.path("data").join(folder);
    fs::create_dir_all(&folder).unwrap();
    for number in 0..count {
        image(3 * number + band).save(folder.join(format!("{number}.png"))).unwrap();
    }
}

/// Each of the folders, which are separated by commas, gets five images.
fn with_folders(folders: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    folders.split(", ").for_each(|folder| add(&sandbox, folder, 0, 5));
    sandbox
}

/// Checks what a run on `folders` prints, and that each of `warnings` is one of its warnings.
#[track_caller]
fn assert_reads(folders: &str, printed: &[&str], warnings: &[&str]) {
    let (output, errors) =
        with_folders(folders).oxidnn(&format!("{TRAIN} --epochs 1")).exits_with(0);
    let [output, errors] = [output, errors].map(|text| text.replace('\\', "/"));
    assert_says(&output, printed);
    assert_says(&errors, warnings);
    assert_eq!(errors.lines().count(), warnings.len(), "{errors}");
}

#[test]
fn held_out_images_are_labelled_by_name_and_never_trained_on() {
    let sandbox = Sandbox::new();
    for (band, class) in (0..).zip(["ant", "bee", "cat"]) {
        add(&sandbox, &format!("train/{class}"), band, 6);
    }
    // By position, these would be the first two classes.
    add(&sandbox, "val/Bee", 1, 2);
    add(&sandbox, "val/cat", 2, 2);
    let train = |options: &str| sandbox.oxidnn(&format!("{TRAIN} --epochs 6 {options}"));
    let first = report(&mut train(""));
    assert_eq!((&first["training_images"], &first["held_out_images"]), (&json!(18), &json!(4)));
    assert_eq!(first["accuracy"], 1.0);

    add(&sandbox, "val/cat", 0, 2);
    assert_eq!(report(&mut train("--out mislabelled"))["accuracy"], 0.5);
    let weights = |out| fs::read(sandbox.path(out).join("model.safetensors")).unwrap();
    assert!(weights("trained") == weights("mislabelled"));
}

#[test]
fn parts_are_known_by_their_usual_names() {
    for (training, held_out) in [
        ("train", "val"),
        ("Training", "Validation"),
        ("training_set", "test_set"),
        ("TrainData", "valid"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ] {
        assert_reads(
            &format!("{training}/a, {training}/b, {held_out}/a, {held_out}/b"),
            &["10 to train on, 10 held out", &format!("data/{held_out} held out"), "2 (a, b)"],
            &[],
        );
    }
}

#[test]
fn validation_is_held_out_or_else_the_test_part_or_else_a_fifth() {
    let fifth = ["8 to train on, 2 held out", "2 (a, b)"];
    for (others, printed, warnings) in [
        (", val/a, val/b, test/a, test/b", &["data/val held out"][..], &[][..]),
        (", val, test/a, test/b", &["data/test held out"], &["skipping data/val"]),
        (", val/a", &["10 to train on, 5 held out"], &["no image of b"]),
        (", val/a, val/b, val/c", &["10 held out", "2 (a, b)"], &["val/c: no such class"]),
        (", val/a, val/b, a, b", &["data/val held out"], &["data/a", "data/b"]),
        (", val/a, val/b, train_more/c, train_more/d", &["2 (a, b)"], &["train_more"]),
        ("", &fifth, &[]),
        (", test", &fifth, &["skipping data/test"]),
        (", test/images, samples", &fifth, &["skipping data/test", "skipping data/samples"]),
        (", unlabeled", &fifth, &["skipping data/unlabeled"]),
    ] {
        assert_reads(&format!("train/a, train/b{others}"), printed, warnings);
    }
}

#[test]
fn a_class_may_have_the_name_of_a_part() {
    for (folders, classes) in [
        ("control, test", "(control, test)"),
        ("car, test, train", "(car, test, train)"),
        ("not valid, valid", "(not valid, valid)"),
        ("car, train/diesel, train/steam", "(car, train)"),
        ("freight train/1, freight train/2, toy train", "(freight train, toy train)"),
        ("bus/1, car/2, test/1, train/1, train/2", "(bus, car, test, train)"),
        ("train/test, train/train, test/test, test/train", "2 (test, train)"),
    ] {
        assert_reads(folders, &[classes], &[]);
    }
    assert_reads("train/a, train/test, test/test", &["5 held out"], &["no image of a"]);
}

#[test]
fn parts_are_never_taken_for_classes() {
    for (folders, reason) in [
        ("train, test", "train should hold a folder of images for each"),
        ("train/a, val/a", "train should hold a folder of images for each"),
        ("val/a, val/b, test/a, test/b", "none is to train on"),
    ] {
        with_folders(folders).oxidnn(TRAIN).fails_saying(&[reason]);
    }
}

#[test]
fn held_out_images_do_not_shorten_the_run() {
    let sandbox = with_folders("train/a, train/b");
    add(&sandbox, "val/a", 0, 60);
    assert_says(&sandbox.oxidnn(TRAIN).succeeds(), &["epoch 15/15"]);
}

#[test]
fn a_run_resumes_only_on_the_same_split() {
    let sandbox = with_folders("train/a, train/b, val/a, val/b");
    let resume = || sandbox.oxidnn(&format!("{TRAIN} --epochs 1 --resume"));
    resume().succeeds();
    add(&sandbox, "test/a", 1, 1);
    assert_says(&resume().succeeds(), &["resuming after epoch 1"]);
    fs::rename(sandbox.path("data/val/a/0.png"), sandbox.path("data/train/a/5.png")).unwrap();
    resume().fails_saying(&["other data"]);
}
