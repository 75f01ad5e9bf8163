//! Gives the library the names under which programs look for oneDNN.

use std::{env, io};

/// oneDNN's own name, and Debian's.
const NAMES: [&str; 2] = ["libdnnl.so.3", "libdnnl.so.3.6"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The pool's threads run the library's code for ever, so `dlclose` must not unmap it.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{},-z,nodelete", NAMES[0]);
        #[cfg(unix)]
        NAMES.into_iter().try_for_each(link)?;
    }
    Ok(())
}

/// Without a file of that name beside the library, the loader would quietly go on to the real oneDNN.
#[cfg(unix)]
fn link(name: &str) -> io::Result<()> {
    let out = std::path::PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    match std::os::unix::fs::symlink("libdnnl.so", out.join("../../..").join(name)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
