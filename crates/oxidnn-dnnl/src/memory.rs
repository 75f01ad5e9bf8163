//! Memory objects: a descriptor and a buffer, which is ours or the caller's.

use crate::constants::format_kind;
use crate::cpu::engine;
use crate::desc::Desc;
use crate::ffi::{Array, Out, Status, destroy, guard, need};
use oxidnn_primitives::{AlignedBytes, Cpu, Result, ensure};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

const NAME: &str = "memory";

/// The handle that asks the library to allocate.
const ALLOCATE: usize = usize::MAX;

pub(crate) struct Memory {
    pub(crate) desc: Desc,
    handle: AtomicPtr<u8>,
    /// Kept when the handle changes, since the caller may set it back.
    allocation: AlignedBytes,
}

impl Memory {
    fn new(desc: &Desc, handle: *mut u8) -> Result<Box<Self>> {
        ensure!(
            desc.format_kind() != format_kind::any && !desc.is_open(),
            NAME,
            "{desc} has no layout"
        );
        let allocation = AlignedBytes::default();
        let mut memory = Box::new(Memory { desc: desc.clone(), handle: handle.into(), allocation });
        if handle.addr() == ALLOCATE {
            *memory.handle.get_mut() = ptr::null_mut();
            if desc.size() > 0 {
                memory.allocation = AlignedBytes::zeroed(desc.start() + desc.size())?;
                *memory.handle.get_mut() = memory.allocation.as_mut_ptr();
            }
        }
        Ok(memory)
    }

    fn scalar_size(&self) -> Result<usize> {
        let is_own = self.desc.is_host_scalar() && !self.allocation.is_empty();
        ensure!(is_own, NAME, "{} is not a host scalar", self.desc);
        Ok(self.desc.size())
    }

    fn set_scalar(&mut self, value: &Array<u8>) -> Result<()> {
        let size = self.scalar_size()?;
        self.allocation[..size].copy_from_slice(value.get(size)?);
        *self.handle.get_mut() = self.allocation.as_mut_ptr();
        Ok(())
    }

    pub(crate) fn handle(&self) -> *mut u8 {
        self.handle.load(Ordering::Relaxed)
    }
}

/// Only sparse tensors have a buffer with an index above 0.
fn buffer(memory: Option<&Memory>, index: i32) -> Result<&Memory> {
    ensure!(index == 0, NAME, "there is no buffer {index}");
    need(memory)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_create(
    out: Out<Box<Memory>>,
    desc: Option<&Desc>,
    engine: Option<&Cpu>,
    handle: *mut u8,
) -> Status {
    guard(|| {
        need(engine)?;
        out.set(Memory::new(&Desc::or_zero(desc), handle)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_create_v2(
    out: Out<Box<Memory>>,
    desc: Option<&Desc>,
    engine: Option<&Cpu>,
    count: i32,
    handles: Array<*mut u8>,
) -> Status {
    guard(|| {
        need(engine)?;
        ensure!(count == 1, NAME, "it has one buffer, not {count}");
        out.set(Memory::new(&Desc::or_zero(desc), handles.get(count)?[0])?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_destroy(memory: Option<Box<Memory>>) -> Status {
    destroy(memory)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_get_memory_desc<'a>(
    memory: Option<&'a Memory>,
    out: Out<&'a Desc>,
) -> Status {
    guard(|| out.set(&need(memory)?.desc))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_get_engine(memory: Option<&Memory>, out: Out<&Cpu>) -> Status {
    guard(|| need(memory).and_then(|_| out.set(engine()?)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_get_data_handle(memory: Option<&Memory>, out: Out<*mut u8>) -> Status {
    dnnl_memory_get_data_handle_v2(memory, out, 0)
}

/// An absent memory has a null handle.
#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_get_data_handle_v2(
    memory: Option<&Memory>,
    out: Out<*mut u8>,
    index: i32,
) -> Status {
    match memory {
        None => guard(|| out.set(ptr::null_mut())),
        Some(_) => dnnl_memory_map_data_v2(memory, out, index),
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_set_data_handle(memory: Option<&Memory>, handle: *mut u8) -> Status {
    dnnl_memory_set_data_handle_v2(memory, handle, 0)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_set_data_handle_v2(
    memory: Option<&Memory>,
    handle: *mut u8,
    index: i32,
) -> Status {
    guard(|| {
        ensure!(handle.addr() != ALLOCATE, NAME, "only a new one can allocate its buffer");
        buffer(memory, index)?.handle.store(handle, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_map_data(memory: Option<&Memory>, out: Out<*mut u8>) -> Status {
    dnnl_memory_map_data_v2(memory, out, 0)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_map_data_v2(
    memory: Option<&Memory>,
    out: Out<*mut u8>,
    index: i32,
) -> Status {
    guard(|| out.set(buffer(memory, index)?.handle()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_unmap_data(memory: Option<&Memory>, mapped: *mut u8) -> Status {
    dnnl_memory_unmap_data_v2(memory, mapped, 0)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_unmap_data_v2(memory: Option<&Memory>, _: *mut u8, index: i32) -> Status {
    guard(|| buffer(memory, index).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_create_host_scalar(
    out: Out<Box<Memory>>,
    desc: Option<&Desc>,
    value: Array<u8>,
) -> Status {
    guard(|| {
        let mut memory = Memory::new(need(desc)?, ptr::without_provenance_mut(ALLOCATE))?;
        memory.set_scalar(&value)?;
        out.set(memory)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_set_host_scalar_value(
    memory: Option<&mut Memory>,
    value: Array<u8>,
) -> Status {
    guard(|| need(memory)?.set_scalar(&value))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_memory_get_host_scalar_value(
    memory: Option<&Memory>,
    out: Out<c_void>,
) -> Status {
    guard(|| {
        let memory = need(memory)?;
        out.set_bytes(&memory.allocation[..memory.scalar_size()?])
    })
}
