//! What we pass to cuDNN and cuBLAS, as plain data.

mod convolution;
mod gemm;
mod layers;

pub(crate) use convolution::{Convolution, Pass};
pub(crate) use gemm::{Gemm, Matrix};
pub(crate) use layers::{Averaging, BatchNorm, Softmax};

use crate::int;
use oxidnn_ops::Result;

/// A dense `f32` tensor as cuDNN sees it, with four axes or five.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    pub(crate) dims: Vec<i32>,
    pub(crate) strides: Vec<i32>,
}

impl Shape {
    /// Of a batch, channels and one to three spatial axes.
    fn row_major(dims: &[usize]) -> Result<Shape> {
        int(dims.iter().product::<usize>())?;
        let dims = [ints(&dims[..2])?, spatial(&dims[2..], 1)?].concat();
        let strides = (1..=dims.len()).map(|inner| dims[inner..].iter().product()).collect();
        Ok(Shape { dims, strides })
    }
}

fn ints(values: &[usize]) -> Result<Vec<i32>> {
    values.iter().copied().map(int).collect()
}

/// A setting for each spatial axis. cuDNN has no layers of one axis, so those get a height, with `neutral`.
fn spatial(values: &[usize], neutral: usize) -> Result<Vec<i32>> {
    ints(&[&vec![neutral; 2usize.saturating_sub(values.len())], values].concat())
}

/// The settings of a window on one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) padding: [usize; 2],
}

impl Sliding {
    /// For a window that slides over axes of these sizes.
    pub(crate) fn all(
        window: &oxidnn_ops::ops::Window,
        sizes: &[usize],
        kernel: &[usize],
    ) -> Vec<Sliding> {
        let (begin, end) = window.pads(sizes, kernel);
        let own = |(axis, &kernel): (usize, &usize)| {
            let value = |values: &[usize], default| values.get(axis).copied().unwrap_or(default);
            let (stride, dilation) = (value(&window.stride, 1), value(&window.dilation, 1));
            Sliding { kernel, stride, dilation, padding: [value(&begin, 0), value(&end, 0)] }
        };
        kernel.iter().enumerate().map(own).collect()
    }

    /// How many windows cuDNN counts on an axis that has this padding at both ends.
    fn count(&self, size: usize, padding: usize) -> Option<usize> {
        Some(
            (size + 2 * padding).checked_sub((self.kernel - 1) * self.dilation + 1)? / self.stride
                + 1,
        )
    }
}

fn each(axes: &[Sliding], neutral: usize, setting: fn(&Sliding) -> usize) -> Result<Vec<i32>> {
    spatial(&Vec::from_iter(axes.iter().map(setting)), neutral)
}
