//! Writing a file so that nobody ever finds half of it.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Writes under a temporary name in the same folder, syncs, and then renames. It also removes what
/// killed writes of the same file left.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace even a device, such as `/dev/null`.
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    remove_partial(&path.with_file_name("."), |name| path.file_name() == Some(name.as_ref()));
    let (partial, mut file) = create_partial(path)?;
    // The file stays open, and so locked, until it has its final name.
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| _ = fs::remove_file(&partial))
}

/// A new temporary file, with a lock that tells [`remove_partial`] that its writer lives. The system
/// releases the lock however the writer ends.
fn create_partial(path: &Path) -> io::Result<(PathBuf, File)> {
    loop {
        let tag = RandomState::new().hash_one(std::process::id());
        let partial = path.with_added_extension(format!("{tag:016x}.partial"));
        let file = File::create_new(&partial)?;
        // Where the file system has no locks, `remove_partial` gets none either, and removes nothing.
        _ = file.lock();
        // Until it was locked it looked abandoned, so another writer may have removed it.
        if partial.try_exists()? {
            return Ok((partial, file));
        }
    }
}

/// Removes what killed calls of [`write()`] left in a folder, of the files whose names `is_own`
/// accepts. Files that are still being written stay, and so do those that this user may not remove.
pub fn remove_partial(folder: &Path, is_own: impl Fn(&str) -> bool) {
    let is_partial = |file: &str| -> Option<bool> {
        let (name, tag) = file.strip_suffix(".partial")?.rsplit_once('.')?;
        Some(is_own(name) && tag.len() == 16 && u64::from_str_radix(tag, 16).is_ok())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().and_then(is_partial) == Some(true)
            // Opening a pipe would wait for ever.
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_removes_only_the_abandoned_files_of_its_own_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        let (abandoned, _) = create_partial(&path).unwrap();
        let (in_progress, _open) = create_partial(&path).unwrap();
        let (of_another, _) = create_partial(&folder.path().join("another")).unwrap();
        write(&path, b"whole").unwrap();
        assert_eq!(
            [abandoned, in_progress, of_another].map(|path| path.exists()),
            [false, true, true]
        );
    }

    #[test]
    fn writers_of_one_file_never_remove_each_other_s_work() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| write(&path, b"whole").unwrap()));
            }
        });
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
