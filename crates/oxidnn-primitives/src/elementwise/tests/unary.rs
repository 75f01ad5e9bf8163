use super::{any_float, shapes};
use crate::Eltwise::{self, *};
use crate::elementwise::gradient::Derivative;
use crate::testing::{self, Check, assert_close, cpus, plain};
use crate::{DataType, Primitive, Unary, UnaryBackward};
use proptest::{option, prelude::*};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

const FUNCTIONS: &[Eltwise] = &[
    Relu,
    Relu6,
    Clip { min: -0.5, max: 2.0 },
    LeakyRelu { slope: 0.25 },
    LeakyRelu { slope: -2.0 },
    Elu { alpha: 0.25 },
    Selu,
    Gelu,
    GeluTanh,
    Sigmoid,
    Tanh,
    Softsign,
    Softplus { beta: 1.0, threshold: f32::INFINITY },
    Softplus { beta: -2.0, threshold: 3.0 },
    HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 },
    HardSwish,
    Silu,
    Mish,
    Linear { scale: -1.5, shift: 0.25 },
    Abs,
    Sqrt,
    Exp,
    Log,
    Erf,
    Square,
    Reciprocal,
];

/// A sweep that meets every kink, then extremes of both signs.
fn arguments() -> Vec<f64> {
    let extremes = [1e-12, 1e-5, 17.0, 30.0, 80.0, 200.0, 1e10, 3e38, INF, NAN];
    let sweep = (-64..=64).map(|step| f64::from(step) / 8.0);
    sweep.chain(extremes.iter().flat_map(|&x| [x, -x])).collect()
}

fn backward(function: Eltwise, len: usize) -> UnaryBackward {
    Unary::new(&plain(&[len]), function).plan_forward(&cpus()[0]).unwrap().backward()
}

#[test]
fn every_function_and_gradient_matches_the_reference() {
    let arguments = arguments();
    for &function in FUNCTIONS {
        let unary = Unary::new(&plain(&[arguments.len()]), function);
        Check::within(1e-6).input(0, &arguments).against_reference(&unary);
        let backward = backward(function, arguments.len());
        Check::within(2e-6).input(1, &arguments).against_reference(&backward);
        if function.gradient_follows_from_dst() {
            let results: Vec<f64> = arguments.iter().map(|&x| function.reference(x)).collect();
            Check::within(1e-6).input(1, &results).against_reference(&backward.reading_dst());
        }
    }
}

#[test]
fn every_layout_and_type_matches_the_reference() {
    let cases = shapes().prop_flat_map(|dims| (any_float(&dims), option::of(any_float(&dims))));
    testing::for_all(50, cases, |(src, dst)| {
        let unary = dst.iter().fold(Unary::new(&src, Softsign), Unary::dst);
        Check::within(1e-6).against_reference(&unary);
        Check::within(1e-6).against_reference(&unary.plan_forward(&cpus()[0]).unwrap().backward());
    });
}

#[test]
fn functions_have_their_known_values_and_limits() {
    let cases: [(Eltwise, [f64; 4]); 12] = [
        (Elu { alpha: 0.25 }, [-0.25, -0.158_030_14, 2.0, INF]),
        (Selu, [-1.758_099_34, -1.111_330_74, 2.101_401_97, INF]),
        (Gelu, [0.0, -0.158_655_25, 1.954_499_74, INF]),
        (GeluTanh, [0.0, -0.158_808_01, 1.954_597_69, INF]),
        (Sigmoid, [0.0, 0.268_941_42, 0.880_797_08, 1.0]),
        (Softsign, [-1.0, -0.5, 0.666_666_67, 1.0]),
        (Softplus { beta: 2.0, threshold: 3.0 }, [0.0, 0.063_464_01, 2.0, INF]),
        (HardSigmoid { slope: 0.2, offset: 0.5 }, [0.0, 0.3, 0.9, 1.0]),
        (HardSwish, [0.0, -0.333_333_33, 1.666_666_67, INF]),
        (Silu, [0.0, -0.268_941_42, 1.761_594_16, INF]),
        (Mish, [0.0, -0.303_401_46, 1.943_958_96, INF]),
        (Erf, [-1.0, -0.842_700_79, 0.995_322_27, 1.0]),
    ];
    let check = Check::within(3e-7).input(0, &[-INF, -1.0, 2.0, INF, NAN]);
    for (function, values) in cases {
        check.gives(&Unary::new(&plain(&[67]), function), &[&[&values[..], &[NAN]].concat()]);
    }
}

