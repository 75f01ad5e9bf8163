//! What `classify` makes of a model's configuration, and of the files that hold it.

use crate::resnets::{Saved, random};
use crate::sandbox::{Outcome, Sandbox, assert_says, with_byte_order_marks};
use oxidnn::Tensor;
use oxidnn::models::ResNetPooling;
use oxidnn::nn::{Layer, Weights};
use serde_json::{Value, json};
use std::fs;

const CLASSIFY: &str = "classify --model model --json --top 9999";

/// One field of each prediction, in the order of the classes.
fn by_class(sandbox: &Sandbox, field: &str) -> Vec<Value> {
    let results = sandbox.oxidnn(CLASSIFY).prints_json();
    let mut predictions = results[0]["predictions"].as_array().unwrap().clone();
    predictions.sort_by_key(|prediction| prediction["class"].as_u64());
    predictions.iter().map(|prediction| prediction[field].clone()).collect()
}

fn figures(saved: &Saved, field: &str) -> Vec<f64> {
    by_class(&saved.in_sandbox(), field).iter().map(|value| value.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64]) {
    let is_close = |(got, expected): (&f64, &f64)| (got - expected).abs() < 1e-4;
    assert!(got.len() == expected.len() && got.iter().zip(expected).all(is_close), "{got:?}");
}

/// Sets keys of `config.json`, and keys of objects within it.
fn with(mut saved: Saved, changes: Value) -> Saved {
    for (key, value) in changes.as_object().unwrap() {
        match (saved.config[key].as_object_mut(), value.as_object()) {
            (Some(inner), Some(changes)) if key != "id2label" => inner.extend(changes.clone()),
            _ => saved.config[key] = value.clone(),
        }
    }
    saved
}

/// The model with another last layer, of these weights and biases.
fn with_head(mut saved: Saved, weight: &[f32], bias: &[f32]) -> Saved {
    let mut shape = saved.network.config().clone();
    shape.classes = bias.len();
    saved.network = random(&shape);
    let mut weights = saved.network.parameters().save().unwrap();
    let dims = weights.get("fc.weight").unwrap().dims().to_vec();
    let weight = Vec::from_iter(weight.iter().copied().cycle().take(dims[0] * dims[1]));
    weights.insert("fc.weight", Tensor::from_slice(&dims, &weight).unwrap());
    weights.insert("fc.bias", Tensor::from_slice(&[bias.len()], bias).unwrap());
    saved.network.parameters().load(&weights).unwrap();
    saved
}

fn timm_of_three() -> Saved {
    with(with_head(Saved::timm(), &[0.0], &[0.0, 1.0, -2.0]), json!({ "num_classes": 3 }))
}

#[track_caller]
fn refuses(saved: Saved, reasons: &[&str]) {
    saved.in_sandbox().oxidnn(CLASSIFY).fails_saying(reasons);
}

#[test]
fn the_problem_type_decides_how_outputs_are_scored() {
    let transformers_of_three = || with_head(Saved::transformers(), &[0.0], &[0.0, 1.0, -2.0]);
    for model in [transformers_of_three, timm_of_three] {
        let of_type = |kind| with(model(), json!({ "problem_type": kind }));
        let softmax = figures(&of_type("single_label_classification"), "probability");
        assert_close(&softmax, &[0.25950, 0.70538, 0.03512]);
        let sigmoid = figures(&of_type("multi_label_classification"), "probability");
        assert_close(&sigmoid, &[0.5, 0.73106, 0.11920]);
        assert_close(&figures(&of_type("regression"), "value"), &[0.0, 1.0, -2.0]);
        let text = of_type("regression").in_sandbox().oxidnn("classify --model model").succeeds();
        assert_says(&text, &[" -2.0000  "]);
        refuses(of_type("ranking"), &["problem_type", "ranking"]);
    }
}

#[test]
fn a_single_logit_gets_a_sigmoid() {
    for (saved, changes) in [
        (Saved::transformers(), json!({ "id2label": { "0": "cat" } })),
        (Saved::timm(), json!({ "num_classes": 1 })),
    ] {
        let saved = with(with_head(saved, &[0.0], &[-2.0]), changes);
        assert_close(&figures(&saved, "probability"), &[0.11920]);
        let single = json!({ "problem_type": "single_label_classification" });
        refuses(with(saved, single), &["problem_type"]);
    }
}

