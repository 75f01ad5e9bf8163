//! The progress bars, which show only if standard error is a terminal.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar over a number of images. It vanishes when it is dropped.
pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new(images: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {speed} images/s, {eta} left")?
            .with_key(
                "speed",
                |state: &indicatif::ProgressState, text: &mut dyn std::fmt::Write| {
                    _ = write!(text, "{:.0}", state.per_sec());
                },
            );
        Ok(Progress(
            ProgressBar::new(images).with_style(style).with_finish(ProgressFinish::AndClear),
        ))
    }

    pub(super) fn advance(&self, images: usize, message: String) {
        self.0.set_message(message);
        self.0.inc(images as u64);
    }

    /// Hides the bar while `print` writes.
    pub(super) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
