//! `oxidnn bench problems`.

use super::job::Job;
use super::notation::Problem;
use super::plans::Plans;
use super::timing::{Budget, Timings, gflops, milliseconds, parse_seconds};
use anyhow::{Context, Result, ensure};
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;
use oxidnn::primitives::Cpu;
use serde::Serialize;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::{fs::File, path::PathBuf, time::Duration};

const CALLS: usize = 5;

/// Time single primitives, one for each line of a file
///
/// Prints tab-separated rows with the median time of a call. Converting the data to the layouts
/// that the primitive chose is not timed.
#[derive(Args)]
#[command(after_long_help = FILE_FORMAT)]
pub(crate) struct Problems {
    /// Lines such as `conv infer any mb1ic64ih56oc64kh3sh1ph1 4`; with -, each line of standard
    /// input is answered as it comes
    file: PathBuf,
    /// How long to repeat each problem
    #[arg(long, default_value = "0.1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print a JSON object for each problem, with its planning time and a probe of its result
    #[arg(long)]
    json: bool,
}

const FILE_FORMAT: &str = "\
Each line has five columns, and # starts a comment:
  primitive  with sizes: conv, deconv, pool_max, pool_avg, bnorm, resample_nearest, resample_linear
             with one shape: softmax, lnorm, relu, gelu, reorder
             with two shapes: matmul, add, mul, concat
             conv, deconv and matmul may end in :bf16 (to f32) or :int8 (u8 times i8, to i32)
  pass       infer, train (forward), bwd_d (data gradient) or bwd_w (weight gradient)
  layout     any, nchw or nhwc
  problem    shapes such as 128x384:384x1536, or sizes as in oneDNN's benchdnn: g groups, mb batch,
             ic and oc channels, and the square ih size, oh resampled size, kh kernel, sh stride,
             dh dilation (from 0) and ph padding, with w in place of h for a line and d for a cube
  count      how often the layer occurs in its network; it is only passed on";

/// A line that holds a problem.
struct Row {
    place: String,
    columns: Vec<String>,
    problem: Problem,
}

#[derive(Serialize)]
struct Report {
    problem: String,
    ms: f64,
    gflops: f64,
    implementation: String,
    plan_us: f64,
    probe: f64,
}

/// A job, which is kept for as long as the rows repeat its problem.
struct Latest {
    problem: Problem,
    job: Job,
    probe: Option<f64>,
}

impl Problems {
    pub(super) fn run(self, out: &mut dyn Write) -> Result<()> {
        if self.file.as_os_str() == "-" {
            let source = "standard input";
            return self.answer(source, rows(source, io::stdin()), out);
        }
        let source = self.file.display().to_string();
        let file = File::open(&self.file).with_context(|| format!("cannot read {source}"))?;
        // A mistake in the last line should not wait for all the timings before it.
        let rows = rows(&source, file).collect::<Result<Vec<_>>>()?;
        self.answer(&source, rows.into_iter().map(Ok), out)
    }

    fn answer(
        &self,
        source: &str,
        rows: impl Iterator<Item = Result<Row>>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let (cpu, mut latest, mut rows) = (Cpu::new()?, None, rows.peekable());
        ensure!(rows.peek().is_some(), "{source} holds no problem; --help describes its lines");
        if !self.json {
            writeln!(out, "primitive\tpass\tlayout\tproblem\tcount\tms\tgflops\timpl")?;
        }
        for row in rows {
            let Row { place, columns, problem } = row?;
            let line = self.measure(&cpu, &columns, problem, &mut latest).context(place)?;
            writeln!(out, "{line}")?;
        }
        Ok(())
    }

    fn measure(
        &self,
        cpu: &Cpu,
        columns: &[String],
        problem: Problem,
        latest: &mut Option<Latest>,
    ) -> Result<String> {
        let kept = match latest.take().filter(|latest| latest.problem == problem) {
            Some(same) => same,
            None => Latest { job: Job::prepare(cpu, &problem)?, problem, probe: None },
        };
        let Latest { problem, job, probe } = latest.insert(kept);

        let time = job.measure(cpu, Budget { calls: CALLS, time: self.seconds })?.median();
        let (ms, gflops) = (milliseconds(time), gflops(job.plan.flops(), time));
        let implementation = format!("{}:{}", job.plan.implementation(), cpu.isa());
        if !self.json {
            return Ok(format!("{}\t{ms:.4}\t{gflops:.1}\t{implementation}", columns.join("\t")));
        }

        let budget = Budget { calls: CALLS, time: Duration::ZERO };
        let planning = Timings::measure(budget, || Plans::new(cpu, problem).map(drop))?;
        let plan_us = milliseconds(planning.median()) * 1e3;
        let probe = *probe.insert(probe.map_or_else(|| job.probe(cpu), Ok)?);
        let problem = columns.join(" ");
        Ok(serde_json::to_string(&Report { problem, ms, gflops, implementation, plan_us, probe })?)
    }
}

fn rows(source: &str, bytes: impl Read) -> impl Iterator<Item = Result<Row>> {
    // As `oxidnn_files::text::decode`, but piece by piece. A comment may be in any encoding.
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes);
    // After a lone carriage return, a comment would swallow the next problem.
    let lines = BufReader::new(text).lines().flat_map(|line| match line {
        Ok(line) => line.split('\r').map(|line| Ok(line.to_owned())).collect(),
        Err(error) => vec![Err(error)],
    });
    let row = move |(number, line): (usize, io::Result<String>)| {
        let place = format!("{source}, line {number}");
        let line = line.context(place.clone())?;
        let content = line.split_once('#').map_or(&*line, |(content, _)| content);
        let columns = Vec::from_iter(content.split_whitespace().map(String::from));
        if columns.is_empty() {
            return Ok(None);
        }
        Ok(Some(Row {
            problem: content.parse::<Problem>().context(place.clone())?,
            place,
            columns,
        }))
    };
    (1..).zip(lines).map(row).filter_map(Result::transpose)
}
