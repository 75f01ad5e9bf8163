//! Tensors of random numbers.

use crate::{DataType, Random, Result, Tensor};
use std::f32::consts::TAU;

impl Random {
    /// A tensor of `f32`, spread evenly between `-bound` and `bound`.
    pub fn uniform(&mut self, dims: &[usize], bound: f32) -> Result<Tensor> {
        generate(dims, || bound * (2.0 * self.unit() - 1.0))
    }

    /// A tensor of `f32`, normally distributed around 0.
    pub fn normal(&mut self, dims: &[usize], deviation: f32) -> Result<Tensor> {
        generate(dims, || {
            let radius = (-2.0 * (1.0 - self.unit()).ln()).sqrt();
            deviation * radius * (TAU * self.unit()).cos()
        })
    }
}

fn generate(dims: &[usize], next: impl FnMut() -> f32) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dims, DataType::F32)?;
    tensor.buffer_mut()?.into_slice()?.fill_with(next);
    Ok(tensor)
}
