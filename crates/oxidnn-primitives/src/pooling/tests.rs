use super::geometry::Axis;
use crate::testing::{self, Check, any_layout, around_lanes, cpus, plain};
use crate::{
    Cpu, DataType, Layout, Memory, MemoryDesc, Plan, PoolKind, PoolRounding, Pooling,
    PoolingBackward, Primitive, bf16,
};
use PoolKind::*;
use proptest::{collection::vec, prelude::*, sample::select};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;
const KINDS: &[PoolKind] =
    &[Max, Max, Max, Average, AverageWithPadding, Sum, Lp(1), Lp(2), Lp(3), LpAbs(1), LpAbs(3)];

/// Sliding, global and adaptive poolings of every kind, in any layout and one of `types`.
fn poolings(types: &'static [DataType]) -> impl Strategy<Value = Pooling> {
    let small = (1..3usize, around_lanes(), vec(1..8usize, 1..4));
    let wide = (1..3usize, 1..4usize, (1..20usize, around_lanes()).prop_map(|(h, w)| vec![h, w]));
    let src =
        (prop_oneof![small, wide], select(types)).prop_flat_map(|((n, c, spatial), data_type)| {
            any_layout(&[&[n, c], &spatial[..]].concat(), data_type)
        });
    let settings =
        (vec(1..6usize, 3), vec(1..4usize, 3), vec(select(&[1, 1, 2]), 3), vec(0..3usize, 6));
    let rounding = select(&[PoolRounding::Floor, PoolRounding::Ceil, PoolRounding::CeilInside]);
    let pooling = (src, select(KINDS), 0..6, settings, rounding).prop_map(
        |(src, kind, form, (kernel, stride, dilation, padding), rounding)| {
            let rank = src.rank() - 2;
            match form {
                0 => Pooling::global(&src, kind),
                1 => Pooling::adaptive(&src, kind, &kernel[..rank]),
                _ => Pooling::new(&src, kind, &kernel[..rank])
                    .stride(&stride[..rank])
                    .dilation(&dilation[..rank])
                    .unequal_padding(&padding[..rank], &padding[3..3 + rank])
                    .rounding(rounding),
            }
        },
    );
    pooling.prop_filter("the window must fit", |pooling| pooling.infer().is_ok())
}

fn check_for(pooling: &Pooling) -> Check {
    match pooling.kind {
        // Whole numbers tie often, which tries the choice of the winner.
        Max | Sum => Check::exact(),
        // An odd root magnifies the rounding of a sum near zero, so the sum must be exact.
        Lp(3) => Check::within(1e-5).input(0, &testing::random(0, 997, true)),
        _ => Check::within(1e-5),
    }
}

fn backward(pooling: Pooling) -> PoolingBackward {
    pooling.training().plan_forward(&cpus()[0]).unwrap().backward()
}

/// Both plain layouts of a tensor with enough channels for whole and partial vectors.
fn layouts(spatial: &[usize]) -> [MemoryDesc; 2] {
    let desc = plain(&[&[1, 67], spatial].concat());
    [desc.channels_last(), desc]
}

#[test]
fn forward_matches_the_reference() {
    use DataType::*;
    testing::for_all(
        250,
        (poolings(&[F32, F32, F32, Bf16, F16, I8, U8]), any::<bool>()),
        |(pooling, training)| {
            let pooling = if training { pooling.training() } else { pooling };
            check_for(&pooling).against_reference(&pooling);
        },
    );
}

#[test]
fn backward_matches_the_reference() {
    testing::for_all(150, poolings(&[DataType::F32, DataType::F32, DataType::Bf16]), |pooling| {
        let check = match pooling.kind {
            Max => {
                Check::exact().input(1, &[0.0, 1.0, 2.0, 4.0, 3.0, 7.0, 0.0, 255.0, 5.0, 12.0, 1.0])
            }
            Lp(_) | LpAbs(_) => Check::within(1e-5).input(2, &[1.0, -2.0, 0.0, 1.5, 0.75]),
            _ => Check::within(1e-5),
        };
        check.against_reference(&backward(pooling));
    });
}

#[test]
fn tensors_of_many_tiles_match_the_reference() {
    for dims in [
        &[1, 35, 9, 330][..],
        &[2, 1100, 5, 6],
        &[1, 9, 9, 24, 25],
        &[1, 2, 21_000],
        &[1, 2, 150, 140],
    ] {
        let (rank, desc) = (dims.len() - 2, plain(dims));
        for src in [desc.channels_last(), desc.clone(), desc.with_type(DataType::Bf16)] {
            let pooling =
                Pooling::new(&src, Max, vec![3; rank]).stride(vec![2; rank]).padding(vec![1; rank]);
            Check::exact().against_reference(&pooling);
            Check::exact().against_reference(&pooling.clone().training());
            Check::within(1e-5).against_reference(&backward(Pooling { kind: Average, ..pooling }));
        }
    }
}

