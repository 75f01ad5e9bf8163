//! The files that look like images, in each folder within a folder. Nothing is decoded here.

use anyhow::{Context, Error, Result};
use image::{ImageFormat, ImageReader};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(super) struct Listing {
    pub(super) path: PathBuf,
    /// Sorted by name.
    pub(super) folders: Vec<Folder>,
    /// One of the images that lie beside the folders, if there are any.
    pub(super) loose_image: Option<PathBuf>,
    /// Why some folders, at any depth, could not be listed.
    pub(super) errors: Vec<Error>,
    /// Where links are not followed: to one of the folders, or to what holds them.
    barred: HashSet<PathBuf>,
}

pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// At any depth.
    pub(super) images: Vec<PathBuf>,
}

impl Listing {
    pub(super) fn of(path: &Path) -> Result<Self> {
        Listing::new(path, HashSet::new())
    }

    /// The listing of one of its folders.
    pub(super) fn enter(&self, folder: &Folder) -> Result<Self> {
        Listing::new(&folder.path, self.barred.clone())
    }

    fn new(path: &Path, mut barred: HashSet<PathBuf>) -> Result<Self> {
        let (paths, files): (Vec<_>, Vec<_>) =
            visible_entries(path)?.into_iter().partition(|path| path.is_dir());
        barred.extend(path.canonicalize()?.ancestors().map(Path::to_owned));
        barred.extend(paths.iter().flat_map(fs::canonicalize));

        let (mut folders, mut errors) = (Vec::new(), Vec::new());
        for path in paths {
            let (mut seen, mut images) = (HashSet::new(), Vec::new());
            let mut is_new = |real: PathBuf| !barred.contains(&real) && seen.insert(real);
            find_images(&path, &mut is_new, &mut |found| match found {
                Ok(image) => images.push(image),
                Err(error) => errors.push(error),
            });
            folders.push(Folder { path, images });
        }
        let loose_image = files.into_iter().find(|path| looks_like_image(path));
        Ok(Listing { path: path.to_owned(), folders, loose_image, errors, barred })
    }

    pub(super) fn with_images(&self) -> impl Iterator<Item = &Folder> {
        self.folders.iter().filter(|folder| !folder.images.is_empty())
    }
}

pub(super) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Sorted, because the order of a listing differs from one disk to another.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

/// `found` also gets the error of each folder that cannot be listed, such as `lost+found`.
fn find_images(
    folder: &Path,
    is_new: &mut dyn FnMut(PathBuf) -> bool,
    found: &mut dyn FnMut(Result<PathBuf>),
) {
    for path in visible_entries(folder).map_err(|error| found(Err(error))).unwrap_or_default() {
        if path.is_dir() {
            if path.canonicalize().is_ok_and(&mut *is_new) {
                find_images(&path, is_new, found);
            }
        } else if looks_like_image(&path) {
            found(Ok(path));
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
