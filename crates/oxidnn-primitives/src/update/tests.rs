use super::{Update, UpdateRule};
use crate::testing::{Check, any_layout, around_lanes, cpus, for_all, plain};
use crate::{DataType, Request};
use proptest::prelude::*;
use proptest::sample::select;

const RULES: [UpdateRule; 3] = [UpdateRule::Sgd, UpdateRule::Momentum, UpdateRule::AdamW];

fn check(rule: UpdateRule) -> Check {
    let settings = &[0.1, 0.01, 0.9, 0.999, 1e-3, 3.0][..rule.settings().len()];
    let check = Check::within(1e-6).input(rule.moments().len() + 2, settings);
    if rule == UpdateRule::AdamW { check.input(2, &[0.5, 0.01, 0.25]) } else { check }
}

#[test]
fn matches_the_reference() {
    let weights =
        (select(&[0, 1, 2, 3, 700]), around_lanes(), select(&[DataType::F32, DataType::Bf16]))
            .prop_flat_map(|(rows, columns, data_type)| any_layout(&[rows, columns], data_type));
    for_all(24, (weights, select(&RULES)), |(weights, rule)| {
        check(rule).against_reference(&Update::new(&weights, rule));
    });
}

#[test]
fn all_outputs_in_place_give_the_same_bits_without_scratch() {
    for (cpu, rule) in cpus().iter().flat_map(|cpu| RULES.map(|rule| (cpu, rule))) {
        let update = Update::new(&plain(&[20_003]), rule);
        let (in_place, written) =
            (update.plan_in_place(cpu).unwrap(), crate::Plan::new(&update, cpu, &[]).unwrap());
        let requests = Vec::from_iter((0..update.output_count()).map(Request::InPlace));
        assert_eq!(in_place.scratch_size(), 0);
        assert!(
            check(rule).results(&in_place, cpu, &requests)
                == check(rule).results(&written, cpu, &[])
        );
    }
}

#[test]
fn the_first_step_of_adam_has_the_size_of_the_rate() {
    let check = Check::within(1e-6)
        .input(0, &[1.0])
        .input(1, &[0.0])
        .input(2, &[0.0])
        .input(3, &[-8.0, 0.5, 0.0]);
    check.input(4, &[0.1, 0.5, 0.9, 0.999, 1e-8, 1.0]).gives(
        &Update::new(&plain(&[3]), UpdateRule::AdamW),
        &[&[1.05, 0.85, 0.95], &[-0.8, 0.05, 0.0], &[0.064, 0.00025, 0.0]],
    );
}
