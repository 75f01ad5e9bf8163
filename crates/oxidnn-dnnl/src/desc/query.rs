//! Questions about a descriptor.

use super::{Desc, NAME, ZERO, native_type};
use crate::constants::{format_kind, query, sparse_encoding, text};
use crate::ffi::{Answer, Out, Status, guard, need};
use oxidnn_primitives::{Error, Result, ensure};
use std::ffi::c_void;

fn answer(desc: &Desc, what: i32) -> Result<Answer> {
    let blocking = |answer| {
        let blocked = desc.format_kind() == format_kind::blocked;
        ensure!(blocked, NAME, "{desc} has no {}", text(query::name(what)));
        Ok(answer)
    };
    Ok(match what {
        query::ndims_s32 => Answer::Int(desc.rank() as i32),
        query::dims => Answer::address(&desc.dims),
        query::padded_dims => Answer::address(&desc.padded_dims),
        query::padded_offsets => Answer::address(&ZERO.dims),
        query::submemory_offset_s64 => Answer::Long(desc.offset as i64),
        query::format_kind => Answer::Int(desc.format_kind()),
        query::data_type => Answer::Int(desc.type_code()),
        query::strides => blocking(Answer::address(&desc.strides))?,
        query::inner_blks => blocking(Answer::address(&desc.block_sizes))?,
        query::inner_idxs => blocking(Answer::address(&desc.block_axes))?,
        query::inner_nblks_s32 => {
            blocking(Answer::Int(desc.block_sizes.partition_point(|&size| size > 0) as i32))?
        }
        query::num_handles_s32 => Answer::Int(1),
        query::sparse_encoding => Answer::Int(sparse_encoding::undef),
        _ => return Err(Error::unsupported(NAME, format!("the query {what}"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_query(desc: Option<&Desc>, what: i32, out: Out<c_void>) -> Status {
    dnnl_memory_desc_query_v2(desc, what, 0, out)
}

/// Only sparse tensors have a buffer with an index above 0.
#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_query_v2(
    desc: Option<&Desc>,
    what: i32,
    index: i32,
    out: Out<c_void>,
) -> Status {
    guard(|| {
        ensure!(index == 0, NAME, "there is no buffer {index}");
        out.answer(answer(need(desc)?, what)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_equal(left: Option<&Desc>, right: Option<&Desc>) -> i32 {
    i32::from(left == right)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_get_size(desc: Option<&Desc>) -> usize {
    desc.map_or(0, Desc::size)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_get_size_v2(desc: Option<&Desc>, index: i32) -> usize {
    dnnl_memory_desc_get_size(desc.filter(|_| index == 0))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_data_type_size(code: i32) -> usize {
    match native_type(code) {
        Ok(native) => native.size(),
        // The types that we lack take a byte or less.
        Err(Error::Unsupported { .. }) => 1,
        Err(_) => 0,
    }
}
