use crate::testing::{self, Check, any_layout, around_lanes, plain};
use crate::{
    BinaryOp, Conv, ConvAlgorithm, Cpu, DataType, Eltwise, Layout, Memory, MemoryDesc, PostOp,
    Primitive, ProductArgs, ThreadPool,
};
use proptest::{collection::vec, prelude::*, sample::select};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Winograd's algorithm is not exact on whole numbers, and has tests of its own.
fn direct(src: &MemoryDesc, weights: &MemoryDesc) -> Conv {
    Conv::new(src, weights).algorithm(ConvAlgorithm::Direct)
}

/// A source's dimensions, grouped weights' dimensions, and each axis's stride, dilation and padding.
#[derive(Clone, Debug)]
struct Geometry {
    src: Vec<usize>,
    weights: Vec<usize>,
    settings: [Vec<usize>; 4],
    output_padding: Option<Vec<usize>>,
}

impl Geometry {
    fn conv(&self, src: &MemoryDesc, weights: &MemoryDesc) -> Conv {
        let [stride, dilation, begin, end] = &self.settings;
        let conv =
            direct(src, weights).stride(stride).dilation(dilation).unequal_padding(begin, end);
        self.output_padding.iter().fold(conv, |conv, padding| conv.transposed(padding))
    }
}

/// Size, kernel, stride, dilation, and the padding before and after.
type Axis = (usize, usize, usize, usize, usize, usize);

/// Convolutions and deconvolutions with these groups, source channels and destination channels.
fn convolutions(
    channels: impl Strategy<Value = (usize, usize, usize)>,
) -> impl Strategy<Value = Conv> {
    let axis = (
        1..8usize,
        1..4usize,
        select(&[1, 1, 2, 3]),
        select(&[1, 1, 1, 2]),
        select(&[0, 0, 1, 1, 3]),
        0..3usize,
    );
    let geometry = (1..3usize, channels, vec(axis, 1..=3), proptest::bool::weighted(0.35))
        .prop_map(|(batch, (groups, from, to), axes, transposed)| {
            let shrink = if axes.len() == 3 { 2 } else { 1 };
            let filter = if transposed { [groups, from, to] } else { [groups, to, from] };
            let column = |pick: fn(&Axis) -> usize| axes.iter().map(pick).collect::<Vec<_>>();
            Geometry {
                src: [batch, groups * from]
                    .into_iter()
                    .chain(axes.iter().map(|axis| axis.0.div_ceil(shrink)))
                    .collect(),
                weights: filter
                    .into_iter()
                    .skip(usize::from(groups == 1))
                    .chain(column(|axis| axis.1))
                    .collect(),
                settings: [
                    column(|axis| axis.2),
                    column(|axis| axis.3),
                    column(|axis| axis.4),
                    column(|axis| axis.5),
                ],
                output_padding: transposed.then(|| column(|axis| axis.0 % axis.2)),
            }
        });
    geometry
        .prop_filter("the window fits", |geometry| {
            geometry.conv(&plain(&geometry.src), &plain(&geometry.weights)).infer().is_ok()
        })
        .prop_flat_map(|geometry| {
            let weights = prop_oneof![
                Just(plain(&geometry.weights).any()),
                any_layout(&geometry.weights, DataType::F32)
            ];
            (any_layout(&geometry.src, DataType::F32), weights)
                .prop_map(move |(src, weights)| geometry.conv(&src, &weights))
        })
}

fn dense() -> impl Strategy<Value = (usize, usize, usize)> {
    (Just(1), select(&[1, 3, 4, 5, 17]), around_lanes())
}

fn grouped() -> impl Strategy<Value = (usize, usize, usize)> {
    (select(&[2, 3, 5]), select(&[1, 2, 4, 5, 8, 17, 33]), select(&[1, 2, 4, 8, 17]))
}

/// Heads, whose lanes hold the source's channels.
fn few_results() -> impl Strategy<Value = (usize, usize, usize)> {
    (1..3usize, select(&[16, 19, 40, 70]), 1..4usize)
}

fn depthwise() -> impl Strategy<Value = (usize, usize, usize)> {
    (around_lanes(), Just(1), Just(1))
}

