//! `oxidnn run`.

use crate::inputs::{self, Inputs};
use crate::{files, model::ModelFiles, npy};
use anyhow::{Context, Result, bail};
use clap::Args;
use oxidnn::{Port, RunOptions, Value};
use oxidnn_files::atomic;
use std::{io::Write, path::PathBuf};

/// Run a model on tensors from files
///
/// Writes output_0.npy, output_1.npy and so on, in the order of the model's outputs, and prints the
/// name, type and shape of each.
#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    files: ModelFiles,
    /// .npy or ONNX .pb tensors; those without a name go to the model's inputs in order
    #[arg(long = "input", value_name = "[NAME=]FILE", num_args = 1..)]
    inputs: Vec<String>,
    /// The folder for the outputs, which is made if need be
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
}

impl Run {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let model = self.files.load()?.model;
        let inputs = Inputs::read(&model, &self.inputs)?
            .finish(|port| bail!("no --input was given for {port}"))?;
        let tensor = |(value, port): (Value, &Port)| {
            value
                .into_tensor()
                .with_context(|| format!("a .npy file cannot hold the output {port}"))
        };
        let outputs = model.run_with(&inputs, RunOptions::new())?.into_iter().zip(model.outputs());
        let outputs = outputs.map(tensor).collect::<Result<Vec<_>>>()?;

        // A killed run may have had more outputs than this one.
        atomic::remove_partial(&self.output_dir, is_output);
        // Printing comes last, so that a closed pipe costs no file.
        let mut lines = Vec::new();
        for (number, (port, tensor)) in model.outputs().iter().zip(&outputs).enumerate() {
            let path = self.output_dir.join(format!("output_{number}.npy"));
            files::write(&path, &npy::encode(tensor)?)?;
            writeln!(
                lines,
                "{}: {} -> {}",
                port.name().escape_debug(),
                inputs::describe(tensor),
                path.display()
            )?;
        }
        Ok(out.write_all(&lines)?)
    }
}

fn is_output(name: &str) -> bool {
    let number = name.strip_prefix("output_").and_then(|rest| rest.strip_suffix(".npy"));
    number.is_some_and(|number| number.parse::<usize>().is_ok())
}
