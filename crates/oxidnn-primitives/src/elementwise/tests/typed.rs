//! Arithmetic beyond `f32`, and the formulas.

use super::binary::OPS;
use super::{broadcasting_to, shapes};
use crate::DataType::{self, *};
use crate::Formula::{self, *};
use crate::testing::{self, Check, cpus, implementations, plain};
use crate::{Binary, BinaryOp, Eltwise, Evaluate, MemoryDesc, Plan, Primitive};
use proptest::{prelude::*, sample::select};

const OF_TWO: [Formula; 12] = [
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    And,
    Or,
    Xor,
    Pow,
    Modulo,
    Remainder,
];
const OF_ONE: [Formula; 16] = [
    Sign, Floor, Ceil, ExpM1, Ln1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh,
    Atanh,
];
/// None is 0 in any type, and the large ones make 8 bits wrap around.
const DIVISORS: [f64; 7] = [1.0, 3.0, 100.0, 2.0, 7.0, 127.0, 5.0];

fn typed(dims: &[usize], data_type: DataType) -> MemoryDesc {
    plain(dims).with_type(data_type)
}

/// Three operands that broadcast together, each in any layout.
fn operands() -> impl Strategy<Value = [MemoryDesc; 3]> {
    let operand =
        |dims: &[usize]| broadcasting_to(dims).prop_flat_map(|own| testing::any_layout(&own, F32));
    shapes().prop_flat_map(move |dims| [operand(&dims), operand(&dims), operand(&dims)])
}

#[test]
fn arithmetic_matches_the_reference() {
    let cases = (operands(), select(OPS), select(&[F64, I64, U64, I32, U32, I8, U8, Bool]));
    testing::for_all(150, cases, |([a, b, _], op, own)| {
        let binary = Binary::new(op, &a.with_type(own), &b.with_type(own));
        Check::exact().input(1, &DIVISORS).against_reference(&binary);
    });
}

#[test]
fn formulas_of_several_inputs_match_the_reference() {
    let cases = (operands(), select(&OF_TWO), select(DataType::ALL));
    testing::for_all(100, cases, |(srcs, formula, own)| {
        let [truths, a, b] = [(0, Bool), (1, own), (2, own)].map(|(at, to)| srcs[at].with_type(to));
        let evaluate = Evaluate::new(formula, &[a.clone(), b.clone()]);
        if evaluate.infer().is_ok() {
            Check::exact().input(1, &DIVISORS).against_reference(&evaluate);
        }
        Check::exact().against_reference(&Evaluate::new(Select, &[truths, a, b]));
    });
}

#[test]
fn every_formula_matches_the_reference_on_extreme_values() {
    let values =
        [f64::NAN, f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.5, 1.0, 1.5, 100.0, f64::INFINITY];
    for &own in DataType::ALL {
        let divisors: &[f64] = if own.is_float() { &values } else { &DIVISORS };
        let check = Check::exact().input(0, &values).input(1, divisors);
        let srcs = [typed(&[10, 1], own), typed(&[67], own)];
        let calls = OF_TWO.map(|formula| Evaluate::new(formula, &srcs)).into_iter();
        let calls = calls.chain(OF_ONE.map(|formula| Evaluate::new(formula, &srcs[1..])));
        calls.filter(|call| call.infer().is_ok()).for_each(|call| check.against_reference(&call));
    }
    for &op in OPS {
        let binary = Binary::new(op, &typed(&[10, 1], F64), &typed(&[67], F64));
        Check::exact().input(0, &values).input(1, &values).against_reference(&binary);
    }
}

#[test]
fn integers_wrap_around_and_powers_take_any_exponent() {
    let of = |op, own| Binary::new(op, &typed(&[67], own), &typed(&[], own));
    let check = Check::exact().input(0, &[100.0]).input(1, &[3.0]);
    check.gives(&of(BinaryOp::Mul, I8), &[&[44.0]]);
    check.clone().input(1, &[101.0]).gives(&of(BinaryOp::Sub, U8), &[&[255.0]]);
    let power = |base, exponent| Evaluate::new(Pow, &[typed(&[67], base), typed(&[], exponent)]);
    check.gives(&power(F32, I64), &[&[1e6]]);
    check.input(1, &[0.75]).gives(&power(I32, F32), &[&[31.0]]);
}

#[test]
fn the_greatest_unsigned_values_are_not_negative() {
    let (srcs, top) = ([typed(&[67], U64), typed(&[], U64)], 2f64.powi(63));
    let check = Check::exact().input(0, &[top]).input(1, &[2.0]);
    check.gives(&Evaluate::new(Less, &srcs), &[&[0.0]]);
    check.gives(&Evaluate::new(ShiftRight, &srcs), &[&[top / 4.0]]);
    check.gives(&Binary::new(BinaryOp::Div, &srcs[0], &srcs[1]), &[&[top / 2.0]]);
    check.gives(&Binary::new(BinaryOp::Max, &srcs[0], &srcs[1]), &[&[top]]);
}

#[test]
fn between_leaves_out_the_bounds_and_nan() {
    let x = [f64::NAN, f64::NEG_INFINITY, -0.0, 0.0, 0.5, 5.5, 6.0, 7.0, f64::INFINITY];
    let check = Check::exact().input(0, &x).input(1, &[0.0]).input(2, &[6.0]);
    for own in [F32, Bf16, F16] {
        let between = Evaluate::new(Between, &[typed(&[67], own), plain(&[]), plain(&[])]);
        check.gives(&between, &[&[0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]]);
    }
}