/// Adds a bias and post-ops, some of which the microkernel does and some of which it leaves.
pub(super) fn finished(conv: Conv) -> impl Strategy<Value = Conv> {
    let dims = conv.infer().unwrap()[0].dims().to_vec();
    (0..7, any_layout(&dims, DataType::F32), any_layout(&dims, DataType::F32)).prop_map(
        move |(kind, dst, residual)| {
            let per_channel = plain(&[&dims[1..2], &vec![1; dims.len() - 2]].concat());
            let conv = conv.clone();
            match kind {
                0 => conv,
                1 => conv.bias().dst(&dst),
                2 => conv.bias().then(Eltwise::Relu6),
                3 => conv.then(PostOp::sum(&residual.any())).then(Eltwise::Relu),
                4 => conv.bias().then(PostOp::sum(&residual)).dst(&dst),
                5 => conv
                    .then(PostOp::scale_channels())
                    .then(Eltwise::Relu)
                    .then(PostOp::sum(&residual.any())),
                _ => conv
                    .then(PostOp::binary(BinaryOp::Prelu, &per_channel))
                    .then(PostOp::binary(BinaryOp::Sub, &plain(&[]))),
            }
        },
    )
}

#[test]
fn dense_matches_the_reference() {
    testing::for_all(80, convolutions(dense()).prop_flat_map(finished), |conv| {
        Check::exact().against_reference(&conv)
    });
}

/// Layers of few channels whose lines are long enough for [`short_sums`](super::short_sums).
fn first_layers() -> impl Strategy<Value = Conv> {
    let lines = (select(&[8, 9, 16, 23, 28, 57, 130, 600]), 1..4usize, 1..3usize, 0..3usize);
    let others = vec((1..5usize, 1..4usize, 1..3usize, 1..3usize), 0..3);
    let channels = (select(&[1, 2, 3, 3, 6]), around_lanes());
    (1..3usize, channels, others, lines, any::<bool>()).prop_map(
        |(batch, (from, to), others, (width, taps, stride, padding), is_planar)| {
            let others = &others[..if width > 100 { others.len().min(1) } else { others.len() }];
            let column = |pick: fn(&(usize, usize, usize, usize)) -> usize, last: usize| {
                Vec::from_iter(others.iter().map(pick).chain([last]))
            };
            let src = plain(&[vec![batch, from], column(|own| own.0, width * stride)].concat());
            let weights = plain(&[vec![to, from], column(|own| own.1, taps)].concat());
            direct(&if is_planar { src.clone() } else { src.channels_last() }, &weights.any())
                .stride(column(|own| own.2, stride))
                .dilation(column(|own| own.3, 1))
                .padding(column(|own| own.1 - 1, padding))
        },
    )
}

#[test]
fn first_layers_match_the_reference() {
    testing::for_all(60, first_layers().prop_flat_map(finished), |conv| {
        Check::exact().against_reference(&conv)
    });
    testing::for_all(6, first_layers(), |conv| check_padding(&conv, 1));
}

#[test]
fn grouped_matches_the_reference() {
    let channels = prop_oneof![3 => grouped(), 1 => few_results()];
    testing::for_all(90, convolutions(channels).prop_flat_map(finished), |conv| {
        Check::exact().against_reference(&conv)
    });
}

#[test]
fn few_results_take_the_narrow_kernel_only_with_a_window() {
    let cases = [
        ([1, 4, 24], 1, "direct"),
        ([1, 1, 256], 1, "direct"),
        ([4, 24, 24], 1, "direct"),
        ([4, 4, 4], 1, "narrow"),
        ([1, 1, 19], 3, "narrow"),
        ([1, 3, 70], 3, "narrow"),
    ];
    for ([groups, to, from], side, wanted) in cases {
        let src = plain(&[2, groups * from, 9, 21]).channels_last();
        let conv = direct(&src, &plain(&[groups, to, from, side, side]).any());
        for cpu in testing::cpus().iter().filter(|cpu| cpu.isa().lanes() >= 8) {
            let forward = conv.plan_forward(cpu).unwrap();
            let weights = forward.backward_weights(forward.dst_desc()).plan(cpu).unwrap();
            assert_eq!(
                [forward.implementation(), weights.implementation()],
                [wanted; 2],
                "{conv:?}"
            );
        }
        Check::exact().against_reference(&conv);
    }
}

#[test]
fn depthwise_matches_the_reference() {
    testing::for_all(40, convolutions(depthwise()).prop_flat_map(finished), |conv| {
        Check::exact().against_reference(&conv)
    });
}

pub(super) const NON_FINITE: &[f64] = &[f64::INFINITY, f64::NAN, f64::NEG_INFINITY, f64::INFINITY];

/// Seeded values, with each of `specials` at a seeded place.
pub(super) fn planted(len: usize, seed: usize, specials: &[f64], whole: bool) -> Vec<f64> {
    let mut values = testing::random(seed, len, whole);
    for (place, &special) in testing::random(seed + 1, specials.len(), false).iter().zip(specials) {
        values[(place.abs() * len as f64) as usize % len] = special;
    }
    values
}

