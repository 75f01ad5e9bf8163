//! Bridging between the caller's buffers and those that a kernel wants.

use crate::copy::{Conversion, StridedCopy};
use crate::memory::CACHE_LINE;
use crate::{Buffer, MemoryDesc, Request};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::ops::Range;

/// Where a kernel finds one argument.
pub(super) enum Route {
    /// In the caller's buffer, which is cut to this many bytes.
    Direct(usize),
    /// In this range of its side's scratch, with a copy before or after unless it is unwanted.
    Staged(Range<usize>, Option<Box<StridedCopy>>),
}

/// The inputs or the outputs of a plan.
pub(super) struct Arguments {
    /// What the caller passes.
    pub(super) descs: Vec<MemoryDesc>,
    pub(super) routes: SmallVec<[Route; 4]>,
    pub(super) scratch_size: usize,
}

impl Arguments {
    /// Arguments without routes yet. Each layout that the caller left open becomes the kernel's,
    /// and `with_types` its type of float too.
    pub(super) fn settled(
        mut descs: Vec<MemoryDesc>,
        wanted: &[MemoryDesc],
        with_types: bool,
    ) -> Self {
        assert_eq!(descs.len(), wanted.len());
        for (given, wanted) in descs.iter_mut().zip(wanted).filter(|pair| pair.0.is_any()) {
            let converts = with_types && given.data_type().computes_in_f32();
            *given = wanted.with_type(if converts { wanted } else { &*given }.data_type());
        }
        Arguments { descs, routes: SmallVec::new(), scratch_size: 0 }
    }

    /// Whether a used argument's buffer passes its check, as far as that shows without working out its size again.
    pub(super) fn plainly_fits(&self, index: usize, buffer: &Buffer<'_>) -> bool {
        matches!(self.routes[index], Route::Direct(size) if buffer.bytes.len() >= size)
            && buffer.desc.is_none()
            && buffer.data_type() == self.descs[index].data_type()
    }

    /// The argument whose route comes next.
    fn given(&self) -> &MemoryDesc {
        &self.descs[self.routes.len()]
    }

    pub(super) fn push_direct(&mut self, used: bool) {
        self.routes.push(Route::Direct(if used { self.given().size_in_bytes() } else { 0 }));
    }

    pub(super) fn push_staged_input(&mut self, wanted: &MemoryDesc) {
        let copy = StridedCopy::new(self.given(), wanted, Conversion::Nearest, false);
        self.push_staged(wanted, Some(copy));
    }

    pub(super) fn push_staged_output(&mut self, wanted: &MemoryDesc, request: Request) {
        let copy = (request != Request::Null).then(|| {
            StridedCopy::new(wanted, self.given(), Conversion::Nearest, request == Request::Add)
        });
        self.push_staged(wanted, copy);
    }

    fn push_staged(&mut self, wanted: &MemoryDesc, copy: Option<StridedCopy>) {
        let (start, size) = (self.scratch_size, wanted.size_in_bytes());
        self.scratch_size = start.saturating_add(size.next_multiple_of(CACHE_LINE));
        self.routes.push(Route::Staged(start..start.saturating_add(size), copy.map(Box::new)));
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
