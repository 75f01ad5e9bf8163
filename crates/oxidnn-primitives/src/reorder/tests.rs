use crate::indices::Indices;
use crate::testing::{self, Check, any_layout, plain};
use crate::{
    Cpu, DataType, Element, Layout, Memory, MemoryDesc, Plan, Reorder, Request, bf16, f16,
};
use proptest::{collection::vec, prelude::*, sample::select};

#[test]
fn matches_the_reference() {
    let small = vec(1..6usize, 0..5);
    let around_tiles = (1..3usize, testing::around_lanes(), select(&[1, 3, 31, 32, 33, 70, 1030]))
        .prop_map(|(n, c, w)| vec![n, c, w]);
    let data_type = || prop_oneof![Just(DataType::F32), select(DataType::ALL)];
    let descs = (prop_oneof![small, around_tiles], data_type(), data_type())
        .prop_flat_map(|(dims, from, to)| (any_layout(&dims, from), any_layout(&dims, to)));
    testing::for_all(200, descs, |(src, dst)| {
        Check::exact().against_reference(&Reorder::new(&src, &dst))
    });
}

#[test]
fn every_pair_of_types_matches_the_reference_on_extreme_values() {
    let floats = [
        0.5,
        1.5,
        2.5,
        127.5,
        128.6,
        255.5,
        300.0,
        65519.9,
        65520.0,
        2147483647.5,
        1e10,
        1e19,
        1e39,
        1e-42,
        1e-320,
        f64::INFINITY,
        f64::NAN,
    ];
    let values: Vec<f64> = floats.iter().flat_map(|&x| [x, -x]).cycle().take(300).collect();
    for (&from, &to) in
        DataType::ALL.iter().flat_map(|from| DataType::ALL.iter().map(move |to| (from, to)))
    {
        let src = plain(&[values.len()]).with_type(from);
        let check = Check::exact().input(0, &values);
        check.against_reference(&Reorder::new(&src, &src.with_type(to)));
        check.against_reference(&Reorder::cast(&src, to));
    }
}

/// As weights are packed.
#[test]
fn narrow_elements_are_gathered_into_words() {
    let sizes = (select(&[1, 5, 64, 70]), select(&[2, 7, 36]), select(&[1, 9]));
    let types = select(&[DataType::Bf16, DataType::I16, DataType::I8]);
    let orders = select(&[[0, 1, 2], [0, 2, 1], [1, 2, 0], [2, 1, 0]]);
    testing::for_all(80, (sizes, types, orders), |((columns, terms, taps), own, order)| {
        let dims = [columns, terms, taps];
        let src = MemoryDesc::blocked(&dims, own, &order, &[]).unwrap();
        let dst =
            MemoryDesc::blocked(&dims, own, &[0, 2, 1], &[(0, 32), (1, 4 / own.size())]).unwrap();
        Check::exact().against_reference(&Reorder::new(&src, &dst));
    });
}

#[test]
fn blocks_are_placed_and_their_filler_is_zeroed() {
    let cpu = Cpu::new().unwrap();
    let dims = [5, 21, 2];
    let blocked = |blocks: &[(usize, usize)]| {
        MemoryDesc::blocked(&dims, DataType::F32, &[0, 1, 2], blocks).unwrap()
    };
    let values: Vec<f32> = (1..=210).map(|value| value as f32).collect();
    let mut memory = Memory::from_slice(&plain(&dims), &values).unwrap();
    for desc in [
        blocked(&[(1, 8)]),
        blocked(&[(1, 12)]),
        blocked(&[(1, 2), (0, 4), (1, 4)]),
        blocked(&[(1, 16)]),
    ] {
        let mut want = vec![0.0; desc.span()];
        Indices::new(&dims)
            .zip(&values)
            .for_each(|(index, &value)| want[desc.offset_of(&index).unwrap()] = value);
        let mut got = vec![f32::NAN; desc.span()];
        Reorder::new(memory.desc(), &desc)
            .plan_forward(&cpu)
            .unwrap()
            .execute(&cpu, memory.view(), &mut got)
            .unwrap();
        assert_eq!(got, want, "{desc}");
        memory = Memory::from_slice(&desc, &got).unwrap();
    }
}

fn assert_converts<A: Element, B: Element + PartialEq + std::fmt::Debug>(
    cast: bool,
    from: &[A],
    want: &[B],
) {
    let tiled: Vec<A> = from.iter().copied().cycle().take(67).collect();
    let src = Memory::from_slice(&plain(&[67]).with_type(A::TYPE), &tiled).unwrap();
    let mut dst = Memory::zeroed(&src.desc().with_type(B::TYPE)).unwrap();
    let reorder = if cast {
        Reorder::cast(src.desc(), B::TYPE)
    } else {
        Reorder::new(src.desc(), dst.desc())
    };
    for cpu in testing::cpus() {
        reorder.plan_forward(cpu).unwrap().execute(cpu, src.view(), dst.view_mut()).unwrap();
        assert!(
            dst.view().as_slice::<B>().unwrap().iter().eq(want.iter().cycle().take(67)),
            "{cpu:?}: wanted {want:?}"
        );
    }
}

