//! Borrowed memory, with its element type as a value.

use crate::{DataType, Element, Error, MemoryDesc, Result, ensure};
use bytemuck::{Pod, checked};
use std::fmt;

const NAME: &str = "buffer";

/// An input of a primitive. Make one from a slice, an array or a `Vec`, or with [`crate::Memory::view`].
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub(crate) bytes: &'a [u8],
    pub(super) data_type: DataType,
    /// Known for a view of a `Memory`, and then checked against the plan.
    pub(crate) desc: Option<&'a MemoryDesc>,
}

/// An output of a primitive. Make one from a mutable slice, array or `Vec`, or with
/// [`crate::Memory::view_mut`].
pub struct BufferMut<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(super) data_type: DataType,
    pub(crate) desc: Option<&'a MemoryDesc>,
}

impl<'a> Buffer<'a> {
    /// Stands in for an input that is read from an output's buffer; see [`crate::Request::InPlace`].
    pub const IN_PLACE: Buffer<'static> =
        Buffer { bytes: &[], data_type: DataType::U8, desc: None };

    /// Views bytes as elements in native byte order. They must be whole and aligned.
    pub fn from_bytes(data_type: DataType, bytes: &'a [u8]) -> Result<Self> {
        let size = data_type.size();
        let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(size);
        ensure!(
            aligned && bytes.len().is_multiple_of(size),
            NAME,
            "{} bytes at {:p} are not whole, aligned {data_type} elements",
            bytes.len(),
            bytes.as_ptr()
        );
        Ok(Buffer { bytes, data_type, desc: None })
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The elements' bytes.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they have type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_type::<T>(self.data_type)?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        checked::try_cast_slice(self.bytes).map_err(cast_error::<T>)
    }

    /// Checks that this buffer can be the argument that `desc` describes. It may be longer.
    pub(crate) fn check(
        &self,
        operation: &'static str,
        role: impl fmt::Display,
        desc: &MemoryDesc,
    ) -> Result<()> {
        if let Some(own) = self.desc {
            ensure!(
                own == desc,
                operation,
                "{role} should be {desc} but is {own}; reorder it first"
            );
        }
        ensure!(
            self.data_type == desc.data_type(),
            operation,
            "{role} should be {desc} but holds {}",
            self.data_type
        );
        let (len, span) = (self.bytes.len() / self.data_type.size(), desc.span());
        ensure!(
            len >= span,
            operation,
            "{role} should be {desc}, which needs {span} elements, but holds {len}"
        );
        Ok(())
    }
}

impl<'a> BufferMut<'a> {
    /// Views bytes as elements in native byte order. They must be whole and aligned.
    pub fn from_bytes(data_type: DataType, bytes: &'a mut [u8]) -> Result<Self> {
        Buffer::from_bytes(data_type, bytes)?;
        Ok(BufferMut { bytes, data_type, desc: None })
    }

    /// The same memory, for reading.
    pub fn as_buffer(&self) -> Buffer<'_> {
        Buffer { bytes: self.bytes, data_type: self.data_type, desc: self.desc }
    }

    /// The same memory, for a shorter time.
    pub fn reborrow(&mut self) -> BufferMut<'_> {
        BufferMut { bytes: self.bytes, data_type: self.data_type, desc: self.desc }
    }

    /// The elements' bytes.
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The elements, if they have type `T`.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        check_type::<T>(self.data_type)?;
        if self.bytes.is_empty() {
            return Ok(&mut []);
        }
        checked::try_cast_slice_mut(self.bytes).map_err(cast_error::<T>)
    }
}

fn check_type<T: Element>(held: DataType) -> Result<()> {
    ensure!(held == T::TYPE, NAME, "expected {} elements but it holds {held}", T::TYPE);
    Ok(())
}

fn cast_error<T: Element>(error: checked::CheckedCastError) -> Error {
    Error::invalid(NAME, format!("its bytes are not {} values: {error}", T::TYPE))
}

impl<'a, T: Element> From<&'a [T]> for Buffer<'a> {
    fn from(values: &'a [T]) -> Self {
        Buffer { bytes: bytemuck::cast_slice(values), data_type: T::TYPE, desc: None }
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Buffer<'a> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Buffer<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

// `Pod` leaves out `bool`, whose bytes must not be handed out for writing.
impl<'a, T: Element + Pod> From<&'a mut [T]> for BufferMut<'a> {
    fn from(values: &'a mut [T]) -> Self {
        BufferMut { bytes: bytemuck::cast_slice_mut(values), data_type: T::TYPE, desc: None }
    }
}

impl<'a, T: Element + Pod, const N: usize> From<&'a mut [T; N]> for BufferMut<'a> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element + Pod> From<&'a mut Vec<T>> for BufferMut<'a> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}]", self.data_type, self.bytes.len() / self.data_type.size())
    }
}

impl fmt::Debug for BufferMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_buffer().fmt(f)
    }
}
