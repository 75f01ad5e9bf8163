//! `info`, and what all commands share.

use crate::sandbox::{Outcome, Sandbox, assert_says};
use std::io;

#[test]
fn follows_the_environment() {
    let sandbox = Sandbox::new();
    let settings = [("OXIDNN_NUM_THREADS", "3"), ("OXIDNN_MAX_ISA", "portable")];
    let report = sandbox.oxidnn("info").envs(settings).succeeds();
    assert_says(&report, &["cpu: ", "instruction set: portable ", "threads: 3\n"]);

    for name in ["OXIDNN_NUM_THREADS", "OXIDNN_MAX_ISA"] {
        sandbox.oxidnn("info").env(name, "many").fails_saying(&[name, "many"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_that_may_use_one_cpu_has_one_thread() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let first = allowed.trim().split([',', '-']).next().unwrap();

    let mut pinned = std::process::Command::new("taskset");
    pinned.args(["-c", first, crate::sandbox::OXIDNN, "info"]).env_remove("OXIDNN_NUM_THREADS");
    assert_says(&pinned.succeeds(), &["threads: 1\n"]);
}

#[test]
fn help_names_the_commands_and_settings_and_misuse_has_status_two() {
    let sandbox = Sandbox::new();
    let help = sandbox.oxidnn("--help").succeeds();
    assert_says(&help, &["classify", "bench", "info", "OXIDNN_VERBOSE", "HF_TOKEN"]);
    assert_says(&sandbox.oxidnn("clasify").exits_with(2).1, &["similar", "classify"]);
    assert_says(&sandbox.oxidnn("classify --top 0").exits_with(2).1, &["--top"]);
    assert_says(&sandbox.oxidnn("bench problems x --seconds=-1").exits_with(2).1, &["--seconds"]);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    assert_eq!(Sandbox::new().oxidnn("info").stdout(writer).exits_with(0).1, "");
}
