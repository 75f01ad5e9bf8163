//! Compiling our kernels.

use super::{failure, need};
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use oxidnn_ops::Result;
use std::ffi::CString;

fn check<T>(outcome: Result<T, NvrtcError>) -> Result<T> {
    outcome.map_err(|error| failure("NVRTC", error))
}

/// The major version of CUDA that it belongs to.
pub(super) fn version() -> Result<i32> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: opening it runs only its own initialisers, and the call writes only these two.
    unsafe {
        need(sys::is_culib_present(), "NVRTC", "libnvrtc.so.13")?;
        check(sys::nvrtcVersion(&mut major, &mut minor).result()).map(|()| major)
    }
}

/// Machine code for a compute capability such as 90. Unlike PTX, it loads on any driver of NVRTC's major version.
pub(super) fn compile(source: &str, capability: i32) -> Result<Vec<u8>> {
    let source = CString::new(source).expect("our source has no NUL");
    let program = check(result::create_program(&source, Some(c"oxidnn.cu")))?;
    let options = [format!("--gpu-architecture=sm_{capability}"), "--std=c++17".to_owned()];
    // SAFETY: the program and its source live until the end of this block, and the binary has the size that
    // NVRTC asks for.
    unsafe {
        let binary = || {
            if let Err(error) = result::compile_program(program, &options) {
                let log = check(result::get_program_log(program))?;
                let log = String::from_utf8_lossy(bytemuck::cast_slice(&log));
                return Err(failure(
                    "NVRTC",
                    format_args!("{error}: {}", log.trim_end_matches('\0')),
                ));
            }
            let mut len = 0;
            check(sys::nvrtcGetCUBINSize(program, &mut len).result())?;
            let mut binary = vec![0u8; len];
            check(sys::nvrtcGetCUBIN(program, binary.as_mut_ptr().cast()).result()).map(|()| binary)
        };
        let binary = binary();
        check(result::destroy_program(program)).and(binary)
    }
}
