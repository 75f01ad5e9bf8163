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

/// Removes what a killed [`write`] left of the files with these names. Nobody may be writing them.
pub(crate) fn remove_partial(folder: &Path, names: &[&str]) -> io::Result<()> {
    let is_partial = |file: &str| -> Option<bool> {
        let (name, tag) = file.strip_suffix(".partial")?.rsplit_once('.')?;
        Some(names.contains(&name) && tag.len() == 16 && u64::from_str_radix(tag, 16).is_ok())
    };
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().and_then(is_partial) == Some(true) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
