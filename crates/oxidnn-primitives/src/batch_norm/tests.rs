use crate::elementwise::tests::any_float;
use crate::testing::{self, Check, assert_close, cpus, implementations, plain};
use crate::{BatchNorm, BatchNormBackward, DataType, Eltwise, Plan, Primitive, Request};
use proptest::{collection::vec, option, prelude::*, sample::select};

const VARIANCES: &[f64] = &[0.5, 1.0, 0.125, 2.0, 0.3];

fn backward(norm: &BatchNorm) -> BatchNormBackward {
    norm.plan_forward(&cpus()[0]).unwrap().backward()
}

/// Compares the primitive and its gradients with their references.
fn check_both_ways(norm: &BatchNorm) {
    let check = Check::within(2e-5);
    let given = if norm.training { check.clone() } else { check.clone().input(4, VARIANCES) };
    given.against_reference(norm);
    check.input(5, VARIANCES).against_reference(&backward(norm));
}

#[test]
fn matches_the_reference() {
    let images = (1..4usize, testing::around_lanes(), select(&[1, 2, 7, 16, 17, 33, 49]))
        .prop_map(|(batch, channels, area)| (vec![batch + 2, channels, area], 1));
    let small = (vec(1..6usize, 1..5), 0..4usize).prop_map(|(dims, axis)| {
        let axis = axis % dims.len();
        (dims, axis)
    });
    let cases = prop_oneof![images, small].prop_flat_map(|(dims, axis)| {
        let other = || option::weighted(0.4, any_float(&dims));
        (any_float(&dims), other(), other(), Just(axis), any::<[bool; 2]>())
    });
    testing::for_all(60, cases, |(src, dst, residual, axis, [relu, training])| {
        let norm = dst.iter().fold(BatchNorm::new(&src).axis(axis).epsilon(0.01), BatchNorm::dst);
        check_both_ways(&BatchNorm {
            residual,
            activation: relu.then_some(Eltwise::Relu),
            training,
            ..norm
        });
    });
}

#[test]
fn matches_the_reference_across_groups_and_blocks() {
    let planes = [[2, 2, 4100], [3, 13, 2050], [90, 3, 50], [2, 131, 9]].map(|dims| plain(&dims));
    let interleaved = [[2, 19, 300], [35, 1030, 1]].map(|dims| plain(&dims).channels_last());
    for (index, src) in planes.iter().chain(&interleaved).enumerate() {
        let norm = BatchNorm::new(src).relu();
        let norm = if index % 2 == 0 { norm.residual(src) } else { norm };
        Check::within(1e-6).input(4, VARIANCES).against_reference(&norm);
        check_both_ways(&norm.training());
    }
}

#[test]
fn tensors_in_bf16_match_the_reference_without_being_copied() {
    for src in [plain(&[3, 5, 49]), plain(&[4, 37, 30]).channels_last()] {
        let src = src.with_type(DataType::Bf16);
        for norm in [BatchNorm::new(&src), BatchNorm::new(&src).residual(&src).relu().training()] {
            check_both_ways(&norm);
            for cpu in cpus().iter().filter(|cpu| cpu.isa().lanes() == 16) {
                assert!(norm.plan_forward(cpu).unwrap().scratch_size() < 2 * src.size_in_bytes());
            }
        }
    }
}

#[test]
fn gradients_can_be_skipped_or_replace_the_incoming_one() {
    use Request::{InPlace, Null, Write};
    let (src, check) = (plain(&[3, 5, 19]), Check::within(1e-5).input(5, VARIANCES));
    let fused = BatchNorm::new(&src).residual(&src).relu();
    for backward in [backward(&fused), backward(&fused.training())] {
        let want = check.results(&backward.plan(&cpus()[0]).unwrap(), &cpus()[0], &[]);
        for requests in [[Write, Null, Null, InPlace(0)], [Null, Null, Null, InPlace(1)]] {
            let plan = Plan::new(&backward, &cpus()[0], &requests).unwrap();
            let got = check.results(&plan, &cpus()[0], &requests);
            for index in (0..4).filter(|&index| requests[index] != Null) {
                assert_close(&got[index], &want[index], 0.0, (requests, index));
            }
        }
    }
}

#[test]
fn statistics_stay_right_when_the_mean_is_large() {
    let values = [[1e7; 4], [10000.0, 10001.0, 10002.0, 10003.0]].concat();
    let dst = [[0.0; 4], [-1.341_635, -0.447_212, 0.447_212, 1.341_635]].concat();
    let check = Check::within(1e-6).input(0, &values).input(1, &[1.0]).input(2, &[0.0]);
    for src in [plain(&[2, 2, 2, 2]), plain(&[1100, 2, 2, 2])] {
        for src in [src.channels_last(), src] {
            check.gives(&BatchNorm::new(&src).training(), &[&dst, &[1e7, 10001.5], &[0.0, 1.25]]);
        }
    }
}

