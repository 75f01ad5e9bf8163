//! Each generation of the symbol file, and what becomes of its variables.

use crate::params::{dense, file};
use crate::{assert_refused, floats};
use oxidnn::Device;
use oxidnn::Tensor;
use oxidnn::{Model, Port, Result};
use serde_json::{Value, json};

fn variable(name: &str) -> Value {
    json!({ "op": "null", "name": name, "inputs": [] })
}

/// A node that is named after its operator, and reads the first output of each of `inputs`.
fn node(op: &str, attributes: Value, inputs: &[usize]) -> Value {
    let inputs = Vec::from_iter(inputs.iter().map(|&input| [input, 0, 0]));
    json!({ "op": op, "name": op, "attrs": attributes, "inputs": inputs })
}

/// Each array is a vector of one value.
fn load(nodes: &[Value], heads: Value, arrays: &[(&str, f32)]) -> Result<Model> {
    let arrays = Vec::from_iter(arrays.iter().map(|&(name, value)| (name, dense(&[1], &[value]))));
    let symbol = json!({ "nodes": nodes, "heads": heads }).to_string();
    Model::from_mxnet_bytes(symbol.as_bytes(), &file(&arrays), &Device::cpu().unwrap())
}

fn row(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[1, values.len()], values).unwrap()
}

fn described(ports: &[Port]) -> Vec<String> {
    ports.iter().map(Port::to_string).collect()
}

#[test]
fn every_generation_of_batch_norm_is_read() {
    let arrays =
        [("arg:g", 3.0), ("arg:b", 1.0), ("aux:n_moving_mean", 2.0), ("aux:n_moving_var", 3.0)];
    let settings = json!({ "eps": "1", "fix_gamma": "False" });
    let (all, three) = ([[0, 0], [1, 0], [2, 0], [3, 0], [4, 0]], [[0, 0], [1, 0], [2, 0]]);
    for mut norm in [
        json!({ "attrs": settings, "inputs": all.map(|[node, output]| [node, output, 1]) }),
        json!({ "attr": settings, "inputs": all }),
        json!({ "param": settings, "inputs": three, "backward_source_id": -1 }),
        json!({
            "param": { "eps": "9", "fix_gamma": "False" },
            "attr": { "eps": "1", "ctx_group": "stage1", "gamma_lr_mult": "0" },
            "inputs": three,
        }),
    ] {
        (norm["op"], norm["name"]) = (json!("BatchNorm"), json!("n"));
        let mut nodes = ["data", "g", "b", "n_moving_mean", "n_moving_var"].map(variable).to_vec();
        nodes.truncate(norm["inputs"].as_array().unwrap().len());
        nodes.push(norm);
        let model = load(&nodes, json!([[nodes.len() - 1, 0]]), &arrays).unwrap();
        assert_eq!(floats(&model.run(&[&row(&[6.0])]).unwrap()[0]), [7.0]);
        let summary = model.summary().unwrap();
        assert_eq!((summary.format(), summary.parameters()), ("MXNet", 4));
        assert_eq!(Vec::from_iter(summary.operators()), [("BatchNorm", 1)]);
    }
}

#[test]
fn labels_and_what_only_they_need_are_left_out() {
    let nodes = [
        variable("data"),
        variable("label"),
        node("Custom", json!({}), &[1]),
        node("Softmax", json!({}), &[0, 2]),
        node("LogisticRegressionOutput", json!({ "grad_scale": "2" }), &[0, 1]),
    ];
    let model = load(&nodes, json!([[3, 0], [4, 0]]), &[]).unwrap();
    let outputs = model.run(&[&row(&[0.0; 4])]).unwrap();
    assert_eq!(Vec::from_iter(outputs.iter().map(floats)), [[0.25; 4], [0.5; 4]]);
}

#[test]
fn inputs_go_by_name_and_number_and_outputs_have_the_names_of_mxnet() {
    let mut bytes = variable("data0");
    bytes["attrs"] = json!({ "__dtype__": "3", "__shape__": "(8, 8)" });
    let nodes = [
        variable("data1"),
        bytes,
        variable("data1"),
        node("cast", json!({ "dtype": "int32" }), &[1]),
        node("split", json!({ "num_outputs": "2" }), &[3]),
        node("_Plus", json!({}), &[0, 2]),
    ];
    let model = load(&nodes, json!([[4, 1], [5, 0], [1, 0]]), &[]).unwrap();
    assert_eq!(described(model.inputs()), ["data0: u8[...]", "data1: f32[...]"]);
    let outputs = ["split_output1: i32[...]", "_Plus_output: f32[...]", "data0: u8[...]"];
    assert_eq!(described(model.outputs()), outputs);

    let bytes = Tensor::from_slice(&[1, 2], &[5u8, 6]).unwrap();
    let outputs = model.run(&[&bytes, &row(&[2.0])]).unwrap();
    assert_eq!((outputs[0].item::<i32>().unwrap(), floats(&outputs[1])), (6, vec![4.0]));
}

#[test]
fn inconsistent_symbols_are_refused() {
    let relu = |input| node("relu", json!({}), &[input]);
    let mut entry_of_one = relu(0);
    entry_of_one["inputs"] = json!([[0]]);
    for (second, heads, reason) in [
        (relu(1), json!([[1, 0]]), "node \"relu\" reads output 0 of node 1, which does not come"),
        (relu(7), json!([[1, 0]]), "node 7, which does not exist"),
        (relu(0), json!([[2, 0]]), "an output reads output 0 of node 2"),
        (relu(0), json!([[0, 1]]), "is a variable"),
        (relu(0), json!([[1, u32::MAX]]), "output 4294967295 is read, but it has 1"),
        (relu(0), json!([[-1, 0]]), "corrupt"),
        (relu(0), json!([]), "no output"),
        (entry_of_one, json!([[1, 0]]), "named by 1 numbers"),
        (node("relu", json!({ "slope": "2" }), &[0]), json!([[1, 0]]), "in layer \"relu\""),
        (node("relu", json!({}), &[]), json!([[1, 0]]), "it takes 1 inputs"),
    ] {
        let model = load(&[variable("data"), second], heads, &[]);
        assert_refused(model.and_then(|model| model.run(&[&row(&[1.0])])), reason);
    }
    let nested = format!(r#"{{"attrs": {}"#, "[".repeat(1 << 20));
    for text in [r#"{"architectures": []}"#, "", &nested] {
        assert_refused(
            Model::from_mxnet_bytes(text.as_bytes(), &file(&[]), &Device::cpu().unwrap()),
            "not MXNet's",
        );
    }
}

#[test]
fn weights_that_the_file_lacks_do_not_become_inputs() {
    let prelu = node("LeakyReLU", json!({ "act_type": "prelu" }), &[0, 1]);
    let nodes = [variable("data"), variable("slope"), prelu];
    for (stored, reason) in
        [("arg:other", "lack \"slope\", of layer \"LeakyReLU\""), ("0.weight", "save_parameters")]
    {
        assert_refused(load(&nodes, json!([[2, 0]]), &[(stored, 1.0)]), reason);
    }
}
