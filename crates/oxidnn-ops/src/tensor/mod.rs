//! Tensors.

mod compute;
mod execute;
pub(crate) mod history;
mod layout;
mod methods;
mod mutation;
mod placeholder;
mod room;
mod storage;
mod track;
mod transfer;

pub use compute::compute;
pub use execute::Output;
pub use methods::{Border, Distinct, OfOneTensor, RecurrentWeights, Suppression, along_axis};
pub use mutation::TensorMut;
pub use placeholder::{Recorder, check_sizes};
pub use storage::Version;

use crate::device::Allocation;
use crate::kernel::{Buffer, BufferMut, DeviceBuffer};
use crate::{DataType, Device, Element, Error, Layout, MemoryDesc, Operator, Result};
use history::History;
use oxidnn_primitives::ensure;
use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use storage::Storage;

const NAME: &str = "tensor";

/// An array on a device.
///
/// It behaves as a value. Clones and views share storage, and writing to shared storage copies it
/// first. The layout is whichever the producing operator chose, and never affects the values.
#[derive(Clone)]
pub struct Tensor {
    desc: MemoryDesc,
    device: Device,
    content: Content,
    /// Present if it depends on a tracked parameter.
    pub(crate) history: Option<Arc<History>>,
}

#[derive(Clone)]
enum Content {
    /// The buffer begins at this byte of the storage.
    Stored(Arc<Storage>, usize),
    /// The value with this number in a graph that is being recorded.
    Placeholder(Arc<dyn Recorder>, usize),
}

impl Tensor {
    /// Copies `values`, which are in row-major order.
    pub fn from_slice<T: Element>(dims: &[usize], values: &[T]) -> Result<Tensor> {
        Tensor::from_bytes(dims, T::TYPE, Buffer::from(values).as_bytes())
    }

