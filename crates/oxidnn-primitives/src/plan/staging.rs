//! Bridging between the caller's buffers and those that a kernel wants.

use crate::memory::CACHE_LINE;
use crate::reorder::{Conversion, StridedCopy};
use crate::{Buffer, MemoryDesc, Request};
use bytemuck::Pod;
use std::ops::Range;

/// Where a kernel finds one argument.
pub(super) enum Route {
    /// In the caller's buffer, which is cut to this many bytes.
    Direct(usize),
    /// In this range of its side's scratch, with a copy before or after unless it is unwanted.
    Staged(Range<usize>, Option<StridedCopy>),
}

/// The inputs or the outputs of a plan.
#[derive(Default)]
pub(super) struct Side {
    /// What the caller passes.
    pub(super) descs: Vec<MemoryDesc>,
    pub(super) routes: Vec<Route>,
    pub(super) scratch_size: usize,
}

/// The caller's descriptor, with the kernel's layout if the caller left that open.
pub(super) fn settle(given: &MemoryDesc, wanted: &MemoryDesc) -> MemoryDesc {
    if given.is_any() { wanted.with_type(given.data_type()) } else { given.clone() }
}

impl Side {
    pub(super) fn push_direct(&mut self, given: MemoryDesc, used: bool) {
        self.routes.push(Route::Direct(if used { given.size_in_bytes() } else { 0 }));
        self.descs.push(given);
    }

    pub(super) fn push_staged_input(&mut self, given: MemoryDesc, wanted: &MemoryDesc) {
        let copy = StridedCopy::new(&given, wanted, Conversion::Nearest, false);
        self.push_staged(given, wanted, Some(copy));
    }

    pub(super) fn push_staged_output(
        &mut self,
        given: MemoryDesc,
        wanted: &MemoryDesc,
        request: Request,
    ) {
        let copy = (request != Request::Null).then(|| {
            StridedCopy::new(wanted, &given, Conversion::Nearest, request == Request::Add)
        });
        self.push_staged(given, wanted, copy);
    }

    fn push_staged(&mut self, given: MemoryDesc, wanted: &MemoryDesc, copy: Option<StridedCopy>) {
        let start = self.scratch_size;
        self.scratch_size =
            start.saturating_add(wanted.size_in_bytes().next_multiple_of(CACHE_LINE));
        self.routes.push(Route::Staged(start..start.saturating_add(wanted.size_in_bytes()), copy));
        self.descs.push(given);
    }
}

/// A kernel's inputs, wherever they lie. Tasks can share it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inputs<'a> {
    pub(super) routes: &'a [Route],
    pub(super) given: &'a [Buffer<'a>],
    pub(super) staged: &'a [u8],
}

impl<'a> Inputs<'a> {
    /// The input's elements, or with `T = u8` its bytes.
    pub(crate) fn get<T: Pod>(&self, index: usize) -> &'a [T] {
        let bytes = match &self.routes[index] {
            Route::Direct(size) => &self.given[index].bytes[..*size],
            Route::Staged(range, _) => &self.staged[range.clone()],
        };
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }
}
