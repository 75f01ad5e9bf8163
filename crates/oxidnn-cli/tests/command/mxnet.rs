//! How the commands find the two files of an MXNet checkpoint.

use crate::run::npy;
use crate::sandbox::{Outcome, Sandbox, with_byte_order_marks};
use serde_json::json;
use std::fs;

/// A `.params` file with a 1x1 convolution's one weight.
fn params(weight: f32) -> Vec<u8> {
    let [list, names] = [&[0x112u64, 0, 1][..], &[1, 10]]
        .map(|numbers| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes())));
    // The oldest record: the rank and the extents, the device, the type and the values.
    let array = [4, 1, 1, 1, 1, 1, 0, 0, weight.to_bits()].map(u32::to_le_bytes).concat();
    [list, array, names, b"arg:weight".into()].concat()
}

/// A convolution and a ReLU, as `NAME-symbol.json` and `NAME-0002.params`, where the weight is 2.
pub(crate) fn checkpoint(name: &str) -> Sandbox {
    let attributes = json!({ "kernel": "(1, 1)", "num_filter": "1", "no_bias": "True" });
    let nodes = json!([
        { "op": "null", "name": "data", "inputs": [] },
        { "op": "null", "name": "weight", "inputs": [] },
        { "op": "Convolution", "name": "conv", "attrs": attributes, "inputs": [[0, 0], [1, 0]] },
        { "op": "relu", "name": "last", "inputs": [[2, 0]] },
    ]);
    let sandbox = Sandbox::new();
    let symbol = json!({ "nodes": nodes, "heads": [[3, 0]] });
    sandbox.write(&format!("{name}-symbol.json"), symbol.to_string());
    sandbox.write(&format!("{name}-0002.params"), params(2.0));
    sandbox
}

#[test]
fn run_takes_the_latest_epoch_unless_it_is_given_another() {
    let sandbox = checkpoint("mes modèles/net-5");
    for (name, weight) in [("net-5-9999", 9.0), ("net-5-10000", 10.0), ("net-5-1-20000", 20.0)] {
        sandbox.write(&format!("mes modèles/{name}.params"), params(weight));
    }
    sandbox.write("best", params(7.0));
    sandbox.write("one.npy", npy("<f4", 'C', "(1, 1, 1, 1)", 1f32.to_le_bytes()));
    for (arguments, weight) in [
        (&["mes modèles/net-5-symbol.json"][..], 10f32),
        (&["mes modèles/net-5-0002.params"], 2.0),
        (&["mes modèles/net-5-symbol.json", "--params", "best"], 7.0),
    ] {
        let printed =
            sandbox.oxidnn("run --input one.npy --output-dir .").args(arguments).succeeds();
        assert!(printed.starts_with("last_output: f32[1, 1, 1, 1]"), "{printed}");
        assert!(fs::read(sandbox.path("output_0.npy")).unwrap().ends_with(&weight.to_ne_bytes()));
    }
}

#[test]
fn bench_model_needs_a_shape() {
    let sandbox = checkpoint("net");
    let command = "bench model net-symbol.json --params net-0002.params --seconds 0";
    sandbox.oxidnn(command).fails_saying(&["data: f32[...] is open; give it --shape"]);
    let report = sandbox.oxidnn(&format!("{command} --shape 2x1x3x3 --json")).prints_json();
    assert_eq!(report["inputs"], json!(["data: f32[2, 1, 3, 3]"]));
}

#[test]
fn a_missing_half_is_named() {
    let sandbox = checkpoint("net");
    fs::rename(sandbox.path("net-0002.params"), sandbox.path("other-0002.params")).unwrap();
    sandbox.write("weights.params", params(1.0));
    for (arguments, reason) in [
        ("net-symbol.json", "net-0000.params: there is none, of any epoch"),
        ("net-symbol.json --params absent", "cannot read absent"),
        ("other-0002.params", "cannot read other-symbol.json"),
        ("weights.params", "start from the NAME-symbol.json"),
        ("not/hub-symbol.json", "cannot read not/hub-symbol.json"),
    ] {
        sandbox.oxidnn(&format!("inspect {arguments}")).fails_saying(&[reason]);
    }
}

#[test]
fn a_symbol_may_have_a_byte_order_mark() {
    let (sandbox, inspect) = (checkpoint("net"), "inspect net-symbol.json --shape 1x1x2x2");
    let expected = sandbox.oxidnn(inspect).succeeds();
    for bytes in
        with_byte_order_marks(&fs::read_to_string(sandbox.path("net-symbol.json")).unwrap())
    {
        sandbox.write("net-symbol.json", bytes);
        assert_eq!(sandbox.oxidnn(inspect).succeeds(), expected);
    }
}
