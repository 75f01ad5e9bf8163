use super::screen::{Method, method_for};
use super::tiles::Square;
use crate::conv::tests::{NON_FINITE, finished, planted};
use crate::testing::{self, Check, any_layout, around_lanes, implementations, plain};
use crate::{Conv, ConvAlgorithm, DataType, Eltwise, Plan, PostOp, Primitive};
use oxidnn_simd::dispatch;
use proptest::{prelude::*, sample::select};

/// Of one element, where inputs are within 1 and sums have up to a few thousand terms.
const TOLERANCE: f64 = 2e-4;

fn layer([batch, from, to]: [usize; 3], size: [usize; 2]) -> Conv {
    Conv::new(&plain(&[batch, from, size[0], size[1]]).any(), &plain(&[to, from, 3, 3]).any())
        .padding([1, 1])
}

fn first_choice(descriptor: &impl Primitive) -> &'static str {
    Plan::new(descriptor, &testing::cpus()[0], &[]).unwrap().implementation()
}

/// Ragged channels, groups, leftover tiles, unequal padding, layers and deconvolutions.
fn convolutions() -> impl Strategy<Value = Conv> {
    // The channels of a group, and the filter's layers with their stride, dilation and padding.
    let planar = ([select(&[1, 3, 8, 17, 32]).boxed(), around_lanes().boxed()], Just([1, 1, 1, 0]));
    let solid = ([select(&[16, 32]), select(&[3, 16])], [2..4usize, 1..3, 1..3, 0..3]);
    let axis = || (1..11usize, 0..4usize, 0..3usize);
    let filters = prop_oneof![2 => planar, 1 => solid];
    ((1..3usize, select(&[1, 1, 2])), filters, [axis(), axis()], 1..4usize, any::<bool>())
        .prop_flat_map(|((batch, groups), filters, [rows, columns], layers, transposed)| {
            let ([from, to], [depth, stride, dilation, padding]) = filters;
            let filter = if transposed { [from, to] } else { [to, from] };
            let weights = plain(&[groups, filter[0], filter[1], depth, 3, 3]).any();
            any_layout(&[batch, groups * from, layers, rows.0, columns.0], DataType::F32).prop_map(
                move |src| {
                    let conv = Conv::new(&src, &weights)
                        .stride([stride, 1, 1])
                        .dilation([dilation, 1, 1])
                        .unequal_padding([padding, rows.1, columns.1], [padding, rows.2, columns.2])
                        .algorithm(ConvAlgorithm::Winograd);
                    if transposed { conv.transposed([]) } else { conv }
                },
            )
        })
        .prop_filter("the window fits", |conv| conv.infer().is_ok())
}

fn check_gradients(conv: &Conv) {
    let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
    Check::within(TOLERANCE).against_reference(&forward.backward_data(forward.dst_desc()));
    Check::within(TOLERANCE).against_reference(&forward.backward_weights(forward.dst_desc()));
}

#[test]
fn every_finish_matches_the_reference() {
    testing::for_all(40, convolutions().prop_flat_map(finished), |conv| {
        Check::within(TOLERANCE).against_reference(&conv);
    });
}

#[test]
fn gradients_match_the_reference() {
    testing::for_all(25, convolutions(), |conv| check_gradients(&conv));
}

#[test]
fn several_chunks_blocks_and_stretches_match_the_reference() {
    for conv in
        [layer([1, 270, 20], [7, 6]), layer([1, 5, 18], [45, 50]), layer([5, 2, 3], [61, 62])]
    {
        let conv = conv.algorithm(ConvAlgorithm::Winograd);
        check_gradients(&conv);
        let residual = PostOp::sum(&conv.infer().unwrap()[0]);
        Check::within(TOLERANCE).against_reference(&conv.bias().then(residual).then(Eltwise::Relu));
    }
}

#[test]
fn a_part_of_the_weight_gradient_may_have_several_stretches() {
    // The 64 parts have more than 128 tiles each, of either size.
    let conv = layer([33, 2, 3], [61, 62]).algorithm(ConvAlgorithm::Winograd);
    let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
    Check::within(TOLERANCE).against_reference(&forward.backward_weights(forward.dst_desc()));
}

#[test]
fn a_chunk_may_end_within_a_layer_of_the_filter() {
    let conv = Conv::new(&plain(&[1, 112, 3, 5, 6]).any(), &plain(&[48, 112, 3, 3, 3]).any());
    let conv = conv.padding([1; 3]).algorithm(ConvAlgorithm::Winograd);
    assert!(first_choice(&conv).starts_with("winograd"));
    check_gradients(&conv);
    Check::within(TOLERANCE).against_reference(&conv.bias());
}

