//! `oxidnn bench problems`.

use super::job::Job;
use super::notation::Problem;
use super::timing::{gflops, milliseconds, parse_seconds};
use anyhow::{Context, Result};
use clap::Args;
use oxidnn::primitives::Cpu;
use std::{fs, io::Write, path::PathBuf, time::Duration};

/// Time single primitives, one for each line of a file
///
/// Prints tab-separated rows with the median time of a call. Converting the data to the layouts
/// that the primitive chose is not timed.
#[derive(Args)]
#[command(after_long_help = FILE_FORMAT)]
pub(crate) struct Problems {
    /// Lines such as `conv infer any mb1ic64ih56oc64kh3sh1ph1 4`
    file: PathBuf,
    /// How long to repeat each problem
    #[arg(long, default_value = "0.1", value_parser = parse_seconds)]
    seconds: Duration,
}

const FILE_FORMAT: &str = "\
Each line has five columns, and # starts a comment:
  primitive  conv, pool_max, pool_avg or bnorm
  pass       infer, train (forward), bwd_d (data gradient) or bwd_w (weight gradient)
  layout     any, nchw or nhwc
  problem    g groups, mb batch, ic and oc channels, and the square ih size, kh kernel,
             sh stride, dh dilation (from 0) and ph padding, as in oneDNN's benchdnn
  count      how often the layer occurs in its network; it is only passed on";

impl Problems {
    pub(super) fn run(self, out: &mut dyn Write) -> Result<()> {
        let (cpu, file) = (Cpu::new()?, self.file.display());
        let text = fs::read_to_string(&self.file).with_context(|| format!("cannot read {file}"))?;
        let place = |number: usize| format!("{file}, line {number}");

        // A mistake in the last line should not wait for all the timings before it.
        let mut rows = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split_once('#').map_or(line, |(content, _)| content).trim();
            if !line.is_empty() {
                rows.push((number, line, line.parse().with_context(|| place(number))?));
            }
        }

        writeln!(out, "primitive\tpass\tlayout\tproblem\tcount\tms\tgflops\timpl")?;
        for (number, line, problem) in rows {
            let figures = self.measure(&cpu, &problem).with_context(|| place(number))?;
            writeln!(out, "{}\t{figures}", Vec::from_iter(line.split_whitespace()).join("\t"))?;
        }
        Ok(())
    }

    /// The last three columns.
    fn measure(&self, cpu: &Cpu, problem: &Problem) -> Result<String> {
        let mut job = Job::prepare(cpu, problem)?;
        let time = job.measure(cpu, self.seconds)?.median();
        let (ms, gflops) = (milliseconds(time), gflops(job.plan.flops(), time));
        Ok(format!("{ms:.4}\t{gflops:.1}\t{}:{}", job.plan.implementation(), cpu.isa()))
    }
}
