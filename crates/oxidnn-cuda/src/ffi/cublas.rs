//! Matrix products.

use super::{Address, Queue, Shared, factor, failure};
use crate::arguments::{Gemm, Matrix};
use cudarc::cublas::sys::{self, cublasOperation_t::*};
use cudarc::driver::sys::CUstream_st;
use oxidnn_ops::Result;
use std::ptr;

fn check(status: sys::cublasStatus_t) -> Result<()> {
    status.result().map_err(|_| failure("cuBLAS", format_args!("{status:?}")))
}

pub(super) fn open(stream: Shared<CUstream_st>) -> Result<Shared<sys::cublasContext>> {
    let mut handle = ptr::null_mut();
    // SAFETY: the stream's context is current, and both outlive the handle.
    unsafe {
        check(sys::cublasCreate_v2(&mut handle))?;
        check(sys::cublasSetStream_v2(handle, stream.0.cast()))?;
        // In the default mode, the environment could switch on TF32 or an emulation of `f32`.
        check(sys::cublasSetMathMode(handle, sys::cublasMath_t::CUBLAS_PEDANTIC_MATH))?;
    }
    Ok(Shared(handle))
}

impl Queue<'_> {
    /// The buffers are the result, and our left and right factors.
    pub(crate) fn multiply(
        &self,
        &Gemm { m, n, k, a, b, batch }: &Gemm,
        [dst, left, right]: [Address; 3],
        adds: bool,
    ) -> Result<()> {
        let op = |matrix: Matrix| if matrix.is_transposed { CUBLAS_OP_T } else { CUBLAS_OP_N };
        // SAFETY: only the two factors are in the host's memory, and they are static.
        check(unsafe {
            sys::cublasSgemmStridedBatched(
                self.libraries.cublas.0,
                op(a),
                op(b),
                m,
                n,
                k,
                factor(true).cast(),
                right.pointer(),
                a.leading,
                a.batch_stride,
                left.pointer(),
                b.leading,
                b.batch_stride,
                factor(adds).cast(),
                dst.pointer(),
                m,
                i64::from(m) * i64::from(n),
                batch,
            )
        })
    }
}
