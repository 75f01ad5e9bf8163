//! Reading and writing whole files, with errors that name them.

use anyhow::{Context, Result};
use oxidnn_files::atomic;
use std::{fs, path::Path};

pub(crate) fn read<T>(path: &Path, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let decoded = fs::read(path).map_err(Into::into).and_then(|bytes| {
        oxidnn_files::lfs::refuse_pointer(&bytes).map_err(anyhow::Error::msg)?;
        decode(&bytes)
    });
    decoded.with_context(|| format!("cannot read {}", path.display()))
}

/// Nobody ever finds half the file. Missing folders are made.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| atomic::write(path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}
