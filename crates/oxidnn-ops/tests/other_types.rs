//! Arithmetic beyond `f32`, and the operators that pick, rank and repeat values of any type.

use oxidnn_ops::ops::*;
use oxidnn_ops::{DataType, Device, Element, Operator, Tensor, compute};
use std::fmt::Debug;

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

/// 0, 1, 2 and so on, as `i64`.
fn counting(dims: &[usize]) -> Tensor {
    Tensor::from_slice(dims, &Vec::from_iter(0..dims.iter().product::<usize>() as i64)).unwrap()
}

#[track_caller]
fn check<T: Element, R: Element + Debug + PartialEq>(
    op: impl Operator,
    inputs: &[&[T]],
    wanted: &[R],
) {
    let inputs = Vec::from_iter(inputs.iter().map(|values| vector(values)));
    let result = compute(&op, &Vec::from_iter(&inputs), &mut []).unwrap().remove(0);
    assert_eq!(result.to_vec::<R>().unwrap(), wanted);
}

#[test]
fn integers_broadcast_as_floats_do() {
    let pairs: [[&[usize]; 2]; 5] = [
        [&[3, 1, 200], &[5, 1]],
        [&[2, 3, 1, 1], &[2, 1, 7, 9]],
        [&[], &[700]],
        [&[1, 1], &[]],
        [&[0, 2], &[1, 2]],
    ];
    for dims in pairs {
        let [left, right] = dims.map(counting);
        let in_type = |own| left.cast(own)?.sub(&right.cast(own)?)?.cast(DataType::I64)?.to_vec();
        let wanted: Vec<i64> = in_type(DataType::F32).unwrap();
        for own in [DataType::I64, DataType::I32, DataType::F64] {
            assert_eq!(in_type(own).unwrap(), wanted, "{dims:?} in {own}");
        }
    }
}

#[test]
fn integers_are_exact_and_wrap_around() {
    check(
        Binary::new(BinaryOp::Add),
        &[&[i64::MAX - 2, i64::MAX], &[1]],
        &[i64::MAX - 1, i64::MIN],
    );
    check(Binary::new(BinaryOp::Mul), &[&[200u8], &[2]], &[144u8]);
    check(Binary::new(BinaryOp::Div), &[&[-7, i32::MIN], &[2, -1]], &[-3, i32::MIN]);
    check(Formula::Less, &[&[i64::MAX - 1, i64::MAX], &[i64::MAX]], &[true, false]);
    check(Formula::Pow, &[&[3i64, -1, 2, 0], &[39, -3, -1, 0]], &[3i64.pow(39), -1, 0, 1]);
    check(Formula::Xor, &[&[true, false], &[true]], &[false, true]);
    for op in [&Binary::new(BinaryOp::Div) as &dyn Operator, &Formula::Modulo] {
        let error = compute(op, &[&vector(&[1]), &vector(&[0])], &mut []).unwrap_err();
        assert!(error.to_string().contains("divided by 0"), "{error}");
    }
}

#[test]
fn remainders_take_either_sign() {
    let (values, divisors) = ([7i8, -7, 7, -7, 6], [3i8, 3, -3, -3, -3]);
    for (formula, wanted) in
        [(Formula::Modulo, [1i8, 2, -2, -1, 0]), (Formula::Remainder, [1, -1, 1, -1, 0])]
    {
        check(formula, &[&values, &divisors], &wanted);
        check(formula, &[&values.map(f32::from), &divisors.map(f32::from)], &wanted.map(f32::from));
    }
}

