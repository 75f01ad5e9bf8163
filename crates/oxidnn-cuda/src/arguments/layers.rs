//! Batch norm, average pooling and softmax.

use super::{Shape, Sliding, each};
use crate::lack;
use oxidnn_ops::Result;

/// Some of cuDNN's kernels put the batch or the channels on an axis of their grid that ends here.
const MAX_GRID: usize = 65_535;

/// The sizes before an axis, of it and after it.
fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}

/// In cuDNN's spatial mode, which has one statistic for each channel.
#[derive(Debug, PartialEq)]
pub(crate) struct BatchNorm {
    pub(crate) data: Shape,
    pub(crate) vectors: Shape,
    pub(crate) epsilon: f64,
    /// How many values each channel has.
    pub(crate) count: usize,
}

impl BatchNorm {
    /// `CUDNN_BN_MIN_EPSILON`.
    const MIN_EPSILON: f32 = 0.0;

    pub(crate) fn new(dims: &[usize], axis: usize, epsilon: f32) -> Result<Self> {
        let [outer, channels, inner] = around(dims, axis);
        let data = if inner == 1 {
            // One tall image with its channels last.
            let rows = Shape::row_major(&[1, outer, 1, channels])?;
            let reordered = |values: &[i32]| [0, 3, 1, 2].map(|axis| values[axis]).to_vec();
            Shape { dims: reordered(&rows.dims), strides: reordered(&rows.strides) }
        } else {
            Shape::row_major(&[outer, channels, inner, 1])?
        };
        if epsilon < Self::MIN_EPSILON || (inner > 1 && outer > MAX_GRID) {
            return Err(lack(format!(
                "cuDNN does not take a batch of {outer} with an epsilon of {epsilon}"
            )));
        }
        let vectors = Shape::row_major(&[1, channels, 1, 1])?;
        Ok(BatchNorm { data, vectors, epsilon: epsilon.into(), count: outer * inner })
    }

    /// cuDNN gives the unbiased variance, and this factor makes it the batch's own.
    pub(crate) fn bias_factor(&self) -> Result<f32> {
        match self.count {
            ..2 => Err(lack("cuDNN has no variance of a single value")),
            count => Ok(((count - 1) as f64 / count as f64) as f32),
        }
    }
}

/// Average pooling.
#[derive(Debug, PartialEq)]
pub(crate) struct Averaging {
    pub(crate) src: Shape,
    pub(crate) dst: Shape,
    pub(crate) kernel: Vec<i32>,
    pub(crate) padding: Vec<i32>,
    pub(crate) stride: Vec<i32>,
    pub(crate) counts_padding: bool,
}

impl Averaging {
    /// cuDNN refuses the backward pass of very large windows, and only when it is run.
    const MAX_KERNEL: usize = 16;

    /// Gives `None` unless cuDNN's windows and divisors are ours. It has no dilation and no window that
    /// overhangs the padding, and a window of padding alone would divide by zero.
    pub(crate) fn new(
        [src, dst]: [&[usize]; 2],
        axes: &[Sliding],
        counts_padding: bool,
    ) -> Result<Option<Self>> {
        let agrees = |((axis, &size), &windows): ((&Sliding, &usize), &usize)| {
            let [begin, end] = axis.padding;
            axis.dilation == 1
                && axis.kernel <= Self::MAX_KERNEL
                && begin == end
                && begin < axis.kernel
                && axis.count(size, begin) == Some(windows)
        };
        if src[0].max(src[1]) > MAX_GRID || !axes.iter().zip(&src[2..]).zip(&dst[2..]).all(agrees) {
            return Ok(None);
        }
        Ok(Some(Averaging {
            src: Shape::row_major(src)?,
            dst: Shape::row_major(dst)?,
            kernel: each(axes, 1, |axis| axis.kernel)?,
            padding: each(axes, 0, |axis| axis.padding[0])?,
            stride: each(axes, 1, |axis| axis.stride)?,
            counts_padding,
        }))
    }
}

/// The axis is the second, as cuDNN wants it.
#[derive(Debug, PartialEq)]
pub(crate) struct Softmax {
    pub(crate) data: Shape,
    pub(crate) is_logarithm: bool,
}

impl Softmax {
    pub(crate) fn new(dims: &[usize], axis: usize, is_logarithm: bool) -> Result<Self> {
        let [outer, len, inner] = around(dims, axis);
        Ok(Softmax { data: Shape::row_major(&[outer, len, inner, 1])?, is_logarithm })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_norm_takes_any_axis() {
        let image = BatchNorm::new(&[2, 3, 4, 5], 1, 0.0).unwrap();
        assert_eq!(image.data, Shape { dims: vec![2, 3, 20, 1], strides: vec![60, 20, 1, 1] });
        assert_eq!(image.bias_factor().unwrap(), 39.0 / 40.0);
        let rows = BatchNorm::new(&[100_000, 3], 1, 1e-5).unwrap();
        assert_eq!(
            rows.data,
            Shape { dims: vec![1, 3, 100_000, 1], strides: vec![300_000, 1, 3, 3] }
        );
    }

    #[test]
    fn batch_norm_declines_what_cudnn_cannot_do() {
        assert!(BatchNorm::new(&[2, 3, 4], 1, -1e-3).is_err());
        assert!(BatchNorm::new(&[100_000, 3, 2], 1, 1e-5).is_err());
        assert!(BatchNorm::new(&[1, 3], 1, 1e-5).unwrap().bias_factor().is_err());
    }

    #[test]
    fn only_plain_windows_are_averaged_by_cudnn() {
        let averaging = |windows, dilation, padding| {
            let axis = Sliding { kernel: 3, stride: 2, dilation, padding };
            Averaging::new([&[1, 2, 6], &[1, 2, windows]], &[axis], true).unwrap()
        };
        let plain = averaging(3, 1, [1, 1]).unwrap();
        assert_eq!([plain.kernel, plain.padding, plain.stride], [[1, 3], [0, 1], [1, 2]]);
        for (windows, dilation, padding) in
            [(4, 1, [1, 1]), (3, 1, [1, 0]), (2, 2, [1, 1]), (5, 1, [3, 3])]
        {
            assert_eq!(averaging(windows, dilation, padding), None);
        }
        for (batch, kernel) in [(65_536, 2), (1, 255)] {
            let axis = Sliding { kernel, stride: 1, dilation: 1, padding: [0, 0] };
            let dims: [&[usize]; 2] = [&[batch, 1, kernel], &[batch, 1, 1]];
            assert_eq!(Averaging::new(dims, &[axis], true).unwrap(), None);
        }
    }

    #[test]
    fn softmax_has_its_axis_second() {
        assert_eq!(Softmax::new(&[2, 3, 4, 5], 2, false).unwrap().data.dims, [6, 4, 5, 1]);
    }
}