    /// Copies row-major elements in native byte order. The bytes need not be aligned.
    pub fn from_bytes(dims: &[usize], data_type: DataType, bytes: &[u8]) -> Result<Tensor> {
        let desc = MemoryDesc::new(dims, data_type, Layout::RowMajor)?;
        let (count, size) = (desc.element_count(), desc.size_in_bytes());
        ensure!(
            bytes.len() == size,
            NAME,
            "{desc} takes {count} values or {size} bytes, but {} bytes were given",
            bytes.len()
        );
        Tensor::filled(dims, data_type, |own| {
            own.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Reads the bytes of `owner` where they are, as `desc` describes them. They are copied only if
    /// they are not aligned for the type, or when the tensor is written. They must stay as they are
    /// while the tensor or a view of it lives, because packed forms of them are kept.
    ///
    /// ```
    /// use oxidnn_ops::{DataType, MemoryDesc, Tensor};
    ///
    /// let backwards = MemoryDesc::strided(&[3], DataType::U8, &[-1])?;
    /// assert_eq!(Tensor::from_owner(&backwards, vec![1, 2, 3])?.to_vec::<u8>()?, [3, 2, 1]);
    /// # Ok::<(), oxidnn_ops::Error>(())
    /// ```
    pub fn from_owner(
        desc: &MemoryDesc,
        owner: impl Deref<Target = [u8]> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        ensure!(!desc.is_any(), NAME, "{desc} does not say where the elements lie");
        let (size, given) = (desc.size_in_bytes(), owner.len());
        ensure!(given >= size, NAME, "{desc} takes {size} bytes, but {given} were given");
        let is_aligned =
            |owner: &[u8]| Buffer::from_bytes(desc.data_type(), &owner[..size]).is_ok();
        // Moving an owner may move its bytes, so they are judged where they stay.
        let mut storage = Storage::lent(owner);
        if let Some(bytes) = storage.bytes().filter(|bytes| !is_aligned(bytes)) {
            storage = Storage::copied(&bytes[..size])?;
        }
        Ok(Tensor::stored(&Device::cpu()?, desc, storage))
    }

    /// Lets `fill` write the row-major elements in native byte order, as from a file, with no copy.
    /// They are zeros until then.
    pub fn filled<E: From<Error>>(
        dims: &[usize],
        data_type: DataType,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Tensor, E> {
        let mut tensor = Tensor::zeros(dims, data_type)?;
        let own = tensor.buffer_mut()?.into_bytes();
        fill(own)?;
        if data_type == DataType::Bool {
            own.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// All zeros, in row-major order.
    pub fn zeros(dims: &[usize], data_type: DataType) -> Result<Tensor> {
        let desc = MemoryDesc::new(dims, data_type, Layout::RowMajor)?;
        Tensor::zeroed(&Device::cpu()?, &desc)
    }

    pub(crate) fn zeroed(device: &Device, desc: &MemoryDesc) -> Result<Tensor> {
        if device.is_host() {
            return Ok(Tensor::stored(device, desc, Storage::zeroed(desc.size_in_bytes())?));
        }
        let tensor = Tensor::for_result(device, desc)?;
        let buffer = tensor.device_buffer(0)?;
        buffer.memory().map_or(Ok(()), |memory| memory.clear(buffer.offset(), buffer.len()))?;
        Ok(tensor)
    }

    /// `value` everywhere, in row-major order.
    pub fn full<T: Element>(dims: &[usize], value: T) -> Result<Tensor> {
        Tensor::from_slice(&[], &[value])?.broadcast_to(dims)?.to_layout(Layout::RowMajor)
    }

    /// A tensor with arbitrary contents, for a kernel to overwrite.
    #[doc(hidden)]
    pub fn for_result(device: &Device, desc: &MemoryDesc) -> Result<Tensor> {
        Ok(Tensor::stored(
            device,
            desc,
            Storage::recycled(device.recycler(), desc.size_in_bytes())?,
        ))
    }

    fn stored(device: &Device, desc: &MemoryDesc, storage: Storage) -> Tensor {
        Tensor {
            desc: desc.clone(),
            device: device.clone(),
            content: Content::Stored(Arc::new(storage), 0),
            history: None,
        }
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.desc().dims()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.desc.rank()
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        self.desc.data_type()
    }

    /// The dimensions, the type and the present layout.
    pub fn desc(&self) -> &MemoryDesc {
        if let Some((recorder, number)) = self.recorder() {
            recorder.note_sizes_read(number);
        }
        &self.desc
    }

    /// Where operators run when this is their first input.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Applies an operator to this tensor and then `others`, and returns its first output.
    pub fn apply(&self, op: impl Operator, others: &[&Tensor]) -> Result<Tensor> {
        let inputs: smallvec::SmallVec<[&Tensor; 8]> =
            [self].into_iter().chain(others.iter().copied()).collect();
        let first = compute(&op, &inputs, &mut [])?.into_iter().next();
        first.ok_or_else(|| Error::invalid(op.name(), "it has no output"))
    }

    /// The values in row-major order. `T` must be the element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            T::TYPE == self.data_type(),
            NAME,
            "{} cannot be read as {}; cast it first",
            self.desc,
            T::TYPE
        );
        self.with_row_major(|buffer| buffer.as_slice().map(<[T]>::to_vec))
    }

    /// The values' bytes, in row-major and native byte order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.with_row_major(|buffer| Ok(buffer.as_bytes().to_vec()))
    }

    /// The only value. `T` must be the element type.
    pub fn item<T: Element>(&self) -> Result<T> {
        // A placeholder's sizes may be open, so the lack of its values counts before their number.
        self.storage()?;
        ensure!(self.desc.element_count() == 1, NAME, "{} is not a single value", self.desc);
        Ok(self.to_vec()?[0])
    }

    fn with_row_major<R>(&self, read: fn(Buffer<'_>) -> Result<R>) -> Result<R> {
        if !self.device.is_host() && self.placeholder_number().is_none() {
            return self.to(self.device.host())?.with_row_major(read);
        }
        let plain = match self.desc.is_row_major() {
            true => Cow::Borrowed(self),
            false => self.converted(&self.device, &self.desc.row_major())?,
        };
        read(Buffer::from_bytes(
            self.data_type(),
            &plain.buffer_from(0)?.as_bytes()[..plain.desc.size_in_bytes()],
        )?)
    }

    /// Names these very values: tensors with equal versions and descriptors are equal, and a write
    /// changes the version. A placeholder has none.
    #[doc(hidden)]
    pub fn version(&self) -> Option<Version> {
        let Content::Stored(storage, offset) = &self.content else { return None };
        Some(storage.version(*offset))
    }

    /// Whether both are views of the same memory.
    #[doc(hidden)]
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        matches!((&self.content, &other.content), (Content::Stored(a, _), Content::Stored(b, _)) if Arc::ptr_eq(a, b))
    }

    fn storage(&self) -> Result<(&Arc<Storage>, usize)> {
        match &self.content {
            Content::Stored(storage, offset) => Ok((storage, *offset)),
            Content::Placeholder(recorder, number) => {
                recorder.note_values_read(*number);
                Err(Error::unsupported(
                    NAME,
                    format!("{} is a placeholder, whose values are not known yet", self.desc),
                ))
            }
        }
    }

    /// The tensor's buffer, less its first `skip` bytes.
    #[doc(hidden)]
    pub fn buffer_from(&self, skip: usize) -> Result<Buffer<'_>> {
        let (storage, offset) = self.storage()?;
        let bytes = &storage.bytes().ok_or_else(|| self.beyond_host())?
            [offset..offset + self.desc.size_in_bytes()];
        Buffer::from_bytes(self.data_type(), bytes.get(skip..).unwrap_or_default())
    }

    fn beyond_host(&self) -> Error {
        Error::invalid(
            NAME,
            format!(
                "{} is on {}, whose memory the host cannot reach; move it first",
                self.desc,
                self.device.name()
            ),
        )
    }

    /// The storage of a tensor that [`Tensor::is_exclusive`], and where its buffer begins there.
    fn block_mut(&mut self) -> Result<(&mut Allocation, usize)> {
        let shared = || Error::invalid(NAME, "its storage is shared");
        let Content::Stored(storage, offset) = &mut self.content else { return Err(shared()) };
        Ok((Arc::get_mut(storage).and_then(Storage::block_mut).ok_or_else(shared)?, *offset))
    }

    /// The buffer of such a tensor.
    pub(crate) fn buffer_mut(&mut self) -> Result<BufferMut<'_>> {
        if !self.device.is_host() {
            return Err(self.beyond_host());
        }
        let (data_type, size) = (self.data_type(), self.desc.size_in_bytes());
        let (Allocation::Host(bytes), offset) = self.block_mut()? else {
            unreachable!("storage is where its tensors are")
        };
        BufferMut::from_bytes(data_type, &mut bytes[offset..offset + size])
    }

    /// As [`Tensor::buffer_from`], on an accelerator.
    pub(crate) fn device_buffer(&self, skip: usize) -> Result<DeviceBuffer<'_>> {
        let (storage, offset) = self.storage()?;
        storage.device_buffer().part(offset + skip, self.desc.size_in_bytes().saturating_sub(skip))
    }

    /// The same, for writing.
    pub(crate) fn device_buffer_mut(&mut self, skip: usize) -> Result<DeviceBuffer<'_>> {
        self.block_mut()?;
        self.device_buffer(skip)
    }

    /// Another look at the same storage, from `skip` bytes into this tensor's buffer.
    #[doc(hidden)]
    pub fn view(&self, desc: &MemoryDesc, skip: usize) -> Result<Tensor> {
        let (storage, offset) = self.storage()?;
        ensure!(
            skip + desc.size_in_bytes() <= self.desc.size_in_bytes(),
            NAME,
            "{desc} at byte {skip} is not within {}",
            self.desc
        );
        Ok(Tensor {
            desc: desc.clone(),
            device: self.device.clone(),
            content: Content::Stored(storage.clone(), offset + skip),
            history: None,
        })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.desc)
    }
}
