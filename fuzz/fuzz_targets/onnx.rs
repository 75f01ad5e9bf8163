//! An ONNX model or tensor.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    _ = oxidnn::onnx::read_tensor(file);
    oxidnn_fuzz::run(oxidnn::Model::from_onnx_bytes(file, &oxidnn::Device::cpu().unwrap()));
});
