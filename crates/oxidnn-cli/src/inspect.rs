//! `oxidnn inspect`.

use crate::bench::{self, Sample};
use crate::model::{Loaded, ModelFiles};
use crate::table;
use anyhow::{Error, Result};
use clap::Args;
use oxidnn::{DataType, Port, StepProfile, Summary};
use serde::Serialize;
use std::{collections::BTreeMap, io::Write};

/// Show a model's inputs, outputs, parameters and operators, and its layers after fusion
///
/// The layers depend on the inputs' shapes, and come from one run. Where the model leaves more than
/// the batch size open, they are shown only with --shape or --input.
#[derive(Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    files: ModelFiles,
    #[command(flatten)]
    sample: Sample,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    model: String,
    format: Option<&'a str>,
    inputs: Vec<PortReport<'a>>,
    outputs: Vec<PortReport<'a>>,
    parameters: Option<usize>,
    operators: Option<BTreeMap<&'a str, usize>>,
    layers: Option<&'a [LayerReport]>,
    /// Why the model was refused, or the run failed.
    error: Option<String>,
}

#[derive(Serialize)]
struct PortReport<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    data_type: Option<&'static str>,
    shape: Option<&'a [Option<usize>]>,
}

#[derive(Serialize)]
struct LayerReport {
    layer: String,
    operator: String,
    implementation: String,
    arithmetic: String,
    output: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Declared<'a> {
    inputs: &'a [Port],
    outputs: &'a [Port],
    summary: Option<&'a Summary>,
}

/// `None` if the shapes are open, and the user has said nothing about them.
type Layers = Result<Option<Vec<LayerReport>>>;

impl Inspect {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let loaded = match self.files.load() {
            Ok(loaded) => loaded,
            Err(refusal) => return self.print_refused(refusal, out),
        };
        let (model, layers) = (&loaded.model, self.layers(&loaded));
        let declared =
            Declared { inputs: model.inputs(), outputs: model.outputs(), summary: model.summary() };
        // What the file holds is printed even if the run fails, as it helps to see why.
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&self.report(declared, &layers))?)?;
        } else {
            self.print_contents(declared, out)?;
            self.print_layers(&layers, out)?;
        }
        if self.sample.is_given() { layers.map(drop) } else { Ok(()) }
    }

    /// Prints what the file declares, if that can be read, and then fails.
    fn print_refused(&self, refusal: Error, out: &mut dyn Write) -> Result<()> {
        let Some(own) = self.files.contents() else { return Err(refusal) };
        let declared =
            Declared { inputs: &own.inputs, outputs: &own.outputs, summary: Some(&own.summary) };
        let layers = Err(refusal);
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&self.report(declared, &layers))?)?;
        } else {
            self.print_contents(declared, out)?;
        }
        layers.map(drop)
    }

    fn print_layers(&self, layers: &Layers, out: &mut dyn Write) -> Result<()> {
        const ADVICE: &str = "Give --shape or --input to see the layers after fusion.";
        writeln!(out)?;
        match layers {
            Ok(Some(layers)) => {
                let row =
                    |LayerReport { layer, operator, implementation, arithmetic, output }: &_| {
                        [
                            layer.clone(),
                            operator.clone(),
                            implementation.clone(),
                            arithmetic.clone(),
                            table::shape(output),
                        ]
                    };
                let heading = ["layer", "operator", "implementation", "arithmetic", "output"];
                table::print(heading, layers.iter().map(row), heading.len(), out)
            }
            Ok(None) => Ok(writeln!(out, "{ADVICE}")?),
            Err(_) if self.sample.is_given() => Ok(()),
            Err(error) => Ok(writeln!(out, "A run on made-up inputs failed: {error:#}\n{ADVICE}")?),
        }
    }

    fn report<'a>(&self, declared: Declared<'a>, layers: &'a Layers) -> Report<'a> {
        let port = |port: &'a Port| PortReport {
            name: port.name(),
            data_type: port.data_type().map(DataType::name),
            shape: port.dims(),
        };
        let Declared { inputs, outputs, summary } = declared;
        Report {
            model: self.files.name(),
            format: summary.map(Summary::format),
            inputs: inputs.iter().map(port).collect(),
            outputs: outputs.iter().map(port).collect(),
            parameters: summary.map(Summary::parameters),
            operators: summary.map(|summary| summary.operators().collect()),
            layers: layers.as_ref().ok().and_then(Option::as_deref),
            error: layers.as_ref().err().map(|error| format!("{error:#}")),
        }
    }

    fn print_contents(&self, declared: Declared<'_>, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "model: {}", self.files.name())?;
        declared.inputs.iter().try_for_each(|port| writeln!(out, "input {port}"))?;
        declared.outputs.iter().try_for_each(|port| writeln!(out, "output {port}"))?;
        let Some(summary) = declared.summary else { return Ok(()) };
        writeln!(out, "parameters: {}\n", summary.parameters())?;
        let heading = format!("{} operator", summary.format());
        let rows = summary.operators().map(|(name, count)| [name.to_owned(), count.to_string()]);
        table::print([&heading, "nodes"], rows, 1, out)
    }

    fn layers(&self, loaded: &Loaded) -> Layers {
        if self.sample.is_unspecified(loaded) {
            return Ok(None);
        }
        let steps = bench::steps(&loaded.model, &self.sample.make(loaded)?)?;
        let layer = |step: &StepProfile| LayerReport {
            layer: step.layer().to_owned(),
            operator: step.operator().to_owned(),
            implementation: step.implementation().to_owned(),
            arithmetic: step.arithmetic().to_owned(),
            output: step.output().dims().to_vec(),
        };
        Ok(Some(steps.iter().map(layer).collect()))
    }
}
