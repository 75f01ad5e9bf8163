//! The `oxidnn` command.

mod architecture;
mod bench;
mod classify;
mod device;
mod files;
mod idx;
mod info;
mod inputs;
mod inspect;
mod model;
mod npy;
mod photo;
mod precision;
mod pretrained;
mod run;
mod table;
mod train;

use anyhow::{Error, Result};
use clap::Parser;
use std::io::{self, Write};
use std::process::ExitCode;

const ENVIRONMENT: &str = "\
Environment:
  OXIDNN_NUM_THREADS  How many threads to use [default: one for each CPU that may be used]
  OXIDNN_MAX_ISA      The widest instruction set to use: avx512_bf16, avx512_vnni, avx512,
                      avx2_vnni, avx2, neon_dot, neon or portable
  OXIDNN_VERBOSE      Set to 1 to log each primitive on standard error
  OXIDNN_CACHE        Where downloaded models are kept [default: oxidnn in your cache folder]
  HF_ENDPOINT         The model hub [default: https://huggingface.co]
  HF_TOKEN            A token for private and gated models [default: that of `hf auth login`]
  HF_HUB_OFFLINE      Set to 1 to use only models that are already downloaded";

/// Runs, trains and times neural networks on the CPU.
#[derive(Parser)]
#[command(name = "oxidnn", version, after_help = ENVIRONMENT)]
enum Command {
    Classify(classify::Classify),
    Run(run::Run),
    Inspect(inspect::Inspect),
    Train(train::Train),
    /// Time a model, a step of training or single primitives
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Show the CPU, and the instruction set and threads in use
    Info,
}

impl Command {
    fn run(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Command::Classify(classify) => classify.run(out),
            Command::Run(run) => run.run(out),
            Command::Inspect(inspect) => inspect.run(out),
            Command::Train(train) => train.run(out),
            Command::Bench(bench) => bench.run(out),
            Command::Info => info::run(out),
        }
    }
}

fn main() -> ExitCode {
    match Command::parse().run(&mut io::stdout()) {
        Err(error) if !is_closed_pipe(&error) => {
            report(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether a reader such as `head` has seen enough. Errors from anything but our own printing carry
/// a context, so only a bare one counts.
fn is_closed_pipe(error: &Error) -> bool {
    let outermost = error.chain().next().and_then(|cause| cause.downcast_ref::<io::Error>());
    outermost.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints an error with its causes.
fn report(error: &Error) {
    // If standard error is closed too, the exit status is all that is left to tell.
    _ = writeln!(io::stderr(), "error: {error:#}");
}
