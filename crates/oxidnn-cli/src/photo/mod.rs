//! From an image file to a network's input.

mod preprocessing;
mod resize;
mod tiff;

pub(crate) use preprocessing::{Centring, Fit, Preprocessing, Variation};
pub(crate) use resize::Filter;
pub(crate) use tiff::is_tiff;

use crate::files;
use anyhow::{Context, Result, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use std::{io::Cursor, path::Path};

/// What shows through transparent pixels. Both black and white shapes stand out against this grey.
const BACKGROUND: u32 = 128;

pub(crate) fn open(path: &Path) -> Result<RgbImage> {
    files::read(path, decode)
}

/// Decodes an image by its content, turns it upright and blends it onto the background.
pub(crate) fn decode(bytes: &[u8]) -> Result<RgbImage> {
    let (mut image, orientation) =
        if is_tiff(bytes) { tiff::decode(bytes)? } else { decode_other_format(bytes)? };
    image.apply_orientation(orientation);
    Ok(blend(image))
}

fn decode_other_format(bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let format = image::guess_format(bytes).ok().filter(|format| format.reading_enabled());
    let format = format.context("it is not a PNG, JPEG, GIF, BMP, TIFF or WebP image")?;
    ensure!(format != ImageFormat::Jpeg || jpeg_has_its_end(bytes), "it is cut short");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    ensure_room(decoder.dimensions(), decoder.total_bytes())?;

    let orientation = decoder.orientation()?;
    let image = DynamicImage::from_decoder(decoder)?;
    // Many programs declare an alpha channel in a BMP and leave it at zero. Browsers show the picture.
    let has_unused_alpha = format == ImageFormat::Bmp
        && image.as_rgba8().is_some_and(|image| image.pixels().all(|pixel| pixel[3] == 0));
    Ok((if has_unused_alpha { image.into_rgb8().into() } else { image }, orientation))
}

/// Refuses an image before `bytes` of memory are spent on it.
fn ensure_room((width, height): (u32, u32), bytes: u64) -> Result<()> {
    ensure!(width > 0 && height > 0, "it has no pixels");
    let room = Limits::default().reserve(bytes);
    room.with_context(|| format!("{width}x{height} pixels are too many"))
}

fn blend(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [colour @ .., alpha] = image[(x, y)].0.map(u32::from);
        Rgb(colour.map(|value| ((value * alpha + BACKGROUND * (255 - alpha) + 127) / 255) as u8))
    })
}

/// The decoder paints what is missing grey, without a word. Segments are stepped over, because one
/// may hold a thumbnail with an end of its own.
fn jpeg_has_its_end(mut rest: &[u8]) -> bool {
    while let Some(at) = rest.iter().position(|&byte| byte == 0xff) {
        rest = &rest[at + 1..];
        match *rest {
            [0xd9, ..] => return true,
            // An escaped 0xff, padding, or a marker without a length.
            [0x00 | 0xff | 0x01 | 0xd0..=0xd8, ..] => {}
            [_, high, low, ..] => {
                let length = usize::from(u16::from_be_bytes([high, low]));
                rest = rest.get(1 + length..).unwrap_or_default();
            }
            _ => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use image::{Rgba, RgbaImage};

    fn round_trip(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        image.into().write_to(&mut file, format).unwrap();
        decode(file.get_ref()).unwrap().into_raw()
    }

    #[test]
    fn transparency_is_blended_onto_grey_in_every_format() {
        let pixels = [[0, 255], [255, 255], [0, 0], [255, 0], [0, 51], [255, 51]];
        let rgba = Vec::from_iter(pixels.map(|[grey, alpha]| [grey, grey, grey, alpha]));
        let image = DynamicImage::from(RgbaImage::from_raw(6, 1, rgba.into_flattened()).unwrap());
        let blended = [0, 255, 128, 128, 102, 153].map(|grey| [grey; 3]).concat();
        for (image, format) in [
            (image.clone(), ImageFormat::Png),
            (image.to_rgba16().into(), ImageFormat::Png),
            (image.to_luma_alpha8().into(), ImageFormat::Png),
            (image.to_luma_alpha16().into(), ImageFormat::Png),
            (image.clone(), ImageFormat::WebP),
            (image.clone(), ImageFormat::Bmp),
        ] {
            assert_eq!(
                round_trip(image.clone(), format),
                blended,
                "{format:?} {:?}",
                image.color()
            );
        }
        // A GIF's pixel is either opaque or invisible.
        assert_eq!(round_trip(image.crop_imm(0, 0, 4, 1), ImageFormat::Gif), blended[..12]);
    }

    #[test]
    fn alpha_that_is_zero_everywhere_is_ignored_only_in_a_bmp() {
        let image = RgbaImage::from_pixel(1, 1, Rgba([200, 30, 40, 0]));
        assert_eq!(round_trip(image.clone(), ImageFormat::Bmp), [200, 30, 40]);
        assert_eq!(round_trip(image, ImageFormat::Png), [128; 3]);
    }

    /// Other programs wrote the files, with a flat colour in each quarter. Pillow gives these
    /// colours for them, on a grey background.
    #[test]
    fn files_of_each_colour_type_have_the_colours_of_pillow() {
        let colours = [[200, 30, 40], [20, 160, 60], [30, 60, 190], [250, 240, 120]];
        let with_hole = [colours[0], [128; 3], colours[2], colours[3]];
        for (file, colours) in [
            (&include_bytes!("samples/cmyk.jpg")[..], colours),
            (include_bytes!("samples/progressive-grey.jpg"), [82, 107, 66, 229].map(|y| [y; 3])),
            (include_bytes!("samples/transparent-palette.png"), with_hole),
            (include_bytes!("samples/transparent-colour.png"), with_hole),
            (include_bytes!("samples/transparent-big.tif"), with_hole),
            (include_bytes!("samples/palette.tif"), colours),
            (include_bytes!("samples/ycbcr.tif"), colours),
        ] {
            let image = decode(file).unwrap();
            for (place, wanted) in [(4, 4), (12, 4), (4, 12), (12, 12)].into_iter().zip(colours) {
                let got = image[place].0;
                let is_close =
                    got.iter().zip(wanted).all(|(got, wanted)| got.abs_diff(wanted) <= 2);
                assert!(is_close, "{got:?} should be {wanted:?}");
            }
        }
    }
}