#[test]
fn large_windows_match_the_reference() {
    for (src, kind) in layouts(&[19, 21])
        .into_iter()
        .flat_map(|src| [Max, AverageWithPadding].map(|kind| (src.clone(), kind)))
    {
        let pooling = Pooling::new(&src, kind, [17, 18]).stride([4, 1]).padding([18, 2]);
        check_for(&pooling).against_reference(&pooling);
        check_for(&pooling).against_reference(&backward(pooling));
    }
}

#[test]
fn max_keeps_nan_and_minus_infinity_and_their_gradients() {
    for src in layouts(&[2, 4]) {
        let pooling = Pooling::new(&src, Max, [2, 2]).stride([2, 2]);
        let check = Check::exact()
            .input(0, &[1.0, NAN, -INFINITY, -INFINITY, 2.0, 3.0, -INFINITY, -INFINITY]);
        check.gives(&pooling, &[&[NAN, -INFINITY]]);
        check.gives(&pooling.clone().training(), &[&[NAN, -INFINITY], &[1.0, 0.0]]);
        let check = Check::exact().input(0, &[10.0, 20.0]).input(1, &[1.0, 0.0]);
        check.gives(&backward(pooling), &[&[0.0, 10.0, 20.0, 0.0, 0.0, 0.0, 0.0, 0.0]]);
    }
}

#[test]
fn a_window_without_elements_gives_the_lowest_value_or_zero_and_no_gradient() {
    let src = plain(&[1, 3, 1]);
    let pooling = |src, kind| Pooling::new(src, kind, [1]).padding([1]);
    let check = Check::exact().input(0, &[-5.0]);
    let narrow =
        [(DataType::Bf16, bf16::MIN.into()), (DataType::F16, -65504.0), (DataType::I8, -128.0)];
    for (data_type, lowest) in [(DataType::F32, f64::from(f32::MIN))].into_iter().chain(narrow) {
        let dst = plain(&[1, 3, 3]).with_type(data_type);
        check.gives(&pooling(&src, Max).dst(&dst), &[&[lowest, -5.0, lowest]]);
    }
    for kind in [Average, AverageWithPadding, Sum, Lp(3)] {
        check.gives(&pooling(&src, kind), &[&[0.0, -5.0, 0.0]]);
    }
    Check::exact()
        .input(0, &[1.0, 2.0, 4.0])
        .input(1, &[0.0])
        .gives(&backward(pooling(&src, Max)), &[&[2.0]]);
}

#[test]
fn a_mean_of_bf16_is_summed_in_f32() {
    for src in layouts(&[32, 32]) {
        let pooling = Pooling::global(&src.with_type(DataType::Bf16), Average);
        Check::exact().input(0, &[1.0]).gives(&pooling, &[&[1.0]]);
    }
}

#[test]
fn a_mean_of_integers_rounds_ties_to_even() {
    let src = plain(&[1, 2, 3, 2]).with_type(DataType::U8);
    let check =
        Check::exact().input(0, &[1.0, 0.0, 0.0, 0.0, 0.0, 2.0, 7.0, 0.0, 0.0, 0.0, 0.0, 2.0]);
    check.gives(&Pooling::global(&src, Average), &[&[0.0, 2.0]]);
}

