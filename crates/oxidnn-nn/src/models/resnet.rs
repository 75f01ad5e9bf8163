//! Residual networks (He et al., 2015).

use super::{Init, blank};
use crate::nn::{BatchNorm, Conv, Layer, Linear, Mode, Parameters, Random, Sequential, Weights};
use oxidnn_ops::ops::{Concat, Pool, PoolKind};
use oxidnn_ops::{Error, Result, Tensor};
use oxidnn_primitives::ensure;

const NAME: &str = "ResNet";
/// Far beyond the deepest that was published, and a guard against a damaged configuration.
const MAX_BLOCKS: usize = 4096;

/// What a [`ResNet`] repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResNetBlock {
    /// Two 3x3 convolutions.
    Basic,
    /// A 1x1 convolution to a quarter of the width, a 3x3 one, and a 1x1 one back.
    Bottleneck,
}

/// How a [`ResNet`] sums up each channel over the image, before its last layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResNetPooling {
    /// The average, as in the paper.
    Average,
    /// The maximum.
    Max,
    /// The mean of the average and the maximum.
    MeanOfBoth,
    /// The averages and then the maxima, so the last layer has twice the inputs.
    BothJoined,
}

impl ResNetPooling {
    fn apply(self, features: &Tensor) -> Result<Tensor> {
        let pool = |kind| features.apply(Pool::global(kind), &[])?.flatten();
        let (average, max) = (|| pool(PoolKind::Average), || pool(PoolKind::Max));
        match self {
            ResNetPooling::Average => average(),
            ResNetPooling::Max => max(),
            ResNetPooling::MeanOfBoth => {
                average()?.add(&max()?)?.mul(&Tensor::full(&[], 0.5f32)?.to(features.device())?)
            }
            ResNetPooling::BothJoined => average()?.apply(Concat::new(1), &[&max()?]),
        }
    }
}

/// The shape of a [`ResNet`]. Start from [`ResNetConfig::standard`] and change what differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResNetConfig {
    /// The kind of block.
    pub block: ResNetBlock,
    /// The blocks in each stage.
    pub depths: Vec<usize>,
    /// The channels that each stage gives.
    pub widths: Vec<usize>,
    /// The channels that the first convolution gives.
    pub stem_width: usize,
    /// The channels of an image.
    pub channels: usize,
    /// The number of logits.
    pub classes: usize,
    /// The first stage halves the image, as the others do.
    pub downsample_in_first_stage: bool,
    /// A bottleneck strides in its first convolution, as in the paper, and not in its second.
    pub downsample_in_bottleneck: bool,
    /// What comes between the last stage and the last layer.
    pub pooling: ResNetPooling,
}

impl ResNetConfig {
    /// ResNet-18, 34, 50, 101 or 152 for ImageNet, as in torchvision and timm.
    pub fn standard(depth: usize) -> Result<Self> {
        let (block, depths) = match depth {
            18 => (ResNetBlock::Basic, [2, 2, 2, 2]),
            34 => (ResNetBlock::Basic, [3, 4, 6, 3]),
            50 => (ResNetBlock::Bottleneck, [3, 4, 6, 3]),
            101 => (ResNetBlock::Bottleneck, [3, 4, 23, 3]),
            152 => (ResNetBlock::Bottleneck, [3, 8, 36, 3]),
            _ => {
                return Err(Error::invalid(
                    NAME,
                    format!("the depth {depth} is not 18, 34, 50, 101 or 152"),
                ));
            }
        };
        let width = if block == ResNetBlock::Basic { 64 } else { 256 };
        Ok(ResNetConfig {
            block,
            depths: depths.into(),
            widths: vec![width, 2 * width, 4 * width, 8 * width],
            stem_width: 64,
            channels: 3,
            classes: 1000,
            downsample_in_first_stage: false,
            downsample_in_bottleneck: false,
            pooling: ResNetPooling::Average,
        })
    }

    fn check(&self) -> Result<()> {
        let ResNetConfig { depths, widths, .. } = self;
        ensure!(
            !depths.is_empty() && depths.len() == widths.len(),
            NAME,
            "depths {depths:?} and widths {widths:?} should have one value for each stage"
        );
        let blocks = depths.iter().fold(0, |sum: usize, &depth| sum.saturating_add(depth));
        ensure!(
            !depths.contains(&0) && blocks <= MAX_BLOCKS,
            NAME,
            "depths {depths:?} should be positive, and at most {MAX_BLOCKS} in all"
        );
        Ok(())
    }