/// Puts infinities and NaN into the factor that meets padding, in all three directions.
fn check_padding(conv: &Conv, seed: usize) {
    let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
    let with = |input: usize, desc: &MemoryDesc| {
        Check::exact().input(input, &planted(desc.element_count(), seed, NON_FINITE, true))
    };
    let (weights, diff_dst) = (with(1, forward.weights_desc()), forward.dst_desc());
    weights.against_reference(conv);
    weights.against_reference(&conv.clone().bias().then(PostOp::sum(diff_dst)).dst(diff_dst));
    weights.against_reference(&forward.backward_data(diff_dst));
    for check in [with(0, diff_dst), with(1, forward.src_desc())] {
        check.against_reference(&forward.backward_weights(diff_dst));
    }
}

#[test]
fn padding_adds_nothing_beside_a_non_finite_factor() {
    let any_window = convolutions(prop_oneof![dense(), grouped(), depthwise(), few_results()]);
    let cases =
        (prop_oneof![2 => any_window, 1 => depthwise_3x3(), 1 => depthwise_wide()], 0..1000usize);
    testing::for_all(80, cases, |(conv, seed)| check_padding(&conv, seed));

    let wide_window = direct(&plain(&[1, 2, 12, 12]), &plain(&[16, 2, 11, 11]).any());
    let long_sums = direct(&plain(&[1, 200, 3, 4]).any(), &plain(&[80, 200, 3, 3]).any());
    check_padding(&wide_window.padding([5, 5]), 0);
    check_padding(&long_sums.padding([1, 1]), 0);
}

fn depthwise_3x3() -> impl Strategy<Value = Conv> {
    let axis = |sizes: &'static [usize]| (select(sizes), 0..4usize, 0..3usize);
    let sizes = (
        1..3usize,
        select(&[16, 17, 31, 48, 67, 80]),
        [axis(&[1, 2, 3, 6, 7]), axis(&[1, 2, 5, 8, 61])],
    );
    let cases = (sizes, (1..=2usize, any::<bool>())).prop_map(
        |((batch, channels, [rows, columns]), (stride, transposed))| {
            let conv = Conv::new(
                &plain(&[batch, channels, rows.0, columns.0]).any(),
                &plain(&[channels, 1, 1, 3, 3]).any(),
            );
            let conv =
                conv.stride([stride; 2]).unequal_padding([rows.1, columns.1], [rows.2, columns.2]);
            if transposed { conv.transposed([rows.0 % stride, batch % stride]) } else { conv }
        },
    );
    cases.prop_filter("the window fits", |conv| conv.infer().is_ok())
}

#[test]
fn depthwise_3x3_gradients_match_the_reference() {
    testing::for_all(40, depthwise_3x3(), |conv| {
        check_gradients(&Check::exact(), &conv, &conv.infer().unwrap()[0])
    });
}

#[test]
fn a_depthwise_weight_gradient_keeps_an_infinity_to_the_taps_that_meet_it() {
    let (cpu, inf) = (&testing::cpus()[0], f64::INFINITY);
    let conv = Conv::new(&plain(&[1, 16, 1, 4]), &plain(&[16, 1, 1, 3, 3])).padding([1, 1]);
    let forward = conv.plan_forward(cpu).unwrap();
    let gradient = forward.backward_weights(forward.dst_desc());
    assert_eq!(gradient.plan(cpu).unwrap().implementation(), "depthwise");
    let check = Check::exact().input(0, &[1.0]).input(1, &[inf, 1.0, 2.0, 3.0]);
    check.gives(&gradient, &[&[0.0, 0.0, 0.0, inf, inf, 6.0, 0.0, 0.0, 0.0]]);
}

#[test]
fn depthwise_3x3_matches_the_reference() {
    let cases = depthwise_3x3().prop_flat_map(finished);
    testing::for_all(70, cases, |conv| {
        assert_eq!(conv.plan_forward(&testing::cpus()[0]).unwrap().implementation(), "depthwise");
        Check::exact().against_reference(&conv);
    });
}

/// Windows that go row by row, with up to half of one in the padding at each side.
fn depthwise_wide() -> impl Strategy<Value = Conv> {
    let rows = (select(&[1, 2, 7, 9]), select(&[1, 2, 5, 7]), 1..4usize, [0..4usize, 0..4]);
    let columns = (select(&[13, 14, 17, 23, 70]), select(&[3, 5, 7]), 1..3usize, [0..4usize, 0..4]);
    let cases = (1..3usize, select(&[16, 17, 31, 48, 67, 80]), rows, columns, any::<bool>());
    let cases = cases.prop_map(|(batch, channels, rows, columns, transposed)| {
        let conv = Conv::new(
            &plain(&[batch, channels, rows.0, columns.0]).any(),
            &plain(&[channels, 1, 1, rows.1, columns.1]).any(),
        );
        let [begin, end] = [0, 1].map(|side| [rows.3[side], columns.3[side].min(columns.1 / 2)]);
        match transposed {
            true => conv
                .unequal_padding([begin[0], columns.1 / 2], [end[0], columns.1 / 2])
                .transposed([]),
            false => conv.unequal_padding(begin, end).stride([rows.2, columns.2]),
        }
    });
    cases.prop_filter("the window fits", |conv| conv.infer().is_ok())
}

