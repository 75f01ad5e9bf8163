//! Executing a primitive on memory objects.

use super::{Handle, log};
use crate::constants::{arg, text};
use crate::engine::Stream;
use crate::ffi::{Array, Status, guard, need};
use crate::memory::Memory;
use crate::program::Argument;
use oxidnn_primitives::{Error, Result, ensure};
use smallvec::SmallVec;
use std::ptr;

const NAME: &str = "execution";

/// C's `dnnl_exec_arg_t`.
#[repr(C)]
struct Given<'a> {
    number: i32,
    memory: Option<&'a Memory>,
}

/// As in oneDNN, it is the primitive's descriptor that says how the memory is read, and programs do
/// pass other views of it. So the memory's own descriptor need only be large enough.
fn address(argument: &Argument, given: &[Given<'_>]) -> Result<*mut u8> {
    let Argument { number, desc, .. } = argument;
    if desc.end() == 0 {
        return Ok(ptr::null_mut());
    }
    let role = || format!("argument {number} ({})", text(arg::name(*number)));
    let mut memories =
        given.iter().filter(|entry| entry.number == *number).flat_map(|entry| entry.memory);
    let memory = memories.next();
    let memory = memory.ok_or_else(|| Error::invalid(NAME, format!("{} is missing", role())))?;
    ensure!(memories.next().is_none(), NAME, "{} is given twice", role());

    let (handle, needed, held) = (memory.handle(), desc.end(), memory.desc.end());
    ensure!(!handle.is_null(), NAME, "{} has no buffer", role());
    ensure!(held >= needed, NAME, "{} needs {needed} bytes but has {held}", role());
    Ok(handle.wrapping_add(desc.start()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_execute(
    handle: Option<&Handle>,
    stream: Option<&Stream>,
    count: i32,
    given: Array<Given<'_>>,
) -> Status {
    guard(|| {
        let (primitive, cpu, given) = (need(handle)?, need(stream)?.cpu, given.get(count)?);
        let arguments = primitive.program.arguments.iter();
        let addresses: SmallVec<[_; 16]> =
            arguments.map(|argument| address(argument, given)).collect::<Result<_>>()?;
        // SAFETY: a memory's buffer is as large as its descriptor says, which covers the argument.
        log::execution(primitive, || unsafe { primitive.program.run(cpu, &addresses) })
    })
}
