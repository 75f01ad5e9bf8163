//! What every call of a library needs: its turn on the GPU, and addresses.

use super::Shared;
use cudarc::driver::sys::CUstream;
use oxidnn_primitives::LockGuard;
use std::ptr;

pub(super) struct Libraries {
    pub(super) cudnn: Shared<cudarc::cudnn::sys::cudnnContext>,
    pub(super) cublas: Shared<cudarc::cublas::sys::cublasContext>,
}

/// One thread's turn on a GPU.
pub(crate) struct Queue<'a> {
    pub(super) stream: CUstream,
    pub(super) libraries: LockGuard<'a, Libraries>,
}

/// A byte of a GPU's memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Address(pub(super) u64);

impl Address {
    pub(crate) const NULL: Address = Address(0);

    pub(crate) fn after(self, bytes: usize) -> Address {
        Address(self.0 + bytes as u64)
    }

    pub(super) fn pointer<T>(self) -> *mut T {
        ptr::without_provenance_mut(self.0 as usize)
    }
}
