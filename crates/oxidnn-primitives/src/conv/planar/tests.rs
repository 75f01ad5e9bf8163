use crate::conv::tests::{NON_FINITE, planted};
use crate::testing::{self, Check, plain};
use crate::{Conv, MemoryDesc, Plan, Primitive};
use proptest::{prelude::*, sample::select};
use std::ops::Range;

/// Depthwise layers between planes, with their sources.
fn layers() -> impl Strategy<Value = (Conv, MemoryDesc)> {
    // Size, kernel, dilation, and the padding before and after.
    let axis = |sizes| (sizes, 1..6usize, select(&[1, 1, 2]), 0..4usize, 0..4usize);
    let axes = (axis(select(&[29, 32, 34])), axis(select(&[30, 31, 32, 33, 47, 70])));
    let cases = ([1..4usize, 2..5], axes, 1..3usize, any::<bool>());
    cases.prop_filter_map("the window fits", |([batch, channels], axes, stride, transposed)| {
        let axes = [axes.0, axes.1];
        let each = |pick: fn(&(_, _, _, _, _)) -> usize| Vec::from_iter(axes.iter().map(pick));
        let src = plain(&[vec![batch, channels], each(|own| own.0)].concat());
        let weights = plain(&[vec![channels, 1, 1], each(|own| own.1)].concat());
        let mut conv = Conv::new(&src, &weights.any())
            .stride([stride; 2])
            .dilation(each(|own| own.2))
            .unequal_padding(each(|own| own.3), each(|own| own.4));
        if transposed {
            conv = conv.transposed([(stride - 1) * (batch % 2); 2]);
        }
        let dst = conv.infer().ok()?[0].row_major();
        Some((conv.dst(&dst), src))
    })
}

#[track_caller]
fn check(check: &Check, descriptor: &impl Primitive) {
    let plan = Plan::new(descriptor, &testing::cpus()[0], &[]).unwrap();
    assert_eq!(plan.implementation(), "planar", "{plan:?}");
    check.against_reference(descriptor);
}

#[test]
fn depthwise_layers_match_the_reference_in_all_directions() {
    testing::for_all(60, layers(), |(conv, src)| {
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        check(&Check::exact(), &conv);
        check(&Check::exact(), &forward.backward_data(forward.dst_desc()).diff_src(&src));
        check(&Check::exact(), &forward.backward_weights(forward.dst_desc()));
    });
}

#[test]
fn padding_and_spare_lanes_add_nothing_beside_a_non_finite_factor() {
    testing::for_all(30, (layers(), 0..2usize, 0..1000usize), |((conv, src), input, seed)| {
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        let spoiled =
            Check::exact().input(input, &planted(53, seed, &NON_FINITE[seed % 3..][..1], true));
        check(&spoiled, &conv);
        check(&spoiled, &forward.backward_data(forward.dst_desc()).diff_src(&src));
        check(&spoiled, &forward.backward_weights(forward.dst_desc()));
    });
}

#[test]
fn tasks_share_many_planes() {
    let src = plain(&[3, 37, 30, 40]);
    let conv = Conv::new(&src, &plain(&[37, 1, 1, 3, 3])).padding([1, 1]).dst(&src);
    check(&Check::exact(), &conv);
    check(&Check::exact(), &conv.plan_forward(&testing::cpus()[0]).unwrap().backward_weights(&src));
}

/// Pointwise layers with a batch of these many images, with their sources and results.
fn pointwise(
    batch: Range<usize>,
    positions: &'static [usize],
) -> impl Strategy<Value = (Conv, MemoryDesc, MemoryDesc)> {
    let channels = ([select(&[2, 5, 8, 13]), select(&[3, 6, 70])], any::<bool>());
    let cases = (batch, channels, select(positions), any::<bool>());
    cases.prop_map(|(batch, ([a, b], swaps), positions, transposed)| {
        let [from, to] = if swaps { [b, a] } else { [a, b] };
        let [src, dst] = [from, to].map(|channels| plain(&[batch, channels, positions]));
        let conv = match transposed {
            true => Conv::new(&src, &plain(&[from, to, 1]).any()).transposed([]),
            false => Conv::new(&src, &plain(&[to, from, 1]).any()),
        };
        (conv.dst(&dst), src, dst)
    })
}

#[test]
fn pointwise_layers_match_the_reference() {
    let cases = pointwise(1..3, &[130, 2049, 2100]).boxed();
    let cases = cases.prop_union(pointwise(16..19, &[128, 129, 175, 196, 255]).boxed());
    testing::for_all(30, (cases, 0..1000usize), |((conv, src, dst), seed)| {
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        let has_many_positions = src.dims()[0] * src.dims()[2] >= 2048;
        assert_eq!(forward.weights_desc().flushes(), has_many_positions, "only panels pack them");
        check(&Check::exact().input(0, &planted(53, seed, NON_FINITE, true)), &conv);
        check(&Check::exact(), &forward.backward_data(&dst).diff_src(&src));
    });
}

#[test]
fn pointwise_weight_gradients_match_the_reference() {
    let cases = pointwise(8..11, &[512, 777, 2100]).boxed();
    let cases = cases.prop_union(pointwise(16..20, &[128, 196, 300]).boxed());
    testing::for_all(40, cases, |(conv, _, dst)| {
        let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
        check(&Check::exact(), &forward.backward_weights(&dst));
    });
}
