//! What `train` makes of untidy and of damaged data.

use super::{ON_IDX, ON_PHOTOS, SIDE, assert_same_files, idx, image, report, tiff};
use super::{with_idx, with_photos};
use crate::sandbox::{Outcome, Sandbox, assert_says};
use flate2::{Compression, read::GzEncoder};
use image::{Rgba, RgbaImage};
use std::{fs, io::Read};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn stray_and_broken_files_change_nothing_but_a_warning_each() {
    let sandbox = with_photos();
    sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 2 --out tidy")).succeeds();

    let png = fs::read(sandbox.path("photos/émeu/n° 2.png")).unwrap();
    for name in [".DS_Store", "émeu/Thumbs.db", "émeu/._n° 2.png", "notes/read me.txt"] {
        sandbox.write(&format!("photos/{name}"), "no image");
    }
    sandbox.write("photos/.cache/hidden.png", &png);
    sandbox.write("photos/no class.png", &png);
    sandbox.write("photos/émeu/cut short.png", &png[..png.len() / 2]);
    sandbox.write("photos/all broken/empty.jpg", "");
    let (_, warnings) = sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 2")).exits_with(0);
    let named = ["cut short.png", "empty.jpg", "no class.png", "all broken has no", "notes has no"];
    assert_says(&warnings, &named);
    assert_eq!(warnings.lines().count(), named.len(), "{warnings}");
    assert_same_files(&sandbox, "trained", "tidy");
}

#[test]
fn a_jpeg_that_is_cut_short_is_broken_but_one_with_a_tail_is_not() {
    let sandbox = with_photos();
    let jpeg = fs::read(sandbox.path("photos/émeu/n° 5.JPG")).unwrap();
    // The segment ends as a thumbnail does.
    let jpeg = [&jpeg[..2], b"\xff\xef\x00\x04\xff\xd9", &jpeg[2..]].concat();
    sandbox.write("photos/émeu/cut.jpg", &jpeg[..jpeg.len() - 8]);
    sandbox.write("photos/émeu/with a video.jpg", [&jpeg[..], b"\xff\xe0 more"].concat());
    let (printed, warnings) = sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1")).exits_with(0);
    assert_says(&warnings, &["cut.jpg: it is cut short"]);
    assert_says(&printed, &["16 to train on, 3 held out"]);
}

#[test]
fn black_and_white_shapes_on_transparency_are_learnt_and_classified() {
    for ink in [0, 255] {
        // Every pixel has the same colour, so only its alpha shows the band.
        let shape = |number| {
            let band = image(number);
            RgbaImage::from_fn(SIDE, SIDE, |x, y| Rgba([ink, ink, ink, band[(x, y)][0]]))
        };
        let sandbox = Sandbox::new();
        for number in 0..18 {
            let folder = sandbox.path(&format!("shapes/{}", number % 3));
            fs::create_dir_all(&folder).unwrap();
            shape(number).save(folder.join(format!("{number}.png"))).unwrap();
        }
        let mut train = sandbox.oxidnn("train --data shapes --model small --batch 4 --epochs 10");
        assert_eq!(report(&mut train)["accuracy"], 1.0);
        for number in 30..33 {
            shape(number).save(sandbox.path("new.png")).unwrap();
            let results = sandbox.oxidnn("classify new.png --model trained --json").prints_json();
            assert_eq!(results[0]["predictions"][0]["label"], (number % 3).to_string());
        }
    }
}

