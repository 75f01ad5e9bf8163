//! Memory descriptors.

mod create;
mod query;
mod views;

use crate::constants::{data_type, format_kind, text};
use crate::ffi::supported;
use oxidnn_primitives::{DataType, Error, MemoryDesc, Result};
use std::cmp::Reverse;
use std::fmt;

const NAME: &str = "memory descriptor";

pub(crate) const MAX_RANK: usize = 12;
/// C's `dnnl_dims_t`.
pub(crate) type Dims = [i64; MAX_RANK];

/// Stands for a size or stride that is known only at execution.
const RUNTIME_VALUE: i64 = i64::MIN;

const TYPES: [(i32, DataType); 9] = [
    (data_type::f32, DataType::F32),
    (data_type::f16, DataType::F16),
    (data_type::bf16, DataType::Bf16),
    (data_type::f64, DataType::F64),
    (data_type::s64, DataType::I64),
    (data_type::s32, DataType::I32),
    (data_type::s8, DataType::I8),
    (data_type::u8, DataType::U8),
    (data_type::boolean, DataType::Bool),
];

pub(crate) fn native_type(code: i32) -> Result<DataType> {
    let native = TYPES.iter().find(|entry| entry.0 == code).map(|entry| entry.1);
    let name = data_type::name(code).filter(|_| code != data_type::undef);
    supported!(native.is_some() || name.is_none(), NAME, "the type {}", text(name));
    native.ok_or_else(|| Error::invalid(NAME, format!("{code} is not a data type")))
}

pub(crate) fn type_code(native: DataType) -> i32 {
    TYPES.iter().find(|entry| entry.1 == native).map_or(data_type::undef, |entry| entry.0)
}

/// Reads sizes, offsets or strides, none of which may be negative.
pub(crate) fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    supported!(!values.contains(&RUNTIME_VALUE), NAME, "sizes that are given at execution");
    let sizes: Result<_, _> = values.iter().map(|&value| usize::try_from(value)).collect();
    sizes.map_err(|_| Error::invalid(NAME, format!("{values:?} should not be negative")))
}

/// The values at the start of a C array.
pub(crate) fn c_dims(values: impl IntoIterator<Item = i64>) -> Dims {
    let mut dims = Dims::default();
    dims.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    dims
}

/// How many indices of `axis` one block holds.
fn block_size(blocks: &[(usize, usize)], axis: usize) -> usize {
    blocks.iter().filter(|block| block.0 == axis).map(|block| block.1).product()
}

/// One of oxidnn's descriptors, with the arrays that queries point into.
#[derive(Clone)]
pub(crate) struct Desc {
    /// The zero descriptor, which stands for an absent argument, has none.
    native: Option<MemoryDesc>,
    /// The elements before a submemory's first.
    offset: usize,
    dims: Dims,
    padded_dims: Dims,
    /// From block to block. Unlike oxidnn's, they keep what the caller gave for a unit axis.
    strides: Dims,
    block_axes: Dims,
    block_sizes: Dims,
}

pub(crate) static ZERO: Desc = Desc {
    native: None,
    offset: 0,
    dims: [0; _],
    padded_dims: [0; _],
    strides: [0; _],
    block_axes: [0; _],
    block_sizes: [0; _],
};

impl From<MemoryDesc> for Desc {
    fn from(native: MemoryDesc) -> Self {
        let (outer, blocks) = native.split_blocks();
        let padded = |(axis, count): (usize, &usize)| (count * block_size(&blocks, axis)) as i64;
        Desc {
            offset: 0,
            dims: c_dims(native.dims().iter().map(|&size| size as i64)),
            padded_dims: c_dims(outer.dims().iter().enumerate().map(padded)),
            strides: c_dims(outer.strides().into_iter().flatten().map(|&stride| stride as i64)),
            block_axes: c_dims(blocks.iter().map(|block| block.0 as i64)),
            block_sizes: c_dims(blocks.iter().map(|block| block.1 as i64)),
            native: Some(native),
        }
    }
}

impl Desc {
    /// A copy of the caller's descriptor. Null means the same as the zero descriptor.
    pub(crate) fn or_zero(desc: Option<&Desc>) -> Desc {
        desc.unwrap_or(&ZERO).clone()
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.native.is_none()
    }

    pub(crate) fn native(&self) -> Result<&MemoryDesc> {
        self.native.as_ref().ok_or_else(|| Error::invalid(NAME, "a required one is null or zero"))
    }

    /// This descriptor or, if it is zero, `default`.
    pub(crate) fn or(&self, default: MemoryDesc) -> Desc {
        if self.is_zero() { default.into() } else { self.clone() }
    }

    pub(crate) fn rank(&self) -> usize {
        self.native.as_ref().map_or(0, MemoryDesc::rank)
    }

    pub(crate) fn dims(&self) -> &[i64] {
        &self.dims[..self.rank()]
    }

    pub(crate) fn format_kind(&self) -> i32 {
        match &self.native {
            None => format_kind::undef,
            Some(native) if native.is_any() => format_kind::any,
            Some(_) => format_kind::blocked,
        }
    }

    /// The bytes from a handle to the first element.
    pub(crate) fn start(&self) -> usize {
        self.native.as_ref().map_or(0, |native| self.offset * native.data_type().size())
    }

    /// The bytes from a handle to the end of the last element, or 0 if there is none.
    pub(crate) fn end(&self) -> usize {
        match self.native.as_ref().map_or(0, MemoryDesc::size_in_bytes) {
            0 => 0,
            size => self.start() + size,
        }
    }

    /// The size in bytes as oneDNN counts it: with the gap after the last row, and without the offset.
    pub(crate) fn size(&self) -> usize {
        let Some(native) = self.native.as_ref().filter(|native| native.span() > 0) else {
            return 0;
        };
        let outer = native.split_blocks().0;
        let reaches = outer.dims().iter().zip(self.strides).filter(|axis| *axis.0 > 1);
        let reaches = reaches.map(|(count, stride)| count * stride as usize);
        reaches.fold(native.span(), usize::max) * native.data_type().size()
    }
}

impl PartialEq for Desc {
    fn eq(&self, other: &Self) -> bool {
        // Only what a caller can query counts, and not whether a plan chose the layout.
        let [ours, theirs] = [self, other].map(|desc| {
            (desc.native.as_ref().map(|native| (native.any(), native.split_blocks())), desc.offset)
        });
        ours == theirs
    }
}

/// As in oneDNN's log: `f32::blocked:aBcd8b::f0`.
impl fmt::Display for Desc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.native.as_ref().map(|native| type_code(native.data_type()));
        let kind = self.format_kind();
        write!(f, "{}::{}:", text(code.and_then(data_type::name)), text(format_kind::name(kind)))?;
        if let Some(native) = self.native.as_ref().filter(|_| kind == format_kind::blocked) {
            let blocks = native.split_blocks().1;
            let letter = |first: u8, axis: usize| char::from(first + axis as u8);
            let mut order = Vec::from_iter(0..native.rank());
            order.sort_by_key(|&axis| Reverse(self.strides[axis]));
            for axis in order {
                write!(
                    f,
                    "{}",
                    letter(if block_size(&blocks, axis) > 1 { b'A' } else { b'a' }, axis)
                )?;
            }
            blocks
                .iter()
                .try_for_each(|&(axis, size)| write!(f, "{size}{}", letter(b'a', axis)))?;
        }
        write!(f, "::f0")
    }
}