#[test]
fn reorder_rounds_to_even_and_saturates() {
    let values = [-1e10f32, -128.6, -2.5, -0.5, 0.5, 1.5, 2.5, 127.5, 1e10];
    assert_converts(false, &values, &[-128i8, -128, -2, 0, 0, 2, 2, 127, 127]);
    assert_converts(false, &values, &[0u8, 0, 0, 0, 0, 2, 2, 128, 255]);
    assert_converts(false, &[300i32, -1], &[255u8, 0]);
}

#[test]
fn cast_follows_the_frameworks() {
    assert_converts(true, &[-1.9f32, 1.9, 3e9, -3e9, f32::NAN], &[-1, 1, i32::MAX, i32::MIN, 0]);
    assert_converts(true, &[300i32, -1], &[44u8, 255]);
    assert_converts(true, &[0.0f32, -0.0, f32::NAN, 1e-40], &[false, false, true, true]);
    assert_converts(true, &[65519.0f32, 65520.0], &[f16::MAX, f16::INFINITY]);
    // Rounding to f32 first would make a tie of this, and round it down.
    assert_converts(true, &[1.003_906_250_000_1f64], &[bf16::from_f32(1.007_812_5)]);
}

#[test]
fn an_empty_tensor_is_copied() {
    let cpu = Cpu::new().unwrap();
    let src = Memory::zeroed(&plain(&[0, 16, 8, 8])).unwrap();
    let blocked = MemoryDesc::new(&[0, 16, 8, 8], DataType::F32, Layout::ChannelBlocks(8)).unwrap();
    assert_eq!(src.reorder(&cpu, &blocked).unwrap().to_vec::<f32>(&cpu).unwrap(), []);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let cpu = Cpu::new().unwrap();
    let desc = plain(&[2, 3]);
    let plan = Reorder::new(&desc, &desc).plan_forward(&cpu).unwrap();
    let transposed = Memory::zeroed(&plain(&[3, 2]).permute(&[1, 0]).unwrap()).unwrap();
    let overlapping = MemoryDesc::strided(&[2, 3], DataType::F32, &[0, 1]).unwrap();
    let dst = &mut [0f32; 6];
    let refusals = [
        (
            plan.execute(&cpu, &[0f32; 5], &mut *dst),
            "src should be f32[2, 3], which needs 6 elements, but holds 5",
        ),
        (plan.execute(&cpu, &[0i32; 6], &mut *dst), "src should be f32[2, 3] but holds i32"),
        (
            plan.execute(&cpu, transposed.view(), &mut *dst),
            "src should be f32[2, 3] but is f32[2, 3]:strides[1, 2]; reorder it first",
        ),
        (plan.run(&cpu, &[], &mut [], None), r#"the inputs are ["src"], but 0 were given"#),
        (
            Reorder::new(&desc, &plain(&[6])).plan_forward(&cpu).map(drop),
            "src f32[2, 3] and dst f32[6] differ in their dimensions",
        ),
        (
            Reorder::new(&desc, &overlapping).plan_forward(&cpu).map(drop),
            "elements of dst f32[2, 3]:strides[0, 1] overlap",
        ),
        (
            Plan::new(&Reorder::cast(&desc, DataType::U8), &cpu, &[Request::InPlace(0)]).map(drop),
            "dst u8[2, 3]:any cannot replace f32[2, 3]",
        ),
    ];
    for (result, reason) in refusals {
        assert_eq!(result.unwrap_err().to_string(), format!("reorder: {reason}"));
    }
}

#[test]
fn a_raw_copy_moves_the_elements_and_leaves_the_gaps() {
    let cpu = &testing::cpus()[0];
    let strided = |strides: &[isize]| MemoryDesc::strided(&[2, 3], DataType::F32, strides).unwrap();
    for (strides, gaps) in [
        ([3, 1], false),
        ([-1, 2], false),
        ([0, 1], false),
        ([1, 1], false),
        ([4, 1], true),
        ([0, 2], true),
    ] {
        assert_eq!(strided(&strides).has_gaps(), gaps, "{strides:?}");
    }
    let (dense, mut spaced) = ([1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [9f32; 7]);
    let copy = crate::RawCopy::new(&strided(&[3, 1]), &strided(&[-4, 1])).unwrap();
    // SAFETY: each array holds its descriptor's span.
    unsafe { copy.run(cpu, dense.as_ptr().cast(), spaced.as_mut_ptr().cast()).unwrap() };
    assert_eq!(spaced, [4.0, 5.0, 6.0, 9.0, 1.0, 2.0, 3.0]);
}
