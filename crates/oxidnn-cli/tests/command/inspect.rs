//! `inspect`.

use crate::mxnet::checkpoint;
use crate::onnx::{FLOAT, INT64, model, node, port};
use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use serde_json::{Value, json};

fn operators(report: &Value) -> Vec<&str> {
    let layers = report["layers"].as_array().unwrap().iter();
    layers.map(|layer| layer["operator"].as_str().unwrap()).filter(|&op| op != "reorder").collect()
}

#[test]
fn an_onnx_file_is_shown_at_a_batch_of_one() {
    let (sandbox, matrix) = (Sandbox::new(), |name| [port(name, FLOAT, &["batch", "3"])]);
    let nodes =
        [node("Add", &["x", "x"], "a"), node("Add", &["a", "x"], "b"), node("Relu", &["b"], "y")];
    sandbox.write("model.onnx", model(&matrix("x"), &nodes, &matrix("y")));

    let report = sandbox.oxidnn("inspect model.onnx --json").prints_json();
    assert_eq!(report["inputs"], json!([{ "name": "x", "type": "f32", "shape": [null, 3] }]));
    assert_eq!((&report["format"], &report["parameters"]), (&json!("ONNX"), &json!(0)));
    assert_eq!(report["operators"], json!({ "Add": 2, "Relu": 1 }));
    assert_eq!(operators(&report), ["add", "add+relu"]);
    assert_eq!(report["layers"][1]["output"], json!([1, 3]));

    let text = sandbox.oxidnn("inspect model.onnx --shape 5x3").succeeds();
    assert_says(&text, &["input x: f32[?, 3]", "output y: ", "ONNX operator", "add+relu", "5x3"]);
}

#[test]
fn a_checkpoint_has_layers_only_for_a_shape() {
    let sandbox = checkpoint("net");
    let text = sandbox.oxidnn("inspect net-symbol.json").succeeds();
    assert_says(&text, &["input data: f32[...]", "parameters: 1\n", "Convolution", "Give --shape"]);
    assert_eq!(
        sandbox.oxidnn("inspect net-symbol.json --json").prints_json()["layers"],
        json!(null)
    );

    let report = sandbox.oxidnn("inspect net-symbol.json --json --shape 1x1x4x4").prints_json();
    assert_eq!(report["outputs"], json!([{ "name": "last_output", "type": "f32", "shape": null }]));
    assert_eq!(operators(&report), ["convolution+relu"]);

    let (text, error) = sandbox.oxidnn("inspect net-symbol.json --shape 1x2x4x4").exits_with(1);
    assert_says(&(text + &error), &["parameters: 1\n", "in layer \"conv\""]);
}

#[test]
fn a_model_is_described_even_if_its_run_fails() {
    let (sandbox, vector) = (Sandbox::new(), |name| [port(name, INT64, &["3"])]);
    // Made-up integers are zeros.
    sandbox
        .write("model.onnx", model(&vector("x"), &[node("Div", &["x", "x"], "y")], &vector("y")));

    let text = sandbox.oxidnn("inspect model.onnx").succeeds();
    assert_says(&text, &["input x: i64[3]", "made-up inputs failed", "divided by 0"]);
    let report = sandbox.oxidnn("inspect model.onnx --json").prints_json();
    assert_eq!((&report["operators"], &report["layers"]), (&json!({ "Div": 1 }), &json!(null)));
    assert_says(report["error"].as_str().unwrap(), &["divided by 0"]);

    let (text, error) = sandbox.oxidnn("inspect model.onnx --json --shape 3").exits_with(1);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), report);
    assert_says(&error, &["divided by 0"]);
}

#[test]
fn a_refused_model_is_still_described() {
    let (sandbox, vector) = (Sandbox::new(), |name| [port(name, FLOAT, &["3"])]);
    let nodes = [node("Relu", &["x"], "a"), node("Unheard", &["a"], "y")];
    sandbox.write("model.onnx", model(&vector("x"), &nodes, &vector("y")));

    let (text, error) = sandbox.oxidnn("inspect model.onnx").exits_with(1);
    assert_says(&text, &["input x: f32[3]", "output y: f32[3]", "Relu", "Unheard"]);
    assert_says(&error, &["not supported: Unheard"]);
    let (text, _) = sandbox.oxidnn("inspect model.onnx --json").exits_with(1);
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["operators"], json!({ "Relu": 1, "Unheard": 1 }));

    sandbox.write("model.ort", b"\x14\0\0\0ORTM\0\0\0\0\0\0\0\0");
    assert_says(&sandbox.oxidnn("inspect model.ort").exits_with(1).1, &["ONNX Runtime", ".ort"]);
}

#[test]
fn a_resnet_folder_is_shown_at_its_own_size() {
    let report = Saved::timm().in_sandbox().oxidnn("inspect model --json").prints_json();
    assert_eq!((&report["format"], operators(&report)[0]), (&json!(null), "convolution+relu"));
}

#[test]
fn one_error_lists_the_unsupported_operators_even_without_weights() {
    let sandbox = Sandbox::new();
    let nodes = ["RNN", "Custom", "RNN"].map(|op| json!({ "op": op, "name": op, "inputs": [] }));
    let symbol = json!({ "nodes": nodes, "heads": [[0, 0], [1, 0], [2, 0]] });
    sandbox.write("net-symbol.json", symbol.to_string());
    sandbox.oxidnn("inspect net-symbol.json").fails_saying(&["not supported: Custom, RNN\n"]);
}
