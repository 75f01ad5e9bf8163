//! `run`.

use crate::onnx::{FLOAT, model, node, port, tensor};
use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use npyz::NpyFile;
use std::fs;

const RUN: &str = "run model.onnx --output-dir new/out";

/// A `.npy` file of version 1.0.
pub(crate) fn npy(element: &str, order: char, shape: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    let fortran = if order == 'F' { "True" } else { "False" };
    let header = format!("{{'descr': '{element}', 'fortran_order': {fortran}, 'shape': {shape}}}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data.as_ref()].concat()
}

fn output(sandbox: &Sandbox, number: usize) -> NpyFile<fs::File> {
    let path = sandbox.path(&format!("new/out/output_{number}.npy"));
    NpyFile::new(fs::File::open(path).unwrap()).unwrap()
}

fn floats(file: NpyFile<fs::File>) -> (Vec<u64>, Vec<f32>) {
    (file.shape().to_vec(), file.into_vec().unwrap())
}

/// A model that gives `relu(left - right)` and then `left - right`, with a file for each input.
fn subtraction() -> Sandbox {
    let sandbox = Sandbox::new();
    let matrix = |name| port(name, FLOAT, &["rows", "3"]);
    let inputs = [matrix("left"), port("right", FLOAT, &["3"])];
    let nodes = [node("Sub", &["left", "right"], "gap"), node("Relu", &["gap"], "excess")];
    sandbox.write("model.onnx", model(&inputs, &nodes, &[matrix("excess"), matrix("gap")]));
    let left = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).concat();
    sandbox.write("left.npy", npy("<f4", 'C', "(2, 3)", left));
    sandbox.write("seed=1/right.pb", tensor(&[3], &[2.0, 4.0, 8.0]));
    sandbox
}

const GAP: [f32; 6] = [-1.0, -2.0, -5.0, 2.0, 1.0, -2.0];

#[test]
fn writes_the_outputs_in_order_however_the_inputs_are_named() {
    for inputs in [
        "left.npy seed=1/right.pb",
        "left.npy --input seed=1/right.pb",
        "right=seed=1/right.pb left=left.npy",
        "seed=1/right.pb left=left.npy",
    ] {
        let sandbox = subtraction();
        let printed = sandbox.oxidnn(&format!("{RUN} --input {inputs}")).succeeds();
        assert_says(&printed, &["excess: f32[2, 3]", "gap: f32[2, 3]", "output_1.npy"]);
        assert_eq!(floats(output(&sandbox, 0)), (vec![2, 3], vec![0.0, 0.0, 0.0, 2.0, 1.0, 0.0]));
        assert_eq!(floats(output(&sandbox, 1)), (vec![2, 3], GAP.to_vec()));
    }
}

#[test]
fn a_gpu_that_cannot_be_used_is_an_error_that_names_the_driver() {
    let sandbox = subtraction();
    // No machine has so many.
    let refused = |device| {
        sandbox.oxidnn(&format!("{RUN} --input left.npy seed=1/right.pb --device {device}"))
    };
    refused("cuda:1000").fails_saying(&["--device cuda", "NVIDIA's driver"]);
    assert_says(&refused("gpu").exits_with(2).1, &["cpu, cuda or cuda:N"]);
    assert!(!sandbox.path("new").exists());
}

#[test]
fn reads_fortran_order_big_endian_and_float64() {
    let (rows, columns) = ([1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1f32, 4.0, 2.0, 5.0, 3.0, 6.0]);
    for (element, order, data) in [
        ("<f4", 'F', columns.map(f32::to_le_bytes).concat()),
        (">f4", 'C', rows.map(f32::to_be_bytes).concat()),
        ("<f8", 'C', rows.map(f64::from).map(f64::to_le_bytes).concat()),
        (">f8", 'F', columns.map(f64::from).map(f64::to_be_bytes).concat()),
    ] {
        let sandbox = subtraction();
        sandbox.write("left.npy", npy(element, order, "(2, 3)", data));
        sandbox.oxidnn(&format!("{RUN} --input left.npy seed=1/right.pb")).succeeds();
        assert_eq!(floats(output(&sandbox, 1)).1, GAP, "{element} {order}");
    }
}

#[test]
fn reads_the_headers_of_python_2_of_later_versions_and_of_other_writers() {
    let values = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_ne_bytes).concat();
    for (version, header) in [
        (1, "{'descr': '=f4', 'fortran_order': False, 'shape': (2L, 3L), }"),
        (2, "{'descr': '=f4', 'fortran_order': False, 'shape': (2, 3), }  \n"),
        (3, r#"{"shape":(2,3,),"descr":"f4","fortran_order":False}"#),
    ] {
        let len = &header.len().to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let sandbox = subtraction();
        let file = [b"\x93NUMPY", &[version, 0][..], len, header.as_bytes(), &values].concat();
        sandbox.write("left.npy", file);
        sandbox.oxidnn(&format!("{RUN} --input left.npy seed=1/right.pb")).succeeds();
        assert_eq!(floats(output(&sandbox, 1)).1, GAP, "{header}");
    }
}

#[test]
fn paths_may_have_spaces_and_accents() {
    let (sandbox, model, left) = (subtraction(), "mon modèle.ONNX", "entrée n° 1.npy");
    fs::rename(sandbox.path("model.onnx"), sandbox.path(model)).unwrap();
    fs::rename(sandbox.path("left.npy"), sandbox.path(left)).unwrap();
    let mut run = sandbox.oxidnn("run");
    run.args([model, "--output-dir", "les résultats", "--input", "seed=1/right.pb"]);
    run.arg(format!("left={}", sandbox.path(left).display())).succeeds();
    let file = fs::File::open(sandbox.path("les résultats/output_1.npy")).unwrap();
    assert_eq!(floats(NpyFile::new(file).unwrap()).1, GAP);
}

