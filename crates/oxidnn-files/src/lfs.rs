//! Cloning without git-lfs leaves a few lines of text in place of each large file.

/// Gives the reason to refuse a file that begins as such a pointer does.
pub fn refuse_pointer(beginning: &[u8]) -> Result<(), &'static str> {
    match beginning.starts_with(b"version https://git-lfs") {
        true => Err("it is a git-lfs pointer; fetch the real file with `git lfs pull`"),
        false => Ok(()),
    }
}
