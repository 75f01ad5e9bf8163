//! Well-known networks. Each is one [`Layer`](crate::nn::Layer), for inference and training alike.

mod mobilenet;
mod resnet;

pub use mobilenet::MobileNetV2;
pub use resnet::{ResNet, ResNetBlock, ResNetConfig, ResNetPooling};

use crate::nn::{Conv, Random};
use oxidnn_ops::{Result, Tensor, ops};

/// Where the first weights of a network's convolutions come from.
enum Init<'a> {
    /// He's normal distribution by fan-out, as in torchvision.
    Random(&'a mut Random),
    /// They will be loaded, so they take neither time nor memory now.
    Blank,
}

impl Init<'_> {
    /// A square convolution without a bias, padded so that only the stride shrinks the image.
    fn conv(
        &mut self,
        [inputs, outputs]: [usize; 2],
        size: usize,
        stride: usize,
        groups: usize,
    ) -> Result<Conv> {
        let dims = [outputs, inputs / groups, size, size];
        let weight = match self {
            Init::Random(random) => {
                random.normal(&dims, (2.0 / outputs as f32).sqrt() / size as f32)?
            }
            Init::Blank => blank(&dims)?,
        };
        let op = ops::Conv::new().stride([stride; 2]).padding([size / 2; 2]).groups(groups);
        Ok(Conv::from_weights(op, weight, None))
    }
}

fn blank(dims: &[usize]) -> Result<Tensor> {
    Tensor::full(&[], 0f32)?.broadcast_to(dims)
}
