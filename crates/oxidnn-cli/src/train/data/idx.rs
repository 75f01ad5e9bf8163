//! The four IDX files in which MNIST and its relatives come.

use super::{Dataset, Images};
use crate::{files, idx};
use anyhow::{Context, Result, ensure};
use flate2::Crc;
use std::path::{Path, PathBuf};

pub(super) fn is_in(folder: &Path) -> bool {
    let has_part =
        |part| find(folder, part, "images", 3).is_ok() || find(folder, part, "labels", 1).is_ok();
    ["train", "t10k"].into_iter().any(has_part)
}

pub(super) fn read(folder: &Path) -> Result<Dataset> {
    let (mut pixels, mut labels, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    for part in ["train", "t10k"] {
        let [count, height, width] = append(folder, part, "images", &mut pixels)?;
        let [label_count] = append(folder, part, "labels", &mut labels)?;
        ensure!(count == label_count, "{part} has {count} images, but {label_count} labels");
        sizes.push((count, [width, height]));
    }
    let ((training, size), (_, other)) = (sizes[0], sizes[1]);
    ensure!(size == other, "train has images of {size:?} pixels, but t10k of {other:?}");
    let last_class = labels.iter().copied().max().unwrap_or(0);
    ensure!(last_class > 0, "all images have the same label");

    let mut crc = Crc::new();
    [training, size[0], size[1]].iter().for_each(|number| crc.update(&number.to_le_bytes()));
    [&pixels, &labels].into_iter().for_each(|bytes| crc.update(bytes));
    let ([width, height], training) = (size, training as usize);
    Ok(Dataset {
        classes: (0..=last_class).map(|class| class.to_string()).collect(),
        labels: labels.into_iter().map(usize::from).collect(),
        images: Images::Grey { pixels, width, height },
        given_training: Some(training),
        part_folders: None,
        checksum: crc.sum(),
    })
}

/// Some archivers unpack `train-images-idx3-ubyte.gz` as `train-images.idx3-ubyte`.
fn find(folder: &Path, part: &str, kind: &str, axes: usize) -> Result<PathBuf> {
    let names = [('-', ""), ('-', ".gz"), ('.', ""), ('.', ".gz")]
        .map(|(mark, ending)| format!("{part}-{kind}{mark}idx{axes}-ubyte{ending}"));
    let found = names.iter().map(|name| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{} is missing, with or without .gz", names[0]))
}

/// Adds a file's values to `values`, and returns its dimensions.
fn append<const AXES: usize>(
    folder: &Path,
    part: &str,
    kind: &str,
    values: &mut Vec<u8>,
) -> Result<[u32; AXES]> {
    files::read(&find(folder, part, kind, AXES)?, |bytes| idx::decode(bytes, values))
}
