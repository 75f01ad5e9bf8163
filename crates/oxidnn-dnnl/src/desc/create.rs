//! Descriptors from format tags and from strides.

use super::{Desc, MAX_RANK, NAME, ZERO, c_dims, native_type, sizes};
use crate::constants::{format_tag, text};
use crate::ffi::{Array, Out, Status, destroy, guard, need};
use oxidnn_primitives::{Error, Layout, MemoryDesc, Result, ensure};

pub(super) fn read_dims(rank: i32, dims: &Array<i64>) -> Result<Vec<usize>> {
    ensure!((1..=MAX_RANK as i32).contains(&rank), NAME, "rank {rank} is not from 1 to {MAX_RANK}");
    sizes(dims.get(rank)?)
}

/// A tag's name spells its layout: `aBcd8b` is the axes 0, 1, 2, 3 around blocks of 8 on axis 1.
fn tagged(any: &MemoryDesc, tag: i32) -> Result<MemoryDesc> {
    ensure!((0..format_tag::last).contains(&tag), NAME, "{tag} is not a format tag");
    let name = format_tag::name(tag)
        .ok_or_else(|| Error::unsupported(NAME, format!("the format tag {tag}")))?;
    let (mut order, mut blocks, mut size) = (Vec::new(), Vec::new(), 0);
    for symbol in text(Some(name)).bytes().map(|symbol| symbol.to_ascii_lowercase()) {
        match symbol {
            b'0'..=b'9' => size = size * 10 + usize::from(symbol - b'0'),
            _ if size == 0 => order.push(usize::from(symbol - b'a')),
            _ => blocks.push((usize::from(symbol - b'a'), std::mem::take(&mut size))),
        }
    }
    MemoryDesc::blocked(any.dims(), any.data_type(), &order, &blocks)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_create_with_tag(
    out: Out<Box<Desc>>,
    rank: i32,
    dims: Array<i64>,
    data_type: i32,
    tag: i32,
) -> Status {
    guard(|| {
        if rank == 0 || tag == format_tag::undef {
            return out.set(Box::new(ZERO.clone()));
        }
        let any = MemoryDesc::new(&read_dims(rank, &dims)?, native_type(data_type)?, Layout::Any)?;
        out.set(Box::new(if tag == format_tag::any { any } else { tagged(&any, tag)? }.into()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_create_with_strides(
    out: Out<Box<Desc>>,
    rank: i32,
    dims: Array<i64>,
    data_type: i32,
    strides: Array<i64>,
) -> Status {
    guard(|| {
        if rank == 0 {
            return out.set(Box::new(ZERO.clone()));
        }
        let (dims, data_type) = (read_dims(rank, &dims)?, native_type(data_type)?);
        if strides.is_null() {
            return out.set(Box::new(MemoryDesc::new(&dims, data_type, Layout::RowMajor)?.into()));
        }
        let given = strides.get(rank)?;
        let strides: Vec<isize> = sizes(given)?.into_iter().map(usize::cast_signed).collect();

        // Elements may share a place only along an axis that is broadcast.
        let stored = |(&size, &stride): (&usize, &isize)| if stride == 0 { 1 } else { size };
        let stored: Vec<usize> = dims.iter().zip(&strides).map(stored).collect();
        let distinct = MemoryDesc::strided(&stored, data_type, &strides)?.is_writable();
        ensure!(distinct, NAME, "strides {strides:?} overlap for dimensions {dims:?}");

        let desc = MemoryDesc::strided(&dims, data_type, &strides)?.into();
        out.set(Box::new(Desc { strides: c_dims(given.iter().copied()), ..desc }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_clone(out: Out<Box<Desc>>, desc: Option<&Desc>) -> Status {
    guard(|| out.set(Box::new(need(desc)?.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_destroy(desc: Option<Box<Desc>>) -> Status {
    destroy(desc)
}