#[test]
fn names_are_found_wherever_timm_keeps_them() {
    let (names, others) = (["ant", "bee", "cicada"], ["x", "y", "z"]);
    let words = json!({ "x": "ant", "y": "bee", "z": "cicada" });
    for changes in [
        json!({ "label_names": names, "pretrained_cfg": { "label_names": others } }),
        json!({ "pretrained_cfg": { "label_names": names } }),
        json!({ "label_names": [], "pretrained_cfg": { "labels": names } }),
        json!({ "labels": names }),
        json!({ "labels": names, "label_names": others, "pretrained_cfg": null }),
        json!({ "label_names": names, "pretrained_cfg": null }),
        json!({ "id2label": { "0": "ant", "1": "bee", "2": "cicada" }, "num_classes": null }),
        json!({ "pretrained_cfg": { "label_names": others, "label_descriptions": words } }),
        json!({ "label_descriptions": words, "pretrained_cfg": { "label_names": others } }),
    ] {
        let sandbox = with(timm_of_three(), changes.clone()).in_sandbox();
        assert_eq!(by_class(&sandbox, "label"), names, "{changes}");
    }
}

#[test]
fn names_for_other_classes_are_refused() {
    for (changes, reason) in [
        (json!({ "label_names": ["background", "a", "b", "c"] }), "label_names has 4 names for 3"),
        (json!({ "pretrained_cfg": { "label_names": ["a"] } }), "cfg.label_names has 1 names"),
        (json!({ "label_names": { "1": "a", "2": "b", "3": "c" } }), "label_names names class 3"),
    ] {
        refuses(with(timm_of_three(), changes), &[reason]);
    }
    for (changes, reason) in [
        (json!({ "id2label": { "1": "a", "2": "b", "3": "c" } }), "id2label names class 3"),
        (json!({ "num_labels": 4 }), "num_labels is 4"),
    ] {
        refuses(with(Saved::transformers(), changes), &[reason]);
    }
}

#[test]
fn global_pool_chooses_the_pooling() {
    let output = |name: &str, pooling, weight: &[f32]| {
        let mut saved = Saved::timm();
        let mut shape = saved.network.config().clone();
        shape.pooling = pooling;
        // The last layer draws its weights first, so equal bodies need equal numbers drawn.
        let body = with_head(Saved::timm(), &[0.0], &[0.0]).network.parameters().save().unwrap();
        saved.network = random(&shape);
        let saved = with_head(saved, weight, &[0.0]);
        let mut weights = saved.network.parameters().save().unwrap();
        for (name, tensor) in body.iter().filter(|(name, _)| !name.starts_with("fc.")) {
            weights.insert(name, tensor.clone());
        }
        saved.network.parameters().load(&weights).unwrap();
        let changes = json!({
            "num_classes": 1, "problem_type": "regression", "global_pool": "avg",
            "model_args": { "global_pool": name }, "pretrained_cfg": { "input_size": [3, 96, 96] },
        });
        figures(&with(saved, changes), "value")[0]
    };
    let average = output("fast", ResNetPooling::Average, &[0.1]);
    let max = output("max", ResNetPooling::Max, &[0.1]);
    assert!(max > average + 0.01, "{max} {average}");
    let mean = output("avgmax", ResNetPooling::MeanOfBoth, &[0.1]);
    let weight = [[0.1; 8], [-0.1; 8]].concat();
    let joined = output("fast_catavgmax", ResNetPooling::BothJoined, &weight);
    assert_close(&[mean, joined], &[(average + max) / 2.0, average - max]);
}

#[test]
fn a_key_that_is_not_obeyed_is_refused_by_name() {
    for (changes, reason) in [
        (json!({ "global_pool": "max" }), "model_args has no global_pool"),
        (json!({ "model_args": { "global_pool": "" } }), "global_pool \"\""),
        (json!({ "model_args": { "in_chans": 1 } }), "in_chans is 1"),
        (json!({ "model_args": { "num_classes": 5 } }), "5 in model_args"),
        (json!({ "model_args": { "output_stride": 8 } }), "output_stride"),
        (json!({ "pretrained_cfg": { "label_offset": 1 } }), "label_offset 1"),
        (json!({ "pretrained_cfg": { "crop_mode": "border" } }), "pretrained_cfg.crop_mode"),
        (json!({ "num_classes": 0 }), "no classifier"),
    ] {
        refuses(with(Saved::timm(), changes), &[reason]);
    }
    for (key, value) in [
        ("model_type", json!("regnet")),
        ("auto_map", json!({ "AutoModelForImageClassification": "own.Net" })),
        ("quantization_config", json!({ "bits": 8 })),
        ("transformers_weights", json!("weights.bin")),
    ] {
        refuses(with(Saved::transformers(), json!({ key: value })), &[key]);
    }

    let harmless = json!({
        "model_args": { "output_stride": 32, "aa_layer": null, "in_chans": 3, "num_classes": 3 },
        "pretrained_cfg": { "label_offset": 0, "crop_mode": null, "interpolation": null },
    });
    with(timm_of_three(), harmless).in_sandbox().oxidnn(CLASSIFY).succeeds();
}

