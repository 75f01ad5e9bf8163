//! oneDNN 3's C interface on oxidnn's primitives: a stand-in for `libdnnl.so.3`.
//!
//! The crate has no Rust interface and no arithmetic. Each of oneDNN's primitives has a file in
//! `primitives`, which translates it into a `program`: a few of oxidnn's plans, with the numbers of
//! the arguments that they read and write. All planning happens when the primitive descriptor is
//! created. Only values that the first program did not assume, such as sizes that were left open, lead to
//! another at execution.

#![expect(non_upper_case_globals, reason = "constants are spelt as in C, where case matters")]

mod attributes;
mod constants;
mod cpu;
mod desc;
mod engine;
mod ffi;
mod memory;
mod names;
mod post_ops;
mod primitive;
mod primitives;
mod program;
mod recent;
mod settings;
mod ukernel;
mod unimplemented;
mod verbose;
