//! Reading and writing whole files, with errors that name them.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

pub(crate) fn read<T>(path: &Path, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let decoded = fs::read(path).map_err(Into::into).and_then(|bytes| decode(&bytes));
    decoded.with_context(|| format!("cannot read {}", path.display()))
}

/// Writes under a temporary name and then renames, so that nobody ever finds half a file. Missing
/// folders are made.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_added_extension(format!("{:016x}.partial", fastrand::u64(..)));
    let attempt = || -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create_new(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&partial, path)
    };
    let outcome = attempt().inspect_err(|_| _ = fs::remove_file(&partial));
    outcome.with_context(|| format!("cannot write {}", path.display()))
}
