//! The engine and its streams. Primitives finish before they return, so a stream has nothing to do.

use crate::constants::{cpu_isa, cpu_isa_hints, engine_kind, runtime, stream};
use crate::cpu::engine;
use crate::ffi::{Out, Status, destroy, guard, need, supported};
use oxidnn_primitives::{Cpu, ensure};
use std::ffi::{c_char, c_void};
use std::ptr;

pub(crate) struct Stream {
    cpu: &'static Cpu,
    /// The host's thread pool, which is only given back: its interface is a class of C++.
    pool: *mut c_void,
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_engine_get_count(kind: i32) -> usize {
    usize::from(kind == engine_kind::cpu)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_engine_create(out: Out<&Cpu>, kind: i32, index: usize) -> Status {
    guard(|| {
        let exists = index < dnnl_engine_get_count(kind);
        ensure!(exists, "engine", "there is no engine {index} of kind {kind}");
        out.set(engine()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_engine_get_kind(engine: Option<&Cpu>, out: Out<i32>) -> Status {
    guard(|| need(engine).and_then(|_| out.set(engine_kind::cpu)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_engine_destroy(_: Option<&Cpu>) -> Status {
    guard(|| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_stream_create(
    out: Out<Box<Stream>>,
    engine: Option<&'static Cpu>,
    flags: i32,
) -> Status {
    guard(|| {
        supported!(flags == 0 || stream::name(flags).is_some(), "stream", "the flags {flags:#x}");
        out.set(Box::new(Stream { cpu: need(engine)?, pool: ptr::null_mut() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_threadpool_interop_stream_create(
    out: Out<Box<Stream>>,
    engine: Option<&'static Cpu>,
    pool: *mut c_void,
) -> Status {
    guard(|| out.set(Box::new(Stream { cpu: need(engine)?, pool })))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_threadpool_interop_stream_get_threadpool(
    stream: Option<&Stream>,
    out: Out<*mut c_void>,
) -> Status {
    guard(|| out.set(need(stream)?.pool))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_stream_get_engine(stream: Option<&Stream>, out: Out<&Cpu>) -> Status {
    guard(|| out.set(need(stream)?.cpu))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_stream_wait(stream: Option<&Stream>) -> Status {
    guard(|| need(stream).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_stream_destroy(stream: Option<Box<Stream>>) -> Status {
    destroy(stream)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_get_effective_cpu_isa() -> i32 {
    match engine().map(|cpu| cpu.isa().full_name()) {
        Ok("avx512_bf16") => cpu_isa::cpu_isa_avx512_core_bf16,
        Ok("avx512_vnni") => cpu_isa::cpu_isa_avx512_core_vnni,
        Ok("avx2_vnni") => cpu_isa::cpu_isa_avx2_vnni,
        Ok("avx512") => cpu_isa::cpu_isa_avx512_core,
        Ok("avx2") => cpu_isa::cpu_isa_avx2,
        _ => cpu_isa::cpu_isa_default,
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_get_cpu_isa_hints() -> i32 {
    cpu_isa_hints::cpu_isa_no_hints
}

#[repr(C)]
struct Version {
    numbers: [i32; 3],
    hash: *const c_char,
    cpu_runtime: i32,
    gpu_runtime: i32,
}

/// The version whose headers these functions follow.
#[unsafe(no_mangle)]
extern "C" fn dnnl_version() -> &'static Version {
    const VERSION: Version = Version {
        numbers: [3, 13, 0],
        hash: c"oxidnn".as_ptr(),
        cpu_runtime: runtime::omp,
        gpu_runtime: runtime::none,
    };
    &VERSION
}
