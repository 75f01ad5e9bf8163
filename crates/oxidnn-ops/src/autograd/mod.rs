//! Gradients by the chain rule.
//!
//! A tensor that depends on a [`Parameter::tracked`] carries its history, and
//! [`Tensor::backward`](crate::Tensor::backward) follows that back and adds to each parameter's
//! gradient. To get the gradient of any other tensor, such as an image, make a parameter of it.
//!
//! ```
//! use oxidnn_ops::{Tensor, autograd::Parameter, ops::ReduceOp};
//!
//! let x = Parameter::new(Tensor::from_slice(&[2], &[3f32, -4.0])?);
//! x.tracked().mul(&x.tracked())?.reduce_all(ReduceOp::Sum)?.backward()?;
//! assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [6.0, -8.0]);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```
//!
//! - Only gradients that lead to a parameter are computed, and only what they read is saved.
//! - Each saved tensor is freed as the backward pass goes by, so a history serves once.
//! - A saved tensor cannot change, because a write to shared storage copies it first. A parameter
//!   can, and a backward pass through one that has changed is an error.
//! - A write in place has no gradient, so one that involves a tensor with a history is refused.
//! - An operator names the outputs that have gradients. Others, such as batch statistics, are constants.
//! - The order in which gradients are added depends on the history alone, so the bits repeat.

mod backward;
mod parameter;

pub use parameter::Parameter;
