//! Descriptors from format tags and from strides.

use super::{Desc, MAX_RANK, NAME, RUNTIME_VALUE, ZERO, c_dims, element_type, sizes};
use crate::constants::{format_tag, text};
use crate::ffi::{Array, Out, Status, destroy, guard, need, supported};
use oxidnn_primitives::{Error, Layout, MemoryDesc, Result, ensure};

pub(super) fn read_dims(rank: i32, dims: &Array<i64>) -> Result<&[i64]> {
    ensure!((1..=MAX_RANK as i32).contains(&rank), NAME, "rank {rank} is not from 1 to {MAX_RANK}");
    dims.get(rank)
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

/// `native` has the sample's sizes where `dims` are open. The strides outside such an axis are open too.
fn dense(dims: &[i64], native: MemoryDesc, data_type: i32) -> Result<Desc> {
    if !dims.contains(&RUNTIME_VALUE) {
        return Desc::typed(native, data_type);
    }
    supported!(
        native.strides().is_some(),
        NAME,
        "sizes that are given at execution, without strides"
    );
    let strides = native.strides().unwrap_or_default();
    let innermost =
        strides.iter().zip(dims).filter(|axis| *axis.1 == RUNTIME_VALUE).map(|axis| *axis.0).min();
    let stride = |&own: &isize| if Some(own) > innermost { RUNTIME_VALUE } else { own as i64 };
    Desc::open(dims, &Vec::from_iter(strides.iter().map(stride)), data_type)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_create_host_scalar(out: Out<Box<Desc>>, data_type: i32) -> Status {
    guard(|| out.set(Box::new(Desc::host_scalar(data_type)?)))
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
        let dims = read_dims(rank, &dims)?;
        let any = MemoryDesc::new(&Desc::sample(dims)?, element_type(data_type)?.0, Layout::Any)?;
        let native = if tag == format_tag::any { any } else { tagged(&any, tag)? };
        out.set(Box::new(dense(dims, native, data_type)?))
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
        let (dims, code, data_type) =
            (read_dims(rank, &dims)?, data_type, element_type(data_type)?.0);
        if strides.is_null() {
            let native = MemoryDesc::new(&Desc::sample(dims)?, data_type, Layout::RowMajor)?;
            return out.set(Box::new(dense(dims, native, code)?));
        }
        let given = strides.get(rank)?;
        if Desc::is_open_in(dims, given) {
            return out.set(Box::new(Desc::open(dims, given, code)?));
        }
        let dims = sizes(dims)?;
        let strides: Vec<isize> = sizes(given)?.into_iter().map(usize::cast_signed).collect();

        // Elements may share a place only along an axis that is broadcast.
        let stored = |(&size, &stride): (&usize, &isize)| if stride == 0 { 1 } else { size };
        let stored: Vec<usize> = dims.iter().zip(&strides).map(stored).collect();
        let distinct = MemoryDesc::strided(&stored, data_type, &strides)?.is_writable();
        ensure!(distinct, NAME, "strides {strides:?} overlap for dimensions {dims:?}");

        let desc = Desc::typed(MemoryDesc::strided(&dims, data_type, &strides)?, code)?;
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