    /// The channels that reach the head.
    fn features(&self) -> usize {
        let width = self.widths.last().copied().unwrap_or(self.stem_width);
        width.saturating_mul(if self.pooling == ResNetPooling::BothJoined { 2 } else { 1 })
    }
}

/// A residual network, from images `[batch, channels, height, width]` to logits `[batch, classes]`.
///
/// Its parameters have the names that torchvision and timm give them.
///
/// ```
/// use oxidnn_nn::models::{ResNet, ResNetConfig};
/// use oxidnn_nn::nn::{Layer, Mode, Random};
///
/// let mut config = ResNetConfig::standard(18)?;
/// config.widths = vec![8, 8, 16, 16];
/// let random = &mut Random::new(0);
/// let weights = ResNet::new(&config, random)?.parameters().save()?;
///
/// let network = ResNet::load(&config, &weights)?.with_new_head(10, random)?;
/// let images = random.normal(&[1, 3, 32, 32], 1.0)?;
/// assert_eq!(network.forward(&images, Mode::Eval)?.dims(), [1, 10]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct ResNet {
    config: ResNetConfig,
    stem: Unit,
    stages: Vec<Sequential>,
    head: Linear,
}

impl ResNet {
    /// A network with random weights.
    pub fn new(config: &ResNetConfig, random: &mut Random) -> Result<Self> {
        let head = Linear::new(config.features(), config.classes, random)?;
        ResNet::build(config, head, &mut Init::Random(random))
    }

    /// A network with these weights, under the names of torchvision, timm or transformers.
    pub fn load(config: &ResNetConfig, weights: &Weights) -> Result<Self> {
        let (weight, bias) =
            (blank(&[config.classes, config.features()])?, blank(&[config.classes])?);
        let network =
            ResNet::build(config, Linear::from_weights(weight, Some(bias)), &mut Init::Blank)?;
        let mut renamed = Weights::new();
        for (name, tensor) in weights.iter() {
            let own = from_transformers(name).unwrap_or_else(|| name.to_owned());
            ensure!(
                renamed.insert(&own, tensor.clone()).is_none(),
                NAME,
                "two tensors stand for {own}"
            );
        }
        network.parameters().load(&renamed)?;
        Ok(network)
    }

    /// Replaces the last layer by a random one for other classes, to be fine-tuned.
    pub fn with_new_head(mut self, classes: usize, random: &mut Random) -> Result<Self> {
        self.head = Linear::new(self.config.features(), classes, random)?;
        self.config.classes = classes;
        Ok(self)
    }

    /// Its shape.
    pub fn config(&self) -> &ResNetConfig {
        &self.config
    }

    fn build(config: &ResNetConfig, head: Linear, init: &mut Init<'_>) -> Result<Self> {
        config.check()?;
        let stem = Unit::new(init, [config.channels, config.stem_width], 7, 2)?.relu();
        let (mut stages, mut inputs) = (Vec::new(), config.stem_width);
        for (&depth, &width) in config.depths.iter().zip(&config.widths) {
            let mut stride =
                if stages.is_empty() && !config.downsample_in_first_stage { 1 } else { 2 };
            let mut stage = Sequential::new();
            for _ in 0..depth {
                stage = stage.then(Block::new(config, init, [inputs, width], stride)?);
                (inputs, stride) = (width, 1);
            }
            stages.push(stage);
        }
        Ok(ResNet { config: config.clone(), stem, stages, head })
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor, mode: Mode) -> Result<Tensor> {
        let pool = Pool::new(PoolKind::Max, [3, 3]).stride([2, 2]).padding([1, 1]);
        let mut features = self.stem.forward(images, mode)?.apply(pool, &[])?;
        for stage in &self.stages {
            features = stage.forward(&features, mode)?;
        }
        self.head.forward(&self.config.pooling.apply(&features)?, mode)
    }

    fn parameters(&self) -> Parameters {
        let mut all = self.stem.add_to(Parameters::new(), "conv1", "bn1");
        for (stage, number) in self.stages.iter().zip(1..) {
            all = all.with_part(format!("layer{number}"), stage.parameters());
        }
        all.with_part("fc", self.head.parameters())
    }
}

