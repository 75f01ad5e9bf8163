//! The image classifiers that the command can build.

use anyhow::{Context, Result, ensure};
use oxidnn::Tensor;
use oxidnn::models::{MobileNetV2, ResNet, ResNetConfig};
use oxidnn::nn::{BatchNorm, Conv, Layer, Linear, Random, Sequential, Weights};
use oxidnn::ops::{Flatten, Pool, PoolKind};

pub(crate) const SMALL: &str = "small";
pub(crate) const MOBILENET: &str = "mobilenet_v2";
pub(crate) const NAMES: [&str; 7] =
    [SMALL, MOBILENET, "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"];

/// From images `[batch, 3, side, side]` to logits `[batch, classes]`.
pub(crate) type Network = Box<dyn Layer>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Architecture {
    /// Three convolutions and a linear head, for images of one small size.
    Small {
        widths: [usize; 3],
        side: usize,
        classes: usize,
    },
    MobileNet {
        classes: usize,
    },
    ResNet(ResNetConfig),
}

impl Architecture {
    /// One of [`NAMES`].
    pub(crate) fn named(name: &str, side: u32, classes: usize) -> Option<Self> {
        Some(match name {
            SMALL => Architecture::Small { widths: [16, 32, 64], side: side as usize, classes },
            MOBILENET => Architecture::MobileNet { classes },
            _ => {
                let config = ResNetConfig::standard(name.strip_prefix("resnet")?.parse().ok()?);
                Architecture::ResNet(config.ok()?).with_classes(classes)
            }
        })
    }

    pub(crate) fn classes(&self) -> usize {
        match self {
            Architecture::Small { classes, .. }
            | Architecture::MobileNet { classes }
            | Architecture::ResNet(ResNetConfig { classes, .. }) => *classes,
        }
    }

    pub(crate) fn with_classes(mut self, count: usize) -> Self {
        let (Architecture::Small { classes, .. }
        | Architecture::MobileNet { classes }
        | Architecture::ResNet(ResNetConfig { classes, .. })) = &mut self;
        *classes = count;
        self
    }

    /// The prefix of the last layer's parameters.
    pub(crate) fn head(&self) -> &'static str {
        match self {
            Architecture::Small { .. } => "9",
            Architecture::MobileNet { .. } => "classifier.1",
            Architecture::ResNet(_) => "fc",
        }
    }

    pub(crate) fn random(&self, random: &mut Random) -> Result<Network> {
        Ok(match *self {
            Architecture::Small { widths, side, classes } => {
                Box::new(small(widths, side, classes, random)?)
            }
            Architecture::MobileNet { classes } => Box::new(MobileNetV2::new(classes, random)?),
            Architecture::ResNet(ref config) => Box::new(ResNet::new(config, random)?),
        })
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Network> {
        if let Architecture::ResNet(config) = self {
            return Ok(Box::new(ResNet::load(config, weights)?));
        }
        let network = self.random(&mut Random::new(0))?;
        network.parameters().load(weights)?;
        Ok(network)
    }

    /// The weights of a network of other classes, with a last layer of zeros. A random one would
    /// send noise into the learnt features until it had been unlearnt.
    pub(crate) fn with_new_head(&self, old: &dyn Layer) -> Result<Weights> {
        let (mut weights, head) = (old.parameters().save()?, self.head());
        for name in [format!("{head}.weight"), format!("{head}.bias")] {
            let old = weights.get(&name).context("it has no head")?;
            let dims = [&[self.classes()], &old.dims()[1..]].concat();
            weights.insert(name, Tensor::full(&dims, 0f32)?);
        }
        Ok(weights)
    }
}

/// Stored models name their weights by the layers' positions, which therefore cannot change.
fn small(
    [first, second, third]: [usize; 3],
    side: usize,
    classes: usize,
    random: &mut Random,
) -> Result<Sequential> {
    ensure!(side >= 4, "the {SMALL} network needs images of at least 4x4, not {side}x{side}");
    let mut network = Sequential::new();
    for (inputs, outputs, halves) in
        [(3, first, true), (first, second, true), (second, third, false)]
    {
        let conv = Conv::new(inputs, outputs, [3, 3], random)?.padding([1, 1]).without_bias();
        network = network.then(conv).then(BatchNorm::new(outputs)?.relu());
        if halves {
            network = network.then(Pool::new(PoolKind::Max, [2, 2]).stride([2, 2]));
        }
    }
    let features = third.saturating_mul(side / 4).saturating_mul(side / 4);
    Ok(network.then(Flatten::new(1)).then(Linear::new(features, classes, random)?))
}
