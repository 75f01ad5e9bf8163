//! Optimisers and learning rates, with PyTorch's arithmetic.
//!
//! ```
//! use oxidnn_nn::nn::{Layer, Linear, Mode, Random, mean_squared_error};
//! use oxidnn_nn::optim::{CosineSchedule, Sgd};
//!
//! let random = &mut Random::new(0);
//! let (layer, inputs) = (Linear::new(2, 2, random)?, random.normal(&[16, 2], 1.0)?);
//! let loss = |mode| mean_squared_error(&layer.forward(&inputs, mode)?, &inputs);
//!
//! let mut optimiser = Sgd::new().momentum(0.5).build(&layer.parameters())?;
//! let schedule = CosineSchedule::new(0.5, 50).warm_up(5);
//! for step in 0..50 {
//!     loss(Mode::Train { seed: step })?.backward()?;
//!     optimiser.step(schedule.rate(step))?;
//! }
//! assert!(loss(Mode::Eval)?.item::<f32>()? < 1e-6);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```

mod optimiser;
mod rules;
mod schedule;

pub use optimiser::Optimiser;
pub use rules::{AdamW, Sgd};
pub use schedule::CosineSchedule;
