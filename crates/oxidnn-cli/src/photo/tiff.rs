//! The first page of a TIFF file.
//!
//! The `tiff` crate unpacks the samples, and they become colours here. Going through `image` would
//! refuse palettes, YCbCr and grey with alpha, and would take premultiplied alpha for straight.

use super::ensure_room;
use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, Rgba, RgbaImage, metadata::Orientation};
use std::io::Cursor;
use tiff::decoder::Decoder;
use tiff::tags::{ByteOrder, SampleFormat, Tag};

type File<'a> = Decoder<Cursor<&'a [u8]>>;

/// Values of the tag `ExtraSamples`.
const PREMULTIPLIED_ALPHA: u16 = 1;
const STRAIGHT_ALPHA: u16 = 2;
/// A value of the tag `Compression`.
const JPEG: u16 = 7;

/// Either byte order, as TIFF or as BigTIFF.
pub(crate) fn is_tiff(bytes: &[u8]) -> bool {
    matches!(bytes, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

/// The page as RGBA, and how to turn it upright.
pub(super) fn decode(bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let mut file = Decoder::new(Cursor::new(bytes))?;
    let (width, height) = file.dimensions()?;
    ensure_room((width, height), (u64::from(width) * u64::from(height)).saturating_mul(4))?;
    ensure_whole_picture(&mut file, bytes.len())?;
    let model = ColourModel::of(&mut file)?;
    let samples = Samples::read(&marked_as_grey(bytes, &mut file)?)?;
    let colours = model.channels();
    ensure!(samples.channels >= colours, "it has too few channels for its kind of colour");

    // As in other readers, a further channel that the file does not explain is alpha.
    let extras = file.find_tag_unsigned_vec(Tag::ExtraSamples)?.unwrap_or(vec![STRAIGHT_ALPHA]);
    let alpha = (colours..samples.channels)
        .zip(extras)
        .find(|(_, kind)| [PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA].contains(kind));

    let image = RgbaImage::from_fn(width, height, |x, y| {
        let opacity = alpha.map_or(1.0, |(channel, _)| samples.get(x, y, channel));
        let divisor = match alpha {
            Some((_, PREMULTIPLIED_ALPHA)) if opacity > 0.0 => opacity,
            _ => 1.0,
        };
        let [red, green, blue] = model.rgb(|channel| samples.get(x, y, channel) / divisor);
        Rgba([red, green, blue, opacity].map(|value| (value * 255.0 + 0.5) as u8))
    });
    let orientation = file.find_tag_unsigned(Tag::Orientation)?.and_then(Orientation::from_exif);
    Ok((image.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

/// Refuses what the crate would decode, without a word, to another picture than the real one.
fn ensure_whole_picture(file: &mut File<'_>, length: usize) -> Result<()> {
    let is_preview = file.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.unwrap_or(0) & 1 == 1;
    ensure!(!is_preview, "its first page is only a preview, as in a camera's raw file");
    let fill_order = file.find_tag_unsigned::<u16>(Tag::FillOrder)?;
    ensure!(fill_order != Some(2), "TIFF with reversed bits (FillOrder 2) is not supported");
    if file.find_tag_unsigned(Tag::Compression)? == Some(JPEG) {
        for tags in
            [[Tag::StripOffsets, Tag::StripByteCounts], [Tag::TileOffsets, Tag::TileByteCounts]]
        {
            let [starts, sizes] = tags.map(|tag| file.find_tag_unsigned_vec::<usize>(tag));
            let mut chunks = starts?.into_iter().flatten().zip(sizes?.into_iter().flatten());
            let is_whole = chunks.all(|(start, size)| start.saturating_add(size) <= length);
            ensure!(is_whole, "it is cut short");
        }
    }
    Ok(())
}

/// A copy whose `PhotometricInterpretation` is 1, grey. Only for such a file does the crate give
/// every channel just as it is stored.
fn marked_as_grey(bytes: &[u8], file: &mut File<'_>) -> Result<Vec<u8>> {
    let is_big_endian = file.byte_order() == ByteOrder::BigEndian;
    let short = |value: u16| if is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    // A directory has a count and then its entries. BigTIFF's fields are wider.
    let (count_size, entry_size, value_at) =
        if bytes[2..4] == short(43) { (8, 20, 12) } else { (2, 12, 8) };
    let directory = usize::try_from(file.ifd_pointer().context("it has no page")?.0)?;

    let mut copy = bytes.to_vec();
    let entry = copy[directory + count_size..]
        .chunks_exact_mut(entry_size)
        .find(|entry| entry[..2] == short(Tag::PhotometricInterpretation.to_u16()))
        .context("it does not say what its colours are")?;
    entry[2..4].copy_from_slice(&short(tiff::tags::Type::SHORT.to_u16()));
    entry[value_at..][..2].copy_from_slice(&short(1));
    Ok(copy)
}

enum ColourModel {
    WhiteIsZero,
    BlackIsZero,
    Rgb,
    /// All reds, then all greens, then all blues.
    Palette(Vec<u16>),
    Cmyk,
    YCbCr,
}

impl ColourModel {
    fn of(file: &mut File<'_>) -> Result<Self> {
        Ok(match file.get_tag_unsigned::<u16>(Tag::PhotometricInterpretation)? {
            0 => ColourModel::WhiteIsZero,
            1 => ColourModel::BlackIsZero,
            2 => ColourModel::Rgb,
            3 => {
                let bits = file.find_tag_unsigned_vec::<u8>(Tag::BitsPerSample)?;
                let bits = bits.and_then(|bits| bits.first().copied()).unwrap_or(1);
                let palette = file.get_tag_u16_vec(Tag::ColorMap)?;
                ensure!(bits <= 16 && palette.len() == 3 << bits, "its palette has the wrong size");
                ColourModel::Palette(palette)
            }
            5 => ColourModel::Cmyk,
            6 if file.find_tag_unsigned(Tag::Compression)? == Some(JPEG) => ColourModel::YCbCr,
            _ => bail!("its colours are not grey, RGB, a palette, CMYK or JPEG's YCbCr"),
        })
    }

    fn channels(&self) -> usize {
        match self {
            ColourModel::WhiteIsZero | ColourModel::BlackIsZero | ColourModel::Palette(_) => 1,
            ColourModel::Rgb | ColourModel::YCbCr => 3,
            ColourModel::Cmyk => 4,
        }
    }

    /// The samples and the result are from 0 to 1.
    fn rgb(&self, sample: impl Fn(usize) -> f32) -> [f32; 3] {
        match self {
            ColourModel::WhiteIsZero => [1.0 - sample(0); 3],
            ColourModel::BlackIsZero => [sample(0); 3],
            ColourModel::Rgb => [0, 1, 2].map(sample),
            ColourModel::Palette(palette) => {
                let size = palette.len() / 3;
                let index = (sample(0).min(1.0) * (size - 1) as f32 + 0.5) as usize;
                // Writers widen a byte by 256 or by 257, so the high byte is the exact one.
                [0, 1, 2].map(|channel| f32::from(palette[channel * size + index] >> 8) / 255.0)
            }
            ColourModel::Cmyk => [0, 1, 2].map(|ink| (1.0 - sample(ink)) * (1.0 - sample(3))),
            ColourModel::YCbCr => {
                let (luma, [blue, red]) = (sample(0), [1, 2].map(|at| sample(at) - 128.0 / 255.0));
                [luma + 1.402 * red, luma - 0.34414 * blue - 0.71414 * red, luma + 1.772 * blue]
            }
        }
    }
}

struct Samples {
    bytes: Vec<u8>,
    /// Of each sample. 32 means a float.
    bits: usize,
    channels: usize,
    /// The distances in bits from a sample to that of the next column, row and channel.
    strides: [usize; 3],
}

impl Samples {
    fn read(grey_file: &[u8]) -> Result<Self> {
        let mut file = Decoder::new(Cursor::new(grey_file))?;
        let (kind, layout) = (file.colortype()?, file.image_buffer_layout()?);
        let (bits, channels) = (usize::from(kind.bit_depth()), usize::from(kind.num_samples()));
        let format = (layout.sample_format, bits);
        ensure!(
            matches!(format, (SampleFormat::Uint, 1 | 2 | 4 | 8 | 16) | (SampleFormat::IEEEFP, 32)),
            "its samples are not unsigned integers of 1, 2, 4, 8 or 16 bits, or floats of 32"
        );
        ensure_room(file.dimensions()?, layout.complete_len as u64)?;
        let mut bytes = vec![0; layout.complete_len];
        file.read_image_bytes(&mut bytes)?;

        // Measurements, such as heights in metres, would all come out white.
        let mut floats = bytes.as_chunks().0.iter().map(|&float| f32::from_ne_bytes(float));
        let is_picture = bits < 32 || floats.all(|float| (0.0..=1.0).contains(&float));
        ensure!(is_picture, "its floats are not all from 0 to 1");

        let [row, plane] =
            [layout.row_stride, layout.plane_stride].map(|size| 8 * size.map_or(0, usize::from));
        let strides =
            if layout.planes > 1 { [bits, row, plane] } else { [bits * channels, row, bits] };
        Ok(Samples { bytes, bits, channels, strides })
    }

    /// From 0 to 1.
    fn get(&self, x: u32, y: u32, channel: usize) -> f32 {
        let [across, down, deep] = self.strides;
        let at = x as usize * across + y as usize * down + channel * deep;
        let bytes = &self.bytes[at / 8..];
        match self.bits {
            32 => f32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            16 => f32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) / 65535.0,
            bits => {
                let largest = u8::MAX >> (8 - bits);
                f32::from((bytes[0] >> (8 - bits - at % 8)) & largest) / f32::from(largest)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::photo::decode;

    /// An uncompressed file of 2x1 pixels, with `strips` and these tags, all of type SHORT.
    fn file(bits: u16, channels: u16, tags: &[(Tag, &[u16])], strips: &[&[u8]]) -> Vec<u8> {
        let mut bytes = [&b"MM\0*\0\0\0\0"[..], &strips.concat()].concat();
        let sizes = Vec::from_iter(strips.iter().map(|strip| strip.len() as u16));
        let starts = Vec::from_iter((0..sizes.len() as u16).map(|strip| 8 + strip * sizes[0]));
        let basics: [(Tag, &[u16]); 6] = [
            (Tag::ImageWidth, &[2]),
            (Tag::ImageLength, &[1]),
            (Tag::BitsPerSample, &[bits]),
            (Tag::SamplesPerPixel, &[channels]),
            (Tag::StripOffsets, &starts),
            (Tag::StripByteCounts, &sizes),
        ];
        let mut directory = ((basics.len() + tags.len()) as u16).to_be_bytes().to_vec();
        for (tag, values) in basics.iter().chain(tags) {
            let mut value = Vec::from_iter(values.iter().flat_map(|value| value.to_be_bytes()));
            if value.len() > 4 {
                let offset = bytes.len() as u32;
                bytes.append(&mut value);
                value.extend(offset.to_be_bytes());
            }
            value.resize(4, 0);
            let head = [tag.to_u16(), 3, 0, values.len() as u16].map(u16::to_be_bytes);
            directory.extend(head.into_iter().flatten().chain(value));
        }
        let offset = bytes.len() as u32;
        bytes[4..8].copy_from_slice(&offset.to_be_bytes());
        [bytes, directory, vec![0; 4]].concat()
    }

    const fn colours(model: &'static [u16]) -> (Tag, &'static [u16]) {
        (Tag::PhotometricInterpretation, model)
    }
    const GREY: (Tag, &[u16]) = colours(&[1]);
    const RGB: (Tag, &[u16]) = colours(&[2]);
    const STRAIGHT: (Tag, &[u16]) = (Tag::ExtraSamples, &[STRAIGHT_ALPHA]);
    const FLOAT: (Tag, &[u16]) = (Tag::SampleFormat, &[3]);

    #[test]
    fn each_kind_of_alpha_is_blended() {
        // White at a fifth of full opacity, and then a colour that cannot be seen.
        let premultiplied = (Tag::ExtraSamples, &[PREMULTIPLIED_ALPHA][..]);
        let planar = (Tag::PlanarConfiguration, &[2][..]);
        let floats = [1.0, 0.2, 0.0, 0.0].map(f32::to_be_bytes);
        for (number, bytes) in [
            file(8, 4, &[RGB, STRAIGHT], &[&[255, 255, 255, 51, 9, 9, 9, 0]]),
            file(8, 4, &[RGB], &[&[255, 255, 255, 51, 9, 9, 9, 0]]),
            file(8, 4, &[RGB, premultiplied], &[&[51, 51, 51, 51, 0, 0, 0, 0]]),
            file(8, 2, &[GREY, STRAIGHT], &[&[255, 51, 9, 0]]),
            file(8, 2, &[GREY, STRAIGHT, planar], &[&[255, 9], &[51, 0]]),
            file(8, 3, &[GREY, (Tag::ExtraSamples, &[0, 2])], &[&[255, 7, 51, 9, 7, 0]]),
            file(8, 2, &[colours(&[0]), STRAIGHT], &[&[0, 51, 9, 0]]),
            file(4, 2, &[GREY, STRAIGHT], &[&[0xf3, 0x90]]),
            file(16, 2, &[GREY, premultiplied], &[&[51, 51, 51, 51, 0, 0, 0, 0]]),
            file(32, 2, &[GREY, STRAIGHT, FLOAT], &[floats.as_flattened()]),
            file(8, 5, &[colours(&[5]), STRAIGHT], &[&[0, 0, 0, 0, 51, 9, 9, 9, 9, 0]]),
        ]
        .iter()
        .enumerate()
        {
            assert_eq!(*decode(bytes).unwrap(), [153, 153, 153, 128, 128, 128], "file {number}");
        }
    }

    #[test]
    fn opaque_files_keep_their_colours() {
        let palette = (Tag::ColorMap, &[0, 0xff00, 0x0a0a, 0, 0x1414, 0][..]);
        let (spare, differences) = ((Tag::ExtraSamples, &[0][..]), (Tag::Predictor, &[2][..]));
        for bytes in [
            file(1, 1, &[colours(&[3]), palette], &[&[0b1000_0000]]),
            file(8, 4, &[RGB, spare, differences], &[&[255, 0, 0, 0, 1, 10, 20, 0]]),
            file(8, 3, &[RGB, (Tag::Orientation, &[2])], &[&[0, 10, 20, 255, 0, 0]]),
        ] {
            assert_eq!(*decode(&bytes).unwrap(), [255, 0, 0, 0, 10, 20]);
        }
    }

    #[test]
    fn what_would_come_out_wrong_is_refused() {
        let heights = [0.5, 812.0].map(f32::to_be_bytes);
        let cut_jpeg = [GREY, (Tag::Compression, &[JPEG]), (Tag::StripByteCounts, &[999])];
        for (bytes, reason) in [
            (file(8, 1, &[GREY, (Tag::NewSubfileType, &[1])], &[&[0, 0]]), "preview"),
            (file(1, 1, &[GREY, (Tag::FillOrder, &[2])], &[&[1]]), "FillOrder"),
            (file(32, 1, &[GREY, FLOAT], &[heights.as_flattened()]), "from 0 to 1"),
            (file(8, 1, &[GREY, (Tag::SampleFormat, &[2])], &[&[0, 0]]), "unsigned"),
            (file(8, 3, &[colours(&[8])], &[&[0; 6]]), "its colours are not"),
            (file(8, 1, &[RGB], &[&[0, 0]]), "too few channels"),
            (file(8, 1, &[colours(&[3]), (Tag::ColorMap, &[0; 6])], &[&[0, 9]]), "palette"),
            (file(8, 1, &cut_jpeg, &[b"\xff\xd8"]), "cut short"),
        ] {
            let error = format!("{:#}", decode(&bytes).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
