//! Scaling, cropping and normalising, as a model's configuration asks.

use super::resize::{Axis, Filter, resize};
use anyhow::{Result, ensure};
use image::RgbImage;
use oxidnn::Tensor;

const MAX_SIDE: u32 = 4096;

/// How an image is brought to the size from which the square is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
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

impl Preprocessing {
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
        let square = resize(image, self.axes([image.width(), image.height()]), self.filter);
        let mut planes = Vec::with_capacity(square.len());
        for channel in 0..3 {
            let scaled = square.pixels().map(|pixel| f64::from(pixel[channel]) * self.scale);
            let (mean, deviation) = (self.mean[channel], self.deviation[channel]);
            planes.extend(scaled.map(|value| (value as f32 - mean) / deviation));
        }
        Ok(Tensor::from_slice(&self.dims(), &planes)?)
    }

    fn axes(&self, sides: [u32; 2]) -> [Axis; 2] {
        let (side, shorter) = (u64::from(self.side), u64::from(sides[0].min(sides[1])));
        let uncropped = (side as f64 / self.crop_fraction) as u64;
        sides.map(|source| {
            let size = match self.fit {
                Fit::ShorterSide => uncropped * u64::from(source) / shorter,
                Fit::Squash => uncropped,
            };
            let start = match self.centring {
                Centring::RoundDown => (size - side) / 2,
                Centring::RoundToEven => ((size - side) as f64 / 2.0).round_ties_even() as u64,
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
        let timm = Preprocessing {
            side: 224,
            crop_fraction: 0.95,
            fit: Fit::ShorterSide,
            centring: Centring::RoundToEven,
            filter: Filter::Bicubic,
            scale: 1.0,
            mean: [0.0; 3],
            deviation: [1.0; 3],
        };
        let sizes_and_starts =
            |rules: Preprocessing| rules.axes([451, 300]).map(|axis| (axis.size, axis.kept.start));
        assert_eq!(sizes_and_starts(timm), [(353, 64), (235, 6)]);
        let centring = Centring::RoundDown;
        assert_eq!(sizes_and_starts(Preprocessing { centring, ..timm }), [(353, 64), (235, 5)]);
        assert_eq!(sizes_and_starts(Preprocessing { fit: Fit::Squash, ..timm }), [(235, 6); 2]);
    }
}
