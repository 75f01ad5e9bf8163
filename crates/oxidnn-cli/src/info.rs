//! `oxidnn info`.

use anyhow::Result;
use oxidnn::primitives::{Cpu, Isa};
use std::{env, io::Write};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub(crate) fn run(out: &mut dyn Write) -> Result<()> {
    let cpu = Cpu::new()?;
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map_or("unknown", |core| core.brand().trim());
    let available: Vec<_> = Isa::available().into_iter().map(Isa::full_name).collect();

    writeln!(out, "version: {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cpu: {brand} ({})", env::consts::ARCH)?;
    writeln!(
        out,
        "instruction set: {} (available: {})",
        cpu.isa().full_name(),
        available.join(", ")
    )?;
    writeln!(out, "threads: {}", cpu.threads())?;
    Ok(())
}
