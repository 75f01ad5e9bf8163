//! Operators on values that can be worked out by hand, above all where opsets differ.

use super::Value::{Float, Int, Ints, Text};
use super::{File, counting, floats, ints};
use oxidnn_ops::Tensor;

#[test]
fn convolutions_follow_their_padding_rules() {
    let (x, taps) = (floats(&[1, 1, 3], &[1.0, 2.0, 3.0]), [floats(&[1, 1, 2], &[1.0, 10.0])]);
    let conv = |attribute| File::single(11, "Conv", &taps, &[attribute]);
    conv(("auto_pad", Text("SAME_UPPER"))).gives(&x, &[1, 1, 3], &[21.0, 32.0, 3.0]);
    conv(("auto_pad", Text("SAME_LOWER"))).gives(&x, &[1, 1, 3], &[10.0, 21.0, 32.0]);
    conv(("pads", Ints(&[1, 0]))).gives(&x, &[1, 1, 3], &[10.0, 21.0, 32.0]);
    conv(("dilations", Ints(&[2]))).gives(&x, &[1, 1, 1], &[31.0]);

    let deconv = |attributes: &[_]| File::single(11, "ConvTranspose", &taps, attributes);
    deconv(&[]).gives(&x, &[1, 1, 4], &[1.0, 12.0, 23.0, 30.0]);
    deconv(&[("auto_pad", Text("SAME_UPPER"))]).gives(&x, &[1, 1, 3], &[1.0, 12.0, 23.0]);
    deconv(&[("output_shape", Ints(&[3]))]).gives(&x, &[1, 1, 3], &[12.0, 23.0, 30.0]);
    let longer = deconv(&[("strides", Ints(&[2])), ("output_shape", Ints(&[7]))]);
    longer.gives(&x, &[1, 1, 7], &[1.0, 10.0, 2.0, 20.0, 3.0, 30.0, 0.0]);
}

