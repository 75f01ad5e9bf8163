//! How the matrices of a microkernel lie, and the thread that it runs on.

use crate::constants::pack_type;
use crate::cpu::engine;
use crate::desc::{Desc, native_type, sizes};
use oxidnn_primitives::{Cpu, DataType, Error, MemoryDesc, Result, ensure};
use std::sync::LazyLock;

pub(super) const NAME: &str = "microkernel";

pub(super) fn one_thread() -> Result<&'static Cpu> {
    static ALONE: LazyLock<Result<Cpu>> = LazyLock::new(|| engine()?.with_threads(1));
    ALONE.as_ref().map_err(Clone::clone)
}

/// How the right factor must lie. As in oneDNN, a word holds the narrow values of neighbouring rows.
pub(super) fn packing(data_type: DataType) -> i32 {
    if data_type.size() < size_of::<f32>() { pack_type::pack32 } else { pack_type::no_trans }
}

/// A matrix whose stored rows are `stride` elements apart, or with `pack32` so many words.
pub(super) fn matrix(dims: [i64; 2], stride: i64, code: i32, packing: i32) -> Result<Desc> {
    let (dims, data_type) = (sizes(&dims)?, native_type(code)?);
    let (row_len, stride) = (dims[usize::from(packing != pack_type::trans)], sizes(&[stride])?[0]);
    ensure!(
        stride >= row_len || dims.contains(&1),
        NAME,
        "rows of {row_len} are only {stride} apart"
    );
    let (stride, per_word) = (stride.cast_signed(), (size_of::<f32>() / data_type.size()).max(1));
    let desc = match packing {
        pack_type::no_trans => MemoryDesc::strided(&dims, data_type, &[stride, 1])?,
        pack_type::trans => MemoryDesc::strided(&dims, data_type, &[1, stride])?,
        pack_type::pack32 => {
            let (words, strides) = (
                [dims[0].div_ceil(per_word), dims[1]],
                [stride, 1].map(|step| step * per_word as isize),
            );
            MemoryDesc::strided(&words, data_type, &strides)?
                .join_blocks(&dims, &[(0, per_word)])?
        }
        _ => return Err(Error::invalid(NAME, format!("{packing} is not a pack type"))),
    };
    Ok(desc.into())
}
