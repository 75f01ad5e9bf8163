//! Element types and tensors.

use super::proto::{SparseTensorProto, TensorProto};
use super::small_types::SmallType;
use super::source::{Part, Source, Stream, unreadable};
use oxidnn_ops::internal::WideMatmul;
use oxidnn_ops::kernel::Buffer;
use oxidnn_ops::ops::{Reshape, Scatter};
use oxidnn_ops::{DataType, Error, Layout, MemoryDesc, Result, Tensor};
use std::io::{Cursor, SeekFrom};

const NAME: &str = "ONNX tensor";

/// The numbers of `TensorProto.DataType`.
pub(super) const DATA_TYPES: [(i32, DataType); 13] = [
    (1, DataType::F32),
    (2, DataType::U8),
    (3, DataType::I8),
    (4, DataType::U16),
    (5, DataType::I16),
    (6, DataType::I32),
    (7, DataType::I64),
    (9, DataType::Bool),
    (10, DataType::F16),
    (11, DataType::F64),
    (12, DataType::U32),
    (13, DataType::U64),
    (16, DataType::Bf16),
];

pub(super) fn data_type(number: i64) -> Result<DataType> {
    let known = DATA_TYPES.iter().find(|(own, _)| i64::from(*own) == number);
    known.map(|&(_, data_type)| data_type).ok_or_else(|| {
        Error::unsupported(NAME, format!("element type {number} is none of {DATA_TYPES:?}"))
    })
}

/// As [`data_type`], where a [`SmallType`] will do too.
pub(super) fn held_type(number: i64) -> Result<DataType> {
    SmallType::of(number).map_or_else(|| data_type(number), |own| Ok(own.held_type()))
}

fn dims(given: &[i64]) -> Result<Vec<usize>> {
    let dims: Result<Vec<usize>, _> = given.iter().map(|&size| size.try_into()).collect();
    dims.map_err(|_| Error::invalid(NAME, format!("{given:?} are no dimensions")))
}

impl SparseTensorProto {
    /// Its dense form. `indices` has a position for each of `values`, or a row with its index on each axis.
    pub(super) fn to_tensor(&self, values: &Tensor, indices: &Tensor) -> Result<Tensor> {
        let dims = dims(&self.dims)?;
        let zeros =
            Tensor::zeros(&[], values.data_type())?.to(values.device())?.broadcast_to(&dims)?;
        let mut positions = indices.clone();
        if indices.rank() == 2 {
            let strides = Vec::from_iter(
                (1..=dims.len()).map(|axis| dims[axis..].iter().product::<usize>() as i64),
            );
            let strides = Tensor::from_slice(&[dims.len(), 1], &strides)?;
            positions = indices
                .apply(WideMatmul, &[&strides])?
                .apply(Reshape::exactly(values.dims()), &[])?;
        }
        let flat = zeros.apply(Reshape::exactly(&[zeros.desc().element_count()]), &[])?;
        flat.apply(Scatter(None), &[&positions, values])?.apply(Reshape::exactly(&dims), &[])
    }
}

impl TensorProto {
    pub(super) fn small_type(&self) -> Option<SmallType> {
        SmallType::of(self.data_type.into())
    }

    pub(super) fn to_tensor(&self, source: &mut Source<'_>) -> Result<Tensor> {
        let data_type = held_type(self.data_type.into())?;
        let dims = dims(&self.dims)?;
        let Some(small) = self.small_type() else { return self.read_as(&dims, data_type, source) };
        // The first of a byte's codes lies in its low bits.
        let count = MemoryDesc::new(&dims, data_type, Layout::RowMajor)?.element_count();
        let (bits, per_byte) = (usize::from(small.bits()), usize::from(8 / small.bits()));
        let codes = self.read_as(&[count.div_ceil(per_byte)], DataType::U8, source)?.to_bytes()?;
        Tensor::filled(&dims, data_type, |bytes| {
            for (index, element) in bytes.chunks_exact_mut(data_type.size()).enumerate() {
                let code = codes[index / per_byte] >> (index % per_byte * bits);
                small.decode(code & u8::MAX >> (8 - bits), element);
            }
            Ok(())
        })
    }

    fn read_as(
        &self,
        dims: &[usize],
        data_type: DataType,
        source: &mut Source<'_>,
    ) -> Result<Tensor> {
        let desc = MemoryDesc::new(dims, data_type, Layout::RowMajor)?;
        let from_native = |bytes: &[u8]| Tensor::from_bytes(dims, data_type, bytes);
        let from_little_endian =
            |bytes: &[u8]| read(&desc, &mut Cursor::new(bytes), &[[0, bytes.len() as u64]]);
        let (parts, _) = self.parts.as_chunks();
        let tensor = match data_type {
            _ if self.data_location != 0 => {
                let size = desc.size_in_bytes() as u64;
                source.external(&self.external_data, size, |file, part| read(&desc, file, &[part]))
            }
            _ if !parts.is_empty() => source.own(parts, |file| read(&desc, file, parts)),
            _ if !self.raw_data.is_empty() => from_little_endian(&self.raw_data),
            DataType::F32 => return from_native(Buffer::from(&self.float_data[..]).as_bytes()),
            DataType::F64 => return from_native(Buffer::from(&self.double_data[..]).as_bytes()),
            DataType::I64 => return from_native(Buffer::from(&self.int64_data[..]).as_bytes()),
            DataType::U64 | DataType::U32 => {
                let low_bytes = |bits: &u64| bits.to_le_bytes().into_iter().take(data_type.size());
                from_little_endian(&Vec::from_iter(self.uint64_data.iter().flat_map(low_bytes)))
            }
            // Each narrower element has its bits at the low end of an `int32`.
            _ => {
                let low_bytes = |bits: &i32| bits.to_le_bytes().into_iter().take(data_type.size());
                from_little_endian(&Vec::from_iter(self.int32_data.iter().flat_map(low_bytes)))
            }
        };
        tensor.map_err(|reason| Error::invalid(NAME, reason))
    }
}

/// Reads little-endian elements from parts of a file that are known to be there.
fn read(desc: &MemoryDesc, file: &mut dyn Stream, parts: &[Part]) -> Result<Tensor, String> {
    let given = parts.iter().map(|[_, len]| *len).fold(0, u64::saturating_add);
    let size = desc.size_in_bytes();
    if given != size as u64 {
        return Err(format!("{desc} takes {size} bytes, but {given} bytes were given"));
    }
    let tensor = Tensor::filled(desc.dims(), desc.data_type(), |bytes| {
        let mut rest = &mut *bytes;
        for &[offset, len] in parts {
            let (part, later) = rest.split_at_mut(len as usize);
            file.seek(SeekFrom::Start(offset))
                .and_then(|_| file.read_exact(part))
                .map_err(unreadable)?;
            rest = later;
        }
        if cfg!(target_endian = "big") {
            bytes.chunks_mut(desc.data_type().size()).for_each(<[u8]>::reverse);
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    });
    tensor.map_err(|error| error.to_string())
}
