//! MobileNetV2 (Sandler et al., 2018).

use super::Init;
use crate::nn::{BatchNorm, Dropout, Layer, Linear, Mode, Parameters, Random, Sequential};
use oxidnn_ops::ops::{Pool, PoolKind};
use oxidnn_ops::{DataType, Result, Tensor};

/// For each stage: how much its blocks widen, its channels, its blocks, and the stride of the first.
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];
const STEM_WIDTH: usize = 32;
const FEATURES: usize = 1280;

/// MobileNetV2 at width 1, from images `[batch, 3, height, width]` to logits `[batch, classes]`.
///
/// Its parameters have the names that torchvision gives them.
#[derive(Debug)]
pub struct MobileNetV2 {
    features: Sequential,
    classifier: Sequential,
}

impl MobileNetV2 {
    /// A network with random weights.
    pub fn new(classes: usize, random: &mut Random) -> Result<Self> {
        let init = &mut Init::Random(random);
        let mut features = Sequential::new().then(unit(init, [3, STEM_WIDTH], 3, 2, 1)?);
        let mut inputs = STEM_WIDTH;
        for [expansion, width, depth, mut stride] in STAGES {
            for _ in 0..depth {
                features = features.then(Block::new(init, [inputs, width], expansion, stride)?);
                (inputs, stride) = (width, 1);
            }
        }
        let features = features.then(unit(init, [inputs, FEATURES], 1, 1, 1)?);

        let weight = random.normal(&[classes, FEATURES], 0.01)?;
        let head = Linear::from_weights(weight, Some(Tensor::zeros(&[classes], DataType::F32)?));
        let classifier = Sequential::new().then(Dropout::new(0.2, random)).then(head);
        Ok(MobileNetV2 { features, classifier })
    }
}

impl Layer for MobileNetV2 {
    fn forward(&self, images: &Tensor, mode: Mode) -> Result<Tensor> {
        let pooled =
            self.features.forward(images, mode)?.apply(Pool::global(PoolKind::Average), &[])?;
        self.classifier.forward(&pooled.flatten()?, mode)
    }

    fn parameters(&self) -> Parameters {
        Parameters::new()
            .with_part("features", self.features.parameters())
            .with_part("classifier", self.classifier.parameters())
    }
}

/// A convolution, its batch norm and ReLU6.
fn unit(
    init: &mut Init<'_>,
    channels: [usize; 2],
    size: usize,
    stride: usize,
    groups: usize,
) -> Result<Sequential> {
    let conv = init.conv(channels, size, stride, groups)?;
    Ok(Sequential::new().then(conv).then(BatchNorm::new(channels[1])?.relu6()))
}

/// Widens, filters each channel on its own, and narrows again.
struct Block {
    convolutions: Sequential,
    /// The position of `norm`, which in torchvision is the last of that sequence.
    norm_position: usize,
    norm: BatchNorm,
    is_residual: bool,
}

impl Block {
    fn new(
        init: &mut Init<'_>,
        [inputs, outputs]: [usize; 2],
        expansion: usize,
        stride: usize,
    ) -> Result<Self> {
        let (wide, mut convolutions, mut norm_position) =
            (inputs * expansion, Sequential::new(), 2);
        if expansion > 1 {
            convolutions = convolutions.then(unit(init, [inputs, wide], 1, 1, 1)?);
            norm_position += 1;
        }
        let convolutions = convolutions
            .then(unit(init, [wide; 2], 3, stride, wide)?)
            .then(init.conv([wide, outputs], 1, 1, 1)?);
        let is_residual = stride == 1 && inputs == outputs;
        Ok(Block { convolutions, norm_position, norm: BatchNorm::new(outputs)?, is_residual })
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        let narrow = self.convolutions.forward(input, mode)?;
        if self.is_residual {
            self.norm.forward_adding(&narrow, input, mode)
        } else {
            self.norm.forward(&narrow, mode)
        }
    }

    fn parameters(&self) -> Parameters {
        let all =
            self.convolutions.parameters().with_part(self.norm_position, self.norm.parameters());
        Parameters::new().with_part("conv", all)
    }
}