#[test]
fn one_or_two_groups_of_few_tiles_match_the_reference() {
    for (batch, size) in [(1, [3, 4]), (1, [7, 7]), (2, [8, 7]), (7, [4, 4])] {
        let conv = layer([batch, 70, 40], size).algorithm(ConvAlgorithm::Winograd);
        Check::within(TOLERANCE).against_reference(&conv.bias().then(Eltwise::Relu));
    }
}

#[test]
fn a_weight_gradient_may_have_many_channels_and_few_tiles() {
    check_gradients(&layer([1, 800, 4], [3, 3]).algorithm(ConvAlgorithm::Winograd));
}

#[test]
fn planning_the_largest_problems_does_not_overflow() {
    let forward =
        layer([1, 1 << 36, 1], [1, 1]).padding([1 << 20; 2]).algorithm(ConvAlgorithm::Winograd);
    let forward = forward.plan_forward(&testing::cpus()[0]).unwrap();
    assert!(forward.implementation().starts_with("winograd"));
    assert!(first_choice(&forward.backward_weights(forward.dst_desc())).starts_with("winograd"));
}

#[test]
fn the_relative_error_is_below_1e_5() {
    fn check(descriptor: &impl Primitive) {
        let cpu = &testing::cpus()[0];
        let plans = implementations(descriptor, cpu, &[]);
        assert_eq!(plans[0].implementation(), "winograd4x4");
        // The direct algorithm is more exact, and much quicker than the reference.
        let [got, want] = [0, plans.len() - 2]
            .map(|index| Check::within(0.0).results(&plans[index], cpu, &[]).remove(0));
        let error: f64 = got.iter().zip(&want).map(|(got, want)| (got - want).powi(2)).sum();
        let error = (error / want.iter().map(|want| want * want).sum::<f64>()).sqrt();
        assert!(error < 1e-5, "{error} in {:?}", plans[0]);
    }
    let winograd = |conv: Conv| conv.algorithm(ConvAlgorithm::Winograd);
    check(&winograd(layer([1, 2048, 16], [12, 12])));
    let forward = winograd(layer([8, 16, 16], [56, 56])).plan_forward(&testing::cpus()[0]).unwrap();
    check(&forward.backward_weights(forward.dst_desc()));
}

/// The results for 16 channels of ones under filters of ones.
fn sums_of_ones(side: usize) -> Vec<f64> {
    let taps = |at: usize| if at.is_multiple_of(side - 1) { 2.0 } else { 3.0 };
    (0..side * side).map(|index| 16.0 * taps(index / side) * taps(index % side)).collect()
}

#[test]
fn leftover_tiles_are_right() {
    for side in [5, 13, 15] {
        let conv = layer([1, 16, 16], [side; 2]).algorithm(ConvAlgorithm::Winograd);
        Check::within(1e-6).input(0, &[1.0]).input(1, &[1.0]).gives(&conv, &[&sums_of_ones(side)]);
    }
}

#[test]
fn infinity_stays_infinite_and_in_its_windows() {
    let mut src = vec![1.0; 16 * 169];
    src[6 * 13 + 6] = f64::INFINITY;
    let mut want = sums_of_ones(13);
    for (index, want) in want.iter_mut().enumerate() {
        if (5..8).contains(&(index / 13)) && (5..8).contains(&(index % 13)) {
            *want = f64::INFINITY;
        }
    }
    let conv = layer([1, 16, 16], [13; 2]).algorithm(ConvAlgorithm::Winograd);
    Check::within(1e-6).input(0, &src).input(1, &[1.0]).gives(&conv, &[&want]);
}

/// The elements of an input of a descriptor.
fn input_len(descriptor: &impl Primitive, input: usize) -> usize {
    Plan::new(descriptor, &testing::cpus()[0], &[]).unwrap().input_descs()[input].element_count()
}

fn check_with(descriptor: &impl Primitive, input: usize, seed: usize, values: &[f64]) {
    let values = planted(input_len(descriptor, input), seed, values, false);
    Check::within(TOLERANCE).input(input, &values).against_reference(descriptor);
}

#[test]
fn non_finite_values_and_weights_match_the_reference() {
    let cases = (convolutions().prop_flat_map(finished), 0..2usize, 0..1000usize);
    testing::for_all(40, cases, |(conv, input, seed)| check_with(&conv, input, seed, NON_FINITE));
}

#[test]
fn non_finite_values_match_the_reference_in_gradients() {
    testing::for_all(25, (convolutions(), 0..2usize, 0..1000usize), |(conv, input, seed)| {
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        check_with(&forward.backward_data(forward.dst_desc()), input, seed, NON_FINITE);
        check_with(&forward.backward_weights(forward.dst_desc()), input, seed, NON_FINITE);
    });
}

