use crate::elementwise::tests::{any_float, shapes};
use crate::testing::{self, Check, cpus, plain};
use crate::{Dropout, Primitive};
use proptest::{collection::vec, prelude::*};

const COUNT: usize = 1 << 16;

fn mask(seed: i64, probability: f32) -> Vec<u8> {
    let plan = Dropout::new(&plain(&[COUNT]), probability).plan_forward(&cpus()[0]).unwrap();
    let (mut dst, mut mask) = (vec![0f32; COUNT], vec![0u8; COUNT]);
    plan.execute(&cpus()[0], &vec![1f32; COUNT], seed, &mut dst, &mut mask).unwrap();
    mask
}

/// Asserts that events occur at their rate, to within five standard deviations.
#[track_caller]
fn assert_rate(events: impl Iterator<Item = bool>, rate: f64) {
    let (hits, count) =
        events.fold((0.0, 0.0), |(hits, count), hit| (hits + f64::from(hit), count + 1.0));
    let deviation = f64::sqrt(count * rate * (1.0 - rate));
    assert!(
        (hits - count * rate).abs() <= 5.0 * deviation,
        "{hits} of {count} at a rate of {rate}"
    );
}

#[test]
fn matches_the_reference_in_every_layout() {
    let cases = shapes()
        .prop_flat_map(|dims| (any_float(&dims), vec(0..dims.len().max(1), 0..=dims.len().min(2))));
    testing::for_all(50, cases, |(src, shared)| {
        let dropout = Dropout::new(&src, 0.5).shared_along(&shared);
        Check::exact().against_reference(&dropout);
        let backward = dropout.plan_forward(&cpus()[0]).unwrap().backward();
        Check::exact().input(1, &[1.0, 0.0, 0.0, 1.0, 1.0]).against_reference(&backward);
    });
}

#[test]
fn decisions_are_independent_and_have_their_probability() {
    for probability in [0.0, 0.01, 0.3, 0.9, 1.0] {
        assert_rate(mask(7, probability).iter().map(|&kept| kept == 0), probability.into());
    }
    let first = mask(0, 0.5);
    for lag in [1, 2, 3, 64, 1000, 4096] {
        assert_rate(first.iter().zip(&first[lag..]).map(|(a, b)| a == b), 0.5);
    }
    for seed in [1, 2, -1, 1 << 32, i64::MIN] {
        assert_rate(first.iter().zip(&mask(seed, 0.5)).map(|(a, b)| a == b), 0.5);
    }
}

#[test]
fn certain_dropout_gives_zeros_and_none_gives_the_source() {
    let values = [f64::NAN, f64::INFINITY, -2.0];
    let check = Check::exact().input(0, &values);
    check.gives(&Dropout::new(&plain(&[67]), 1.0), &[&[0.0], &[0.0]]);
    check.gives(&Dropout::new(&plain(&[67]), 0.0), &[&values, &[1.0]]);
}

#[test]
fn a_shared_mask_drops_whole_planes() {
    let dropout =
        Dropout::new(&plain(&[4, 8, 5]).channels_last(), 0.5).shared_along(&[2]).unscaled();
    let plan = dropout.plan_forward(&cpus()[0]).unwrap();
    let outputs = Check::exact().input(0, &[1.0]).results(&plan, &cpus()[0], &[]);
    assert!(outputs[1].contains(&0.0) && outputs[1].contains(&1.0));
    assert_eq!(outputs[0], outputs[1].iter().flat_map(|&kept| [kept; 5]).collect::<Vec<_>>());
}

#[test]
fn the_gradient_matches_finite_differences() {
    let dropout = Dropout::new(&plain(&[3, 4, 2]), 0.3).shared_along(&[0]);
    let backward = dropout.plan_forward(&cpus()[0]).unwrap().backward();
    Check::within(1e-3).against_finite_differences(&dropout, &backward);
}

#[test]
fn errors_name_the_values() {
    let error = |dropout: Dropout| dropout.infer().unwrap_err().to_string();
    assert_eq!(
        error(Dropout::new(&plain(&[2]), 1.5)),
        "dropout: the probability should be from 0 to 1, got 1.5"
    );
    assert_eq!(
        error(Dropout::new(&plain(&[2]), 0.5).shared_along(&[1])),
        "dropout: src f32[2] has no axis 1"
    );
}
