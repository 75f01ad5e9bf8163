//! A temporary folder in which to run the command.

use serde_json::Value;
use std::process::{Command, Output};
use std::{fs, path::PathBuf};
use tempfile::TempDir;

pub(crate) const OXIDNN: &str = env!("CARGO_BIN_EXE_oxidnn");

const HUB_SETTINGS: [&str; 6] = [
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_TOKEN_PATH",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HF_HUB_OFFLINE",
    "TRANSFORMERS_OFFLINE",
];

pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Sandbox(TempDir::with_prefix("oxidnn é ").unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// The command, with arguments that are split at spaces and none of the user's settings.
    pub(crate) fn oxidnn(&self, arguments: &str) -> Command {
        let mut command = Command::new(OXIDNN);
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        for name in ["OXIDNN_NUM_THREADS", "OXIDNN_MAX_ISA", "OXIDNN_VERBOSE"] {
            command.env_remove(name);
        }
        for name in HUB_SETTINGS {
            command.env_remove(name);
        }
        command.env("HF_HOME", self.path("huggingface"));
        // An endpoint that is not a URL keeps every test away from the real hub.
        command.env("HF_ENDPOINT", "not a URL").env("NO_PROXY", "*");
        command.env("OXIDNN_CACHE", self.path("cache"));
        command
    }
}

pub(crate) trait Outcome {
    /// Checks the exit status, and returns standard output and standard error.
    fn exits_with(&mut self, status: i32) -> (String, String);

    #[track_caller]
    fn succeeds(&mut self) -> String {
        self.exits_with(0).0
    }

    #[track_caller]
    fn prints_json(&mut self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    /// Checks for an ordinary error, not a panic, that says each of `phrases`.
    #[track_caller]
    fn fails_saying(&mut self, phrases: &[&str]) {
        assert_says(&self.exits_with(1).1, phrases);
    }
}

impl Outcome for Command {
    #[track_caller]
    fn exits_with(&mut self, expected: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "{stdout}{stderr}");
        (stdout, stderr)
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// Text as Windows programs save it: in UTF-8 and in both kinds of UTF-16, after a byte-order mark.
pub(crate) fn with_byte_order_marks(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}