#[test]
fn non_finite_values_match_the_reference_in_several_chunks_and_parts() {
    for conv in [layer([1, 800, 70], [5, 6]), layer([3, 9, 18], [45, 50])] {
        let conv = conv.algorithm(ConvAlgorithm::Winograd);
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        for input in 0..2 {
            check_with(&conv, input, 1, NON_FINITE);
            check_with(&forward.backward_weights(forward.dst_desc()), input, 1, NON_FINITE);
        }
    }
}

#[test]
fn a_large_value_spoils_no_other_window() {
    let outliers = select(&[1e4, -1e8, 1e30, 3e38]);
    let cases = (convolutions().prop_flat_map(finished), outliers, 0..1000usize);
    testing::for_all(40, cases, |(conv, outlier, seed)| {
        // Far from zero, so that each window that holds the outlier gives a result of its size.
        let weights = testing::random(seed, 997, false);
        let weights = Vec::from_iter(weights.iter().map(|weight| (weight + weight.signum()) / 2.0));
        let src = planted(input_len(&conv, 0), seed, &[outlier], false);
        Check::within(TOLERANCE).input(0, &src).input(1, &weights).against_reference(&conv);
    });
}

#[test]
fn a_window_of_zeros_gives_exactly_its_bias() {
    let [height, width] = [14, 17];
    let in_hole = |y: usize, x: usize| (2..9).contains(&y) && (3..8).contains(&x) || x > 11;
    let empty = |index: usize| {
        let around = |at: usize, size: usize| at.saturating_sub(1)..size.min(at + 2);
        let (y, x) = (index / width % height, index % width);
        around(y, height).all(|y| around(x, width).all(|x| in_hole(y, x)))
    };
    for (channels, transposed) in [(1, false), (19, true), (64, false)] {
        let mut src = testing::random(0, channels * height * width, false);
        for (index, value) in src.iter_mut().enumerate() {
            *value *= f64::from(!in_hole(index / width % height, index % width));
        }
        let conv = layer([1, channels, channels], [height, width]).bias();
        let conv = if transposed { conv.transposed([]) } else { conv };
        let conv = conv.algorithm(ConvAlgorithm::Winograd);
        let check = Check::within(TOLERANCE).input(0, &src).input(2, &[0.125]);
        check.against_reference(&conv);
        for cpu in testing::cpus() {
            for plan in implementations(&conv, cpu, &[]) {
                for (index, &got) in check.results(&plan, cpu, &[])[0].iter().enumerate() {
                    assert!(got == 0.125 || !empty(index), "{got} at {index} in {plan:?}");
                }
            }
        }
    }
}

#[test]
fn sparse_values_and_zero_regions_keep_the_fast_algorithm() {
    const CHANNELS: usize = 19;
    let pixels = std::array::from_fn(|pixel| pixel * CHANNELS);
    for (cpu, seed) in testing::cpus().iter().flat_map(|cpu| (0..100).map(move |seed| (cpu, seed)))
    {
        // As after a ReLU that passes a quarter of the values, and then a mask.
        let values = testing::random(seed, 36 * CHANNELS, false);
        let mut src = Vec::from_iter(values.iter().map(|value| (value - 0.5).max(0.0) as f32));
        let empty_rows = seed % 6;
        src[..empty_rows * 6 * CHANNELS].fill(0.0);
        let square = Square { pixels, layers: [&src; _], layer_count: 1, channels: CHANNELS };
        let method = dispatch!(cpu.isa(), |simd| method_for::<_, 4, 6>(simd, &square, 0.5));
        let want = (1 << (4 * empty_rows.saturating_sub(2))) - 1;
        assert!(matches!(method, Method::Winograd { zeros } if zeros == want), "{seed}");
    }
}

#[test]
fn the_choice_follows_the_shape_and_the_caller() {
    assert_eq!(first_choice(&layer([1, 256, 256], [28, 28])), "winograd4x4");
    assert_eq!(first_choice(&layer([8, 256, 256], [6, 2])), "winograd2x2");
    // Too few results to repay the filters' transforms, and too few channels to repay the others.
    assert_eq!(first_choice(&layer([1, 256, 256], [2, 2])), "direct");
    assert_eq!(first_choice(&layer([1, 3, 64], [56, 56])), "direct");

    let demanded = layer([1, 256, 256], [28, 28]).algorithm(ConvAlgorithm::Direct);
    let forward = demanded.plan_forward(&testing::cpus()[0]).unwrap();
    assert_eq!(forward.implementation(), "direct");
    assert_eq!(first_choice(&forward.backward_data(forward.dst_desc())), "direct");
    assert_eq!(first_choice(&forward.backward_weights(forward.dst_desc())), "direct");
}
