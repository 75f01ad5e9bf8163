//! An ONNX model or tensor.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    _ = oxidnn::onnx::read_tensor(file);
    let model = oxidnn::Model::from_onnx_bytes(file, &oxidnn::Device::cpu().unwrap());
    // A valid Loop may never end, so such a model is only loaded.
    if !file.windows(4).any(|word| word == b"Loop") {
        oxidnn_fuzz::run(model);
    }
});
