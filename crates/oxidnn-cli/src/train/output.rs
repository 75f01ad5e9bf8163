//! The folder of a run.
//!
//! The checkpoint is always written first, and the other files can be made from it. So a kill at any
//! moment leaves either none of a run's files, or all that it needs to go on.

use super::checkpoint::{self, Checkpoint};
use super::{plot, run::Run};
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use oxidnn_files::atomic;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

const CHECKPOINT: &str = "checkpoint.safetensors";
pub(super) const PLOT: &str = "training.svg";
const CONFIG: &str = "config.json";
const MODEL: &str = "model.safetensors";
const FILES: [&str; 4] = [CHECKPOINT, PLOT, CONFIG, MODEL];
const LOCK: &str = ".oxidnn-train.lock";

pub(super) struct Output {
    folder: PathBuf,
    /// Keeps a second run out. The system releases it however this one ends.
    _lock: File,
}

impl Output {
    /// Refuses a folder in which a run would replace a file that is not its own. Says whether it
    /// has a checkpoint.
    pub(super) fn ensure_usable(folder: &Path, resume: bool) -> Result<bool> {
        let shown = folder.display();
        // A link counts even if it leads nowhere.
        match FILES.into_iter().find(|name| folder.join(name).symlink_metadata().is_ok()) {
            Some(CHECKPOINT) => ensure!(
                resume,
                "{shown} holds an earlier run; add --resume to go on with it, or choose another --out"
            ),
            Some(name) => bail!(
                "{shown} holds {name} but no checkpoint, and it would be overwritten; choose \
                 another --out"
            ),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Makes the folder if need be, and has it to itself until it is dropped.
    pub(super) fn claim(folder: &Path, resume: bool) -> Result<Self> {
        let cannot_write = || format!("cannot write in {}", folder.display());
        fs::create_dir_all(folder).with_context(cannot_write)?;
        let lock = File::options().create(true).append(true).read(true).open(folder.join(LOCK));
        let lock = lock.with_context(cannot_write)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another run is using {}", folder.display()),
            outcome => outcome.with_context(cannot_write)?,
        }
        Output::ensure_usable(folder, resume)?;
        atomic::remove_partial(folder, |name| FILES.contains(&name));
        Ok(Output { folder: folder.to_owned(), _lock: lock })
    }

    pub(super) fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let path = self.folder.join(CHECKPOINT);
        path.symlink_metadata().is_ok().then(|| files::read(&path, checkpoint::decode)).transpose()
    }

    pub(super) fn save_epoch(&self, run: &Run<'_>) -> Result<()> {
        self.write(CHECKPOINT, &checkpoint::encode(&run.record, &run.state())?)?;
        self.save_plot(run)
    }

    pub(super) fn save_model(&self, run: &Run<'_>) -> Result<()> {
        // The model is written last, so with it the run has ended, and the files are the user's.
        if self.folder.join(MODEL).exists() && self.folder.join(CONFIG).exists() {
            return Ok(());
        }
        // A kill may have come between the last checkpoint and its plot.
        self.save_plot(run)?;
        self.write(CONFIG, run.record.config.as_bytes())?;
        let weights = run.network.parameters().save()?.with_metadata("format", "pt");
        self.write(MODEL, &weights.to_bytes()?)
    }

    fn save_plot(&self, run: &Run<'_>) -> Result<()> {
        self.write(PLOT, plot::draw(&run.record.history, run.record.settings.epochs)?.as_bytes())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        files::write(&self.folder.join(name), bytes)
    }
}