#[test]
fn pools_follow_their_rounding_and_counting_rules() {
    let x = floats(&[1, 1, 6], &[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
    let window = [
        ("kernel_shape", Ints(&[3])),
        ("strides", Ints(&[2])),
        ("pads", Ints(&[1, 1])),
        ("ceil_mode", Int(1)),
    ];
    let counted = [&window[..], &[("count_include_pad", Int(1))]].concat();
    File::single(19, "AveragePool", &[], &window).gives(&x, &[1, 1, 4], &[3.0, 6.0, 10.0, 12.0]);
    File::single(19, "AveragePool", &[], &counted).gives(&x, &[1, 1, 4], &[2.0, 6.0, 10.0, 6.0]);
    File::single(9, "MaxPool", &[], &window[..2]).gives(&x, &[1, 1, 2], &[6.0, 10.0]);
    File::single(9, "GlobalLpPool", &[], &[("p", Int(1))]).gives(&x, &[1, 1, 1], &[42.0]);
}

#[test]
fn products_transpose_scale_and_take_vectors() {
    let (x, vector) = (counting(&[2, 2]), floats(&[2], &[1.0, 10.0]));
    let attributes =
        [("transA", Int(1)), ("transB", Int(1)), ("alpha", Float(2.0)), ("beta", Float(3.0))];
    let gemm = File::single(13, "Gemm", &[x.clone(), vector.clone()], &attributes);
    gemm.gives(&x, &[2, 2], &[7.0, 42.0, 9.0, 52.0]);
    assert_eq!(gemm.load().unwrap().profile(&[&x]).unwrap().len(), 1);

    let general = |opset| File::single(opset, "Gemm", std::slice::from_ref(&x), &attributes[..1]);
    general(29).gives(&counting(&[1, 2, 1]), &[1, 1, 2], &[2.0, 3.0]);
    general(29).gives(&vector, &[2], &[20.0, 31.0]);
    general(28).is_refused("should be matrices");

    let by = |factor: &Tensor| File::single(13, "MatMul", std::slice::from_ref(factor), &[]);
    by(&vector).gives(&x, &[2], &[10.0, 32.0]);
    by(&x).gives(&vector, &[2], &[20.0, 31.0]);
    by(&vector).gives(&vector, &[], &[101.0]);
}

#[test]
fn normalisations_use_their_own_axes() {
    let zeros = floats(&[1, 2, 2], &[0.0; 4]);
    File::single(11, "Softmax", &[], &[]).gives(&zeros, &[1, 2, 2], &[0.25; 4]);
    File::single(13, "Softmax", &[], &[("axis", Int(1))]).gives(&zeros, &[1, 2, 2], &[0.5; 4]);
    File::single(13, "LogSoftmax", &[], &[]).gives(&zeros, &[1, 2, 2], &[0.5f32.ln(); 4]);

    let (x, exact) = (floats(&[1, 2], &[1.0, 5.0]), [("epsilon", Float(0.0))]);
    let parameters =
        [[2.0, 3.0], [10.0, 20.0], [0.0, 1.0], [1.0, 4.0]].map(|values| floats(&[2], &values));
    File::single(15, "BatchNormalization", &parameters, &exact).gives(&x, &[1, 2], &[12.0, 26.0]);
    File::single(17, "LayerNormalization", &parameters[..2], &exact).gives(
        &x,
        &[1, 2],
        &[8.0, 23.0],
    );
    let lrn = File::single(
        13,
        "LRN",
        &[],
        &[("size", Int(2)), ("alpha", Float(2.0)), ("beta", Float(1.0))],
    );
    lrn.gives(&floats(&[1, 2, 1], &[1.0, 2.0]), &[1, 2, 1], &[1.0 / 6.0, 0.4]);
}

#[test]
fn elementwise_operators_have_the_standard_defaults() {
    let (x, below) = (floats(&[2], &[-1.0, 2.0]), (-1f32).exp_m1());
    let one = |value| floats(&[], &[value]);
    let cases = [
        (File::single(9, "LeakyRelu", &[], &[]), [-0.01, 2.0]),
        (File::single(9, "HardSigmoid", &[], &[]), [0.3, 0.9]),
        (File::single(9, "Elu", &[], &[]), [below, 2.0]),
        (File::single(9, "Selu", &[], &[]), [1.758_099_3 * below, 2.101_402]),
        (File::single(12, "Celu", &[], &[("alpha", Float(2.0))]), [2.0 * (-0.5f32).exp_m1(), 2.0]),
        (File::single(24, "Swish", &[], &[("alpha", Float(0.0))]), [-0.5, 1.0]),
        (File::single(9, "PRelu", &[one(0.5)], &[]), [-0.5, 2.0]),
        (File::single(9, "Clip", &[], &[("max", Float(1.0))]), [-1.0, 1.0]),
        (File::single(11, "Clip", &[one(3.0), one(1.0)], &[]), [1.0, 1.0]),
        (File::new(11).constant("max", &one(0.0)).node("Clip", "x,,max", "y", &[]), [-1.0, 0.0]),
        (File::single(13, "Pow", &[ints(&[3])], &[]), [-1.0, 8.0]),
        (File::single(13, "Pow", &[one(-2.0)], &[]), [1.0, 0.25]),
        (File::single(13, "Max", &[one(0.0), one(1.0)], &[]), [1.0, 2.0]),
        (File::single(13, "Mean", &[x.clone(), one(5.0)], &[]), [1.0, 3.0]),
        (File::single(13, "Sum", &[x.clone(), x.clone()], &[]), [-3.0, 6.0]),
        (File::single(13, "Cast", &[], &[("to", Int(9))]), [1.0, 1.0]),
        (File::new(9).node("Dropout", "x", "y,mask", &[("ratio", Float(0.5))]), [-1.0, 2.0]),
    ];
    for (file, wanted) in cases {
        file.gives(&x, &[2], &wanted);
    }
    File::single(13, "Mul", &[one(3.0)], &[]).gives(&one(2.0), &[], &[6.0]);
    let own_bound = File::new(13).node("ReduceMean", "x", "min", &[("keepdims", Int(0))]).node(
        "Clip",
        "x,min",
        "y",
        &[],
    );
    own_bound.gives(&x, &[2], &[0.5, 2.0]);
}

#[test]
fn reductions_take_their_axes_as_their_opset_says() {
    let x = counting(&[2, 2]);
    File::single(11, "ReduceSum", &[], &[("axes", Ints(&[-1]))]).gives(&x, &[2, 1], &[1.0, 5.0]);
    File::single(13, "ReduceSum", &[ints(&[0])], &[("keepdims", Int(0))]).gives(
        &x,
        &[2],
        &[2.0, 4.0],
    );
    File::single(17, "ReduceMean", &[], &[("axes", Ints(&[0]))]).gives(&x, &[1, 2], &[1.0, 2.0]);
    File::single(18, "ReduceMax", &[], &[]).gives(&x, &[1, 1], &[3.0]);
    let in_f16 = File::new(18).node("Cast", "x", "half", &[("to", Int(10))]).node(
        "ReduceLogSum",
        "half",
        "y",
        &[],
    );
    in_f16.gives(&floats(&[4], &[32768.0; 4]), &[1], &[131072f32.ln()]);
    let none = [("noop_with_empty_axes", Int(1))];
    File::single(18, "ReduceSumSquare", &[ints(&[])], &none).gives(
        &x,
        &[2, 2],
        &[0.0, 1.0, 4.0, 9.0],
    );
    File::single(18, "ReduceLogSumExp", &[], &[]).gives(
        &floats(&[2], &[500.0; 2]),
        &[1],
        &[500.0 + 2f32.ln()],
    );
}

#[test]
fn resizing_goes_by_scales_or_sizes() {
    let (x, none, double) =
        (floats(&[1, 1, 2], &[0.0, 4.0]), floats(&[0], &[]), floats(&[3], &[1.0, 1.0, 2.0]));
    let linear = ("mode", Text("linear"));
    File::single(9, "Upsample", std::slice::from_ref(&double), &[linear]).gives(
        &x,
        &[1, 1, 4],
        &[0.0, 2.0, 4.0, 4.0],
    );
    File::single(11, "Resize", &[none.clone(), double], &[linear]).gives(
        &x,
        &[1, 1, 4],
        &[0.0, 1.0, 3.0, 4.0],
    );
    let corners =
        [linear, ("coordinate_transformation_mode", Text("align_corners")), ("axes", Ints(&[-1]))];
    File::single(18, "Resize", &[none.clone(), none, ints(&[3])], &corners).gives(
        &x,
        &[1, 1, 3],
        &[0.0, 2.0, 4.0],
    );
    File::single(18, "Resize", &[floats(&[0], &[]), floats(&[1], &[0.6])], &corners).gives(
        &counting(&[1, 1, 4]),
        &[1, 1, 2],
        &[0.0, 3.0],
    );
    let shrink = File::single(10, "Resize", &[floats(&[3], &[1.0, 1.0, 0.6])], &[]);
    shrink.gives(&counting(&[1, 1, 4]), &[1, 1, 2], &[0.0, 2.0]);
}

#[test]
fn slices_clamp_their_bounds_in_both_directions() {
    let cases: [([i64; 3], &[f32]); 7] = [
        ([1, i64::MAX, 2], &[1.0, 3.0]),
        ([-100, -3, 1], &[0.0, 1.0]),
        ([3, 1, 1], &[]),
        ([100, i64::MIN, -2], &[4.0, 2.0, 0.0]),
        ([-1, -5, -1], &[4.0, 3.0, 2.0, 1.0]),
        ([2, 100, -1], &[]),
        ([-1, -6, i64::MIN], &[4.0]),
    ];
    for ([start, end, step], wanted) in cases {
        let file =
            File::single(13, "Slice", &[start, end, 0, step].map(|value| ints(&[value])), &[]);
        file.gives(&counting(&[5]), &[wanted.len()], wanted);
    }
    let attributes = [("starts", Ints(&[1])), ("ends", Ints(&[2])), ("axes", Ints(&[1]))];
    File::single(9, "Slice", &[], &attributes).gives(&counting(&[2, 2]), &[2, 1], &[1.0, 3.0]);
}

#[test]
fn data_moves() {
    let (x, same) = (counting(&[1, 2, 2]), [0.0, 1.0, 2.0, 3.0]);
    File::single(13, "Reshape", &[ints(&[-1, 0])], &[]).gives(&x, &[2, 2], &same);
    File::single(13, "Flatten", &[], &[("axis", Int(0))]).gives(&x, &[1, 4], &same);
    File::single(11, "Squeeze", &[], &[]).gives(&x, &[2, 2], &same);
    File::single(11, "Unsqueeze", &[], &[("axes", Ints(&[-1, 2]))]).gives(
        &x,
        &[1, 2, 1, 2, 1],
        &same,
    );
    File::single(13, "Transpose", &[], &[]).gives(&x, &[2, 2, 1], &[0.0, 2.0, 1.0, 3.0]);
    File::single(13, "Expand", &[ints(&[2, 1, 1])], &[]).gives(&x, &[2, 2, 2], &same.repeat(2));
    File::single(13, "Gather", &[ints(&[-1, 0, 1])], &[("axis", Int(2))]).gives(
        &x,
        &[1, 2, 3],
        &[1.0, 0.0, 1.0, 3.0, 2.0, 3.0],
    );
    File::single(15, "Shape", &[], &[("start", Int(-2))]).gives(&x, &[2], &[2.0, 2.0]);
    File::new(13).node("Shape", "x", "dims", &[]).node("ConstantOfShape", "dims", "y", &[]).gives(
        &x,
        &[1, 2, 2],
        &[0.0; 4],
    );

    let swapped = |opset, attribute| {
        File::new(opset).node("Split", "x", "a,b", &[attribute]).node(
            "Concat",
            "b,a",
            "y",
            &[("axis", Int(0))],
        )
    };
    swapped(11, ("split", Ints(&[1, 2]))).gives(&counting(&[3]), &[3], &[1.0, 2.0, 0.0]);
    swapped(18, ("num_outputs", Int(2))).gives(&counting(&[3]), &[3], &[2.0, 0.0, 1.0]);
}

#[test]
fn what_is_not_implemented_is_refused() {
    File::single(13, "Relu", &[], &[("leak", Float(0.1))])
        .is_refused(r#"in layer "y": Relu is not supported here: it has the attribute "leak""#);
    File::single(13, "ReduceSum", &[], &[("axes", Ints(&[0]))])
        .is_refused(r#"the attribute "axes", in opset 13"#);
    File::single(13, "Resize", &[], &[("mode", Text("area"))]).is_refused(r#""mode" is "area""#);
    let training = [floats(&[], &[0.5]), Tensor::full(&[], true).unwrap()];
    File::single(13, "Dropout", &training, &[]).is_refused("training mode");
    File::new(13).node("Relu", "x", "z,y", &[]).is_refused("its output 2 is read, but it has 1");
}

#[test]
fn wrong_nodes_are_refused() {
    File::single(13, "Add", &[], &[]).is_refused("it takes 2 inputs");
    File::single(11, "Squeeze", &[ints(&[0])], &[]).is_refused("0 optional ones in opset 11");
    File::single(13, "Concat", &[], &[]).is_refused(r#""axis" is missing"#);
    File::single(13, "Softmax", &[], &[("axis", Float(1.0))])
        .is_refused("should be of the type Int");
    File::single(13, "Squeeze", &[ints(&[2])], &[]).is_refused("axis 2 of [1, 1, 2, 2]");
    File::single(13, "Unsqueeze", &[ints(&[0, -6])], &[]).is_refused("axis 0 is named twice");
    File::single(13, "Gather", &[ints(&[1])], &[]).is_refused("index 1 is outside an axis of 1");
    File::single(13, "Conv", &[counting(&[1; 4])], &[("kernel_shape", Ints(&[3, 3]))])
        .is_refused("kernel_shape is [3, 3]");
    File::single(13, "Conv", &[], &[("strides", Ints(&[-1]))]).is_refused("may not be negative");
    File::single(13, "Expand", &[ints(&[i64::MAX, 1, 1])], &[]).is_refused("above the limit");
}
