//! One folder of images for each class.

use super::{Dataset, Images};
use crate::train::{parallel, progress::Progress};
use crate::{files, photo};
use anyhow::{Context, Result, bail, ensure};
use flate2::Crc;
use image::{ImageFormat, ImageReader};
use oxidnn::Cpu;
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// Words in the names of the parts into which a published data set is split.
const TRAINING_WORDS: [&str; 2] = ["train", "training"];
const HELD_OUT_WORDS: [&str; 5] = ["test", "testing", "val", "valid", "validation"];

/// Decodes every image once and keeps only its path. Knowing the broken ones from the start gives
/// the same split and the same batches as if they were not there.
pub(super) fn read(root: &Path) -> Result<Dataset> {
    let (folders, files): (Vec<_>, Vec<_>) =
        visible_entries(root)?.into_iter().partition(|path| path.is_dir());
    // A link within a class is not followed to a class, to what holds the whole set, or in a circle.
    let mut barred = HashSet::<_>::from_iter(root.canonicalize()?.ancestors().map(Path::to_owned));
    barred.extend(folders.iter().flat_map(fs::canonicalize));
    let mut candidates = Vec::new();
    for folder in &folders {
        let mut seen = HashSet::new();
        let mut is_new = |real: PathBuf| !barred.contains(&real) && seen.insert(real);
        find_images(folder, &mut is_new, &mut |path| candidates.push((folder, path)));
    }
    let mut with_candidates = Vec::from_iter(candidates.iter().map(|(folder, _)| *folder));
    with_candidates.dedup();
    ensure_not_split(&with_candidates)?;
    let progress = Progress::new(candidates.len() as u64)?;
    let checksums = parallel::map(Cpu::new()?.threads(), candidates.iter(), |(_, path)| {
        progress.advance(1, "checking the images".to_owned());
        files::read(path, |bytes| photo::decode(bytes).map(|_| checksum(bytes)))
    });
    drop(progress);

    let (mut with_images, mut labels, mut paths) = (Vec::new(), Vec::new(), Vec::new());
    let mut whole = Crc::new();
    for ((folder, path), checksum) in candidates.into_iter().zip(checksums) {
        let skip = |error: &_| warn(format_args!("skipping an image: {error:#}"));
        let Ok(checksum) = checksum.inspect_err(skip) else { continue };
        if with_images.last() != Some(&folder) {
            whole.update(name(folder).as_bytes());
            with_images.push(folder);
        }
        whole.update(&checksum.to_le_bytes());
        labels.push(with_images.len() - 1);
        paths.push(path);
    }
    for folder in folders.iter().filter(|folder| with_images.binary_search(folder).is_err()) {
        warn(format_args!("{} has no usable image, so it is not a class", folder.display()));
    }
    if let Some(loose) = files.iter().find(|path| looks_like_image(path)) {
        warn(format_args!("skipping images outside the classes' folders, such as {}", name(loose)));
    }
    let classes = Vec::from_iter(with_images.into_iter().map(|folder| name(folder)));
    ensure!(
        classes.len() >= 2,
        "it should hold a folder of images for each of two classes or more, or the four IDX files \
         of MNIST, but {} of its folders have images",
        classes.len()
    );
    Ok(Dataset { classes, labels, images: Images::Files(paths), checksum: whole.sum() })
}

/// The parts would pass for classes, and the run would learn nothing. A class may be named `train`
/// too, so every name has to be that of a part.
fn ensure_not_split(folders: &[&PathBuf]) -> Result<()> {
    let has_word = |folder: &Path, words: &[&str]| {
        let name = name(folder).to_lowercase();
        name.split(|letter: char| !letter.is_alphabetic()).any(|word| words.contains(&word))
    };
    let others = Vec::from_iter(folders.iter().filter(|each| !has_word(each, &HELD_OUT_WORDS)));
    match others[..] {
        [part] if folders.len() > 1 && has_word(part, &TRAINING_WORDS) => bail!(
            "its folders are the parts of a data set, not classes; use --data {}",
            part.display()
        ),
        _ => Ok(()),
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

fn warn(message: fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "warning: {message}");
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

/// What cannot be listed, such as `lost+found`, is skipped.
fn find_images(
    folder: &Path,
    is_new: &mut dyn FnMut(PathBuf) -> bool,
    found: &mut dyn FnMut(PathBuf),
) {
    let skip = |error: &_| warn(format_args!("skipping a folder: {error:#}"));
    for path in visible_entries(folder).inspect_err(skip).unwrap_or_default() {
        if path.is_dir() {
            if path.canonicalize().is_ok_and(&mut *is_new) {
                find_images(&path, is_new, found);
            }
        } else if looks_like_image(&path) {
            found(path);
        }
    }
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