#[test]
fn a_wrong_type_is_named_by_its_key_and_line() {
    const WRONG: &str = "wrong type";
    let (config, processor) = ("config.json", "preprocessor_config.json");
    for (saved, file, pointer, key) in [
        (Saved::timm(), config, "/architecture", "architecture"),
        (Saved::timm(), config, "/num_classes", "num_classes"),
        (Saved::timm(), config, "/model_args/layers/2", "model_args.layers[2]"),
        (Saved::timm(), config, "/pretrained_cfg/std", "pretrained_cfg.std"),
        (Saved::timm(), config, "/pretrained_cfg/mean/1", "pretrained_cfg.mean[1]"),
        (Saved::transformers(), config, "/depths", "depths"),
        (Saved::transformers(), config, "/id2label/1", "id2label.1"),
        (Saved::transformers(), processor, "/size/shortest_edge", "size.shortest_edge"),
    ] {
        let mut json =
            if file == config { &saved.config } else { saved.processor.as_ref().unwrap() }.clone();
        let value = json.pointer_mut(pointer).unwrap();
        *value = if value.is_string() { json!(987654) } else { json!(WRONG) };
        let text = format!("{json:#}");
        let line = text.lines().position(|line| line.contains(WRONG) || line.contains("987654"));
        let sandbox = saved.in_sandbox();
        sandbox.write(&format!("model/{file}"), &text);
        let (place, line) = (format!("{file}: {key}: "), format!("at line {} ", line.unwrap() + 1));
        sandbox.oxidnn(CLASSIFY).fails_saying(&[&place, &line]);
    }
}

#[test]
fn one_mean_or_deviation_serves_all_channels() {
    let with_processor = |mean: Value, deviation: Value| {
        let mut saved = Saved::transformers();
        let processor = saved.processor.as_mut().unwrap();
        (processor["image_mean"], processor["image_std"]) = (mean, deviation);
        saved
    };
    let expected =
        figures(&with_processor(json!([0.2, 0.2, 0.2]), json!([2, 2, 2])), "probability");
    assert_eq!(figures(&with_processor(json!(0.2), json!(2)), "probability"), expected);
    assert_eq!(figures(&with_processor(json!([0.2]), json!([2.0])), "probability"), expected);
    refuses(with_processor(json!([0.2, 0.2]), json!(1)), &["image_mean", "one number or three"]);
}

#[test]
fn a_byte_order_mark_changes_nothing() {
    let saved =
        with(Saved::transformers(), json!({ "id2label": { "0": "é", "1": "蜂", "2": "c" } }));
    let sandbox = saved.in_sandbox();
    let expected = sandbox.oxidnn(CLASSIFY).succeeds();
    for (name, json) in
        [("config", &saved.config), ("preprocessor_config", &saved.processor.unwrap())]
    {
        for bytes in with_byte_order_marks(&json.to_string()) {
            sandbox.write(&format!("model/{name}.json"), bytes);
            assert_eq!(sandbox.oxidnn(CLASSIFY).succeeds(), expected);
        }
    }
    sandbox.write("model/config.json", b"{\"label\": \"caf\xe9\"}");
    sandbox.oxidnn(CLASSIFY).fails_saying(&["config.json", "save it as UTF-8"]);
}

#[test]
fn weights_may_be_in_shards() {
    let saved = Saved::transformers();
    let expected = saved.in_sandbox().oxidnn(CLASSIFY).succeeds();
    let sandbox = Sandbox::new();
    for (name, contents) in saved.sharded_files() {
        sandbox.write(&format!("model/{name}"), contents);
    }
    assert_eq!(sandbox.oxidnn(CLASSIFY).succeeds(), expected);

    let (first, second) =
        (sandbox.path("model/part 0.safetensors"), sandbox.path("model/part 1.safetensors"));
    fs::copy(first, &second).unwrap();
    sandbox.oxidnn(CLASSIFY).fails_saying(&["in another shard"]);
    fs::remove_file(second).unwrap();
    sandbox.oxidnn(CLASSIFY).fails_saying(&["part 1.safetensors does not exist"]);
    for outside in ["../own.safetensors", sandbox.path("own.safetensors").to_str().unwrap()] {
        saved.network.parameters().save().unwrap().write(sandbox.path("own.safetensors")).unwrap();
        let index = json!({ "weight_map": { "fc.bias": outside } });
        sandbox.write("model/model.safetensors.index.json", index.to_string());
        sandbox.oxidnn(CLASSIFY).fails_saying(&["outside the model's folder"]);
    }
}

#[test]
fn the_configuration_may_name_the_file_of_weights() {
    let expected = Saved::transformers().in_sandbox().oxidnn(CLASSIFY).succeeds();
    let changes = json!({ "transformers_weights": "best.safetensors" });
    let sandbox = with(Saved::transformers(), changes).in_sandbox();
    let usual = sandbox.path("model/model.safetensors");
    fs::rename(&usual, sandbox.path("model/best.safetensors")).unwrap();
    Weights::new().write(usual).unwrap();
    assert_eq!(sandbox.oxidnn(CLASSIFY).succeeds(), expected);
}
