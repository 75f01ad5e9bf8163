//! The log that `ONEDNN_VERBOSE` turns on, in oneDNN's columns, on standard output.

use crate::cpu::workers;
use oxidnn_primitives::Error;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Once};
use std::{env, fmt};

const REFUSALS: u8 = 1;
pub(crate) const EXECUTIONS: u8 = 2;
pub(crate) const CREATIONS: u8 = 4;

static TOPICS: LazyLock<AtomicU8> = LazyLock::new(|| {
    let setting = env::var("ONEDNN_VERBOSE").or_else(|_| env::var("DNNL_VERBOSE"));
    setting.unwrap_or_default().split(',').map(topics).fold(0, |all, more| all | more).into()
});

fn topics(word: &str) -> u8 {
    match word {
        "error" | "check" | "dispatch" => REFUSALS,
        "1" | "profile_exec" => EXECUTIONS,
        "profile_create" => CREATIONS,
        "2" | "profile" => EXECUTIONS | CREATIONS,
        "all" => REFUSALS | EXECUTIONS | CREATIONS,
        _ => 0,
    }
}

pub(crate) fn set_level(level: i32) {
    TOPICS.store(topics(&level.to_string()), Ordering::Relaxed);
}

pub(crate) fn shows(topic: u8) -> bool {
    TOPICS.load(Ordering::Relaxed) & topic != 0
}

pub(crate) fn print(line: fmt::Arguments<'_>) {
    static HEADER: Once = Once::new();
    // A closed stream must not fail the computation.
    let write = |line: fmt::Arguments<'_>| _ = writeln!(io::stdout(), "onednn_verbose,v1,{line}");
    HEADER.call_once(|| {
        write(format_args!("info,oxidnn v{}", env!("CARGO_PKG_VERSION")));
        if let Ok(cpu) = workers() {
            write(format_args!("info,cpu,runtime:OpenMP,nthr:{}", cpu.threads()));
            write(format_args!("info,cpu,isa:{}", cpu.isa()));
        }
        write(format_args!(
            "primitive,info,template:operation,engine,primitive,implementation,prop_kind,\
             memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
        ));
    });
    write(line);
}

pub(crate) fn refusal(error: &Error) {
    if shows(REFUSALS) {
        print(format_args!("primitive,error,{error}"));
    }
}

/// With `OXIDNN_ANNOUNCE`, shows that the loader took this library, even in a program that never calls it.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static ANNOUNCE: extern "C" fn() = {
    extern "C" fn announce() {
        if env::var_os("OXIDNN_ANNOUNCE").is_some_and(|value| !value.is_empty() && value != "0") {
            _ = writeln!(io::stderr(), "oxidnn {} stands in for oneDNN", env!("CARGO_PKG_VERSION"));
        }
    }
    announce
};