#[test]
fn wide_depthwise_windows_match_the_reference() {
    testing::for_all(80, depthwise_wide().prop_flat_map(finished), |conv| {
        assert_eq!(conv.plan_forward(&testing::cpus()[0]).unwrap().implementation(), "depthwise");
        Check::exact().against_reference(&conv);
    });
}

#[test]
fn tasks_share_a_long_depthwise_line() {
    for (batch, channels, taps, stride) in [(1, 67, 7, 1), (3, 32, 3, 2)] {
        let src = plain(&[batch, channels, 2999]).channels_last();
        let conv = Conv::new(&src, &plain(&[channels, 1, 1, taps]).any());
        let conv = conv.stride([stride]).padding([taps / 2]).bias();
        assert_eq!(conv.plan_forward(&testing::cpus()[0]).unwrap().implementation(), "depthwise");
        Check::exact().against_reference(&conv);
    }
}

#[test]
fn subnormal_weights_are_packed_as_zeros() {
    let (cpu, tiny) = (&testing::cpus()[0], f64::from(f32::MIN_POSITIVE));
    for weights in [plain(&[17, 64, 3, 3]), plain(&[17, 64, 1, 1]), plain(&[64, 1, 1, 3, 3])] {
        let plan = Conv::new(&plain(&[1, 64, 28, 28]), &weights.any()).plan_forward(cpu).unwrap();
        let packed =
            testing::memory_of(plan.weights_desc(), &[1e-40, tiny, -1e-40, -1.0, f64::NAN]);
        let want = Vec::from_iter(
            [0.0, tiny, 0.0, -1.0, f64::NAN].into_iter().cycle().take(weights.element_count()),
        );
        testing::assert_close(&packed.to_vec(cpu).unwrap(), &want, 0.0, &plan);
    }
}

#[test]
fn one_image_has_work_for_64_threads() {
    /// Notes the most threads that were asked for, and does all the work on one.
    struct Pretender(AtomicUsize);
    impl ThreadPool for Pretender {
        fn threads(&self) -> usize {
            64
        }
        fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
            self.0.fetch_max(helpers + 1, Ordering::Relaxed);
            work();
        }
    }
    let layers: [(usize, usize, &[usize]); 6] = [
        (3, 112, &[64, 3, 7, 7]),
        (64, 56, &[64, 64, 3, 3]),
        (256, 14, &[256, 256, 3, 3]),
        (512, 7, &[512, 512, 3, 3]),
        (1024, 7, &[512, 1024, 1, 1]),
        (144, 56, &[144, 1, 1, 3, 3]),
    ];
    for (channels, side, weights) in layers {
        let conv = Conv::new(&plain(&[1, channels, side, side]).any(), &plain(weights).any());
        let conv = conv.padding([weights[weights.len() - 1] / 2; 2]);
        let (pool, few) = (Arc::new(Pretender(AtomicUsize::new(0))), &testing::cpus()[0]);
        let [on_few, on_many] = [few, &few.with_pool(pool.clone())].map(|cpu| {
            let plan = conv.plan_forward(cpu).unwrap();
            let inputs = [0, 1].map(|index| {
                testing::memory_of(&plan.input_descs()[index], &testing::random(index, 999, false))
            });
            let mut dst = Memory::zeroed(plan.dst_desc()).unwrap();
            plan.execute(cpu, ProductArgs::new(inputs[0].view(), inputs[1].view(), dst.view_mut()))
                .unwrap();
            dst.to_vec::<f32>(few).unwrap()
        });
        assert!(on_few == on_many, "{conv:?}");
        // A wide vector leaves a small image only so many register tiles.
        let threads = pool.0.load(Ordering::Relaxed);
        assert!(
            threads >= 64.min(512 / few.isa().lanes()) * 7 / 8,
            "{threads} threads in {conv:?}"
        );
    }
}

