//! `--precision`.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What the help says of the option.
pub(crate) const HELP: &str = "With bf16, convolutions and matrix products may round their factors, on a CPU where that is faster";

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    #[default]
    F32,
    Bf16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Precision::F32 { "f32" } else { "bf16" })
    }
}
