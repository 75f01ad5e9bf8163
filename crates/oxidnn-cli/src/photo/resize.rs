//! Resizing that gives the same pixels as Pillow's, with which the models were trained and scored.
//!
//! It filters rows and then columns, in fixed point, and rounds to 8 bits after each pass. Only the
//! part that will be kept is computed, so a very long image costs no more than a square one.

use image::{Rgb, RgbImage};
use std::ops::Range;

/// The fractional bits of a weight. Beside 8 bits of value, two are left for sign and overshoot.
const PRECISION: u32 = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Filter {
    Bilinear,
    #[default]
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Filter::Bilinear => 1.0,
            Filter::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Filter::Bilinear => 1.0 - x,
            // Keys' cubic with a = -0.5.
            Filter::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Filter::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        }
    }
}

/// What becomes of one axis: it is scaled to `size` pixels, and those in `kept` remain.
pub(super) struct Axis {
    pub(super) size: u64,
    pub(super) kept: Range<u64>,
}

/// The source pixels that make one pixel of the result.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Axis {
    fn taps(&self, source_size: u32, filter: Filter) -> Vec<Taps> {
        let scale = f64::from(source_size) / self.size as f64;
        // Shrinking widens the filter, against aliasing.
        let spread = scale.max(1.0);
        let radius = filter.radius() * spread;
        let taps = |position: u64| {
            let centre = (position as f64 + 0.5) * scale;
            let first = (centre - radius + 0.5) as usize;
            let end = ((centre + radius + 0.5) as usize).min(source_size as usize);
            let weights = (first..end).map(|x| filter.weight((x as f64 - centre + 0.5) / spread));
            let total: f64 = weights.clone().sum();
            let fixed = |weight: f64| (weight / total * f64::from(1 << PRECISION)).round() as i32;
            Taps { first, weights: weights.map(fixed).collect() }
        };
        self.kept.clone().map(taps).collect()
    }
}

impl Taps {
    fn blend<'a>(&self, pixels: impl Iterator<Item = &'a [u8; 3]>) -> [u8; 3] {
        let mut sums = [1 << (PRECISION - 1); 3];
        for (weight, pixel) in self.weights.iter().zip(pixels) {
            for channel in 0..3 {
                sums[channel] += weight * i32::from(pixel[channel]);
            }
        }
        sums.map(|sum| (sum >> PRECISION).clamp(0, 255) as u8)
    }
}

/// Scales and crops an image, whose axes are given as across and down.
pub(super) fn resize(image: &RgbImage, [across, down]: [Axis; 2], filter: Filter) -> RgbImage {
    let (columns, rows) = (across.taps(image.width(), filter), down.taps(image.height(), filter));
    let top = rows.first().map_or(0, |taps| taps.first);
    let bottom = rows.last().map_or(0, |taps| taps.first + taps.weights.len());

    let source_rows = image.as_chunks().0.chunks_exact(image.width() as usize);
    let mut narrowed = Vec::with_capacity((bottom - top) * columns.len());
    for row in source_rows.take(bottom).skip(top) {
        narrowed.extend(columns.iter().map(|taps| taps.blend(row[taps.first..].iter())));
    }
    RgbImage::from_fn(columns.len() as u32, rows.len() as u32, |x, y| {
        let taps = &rows[y as usize];
        let column = &narrowed[(taps.first - top) * columns.len() + x as usize..];
        Rgb(taps.blend(column.iter().step_by(columns.len())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checksums are of Pillow 12's `image.resize(size, filter).crop(box)`.
    #[test]
    fn gives_the_pixels_of_pillow() {
        let photo = crate::photo::decode(include_bytes!("../../assets/chelsea.png")).unwrap();
        let checksum = |axes, filter| -> u64 {
            let resized = resize(&photo, axes, filter);
            (1..).zip(resized.iter()).map(|(position, &value)| position * u64::from(value)).sum()
        };
        let cropped = || [Axis { size: 384, kept: 80..304 }, Axis { size: 256, kept: 16..240 }];
        let stretched = || [Axis { size: 37, kept: 0..37 }, Axis { size: 411, kept: 0..411 }];
        assert_eq!(checksum(cropped(), Filter::Bilinear), 1249440552395);
        assert_eq!(checksum(stretched(), Filter::Bilinear), 124122881517);
        assert_eq!(checksum(cropped(), Filter::Bicubic), 1249411080967);
        assert_eq!(checksum(stretched(), Filter::Bicubic), 124123768395);
    }
}
