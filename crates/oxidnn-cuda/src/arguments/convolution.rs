//! Convolution. A deconvolution is the same problem with two passes exchanged.

use super::{Shape, Sliding, each, spatial};
use crate::{int, lack};
use oxidnn_ops::Result;

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pass {
    Dst,
    Src,
    Filter,
}

/// A cross-correlation of row-major tensors.
#[derive(Debug, PartialEq)]
pub(crate) struct Convolution {
    /// With the margins.
    pub(crate) src: Shape,
    pub(crate) dst: Shape,
    /// `[dst's channels, src's channels / groups, kernel...]`.
    pub(crate) filter: Vec<i32>,
    pub(crate) groups: i32,
    pub(crate) padding: Vec<i32>,
    pub(crate) stride: Vec<i32>,
    pub(crate) dilation: Vec<i32>,
    /// cuDNN pads both ends of an axis alike. These zeros must be stored before and after each spatial axis.
    pub(crate) margins: Vec<[usize; 2]>,
}

impl Convolution {
    pub(crate) fn new(
        [src, filter, dst]: [&[usize]; 3],
        axes: &[Sliding],
        groups: usize,
    ) -> Result<Self> {
        let (mut stored, mut padding, mut margins) = (src.to_vec(), Vec::new(), Vec::new());
        for ((axis, size), &windows) in axes.iter().zip(&mut stored[2..]).zip(&dst[2..]) {
            let [begin, end] = axis.padding;
            // The end's padding matters only through the number of windows.
            let ends =
                if axis.count(*size, begin) == Some(windows) { [begin; 2] } else { [begin, end] };
            let shared = ends[0].min(ends[1]);
            let margin = ends.map(|own| own - shared);
            *size += margin[0] + margin[1];
            if axis.count(*size, shared) != Some(windows) {
                return Err(lack("its output padding is not less than its stride"));
            }
            padding.push(shared);
            margins.push(margin);
        }
        Ok(Convolution {
            src: Shape::row_major(&stored)?,
            dst: Shape::row_major(dst)?,
            filter: Shape::row_major(filter)?.dims,
            groups: int(groups)?,
            padding: spatial(&padding, 0)?,
            stride: each(axes, 1, |axis| axis.stride)?,
            dilation: each(axes, 1, |axis| axis.dilation)?,
            margins,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(
        size: usize,
        windows: usize,
        stride: usize,
        padding: [usize; 2],
    ) -> Result<Convolution> {
        let axis = Sliding { kernel: 3, stride, dilation: 1, padding };
        Convolution::new([&[2, 6, size], &[4, 3, 3], &[2, 4, windows]], &[axis], 2)
    }

    #[test]
    fn one_axis_gets_a_height() {
        let conv = line(8, 4, 2, [1, 1]).unwrap();
        assert_eq!(conv.src, Shape { dims: vec![2, 6, 1, 8], strides: vec![48, 8, 8, 1] });
        assert_eq!([conv.filter, conv.padding, conv.stride], [&[4, 3, 1, 3][..], &[0, 1], &[1, 2]]);
    }

    #[test]
    fn unequal_padding_is_stored_only_where_it_matters() {
        let parts = |conv: Convolution| (conv.padding[1], conv.margins[0], conv.src.dims[3]);
        assert_eq!(parts(line(8, 4, 2, [1, 0]).unwrap()), (1, [0, 0], 8));
        assert_eq!(parts(line(8, 4, 2, [0, 1]).unwrap()), (0, [0, 1], 9));
        assert_eq!(parts(line(8, 10, 1, [3, 1]).unwrap()), (1, [2, 0], 10));
    }

    #[test]
    fn a_source_that_no_window_reaches_is_declined() {
        assert!(line(11, 4, 2, [0, 0]).is_err());
    }
}
