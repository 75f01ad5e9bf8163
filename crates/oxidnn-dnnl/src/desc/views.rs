//! Descriptors that look at another's memory.

use super::create::read_dims;
use super::{Desc, NAME, block_size, c_dims, sizes};
use crate::ffi::{Array, Out, Status, guard, need, supported};
use oxidnn_primitives::{Error, MemoryDesc, Result, ensure};

/// The box of `dims` from `starts` on, and the elements before its first.
pub(crate) fn part_of(
    whole: &MemoryDesc,
    dims: &[usize],
    starts: &[usize],
) -> Result<(MemoryDesc, usize)> {
    let (mut outer, blocks) = whole.split_blocks();
    let mut offset = 0;
    for (axis, (&len, &start)) in dims.iter().zip(starts).enumerate() {
        let (end, size, block) = (start + len, whole.dims()[axis], block_size(&blocks, axis));
        ensure!(end <= size, NAME, "{dims:?} from {starts:?} is not within {whole}");
        let aligned = start % block == 0 && (end % block == 0 || end == size);
        let part = outer.slice(axis, start / block, len.div_ceil(block), 1)?.filter(|_| aligned);
        let lack = || Error::unsupported(NAME, format!("{dims:?} from {starts:?} in {whole}"));
        let (part, skipped) = part.ok_or_else(lack)?;
        (outer, offset) = (part, offset + skipped);
    }
    Ok((outer.join_blocks(dims, &blocks)?, offset))
}

/// A descriptor with the type of `parent`, and this many more elements before its first.
fn view(parent: &Desc, native: MemoryDesc, skipped: usize) -> Result<Desc> {
    let offset = parent.offset + skipped;
    supported!(!parent.is_open(), NAME, "a view with sizes that are given at execution");
    supported!(
        !parent.has_nibbles || offset.is_multiple_of(2),
        NAME,
        "a view that begins within a byte"
    );
    Ok(Desc { offset, ..Desc::typed(native, parent.type_code())? })
}

fn submemory(parent: &Desc, dims: &[usize], starts: &[usize]) -> Result<Desc> {
    let (part, skipped) = part_of(parent.native()?, dims, starts)?;
    Ok(Desc { strides: parent.strides, ..view(parent, part, skipped)? })
}

/// The view with other dimensions, if there is one.
pub(crate) fn reshaped(old: &MemoryDesc, dims: &[usize]) -> Result<Option<MemoryDesc>> {
    Ok(old.reshape(dims)?.or_else(|| reshape_blocked(old, dims)))
}

/// A blocked axis passes its blocks to the new axis that has as many elements inside it. That must
/// be the same axis, unless both are whole blocks.
fn reshape_blocked(old: &MemoryDesc, dims: &[usize]) -> Option<MemoryDesc> {
    let (outer, blocks) = old.split_blocks();
    let inside = |dims: &[usize], axis: usize| dims[axis + 1..].iter().product::<usize>();
    let heir = |axis: usize| {
        let (size, block) = (old.dims()[axis], block_size(&blocks, axis));
        // Of several axes of length 1, its own comes first.
        (axis..dims.len()).take(1).chain(0..dims.len()).find(|&new| {
            inside(dims, new) == inside(old.dims(), axis)
                && (dims[new] == size || (size % block == 0 && dims[new].is_multiple_of(block)))
        })
    };
    let blocks = blocks.iter().map(|&(axis, size)| Some((heir(axis)?, size)));
    let blocks: Vec<_> = blocks.collect::<Option<_>>()?;
    let counts = (0..dims.len()).map(|axis| dims[axis].div_ceil(block_size(&blocks, axis)));
    outer.reshape(&counts.collect::<Vec<_>>()).ok()??.join_blocks(dims, &blocks).ok()
}

fn reshape(desc: &Desc, dims: &[usize]) -> Result<Desc> {
    let old = desc.native()?;
    let new = reshaped(old, dims)?
        .ok_or_else(|| Error::invalid(NAME, format!("{old} cannot become {dims:?}")))?;
    view(desc, new, 0)
}

/// Axis `i` becomes axis `places[i]`.
fn permute(desc: &Desc, places: &[i32]) -> Result<Desc> {
    let source = |new| places.iter().position(|&place| place == new as i32);
    let axes: Vec<usize> = (0..places.len()).filter_map(source).collect();
    ensure!(axes.len() == places.len(), NAME, "{places:?} is not a permutation");
    Ok(Desc {
        strides: c_dims(axes.iter().map(|&axis| desc.strides[axis])),
        ..view(desc, desc.native()?.permute(&axes)?, 0)?
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_create_submemory(
    out: Out<Box<Desc>>,
    parent: Option<&Desc>,
    dims: Array<i64>,
    starts: Array<i64>,
) -> Status {
    guard(|| {
        let parent = need(parent)?;
        let (dims, starts) = (sizes(dims.get(parent.rank())?)?, sizes(starts.get(parent.rank())?)?);
        out.set(Box::new(submemory(parent, &dims, &starts)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_reshape(
    out: Out<Box<Desc>>,
    desc: Option<&Desc>,
    rank: i32,
    dims: Array<i64>,
) -> Status {
    guard(|| out.set(Box::new(reshape(need(desc)?, &sizes(read_dims(rank, &dims)?)?)?)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_desc_permute_axes(
    out: Out<Box<Desc>>,
    desc: Option<&Desc>,
    places: Array<i32>,
) -> Status {
    guard(|| {
        let desc = need(desc)?;
        out.set(Box::new(permute(desc, places.get(desc.rank())?)?))
    })
}
