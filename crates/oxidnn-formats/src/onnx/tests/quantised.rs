//! Which steps quantised and narrow models become. The Python tests hold their values to ONNX Runtime's.

use super::{File, Value, counting, scalar, steps};
use oxidnn::{Model, Precision};
use oxidnn_ops::{DataType, Device, Tensor};

/// Two grids, `a` and `b`, and weights `w` of these dimensions, which are dequantised.
fn with_weights(dims: &[usize], zero_point: i8) -> File {
    let codes = Vec::from_iter((0..dims.iter().product()).map(|at: usize| (at % 15) as i8 - 7));
    (File::new(21).constant("sa", &scalar(0.3f32)).constant("za", &scalar(120u8)))
        .constant("sb", &scalar(0.7f32))
        .constant("zb", &scalar(9u8))
        .constant("codes", &Tensor::from_slice(dims, &codes).unwrap())
        .constant("zw", &scalar(zero_point))
        .node("DequantizeLinear", "codes,sa,zw", "w", &[])
}

impl File {
    /// `to` is `from` on a grid.
    fn through(self, grid: char, from: &str, to: &str) -> File {
        let (bytes, grid) = (format!("q{to}"), format!("s{grid},z{grid}"));
        let file = self.node("QuantizeLinear", &format!("{from},{grid}"), &bytes, &[]);
        file.node("DequantizeLinear", &format!("{bytes},{grid}"), to, &[])
    }
}

fn arithmetic(model: &Model, x: &Tensor) -> Vec<String> {
    Vec::from_iter(model.profile(&[x]).unwrap().iter().map(|step| step.arithmetic().to_owned()))
}

#[test]
fn a_network_stays_in_bytes_between_its_layers() {
    for zero_point in [0, 3] {
        let file = (with_weights(&[16, 16, 1, 1], zero_point).through('a', "x", "in"))
            .node("Conv", "in,w", "conv", &[])
            .through('b', "conv", "own")
            .node("Add", "own,in", "sum", &[])
            .node("Relu", "sum", "relu", &[])
            .through('b', "relu", "block")
            .node("MaxPool", "block", "pool", &[("kernel_shape", Value::Ints(&[2, 2]))])
            .through('b', "pool", "pooled")
            .node("Sigmoid", "pooled", "gate", &[])
            .node("Mul", "pooled,gate", "silu", &[])
            .through('a', "silu", "active")
            .node("Concat", "active,pooled", "both", &[("axis", Value::Int(1))])
            .through('a', "both", "y");
        let model = file.load().unwrap();
        for side in [4, 5] {
            let steps = steps(&model, &[&counting(&[1, 16, side, side])]);
            let steps = Vec::from_iter(steps.iter().filter(|step| *step != "concat"));
            assert_eq!(
                steps,
                [
                    "quantise",
                    "int8 convolution+add+quantise",
                    "pooling",
                    "lookup",
                    "lookup",
                    "dequantise"
                ]
            );
        }
    }
}

#[test]
fn a_dynamic_product_scales_its_own_sums() {
    let file = (with_weights(&[32, 8], 0).constant("scales", &counting(&[8])))
        .node("DynamicQuantizeLinear", "x", "q,s,z", &[])
        .node("MatMulInteger", "q,codes,z,zw", "sums", &[])
        .node("Cast", "sums", "floats", &[("to", Value::Int(1))])
        .node("Mul", "s,scales", "both", &[])
        .node("Mul", "floats,both", "y", &[]);
    assert_eq!(
        steps(&file.load().unwrap(), &[&counting(&[3, 32])]),
        ["dynamic quantise", "mul", "int8 matmul+mul"]
    );
}

#[test]
fn weights_that_meet_floats_stay_packed() {
    let model = with_weights(&[64, 8], 0).node("MatMul", "x,w", "y", &[]).load().unwrap();
    assert_eq!(arithmetic(&model, &counting(&[1, 64])), ["f32*4bit"]);
}

#[test]
fn weights_are_narrowed_only_if_that_loses_nothing() {
    for (weight, wanted) in [(3.0, "f32*bf16"), (1025.0, "f32*f16"), (4097.0f32, "f32")] {
        let mut weights = vec![1f32; 128 * 128];
        weights[128 * 128 - 1] = weight;
        let model =
            File::single(21, "MatMul", &[Tensor::from_slice(&[128, 128], &weights).unwrap()], &[])
                .load()
                .unwrap();
        // Another rank makes the model read its weights again.
        for dims in [&[1, 128][..], &[2, 3, 128]] {
            let x = Tensor::full(dims, 1f32).unwrap();
            assert_eq!(arithmetic(&model, &x).last().unwrap(), wanted);
            assert_eq!(model.run(&[&x]).unwrap()[0].to_vec::<f32>().unwrap()[127], 127.0 + weight);
        }
    }
}

#[test]
fn an_embedding_is_narrowed_only_if_that_loses_nothing() {
    for (last, wanted) in [(3.0, "bf16"), (1025.0, "f16"), (4097.0f32, "f32")] {
        let mut table = vec![1f32; 128 * 128];
        table[128 * 128 - 1] = last;
        let file =
            File::new(21).constant("table", &Tensor::from_slice(&[128, 128], &table).unwrap());
        let file = file.node("Cast", "x", "indices", &[("to", Value::Int(7))]);
        let model = file.node("Gather", "table,indices", "y", &[]).load().unwrap();
        for dims in [&[2][..], &[1, 3]] {
            let x = Tensor::full(dims, 127f32).unwrap();
            assert_eq!(arithmetic(&model, &x)[1], wanted);
            assert_eq!(model.run(&[&x]).unwrap()[0].to_vec::<f32>().unwrap()[127], last);
        }
    }
}

#[test]
fn products_are_in_bf16_only_if_the_file_or_the_user_says_so() {
    let (device, x, weights) = (Device::cpu().unwrap(), counting(&[4, 8]), counting(&[8, 8]));
    let narrow = if device.engine().isa().has_bf16() { "bf16" } else { "f32" };
    let product = |file: &File, precision| {
        let model =
            Model::from_onnx_bytes(&file.bytes(), &device.with_precision(precision)).unwrap();
        let profile = model.profile(&[&x]).unwrap();
        profile.iter().find(|step| step.operator() == "matmul").unwrap().arithmetic().to_owned()
    };
    let wide = File::single(21, "MatMul", std::slice::from_ref(&weights), &[]);
    assert_eq!([Precision::F32, Precision::Bf16].map(|own| product(&wide, own)), ["f32", narrow]);
    let declared = (File::new(21).constant("w", &weights.cast(DataType::Bf16).unwrap()))
        .node("Cast", "x", "rounded", &[("to", Value::Int(16))])
        .node("MatMul", "rounded,w", "y", &[]);
    assert_eq!(product(&declared, Precision::F32), narrow);
}