#[test]
fn snake_matches_the_reference_at_angles_of_any_size() {
    let snake = Evaluate::new(Snake, &[plain(&[5, 67]), plain(&[5, 1]), plain(&[67])]);
    Check::within(1e-6).input(1, &[0.5, -3.0, 700.0, 2e4, 1e9]).against_reference(&snake);
}

#[test]
fn sines_of_large_angles_are_correctly_rounded() {
    // Whole positions as in a rotary embedding, the nearest to multiples of π/2, and every size.
    let quarters = (0..20_000).map(|at| (f64::from(at * 223) * std::f64::consts::FRAC_PI_2) as f32);
    let sizes = (0..0x7F80_0000).step_by(100_003).map(|bits| -f32::from_bits(bits));
    let angles =
        Vec::from_iter((0..20_000).map(|at| at as f32 * 53.0).chain(quarters).chain(sizes));
    for (formula, function) in [(Sin, f64::sin as fn(_) -> _), (Cos, f64::cos)] {
        for cpu in cpus() {
            let plan = Evaluate::new(formula, &[plain(&[angles.len()])]).plan_forward(cpu).unwrap();
            let mut got = vec![0f32; angles.len()];
            plan.execute(cpu, &[(&angles).into()], &mut got).unwrap();
            for (&x, got) in angles.iter().zip(got) {
                assert_eq!(got.to_bits(), (function(x.into()) as f32).to_bits(), "{formula:?} {x}");
            }
        }
    }
}

#[test]
fn views_of_every_type_need_no_copy() {
    let cpu = &cpus()[0];
    for &own in DataType::ALL {
        let scratch = |src: MemoryDesc| {
            // The check cannot fill memory whose elements overlap.
            let is_filled = src.is_writable();
            let evaluate = Evaluate::new(Less, &[typed(&[40, 50], own), src]);
            if is_filled {
                Check::exact().against_reference(&evaluate);
            }
            evaluate.plan_forward(cpu).unwrap().scratch_size()
        };
        for strides in [[0, 1], [1, 0], [0, 0], [60, 1], [100, 2], [-50, -1]] {
            let view = MemoryDesc::strided(&[40, 50], own, &strides).unwrap();
            assert_eq!(scratch(view), scratch(typed(&[40, 50], own)), "{own} {strides:?}");
        }
    }
}

#[test]
fn a_zero_divisor_is_an_error_in_any_task() {
    fn refuses<P: Primitive>(descriptor: P) {
        let (cpu, mut divisors) = (&cpus()[0], vec![1i32; 40_000]);
        divisors[33_333] = 0;
        for plan in implementations(&descriptor, cpu, &[]).into_iter().map(Plan::erase) {
            let (inputs, mut dst) = ([(&[7i32]).into(), (&divisors).into()], vec![0i32; 40_000]);
            let error = plan.run(cpu, &inputs, &mut [(&mut dst).into()], None).unwrap_err();
            assert!(error.to_string().ends_with("an integer is divided by 0"), "{error}");
        }
    }
    let srcs = [typed(&[], I32), typed(&[40_000], I32)];
    refuses(Binary::new(BinaryOp::Div, &srcs[0], &srcs[1]));
    refuses(Evaluate::new(Modulo, &srcs));
    refuses(Evaluate::new(Remainder, &srcs));
}

#[test]
fn errors_name_the_types() {
    let (whole, real) = (typed(&[2], I64), plain(&[2]));
    let error = Evaluate::new(Less, &[whole.clone(), real.clone()]).infer().unwrap_err();
    assert_eq!(error.to_string(), "formula: Less is not defined on [i64[2], f32[2]]");
    assert!(Binary::new(BinaryOp::Add, &whole, &real).infer().is_err());
    assert!(Binary::new(BinaryOp::Add, &whole, &whole).dst(&real).infer().is_err());
    assert!(Binary::new(BinaryOp::Add, &whole, &whole).then(Eltwise::Relu).infer().is_err());
}

#[test]
fn quantising_rounds_ties_to_even_and_saturates() {
    let x = [-1e10, -128.6, -2.5, -0.5, 0.5, 1.5, 2.5, 127.5, 1e10];
    let check = Check::exact().input(0, &x).input(1, &[1.0]).input(2, &[0.0]);
    for (own, wanted) in [
        (I8, [-128, -128, -2, 0, 0, 2, 2, 127, 127]),
        (U8, [0, 0, 0, 0, 0, 2, 2, 128, 255]),
        (I16, [-32768, -129, -2, 0, 0, 2, 2, 128, 32767]),
        (U16, [0, 0, 0, 0, 0, 2, 2, 128, 65535]),
    ] {
        let quantise = Evaluate::new(Quantise, &[plain(&[67]), plain(&[]), typed(&[], own)]);
        check.gives(&quantise, &[&wanted.map(f64::from)]);
        Check::exact().against_reference(&Evaluate::new(
            Dequantise,
            &[typed(&[67], own), plain(&[]), typed(&[], own)],
        ));
    }
}