#[test]
fn every_type_passes_through_also_as_a_scalar_or_empty() {
    let sandbox = Sandbox::new();
    for (onnx_type, element, dims, data) in [
        (1, "<f4", &["0"][..], &[][..]),
        (2, "|u1", &["2"], &[200, 1]),
        (3, "|i1", &["2"], &[200, 1]),
        (6, "<i4", &[], &[1, 2, 3, 4]),
        (7, "<i8", &["1"], &[1, 2, 3, 4, 5, 6, 7, 8]),
        (9, "|b1", &["2"], &[0, 1]),
        (10, "<f2", &["1"], &[1, 2]),
        (11, "<f8", &[], &[1, 2, 3, 4, 5, 6, 7, 8]),
    ] {
        let [input, copy] = ["input", "copy"].map(|name| [port(name, onnx_type, dims)]);
        sandbox.write("model.onnx", model(&input, &[node("Identity", &["input"], "copy")], &copy));
        let shape = dims.first().map_or("()".into(), |size| format!("({size},)"));
        sandbox.write("input.npy", npy(element, 'C', &shape, data));
        sandbox.oxidnn(&format!("{RUN} --input input.npy")).succeeds();

        let file = output(&sandbox, 0);
        assert_eq!(file.dtype().descr().replace('|', "<"), format!("'<{}'", &element[1..]));
        assert_eq!(Vec::from_iter(file.shape().iter().map(u64::to_string)), dims);
        let mut written = Vec::new();
        std::io::copy(&mut file.into_inner(), &mut written).unwrap();
        assert_eq!(written, data);
    }
}

#[test]
fn takes_a_resnet_folder() {
    let sandbox = Saved::transformers().in_sandbox();
    sandbox.write("images.pb", tensor(&[2, 3, 4, 5], &[0.5; 120]));
    sandbox.oxidnn("run model --input images.pb --output-dir new/out").succeeds();
    assert_eq!(output(&sandbox, 0).shape(), [2, 3]);
}

#[test]
fn inputs_that_do_not_match_are_explained() {
    let sandbox = subtraction();
    for (inputs, reason) in [
        ("left.npy", "no --input was given for right: f32[3]"),
        ("lift=left.npy", "no input \"lift\"; the model takes left: f32[?, 3] and right"),
        ("left=left.npy left=left.npy", "\"left\" is given twice"),
        ("left.npy left.npy left.npy", "no input is left for left.npy"),
        ("left.npy left.npy", "should be f32[3], but is f32[2, 3]"),
        ("absent.npy", "cannot read absent.npy"),
    ] {
        sandbox.oxidnn(&format!("{RUN} --input {inputs}")).fails_saying(&[reason]);
    }
    let command = "run model.onnx --input left.npy seed=1/right.pb --output-dir left.npy";
    sandbox.oxidnn(command).fails_saying(&["cannot write left.npy"]);
}

#[test]
fn bad_files_are_explained() {
    let sandbox = subtraction();
    for (contents, reason) in [
        (npy("<i4", 'C', "(1, 3)", [0; 12]), "but is i32[1, 3]"),
        (npy("<f4", 'C', "(1, 3)", [0; 11]), "11 bytes"),
        (npy("<c8", 'C', "(1, 3)", [0; 24]), "<c8"),
        (npy("|O", 'C', "(1, 3)", []), "its type"),
        (npy("<f4", 'F', "(4294967296, 4294967296, 3)", []), "4294967296"),
        (b"\x93NUMPY\x01\x00\x76\x00{".to_vec(), "header"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}".to_vec(), "header"),
        (npy("<f4", 'C', &"[".repeat(60), []), "header"),
        (npy("<f4", 'C', "(-1, 3)", []), "header"),
        (npy("<f4", 'C', &format!("({})", "1,".repeat(17)), [0; 4]), "rank 17"),
        (b"PK\x03\x04 and so on".to_vec(), "such as .npz"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        (b"1, 2, 3".to_vec(), "neither a .npy file nor an ONNX tensor"),
    ] {
        sandbox.write("bad", contents);
        sandbox.oxidnn(&format!("{RUN} --input bad seed=1/right.pb")).fails_saying(&[reason]);
    }

    sandbox.oxidnn("run left.npy --output-dir out").fails_saying(&["cannot load left.npy"]);
    sandbox.oxidnn("run not/hub.onnx --output-dir out").fails_saying(&["cannot read not/hub.onnx"]);
    let nodes = [node("Frobnicate", &[], "result")];
    sandbox.write("model.onnx", model(&[], &nodes, &[port("result", FLOAT, &[])]));
    sandbox.oxidnn(RUN).fails_saying(&["not supported", "Frobnicate"]);
}

#[test]
fn what_a_killed_run_left_is_removed_and_a_running_one_is_left_alone() {
    let sandbox = subtraction();
    let partial = |name| format!("new/out/{name}.partial");
    let killed = ["output_0.npy.0123456789abcdef", "output_7.npy.0123456789abcdef"].map(partial);
    let kept =
        ["output_0.npy.fedcba9876543210", "notes.0123456789abcdef", "output_0.npy"].map(partial);
    killed.iter().chain(&kept).for_each(|name| sandbox.write(name, "half a file"));
    let being_written = fs::File::options().write(true).open(sandbox.path(&kept[0])).unwrap();
    being_written.lock().unwrap();

    sandbox.oxidnn(&format!("{RUN} --input left.npy seed=1/right.pb")).succeeds();
    let exists = |name: String| sandbox.path(&name).exists();
    assert_eq!((killed.map(exists), kept.map(exists)), ([false; 2], [true; 3]));
}