#[test]
fn clamps_keep_nan() {
    let check = Check::exact().input(0, &[NAN, -1.0, 2.0, INF, -INF]);
    check.gives(&Unary::new(&plain(&[67]), Relu), &[&[NAN, 0.0, 2.0, INF, 0.0]]);
    for function in [Relu6, Clip { min: 0.0, max: 6.0 }] {
        check.gives(&Unary::new(&plain(&[67]), function), &[&[NAN, 0.0, 2.0, 6.0, 0.0]]);
    }
}

#[test]
fn small_arguments_keep_their_relative_accuracy() {
    let arguments = [-1e-3f32, -1e-7, -1e-18, 1e-18, 1e-7, 1e-3];
    for (cpu, function) in cpus().iter().flat_map(|cpu| FUNCTIONS.iter().map(move |f| (cpu, f))) {
        let mut values = arguments;
        function.apply(cpu.isa(), &mut values);
        for (x, got) in arguments.into_iter().zip(values) {
            let want = function.reference(x.into());
            let error = (f64::from(got) - want).abs();
            assert!(error <= 5e-7 * want.abs() || want.is_nan(), "{function:?}({x}) = {got}");
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    for &function in FUNCTIONS {
        for x in [-4.3, -1.7, -0.3, 0.2, 1.1, 2.6, 6.4] {
            let slope = (function.reference(x + 1e-6) - function.reference(x - 1e-6)) / 2e-6;
            let mut saved = vec![(false, x)];
            saved.extend(
                function.gradient_follows_from_dst().then(|| (true, function.reference(x))),
            );
            for (reads_dst, saved) in saved.into_iter().filter(|_| !slope.is_nan()) {
                let derivative = Derivative { function, reads_dst };
                assert_close(&[derivative.reference(3.0, saved)], &[3.0 * slope], 1e-7, derivative);
            }
        }
    }
}

#[test]
fn kinks_have_the_documented_slopes() {
    let cases: [(Eltwise, &[f64], &[f64]); 8] = [
        (Relu, &[0.0, NAN, INF], &[0.0, 0.0, 1.0]),
        (Relu6, &[0.0, 6.0, 5.0], &[0.0, 0.0, 1.0]),
        (Clip { min: 0.0, max: 6.0 }, &[0.0, 6.0, NAN], &[1.0, 1.0, 0.0]),
        (LeakyRelu { slope: 0.25 }, &[0.0], &[0.25]),
        (Elu { alpha: 0.25 }, &[0.0], &[0.25]),
        (HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 }, &[-3.0, 3.0], &[0.0]),
        (HardSwish, &[-3.0, 3.0], &[0.0, 1.0]),
        (Abs, &[0.0, -2.0], &[0.0, -1.0]),
    ];
    for (function, arguments, slopes) in cases {
        let check = Check::exact().input(0, &[1.0]).input(1, arguments);
        check.gives(&backward(function, 67), &[slopes]);
    }
}

#[test]
fn the_result_lies_as_the_source_does() {
    let src = plain(&[2, 3, 4, 5]).channels_last().with_type(DataType::Bf16);
    let plan = Unary::new(&src, Relu).plan_forward(&cpus()[0]).unwrap();
    assert_eq!(plan.dst_desc(), &src);
    Check::exact().gives(&Unary::new(&plain(&[2, 0]), Relu), &[&[]]);
}

#[test]
fn errors_name_the_values() {
    let error = |unary: Unary| unary.infer().unwrap_err().to_string();
    let src = plain(&[2]);
    assert_eq!(
        error(Unary::new(&src, Clip { min: 2.0, max: 1.0 })),
        "unary: clip's bounds 2 and 1 are not in order"
    );
    assert_eq!(
        error(Unary::new(&src, Softplus { beta: 0.0, threshold: 20.0 })),
        "unary: softplus needs a finite beta other than 0 and a threshold, got 0 and 20"
    );
    assert_eq!(
        error(Unary::new(&src.with_type(DataType::I32), Relu)),
        "unary: src is i32[2], but should be f32, f16 or bf16"
    );
    assert_eq!(
        error(Unary::new(&src, Relu).dst(&plain(&[3]))),
        "unary: dst is f32[3], but should have the dimensions [2]"
    );
    assert_eq!(
        backward(Gelu, 2).reading_dst().infer().unwrap_err().to_string(),
        "unary backward: the gradient of Gelu does not follow from dst"
    );
}