#[test]
fn reductions_take_every_type() {
    let along = |op| Reduce::new(op, [0]);
    check(along(ReduceOp::Sum), &[&[1i64 << 60, 1]], &[(1i64 << 60) + 1]);
    check(along(ReduceOp::Mean), &[&[-3, -4]], &[-3]);
    check(along(ReduceOp::L2), &[&[3f64, -4.0]], &[5f64]);
    check(along(ReduceOp::Min), &[&[true, false]], &[false]);
    check::<i8, i8>(along(ReduceOp::Max), &[&[]], &[i8::MIN]);
    let outer = counting(&[2, 2, 300]).apply(Reduce::new(ReduceOp::Max, [2, 0]), &[]).unwrap();
    assert_eq!((outer.dims(), outer.to_vec().unwrap()), (&[1, 2, 1][..], vec![899i64, 1199]));
}

#[test]
fn top_k_counts_nan_as_greatest_and_puts_the_first_of_equals_first() {
    let x = vector(&[2.0, 1.0, f32::NAN, 2.0, 1.0]);
    let indices = |op: TopK| compute(&op, &[&x], &mut []).map(|mut outputs| outputs.remove(1));
    assert_eq!(indices(TopK::new(0, 3)).unwrap().to_vec::<i64>().unwrap(), [2, 0, 3]);
    let least = TopK::new(0, 5).least(true);
    assert_eq!(indices(least.clone()).unwrap().to_vec::<i64>().unwrap(), [1, 4, 0, 3, 2]);
    assert_eq!(indices(least.nan_first(true)).unwrap().to_vec::<i64>().unwrap(), [2, 1, 4, 0, 3]);
    assert_eq!(indices(TopK::new(0, 0)).unwrap().dims(), [0]);
    assert!(indices(TopK::new(0, 6)).unwrap_err().to_string().contains("has no 6 values"));
}

#[test]
fn gather_checks_its_indices() {
    let pick = |indices: &[i32]| counting(&[2, 3]).apply(Gather::new(1), &[&vector(indices)]);
    assert_eq!(pick(&[-1, 0]).unwrap().to_vec::<i64>().unwrap(), [2, 0, 5, 3]);
    assert_eq!(pick(&[1; 300]).unwrap().to_vec::<i64>().unwrap(), [[1; 300], [4; 300]].concat());
    assert!(pick(&[3]).unwrap_err().to_string().contains("index 3 is outside an axis of 3"));
}

#[test]
fn borders_repeat_for_as_long_as_they_are_asked() {
    let nine = Tensor::full(&[], 9f32).unwrap();
    for size in 1..5i64 {
        let period = (2 * size - 2).max(1);
        let reflected = |at: i64| at.rem_euclid(period).min(period - at.rem_euclid(period));
        let rules: [(_, &dyn Fn(i64) -> i64); 4] = [
            (Border::Constant(&nine), &|at| if (0..size).contains(&at) { at } else { 9 }),
            (Border::Edge, &|at| at.clamp(0, size - 1)),
            (Border::Wrap, &|at| at.rem_euclid(size)),
            (Border::Reflect, &reflected),
        ];
        for (border, rule) in rules {
            for amounts @ [before, after] in [[0, 0], [0, 1], [2, 0], [3, 3], [7, 10]] {
                let padded = counting(&[1, size as usize]).pad(-1, amounts, border).unwrap();
                let wanted = Vec::from_iter((-(before as i64)..size + after as i64).map(rule));
                assert_eq!(padded.to_vec::<i64>().unwrap(), wanted, "{border:?} {amounts:?}");
            }
        }
    }
    assert!(counting(&[0]).pad(0, [1, 0], Border::Wrap).is_err());
    assert!(counting(&[2]).pad(0, [usize::MAX; 2], Border::Reflect).is_err());
}

#[test]
fn a_device_refuses_results_above_its_limit() {
    let x = counting(&[4]).to(&Device::cpu().unwrap().with_size_limit(64)).unwrap();
    assert_eq!(x.tile(0, 2).unwrap().to_vec::<i64>().unwrap(), [0, 1, 2, 3, 0, 1, 2, 3]);
    assert!(x.tile(0, 3).unwrap_err().to_string().contains("limit of 64 bytes"));
}
