//! Runs the command as a user would, on tiny models that the tests make. Nothing leaves the machine.

mod bench_model;
mod bench_problems;
mod bench_train;
mod classify;
mod configuration;
#[cfg(feature = "hub")]
mod hub;
mod info;
mod inspect;
mod mxnet;
mod onnx;
mod resnets;
mod run;
mod sandbox;
mod train;
