//! Memory descriptors.

mod blob;
mod create;
mod query;
mod views;

pub(crate) use views::{part_of, reshaped};

use crate::constants::{data_type, format_kind, text};
use crate::ffi::supported;
use oxidnn_primitives::{DataType, Error, Layout, MemoryDesc, Result};
use std::cmp::Reverse;
use std::fmt;

const NAME: &str = "memory descriptor";

pub(crate) const MAX_RANK: usize = 12;
/// C's `dnnl_dims_t`.
pub(crate) type Dims = [i64; MAX_RANK];

/// Stands for a size or stride that is known only at execution.
const RUNTIME_VALUE: i64 = i64::MIN;
/// The first program of a primitive has this for each such size. It only checks the problem and settles layouts.
const SAMPLE_SIZE: usize = 256;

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

/// The type in which steps see the elements, and whether two of them share a byte.
pub(crate) fn element_type(code: i32) -> Result<(DataType, bool)> {
    match code {
        data_type::s4 => Ok((DataType::I8, true)),
        data_type::u4 => Ok((DataType::U8, true)),
        _ => Ok((native_type(code)?, false)),
    }
}

fn type_code(native: DataType) -> i32 {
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

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Usual,
    /// One value, which the memory object holds itself.
    HostScalar,
    /// Some sizes or strides come with each execution, and the native descriptor is a sample.
    Open,
}

/// One of oxidnn's descriptors, with the arrays that queries point into.
#[derive(Clone)]
pub(crate) struct Desc {
    /// The zero descriptor, which stands for an absent argument, has none.
    native: Option<MemoryDesc>,
    form: Form,
    /// Each element of `native` stands for one of 4 bits.
    has_nibbles: bool,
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
    form: Form::Usual,
    has_nibbles: false,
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
            form: Form::Usual,
            has_nibbles: false,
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
    /// With elements of the type that has this code.
    pub(crate) fn typed(native: MemoryDesc, code: i32) -> Result<Desc> {
        let (data_type, has_nibbles) = element_type(code)?;
        Ok(Desc { has_nibbles, ..native.with_type(data_type).into() })
    }

    pub(crate) fn host_scalar(code: i32) -> Result<Desc> {
        Ok(Desc {
            form: Form::HostScalar,
            ..MemoryDesc::new(&[1], native_type(code)?, Layout::RowMajor)?.into()
        })
    }

    fn is_open_in(dims: &[i64], strides: &[i64]) -> bool {
        dims.contains(&RUNTIME_VALUE) || strides.contains(&RUNTIME_VALUE)
    }

    /// The sample's dimensions for those of an open descriptor.
    fn sample(dims: &[i64]) -> Result<Vec<usize>> {
        sizes(&Vec::from_iter(
            dims.iter().map(|&size| if size == RUNTIME_VALUE { SAMPLE_SIZE as i64 } else { size }),
        ))
    }

    fn open(dims: &[i64], strides: &[i64], code: i32) -> Result<Desc> {
        // Only the last two axes can meet in a product, and large samples of the others would multiply.
        let mut sample = Desc::sample(dims)?;
        for (size, _) in
            sample.iter_mut().zip(dims).rev().skip(2).filter(|axis| *axis.1 == RUNTIME_VALUE)
        {
            *size = 2;
        }
        let sample = Desc::typed(MemoryDesc::new(&sample, DataType::F32, Layout::RowMajor)?, code)?;
        let [dims, strides] = [dims, strides].map(|values| c_dims(values.iter().copied()));
        Ok(Desc { form: Form::Open, dims, padded_dims: dims, strides, ..sample })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.form == Form::Open
    }

    /// Whether a memory's descriptor has all that this open one fixes.
    pub(crate) fn admits(&self, given: &Desc) -> bool {
        let agrees = |(&own, &given): (&i64, &i64)| own == RUNTIME_VALUE || own == given;
        (self.type_code(), self.rank()) == (given.type_code(), given.rank())
            && self.dims().iter().zip(given.dims()).all(agrees)
    }

    pub(crate) fn is_host_scalar(&self) -> bool {
        self.form == Form::HostScalar
    }

    pub(crate) fn has_nibbles(&self) -> bool {
        self.has_nibbles
    }

    pub(crate) fn type_code(&self) -> i32 {
        match self.native.as_ref().map(MemoryDesc::data_type) {
            Some(DataType::I8) if self.has_nibbles => data_type::s4,
            Some(_) if self.has_nibbles => data_type::u4,
            own => own.map_or(data_type::undef, type_code),
        }
    }

    /// The bytes that so many elements take.
    fn bytes(&self, elements: usize) -> usize {
        let size = self.native.as_ref().map_or(0, |native| native.data_type().size());
        if self.has_nibbles { elements.div_ceil(2) } else { elements * size }
    }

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
            Some(_) if self.is_host_scalar() => format_kind::host_scalar,
            Some(native) if native.is_any() => format_kind::any,
            Some(_) => format_kind::blocked,
        }
    }

    /// The bytes from a handle to the first element.
    pub(crate) fn start(&self) -> usize {
        self.bytes(self.offset)
    }

    /// The bytes from a handle to the end of the last element, or 0 if there is none.
    pub(crate) fn end(&self) -> usize {
        match self.native.as_ref().map_or(0, MemoryDesc::span) {
            0 => 0,
            span => self.bytes(self.offset + span),
        }
    }

    /// The size in bytes as oneDNN counts it: with the gap after the last row, and without the offset.
    pub(crate) fn size(&self) -> usize {
        if self.is_open() {
            return RUNTIME_VALUE as usize;
        }
        let Some(native) = self.native.as_ref().filter(|native| native.span() > 0) else {
            return 0;
        };
        let outer = native.split_blocks().0;
        let reaches = outer.dims().iter().zip(self.strides).filter(|axis| *axis.0 > 1);
        let reaches = reaches.map(|(count, stride)| count * stride as usize);
        self.bytes(reaches.fold(native.span(), usize::max))
    }
}

impl PartialEq for Desc {
    fn eq(&self, other: &Self) -> bool {
        // Only what a caller can query counts, and not whether a plan chose the layout.
        let [ours, theirs] = [self, other].map(|desc| {
            let layout = desc.native.as_ref().map(|native| (native.any(), native.split_blocks()));
            (
                layout,
                desc.offset,
                desc.form,
                desc.has_nibbles,
                desc.is_open().then_some((desc.dims, desc.strides)),
            )
        });
        ours == theirs
    }
}

/// As in oneDNN's log: `f32::blocked:aBcd8b::f0`.
impl fmt::Display for Desc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.format_kind();
        write!(
            f,
            "{}::{}:",
            text(data_type::name(self.type_code())),
            text(format_kind::name(kind))
        )?;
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