/// Convolutions that need several stretches, blocks or patches.
fn large() -> Vec<Conv> {
    let conv = |src: &[usize], weights: &[usize]| {
        direct(&plain(src).channels_last(), &plain(weights).any())
    };
    let from_planes = |src: &[usize], weights: &[usize]| direct(&plain(src), &plain(weights).any());
    vec![
        conv(&[1, 200, 5, 6], &[80, 200, 3, 3]).padding([1, 1]),
        conv(&[1, 1601, 13], &[50, 1601, 1]),
        conv(&[1, 300, 3, 4], &[20, 300, 2, 3]),
        conv(&[1, 2, 7], &[1600, 2, 1]),
        conv(&[1, 800, 4, 4], &[800, 1, 1, 3, 3]).padding([1, 1]),
        conv(&[1, 16, 9, 9], &[16, 1, 1, 9, 9]).padding([4, 4]),
        conv(&[1, 400, 3, 3], &[400, 16, 3, 3]).stride([2, 2]).transposed([1, 0]),
        from_planes(&[2, 3, 61, 50], &[16, 3, 7, 7]).stride([2, 2]).padding([3, 3]),
        from_planes(&[1, 2, 2, 1100], &[8, 2, 2, 3]).padding([0, 1]),
        from_planes(&[1, 40, 30, 30], &[16, 40, 1, 1]),
        conv(&[2, 9, 29, 29], &[9, 1, 1, 3, 3]).padding([1, 1]),
        conv(&[2, 16, 20, 20], &[48, 16, 1, 1]),
        conv(&[1, 130, 4, 5], &[144, 130, 1, 1]),
        conv(&[3, 16, 23, 23], &[16, 1, 1, 3, 3]).padding([1, 1]),
        conv(&[1, 24, 3, 70], &[24, 1, 2, 2]).stride([2, 2]).transposed([]),
        conv(&[1, 1, 2, 1700], &[16, 1, 2, 3]).dilation([1, 2]),
        conv(&[2, 5, 40, 131], &[5, 1, 1, 5, 5]).padding([2, 2]),
        conv(&[2, 16, 37, 29], &[2, 8, 8, 3, 5]).stride([2, 2]).padding([1, 2]),
        conv(&[1, 12, 20, 70], &[3, 4, 4, 4, 5]).stride([2, 3]).padding([1, 2]).transposed([1, 2]),
        conv(&[1, 4, 30, 30], &[4, 1, 1, 3, 3]).dilation([12, 12]).padding([12, 12]),
        conv(&[2, 32, 900], &[1, 32, 7]).padding([3]),
        conv(&[2, 19, 1700], &[32, 19, 5]).dilation([3]).padding([6]),
        conv(&[2, 17, 21, 30], &[16, 17, 3, 3]).stride([2, 2]).padding([1, 1]),
    ]
}

#[test]
fn large_problems_match_the_reference() {
    for conv in large() {
        let residual = PostOp::sum(&conv.infer().unwrap()[0]);
        Check::within(1e-4).against_reference(&conv.bias().then(residual).then(Eltwise::Relu));
    }
}

#[test]
fn activations_have_the_same_bits_in_registers_and_out() {
    let affine = Eltwise::Linear { scale: 0.7, shift: -0.2 };
    let (dense, depthwise) =
        ([[32, 32, 1, 1], [32, 32, 3, 3]], [[32, 1, 1, 3, 3], [32, 1, 1, 5, 5]]);
    for weights in dense.iter().map(|own| plain(own)).chain(depthwise.iter().map(|own| plain(own)))
    {
        let conv = Conv::new(&plain(&[1, 32, 9, 14]), &weights.any()).bias();
        let alone =
            [Eltwise::HardSwish, Eltwise::Silu, Eltwise::Gelu].map(|own| conv.clone().then(own));
        for conv in [alone[0].clone().then(affine)].into_iter().chain(alone) {
            Check::within(1e-4).against_reference(&conv);
            // A further step that changes nothing takes them all out of the registers.
            let [inside, outside] =
                [conv.clone(), conv.then(Eltwise::Clip { min: f32::MIN, max: f32::MAX })].map(
                    |conv| {
                        let cpu = &testing::cpus()[0];
                        Check::within(0.0).results(&conv.plan_forward(cpu).unwrap(), cpu, &[])
                    },
                );
            assert_eq!(inside, outside);
        }
    }
}

#[test]
fn half_precision_is_widened() {
    for data_type in [DataType::F16, DataType::Bf16] {
        let conv = Conv::new(
            &plain(&[1, 5, 6]).with_type(data_type),
            &plain(&[9, 5, 3]).with_type(data_type),
        );
        Check::within(0.0).against_reference(&conv.bias());
    }
}

