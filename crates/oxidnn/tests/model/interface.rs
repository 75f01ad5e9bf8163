//! Inputs, outputs, profiles and errors.

use crate::{check, floats, noise, scalar};
use oxidnn::ops::Conv;
use oxidnn::{Error, Model, Port, RunOptions};
use oxidnn_ops::{DataType, Device, Tensor};
use std::sync::OnceLock;

fn difference() -> Model {
    let inputs = vec![
        Port::new("a", DataType::F32).with_dims([None, Some(2)]),
        Port::new("b", DataType::F32),
    ];
    Model::from_fn(&Device::cpu().unwrap(), inputs, |inputs| Ok(vec![inputs[0].sub(&inputs[1])?]))
}

#[test]
fn inputs_go_by_position_or_by_name() {
    let (model, a, b) = (difference(), Tensor::full(&[1, 2], 5f32).unwrap(), scalar(1.0));
    assert_eq!(floats(&model.run(&[&a, &b]).unwrap()[0]), [4.0; 2]);
    assert_eq!(floats(&model.run_named(&[("b", &b), ("a", &a)]).unwrap()[0]), [4.0; 2]);
}

#[test]
fn wrong_inputs_are_named_with_their_values() {
    let (model, a, b) = (difference(), noise(&[3, 2], 1), scalar(1.0));
    let cases = [
        (model.run(&[&a]), r#"the model takes the inputs ["a", "b"], but was given 1"#),
        (
            model.run(&[&noise(&[3, 4], 1), &b]),
            r#"input "a" should be f32[?, 2], but is f32[3, 4]"#,
        ),
        (model.run(&[&b, &b]), r#"input "a" should be f32[?, 2], but is f32[]"#),
        (
            model.run(&[&a, &a.cast(DataType::U8).unwrap()]),
            r#"input "b" should be f32[...], but is u8[3, 2]"#,
        ),
        (model.run_named(&[("a", &a)]), r#"input "b" is missing; the model takes ["a", "b"]"#),
        (model.run_named(&[("c", &a)]), r#"input "c" is unknown; the model takes ["a", "b"]"#),
        (
            model.run_named(&[("a", &a), ("a", &a)]),
            r#"input "a" is given twice; the model takes ["a", "b"]"#,
        ),
    ];
    for (result, message) in cases {
        assert!(
            matches!(&result, Err(Error::Input { reason, .. }) if reason == message),
            "{result:?}"
        );
    }
    assert!(matches!(model.run(&[&a, &noise(&[5], 1)]), Err(Error::Operator(_))));
}

#[test]
fn outputs_may_be_inputs_constants_repeats_or_empty() {
    let steps = check(&[noise(&[2, 3], 1)], |inputs| {
        let (x, positive) = (&inputs[0], inputs[0].relu()?);
        let views =
            [x.transpose([1, 0])?, noise(&[5, 6], 2).transpose([1, 0])?, positive.slice(1, 0..0)?];
        Ok([x.clone(), positive.clone(), positive].into_iter().chain(views).collect())
    });
    assert_eq!(steps, ["relu"]);
    check(&[noise(&[0, 3, 4], 1)], |inputs| {
        Ok(vec![inputs[0].apply(Conv::new(), &[&noise(&[2, 3, 2], 2)])?.relu()?])
    });
}

#[test]
fn a_function_that_reads_its_inputs_runs_eagerly() {
    let inputs = vec![Port::new("x", DataType::F32)];
    let model = Model::from_fn(&Device::cpu().unwrap(), inputs, |inputs| {
        let count = inputs[0].item::<f32>()? as usize;
        Ok(vec![inputs[0].broadcast_to(&[count])?])
    });
    for count in [2, 3] {
        let outputs = model.run(&[&scalar(count as f32)]).unwrap();
        assert!(outputs[0].desc().is_row_major());
        assert_eq!(floats(&outputs[0]), vec![count as f32; count]);
    }
    assert_eq!(model.profile(&[&scalar(1.0)]).unwrap()[0].implementation(), "eager");
}

#[test]
fn a_placeholder_that_outlives_its_call_is_refused() {
    let (inputs, first) = (vec![Port::new("x", DataType::F32)], OnceLock::new());
    let model = Model::from_fn(&Device::cpu().unwrap(), inputs, move |inputs| {
        Ok(vec![first.get_or_init(|| inputs[0].relu().unwrap()).clone()])
    });
    model.run(&[&noise(&[1], 1)]).unwrap();
    assert!(
        model.run(&[&noise(&[2], 1)]).unwrap_err().to_string().contains("from an earlier call")
    );
}

#[test]
fn a_profile_describes_each_step() {
    let (inputs, weights) = (vec![Port::new("x", DataType::F32)], noise(&[5, 3, 1, 1], 1));
    let model = Model::from_fn(&Device::cpu().unwrap(), inputs, move |inputs| {
        Ok(vec![inputs[0].apply(Conv::new(), &[&weights])?.relu()?.softmax(1)?])
    });
    let profile = model.profile(&[&noise(&[1, 3, 4, 4], 2)]).unwrap();
    let steps =
        Vec::from_iter(profile.iter().map(|step| (step.layer(), step.operator(), step.flops())));
    assert_eq!(
        steps,
        [
            ("#0", "convolution+relu", 2 * 5 * 3 * 16),
            ("#2", "softmax", 0),
            ("output", "reorder", 0)
        ]
    );
    assert_eq!(profile[0].output().dims(), [1, 5, 4, 4]);
}

#[test]
fn a_model_can_be_part_of_another() {
    let inner = difference();
    let outer = Model::from_fn(
        &Device::cpu().unwrap(),
        vec![Port::new("x", DataType::F32)],
        move |inputs| Ok(vec![inner.run(&[&inputs[0], &scalar(3.0)])?[0].relu()?]),
    );
    assert_eq!(
        floats(&outer.run(&[&Tensor::from_slice(&[1, 2], &[1f32, 5.0]).unwrap()]).unwrap()[0]),
        [0.0, 2.0]
    );
}

#[test]
fn a_call_gives_the_chosen_outputs_and_can_be_cancelled() -> oxidnn::Result<()> {
    let port = |name| Port::new(name, DataType::F32);
    let model = Model::from_fn(&Device::cpu()?, vec![port("x")], |inputs| {
        Ok(vec![inputs[0].relu()?, inputs[0].add(&inputs[0])?])
    });
    let model = model.with_outputs(vec![port("positive"), port("double")]);
    let inputs = [("x", Tensor::full(&[], -3f32)?.into())];
    let chosen = RunOptions::new().outputs(["double", "positive", "double"]);
    let outputs = model.run_with(&inputs, chosen)?;
    let values = Vec::from_iter(outputs.iter().flat_map(|own| floats(&own.tensors()[0])));
    assert_eq!(values, [-6.0, 0.0, -6.0]);

    let unknown = model.run_with(&inputs, RunOptions::new().outputs(["triple"])).unwrap_err();
    assert!(unknown.to_string().contains(r#""triple" is unknown"#), "{unknown}");
    let cancelled = model.run_with(&inputs, RunOptions::new().cancel_if(&|| true));
    assert!(matches!(cancelled, Err(oxidnn::Error::Cancelled)), "{cancelled:?}");
    assert_eq!(model.run_with(&inputs, RunOptions::new())?.len(), 2);
    Ok(())
}
