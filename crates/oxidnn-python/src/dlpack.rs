//! Tensors cross to and from Python as DLPack capsules. Only an input with gaps is copied.

use crate::device::Device;
use crate::error::Result;
use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::{AllocationDeleter, Managed, ManagedTensorBase};
use oxidnn::{DataType, Layout, MemoryDesc, Output, Tensor};
use oxidnn_primitives::{RawCopy, advise_huge_pages};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::{ptr, slice};

const TYPES: [(DataType, DLDataType); 13] = [
    (DataType::F32, DLDataType::F32),
    (DataType::F16, DLDataType::F16),
    (DataType::Bf16, DLDataType::BF16),
    (DataType::F64, DLDataType::F64),
    (DataType::I64, DLDataType::I64),
    (DataType::I32, DLDataType::I32),
    (DataType::I16, DLDataType::I16),
    (DataType::U16, DLDataType::U16),
    (DataType::U32, DLDataType::U32),
    (DataType::U64, DLDataType::U64),
    (DataType::I8, DLDataType::I8),
    (DataType::U8, DLDataType::U8),
    (DataType::Bool, DLDataType::BOOL),
];

/// Pinned memory is the CPU's too.
const HOST_DEVICES: [DLDeviceType; 3] =
    [DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST];

fn buffer_error(reason: impl Display) -> PyErr {
    PyBufferError::new_err(reason.to_string())
}

/// Another library's memory, which is given back when this is dropped.
struct Lent {
    start: usize,
    len: usize,
    _give_back: AllocationDeleter,
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the producer's shape and strides cover these bytes without a gap, and they live
        // until its deleter runs. As with any array, the user must not write to it from another
        // thread during a call.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.len) }
    }
}

/// An array as Python hands it over.
#[derive(FromPyObject)]
pub(crate) enum Input<'py> {
    Capsule(Bound<'py, PyCapsule>),
    /// NumPy's DLPack knows no `bf16`, so an array of `ml_dtypes.bfloat16` crosses as `uint16`.
    Bfloat16 {
        bits: Bound<'py, PyCapsule>,
    },
}

/// How a `bf16` result crosses. NumPy has no such type of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bfloat16Results {
    Widened,
    /// As `uint16`, for Python to view as `ml_dtypes.bfloat16`.
    Bits,
    /// For PyTorch, which has the type.
    AsTheyAre,
}

impl Bfloat16Results {
    /// Only a caller that passes `ml_dtypes.bfloat16` is known to have it.
    pub(crate) fn for_inputs<'a, 'py: 'a>(
        inputs: impl IntoIterator<Item = &'a Input<'py>>,
    ) -> Self {
        match inputs.into_iter().any(|input| matches!(input, Input::Bfloat16 { .. })) {
            true => Bfloat16Results::Bits,
            false => Bfloat16Results::Widened,
        }
    }
}

/// Consumes capsules of either version. The tensors must not outlive the call that they are for,
/// since Python may change their memory afterwards.
pub(crate) fn import(device: &Device, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
    inputs.iter().map(|input| Ok(import_one(device, input)?.to(&device.0)?)).collect()
}

/// What a capsule describes: the elements, the lowest of their addresses, and what keeps them alive.
struct Described {
    desc: MemoryDesc,
    start: *const u8,
    give_back: AllocationDeleter,
}

fn describe(input: &Input<'_>) -> Result<Described> {
    let (Input::Capsule(capsule) | Input::Bfloat16 { bits: capsule }) = input;
    let managed = dlpark::python::from_dlpack(capsule.as_any().as_borrowed(), None, None)?;
    let given = managed.validate().map_err(buffer_error)?;
    let DLDevice { device_type, .. } = given.device();
    if !HOST_DEVICES.contains(&device_type) {
        let number = device_type.0;
        Err(buffer_error(format!("the array is on DLPack's device type {number}, not the CPU")))?;
    }
    let dtype = match input {
        Input::Bfloat16 { .. } if DLDataType::U16.matches(given.dtype()) => DLDataType::BF16,
        _ => given.dtype(),
    };
    let (data_type, _) =
        TYPES.into_iter().find(|(_, own)| own.matches(dtype)).ok_or_else(|| {
            let (types, DLDataType { code, bits, lanes }) = (DataType::ALL, dtype);
            let found = format!("DLPack's type code {}, {lanes} × {bits} bits", code.0);
            PyTypeError::new_err(format!(
                "an array's type should be one of {types:?}, but is {found}"
            ))
        })?;

    let strides = given.strides_or_compact().map_err(buffer_error)?;
    let (dims, strides): (Vec<usize>, Vec<isize>) = (narrowed(given.shape())?, narrowed(&strides)?);
    if dims.contains(&0) {
        let desc = MemoryDesc::new(&dims, data_type, Layout::RowMajor)?;
        return Ok(Described { desc, start: ptr::dangling(), give_back: managed.into_deleter() });
    }
    let desc = MemoryDesc::strided(&dims, data_type, &strides)?;
    // SAFETY: the memory is the host's, and the pointer is not followed here.
    let origin = unsafe { given.offset_bytes_ptr() }.map_err(buffer_error)?;
    // DLPack points at the element whose indices are all 0, and a buffer at the lowest address.
    let before = desc.offset_of(&vec![0; dims.len()]).unwrap_or(0) * data_type.size();
    Ok(Described { desc, start: origin.wrapping_sub(before), give_back: managed.into_deleter() })
}

