//! What the calls of a model and of its sessions share: inputs and outputs by name, and the options.

use super::{Model, RunOptions};
use crate::{DataType, Error, Port, Result, Tensor, Value};
use oxidnn_graph::{CallOptions, Ties};
use std::collections::{BTreeMap, BTreeSet};

/// For each port, the value that a call gives it.
pub(super) type Given<'a> = Vec<Option<&'a Value>>;

/// The outputs that a call has computed, by index.
pub(super) struct Computed {
    pub(super) values: BTreeMap<usize, Value>,
    /// Those that the options ask for, in their order.
    asked: Option<Vec<usize>>,
}

impl Computed {
    /// What the caller gets. Unless the options choose, that is each output that `is_shown`.
    pub(super) fn into_asked(self, is_shown: impl Fn(usize) -> bool) -> Result<Vec<Value>> {
        let Some(asked) = self.asked else {
            return Ok(self
                .values
                .into_iter()
                .filter(|own| is_shown(own.0))
                .map(|own| own.1)
                .collect());
        };
        let lacking =
            || Error::input("the function gives fewer outputs than the model declares".into());
        asked.iter().map(|index| self.values.get(index).cloned().ok_or_else(lacking)).collect()
    }
}

impl Model {
    /// What is given for the inputs, and for the defaults.
    pub(super) fn in_order<'a>(&self, named: &'a [(&str, Value)]) -> Result<[Given<'a>; 2]> {
        let [mut inputs, mut defaults] =
            [&self.inputs, &self.defaults].map(|own| vec![None; own.len()]);
        for (name, value) in named {
            let place = position(&self.inputs, name).map(|index| &mut inputs[index]);
            let place =
                place.or_else(|| position(&self.defaults, name).map(|index| &mut defaults[index]));
            if place.ok_or_else(|| self.refusal(name, "is unknown"))?.replace(value).is_some() {
                return Err(self.refusal(name, "is given twice"));
            }
        }
        Ok([inputs, defaults])
    }

    /// The value of an input that is not given.
    pub(super) fn absent(&self, port: &Port) -> Result<Value> {
        port.is_optional()
            .then_some(Value::Absent)
            .ok_or_else(|| self.refusal(port.name(), "is missing"))
    }

    /// Runs on `values`, which has one for each input. The outputs that are tied are always computed.
    pub(super) fn compute(
        &self,
        values: &mut Vec<Value>,
        defaults: &Given<'_>,
        ties: Ties<'_>,
        RunOptions { outputs: names, is_cancelled, profile }: RunOptions<'_>,
    ) -> Result<Computed> {
        self.inputs.iter().zip(&*values).try_for_each(|(port, value)| port.check_value(value))?;
        let mut replaced = Vec::new();
        for (index, given) in defaults.iter().enumerate() {
            let Some(given) = *given else { continue };
            self.defaults[index].check_value(given)?;
            // A network holds its constants of half types in `f32`.
            let tensor = given.clone().into_tensor()?;
            let is_half = matches!(tensor.data_type(), DataType::F16 | DataType::Bf16);
            values.push(if is_half { tensor.cast(DataType::F32)? } else { tensor }.into());
            replaced.push(index);
        }
        let request =
            CallOptions { outputs: None, replaced: &replaced, ties, is_cancelled, profile };
        let Some(names) = names else {
            let values = self.executor.run(values, request)?.into_iter().enumerate().collect();
            return Ok(Computed { values, asked: None });
        };
        let asked =
            names.iter().map(|name| self.output_position(name)).collect::<Result<Vec<_>>>()?;
        let wanted =
            BTreeSet::from_iter(asked.iter().chain(ties.by_input.iter().flatten()).copied());
        let wanted = Vec::from_iter(wanted);
        let by_input = ties.by_input.iter().map(|tie| wanted.binary_search(tie.as_ref()?).ok());
        let ties = Ties { by_input: &Vec::from_iter(by_input), ..ties };
        let outputs =
            self.executor.run(values, CallOptions { outputs: Some(&wanted), ties, ..request })?;
        Ok(Computed { values: wanted.into_iter().zip(outputs).collect(), asked: Some(asked) })
    }

    pub(super) fn output_position(&self, name: &str) -> Result<usize> {
        position(&self.outputs, name).ok_or_else(|| {
            Error::input(format!(
                "output {name:?} is unknown; the model gives {:?}",
                names(&self.outputs)
            ))
        })
    }

    pub(super) fn refusal(&self, input: &str, problem: &str) -> Error {
        Error::input(format!(
            "input {input:?} {problem}; the model takes {:?}",
            names(&self.inputs)
        ))
    }
}

pub(super) fn position(ports: &[Port], name: &str) -> Option<usize> {
    ports.iter().position(|port| port.name() == name)
}

pub(super) fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(Port::name).collect()
}

pub(super) fn values<'a>(named: &[(&'a str, &Tensor)]) -> Vec<(&'a str, Value)> {
    named.iter().map(|&(name, tensor)| (name, tensor.clone().into())).collect()
}

pub(super) fn tensors(outputs: Vec<Value>) -> Result<Vec<Tensor>> {
    let tensor = |output| match output {
        Value::Tensor(tensor) => Ok(tensor),
        other => Err(Error::input(format!("the model gives {other}, which needs `run_with`"))),
    };
    outputs.into_iter().map(tensor).collect()
}
