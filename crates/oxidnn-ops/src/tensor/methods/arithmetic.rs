//! Methods that compute new values.

use crate::operators::{
    Binary, BinaryOp, Cast, Eltwise, GroupNorm, Matmul, Reduce, ReduceOp, Softmax, Sum, Unary,
};
use crate::tensor::check_sizes;
use crate::{DataType, Operator, Result, Tensor};
use oxidnn_primitives::ensure;

impl Tensor {
    /// The [`Cast`] to a type, which is free if the tensor has it already.
    pub fn cast(&self, to: DataType) -> Result<Tensor> {
        if to == self.data_type() { Ok(self.clone()) } else { self.apply(Cast::new(to), &[]) }
    }

    /// Applies a function to each element.
    pub fn map(&self, function: Eltwise) -> Result<Tensor> {
        self.apply(Unary::new(function), &[])
    }

    /// `max(x, 0)` of each element.
    pub fn relu(&self) -> Result<Tensor> {
        self.map(Eltwise::Relu)
    }

    /// [`BinaryOp::Prelu`] with one slope for each index of axis 1, or one for all.
    pub fn prelu(&self, slopes: &Tensor) -> Result<Tensor> {
        check_sizes("PReLU", &[self, slopes], |op, sizes| {
            let ([data, slopes], count) = ([&sizes[0], &sizes[1]], sizes[1].element_count());
            let fits = count == 1 || Some(&count) == data.dims().get(1).or(data.dims().first());
            ensure!(fits, op, "{slopes} should be one slope, or one for each channel of {data}");
            Ok(())
        })?;
        let rank = self.rank();
        let dims = [vec![-1], vec![1; rank.saturating_sub(2)]].concat();
        self.apply(Binary::new(BinaryOp::Prelu), &[&slopes.reshape(&dims[..dims.len().min(rank)])?])
    }

    /// `(1 - weight) * self + weight * other`, for equal dimensions: one step of a moving average.
    pub fn blend(&self, other: &Tensor, weight: f32) -> Result<Tensor> {
        let new = other.apply(Unary::scaling(weight), &[])?;
        self.apply(Unary::scaling(1.0 - weight), &[])?.apply(Sum::new(), &[&new])
    }

    /// The sum, with broadcasting.
    pub fn add(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Add), &[other])
    }

    /// The difference, with broadcasting.
    pub fn sub(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Sub), &[other])
    }

    /// The product of each pair of elements, with broadcasting.
    pub fn mul(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Mul), &[other])
    }

    /// The quotient, with broadcasting.
    pub fn div(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Binary::new(BinaryOp::Div), &[other])
    }

    /// The [`Matmul`] of this tensor and `other`.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Matmul::new(), &[other])
    }

    /// Combines all the values into a tensor without axes.
    pub fn reduce_all(&self, op: ReduceOp) -> Result<Tensor> {
        self.apply(Reduce::new(op, Vec::from_iter(0..self.rank() as isize)), &[])?.reshape([])
    }

    /// The [`Softmax`] along an axis.
    pub fn softmax(&self, axis: isize) -> Result<Tensor> {
        self.apply(Softmax::new(axis), &[])
    }

    /// Normalises each channel of each sample over all the later axes. The scale and the shift have
    /// a value for each channel.
    ///
    /// ```
    /// use oxidnn_ops::Tensor;
    ///
    /// let line = Tensor::from_slice(&[1, 1, 2], &[3f32, 7.0])?;
    /// let (scale, shift) = (Tensor::full(&[1], 2f32)?, Tensor::full(&[1], 10f32)?);
    /// assert_eq!(line.instance_norm(&scale, &shift, 0.0)?.to_vec::<f32>()?, [8.0, 12.0]);
    /// # Ok::<(), oxidnn_ops::Error>(())
    /// ```
    pub fn instance_norm(&self, scale: &Tensor, shift: &Tensor, epsilon: f32) -> Result<Tensor> {
        self.apply(
            GroupNorm::instance().epsilon(epsilon),
            &[&scale.reshape([-1])?, &shift.reshape([-1])?],
        )
    }
}

/// Any operator, or an [`Eltwise`]. Only the crate of [`Operator`] may implement a trait for both.
pub trait OfOneTensor {
    /// Applies it to `input` alone.
    fn apply_to(&self, input: &Tensor) -> Result<Tensor>;
}

impl<Op: Operator + Clone> OfOneTensor for Op {
    fn apply_to(&self, input: &Tensor) -> Result<Tensor> {
        input.apply(self.clone(), &[])
    }
}

impl OfOneTensor for Eltwise {
    fn apply_to(&self, input: &Tensor) -> Result<Tensor> {
        input.map(*self)
    }
}
