//! Inputs to try a model on, from files or made up.

use super::notation::parse_shape;
use super::random::random_values;
use crate::inputs::{Inputs, Named};
use crate::model::Loaded;
use anyhow::{Context, Result, ensure};
use clap::Args;
use oxidnn::{DataType::F32, Device, Port, Tensor};

#[derive(Args)]
pub(crate) struct Sample {
    /// .npy or ONNX .pb tensors; those without a name go to the model's inputs in order
    #[arg(long = "input", value_name = "[NAME=]FILE", num_args = 1..)]
    inputs: Vec<String>,
    /// Shapes such as 1x3x224x224, for the inputs that have no file
    #[arg(long = "shape", value_name = "[NAME=]SHAPE", num_args = 1..)]
    shapes: Vec<String>,
}

impl Sample {
    pub(crate) fn make<'a>(
        &self,
        Loaded { model, image_dims, .. }: &'a Loaded,
    ) -> Result<Named<'a>> {
        let mut inputs = Inputs::read(model, &self.inputs)?;
        inputs.assign(&self.shapes, |port, shape| make_up(port, &parse_shape(shape)?))?;
        inputs.finish(|port| match image_dims {
            Some(dims) => make_up(port, dims),
            None => make_up(port, &declared_dims(port)?),
        })
    }

    /// Whether the model leaves a shape open, and no argument gives any.
    pub(crate) fn is_unspecified(&self, Loaded { model, image_dims, .. }: &Loaded) -> bool {
        let is_open = model.inputs().iter().any(|port| declared_dims(port).is_err());
        is_open && image_dims.is_none() && !self.is_given()
    }

    /// Whether there is any argument.
    pub(crate) fn is_given(&self) -> bool {
        !self.inputs.is_empty() || !self.shapes.is_empty()
    }
}

fn declared_dims(port: &Port) -> Result<Vec<usize>> {
    let settle = |(axis, size): (usize, &Option<usize>)| size.or((axis == 0).then_some(1));
    let dims = port.dims().and_then(|dims| dims.iter().enumerate().map(settle).collect());
    dims.with_context(|| format!("the shape of {port} is open; give it --shape or --input"))
}

fn make_up(port: &Port, dims: &[usize]) -> Result<Tensor> {
    let (data_type, limit) = (port.data_type().unwrap_or(F32), Device::cpu()?.size_limit());
    let bytes = dims.iter().fold(size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size));
    ensure!(
        bytes <= limit,
        "a made-up input {dims:?} for {port} is above the limit of {limit} bytes"
    );
    // Integers are mostly indices, and zero is the only one that is sure to be valid.
    if !data_type.is_float() {
        return Ok(Tensor::zeros(dims, data_type)?);
    }
    let values = random_values(dims, 1, -1.0)?;
    Ok(Tensor::from_bytes(dims, F32, values.view().as_bytes())?.cast(data_type)?)
}
