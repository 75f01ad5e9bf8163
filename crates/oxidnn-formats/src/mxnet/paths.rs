//! How the two files of a checkpoint find each other.

use crate::{Error, Result};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The name and the epoch in `NAME-0000.params`. An epoch has four digits or more.
fn name_and_epoch(params: &Path) -> Option<(&str, u64)> {
    let (name, epoch) = params.file_name()?.to_str()?.strip_suffix(".params")?.rsplit_once('-')?;
    Some((name, epoch.parse().ok().filter(|_| epoch.len() >= 4)?))
}

/// The symbol file of a `.params` file that is named as a checkpoint's.
pub(crate) fn symbol_beside(params: &Path) -> Result<PathBuf> {
    let (name, _) = name_and_epoch(params).ok_or_else(|| {
        super::malformed(
            "arrays alone are no model; start from the NAME-symbol.json that uses them",
        )
    })?;
    Ok(params.with_file_name(format!("{name}-symbol.json")))
}

/// The `.params` file of the latest epoch beside a symbol file.
pub(crate) fn latest_params(symbol: &Path) -> Result<PathBuf> {
    let stem = symbol.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.strip_suffix("-symbol").unwrap_or(&stem);
    let latest = || {
        let folder = Path::new(".").join(symbol.parent().unwrap_or(symbol));
        let mut checkpoints = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = symbol.with_file_name(entry?.file_name());
            let epoch = name_and_epoch(&path).filter(|own| own.0 == name).map(|own| own.1);
            checkpoints.extend(epoch.map(|epoch| (epoch, path)));
        }
        let absent = || io::Error::new(io::ErrorKind::NotFound, "there is none, of any epoch");
        checkpoints.into_iter().max().map(|(_, path)| path).ok_or_else(absent)
    };
    let first = symbol.with_file_name(format!("{name}-0000.params"));
    latest().map_err(|error| Error::io(first, error))
}
