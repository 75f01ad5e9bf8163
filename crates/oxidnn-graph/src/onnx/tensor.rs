//! Element types and tensors.

use super::proto::TensorProto;
use oxidnn_ops::kernel::Buffer;
use oxidnn_ops::{DataType, Error, Result, Tensor};

const NAME: &str = "ONNX tensor";

/// The numbers of `TensorProto.DataType`.
pub(super) const DATA_TYPES: [(i32, DataType); 9] = [
    (1, DataType::F32),
    (2, DataType::U8),
    (3, DataType::I8),
    (6, DataType::I32),
    (7, DataType::I64),
    (9, DataType::Bool),
    (10, DataType::F16),
    (11, DataType::F64),
    (16, DataType::Bf16),
];

pub(super) fn data_type(number: i64) -> Result<DataType> {
    let known = DATA_TYPES.iter().find(|(own, _)| i64::from(*own) == number);
    known.map(|&(_, data_type)| data_type).ok_or_else(|| {
        Error::unsupported(NAME, format!("element type {number} is none of {DATA_TYPES:?}"))
    })
}

impl TensorProto {
    pub(super) fn to_tensor(&self) -> Result<Tensor> {
        if self.data_location != 0 {
            return Err(Error::unsupported(NAME, "its data lies in another file"));
        }
        let data_type = data_type(self.data_type.into())?;
        let dims: Result<Vec<usize>, _> = self.dims.iter().map(|&size| size.try_into()).collect();
        let dims =
            dims.map_err(|_| Error::invalid(NAME, format!("{:?} are no dimensions", self.dims)))?;
        let from_native = |bytes: &[u8]| Tensor::from_bytes(&dims, data_type, bytes);
        let from_little_endian = |bytes: &[u8]| {
            if cfg!(target_endian = "little") {
                return from_native(bytes);
            }
            let elements = bytes.chunks(data_type.size());
            from_native(&Vec::from_iter(elements.flat_map(|element| element.iter().rev().copied())))
        };
        match data_type {
            _ if !self.raw_data.is_empty() => from_little_endian(&self.raw_data),
            DataType::F32 => from_native(Buffer::from(&self.float_data[..]).as_bytes()),
            DataType::F64 => from_native(Buffer::from(&self.double_data[..]).as_bytes()),
            DataType::I64 => from_native(Buffer::from(&self.int64_data[..]).as_bytes()),
            // Each narrower element has its bits at the low end of an `int32`.
            _ => {
                let low_bytes = |bits: &i32| bits.to_le_bytes().into_iter().take(data_type.size());
                from_little_endian(&Vec::from_iter(self.int32_data.iter().flat_map(low_bytes)))
            }
        }
    }
}