#[test]
fn known_results() {
    let line = |weights: &[usize]| Conv::new(&plain(&[1, 1, 3]), &plain(weights));
    let check = Check::exact().input(0, &[1.0, 2.0, 3.0]).input(1, &[1.0, 10.0]);
    check.gives(
        &line(&[1, 1, 2]).unequal_padding([2], [1]).dilation([2]),
        &[&[10.0, 20.0, 31.0, 2.0]],
    );
    check.gives(
        &line(&[1, 1, 2]).stride([3]).transposed([1]),
        &[&[1.0, 10.0, 0.0, 2.0, 20.0, 0.0, 3.0, 30.0, 0.0]],
    );
}

#[test]
fn fused_relu_keeps_nan() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    for channels in [1, 16, 67] {
        let conv = Conv::new(&plain(&[1, 1, 5]), &plain(&[channels, 1, 1]));
        let check = Check::exact().input(0, &[nan, -1.0, 2.0, inf, -inf]).input(1, &[1.0]);
        check.gives(&conv.clone().then(Eltwise::Relu), &[&[nan, 0.0, 2.0, inf, 0.0]]);
        check.gives(&conv.then(Eltwise::Relu6), &[&[nan, 0.0, 2.0, 6.0, 0.0]]);
    }
}

#[test]
fn an_empty_batch_gives_an_empty_result() {
    let conv = Conv::new(&plain(&[0, 3, 8, 8]), &plain(&[4, 3, 3, 3]));
    assert_eq!(conv.infer().unwrap()[0].dims(), [0, 4, 6, 6]);
    Check::exact().gives(&conv, &[&[]]);
}

#[test]
fn the_layout_is_not_guessed_from_a_unit_axis() {
    let weights = MemoryDesc::strided(&[2, 1, 2, 2], DataType::F32, &[4, 1, 2, 1]).unwrap();
    let counting: Vec<f64> = (1..=9).map(f64::from).collect();
    let want = [37.0, 47.0, 67.0, 77.0, 85.0, 111.0, 163.0, 189.0];
    Check::exact()
        .input(0, &counting)
        .input(1, &counting)
        .gives(&Conv::new(&plain(&[1, 1, 3, 3]), &weights), &[&want]);
}

#[test]
fn a_residual_keeps_its_own_layout() {
    let blocked = MemoryDesc::new(&[1, 10, 2, 2], DataType::F32, Layout::ChannelBlocks(8)).unwrap();
    let conv = Conv::new(&plain(&[1, 3, 2, 2]), &plain(&[10, 3, 1, 1]))
        .then(PostOp::sum(&blocked.row_major()))
        .then(Eltwise::Relu)
        .dst(&blocked);
    let planes = |values: [i32; 10]| {
        values.iter().flat_map(|&value| [f64::from(value); 4]).collect::<Vec<_>>()
    };
    let check = Check::exact()
        .input(0, &[1.0])
        .input(1, &[1.0])
        .input(2, &planes([-5, -4, -3, -2, -1, 0, 1, 2, 3, 4]));
    check.gives(&conv, &[&planes([0, 0, 0, 1, 2, 3, 4, 5, 6, 7])]);
}

#[test]
fn a_plan_outlives_its_thread_and_serves_many() {
    let (src, weights) = (plain(&[1, 16, 13, 13]), plain(&[16, 16, 3, 3]));
    let conv =
        Conv::new(&src, &weights).padding([1, 1]).dst(&src).algorithm(ConvAlgorithm::Winograd);
    let cpu = &testing::cpus()[0];
    let plan = std::thread::spawn(move || conv.plan_forward(cpu).unwrap()).join().unwrap();
    let taps = |at: usize| if at.is_multiple_of(12) { 2.0 } else { 3.0 };
    std::thread::scope(|scope| {
        for value in [1f32, 2.0, 3.0, 4.0] {
            let plan = &plan;
            scope.spawn(move || {
                let want: Vec<f32> = (0..16 * 169)
                    .map(|index| value * 16.0 * taps(index / 13 % 13) * taps(index % 13))
                    .collect();
                for _ in 0..100 {
                    let mut got = vec![f32::NAN; want.len()];
                    plan.execute(
                        cpu,
                        ProductArgs::new(&[value; 16 * 169], &[1f32; 16 * 16 * 9], &mut got),
                    )
                    .unwrap();
                    assert!(got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-3));
                }
            });
        }
    });
}

