//! The `.params` file: arrays by name, in all four versions of their record.

use super::malformed;
use crate::Result;
use oxidnn_ops::{DataType, Layout, MemoryDesc, Tensor};
use std::collections::HashMap;

const LIST_MAGIC: u64 = 0x112;
const VERSION_1: u32 = 0xf993_fac8;
const VERSION_2: u32 = 0xf993_fac9;
/// Written in NumPy mode, where an array may have no axes.
const VERSION_3: u32 = 0xf993_faca;

/// A sparse array can claim any size in a few bytes. This is for the dense forms of all together.
const MAX_EXPANDED_BYTES: usize = 2 << 30;

/// The element types, by their code: the size, and our type if we have it.
const ELEMENTS: [(usize, Option<DataType>); 13] = [
    (4, Some(DataType::F32)),
    (8, Some(DataType::F64)),
    (2, Some(DataType::F16)),
    (1, Some(DataType::U8)),
    (4, Some(DataType::I32)),
    (1, Some(DataType::I8)),
    (8, Some(DataType::I64)),
    (1, Some(DataType::Bool)),
    (2, None),
    (2, None),
    (4, None),
    (8, None),
    (2, Some(DataType::Bf16)),
];

pub(super) fn data_type(code: usize) -> Option<DataType> {
    ELEMENTS.get(code)?.1
}

/// Row-major elements, where they lie in the file.
struct Values<'a> {
    dims: Vec<usize>,
    type_code: usize,
    bytes: &'a [u8],
}

/// A record of the file. It takes no memory to speak of until it becomes a tensor.
pub(super) struct Array<'a> {
    dims: Vec<usize>,
    values: Values<'a>,
    /// None if it is dense, the rows if it is row-sparse, and else CSR's row offsets and columns.
    indices: Vec<Values<'a>>,
}

/// By the names of their variables. Placeholders are left out.
pub(super) type Arrays<'a> = HashMap<&'a str, Array<'a>>;

/// The dense forms of the arrays with these names, which must exist.
pub(super) fn tensors<'a>(
    arrays: &Arrays<'_>,
    names: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = Result<Tensor>> {
    let mut expanded = 0;
    names.map(move |name| {
        expanded = arrays[name].expanded_size().saturating_add(expanded);
        if expanded > MAX_EXPANDED_BYTES {
            return Err(malformed(format!(
                "with {name:?}, the sparse arrays would take {expanded} bytes in dense form, and \
                 the limit is {MAX_EXPANDED_BYTES}"
            )));
        }
        arrays[name].to_tensor().map_err(|error| malformed(format!("{name:?}: {error}")))
    })
}

pub(super) fn parse(bytes: &[u8]) -> Result<Arrays<'_>> {
    if bytes.starts_with(b"PK") {
        return Err(malformed("the parameters are a ZIP archive, which only MXNet 2 writes"));
    }
    if cfg!(target_endian = "big") {
        return Err(malformed("the parameters need a little-endian machine"));
    }
    let mut file = Reader(bytes);
    if file.take().map(u64::from_le_bytes).ok() != Some(LIST_MAGIC) {
        return Err(malformed("the parameters do not begin as a .params file does"));
    }
    let _reserved: [u8; 8] = file.take()?;
    // Memory is taken as records arrive, so a wrong count cannot claim any.
    let arrays: Vec<_> = (0..file.count()?).map(|_| file.array()).collect::<Result<_>>()?;
    let (array_count, name_count) = (arrays.len(), file.count()?);
    if name_count != array_count {
        let reason = format!("the parameters have {array_count} arrays, but {name_count} names");
        return Err(malformed(reason));
    }
    let mut by_name = HashMap::new();
    for array in arrays {
        let len = file.count()?;
        let name = str::from_utf8(file.bytes(len)?)
            .map_err(|_| malformed("the name of a parameter is not UTF-8"))?;
        let name = name.strip_prefix("arg:").or_else(|| name.strip_prefix("aux:")).unwrap_or(name);
        by_name.extend(array.map(|array| (name, array)));
    }
    Ok(by_name)
}

