//! Matching `[NAME=]VALUE` arguments to a model's inputs.

use crate::{files, npy};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::{DataType, Layout, Model, Port, Tensor, Value, onnx};
use std::path::Path;

/// What `Model::run_with` takes.
pub(crate) type Named<'a> = Vec<(&'a str, Value)>;

/// The tensors that a model's inputs have so far.
pub(crate) struct Inputs<'a> {
    /// The first `required` ones are the model's inputs. Its defaults follow, which go only by name.
    ports: Vec<&'a Port>,
    required: usize,
    tensors: Vec<Option<Tensor>>,
}

impl<'a> Inputs<'a> {
    /// Reads the files of `--input`.
    pub(crate) fn read(model: &'a Model, files: &[String]) -> Result<Self> {
        let ports = Vec::from_iter(model.inputs().iter().chain(model.defaults()));
        let tensors = vec![None; ports.len()];
        let mut inputs = Inputs { ports, required: model.inputs().len(), tensors };
        inputs.assign(files, |port, file| read_tensor(port, Path::new(file)))?;
        Ok(inputs)
    }

    /// Makes a tensor of each argument. Those without a name go to the inputs that are left, in order.
    pub(crate) fn assign(
        &mut self,
        arguments: &[String],
        make: impl Fn(&Port, &str) -> Result<Tensor>,
    ) -> Result<()> {
        let arguments = arguments.iter().map(|argument| self.split_name(argument));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        arguments.sort_by_key(|(position, _)| position.is_none());
        for (position, value) in arguments {
            let Some(position) =
                position.or_else(|| self.tensors[..self.required].iter().position(Option::is_none))
            else {
                bail!("no input is left for {value}; {}", self.describe());
            };
            let port = self.ports[position];
            ensure!(self.tensors[position].is_none(), "input {:?} is given twice", port.name());
            self.tensors[position] = Some(make(port, value)?);
        }
        Ok(())
    }

    /// All the values by name, with `missing` asked for the inputs that no argument gave.
    pub(crate) fn finish(self, missing: impl Fn(&Port) -> Result<Tensor>) -> Result<Named<'a>> {
        let given = self.ports.into_iter().zip(self.tensors).enumerate();
        let needed =
            given.filter(|(index, (_, tensor))| *index < self.required || tensor.is_some());
        let value = |(_, (port, tensor)): (_, (&'a Port, Option<Tensor>))| {
            Ok((port.name(), tensor.map_or_else(|| missing(port), Ok)?.into()))
        };
        needed.map(value).collect()
    }

    /// Both names and paths may hold `=`, so it ends a name only where that is an input's.
    fn split_name<'b>(&self, argument: &'b str) -> Result<(Option<usize>, &'b str)> {
        let named = argument.rmatch_indices('=').find_map(|(end, _)| {
            let position = self.ports.iter().position(|port| port.name() == &argument[..end])?;
            Some((Some(position), &argument[end + 1..]))
        });
        match (named, argument.split_once('=')) {
            (Some(named), _) => Ok(named),
            (None, Some((name, _))) if !Path::new(argument).exists() => {
                bail!("there is no input {name:?}; {}", self.describe())
            }
            _ => Ok((None, argument)),
        }
    }

    fn describe(&self) -> String {
        match &self.ports[..self.required] {
            [] => "the model takes none".to_owned(),
            ports => {
                let ports: Vec<_> = ports.iter().map(ToString::to_string).collect();
                format!("the model takes {}", ports.join(" and "))
            }
        }
    }
}

fn read_tensor(port: &Port, path: &Path) -> Result<Tensor> {
    let mut tensor = files::read(path, |bytes| match bytes {
        _ if bytes.starts_with(npy::MAGIC) => npy::decode(bytes),
        [b'P', b'K', 3, 4, ..] => bail!("it is a ZIP archive, such as .npz; unpack its .npy files"),
        _ => onnx::read_tensor(bytes).context("it is neither a .npy file nor an ONNX tensor"),
    })?;
    // NumPy makes float64 unless it is told otherwise. Any other wrong type is more likely a mistake.
    if let Some(wanted) = port.data_type()
        && wanted.is_float()
        && tensor.data_type() == DataType::F64
    {
        tensor = tensor.cast(wanted)?;
    }
    Ok(tensor.to_layout(Layout::RowMajor)?)
}

/// The type and dimensions, such as `f32[1, 1000]`.
pub(crate) fn describe(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.data_type(), tensor.dims())
}
