//! The results of MXNet and Paddle, forward and backward. The README describes the cases.

#[path = "paddle.rs"]
mod paddle;

use oxidnn::autograd::Parameter;
use oxidnn::mxnet::{Context, Op};
use oxidnn::nn::Weights;
use oxidnn_ops::{DataType, Device, Layout, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Index {
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    name: String,
    file: String,
    framework: String,
    op: String,
    is_train: bool,
    attrs: Map<String, Value>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    aux_after: Vec<String>,
    out_grads: Vec<String>,
    in_grads: Vec<String>,
    grads_before: Vec<String>,
    grad_req: HashMap<String, String>,
}

/// The last part of a tensor's name.
fn role(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Case {
    /// Where among the inputs the one lies that has this role, or the role of this name.
    fn position(&self, name: &str) -> Result<usize> {
        let found = self.inputs.iter().position(|input| role(input) == role(name));
        Ok(found.ok_or_else(|| format!("no input is {name}"))?)
    }

    fn run_mxnet(&self, inputs: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let attributes: HashMap<String, String> =
            serde_json::from_value(self.attrs.clone().into())?;
        let (op, context) =
            (Op::new(&self.op, attributes)?, Context::new().training(self.is_train));
        Ok(match self.position("mask") {
            Ok(mask) => {
                let context = context.seed(&inputs[mask]);
                op.apply(&mut inputs[..mask], &context)?
            }
            Err(_) => op.apply(inputs, &context)?,
        })
    }

    /// Runs the case with its inputs in `layout`.
    fn check(&self, file: &Weights, layout: Layout, device: &Device) -> Result<()> {
        let stored = |name: &String| file.get(name).ok_or_else(|| format!("{name} is not stored"));
        let compare = |name: &String, got: &Tensor| -> Result<()> {
            let tolerance = if self.op.eq_ignore_ascii_case("cast") { 0.0 } else { 1e-4 };
            Ok(compare(&got.to(device.host())?, stored(name)?, tolerance)
                .map_err(|error| format!("{name}: {error}"))?)
        };

        let mut parameters = Vec::new();
        for name in &self.inputs {
            let value = stored(name)?.to_layout(layout)?.to(device)?;
            parameters.push(match self.grad_req.get(role(name)).map(String::as_str) {
                Some("write" | "add") => Parameter::new(value),
                Some("null") | None => Parameter::frozen(value),
                Some(other) => return Err(format!("{other} is no request").into()),
            });
        }
        let mut inputs: Vec<Tensor> = parameters.iter().map(Parameter::tracked).collect();
        let outputs = match self.framework.as_str() {
            "mxnet" => self.run_mxnet(&mut inputs)?,
            "paddle" => vec![paddle::run(self, &mut inputs)?],
            other => return Err(format!("{other} is no known framework").into()),
        };
        if outputs.len() != self.outputs.len() {
            return Err(format!("got {outputs:?} for {:?}", self.outputs).into());
        }
        self.outputs.iter().zip(&outputs).try_for_each(|(name, got)| compare(name, got))?;

        for name in &self.grads_before {
            parameters[self.position(name)?].add_grad(stored(name)?)?;
        }
        if let Some(name) = self.out_grads.first().filter(|_| outputs[0].is_tracked()) {
            outputs[0].backward_with(&stored(name)?.to_layout(layout)?)?;
        }
        for name in &self.in_grads {
            let parameter = &parameters[self.position(name)?];
            let value = parameter.value();
            let zeros = Tensor::zeros(value.dims(), value.data_type())?;
            compare(name, &parameter.grad().unwrap_or(zeros))?;
        }
        self.aux_after.iter().try_for_each(|name| compare(name, &inputs[self.position(name)?]))
    }
}

fn compare(got: &Tensor, want: &Tensor, tolerance: f64) -> Result<()> {
    if got.desc().any() != want.desc().any() {
        return Err(format!("got {got:?}, want {want:?}").into());
    }
    if !want.data_type().is_float() {
        let [got, want] = [got, want].map(|tensor| tensor.cast(DataType::I64)?.to_vec::<i64>());
        return if got == want {
            Ok(())
        } else {
            Err(format!("got {got:?}, want {want:?}").into())
        };
    }
    let [got, want] = [got, want].map(|tensor| tensor.cast(DataType::F64)?.to_vec::<f64>());
    for (index, (got, want)) in got?.into_iter().zip(want?).enumerate() {
        let is_close = want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs());
        if !(is_close || got == want || (got.is_nan() && want.is_nan())) {
            return Err(format!("element {index} is {got}, but should be {want}").into());
        }
    }
    Ok(())
}

/// Runs the cases of a folder, or of the one that `OXIDNN_GOLDEN_DIR` names.
pub(crate) fn check_all(folder: &Path, device: &Device) -> Result<()> {
    let folder = env::var_os("OXIDNN_GOLDEN_DIR").map_or(folder.into(), PathBuf::from);
    let index = folder.join("index.json");
    let index = fs::read(&index).map_err(|error| format!("{}: {error}", index.display()))?;
    let Index { cases } = serde_json::from_slice(&index)?;
    assert!(!cases.is_empty(), "{} lists no case", folder.display());

    let (mut files, mut failures) = (HashMap::new(), Vec::new());
    for case in &cases {
        if !files.contains_key(&case.file) {
            files.insert(&case.file, Weights::read(folder.join(&case.file))?);
        }
        let outcome = [Layout::RowMajor, Layout::ChannelsLast].into_iter().try_for_each(|layout| {
            let outcome = case.check(&files[&case.file], layout, device);
            outcome.map_err(|error| format!("{} in {layout:?}: {error}", case.name))
        });
        failures.extend(outcome.err());
    }
    println!("{} of {} cases pass", cases.len() - failures.len(), cases.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

pub(crate) fn check_that_unknown_names_fail(device: &Device) {
    let mut file = Weights::new();
    file.insert("x", Tensor::full(&[2], 1f32).unwrap());
    let check = |framework: &str, op: &str, attrs: Value| {
        let (framework, op, names) = (framework.into(), op.into(), vec!["x".to_owned()]);
        let (attrs, inputs) = (serde_json::from_value(attrs).unwrap(), names.clone());
        let case = Case { framework, op, attrs, inputs, outputs: names, ..Case::default() };
        case.check(&file, Layout::RowMajor, device).map_err(|error| error.to_string())
    };
    for framework in ["mxnet", "paddle"] {
        assert_eq!(check(framework, "add_n", serde_json::json!({})), Ok(()));
        assert!(check(framework, "add_m", serde_json::json!({})).unwrap_err().contains("add_m"));
        let message = check(framework, "add_n", serde_json::json!({"colour": "red"})).unwrap_err();
        assert!(message.contains("colour"), "{message}");
    }
}
