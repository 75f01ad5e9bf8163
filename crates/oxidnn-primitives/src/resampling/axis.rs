//! Where each output of a resized axis lies among the inputs. All resizing uses this one rule.

/// How a coordinate becomes an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NearestRounding {
    /// Down. With [`Coordinates::PytorchAsymmetric`], this is `nearest` in PyTorch.
    Floor,
    /// Up.
    Ceil,
    /// To the nearest, and halves down, as ONNX does by default.
    HalfDown,
    /// To the nearest, and halves up, as in oneDNN and in PyTorch's `nearest-exact`.
    HalfUp,
}

/// Where output `o` of `m` lies among `n` inputs. The coordinate is held within the input, and an
/// axis with a scale of 1 stays as it is.
///
/// The scale `s` is `m/n` unless one is given, and the coordinate is then exact, so a tie is never
/// missed. With a given scale it is computed in `f32`, as ONNX Runtime does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Coordinates {
    /// At `(o + ½)/s − ½`.
    #[default]
    HalfPixel,
    /// At `o·(n − 1)/(s·n − 1)`, or at 0 if `m` is 1. PyTorch gives this no scale.
    AlignCorners,
    /// At `o/s`.
    Asymmetric,
    /// As `HalfPixel`, but at 0 if `m` is 1.
    PytorchHalfPixel,
    /// As `HalfPixel`, plus `(n − m/s)/2`, which keeps the centre in place when `m` was rounded.
    HalfPixelSymmetric,
    /// At `(o + ½)/s`, which ONNX calls `tf_half_pixel_for_nn`.
    HalfPixelUnshifted,
    /// At `o·(1/s)`, always in `f32`, as PyTorch's `nearest` computes it. For a few sizes, such as
    /// 26 to 22, that falls just short of a whole number which `Asymmetric` reaches.
    PytorchAsymmetric,
}

/// How many outputs an axis has for each input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisScale {
    /// A ratio of sizes.
    Ratio {
        /// The numerator.
        outputs: usize,
        /// The denominator.
        inputs: usize,
    },
    /// A number that the caller or a file gave.
    Given(f32),
}

impl AxisScale {
    /// The scale as a number.
    pub fn value(self) -> f64 {
        match self {
            AxisScale::Ratio { outputs, inputs } => outputs as f64 / inputs as f64,
            AxisScale::Given(scale) => scale.into(),
        }
    }
}

/// A place on an axis of the input. It may lie outside.
#[derive(Clone, Copy, Debug)]
pub struct AxisPosition {
    whole: i64,
    /// From 0 up to, but not including, 1.
    fraction: f64,
}

impl AxisPosition {
    /// A coordinate that was computed in `f32`.
    pub fn inexact(coordinate: f32) -> Self {
        let coordinate = f64::from(coordinate);
        let fraction = if coordinate.is_finite() { coordinate - coordinate.floor() } else { 0.0 };
        AxisPosition { whole: coordinate.floor() as i64, fraction }
    }

    fn exact(numerator: i128, denominator: i128) -> Self {
        let fraction = numerator.rem_euclid(denominator) as f64 / denominator as f64;
        AxisPosition { whole: numerator.div_euclid(denominator) as i64, fraction }
    }

    /// The coordinate as a number.
    pub fn value(self) -> f64 {
        self.whole as f64 + self.fraction
    }

    /// The index of the nearest of `len` inputs.
    pub fn nearest(self, rounding: NearestRounding, len: usize) -> usize {
        let (below, fraction) = self.within(len);
        let rounds_up = match rounding {
            NearestRounding::Floor => false,
            NearestRounding::Ceil => fraction > 0.0,
            NearestRounding::HalfDown => fraction > 0.5,
            NearestRounding::HalfUp => fraction >= 0.5,
        };
        below + usize::from(rounds_up)
    }

    /// The whole part and the fraction, once it is held within `len` inputs.
    pub(super) fn within(self, len: usize) -> (usize, f64) {
        match self.whole {
            ..0 => (0, 0.0),
            whole if whole >= len as i64 - 1 => (len - 1, 0.0),
            whole => (whole as usize, self.fraction),
        }
    }
}

/// One axis that is resized. It needs an input if it has an output.
#[derive(Clone, Copy, Debug)]
pub struct ResizedAxis {
    /// The size before.
    pub input: usize,
    /// The size after.
    pub output: usize,
    /// It differs from the ratio of the two where the output's size was rounded.
    pub scale: AxisScale,
}

/// A coordinate in `f32` that is this close to a half is a tie, as in ONNX Runtime.
const HALF_TOLERANCE: f64 = 1e-6;

