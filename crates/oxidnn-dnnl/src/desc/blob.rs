//! Descriptors as bytes, which programs keep beside packed weights. They are not oneDNN's bytes.

use super::{Desc, Dims, NAME, ZERO, c_dims, element_type, sizes};
use crate::ffi::{Array, Out, Status, guard, need};
use oxidnn_primitives::{Layout, MemoryDesc, Result, ensure};

const MAGIC: i64 = i64::from_le_bytes(*b"oxidnn\0\x01");

/// A heading, and then the dimensions, the strides, and the axes and sizes of the blocks.
type Blob = [Dims; 5];

fn encode(desc: &Desc) -> Blob {
    let heading = [
        MAGIC,
        desc.rank() as i64,
        desc.type_code().into(),
        desc.format_kind().into(),
        desc.offset as i64,
    ];
    [c_dims(heading), desc.dims, desc.strides, desc.block_axes, desc.block_sizes]
}

fn decode(&[heading, dims, strides, block_axes, block_sizes]: &Blob) -> Result<Desc> {
    use crate::constants::format_kind;
    let [_, rank, code, kind, offset, ..] = heading;
    let (rank, code, kind) = (sizes(&[rank])?[0].min(dims.len()), code as i32, kind as i32);
    match kind {
        format_kind::undef => return Ok(ZERO.clone()),
        format_kind::host_scalar => return Desc::host_scalar(code),
        _ => {}
    }
    let (data_type, _) = element_type(code)?;
    if Desc::is_open_in(&dims[..rank], &strides[..rank]) {
        return Desc::open(&dims[..rank], &strides[..rank], code);
    }
    let any = MemoryDesc::new(&sizes(&dims[..rank])?, data_type, Layout::Any)?;
    if kind == format_kind::any {
        return Desc::typed(any, code);
    }
    let count = block_sizes.partition_point(|&size| size > 0);
    let blocks =
        Vec::from_iter(sizes(&block_axes[..count])?.into_iter().zip(sizes(&block_sizes[..count])?));
    let dense = MemoryDesc::blocked(any.dims(), data_type, &Vec::from_iter(0..rank), &blocks)?;
    let steps = Vec::from_iter(sizes(&strides[..rank])?.into_iter().map(usize::cast_signed));
    let outer = MemoryDesc::strided(dense.split_blocks().0.dims(), data_type, &steps)?;
    let desc = Desc::typed(outer.join_blocks(any.dims(), &blocks)?, code)?;
    Ok(Desc { strides, offset: sizes(&[offset])?[0], ..desc })
}

/// Without a place for the blob, gives its size.
#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_get_blob(
    blob: Out<[u8; size_of::<Blob>()]>,
    size: Out<usize>,
    desc: Option<&Desc>,
) -> Status {
    guard(|| match blob.is_null() {
        true => size.set(size_of::<Blob>()),
        false => blob
            .set(bytemuck::cast_slice(&encode(need(desc)?)).try_into().expect("it has that size")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_create_with_blob(out: Out<Box<Desc>>, blob: Array<u8>) -> Status {
    guard(|| {
        ensure!(
            blob.get(size_of_val(&MAGIC))? == MAGIC.to_le_bytes(),
            NAME,
            "the blob was not made by oxidnn"
        );
        let mut words = Blob::default();
        bytemuck::cast_slice_mut(&mut words).copy_from_slice(blob.get(size_of::<Blob>())?);
        out.set(Box::new(decode(&words)?))
    })
}
