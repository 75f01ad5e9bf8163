use crate::testing::{self, Check, any_layout, cpus, plain};
use crate::{DataType, GroupNorm, Primitive};
use proptest::{prelude::*, sample::select};

#[test]
fn matches_the_reference() {
    let spaces = select(vec![vec![], vec![1], vec![19], vec![5, 7], vec![40, 33]]);
    let cases = (1..4usize, 1..4usize, select(&[1, 3, 8]), spaces).prop_flat_map(
        |(batch, groups, len, space)| {
            let dims = [vec![batch, groups * len], space].concat();
            (Just(groups), any_layout(&dims, DataType::F32), any_layout(&dims, DataType::F32))
        },
    );
    testing::for_all(40, cases, |(groups, src, diff_dst)| {
        let norm = GroupNorm::new(&src, groups).epsilon(0.01);
        Check::within(2e-6).against_reference(&norm);
        Check::within(2e-5)
            .against_reference(&norm.plan_forward(&cpus()[0]).unwrap().backward(&diff_dst));
    });
}

#[test]
fn the_gradients_match_finite_differences() {
    let norm = GroupNorm::new(&plain(&[2, 4, 3]), 2);
    let backward = norm.plan_forward(&cpus()[0]).unwrap().backward(&plain(&[2, 4, 3]));
    Check::within(1e-3).against_finite_differences(&norm, &backward);
}

#[test]
fn a_large_mean_does_not_cancel() {
    for src in [plain(&[2, 2, 50]), plain(&[2, 2, 50]).channels_last()] {
        let check =
            Check::within(1e-6).input(0, &[10000.0, 10002.0]).input(1, &[1.0]).input(2, &[0.0]);
        check.gives(&GroupNorm::new(&src, 1).epsilon(0.0), &[&[-1.0, 1.0]]);
    }
}

#[test]
fn the_groups_must_divide_the_channels() {
    for (dims, groups) in [(&[2, 6][..], 4), (&[2, 6], 0), (&[6], 1)] {
        let error = GroupNorm::new(&plain(dims), groups).infer().unwrap_err().to_string();
        assert_eq!(
            error,
            format!("group norm: the channels of f32{dims:?} do not fall into {groups} groups")
        );
    }
}