impl ResizedAxis {
    /// With the ratio of the sizes as its scale.
    pub fn sized(input: usize, output: usize) -> Self {
        ResizedAxis { input, output, scale: AxisScale::Ratio { outputs: output, inputs: input } }
    }

    /// With the size that ONNX derives from a scale: the product, rounded down.
    pub fn scaled(input: usize, scale: f32) -> Self {
        // The product is in `f32`, as in the runtimes: there, 10 times the nearest to 0.7 is 7.
        let output = if scale == 1.0 { input } else { (input as f32 * scale) as usize };
        ResizedAxis { input, output, scale: AxisScale::Given(scale) }
    }

    /// Whether the scale is exactly the ratio of the sizes.
    pub fn has_own_ratio(&self) -> bool {
        match self.scale {
            AxisScale::Ratio { outputs, inputs } => {
                outputs as u128 * self.input as u128 == inputs as u128 * self.output as u128
            }
            AxisScale::Given(scale) => f64::from(scale) * self.input as f64 == self.output as f64,
        }
    }

    /// Whether the axis stays as it is.
    pub fn is_kept(&self) -> bool {
        self.input == self.output && self.has_own_ratio()
    }

    /// The input that output `at` copies.
    pub fn nearest(&self, at: usize, coordinates: Coordinates, rounding: NearestRounding) -> usize {
        let mut position = self.locate(at, coordinates, self.has_own_ratio());
        let is_inexact = matches!(self.scale, AxisScale::Given(_)) && !self.has_own_ratio();
        if is_inexact && (position.fraction - 0.5).abs() <= HALF_TOLERANCE {
            position.fraction = 0.5;
        }
        position.nearest(rounding, self.input)
    }

    /// The centre of the inputs that output `at` blends.
    pub fn centre(&self, at: usize, coordinates: Coordinates) -> AxisPosition {
        // A blend has no ties. The exact ratio makes its weights repeat, which is faster.
        let ratio = AxisScale::Given((self.output as f64 / self.input as f64) as f32);
        self.locate(at, coordinates, self.scale == ratio || self.has_own_ratio())
    }

    fn locate(&self, at: usize, coordinates: Coordinates, by_sizes: bool) -> AxisPosition {
        use Coordinates::*;
        if self.is_kept() {
            return AxisPosition::exact(at as i128, 1);
        }
        if self.output == 1 && matches!(coordinates, AlignCorners | PytorchHalfPixel) {
            return AxisPosition::exact(0, 1);
        }
        match self.scale {
            _ if by_sizes => self.by_ratio(at, coordinates, self.output, self.input),
            AxisScale::Ratio { outputs, inputs } => self.by_ratio(at, coordinates, outputs, inputs),
            AxisScale::Given(scale) => self.by_scale(at, coordinates, scale),
        }
    }

    fn by_ratio(
        &self,
        at: usize,
        coordinates: Coordinates,
        outputs: usize,
        inputs: usize,
    ) -> AxisPosition {
        use Coordinates::*;
        let [o, n, m, p, q] = [at, self.input, self.output, outputs, inputs].map(|x| x as i128);
        let (numerator, denominator) = match coordinates {
            HalfPixel | PytorchHalfPixel => ((2 * o + 1) * q - p, 2 * p),
            HalfPixelSymmetric => ((2 * o + 1 - m) * q + (n - 1) * p, 2 * p),
            HalfPixelUnshifted => ((2 * o + 1) * q, 2 * p),
            AlignCorners => (o * (n - 1), m - 1),
            Asymmetric => (o * q, p),
            PytorchAsymmetric => return AxisPosition::inexact(o as f32 * (q as f32 / p as f32)),
        };
        AxisPosition::exact(numerator, denominator)
    }

    /// In `f32`, as in the frameworks: there, 1 over the scale nearest to ⅓ is 3, not just below.
    fn by_scale(&self, at: usize, coordinates: Coordinates, scale: f32) -> AxisPosition {
        use Coordinates::*;
        let [o, n, m] = [at, self.input, self.output].map(|x| x as f32);
        AxisPosition::inexact(match coordinates {
            HalfPixel | PytorchHalfPixel => (o + 0.5) / scale - 0.5,
            HalfPixelSymmetric => {
                let shift = f64::from(n / 2.0 * (1.0 - m / (scale * n)));
                (shift + (f64::from(o) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            HalfPixelUnshifted => (o + 0.5) / scale,
            AlignCorners => o * (n - 1.0) / (scale * n - 1.0),
            Asymmetric => o / scale,
            PytorchAsymmetric => o * scale.recip(),
        })
    }
}
