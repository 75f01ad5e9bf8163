//! Scaling, cropping and normalising, as a model's configuration asks.

use super::resize::{Axis, Filter, resize};
use anyhow::{Result, ensure};
use image::RgbImage;
use oxidnn::Tensor;

const MAX_SIDE: u32 = 4096;

/// How an image is brought to the size from which the square is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub(crate) enum Fit {
    /// Its shorter side gets that size, and it keeps its proportions.
    #[default]
    #[serde(rename = "center")]
    ShorterSide,
    /// Both sides get that size.
    #[serde(rename = "squash")]
    Squash,
}

/// Where the square begins when the margin around it is odd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Centring {
    /// As in transformers.
    RoundDown,
    /// As in torchvision, and so in timm.
    RoundToEven,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Preprocessing {
    /// The height and width of the network's input.
    pub(crate) side: u32,
    /// The part of the scaled image's shorter side that the square covers.
    pub(crate) crop_fraction: f64,
    pub(crate) fit: Fit,
    pub(crate) centring: Centring,
    pub(crate) filter: Filter,
    /// A value from 0 to 255 becomes `(value * scale - mean) / deviation`.
    pub(crate) scale: f64,
    pub(crate) mean: [f32; 3],
    pub(crate) deviation: [f32; 3],
}

/// Another view of an image than the central one, to train on.
#[derive(Clone, Copy)]
pub(crate) struct Variation {
    /// Where the square lies within its margins, across and down, from 0 to just below 1.
    pub(crate) position: [f32; 2],
    pub(crate) mirrored: bool,
}

impl Preprocessing {
    /// What is usual for ImageNet, and timm's default.
    pub(crate) fn imagenet(side: u32) -> Self {
        Preprocessing {
            side,
            crop_fraction: 0.875,
            fit: Fit::ShorterSide,
            centring: Centring::RoundToEven,
            filter: Filter::Bicubic,
            scale: 1.0 / 255.0,
            mean: [0.485, 0.456, 0.406],
            deviation: [0.229, 0.224, 0.225],
        }
    }

    /// The same, but nothing is cut off.
    pub(crate) fn whole(side: u32) -> Self {
        Preprocessing { crop_fraction: 1.0, fit: Fit::Squash, ..Preprocessing::imagenet(side) }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Preprocessing { side, crop_fraction, deviation, .. } = self;
        ensure!((1..=MAX_SIDE).contains(side), "the size {side} should be from 1 to {MAX_SIDE}");
        ensure!(
            (0.1..=1.0).contains(crop_fraction),
            "crop_pct {crop_fraction} should be from 0.1 to 1"
        );
        ensure!(!deviation.contains(&0.0), "the standard deviations {deviation:?} include zero");
        Ok(())
    }

    /// The dimensions of a batch of one image.
    pub(crate) fn dims(&self) -> [usize; 4] {
        [1, 3, self.side as usize, self.side as usize]
    }

    pub(crate) fn apply(&self, image: &RgbImage) -> Result<Tensor> {
        let mut planes = vec![0.0; self.dims().iter().product()];
        self.write(image, None, &mut planes);
        Ok(Tensor::from_slice(&self.dims(), &planes)?)
    }

    /// Fills one image's part of a batch.
    pub(crate) fn write(&self, image: &RgbImage, variation: Option<Variation>, planes: &mut [f32]) {
        let axes = self.axes([image.width(), image.height()], variation);
        let is_ready = image.dimensions() == (self.side, self.side)
            && axes.iter().all(|axis| axis.size == u64::from(self.side));
        let resized = (!is_ready).then(|| resize(image, axes, self.filter));
        let pixels = resized.as_ref().unwrap_or(image).as_chunks::<3>().0;

        for (channel, plane) in planes.chunks_exact_mut(pixels.len()).enumerate() {
            let (mean, deviation) = (self.mean[channel], self.deviation[channel]);
            for (value, pixel) in plane.iter_mut().zip(pixels) {
                *value = ((f64::from(pixel[channel]) * self.scale) as f32 - mean) / deviation;
            }
        }
        if variation.is_some_and(|variation| variation.mirrored) {
            planes.chunks_exact_mut(self.side as usize).for_each(<[f32]>::reverse);
        }
    }

    fn axes(&self, sides: [u32; 2], variation: Option<Variation>) -> [Axis; 2] {
        let (side, shorter) = (u64::from(self.side), u64::from(sides[0].min(sides[1])));
        let uncropped = (side as f64 / self.crop_fraction) as u64;
        [0, 1].map(|axis| {
            let size = match self.fit {
                Fit::ShorterSide => uncropped * u64::from(sides[axis]) / shorter,
                Fit::Squash => uncropped,
            };
            let margin = size - side;
            let start = match (variation, self.centring) {
                (Some(Variation { position, .. }), _) => {
                    ((margin + 1) as f64 * f64::from(position[axis])) as u64
                }
                (None, Centring::RoundDown) => margin / 2,
                (None, Centring::RoundToEven) => (margin as f64 / 2.0).round_ties_even() as u64,
            };
            Axis { size, kept: start..start + side }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_down_and_each_library_centres_in_its_own_way() {
        let timm = Preprocessing { crop_fraction: 0.95, ..Preprocessing::imagenet(224) };
        let sizes_and_starts = |rules: Preprocessing| {
            rules.axes([451, 300], None).map(|axis| (axis.size, axis.kept.start))
        };
        assert_eq!(sizes_and_starts(timm), [(353, 64), (235, 6)]);
        let centring = Centring::RoundDown;
        assert_eq!(sizes_and_starts(Preprocessing { centring, ..timm }), [(353, 64), (235, 5)]);
        assert_eq!(sizes_and_starts(Preprocessing { fit: Fit::Squash, ..timm }), [(235, 6); 2]);
    }

    #[test]
    fn a_variation_moves_the_square_from_edge_to_edge_and_mirrors_it() {
        let image = RgbImage::from_fn(5, 2, |x, _| image::Rgb([x as u8; 3]));
        let (mean, deviation) = ([0.0; 3], [1.0; 3]);
        let plain = Preprocessing { crop_fraction: 1.0, ..Preprocessing::imagenet(2) };
        let plain = Preprocessing { scale: 1.0, mean, deviation, ..plain };
        for (place, mirrored, row) in [(0.0, false, [0.0, 1.0]), (0.999, true, [4.0, 3.0])] {
            let mut planes = [f32::NAN; 12];
            plain.write(&image, Some(Variation { position: [place; 2], mirrored }), &mut planes);
            assert_eq!(planes, *[row; 6].as_flattened());
        }
    }
}
