//! `bench model`.

use crate::onnx::{FLOAT, INT64, model, node, port, tensor};
use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use serde_json::json;

const BENCH: &str = "bench model model.onnx --seconds 0";

/// A model that picks rows of a matrix product, whose inner size is open.
fn product() -> Sandbox {
    let inputs = [
        port("left", FLOAT, &["batch", "inner"]),
        port("right", FLOAT, &["inner", "4"]),
        port("rows", INT64, &["2"]),
    ];
    let nodes =
        [node("MatMul", &["left", "right"], "whole"), node("Gather", &["whole", "rows"], "part")];
    let sandbox = Sandbox::new();
    sandbox.write("model.onnx", model(&inputs, &nodes, &[port("part", FLOAT, &["2", "4"])]));
    sandbox
}

#[test]
fn inputs_come_from_files_from_shapes_or_from_the_model() {
    let sandbox = product();
    sandbox.write("right.pb", tensor(&[2, 4], &[1.0; 8]));
    for (options, expected) in [
        ("--shape 3x5 5x4", ["left: f32[3, 5]", "right: f32[5, 4]"]),
        ("--shape left=3x1", ["left: f32[3, 1]", "right: f32[1, 4]"]),
        ("--shape 7x2 --input right=right.pb", ["left: f32[7, 2]", "right: f32[2, 4]"]),
    ] {
        let mut bench = sandbox.oxidnn(&format!("{BENCH} --json {options}"));
        let report = bench.env("OXIDNN_NUM_THREADS", "3").prints_json();
        assert_eq!(report["inputs"], json!([expected[0], expected[1], "rows: i64[2]"]));
        assert_eq!((&report["threads"], &report["calls"]), (&json!(3), &json!(5)));
        assert!(report["median_ms"].as_f64().unwrap() >= report["min_ms"].as_f64().unwrap());
        assert_eq!(report.get("layers"), None);
    }
}

#[test]
fn missing_and_bad_shapes_are_explained() {
    let sandbox = product();
    for (options, reason) in [
        ("", "left: f32[?, ?] is open; give it --shape"),
        ("--shape 3,5", "\"3,5\" is not a shape"),
        ("--shape 3x5 5x9", "should be f32[?, 4], but is f32[5, 9]"),
        ("--shape 3x5 6x4", "\"whole\""),
        ("--shape 99999999999x99999999999", "99999999999"),
    ] {
        sandbox.oxidnn(&format!("{BENCH} {options}")).fails_saying(&[reason]);
    }
}

#[test]
fn a_resnet_is_profiled_at_its_own_size() {
    let sandbox = Saved::timm().in_sandbox();
    let command = "bench model model --seconds 0 --profile";
    let table = sandbox.oxidnn(command).succeeds();
    assert_says(
        &table,
        &["implementation", "arithmetic", "GFLOP/s", "f32[1, 3, 16, 16]", "median: "],
    );

    let report =
        sandbox.oxidnn(&format!("{command} --json --calls 2 --shape 2x3x8x8")).prints_json();
    assert_eq!(report["calls"], 2);
    let layers = report["layers"].as_array().unwrap();
    let shares: f64 = layers.iter().map(|layer| layer["share"].as_f64().unwrap()).sum();
    assert!((shares - 1.0).abs() < 1e-9);
    let stem = layers.iter().find(|layer| layer["operator"] == "convolution+relu").unwrap();
    assert_eq!(stem["output"], json!([2, 64, 4, 4]));
    assert!(stem["gflops"].as_f64().unwrap() > 0.0);
}
