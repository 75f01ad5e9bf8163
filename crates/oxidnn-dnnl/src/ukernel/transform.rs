//! Packing the right factor of a batch-reduce product.

use super::operands::{NAME, matrix, one_thread, packing};
use crate::attributes::Attributes;
use crate::constants::arg;
use crate::desc::native_type;
use crate::ffi::{Out, Status, destroy, guard, need, supported};
use crate::program::{Builder, Program, Types};
use oxidnn_primitives::ensure;

#[unsafe(no_mangle)]
extern "C" fn dnnl_transform_create(
    out: Out<Box<Program>>,
    depth: i64,
    columns: i64,
    given_packing: i32,
    given_stride: i64,
    stride: i64,
    given_type: i32,
    data_type: i32,
) -> Status {
    guard(|| {
        supported!(columns <= stride, NAME, "packing more than one panel at a time");
        let mut program = Builder::new(one_thread()?, NAME, Types::Numbers, Attributes::default());
        let src = program
            .input(arg::src, &matrix([depth, columns], given_stride, given_type, given_packing)?)?;
        let dst = program.output(
            arg::dst,
            &matrix([depth, columns], stride, data_type, packing(native_type(data_type)?))?,
        )?;
        program.copy(src, dst)?;
        out.set(Box::new(program.finish()?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_transform_generate(transform: Option<&Program>) -> Status {
    guard(|| need(transform).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_transform_execute(
    transform: Option<&Program>,
    src: *mut u8,
    dst: *mut u8,
) -> Status {
    guard(|| {
        ensure!(!src.is_null() && !dst.is_null(), NAME, "a matrix is null");
        // SAFETY: the caller's matrices are as large as it said.
        unsafe { need(transform)?.run(one_thread()?, &[src, dst]) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_transform_destroy(transform: Option<Box<Program>>) -> Status {
    destroy(transform)
}
