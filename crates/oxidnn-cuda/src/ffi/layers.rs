//! Batch norm, average pooling and softmax. In each list of buffers, the written ones are first.

use super::cudnn::{self, Descriptor, TensorDescriptor, check};
use super::{Address, Queue, factor};
use crate::arguments;
use cudarc::cudnn::sys::{self, cudnnBatchNormMode_t::CUDNN_BATCHNORM_SPATIAL as SPATIAL};
use cudarc::cudnn::sys::{cudnnSoftmaxAlgorithm_t::*, cudnnSoftmaxMode_t::*};
use oxidnn_ops::Result;
use std::ptr;

pub(crate) struct BatchNorm {
    data: TensorDescriptor,
    vectors: TensorDescriptor,
    epsilon: f64,
}

impl BatchNorm {
    pub(crate) fn new(problem: &arguments::BatchNorm) -> Result<Self> {
        Ok(BatchNorm {
            data: cudnn::tensor(&problem.data)?,
            vectors: cudnn::tensor(&problem.vectors)?,
            epsilon: problem.epsilon,
        })
    }

    pub(crate) fn infer(&self, queue: &Queue<'_>, buffers: [Address; 6], adds: bool) -> Result<()> {
        let [dst, src, scale, shift, mean, variance] = buffers.map(Address::pointer);
        let (handle, data, vectors) =
            (queue.libraries.cudnn.0, self.data.get(), self.vectors.get());
        // SAFETY: the descriptors are alive. Only the two factors are in the host's memory, and they are static.
        check(unsafe {
            sys::cudnnBatchNormalizationForwardInference(
                handle,
                SPATIAL,
                factor(true),
                factor(adds),
                data,
                src,
                data,
                dst,
                vectors,
                scale,
                shift,
                mean,
                variance,
                self.epsilon,
            )
        })
    }

    /// The statistics are cuDNN's running ones, of which this batch is the whole. So the variance is the
    /// unbiased one, and what both held before is multiplied by 0, and must be finite.
    pub(crate) fn train(&self, queue: &Queue<'_>, buffers: [Address; 6], adds: bool) -> Result<()> {
        let [dst, mean, variance, src, scale, shift] = buffers.map(Address::pointer);
        let (handle, data, vectors, unsaved) =
            (queue.libraries.cudnn.0, self.data.get(), self.vectors.get(), ptr::null_mut());
        // SAFETY: as above. The saved statistics may be left out together.
        check(unsafe {
            sys::cudnnBatchNormalizationForwardTraining(
                handle,
                SPATIAL,
                factor(true),
                factor(adds),
                data,
                src,
                data,
                dst,
                vectors,
                scale,
                shift,
                1.0,
                mean,
                variance,
                self.epsilon,
                unsaved,
                unsaved,
            )
        })
    }

    /// Takes `1/√(variance + epsilon)`. Only the source's gradient can be added.
    pub(crate) fn backward(
        &self,
        queue: &Queue<'_>,
        buffers: [Address; 8],
        adds: bool,
    ) -> Result<()> {
        let [diff_src, diff_scale, diff_shift, diff_dst, src, scale, mean, inverse_deviation] =
            buffers.map(Address::pointer);
        let (handle, data, vectors, one) =
            (queue.libraries.cudnn.0, self.data.get(), self.vectors.get(), factor(true));
        // SAFETY: as above.
        check(unsafe {
            sys::cudnnBatchNormalizationBackward(
                handle,
                SPATIAL,
                one,
                factor(adds),
                one,
                factor(false),
                data,
                src,
                data,
                diff_dst,
                data,
                diff_src,
                vectors,
                scale,
                diff_scale,
                diff_shift,
                self.epsilon,
                mean,
                inverse_deviation,
            )
        })
    }
}

pub(crate) struct Averaging {
    src: TensorDescriptor,
    dst: TensorDescriptor,
    window: Descriptor<sys::cudnnPoolingStruct>,
}

impl Averaging {
    pub(crate) fn new(problem: &arguments::Averaging) -> Result<Self> {
        Ok(Averaging {
            src: cudnn::tensor(&problem.src)?,
            dst: cudnn::tensor(&problem.dst)?,
            window: cudnn::pooling(problem)?,
        })
    }

    pub(crate) fn forward(
        &self,
        queue: &Queue<'_>,
        buffers: [Address; 2],
        adds: bool,
    ) -> Result<()> {
        let ([dst, src], handle) = (buffers.map(Address::pointer), queue.libraries.cudnn.0);
        // SAFETY: the descriptors are alive. Only the two factors are in the host's memory, and they are static.
        check(unsafe {
            sys::cudnnPoolingForward(
                handle,
                self.window.get(),
                factor(true),
                self.src.get(),
                src,
                factor(adds),
                self.dst.get(),
                dst,
            )
        })
    }

    pub(crate) fn backward(
        &self,
        queue: &Queue<'_>,
        buffers: [Address; 2],
        adds: bool,
    ) -> Result<()> {
        let ([diff_src, diff_dst], handle) =
            (buffers.map(Address::pointer), queue.libraries.cudnn.0);
        let (x, y) = (self.src.get(), self.dst.get());
        // SAFETY: as above. An average's gradient reads neither source nor result, so the gradients stand in for them.
        check(unsafe {
            sys::cudnnPoolingBackward(
                handle,
                self.window.get(),
                factor(true),
                y,
                diff_dst,
                y,
                diff_dst,
                x,
                diff_src,
                factor(adds),
                x,
                diff_src,
            )
        })
    }
}

pub(crate) struct Softmax {
    data: TensorDescriptor,
    algorithm: sys::cudnnSoftmaxAlgorithm_t,
    mode: sys::cudnnSoftmaxMode_t,
}

impl Softmax {
    pub(crate) fn new(problem: &arguments::Softmax) -> Result<Self> {
        // Both subtract the greatest value first.
        let algorithm =
            if problem.is_logarithm { CUDNN_SOFTMAX_LOG } else { CUDNN_SOFTMAX_ACCURATE };
        // For the last axis both mean the same, and the mode for channels is far slower.
        let mode = match problem.data.dims[2] {
            1 => CUDNN_SOFTMAX_MODE_INSTANCE,
            _ => CUDNN_SOFTMAX_MODE_CHANNEL,
        };
        Ok(Softmax { data: cudnn::tensor(&problem.data)?, algorithm, mode })
    }

    pub(crate) fn forward(
        &self,
        queue: &Queue<'_>,
        buffers: [Address; 2],
        adds: bool,
    ) -> Result<()> {
        let ([dst, src], handle, data) =
            (buffers.map(Address::pointer), queue.libraries.cudnn.0, self.data.get());
        // SAFETY: the descriptor is alive. Only the two factors are in the host's memory, and they are static.
        check(unsafe {
            sys::cudnnSoftmaxForward(
                handle,
                self.algorithm,
                self.mode,
                factor(true),
                data,
                src,
                factor(adds),
                data,
                dst,
            )
        })
    }

    pub(crate) fn backward(
        &self,
        queue: &Queue<'_>,
        buffers: [Address; 3],
        adds: bool,
    ) -> Result<()> {
        let ([diff_src, diff_dst, dst], handle, data) =
            (buffers.map(Address::pointer), queue.libraries.cudnn.0, self.data.get());
        // SAFETY: as above.
        check(unsafe {
            sys::cudnnSoftmaxBackward(
                handle,
                self.algorithm,
                self.mode,
                factor(true),
                data,
                dst,
                data,
                diff_dst,
                factor(adds),
                data,
                diff_src,
            )
        })
    }
}
