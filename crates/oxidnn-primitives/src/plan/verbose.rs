//! The log that `OXIDNN_VERBOSE=1` turns on: tab-separated lines on standard error.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::{env, fmt};

pub(super) fn enabled() -> bool {
    static ENABLED: LazyLock<bool> = LazyLock::new(|| {
        env::var_os("OXIDNN_VERBOSE").is_some_and(|value| !value.is_empty() && value != "0")
    });
    *ENABLED
}

pub(super) fn log(line: fmt::Arguments<'_>) {
    if enabled() {
        // One write keeps the line whole, and a closed stream must not fail the computation.
        _ = io::stderr().write_all(format!("oxidnn\t{line}\n").as_bytes());
    }
}
