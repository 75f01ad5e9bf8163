//! cuDNN's handle and descriptors.

use super::{NAME, Shared, failure};
use crate::arguments::{Averaging, Convolution, Shape};
use crate::lack;
use cudarc::cudnn::sys::{self, cudnnDataType_t::CUDNN_DATA_FLOAT, cudnnStatus_t};
use cudarc::driver::sys::CUstream_st;
use oxidnn_ops::Result;
use oxidnn_primitives::ensure;
use std::ffi::CStr;
use std::ops::Range;
use std::ptr;

/// 9.0.0.
const MIN_VERSION: usize = 90_000;
/// The statuses with which it declines a valid call.
const NOT_SUPPORTED: Range<u32> = 3000..4000;

pub(super) fn check(status: cudnnStatus_t) -> Result<()> {
    status.result().map_err(|_| {
        let mut message = [0u8; 256];
        // SAFETY: it writes no more than that.
        unsafe { sys::cudnnGetLastErrorString(message.as_mut_ptr().cast(), message.len()) };
        let message = CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy();
        match NOT_SUPPORTED.contains(&(status as u32)) {
            true => lack(format!("cuDNN gives {status:?} {message}")),
            false => failure("cuDNN", format_args!("{status:?} {message}")),
        }
    })
}

pub(super) fn open(stream: Shared<CUstream_st>) -> Result<Shared<sys::cudnnContext>> {
    let mut handle = ptr::null_mut();
    // SAFETY: the stream's context is current, and both outlive the handle.
    unsafe {
        let version = sys::cudnnGetVersion();
        ensure!(
            version >= MIN_VERSION,
            NAME,
            "cuDNN 9 is needed, but the loader found version {version}"
        );
        check(sys::cudnnCreate(&mut handle))?;
        check(sys::cudnnSetStream(handle, stream.0.cast()))?;
    }
    Ok(Shared(handle))
}

pub(super) struct Descriptor<T> {
    own: Shared<T>,
    destroy: unsafe fn(*mut T) -> cudnnStatus_t,
}

pub(super) type TensorDescriptor = Descriptor<sys::cudnnTensorStruct>;

impl<T> Descriptor<T> {
    /// # Safety
    /// They are cuDNN's two functions for this kind.
    unsafe fn new(
        create: unsafe fn(*mut *mut T) -> cudnnStatus_t,
        destroy: unsafe fn(*mut T) -> cudnnStatus_t,
    ) -> Result<Self> {
        let mut own = ptr::null_mut();
        // SAFETY: it only writes the new descriptor there.
        check(unsafe { create(&mut own) }).map(|()| Descriptor { own: Shared(own), destroy })
    }

    pub(super) fn get(&self) -> *mut T {
        self.own.0
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: it was created for this, and queued work keeps no descriptor.
        unsafe { (self.destroy)(self.own.0) };
    }
}

/// The length that these lists share.
fn rank(lists: &[&[i32]]) -> i32 {
    assert!(lists.iter().all(|list| list.len() == lists[0].len()));
    lists[0].len() as i32
}

pub(super) fn tensor(Shape { dims, strides }: &Shape) -> Result<TensorDescriptor> {
    // SAFETY: both lists have that length.
    unsafe {
        let own =
            Descriptor::new(sys::cudnnCreateTensorDescriptor, sys::cudnnDestroyTensorDescriptor)?;
        let rank = rank(&[dims, strides]);
        check(sys::cudnnSetTensorNdDescriptor(
            own.get(),
            CUDNN_DATA_FLOAT,
            rank,
            dims.as_ptr(),
            strides.as_ptr(),
        ))
        .map(|()| own)
    }
}

pub(super) fn filter(dims: &[i32]) -> Result<Descriptor<sys::cudnnFilterStruct>> {
    let format = sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
    // SAFETY: the list has that length.
    unsafe {
        let own =
            Descriptor::new(sys::cudnnCreateFilterDescriptor, sys::cudnnDestroyFilterDescriptor)?;
        check(sys::cudnnSetFilterNdDescriptor(
            own.get(),
            CUDNN_DATA_FLOAT,
            format,
            rank(&[dims]),
            dims.as_ptr(),
        ))
        .map(|()| own)
    }
}

pub(super) fn convolution(
    Convolution { padding, stride, dilation, groups, .. }: &Convolution,
) -> Result<Descriptor<sys::cudnnConvolutionStruct>> {
    let (rank, mode) =
        (rank(&[padding, stride, dilation]), sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION);
    let [padding, stride, dilation] = [padding, stride, dilation].map(|list| list.as_ptr());
    // SAFETY: the three lists have that length.
    unsafe {
        let own = Descriptor::new(
            sys::cudnnCreateConvolutionDescriptor,
            sys::cudnnDestroyConvolutionDescriptor,
        )?;
        check(sys::cudnnSetConvolutionNdDescriptor(
            own.get(),
            rank,
            padding,
            stride,
            dilation,
            mode,
            CUDNN_DATA_FLOAT,
        ))?;
        check(sys::cudnnSetConvolutionGroupCount(own.get(), *groups))?;
        // The default would allow TF32.
        check(sys::cudnnSetConvolutionMathType(own.get(), sys::cudnnMathType_t::CUDNN_FMA_MATH))
            .map(|()| own)
    }
}

pub(super) fn pooling(
    Averaging { kernel, padding, stride, counts_padding, .. }: &Averaging,
) -> Result<Descriptor<sys::cudnnPoolingStruct>> {
    use sys::cudnnPoolingMode_t::*;
    let mode = match counts_padding {
        true => CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
        false => CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
    };
    let (rank, nan) =
        (rank(&[kernel, padding, stride]), sys::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN);
    let [kernel, padding, stride] = [kernel, padding, stride].map(|list| list.as_ptr());
    // SAFETY: the three lists have that length.
    unsafe {
        let own =
            Descriptor::new(sys::cudnnCreatePoolingDescriptor, sys::cudnnDestroyPoolingDescriptor)?;
        check(sys::cudnnSetPoolingNdDescriptor(own.get(), mode, nan, rank, kernel, padding, stride))
            .map(|()| own)
    }
}