#[test]
fn the_overhang_of_the_last_window_is_not_counted() {
    for src in layouts(&[6]) {
        let pooling = |kind| {
            Pooling::new(&src, kind, [3]).stride([2]).padding([1]).rounding(PoolRounding::Ceil)
        };
        let check = Check::exact().input(0, &[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
        check.gives(&pooling(AverageWithPadding), &[&[2.0, 6.0, 10.0, 6.0]]);
        check.gives(&pooling(Average), &[&[3.0, 6.0, 10.0, 12.0]]);
    }
}

#[test]
fn rounding_decides_about_a_window_beyond_the_input() {
    let pooling = Pooling::new(&plain(&[1, 1, 5]), Max, [2]).stride([2]).padding([1]);
    let outputs = [PoolRounding::Floor, PoolRounding::Ceil, PoolRounding::CeilInside]
        .map(|rounding| pooling.clone().rounding(rounding).infer().unwrap()[0].dims()[2]);
    assert_eq!(outputs, [3, 4, 3]);
}

#[test]
fn adaptive_windows_differ_in_size() {
    for src in layouts(&[5]) {
        let check = Check::within(1e-6).input(0, &[1.0, 2.0, 3.0, 4.0, 5.0]);
        check.gives(&Pooling::adaptive(&src, Average, [3]), &[&[1.5, 3.0, 4.5]]);
        check.gives(&Pooling::adaptive(&src, Max, [3]), &[&[2.0, 4.0, 5.0]]);
        let gradient = [1.0 / 2.0, 5.0 / 6.0, 1.0 / 3.0, 5.0 / 6.0, 1.0 / 2.0];
        check
            .input(0, &[1.0])
            .gives(&backward(Pooling::adaptive(&src, Average, [3])), &[&gradient]);
    }
    for (input, output) in (0..20).flat_map(|input| (1..20).map(move |output| (input, output))) {
        let axis = Axis::adaptive(input, output);
        let longest = (0..output).map(|at| axis.span(at).elements().count()).max();
        assert_eq!(Some(axis.kernel()), longest, "{axis:?}");
    }
}

#[test]
fn the_norms_differ_in_their_signs() {
    let (src, check) = (plain(&[1, 1, 3]), Check::within(1e-6).input(0, &[-3.0, -4.0, -5.0]));
    check.gives(&Pooling::global(&src, Lp(3)), &[&[-6.0]]);
    check.gives(&Pooling::global(&src, LpAbs(3)), &[&[6.0]]);
}

#[test]
fn the_workspace_widens_for_large_windows() {
    for (width, data_type) in [(255, DataType::U8), (256, DataType::I32), (300, DataType::I32)] {
        let pooling = Pooling::global(&plain(&[1, 5, width]), Max).training();
        assert_eq!(pooling.infer().unwrap()[1].data_type(), data_type);
        let (rising, last): (Vec<f64>, _) =
            ((0..width).map(|x| x as f64).collect(), width as f64 - 1.0);
        Check::exact().input(0, &rising).gives(&pooling, &[&[last], &[last]]);
        Check::exact().input(1, &[last]).against_reference(&backward(pooling));
    }
    assert_eq!(Pooling::global(&plain(&[1, 1, 4]), Sum).training().infer().unwrap().len(), 1);
}

#[test]
fn gradients_match_finite_differences() {
    // Far enough from each other and from zero that a step crosses no kink.
    let src: Vec<f64> = (0..40).map(|index| f64::from(index * 17 % 40) / 8.0 - 1.0625).collect();
    for &kind in KINDS {
        let pooling = Pooling::new(&plain(&[1, 2, 4, 5]), kind, [3, 2])
            .stride([2, 1])
            .padding([1, 0])
            .training();
        Check::within(1e-3)
            .input(0, &src)
            .against_finite_differences(&pooling, &backward(pooling.clone()));
    }
}

#[test]
fn the_result_takes_the_layout_of_the_source() {
    let (src, dst) = (plain(&[2, 3, 4, 4]), plain(&[2, 3, 3, 3]));
    let blocked = MemoryDesc::new(src.dims(), DataType::F32, Layout::ChannelBlocks(8)).unwrap();
    for src_layout in [src.clone(), src.channels_last(), src.any(), blocked] {
        let want = if src_layout == src { dst.clone() } else { dst.channels_last() };
        for plan in testing::implementations(
            &Pooling::new(&src_layout, Max, [2, 2]).training(),
            &cpus()[0],
            &[],
        ) {
            assert_eq!(plan.output_descs(), [want.clone(), want.with_type(DataType::U8)]);
        }
    }
}

#[test]
fn empty_tensors_are_pooled() {
    Check::exact().gives(&Pooling::new(&plain(&[0, 3, 8]), Max, [2]), &[&[]]);
    Check::exact().gives(&Pooling::global(&plain(&[2, 3, 0]), Average), &[&[0.0]]);
    Check::exact().gives(&backward(Pooling::adaptive(&plain(&[1, 2, 3]), Max, [0])), &[&[0.0]]);
}

#[test]
#[cfg(target_pointer_width = "64")]
#[ignore = "it needs 2 GB, so .ci/full runs it"]
fn offsets_do_not_overflow_32_bits() {
    const SIDE: usize = 46_341;
    let cpu = Cpu::new().unwrap();
    let mut src = Memory::zeroed(&plain(&[1, 1, SIDE, SIDE]).with_type(DataType::U8)).unwrap();
    src.view_mut().into_bytes()[SIDE * SIDE - 1] = 7;
    let plan =
        Pooling::new(src.desc(), Max, [171, 171]).stride([171, 171]).plan_forward(&cpu).unwrap();
    let mut dst = vec![9u8; 271 * 271];
    plan.execute(&cpu, src.view(), &mut dst).unwrap();
    assert_eq!(dst.pop(), Some(7));
    assert!(dst.iter().all(|&max| max == 0));
}

#[test]
#[cfg(target_pointer_width = "64")]
fn axes_too_long_for_tables_go_to_the_reference() {
    let (src, huge) = (plain(&[1, 1, 1 << 40]), 1 << 24);
    let padded =
        Pooling::new(&plain(&[1, 1, 1, 1, 1]), Sum, [huge; 3]).padding([huge; 3]).stride([huge; 3]);
    for pooling in
        [Pooling::global(&src, Lp(2)), Pooling::adaptive(&plain(&[1, 1, 2]), Max, [1 << 40])]
    {
        assert_eq!(pooling.plan_forward(&cpus()[0]).unwrap().implementation(), "reference");
    }
    Check::exact().input(0, &[3.0]).gives(&padded, &[&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 3.0]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let (cpu, src) = (&cpus()[0], plain(&[1, 2, 4, 4]));
    let pooling = Pooling::new(&src, Max, [2, 2]);
    let refusals = [
        (
            Pooling::global(&plain(&[2, 3]), Max),
            "src is f32[2, 3], but should have a batch, channels and 1 to 3 spatial axes",
        ),
        (
            Pooling::new(&src, Max, [2]),
            "kernel [2] should have one value for each spatial axis of f32[1, 2, 4, 4]",
        ),
        (
            Pooling::adaptive(&src, Max, []),
            "output [] should have one value for each spatial axis of f32[1, 2, 4, 4]",
        ),
        (
            Pooling::new(&src, Max, [2, 7]).padding([0, 1]),
            "a window of 7 does not fit an axis of 4, padded to 6",
        ),
        (pooling.clone().stride([1, 0]), "stride [1, 0] should be 2 values from 1 to 16777216"),
        (Pooling::global(&src, Lp(0)), "the power in Lp(0) should be at least 1"),
        (
            pooling.clone().dst(&src),
            "dst is f32[1, 2, 4, 4], but should have the dimensions [1, 2, 3, 3]",
        ),
        (
            Pooling::global(&src.with_type(DataType::I32), Max),
            "src is i32[1, 2, 4, 4], but should be f32, f16, bf16, i8 or u8",
        ),
        (
            Pooling::new(&src, Max, [65_536; 2]).padding([32_768; 2]).training(),
            "the workspace cannot number a window of [65536, 65536]",
        ),
    ];
    for (pooling, reason) in refusals {
        assert_eq!(
            pooling.plan_forward(cpu).unwrap_err().to_string(),
            format!("pooling: {reason}")
        );
    }

    let (inference, gradient) = (pooling.plan_forward(cpu).unwrap(), backward(pooling));
    let no_workspace =
        |plan: Plan<PoolingBackward>| plan.execute(cpu, &[0f32; 18], &[], &mut [0f32; 32]);
    let refusals = [
        (inference.backward(), "max pooling needs the workspace of a forward plan for training"),
        (
            gradient.clone().diff_dst(&src),
            "diff_dst is f32[1, 2, 4, 4], but should have the dimensions [1, 2, 3, 3]",
        ),
        (
            gradient.clone().diff_src(&src.with_type(DataType::U8)),
            "diff_src is u8[1, 2, 4, 4], but should be f32, f16 or bf16",
        ),
        (gradient, r#"the inputs are ["diff_dst", "workspace"], but 1 were given"#),
    ];
    for (gradient, reason) in refusals {
        let error = gradient.plan(cpu).and_then(no_workspace).unwrap_err();
        assert_eq!(error.to_string(), format!("pooling backward: {reason}"));
    }
}

#[test]
fn rounding_up_lets_the_only_window_overhang() {
    for rounding in [PoolRounding::Ceil, PoolRounding::CeilInside] {
        let pooling =
            Pooling::new(&plain(&[1, 1, 2]), PoolKind::AverageWithPadding, [3]).rounding(rounding);
        Check::exact().input(0, &[1.0, 5.0]).gives(&pooling.clone().stride([2]), &[&[3.0]]);
        assert!(pooling.plan_forward(&crate::testing::cpus()[0]).is_err());
    }
}

#[test]
fn channels_last_bytes_match_the_reference() {
    let bytes = Vec::from_iter((0..257).map(|at| f64::from(at * 37 % 256)));
    for dims in [&[2, 16, 7][..], &[2, 70, 5, 6], &[1, 64, 3, 4, 5]] {
        let (src, each) = (plain(dims).with_type(DataType::U8).channels_last(), |size| {
            vec![size; dims.len() - 2]
        });
        let pooling = Pooling::new(&src, PoolKind::Max, each(3)).stride(each(2)).padding(each(1));
        assert_eq!(pooling.plan_forward(&testing::cpus()[0]).unwrap().implementation(), "bytes");
        Check::exact().input(0, &bytes).against_reference(&pooling.rounding(PoolRounding::Ceil));
    }
}