/// The bytes that remain.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0.split_off(..len).ok_or_else(|| {
            malformed(format!(
                "the parameters are cut short or corrupt: {len} bytes should follow, but {left} do"
            ))
        })
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    fn word(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    /// A number that is too large for this machine is too large for the file too.
    fn count(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.take()?).try_into().unwrap_or(usize::MAX))
    }

    fn extents(&mut self, rank: u32, are_long: bool) -> Result<Vec<usize>> {
        let limit = MemoryDesc::MAX_RANK;
        if rank as usize > limit {
            return Err(malformed(format!("an array has {rank} axes, and the limit is {limit}")));
        }
        (0..rank).map(|_| if are_long { self.count() } else { Ok(self.word()? as usize) }).collect()
    }

    /// `None` if the rank or an extent is -1, for unknown.
    fn shape(&mut self) -> Result<Option<Vec<usize>>> {
        let dims = match self.word()? {
            u32::MAX => return Ok(None),
            rank => self.extents(rank, true)?,
        };
        Ok((!dims.contains(&usize::MAX)).then_some(dims))
    }

    fn known_shape(&mut self) -> Result<Vec<usize>> {
        self.shape()?.ok_or_else(|| malformed("a part of a sparse array has no shape"))
    }

    fn values(&mut self, type_code: u32, dims: Vec<usize>) -> Result<Values<'a>> {
        let type_code = type_code as usize;
        let unknown = || malformed(format!("an array has the unknown element type {type_code}"));
        let (size, _) = *ELEMENTS.get(type_code).ok_or_else(unknown)?;
        let bytes = self.bytes(dims.iter().fold(size, |len, &size| len.saturating_mul(size)))?;
        Ok(Values { dims, type_code, bytes })
    }

    /// `None` for a placeholder, which has no values.
    fn array(&mut self) -> Result<Option<Array<'a>>> {
        let version = self.word()?;
        // The storage types are dense, row-sparse and CSR, with as many index arrays as their code.
        let index_count = if matches!(version, VERSION_2 | VERSION_3) { self.word()? } else { 0 };
        // A placeholder's storage type may be -1.
        let index_count = if index_count == u32::MAX { 0 } else { index_count };
        if index_count > 2 {
            return Err(malformed(format!("an array has the unknown storage type {index_count}")));
        }
        let stored_dims = (index_count > 0).then(|| self.known_shape()).transpose()?;
        let dims = match version {
            VERSION_1..=VERSION_3 => self.shape()?,
            rank => Some(self.extents(rank, false)?),
        };
        let Some(dims) = dims.filter(|dims| !dims.is_empty() || version == VERSION_3) else {
            return Ok(None);
        };
        let (_device, type_code) = (self.take::<8>()?, self.word()?);
        let described = (0..index_count).map(|_| Ok((self.word()?, self.known_shape()?)));
        let described: Vec<_> = described.collect::<Result<_>>()?;
        let values = self.values(type_code, stored_dims.unwrap_or_else(|| dims.clone()))?;
        let indices = described.into_iter().map(|(code, dims)| self.values(code, dims));
        Ok(Some(Array { dims, values, indices: indices.collect::<Result<_>>()? }))
    }
}

type Decoded<T> = oxidnn_ops::Result<T>;

fn refuse<T>(reason: impl Into<String>) -> Decoded<T> {
    Err(oxidnn_ops::Error::invalid("array", reason))
}

impl Values<'_> {
    fn data_type(&self) -> Decoded<DataType> {
        let code = self.type_code;
        data_type(code).map_or_else(|| refuse(format!("element type {code} is not supported")), Ok)
    }

    fn to_tensor(&self) -> Decoded<Tensor> {
        Tensor::from_bytes(&self.dims, self.data_type()?, self.bytes)
    }

    /// The values as indices below `limit`.
    fn to_indices(&self, limit: usize) -> Decoded<Vec<usize>> {
        let checked = |index: i64| match usize::try_from(index) {
            Ok(index) if index < limit => Ok(index),
            _ => refuse(format!("the sparse index {index} should be from 0 to below {limit}")),
        };
        self.to_tensor()?.cast(DataType::I64)?.to_vec()?.into_iter().map(checked).collect()
    }
}

impl Array<'_> {
    /// The bytes of its dense form, if those are not all in the file.
    fn expanded_size(&self) -> usize {
        let size = if self.indices.is_empty() { 0 } else { ELEMENTS[self.values.type_code].0 };
        self.dims.iter().fold(size, |len, &size| len.saturating_mul(size))
    }

    /// The dense form.
    fn to_tensor(&self) -> Decoded<Tensor> {
        if self.indices.is_empty() {
            return self.values.to_tensor();
        }
        let desc = MemoryDesc::new(&self.dims, self.values.data_type()?, Layout::RowMajor)?;
        let (starts, run) = self.runs()?;
        let (size, stored) = (desc.data_type().size(), self.values.bytes);
        if starts.len().checked_mul(run * size) != Some(stored.len()) {
            let (count, dims) = (starts.len(), &self.values.dims);
            return refuse(format!("{count} sparse indices of {desc} do not fit {dims:?} values"));
        }
        Tensor::filled(&self.dims, desc.data_type(), |zeros| {
            for (start, values) in starts.into_iter().zip(stored.chunks((run * size).max(1))) {
                zeros[start * size..][..values.len()].copy_from_slice(values);
            }
            Ok(())
        })
    }

    /// At which element of the dense form each run of stored values begins, and how long all are.
    fn runs(&self) -> Decoded<(Vec<usize>, usize)> {
        match (&self.indices[..], &self.dims[..]) {
            ([rows], [height, others @ ..]) => {
                let width = others.iter().product();
                Ok((rows.to_indices(*height)?.iter().map(|row| row * width).collect(), width))
            }
            ([offsets, columns], &[height, width]) => {
                let mut starts = columns.to_indices(width)?;
                let offsets = offsets.to_indices(starts.len() + 1)?;
                let is_whole = offsets.len() == height + 1
                    && offsets.is_sorted()
                    && (offsets[0], offsets[height]) == (0, starts.len());
                // A matrix of zeros may have no offsets.
                if !is_whole && !starts.is_empty() {
                    return refuse(format!("its row offsets do not describe {height} rows"));
                }
                for (row, bounds) in offsets.windows(2).enumerate() {
                    starts[bounds[0]..bounds[1]].iter_mut().for_each(|start| *start += row * width);
                }
                Ok((starts, 1))
            }
            _ => refuse(format!("{:?} is no shape for its sparse storage", self.dims)),
        }
    }
}
