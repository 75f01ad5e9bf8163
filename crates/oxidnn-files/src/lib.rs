//! File handling that oxidnn's crates share. It is not part of the API.

#![forbid(unsafe_code)]

pub mod atomic;
pub mod lfs;
pub mod text;
