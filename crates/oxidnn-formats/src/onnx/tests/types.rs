//! Arithmetic in types other than `f32`.

use super::Value::{Float, Int};
use super::{File, counting, floats};
use oxidnn_ops::DataType::{F16, F64, I8, I32, I64, U8};

#[test]
fn wide_sums_keep_narrow_types_right() {
    let mean = File::new(13).node("Mean", "x,typed", "y", &[]).on(F16);
    mean.gives(&floats(&[1], &[40000.0]), &[1], &[40000.0]);
    let log_sum = File::single(13, "ReduceLogSum", &[], &[]).on(I32);
    log_sum.gives(&floats(&[2], &[9.0, 12.0]), &[1], &[3.0]);
}

#[test]
fn attributes_are_not_rounded_to_the_type_of_the_data() {
    let shrink = File::single(9, "Shrink", &[], &[("lambd", Float(1.5)), ("bias", Float(1.5))]);
    for signed in [I8, I32, I64] {
        let x = floats(&[4], &[-3.0, -1.0, 1.0, 3.0]);
        shrink.clone().on(signed).gives(&x, &[4], &[-1.0, 0.0, 0.0, 1.0]);
    }
    shrink.on(U8).gives(&floats(&[3], &[0.0, 1.0, 200.0]), &[3], &[0.0, 0.0, 198.0]);

    let threshold = File::single(10, "ThresholdedRelu", &[], &[("alpha", Float(0.9999))]);
    threshold.on(F16).gives(&floats(&[1], &[1.0]), &[1], &[1.0]);

    let weights = [floats(&[1, 2], &[3.0, 4.0]).cast(I32).unwrap()];
    let gemm = File::single(11, "Gemm", &weights, &[("alpha", Float(0.5)), ("transB", Int(1))]);
    gemm.on(I32).gives(&counting(&[2, 2]), &[2, 1], &[2.0, 9.0]);
}

#[test]
fn clip_takes_f64_in_every_opset() {
    let (x, bounds) =
        (floats(&[3], &[-2.0, 0.5, 2.0]), [("min", Float(-1.0)), ("max", Float(1.0))]);
    File::single(9, "Clip", &[], &bounds).on(F64).gives(&x, &[3], &[-1.0, 0.5, 1.0]);
    File::single(10, "Clip", &[], &bounds[1..]).on(F64).gives(&x, &[3], &[-2.0, 0.5, 1.0]);
    let min = [floats(&[], &[-1.0]).cast(F64).unwrap()];
    File::single(12, "Clip", &min, &[]).on(F64).gives(&x, &[3], &[-1.0, 0.5, 2.0]);
}

#[test]
fn products_take_integers_and_f64() {
    for data_type in [I32, I64, F64] {
        let times = |dims: &[usize]| {
            File::single(13, "MatMul", &[counting(dims).cast(data_type).unwrap()], &[])
                .on(data_type)
        };
        times(&[2, 3, 1]).gives(&counting(&[2, 3]), &[2, 2, 1], &[5.0, 14.0, 14.0, 50.0]);
        times(&[3, 2]).gives(&counting(&[3]), &[2], &[10.0, 13.0]);
        times(&[3]).gives(&counting(&[3]), &[], &[5.0]);
    }
}
