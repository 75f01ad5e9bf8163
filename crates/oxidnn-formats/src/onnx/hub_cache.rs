//! The cache that `huggingface_hub` writes, in which a model's files are links out of its folder.
//!
//! ```text
//! CACHE/models--OWNER--NAME/snapshots/COMMIT/onnx/model.onnx_data   a link to the repository's blob
//! CACHE/models--OWNER--NAME/blobs/ETAG                              a file, or a link to a shared blob
//! CACHE/blobs/ab/ab12...                                            a file that repositories share
//! CACHE/blobs/.huggingface-shared-blobs                             marks the shared store
//! ```

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

const BLOBS: &str = "blobs";
const MARKER: &str = ".huggingface-shared-blobs";

/// Whether `link` leads to one of the blobs of the repository that holds the model's `folder`.
/// `target` is where the link ends. It and `folder` are real paths.
pub(super) fn leads_to_own_blob(folder: &Path, link: &Path, target: &Path) -> bool {
    let check = || -> Option<bool> {
        let is_snapshots = |path: &&Path| path.ends_with("snapshots");
        let mut parents = folder.ancestors().filter(is_snapshots).filter_map(Path::parent);
        let repository = parents.find(|path| name(path).contains("--"))?;
        let (own_blobs, shared_blobs) = (repository.join(BLOBS), repository.with_file_name(BLOBS));

        let blob = link.with_file_name(fs::read_link(link).ok()?);
        let is_own = fs::canonicalize(blob.parent()?).ok()? == own_blobs;
        let holder = target.parent()?;
        let is_shared = holder == shared_blobs.join(name(target).get(..2).unwrap_or_default())
            && shared_blobs.join(MARKER).is_file();
        Some(is_own && (holder == own_blobs || is_shared))
    };
    check() == Some(true)
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}
