//! Tensors as NumPy's `.npy` files.

use anyhow::{Context, Result, bail};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use oxidnn::{DataType, Tensor};
use std::borrow::Cow;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's code for each type that it shares with us, less the byte order.
const TYPE_CODES: [(DataType, &str); 8] = [
    (DataType::F32, "f4"),
    (DataType::F16, "f2"),
    (DataType::F64, "f8"),
    (DataType::I64, "i8"),
    (DataType::I32, "i4"),
    (DataType::I8, "i1"),
    (DataType::U8, "u1"),
    (DataType::Bool, "b1"),
];

pub(crate) fn decode(mut bytes: &[u8]) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut bytes).context("its header is damaged")?;
    let DType::Plain(element) = header.dtype() else { bail!("it holds records, not numbers") };
    let code = format!("{}{}", element.type_char(), element.size_field());
    let Some(&(data_type, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else {
        bail!(
            "its type {element} is not float16, float32, float64, int8, int32, int64, uint8 or bool"
        );
    };

    let mut data = Cow::Borrowed(bytes);
    if element.endianness() != Endianness::of_machine() {
        data.to_mut().chunks_exact_mut(data_type.size()).for_each(<[u8]>::reverse);
    }
    let dims = header.shape().iter().map(|&size| usize::try_from(size));
    let mut dims = dims.collect::<Result<Vec<_>, _>>()?;
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(&dims, data_type, &data)?);
    }
    dims.reverse();
    let transposed = Tensor::from_bytes(&dims, data_type, &data)?;
    Ok(transposed.transpose(Vec::from_iter((0..dims.len()).rev()))?)
}

/// NumPy has no `bf16`, so that becomes `f32`, which holds it exactly.
pub(crate) fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    let Some((_, code)) = TYPE_CODES.iter().find(|(known, _)| *known == tensor.data_type()) else {
        return encode(&tensor.cast(DataType::F32)?);
    };
    let shape: Vec<_> = tensor.dims().iter().map(|&size| size as u64).collect();
    let mut file = WriteOptions::new_header_only()
        .dtype(DType::Plain(format!("{}{code}", Endianness::of_machine()).parse()?))
        .shape(&shape)
        .writer(Vec::new())
        .write_header_only()?;
    file.extend(tensor.to_bytes()?);
    Ok(file)
}