/// A convolution and its batch norm.
#[derive(Debug)]
struct Unit {
    conv: Conv,
    norm: BatchNorm,
}

impl Unit {
    fn new(init: &mut Init<'_>, channels: [usize; 2], size: usize, stride: usize) -> Result<Self> {
        Ok(Unit { conv: init.conv(channels, size, stride, 1)?, norm: BatchNorm::new(channels[1])? })
    }

    fn relu(self) -> Self {
        Unit { norm: self.norm.relu(), ..self }
    }

    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.norm.forward(&self.conv.forward(input, mode)?, mode)
    }

    fn add_to(&self, all: Parameters, conv: &str, norm: &str) -> Parameters {
        all.with_part(conv, self.conv.parameters()).with_part(norm, self.norm.parameters())
    }
}

struct Block {
    leading: Vec<Unit>,
    /// Adds the shortcut before its ReLU.
    last: Unit,
    /// Brings the input to the output's shape, where they differ.
    downsample: Option<Unit>,
}

impl Block {
    fn new(
        config: &ResNetConfig,
        init: &mut Init<'_>,
        [inputs, outputs]: [usize; 2],
        stride: usize,
    ) -> Result<Self> {
        let mut unit =
            |channels, size, stride| Unit::new(init, channels, size, stride).map(Unit::relu);
        let (leading, last) = match config.block {
            ResNetBlock::Basic => {
                (vec![unit([inputs, outputs], 3, stride)?], unit([outputs; 2], 3, 1)?)
            }
            ResNetBlock::Bottleneck => {
                let narrow = outputs / 4;
                let (first, second) =
                    if config.downsample_in_bottleneck { (stride, 1) } else { (1, stride) };
                let leading =
                    vec![unit([inputs, narrow], 1, first)?, unit([narrow; 2], 3, second)?];
                (leading, unit([narrow, outputs], 1, 1)?)
            }
        };
        let reshapes = inputs != outputs || stride != 1;
        let downsample =
            reshapes.then(|| Unit::new(init, [inputs, outputs], 1, stride)).transpose()?;
        Ok(Block { leading, last, downsample })
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        let shortcut = match &self.downsample {
            Some(unit) => unit.forward(input, mode)?,
            None => input.clone(),
        };
        let data =
            self.leading.iter().try_fold(input.clone(), |data, unit| unit.forward(&data, mode))?;
        self.last.norm.forward_adding(&self.last.conv.forward(&data, mode)?, &shortcut, mode)
    }

    fn parameters(&self) -> Parameters {
        let mut all = Parameters::new();
        for (unit, number) in self.leading.iter().chain([&self.last]).zip(1..) {
            all = unit.add_to(all, &format!("conv{number}"), &format!("bn{number}"));
        }
        self.downsample
            .iter()
            .fold(all, |all, unit| unit.add_to(all, "downsample.0", "downsample.1"))
    }
}

/// Our name for a tensor of transformers' `ResNetForImageClassification`, if it is one.
fn from_transformers(name: &str) -> Option<String> {
    let from_one = |index: &str| index.parse::<usize>().ok()?.checked_add(1);
    let in_unit = |kind: &str, number: usize| match kind {
        "convolution" => Some(format!("conv{number}")),
        "normalization" => Some(format!("bn{number}")),
        _ => None,
    };
    let (layer, tensor) = name.rsplit_once('.')?;
    let layer = match layer.split('.').collect::<Vec<_>>()[..] {
        ["classifier", "1"] => "fc".to_owned(),
        ["resnet", "embedder", "embedder", kind] => in_unit(kind, 1)?,
        ["resnet", "encoder", "stages", stage, "layers", block, ref part @ ..] => {
            let part = match *part {
                ["layer", index, kind] => in_unit(kind, from_one(index)?)?,
                ["shortcut", "convolution"] => "downsample.0".to_owned(),
                ["shortcut", "normalization"] => "downsample.1".to_owned(),
                _ => return None,
            };
            format!("layer{}.{block}.{part}", from_one(stage)?)
        }
        _ => return None,
    };
    Some(format!("{layer}.{tensor}"))
}
