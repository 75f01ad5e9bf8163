use crate::lines::testing::{LARGE, tensors};
use crate::testing::{self, Check, cpus, plain};
use crate::{LayerNorm, Plan, Primitive, Request};
use proptest::prelude::*;

fn check_both_ways(norm: &LayerNorm) {
    Check::within(2e-6).against_reference(norm);
    let backward = norm.plan_forward(&cpus()[0]).unwrap().backward();
    Check::within(2e-5).against_reference(&backward);
    let variance = backward.plan(&cpus()[0]).unwrap().input_descs().len() + 1;
    Check::within(2e-5)
        .input(variance, &[0.5, 2.0, 1.0, 3.0, 0.7])
        .against_reference(&backward.given_statistics());
}

#[test]
fn matches_the_reference() {
    let cases = (tensors(1), 0..12usize, 0..12usize, any::<[bool; 5]>());
    testing::for_all(100, cases, |(src, one, other, options)| {
        let (one, other) = (one % src.rank(), other % src.rank());
        let norm = LayerNorm::new(&src, one.min(other)..one.max(other) + 1).epsilon(0.01);
        let norm = if options[4] { norm.residual(&src.row_major()) } else { norm };
        let builders =
            [LayerNorm::scale, LayerNorm::shift, LayerNorm::keep_statistics, LayerNorm::rms];
        let chosen = builders.into_iter().zip(options).filter(|option| option.1);
        check_both_ways(&chosen.fold(norm, |norm, (builder, _)| builder(norm)));
    });
    for dims in &LARGE {
        check_both_ways(&LayerNorm::new(&plain(dims), 1..2).scale().shift().keep_statistics());
    }
}

#[test]
fn the_gradients_match_finite_differences() {
    let norm = LayerNorm::new(&plain(&[2, 3, 2, 2]), 1..3).scale().shift();
    for norm in [norm.clone(), norm.rms()] {
        let backward = norm.plan_forward(&cpus()[0]).unwrap().backward();
        Check::within(1e-3).against_finite_differences(&norm, &backward);
    }
}

#[test]
fn an_rms_norm_does_not_centre() {
    let norm = LayerNorm::new(&plain(&[1, 2]), 1..2).epsilon(0.0).rms().keep_statistics();
    Check::within(1e-6).input(0, &[1.0, 7.0]).gives(&norm, &[&[0.2, 1.4], &[0.0], &[25.0]]);
}

#[test]
fn the_gradient_of_the_shift_can_be_had_alone() {
    let (cpu, requests) = (&cpus()[0], [Request::Null, Request::Null]);
    let norm = LayerNorm::new(&plain(&[5, 40]), 1..2).scale().shift();
    let plan = Plan::new(&norm.plan_forward(cpu).unwrap().backward(), cpu, &requests).unwrap();
    assert_eq!(Check::exact().input(0, &[2.0]).results(&plan, cpu, &requests)[2], [10.0; 40]);
}

#[test]
fn unused_lanes_do_not_spoil_the_gradients_without_an_epsilon() {
    let norm = LayerNorm::new(&plain(&[3, 2]), 1..2).epsilon(0.0).scale();
    let backward = norm.plan_forward(&cpus()[0]).unwrap().backward();
    let check = Check::exact().input(0, &[1.0]).input(1, &[1.0, 3.0]).input(2, &[1.0]);
    check.gives(&backward, &[&[0.0], &[-3.0, 3.0]]);
}

#[test]
fn an_empty_batch_gives_parameter_gradients_of_zero() {
    let norm = LayerNorm::new(&plain(&[0, 3]), 1..2).scale().shift();
    Check::exact()
        .gives(&norm.plan_forward(&cpus()[0]).unwrap().backward(), &[&[], &[0.0], &[0.0]]);
}

#[test]
fn a_large_mean_does_not_cancel() {
    for dims in [[1, 4], [1, 1004], [70, 12]] {
        let norm = LayerNorm::new(&plain(&dims), 1..2).keep_statistics();
        Check::within(1e-6)
            .input(0, &[10000.0, 10001.0, 10002.0, 10003.0])
            .gives(&norm, &[&[-1.341635, -0.447212, 0.447212, 1.341635], &[10001.5], &[1.25]]);
        Check::exact().input(0, &[10_000_001.0]).gives(&norm, &[&[0.0], &[10_000_001.0], &[0.0]]);
    }
}

#[test]
fn lines_near_zero_and_far_from_it_may_be_neighbours() {
    let norm = LayerNorm::new(&plain(&[3, 2]), 1..2).epsilon(0.0).keep_statistics();
    let huge = 2f64.powi(64);
    let src = [-1.0, 1.0, 1e6, 1e6 + 2.0, huge - 2f64.powi(50), huge + 2f64.powi(50)];
    Check::exact()
        .input(0, &src)
        .gives(&norm, &[&[-1.0, 1.0], &[0.0, 1e6 + 1.0, huge], &[1.0, 1.0, 2f64.powi(100)]]);
}

#[test]
fn parameters_follow_the_normalised_axes() {
    let norm = LayerNorm::new(&plain(&[2, 2]), 0..1).epsilon(0.0);
    let check = Check::exact().input(0, &[1.0, 8.0, 3.0, 4.0]).input(1, &[2.0, 3.0]);
    check.gives(&norm.clone().shift(), &[&[1.0, 3.0, 4.0, 2.0]]);
    check.input(2, &[10.0, 20.0]).gives(&norm.scale().shift(), &[&[8.0, 12.0, 23.0, 17.0]]);
}

#[test]
fn the_statistics_of_nothing_are_nan() {
    let norm = LayerNorm::new(&plain(&[2, 0]), 1..2).scale().keep_statistics();
    Check::exact().gives(&norm, &[&[], &[f64::NAN], &[f64::NAN]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let (cpu, src) = (&cpus()[0], plain(&[1, 2]));
    let norm = || LayerNorm::new(&src, 1..2);
    let execute = |norm: LayerNorm| {
        let shift = Some((&[0f32; 2]).into());
        norm.plan_forward(cpu)?.execute(cpu, &[0f32; 2], None, shift, &mut [0f32; 2], None)
    };
    let refusals = [
        (execute(LayerNorm::new(&src, 1..3)), "1..3 is not a run of the axes of src f32[1, 2]"),
        (execute(LayerNorm::new(&src, 1..1)), "1..1 is not a run of the axes of src f32[1, 2]"),
        (execute(norm().epsilon(-1.0)), "epsilon should be finite and not negative, but is -1"),
        (execute(norm().scale()), "scale was planned but not given"),
        (execute(norm()), "shift was given but not planned"),
        (
            norm().dst(&plain(&[2])).infer().map(drop),
            "dst is f32[2], but should have the dimensions [1, 2]",
        ),
    ];
    for (result, reason) in refusals {
        assert_eq!(result.unwrap_err().to_string(), format!("layer norm: {reason}"));
    }
}
