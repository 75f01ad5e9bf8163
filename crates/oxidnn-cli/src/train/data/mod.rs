//! Labelled images, and batches of them.

mod folders;
mod idx;
mod listing;
mod parts;

use super::parallel;
use crate::photo::{self, Preprocessing, Variation};
use anyhow::{Context, Result, ensure};
use image::RgbImage;
use oxidnn::{Cpu, Tensor, nn::Random};
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// One in this many of each class's files is held out.
const HELD_OUT_SHARE: usize = 5;

pub(super) struct Dataset {
    pub(super) classes: Vec<String>,
    /// The class of each image.
    labels: Vec<usize>,
    images: Images,
    /// If the data set comes split, its first so many images are to train on, and the rest held out.
    given_training: Option<usize>,
    /// The folders that those two parts came from.
    pub(super) part_folders: Option<[PathBuf; 2]>,
    /// A CRC-32 of the contents, which does not depend on where they are.
    checksum: u32,
}

enum Images {
    /// Each is decoded whenever a batch needs it.
    Files(Vec<PathBuf>),
    Grey {
        pixels: Vec<u8>,
        width: u32,
        height: u32,
    },
}

/// How to read a folder of images. A resumed run must find the very images that it began with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Current,
    /// As for checkpoints of versions 1 and 2: each folder is a class, and TIFF is skipped.
    BeforeVersion3,
}

/// The numbers of images.
pub(super) struct Split {
    pub(super) training: Vec<usize>,
    pub(super) held_out: Vec<usize>,
}

pub(super) struct Batch {
    pub(super) images: Tensor,
    pub(super) labels: Tensor,
}

impl Dataset {
    pub(super) fn open(folder: &Path, reading: Reading) -> Result<Self> {
        let data =
            if idx::is_in(folder) { idx::read(folder) } else { folders::read(folder, reading) };
        data.with_context(|| format!("cannot train on {}", folder.display()))
    }

    fn len(&self) -> usize {
        self.labels.len()
    }

    /// How many images there are, without a held-out part that the data set came with.
    pub(super) fn training_pool(&self) -> usize {
        self.given_training.unwrap_or(self.len())
    }

    /// The side of a square that holds any image, if all have one size.
    pub(super) fn side(&self) -> Option<u32> {
        match self.images {
            Images::Files(_) => None,
            Images::Grey { width, height, .. } => Some(width.max(height)),
        }
    }

    /// Tells one data set from another. These words are part of the checkpoint's format.
    pub(super) fn fingerprint(&self) -> String {
        let (images, classes) = (self.len(), self.classes.len());
        format!("{images} images in {classes} classes, checksum {:08x}", self.checksum)
    }

    /// Neither part is empty, and the training part has two images or more.
    pub(super) fn split(&self, random: &Random) -> Result<Split> {
        let mut split = Split { training: Vec::new(), held_out: Vec::new() };
        if let Some(training) = self.given_training {
            split.training.extend(0..training);
            split.held_out.extend(training..self.len());
        } else {
            let mut members = vec![Vec::new(); self.classes.len()];
            self.labels.iter().enumerate().for_each(|(image, &class)| members[class].push(image));
            for (class, mut images) in (0..).zip(members) {
                random.fork(class).shuffle(&mut images);
                let count = (images.len() / HELD_OUT_SHARE).max(1).min(images.len() - 1);
                split.held_out.extend(&images[..count]);
                split.training.extend(&images[count..]);
            }
        }
        ensure!(
            split.training.len() >= 2 && !split.held_out.is_empty(),
            "{} images are too few to train on some and hold others out",
            self.len()
        );
        Ok(split)
    }

    /// With `augmentation`, each photo is varied by its own fork of that generator. IDX images never
    /// are: they are centred already, and a mirrored digit is no digit.
    pub(super) fn batch(
        &self,
        numbers: &[usize],
        preprocessing: &Preprocessing,
        augmentation: Option<&Random>,
    ) -> Result<Batch> {
        let (threads, augmentation) = match self.images {
            Images::Files(_) => (Cpu::new()?.threads(), augmentation),
            // Copying these takes less time than starting a thread.
            Images::Grey { .. } => (1, None),
        };
        let [_, channels, height, width] = preprocessing.dims();
        let (size, mut values) = (channels * height * width, Vec::new());
        let total = size.saturating_mul(numbers.len());
        values.try_reserve_exact(total).context("the batch is too large")?;
        values.resize(total, 0.0);

        let fill = |(&number, planes): (&usize, &mut [f32])| {
            let variation = augmentation.map(|random| vary(&mut random.fork(number as u64)));
            preprocessing.write(&self.image(number)?, variation, planes);
            Ok(())
        };
        let outcomes = parallel::map(threads, numbers.iter().zip(values.chunks_mut(size)), fill);
        outcomes.into_iter().collect::<Result<()>>()?;
        let labels = Vec::from_iter(numbers.iter().map(|&number| self.labels[number] as i64));
        Ok(Batch {
            images: Tensor::from_slice(&[numbers.len(), channels, height, width], &values)?,
            labels: Tensor::from_slice(&[numbers.len()], &labels)?,
        })
    }

    fn image(&self, number: usize) -> Result<RgbImage> {
        match self.images {
            Images::Files(ref paths) => photo::open(&paths[number])
                .context("an image has changed since the run began; put it back and use --resume"),
            Images::Grey { ref pixels, width, height } => {
                let size = width as usize * height as usize;
                let grey = pixels[number * size..][..size].iter();
                let coloured = Vec::from_iter(grey.map(|&value| [value; 3])).into_flattened();
                RgbImage::from_raw(width, height, coloured).context("the images are too large")
            }
        }
    }
}

fn vary(random: &mut Random) -> Variation {
    Variation { position: [random.unit(), random.unit()], mirrored: random.unit() < 0.5 }
}

fn warn(message: fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "warning: {message}");
}
