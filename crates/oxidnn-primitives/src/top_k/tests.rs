use crate::testing::{self, Check, any_layout, around_lanes, cpus, implementations, plain};
use crate::{DataType, Primitive, TopK};
use proptest::{prelude::*, sample::select};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn matches_the_reference() {
    let src = (1..4usize, around_lanes(), 1..5usize, select(DataType::ALL))
        .prop_flat_map(|(a, b, c, own)| any_layout(&[a, b, c], own));
    let cases = (src, 0..3usize, select(&[1, 1, 2, 5, 99]), any::<bool>());
    testing::for_all(150, cases, |(src, axis, count, least)| {
        let top = TopK::new(&src, axis, count.min(src.dims()[axis])).least(least);
        Check::exact().against_reference(&top);
    });
}

#[test]
fn long_lines_cross_tiles_and_tasks() {
    let rising = Vec::from_iter((0..3001).map(f64::from));
    for (dims, count) in [([1, 20_000], 1), ([2, 17_000], 50), ([20, 3001], 700), ([3000, 21], 3)] {
        let top = TopK::new(&plain(&dims), 1, count);
        Check::within(0.0).against_reference(&top);
        Check::exact().input(0, &rising).against_reference(&top);
    }
}

#[test]
fn nan_is_the_greatest_and_the_first_of_equals_comes_first() {
    let check = Check::exact().input(0, &[0.0, NAN, -INF, -0.0, INF, -NAN]);
    for own in [DataType::F32, DataType::F16, DataType::F64] {
        let top = TopK::new(&plain(&[6]).with_type(own), 0, 5);
        check.gives(&top, &[&[NAN, NAN, INF, 0.0, 0.0], &[1.0, 5.0, 4.0, 0.0, 3.0]]);
        let least = top.least(true);
        check.gives(&least, &[&[-INF, 0.0, 0.0, INF, NAN], &[2.0, 0.0, 3.0, 4.0, 1.0]]);
        check.gives(
            &least.nan_first(true),
            &[&[NAN, NAN, -INF, 0.0, 0.0], &[1.0, 5.0, 2.0, 0.0, 3.0]],
        );
    }
}

#[test]
fn extreme_integers_are_told_apart() {
    let (cpu, src) = (&cpus()[0], [i64::MIN, i64::MAX - 1, i64::MAX, i64::MIN]);
    let top = TopK::new(&plain(&[4]).with_type(DataType::I64), 0, 4);
    for (top, wanted) in [(top.clone(), [2, 1, 0, 3]), (top.least(true), [0, 3, 1, 2])] {
        for plan in implementations(&top, cpu, &[]) {
            let (mut values, mut indices) = ([0i64; 4], [0i64; 4]);
            plan.execute(cpu, &src, &mut values, &mut indices).unwrap();
            assert_eq!((values, indices), (wanted.map(|at| src[at as usize]), wanted));
        }
    }
}

#[test]
fn errors_name_the_values() {
    let error = TopK::new(&plain(&[2, 3]), 1, 4).infer().unwrap_err();
    assert_eq!(error.to_string(), "top k: axis 1 of f32[2, 3] has no 4 values");
}
