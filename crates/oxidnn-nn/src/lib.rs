//! Layers, optimisers, and well-known networks with their weights files.

#![forbid(unsafe_code)]

pub mod models;
pub mod nn;
pub mod optim;
