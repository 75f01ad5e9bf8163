//! Executing a primitive on memory objects.

use super::{Handle, Primitive, log};
use crate::constants::{arg, text};
use crate::cpu::workers;
use crate::desc::Desc;
use crate::engine::Stream;
use crate::ffi::{Array, Status, guard, need};
use crate::memory::Memory;
use crate::program::{Argument, Execution, Finding, Program};
use oxidnn_primitives::{Error, Result, ensure};
use smallvec::SmallVec;
use std::ptr;
use std::sync::Arc;

const NAME: &str = "execution";

/// C's `dnnl_exec_arg_t`.
#[repr(C)]
struct Given<'a> {
    number: i32,
    memory: Option<&'a Memory>,
}

fn role(number: i32) -> String {
    format!("argument {number} ({})", text(arg::name(number)))
}

fn memory_of<'a>(number: i32, given: &[Given<'a>]) -> Result<&'a Memory> {
    let mut memories =
        given.iter().filter(|entry| entry.number == number).flat_map(|entry| entry.memory);
    let memory = memories
        .next()
        .ok_or_else(|| Error::invalid(NAME, format!("{} is missing", role(number))))?;
    ensure!(memories.next().is_none(), NAME, "{} is given twice", role(number));
    Ok(memory)
}

/// As in oneDNN, it is the primitive's descriptor that says how the memory is read, and programs do
/// pass other views of it. So the memory's own descriptor need only be large enough.
fn address(&Argument { number, ref desc, .. }: &Argument, given: &[Given<'_>]) -> Result<*mut u8> {
    let needed = desc.end();
    if needed == 0 {
        return Ok(ptr::null_mut());
    }
    let memory = memory_of(number, given)?;
    let (handle, held) = (memory.handle(), memory.desc.end());
    ensure!(!handle.is_null(), NAME, "{} has no buffer", role(number));
    ensure!(held >= needed, NAME, "{} needs {needed} bytes but has {held}", role(number));
    Ok(handle.wrapping_add(desc.start()))
}

impl Primitive {
    /// The program for these memories, if that is not the first: one for the sizes that were left open, or
    /// for values that are not as the first assumed.
    fn variant(&self, given: &[Given<'_>]) -> Result<Option<Arc<Program>>> {
        let mut descs: Vec<(i32, Desc)> = Vec::new();
        for Argument { number, desc, .. } in
            self.program.arguments.iter().filter(|own| own.desc.is_open())
        {
            let own = &memory_of(*number, given)?.desc;
            ensure!(
                desc.admits(own),
                NAME,
                "{} does not have the type and the sizes that were fixed",
                role(*number)
            );
            descs.push((*number, own.clone()));
        }
        // How many zero points there are may follow from those sizes.
        let sized = match descs.is_empty() {
            true => None,
            false => Some(self.program_for(&descs, None)?),
        };
        let (program, mut findings) =
            (sized.as_deref().unwrap_or(&self.program), SmallVec::<[_; 4]>::new());
        let locate = |index: usize| {
            let argument = &program.arguments[index];
            Ok::<_, Error>((address(argument, given)?, argument.desc.native()?.element_count()))
        };
        // SAFETY: `address` checks that the memory holds the argument.
        match unsafe { program.answer(locate, &mut findings) }? {
            true => Ok(sized),
            false => self.program_for(&descs, Some(&findings)).map(Some),
        }
    }

    fn program_for(
        &self,
        descs: &[(i32, Desc)],
        findings: Option<&[Finding]>,
    ) -> Result<Arc<Program>> {
        let is_wanted = |own: &Execution| own.descs == descs && own.findings.as_deref() == findings;
        if let Some(program) = self.variants.lock().find(is_wanted) {
            return Ok(program);
        }
        let execution = Execution { descs: descs.to_vec(), findings: findings.map(<[_]>::to_vec) };
        let program = self.translate_for(&execution)?;
        Ok(self.variants.lock().add(execution, program))
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_execute(
    handle: Option<&Handle>,
    stream: Option<&Stream>,
    count: i32,
    given: Array<Given<'_>>,
) -> Status {
    guard(|| {
        let (primitive, _, given) = (need(handle)?, need(stream)?, given.get(count)?);
        let (variant, cpu) = (primitive.variant(given)?, workers()?);
        let program = variant.as_deref().unwrap_or(&primitive.program);
        let addresses: SmallVec<[_; 16]> = program
            .arguments
            .iter()
            .map(|argument| address(argument, given))
            .collect::<Result<_>>()?;
        // SAFETY: a memory's buffer is as large as its descriptor says, which covers the argument.
        log::execution(primitive, || unsafe { program.run(cpu, &addresses) })
    })
}