fn import_one(device: &Device, input: &Input<'_>) -> Result<Tensor> {
    let Described { desc, start, give_back } = describe(input)?;
    if desc.is_empty() {
        return Ok(Tensor::zeros(desc.dims(), desc.data_type())?);
    }
    if desc.has_gaps() {
        // SAFETY: the producer's elements live until `give_back` is dropped.
        return unsafe { gather(device, &desc, start) };
    }
    let start = start.expose_provenance();
    let lent = Lent { start, len: desc.size_in_bytes(), _give_back: give_back };
    Ok(Tensor::from_owner(&desc, lent)?)
}

/// A new array of another library, for a result to be written to.
pub(crate) struct Target {
    desc: MemoryDesc,
    memory: Lent,
}

impl Target {
    /// Nothing else may use the array until the call has ended.
    pub(crate) fn new(array: &Input<'_>) -> Result<Target> {
        let Described { desc, start, give_back } = describe(array)?;
        if desc != desc.compact() {
            Err(buffer_error(format!("a result cannot be written to {desc}, which is not dense")))?;
        }
        let memory = Lent {
            start: start.expose_provenance(),
            len: desc.size_in_bytes(),
            _give_back: give_back,
        };
        // Its pages are often fresh, and large ones take far less time to touch.
        advise_huge_pages(&memory);
        Ok(Target { desc, memory })
    }

    pub(crate) fn output(&mut self) -> Output<'_> {
        let Lent { start, len, .. } = self.memory;
        // SAFETY: as for reading, and the array was made for this call, so nothing else refers to it.
        Output::Into(&self.desc, unsafe {
            slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), len)
        })
    }
}

/// A dense copy of an array whose gaps other threads may be writing.
///
/// # Safety
/// The elements of the span that begins at `start` are readable.
unsafe fn gather(device: &Device, desc: &MemoryDesc, start: *const u8) -> Result<Tensor> {
    let (dense, size) = (desc.compact(), desc.data_type().size());
    let as_bytes = |desc: &MemoryDesc| {
        let strides = desc.strides().into_iter().flatten().map(|stride| stride * size as isize);
        let strides = Vec::from_iter(strides.chain([1]));
        MemoryDesc::strided(&[desc.dims(), &[size]].concat(), DataType::U8, &strides)
    };
    let copy = if start.addr().is_multiple_of(size) {
        RawCopy::new(desc, &dense)?
    } else {
        RawCopy::new(&as_bytes(desc)?, &as_bytes(&dense)?)?
    };
    let mut tensor = Tensor::for_result(&device.0, &dense)?;
    // SAFETY: the caller vouches for the array, and the tensor is ours alone.
    unsafe { copy.run(device.0.engine(), start, tensor.as_bytes_mut()?.as_mut_ptr())? };
    Ok(tensor)
}

fn narrowed<T: TryFrom<i64, Error: Display>>(values: &[i64]) -> PyResult<Vec<T>> {
    values.iter().map(|&value| T::try_from(value).map_err(buffer_error)).collect()
}

/// A result, whose memory is Python's to read and write.
#[pyclass(frozen, module = "oxidnn._native")]
pub(crate) struct Array {
    /// It only keeps the memory alive.
    owner: Arc<Tensor>,
    address: usize,
    /// Its capsule says `uint16`, because NumPy's DLPack has no `bf16`.
    #[pyo3(get)]
    is_bfloat16: bool,
}

impl Array {
    /// A tensor that is shared, or not dense, is copied.
    pub(crate) fn new(mut tensor: Tensor, bfloat16: Bfloat16Results) -> Result<Array> {
        if tensor.data_type() == DataType::Bf16 && bfloat16 == Bfloat16Results::Widened {
            tensor = tensor.cast(DataType::F32)?;
        }
        if *tensor.desc() != tensor.desc().compact() {
            tensor = tensor.to_layout(Layout::RowMajor)?;
        }
        let address = tensor.as_bytes_mut()?.as_mut_ptr().expose_provenance();
        let is_bfloat16 = tensor.data_type() == DataType::Bf16 && bfloat16 == Bfloat16Results::Bits;
        Ok(Array { owner: Arc::new(tensor), address, is_bfloat16 })
    }

    fn managed<Version: ManagedTensorBase>(&self) -> PyResult<Managed<Version>> {
        let own = self.owner.desc();
        // PyTorch judges a layout by the strides of unit axes too.
        let usual = [own.row_major(), own.channels_last()].into_iter().find(|usual| usual == own);
        let desc = usual.as_ref().unwrap_or(own);
        let dtype = TYPES.into_iter().find(|(own, _)| *own == desc.data_type());
        let ((_, dtype), strides) = dtype
            .zip(desc.strides())
            .ok_or_else(|| buffer_error(format!("DLPack cannot describe {desc}")))?;
        let dtype = if self.is_bfloat16 { DLDataType::U16 } else { dtype };
        let described = Dynamic::new(desc.dims(), strides).initialize_as(self.owner.clone());
        let mut described = described.map_err(buffer_error)?;
        let data = ptr::with_exposed_provenance_mut(self.address);
        described.set_data(data).set_dtype(dtype).set_device(DLDevice::CPU);
        // SAFETY: the description is the owner's, which is dense, and which Rust never reads again.
        Ok(unsafe { described.finish() })
    }
}

#[pymethods]
impl Array {
    /// For NumPy and PyTorch, which ask for neither a copy nor another device.
    #[pyo3(signature = (*, max_version=None, **_others))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        max_version: Option<(u32, u32)>,
        _others: Option<&Bound<'py, pyo3::types::PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match max_version {
            Some((1.., _)) => self.managed::<DLManagedTensorVersioned>()?.into_pyobject(py),
            _ => self.managed::<DLManagedTensor>()?.into_pyobject(py),
        }
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        DLDevice::CPU.into()
    }
}