#[test]
fn errors_name_the_values() {
    let conv = |weights: &[usize]| Conv::new(&plain(&[1, 3, 8, 8]), &plain(weights));
    let usual = || conv(&[4, 3, 3, 3]);
    let refusals = [
        (
            conv(&[4, 2, 3, 3]),
            "src f32[1, 3, 8, 8] should have 2 channels to match weights f32[4, 2, 3, 3]",
        ),
        (conv(&[4, 3, 3]), "weights f32[4, 3, 3] should be"),
        (conv(&[0, 3, 3, 3]), "weights f32[0, 3, 3, 3] should be"),
        (conv(&[4, 3, 9, 3]), "a window of 9 does not fit an axis of 8"),
        (usual().stride([0, 1]), "stride [0, 1] should be 2 values from 1"),
        (usual().padding([usize::MAX, 1]), "padding [18446744073709551615, 1] should be"),
        (
            usual().dst(&plain(&[1, 4, 8, 8])),
            "dst is f32[1, 4, 8, 8], but the result has dimensions [1, 4, 6, 6]",
        ),
        (
            usual().dst(&plain(&[1, 4, 6, 6]).with_type(DataType::I32)),
            "dst is i32[1, 4, 6, 6], but should be f32",
        ),
        (usual().then(PostOp::sum(&plain(&[6]))), "a post-op's operand f32[6] is neither"),
        (conv(&[3, 4, 3, 3]).transposed([1, 0]), "output padding [1, 0] should be below"),
        (
            conv(&[3, 4, 3, 3]).transposed([]).padding([5, 0]),
            "padding of 10 leaves no result from an axis of 8",
        ),
    ];
    for (conv, reason) in refusals {
        let message = conv.plan_forward(&Cpu::new().unwrap()).unwrap_err().to_string();
        assert!(message.starts_with(&format!("convolution: {reason}")), "{message}");
    }
}

#[test]
fn extreme_settings_are_computed_or_refused() {
    let setting = || select(&[1, 2, 1 << 12, 1 << 24]);
    let sizes =
        (select(&[1, 3, 1 << 20]), select(&[1, 3]), setting(), setting(), setting(), any::<bool>());
    testing::for_all(300, sizes, |(size, kernel, stride, dilation, pad, transposed)| {
        let conv = Conv::new(&plain(&[1, 2, size, size]), &plain(&[2, 2, kernel, kernel]));
        let conv = conv.stride([stride; 2]).dilation([dilation; 2]).padding([pad; 2]);
        let conv = if transposed { conv.transposed([]) } else { conv };
        if let Ok(plan) = conv.plan_forward(&testing::cpus()[0])
            && plan.src_desc().span().max(plan.dst_desc().span()) < 500
        {
            Check::exact().against_reference(&conv);
        }
    });
}

fn check_gradients(check: &Check, conv: &Conv, diff_dst: &MemoryDesc) {
    let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
    check.against_reference(&forward.backward_data(diff_dst));
    check.against_reference(&forward.backward_weights(diff_dst));
    check.against_reference(&forward.backward_bias(diff_dst));
}

#[test]
fn gradients_match_the_reference() {
    let cases = convolutions(prop_oneof![dense(), grouped(), depthwise(), few_results()])
        .prop_flat_map(|conv| {
            (any_layout(conv.infer().unwrap()[0].dims(), DataType::F32), Just(conv))
        });
    testing::for_all(120, cases, |(diff_dst, conv)| {
        check_gradients(&Check::exact(), &conv, &diff_dst)
    });
}

#[test]
fn large_gradients_match_the_reference() {
    for conv in large() {
        check_gradients(&Check::within(2e-4), &conv, &conv.infer().unwrap()[0]);
    }
}

#[test]
fn a_large_plain_batch_is_taken_by_images() {
    let (src, weights) = (plain(&[7, 2, 200, 200]), plain(&[3, 2, 1, 2]));
    let conv = direct(&src, &weights).dst(&plain(&[7, 3, 200, 199]));
    let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
    assert_eq!(forward.implementation(), "by images");
    assert!(forward.scratch_size() < forward.dst_desc().size_in_bytes());
    Check::exact().against_reference(&conv.bias().then(Eltwise::Relu));
    Check::exact().against_reference(&forward.backward_data(forward.dst_desc()).diff_src(&src));
    Check::exact().against_reference(&forward.backward_weights(forward.dst_desc()));
}

#[test]
fn a_pointwise_layer_between_planes_is_a_plain_product() {
    for (src, to) in [(&[2, 5, 12, 11][..], 19), (&[1, 33, 130], 2), (&[3, 17, 2, 9, 8], 7)] {
        let filters = plain(&[&[to, src[1]], &vec![1; src.len() - 2][..]].concat());
        for weights in [filters.any(), filters.channels_last()] {
            let dst = plain(&[&[src[0], to], &src[2..]].concat());
            let conv = Conv::new(&plain(src), &weights).dst(&dst);
            let forward = conv.plan_forward(&testing::cpus()[0]).unwrap();
            assert_eq!(forward.implementation(), "planar");
            Check::exact().against_reference(&conv);
            Check::exact().against_reference(&conv.clone().bias());
            check_gradients(&Check::exact(), &conv, &dst);
        }
    }
}

