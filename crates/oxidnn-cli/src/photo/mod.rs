//! From an image file to a network's input.

mod preprocessing;
mod resize;

pub(crate) use preprocessing::{Centring, Fit, Preprocessing, Variation};
pub(crate) use resize::Filter;

use crate::files;
use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits, RgbImage};
use std::{io::Cursor, path::Path};

pub(crate) fn open(path: &Path) -> Result<RgbImage> {
    files::read(path, decode)
}

/// Decodes an image by its content and turns it upright. Transparency is dropped and not blended,
/// as it was when the models were trained.
pub(crate) fn decode(bytes: &[u8]) -> Result<RgbImage> {
    let format = image::guess_format(bytes).ok().filter(|format| format.reading_enabled());
    let format = format.context("it is not a PNG, JPEG, GIF, BMP or WebP image")?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;

    let (width, height) = decoder.dimensions();
    ensure!(width > 0 && height > 0, "it has no pixels");
    let room = Limits::default().reserve(decoder.total_bytes());
    room.with_context(|| format!("{width}x{height} pixels are too many"))?;

    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}
