//! Layers: operators together with their parameters.
//!
//! Names, layouts and initial values are PyTorch's, so weights move between the two unchanged.
//!
//! ```
//! use oxidnn_nn::nn::{Conv, Layer, Linear, Mode, Random, Sequential};
//! use oxidnn_ops::ops::{Eltwise, Flatten};
//!
//! let random = &mut Random::new(0);
//! let network = Sequential::new()
//!     .then(Conv::new(1, 4, [3, 3], random)?.stride([2, 2]))
//!     .then(Eltwise::Relu)
//!     .then(Flatten::new(1))
//!     .then(Linear::new(4 * 3 * 3, 10, random)?);
//! let images = random.normal(&[2, 1, 7, 7], 1.0)?;
//! assert_eq!(network.forward(&images, Mode::Eval)?.dims(), [2, 10]);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```

mod attention;
mod dropout;
mod loss;
mod norm;
mod parameters;
mod product;
mod recurrent;
mod sequential;
mod weights;

pub use attention::{Gated, MultiheadAttention, Rotary};
pub use dropout::Dropout;
pub use loss::{cross_entropy, mean_squared_error};
pub use norm::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use oxidnn_ops::Random;
pub use parameters::Parameters;
pub use product::{Conv, Linear};
pub use recurrent::{Recurrent, RecurrentBuilder};
pub use sequential::Sequential;
pub use weights::Weights;

use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::internal::OfOneTensor;
use oxidnn_ops::{Result, Tensor};

/// What a forward pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Inference. Parameters are constants and nothing changes, so on a placeholder the pass
    /// records a graph.
    Eval,
    /// Layers compute as in inference, but parameters are tracked. With all but the last layer frozen, the
    /// others then keep their running statistics too.
    TrackedEval,
    /// A step of training. Parameters are tracked, and running statistics move.
    Train {
        /// Decides all that is random in the step. Give each step its own.
        seed: u64,
    },
}

impl Mode {
    /// The parameter's value, which is tracked in training.
    pub fn read(self, parameter: &Parameter) -> Tensor {
        match self {
            Mode::Eval => parameter.value(),
            Mode::TrackedEval | Mode::Train { .. } => parameter.tracked(),
        }
    }
}

/// A network, or a part of one.
///
/// Any operator of one input is a layer, and so is an [`Eltwise`](oxidnn_ops::ops::Eltwise). [`from_fn`] makes one of a closure.
/// In the `oxidnn` crate, the result of `forward` is named `OperatorResult`.
pub trait Layer: Send + Sync {
    /// Computes the layer's output.
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor>;

    /// Its parameters and those of its parts, frozen ones too.
    fn parameters(&self) -> Parameters {
        Parameters::new()
    }
}

impl<Op: OfOneTensor + Send + Sync> Layer for Op {
    fn forward(&self, input: &Tensor, _: Mode) -> Result<Tensor> {
        self.apply_to(input)
    }
}

/// A layer without parameters, which calls `function`.
pub fn from_fn(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync) -> impl Layer {
    struct FromFn<F>(F);
    impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for FromFn<F> {
        fn forward(&self, input: &Tensor, _: Mode) -> Result<Tensor> {
            (self.0)(input)
        }
    }
    FromFn(function)
}