#[test]
fn tiff_files_train_to_the_same_weights_as_png_files() {
    let sandbox = with_photos();
    sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1 --out png")).succeeds();
    for number in [2, 8, 14] {
        fs::remove_file(sandbox.path(&format!("photos/émeu/n° {number}.png"))).unwrap();
        sandbox.write(&format!("photos/émeu/n° {number}.tif"), tiff(number));
    }
    assert_eq!(sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1")).exits_with(0).1, "");
    let weights = |out| fs::read(sandbox.path(out).join("model.safetensors")).unwrap();
    assert!(weights("trained") == weights("png"));
}

#[cfg(unix)]
#[test]
fn links_to_folders_are_followed_once_and_never_in_a_circle() {
    let sandbox = with_photos();
    sandbox.write("more/0.png", fs::read(sandbox.path("photos/émeu/n° 2.png")).unwrap());
    for (link, target) in [
        ("photos/émeu/2024", "more"),
        ("photos/émeu/latest", "more"),
        ("photos/émeu/fox", "photos/red fox"),
        ("photos/émeu/up", "photos"),
        ("more/again", "more"),
    ] {
        std::os::unix::fs::symlink(sandbox.path(target), sandbox.path(link)).unwrap();
    }
    let printed = sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1")).succeeds();
    assert_says(&printed, &["16 to train on, 3 held out"]);
}

#[test]
fn images_are_found_in_subfolders_and_without_an_extension() {
    let sandbox = with_photos();
    let png = fs::read(sandbox.path("photos/émeu/n° 2.png")).unwrap();
    sandbox.write("photos/émeu/2024/May/download", &png);
    sandbox.write("photos/rare/only.png", &png);
    let printed = sandbox.oxidnn(&format!("{ON_PHOTOS} --epochs 1")).succeeds();
    assert_says(&printed, &["17 to train on, 3 held out", "classes: 4"]);
}

#[test]
fn too_little_data_is_explained() {
    let sandbox = Sandbox::new();
    let train = || sandbox.oxidnn("train --data photos --model small");
    train().fails_saying(&["cannot list photos"]);
    for (class, reason) in [("cat", "two classes or more"), ("dog", "2 images are too few")] {
        fs::create_dir_all(sandbox.path("photos").join(class)).unwrap();
        image(0).save(sandbox.path("photos").join(class).join("0.png")).unwrap();
        train().fails_saying(&[reason]);
    }
}

#[test]
fn idx_files_may_be_gzipped_and_spelt_either_way() {
    let sandbox = with_idx();
    sandbox.oxidnn(&format!("{ON_IDX} --epochs 1 --out plain")).succeeds();
    for (old, new, is_packed) in [
        ("train-images-idx3-ubyte", "train-images-idx3-ubyte.gz", true),
        ("train-labels-idx1-ubyte", "train-labels.idx1-ubyte", false),
        ("t10k-images-idx3-ubyte", "t10k-images.idx3-ubyte.gz", true),
        ("t10k-labels-idx1-ubyte", "t10k-labels-idx1-ubyte.gz", false),
    ] {
        let bytes = fs::read(sandbox.path("idx").join(old)).unwrap();
        fs::remove_file(sandbox.path("idx").join(old)).unwrap();
        sandbox.write(&format!("idx/{new}"), if is_packed { gzip(&bytes) } else { bytes });
    }
    sandbox.oxidnn(&format!("{ON_IDX} --epochs 1")).succeeds();
    assert_same_files(&sandbox, "trained", "plain");
}

#[test]
fn idx_files_are_checked_against_their_headers_and_each_other() {
    let sandbox = with_idx();
    let name = "t10k-images-idx3-ubyte";
    let packed = gzip(&idx(&[12, 8, 8], [7; 768]));
    for (contents, reasons) in [
        (vec![0, 0, 8, 3, 0], [name, "header is cut short"]),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), [name, "git lfs pull"]),
        (idx(&[12], [0; 12]), [name, "in 3 axes"]),
        (idx(&[12, 8, 8], [0; 767]), [name, "fewer values"]),
        (idx(&[12, 8, 8], [0; 769]), [name, "more values"]),
        (idx(&[u32::MAX; 3], [0]), [name, "fewer values"]),
        (idx(&[12, 0, 8], []), [name, "empty"]),
        (packed[..packed.len() - 3].to_vec(), [name, "cannot read"]),
        (idx(&[11, 8, 8], [0; 704]), ["11 images", "12 labels"]),
        (idx(&[12, 4, 4], [0; 192]), ["[8, 8]", "[4, 4]"]),
    ] {
        sandbox.write(&format!("idx/{name}"), contents);
        sandbox.oxidnn(ON_IDX).fails_saying(&reasons);
    }
    fs::remove_file(sandbox.path("idx").join(name)).unwrap();
    sandbox.oxidnn(ON_IDX).fails_saying(&[name, "is missing"]);
    assert!(!sandbox.path("trained").exists());
}
