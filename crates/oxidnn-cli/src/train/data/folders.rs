//! One folder of images for each class, in one folder or in each part of a split data set.

use super::listing::{Folder, Listing, name};
use super::{Dataset, Images, Reading, parts::Parts, warn};
use crate::train::{parallel, progress::Progress};
use crate::{files, photo};
use anyhow::{Result, ensure};
use flate2::Crc;
use oxidnn::Cpu;
use std::path::{Path, PathBuf};

/// A folder with at least one image that can be decoded.
struct Checked {
    name: String,
    /// With the checksum of each.
    images: Vec<(PathBuf, u32)>,
}

/// Decodes every image once and keeps only its path. Knowing the broken ones from the start gives
/// the same split and the same batches as if they were not there.
pub(super) fn read(root: &Path, reading: Reading) -> Result<Dataset> {
    let Parts { training, held_out } = match reading {
        Reading::Current => Parts::find(Listing::of(root)?)?,
        Reading::BeforeVersion3 => Parts::unsplit(Listing::of(root)?),
    };
    let training_folder = training.path.clone();
    let mut folders = Vec::from_iter(check(training, reading)?.into_iter().enumerate());
    let classes = Vec::from_iter(folders.iter().map(|(_, folder)| folder.name.clone()));
    ensure!(
        classes.len() >= 2,
        "it should hold a folder of images for each of two classes or more, such folders in train \
         and val, or the four IDX files of MNIST, but {} of its folders have images",
        classes.len()
    );

    let (mut given_training, mut part_folders) = (None, None);
    for part in held_out {
        let held_out_folder = part.path.clone();
        let mut labelled = check_held_out(part, &classes)?;
        if !labelled.is_empty() {
            given_training = Some(folders.iter().map(|(_, folder)| folder.images.len()).sum());
            part_folders = Some([training_folder, held_out_folder]);
            folders.append(&mut labelled);
            break;
        }
    }

    let (mut labels, mut paths, mut whole) = (Vec::new(), Vec::new(), Crc::new());
    for (class, folder) in folders {
        // No name has a slash, so it marks where the held-out part begins.
        if given_training == Some(paths.len()) {
            whole.update(b"/");
        }
        whole.update(classes[class].as_bytes());
        for (path, checksum) in folder.images {
            whole.update(&checksum.to_le_bytes());
            labels.push(class);
            paths.push(path);
        }
    }
    let (images, checksum) = (Images::Files(paths), whole.sum());
    Ok(Dataset { classes, labels, images, given_training, part_folders, checksum })
}

/// The folders of a held-out part, each with the number of the class that has its name.
fn check_held_out(mut part: Listing, classes: &[String]) -> Result<Vec<(usize, Checked)>> {
    let class_named = |name: &str| {
        let (exact, lower) = (classes.iter().position(|class| class == name), name.to_lowercase());
        exact.or_else(|| classes.iter().position(|class| class.to_lowercase() == lower))
    };
    let is_class = |folder: &Folder| class_named(&name(&folder.path)).is_some();
    let shown = part.path.display().to_string();
    if !part.with_images().any(is_class) {
        warn(format_args!("skipping {shown}, which has no folder of a class that is trained on"));
        return Ok(Vec::new());
    }
    for folder in part.with_images().filter(|folder| !is_class(folder)) {
        warn(format_args!("skipping {}: no such class is trained on", folder.path.display()));
    }
    part.folders.retain(|folder| is_class(folder) && !folder.images.is_empty());

    let folders = check(part, Reading::Current)?.into_iter();
    let labelled = Vec::from_iter(folders.filter_map(|at| Some((class_named(&at.name)?, at))));
    for (class, name) in classes.iter().enumerate() {
        if !labelled.is_empty() && labelled.iter().all(|(label, _)| *label != class) {
            warn(format_args!("{shown} has no image of {name}, so the accuracy leaves it out"));
        }
    }
    Ok(labelled)
}

/// Warns of all that it leaves out.
fn check(listing: Listing, reading: Reading) -> Result<Vec<Checked>> {
    for error in &listing.errors {
        warn(format_args!("skipping a folder: {error:#}"));
    }
    let paths = Vec::from_iter(listing.folders.iter().flat_map(|folder| &folder.images));
    let progress = Progress::new(paths.len() as u64)?;
    let checksums = parallel::map(Cpu::new()?.threads(), paths.into_iter(), |path| {
        progress.advance(1, "checking the images".to_owned());
        files::read(path, |bytes| checksum_if_usable(bytes, reading))
    });
    drop(progress);

    let (mut checksums, mut checked) = (checksums.into_iter(), Vec::new());
    let skip = |error: &_| warn(format_args!("skipping an image: {error:#}"));
    for Folder { path, images } in listing.folders {
        let outcomes = images.into_iter().zip(&mut checksums);
        let usable = outcomes.filter_map(|(path, sum)| Some((path, sum.inspect_err(skip).ok()?)));
        let images = Vec::from_iter(usable);
        if images.is_empty() {
            warn(format_args!("{} has no usable image, so it is left out", path.display()));
        } else {
            checked.push(Checked { name: name(&path), images });
        }
    }
    if let Some(loose) = listing.loose_image {
        let loose = loose.display();
        warn(format_args!("skipping images outside the classes' folders, such as {loose}"));
    }
    Ok(checked)
}

fn checksum_if_usable(bytes: &[u8], reading: Reading) -> Result<u32> {
    let was_skipped = reading == Reading::BeforeVersion3 && photo::is_tiff(bytes);
    ensure!(!was_skipped, "an earlier oxidnn began this run without TIFF files");
    photo::decode(bytes)?;
    let mut crc = Crc::new();
    crc.update(bytes);
    Ok(crc.sum())
}
