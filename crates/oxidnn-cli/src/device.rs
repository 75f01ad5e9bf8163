//! `--device`.

use crate::precision::Precision;
use anyhow::{Context, Result};
use clap::Args;
use oxidnn::Device;

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct DeviceChoice {
    /// cpu, or an NVIDIA GPU: cuda, or cuda:N for another than the first
    #[arg(long, global = true, value_name = "NAME", default_value = "cpu", value_parser = parse)]
    device: Name,
}

#[derive(Clone, Copy, Default)]
enum Name {
    #[default]
    Cpu,
    Cuda(usize),
}

fn parse(text: &str) -> Result<Name> {
    let number = text.strip_prefix("cuda:").and_then(|number| number.parse().ok());
    match text {
        "cpu" => Ok(Name::Cpu),
        "cuda" => Ok(Name::Cuda(0)),
        _ => number.map(Name::Cuda).context("expected cpu, cuda or cuda:N"),
    }
}

impl DeviceChoice {
    pub(crate) fn open(self, precision: Precision) -> Result<Device> {
        let device = match self.device {
            Name::Cpu => Device::cpu()?,
            Name::Cuda(number) => gpu(number).context("cannot use --device cuda")?,
        };
        Ok(device.with_precision(precision.to_string().parse()?))
    }
}

#[cfg(feature = "cuda")]
fn gpu(number: usize) -> Result<Device> {
    Ok(oxidnn::cuda::device(number)?)
}

#[cfg(not(feature = "cuda"))]
fn gpu(_: usize) -> Result<Device> {
    anyhow::bail!("this oxidnn cannot use NVIDIA's driver; build it with `--features cuda`")
}