#[test]
fn a_weight_gradient_takes_patches_only_where_windows_overlap() {
    for (len, dilation, wanted) in [(2000, 2, "patched"), (2000, 700, "direct"), (9, 1, "direct")] {
        let src = plain(&[2, 32, len]).channels_last();
        let conv = direct(&src, &plain(&[32, 32, 3])).dilation([dilation]);
        for cpu in testing::cpus() {
            let forward = conv.plan_forward(cpu).unwrap();
            let plan = forward.backward_weights(forward.dst_desc()).plan(cpu).unwrap();
            assert_eq!(
                plan.implementation(),
                if cpu.isa().lanes() == 16 { wanted } else { "direct" }
            );
        }
    }
}

#[test]
fn a_single_position_matches_the_reference() {
    for channels in [5, 48, 200] {
        let conv = direct(&plain(&[1, 37, 1, 1]), &plain(&[channels, 37, 1, 1])).bias();
        assert_eq!(conv.plan_forward(&testing::cpus()[0]).unwrap().implementation(), "row");
        Check::exact().against_reference(&conv);
        check_gradients(&Check::exact(), &conv, &plain(&[1, channels, 1, 1]));
    }
}

#[test]
fn gradients_match_finite_differences() {
    for transposed in [false, true] {
        let conv = Conv::new(&plain(&[2, 4, 4, 5]), &plain(&[2, 2, 2, 2, 3]))
            .stride([2, 1])
            .dilation([1, 2])
            .padding([1, 1])
            .bias();
        let conv = if transposed { conv.transposed([1, 0]) } else { conv };
        let (check, forward) =
            (Check::within(1e-3), conv.plan_forward(&testing::cpus()[0]).unwrap());
        check.against_finite_differences(&conv, &forward.backward_data(forward.dst_desc()));
        check.against_finite_differences(&conv, &forward.backward_weights(forward.dst_desc()));
        check.against_finite_differences(&conv, &forward.backward_bias(forward.dst_desc()));
    }
}

#[test]
fn a_stride_may_leave_input_unused() {
    let forward = Conv::new(&plain(&[1, 2, 4, 6]), &plain(&[2, 1, 1, 3, 3]))
        .stride([2, 2])
        .plan_forward(&testing::cpus()[0])
        .unwrap();
    let (ones, row) =
        (Check::exact().input(0, &[1.0]).input(1, &[1.0]), [1.0, 1.0, 2.0, 1.0, 1.0, 0.0]);
    ones.gives(&forward.backward_weights(forward.dst_desc()), &[&[2.0]]);
    ones.gives(&forward.backward_data(forward.dst_desc()), &[&[row, row, row, [0.0; 6]].concat()]);
}

#[test]
fn an_empty_batch_has_gradients_of_zero() {
    let forward = Conv::new(&plain(&[0, 3, 8, 8]), &plain(&[4, 3, 3, 3]))
        .plan_forward(&testing::cpus()[0])
        .unwrap();
    Check::exact().gives(&forward.backward_weights(forward.dst_desc()), &[&[0.0]]);
    Check::exact().gives(&forward.backward_bias(forward.dst_desc()), &[&[0.0]]);
}

#[test]
fn a_gradient_must_fit_its_forward_plan() {
    let (cpu, conv) = (&testing::cpus()[0], Conv::new(&plain(&[1, 1, 4]), &plain(&[1, 1, 2])));
    let message = conv
        .plan_forward(cpu)
        .unwrap()
        .backward_data(&plain(&[1, 1, 4]))
        .plan(cpu)
        .unwrap_err()
        .to_string();
    assert_eq!(
        message,
        "convolution data gradient: diff_dst is f32[1, 1, 4], but should have the dimensions [1, 1, 3]"
    );
    let fused = conv.then(Eltwise::Relu).plan_forward(cpu).unwrap();
    assert!(
        fused
            .backward_weights(fused.dst_desc())
            .plan(cpu)
            .unwrap_err()
            .to_string()
            .contains("post-ops")
    );
}

#[test]
fn upsampling_by_a_large_factor_has_a_fast_kernel() {
    let conv = Conv::new(&plain(&[1, 21, 16, 16]), &plain(&[21, 21, 64, 64])).stride([32, 32]);
    assert_eq!(
        conv.transposed([]).plan_forward(&testing::cpus()[0]).unwrap().implementation(),
        "direct"
    );
}
