//! One folder of images for each class.

use super::{Dataset, Images};
use crate::train::{parallel, progress::Progress};
use crate::{files, photo};
use anyhow::{Context, Result, ensure};
use flate2::Crc;
use image::{ImageFormat, ImageReader};
use oxidnn::Cpu;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Decodes every image once and keeps only its path. Knowing the broken ones from the start gives
/// the same split and the same batches as if they were not there.
pub(super) fn read(root: &Path) -> Result<Dataset> {
    let folders = Vec::from_iter(visible_entries(root)?.into_iter().filter(|path| path.is_dir()));
    let mut candidates = Vec::new();
    for folder in &folders {
        find_images(folder, &mut |path| candidates.push((folder, path)))?;
    }
    let progress = Progress::new(candidates.len() as u64)?;
    let checksums = parallel::map(Cpu::new()?.threads(), candidates.iter(), |(_, path)| {
        progress.advance(1, "checking the images".to_owned());
        files::read(path, |bytes| photo::decode(bytes).map(|_| checksum(bytes)))
    });
    drop(progress);

    let (mut classes, mut labels, mut paths) = (Vec::new(), Vec::new(), Vec::new());
    let (mut whole, mut current) = (Crc::new(), None);
    for ((folder, path), checksum) in candidates.into_iter().zip(checksums) {
        let warn = |error: &_| _ = writeln!(io::stderr(), "warning: skipping an image: {error:#}");
        let Ok(checksum) = checksum.inspect_err(warn) else { continue };
        if current.replace(folder) != Some(folder) {
            let name = folder.file_name().unwrap_or_default().display().to_string();
            whole.update(name.as_bytes());
            classes.push(name);
        }
        whole.update(&checksum.to_le_bytes());
        labels.push(classes.len() - 1);
        paths.push(path);
    }
    ensure!(
        classes.len() >= 2,
        "it should hold a folder of images for each of two classes or more, or the four IDX files \
         of MNIST, but {} of its folders have images",
        classes.len()
    );
    Ok(Dataset { classes, labels, images: Images::Files(paths), checksum: whole.sum() })
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Sorted, because the order of a listing differs from one disk to another.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

fn find_images(folder: &Path, found: &mut dyn FnMut(PathBuf)) -> Result<()> {
    for path in visible_entries(folder)? {
        if path.is_dir() {
            // A link to a folder could lead in a circle.
            if !path.is_symlink() {
                find_images(&path, found)?;
            }
        } else if looks_like_image(&path) {
            found(path);
        }
    }
    Ok(())
}

/// By its name or its first bytes. Formats that we cannot decode count too, and so get a warning.
fn looks_like_image(path: &Path) -> bool {
    // Opening a pipe would wait for ever.
    if path.exists() && !path.is_file() {
        return false;
    }
    let sniff = || ImageReader::open(path)?.with_guessed_format();
    ImageFormat::from_path(path).is_ok()
        || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("heic"))
        || sniff().is_ok_and(|reader| reader.format().is_some())
}