#[test]
fn a_fused_relu_keeps_nan() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let check = Check::exact().input(0, &[nan, -1.0, 2.0, infinity, -infinity]);
    let check = check.input(1, &[1.0]).input(2, &[0.0]).input(3, &[0.0]).input(4, &[1.0]);
    for src in [plain(&[1, 67]), plain(&[1, 1, 67])] {
        let norm = BatchNorm::new(&src).epsilon(0.0).relu();
        check.gives(&norm, &[&[nan, 0.0, 2.0, infinity, 0.0]]);
    }
}

#[test]
fn gradients_add_to_what_was_there() {
    let backward = backward(&BatchNorm::new(&plain(&[4, 1])).training());
    for cpu in cpus() {
        for plan in implementations(&backward, cpu, &[Request::Add; 3]) {
            let (mut src, mut scale, mut shift) = ([0f32; 4], [0f32], [0f32]);
            for _ in 0..2 {
                let gradients = &mut [(&mut src).into(), (&mut scale).into(), (&mut shift).into()];
                let vectors = [&[1.0][..], &[0.0], &[2.5], &[1.25]];
                let (diff_dst, values) = ([1f32, 0.0, 0.0, 0.0], [1f32, 2.0, 3.0, 4.0]);
                plan.execute(cpu, &diff_dst, &values, vectors, None, gradients).unwrap();
            }
            let got: Vec<f64> = src.into_iter().chain(scale).chain(shift).map(f64::from).collect();
            let want = [0.536_661, -0.715_537, -0.178_887, 0.357_763, -2.683_271, 2.0];
            assert_close(&got, &want, 1e-6, plan);
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    let src = plain(&[2, 2, 3]);
    let relu = BatchNorm::new(&src).relu();
    let fused = relu.clone().residual(&src);
    for norm in [relu.clone(), relu.training(), fused.clone(), fused.training()] {
        let check = Check::within(1e-3);
        let check = if norm.training { check } else { check.input(4, VARIANCES) };
        check.against_finite_differences(&norm, &backward(&norm));
    }
}

#[test]
fn an_empty_batch_has_zero_statistics_and_gradients() {
    let norm = BatchNorm::new(&plain(&[0, 3, 4])).training();
    Check::exact().gives(&norm, &[&[], &[0.0], &[0.0]]);
    Check::exact().gives(&backward(&norm), &[&[], &[0.0], &[0.0]]);
}

#[test]
fn errors_name_the_values() {
    let error = |norm: BatchNorm| norm.infer().unwrap_err().to_string();
    let norm = BatchNorm::new(&plain(&[2, 3]));
    assert_eq!(error(norm.clone().axis(2)), "batch norm: src f32[2, 3] has no axis 2");
    assert_eq!(
        error(norm.clone().epsilon(-1.0)),
        "batch norm: epsilon should be 0 or more, got -1"
    );
    assert_eq!(
        error(norm.clone().residual(&plain(&[3]))),
        "batch norm: residual is f32[3], but should have the dimensions [2, 3]"
    );
    assert_eq!(
        backward(&norm).diff_residual(&plain(&[2, 3])).infer().unwrap_err().to_string(),
        "batch norm backward: diff_residual is f32[2, 3], but the forward step had no residual"
    );
}

#[test]
fn relu6_passes_gradients_only_between_its_kinks() {
    let src = plain(&[5, 1]);
    let norm = BatchNorm::new(&src).epsilon(0.0).relu6();
    let (values, zero, one) = ([-1.0, 0.0, 3.0, 6.0, 7.0], [0.0], [1.0]);
    let forward = Check::exact()
        .input(0, &values)
        .input(1, &one)
        .input(2, &zero)
        .input(3, &zero)
        .input(4, &one);
    forward.gives(&norm, &[&[0.0, 0.0, 3.0, 6.0, 6.0]]);

    let backward = norm.plan_forward(&testing::cpus()[0]).unwrap().backward();
    let given = Check::exact()
        .input(0, &[10.0])
        .input(1, &values)
        .input(2, &one)
        .input(3, &zero)
        .input(4, &zero)
        .input(5, &one);
    given.gives(&backward, &[&[0.0, 0.0, 10.0, 0.0, 0.0], &[30.0], &[10.0]]);
}

#[test]
fn relu6_matches_the_reference_in_training_and_after_a_residual() {
    let src = plain(&[4, 9, 11]).channels_last();
    let norm = BatchNorm::new(&src).relu6().training();
    // These scales and shifts put results on both sides of both kinks.
    let (scales, shifts) = ([4.0], [3.0]);
    for norm in [norm.clone(), norm.residual(&src)] {
        let check = Check::within(2e-5);
        check.clone().input(1, &scales).input(2, &shifts).against_reference(&norm);
        let given = check.input(2, &scales).input(3, &shifts).input(5, VARIANCES);
        given.input(6, &[0.0, 2.0, 6.0, 5.0, 1.0]).against_reference(&backward(&norm));
    }
}
