//! Tensors as NumPy's `.npy` files.
//!
//! The header is a Python dictionary. Only its three entries are read, in linear time; a general
//! parser of Python backtracks for hours on a few dozen brackets.

use anyhow::{Context, Result, bail};
use oxidnn::{DataType, Tensor};
use std::borrow::Cow;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const QUOTES: [char; 2] = ['\'', '"'];
/// The values begin at a multiple of this.
const ALIGNMENT: usize = 64;

/// NumPy's code for each type that it shares with us, less the byte order.
const TYPE_CODES: [(DataType, &str); 12] = [
    (DataType::F32, "f4"),
    (DataType::F16, "f2"),
    (DataType::F64, "f8"),
    (DataType::I64, "i8"),
    (DataType::I32, "i4"),
    (DataType::I16, "i2"),
    (DataType::U16, "u2"),
    (DataType::U32, "u4"),
    (DataType::U64, "u8"),
    (DataType::I8, "i1"),
    (DataType::U8, "u1"),
    (DataType::Bool, "b1"),
];

struct Header<'a> {
    /// Such as `<f4`. `None` for records.
    element: Option<&'a str>,
    is_fortran: bool,
    dims: Vec<usize>,
}

impl<'a> Header<'a> {
    /// Takes the header from the front of a file.
    fn take(file: &mut &'a [u8]) -> Option<Header<'a>> {
        let (&[major, _minor], rest) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (len, rest) = match major {
            1 => {
                rest.split_first_chunk().map(|(len, rest)| (u16::from_le_bytes(*len).into(), rest))
            }
            2 | 3 => rest.split_first_chunk().map(|(len, rest)| (u32::from_le_bytes(*len), rest)),
            _ => None,
        }?;
        let (text, values) = rest.split_at_checked(len.try_into().ok()?)?;
        *file = values;

        let text = str::from_utf8(text).ok()?.trim();
        let entries = text.strip_prefix('{')?.strip_suffix('}')?;
        let entry = |key| {
            let quoted = |quote| entries.split_once(&format!("{quote}{key}{quote}"));
            Some(
                QUOTES.into_iter().find_map(quoted)?.1.trim_start().strip_prefix(':')?.trim_start(),
            )
        };
        let element =
            entry("descr")?.strip_prefix(QUOTES).and_then(|text| text.split(QUOTES).next());
        let order = entry("fortran_order")?.split(',').next()?.trim_end();
        let is_fortran = [("True", true), ("False", false)].iter().find(|own| own.0 == order)?.1;
        let sizes =
            entry("shape")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
        // Python 2 ends its long integers with an L.
        let dims = sizes.map(|size| size.trim().trim_end_matches('L').parse().ok());
        Some(Header { element, is_fortran, dims: dims.collect::<Option<_>>()? })
    }
}

pub(crate) fn decode(mut bytes: &[u8]) -> Result<Tensor> {
    let Header { element, is_fortran, mut dims } =
        Header::take(&mut bytes).context("its header is damaged")?;
    let element = element.context("it holds records, not numbers")?;
    let code = element.strip_prefix(['<', '>', '=', '|']).unwrap_or(element);
    let Some(&(data_type, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else {
        bail!(
            "its type {element:?} is not float16, float32, float64, int8, int32, int64, uint8 or bool"
        );
    };

    let mut data = Cow::Borrowed(bytes);
    if element.starts_with(['<', '>']) && !element.starts_with(NATIVE_ORDER) {
        data.to_mut().chunks_exact_mut(data_type.size()).for_each(<[u8]>::reverse);
    }
    if !is_fortran {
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
    let sizes = String::from_iter(tensor.dims().iter().map(|size| format!("{size}, ")));
    let header =
        format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // Version 1.0 has two bytes for itself and two for the header's length, which ends in a newline.
    let before = MAGIC.len() + 4;
    let len = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let header = format!("{header:0$}\n", len - 1);
    let len = u16::try_from(len)?.to_le_bytes();
    Ok([MAGIC, &[1, 0], &len, header.as_bytes(), &tensor.to_bytes()?].concat())
}
