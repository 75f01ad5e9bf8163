//! Writing a file so that nobody ever finds half of it.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;

/// Writes under a temporary name in the same folder, syncs, and then renames.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace even a device, such as `/dev/null`.
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let tag = RandomState::new().hash_one(std::process::id());
    let partial = path.with_added_extension(format!("{tag:016x}.partial"));
    let mut file = File::create_new(&partial)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| _ = fs::remove_file(&partial))
}

/// Removes what a killed [`write()`] left of the files with these names. Nobody may be writing them.
pub fn remove_partial(folder: &Path, names: &[&str]) -> io::Result<()> {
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
