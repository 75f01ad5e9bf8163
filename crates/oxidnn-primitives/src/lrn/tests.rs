use crate::lines::testing::{LARGE, tensors};
use crate::testing::{self, Check, cpus, plain};
use crate::{Lrn, Primitive};
use proptest::{prelude::*, sample::select};

fn check_both_ways(lrn: &Lrn) {
    Check::within(2e-6).against_reference(lrn);
    Check::within(2e-6).against_reference(&lrn.plan_forward(&cpus()[0]).unwrap().backward());
}

#[test]
fn matches_the_reference() {
    let sizes = select(&[1, 2, 3, 4, 5, 5, 9, 36]);
    let cases = (tensors(2), sizes, any::<bool>(), select(&[0.75, 0.6, 2.0, -1.0]));
    testing::for_all(60, cases, |(src, size, up, beta)| {
        let lrn = Lrn::new(&src, size).alpha(1.5).beta(beta).bias(0.8);
        check_both_ways(&if up { lrn.reach_up() } else { lrn });
    });
    LARGE.iter().for_each(|dims| check_both_ways(&Lrn::new(&plain(dims), 3).alpha(2.0)));
}

#[test]
fn the_gradient_matches_finite_differences() {
    for size in [3, 4] {
        let lrn = Lrn::new(&plain(&[2, 5, 2]), size).alpha(2.0).beta(0.6);
        let backward = lrn.plan_forward(&cpus()[0]).unwrap().backward();
        Check::within(1e-3).against_finite_differences(&lrn, &backward);
    }
}

#[test]
fn nan_reaches_only_the_windows_that_hold_it() {
    let (mut src, mut want) = ([0.0; 67], [0.0; 67]);
    src[66] = f64::NAN;
    want[64..].fill(f64::NAN);
    Check::exact().input(0, &src).gives(&Lrn::new(&plain(&[3, 67]), 5), &[&want]);
}

#[test]
fn a_negative_base_has_whole_powers() {
    let lrn = Lrn::new(&plain(&[1, 1]), 1).alpha(1.0).beta(1.0).bias(-3.0);
    Check::exact().input(0, &[1.0]).gives(&lrn, &[&[-0.5]]);
}

#[test]
fn windows_reach_as_the_frameworks_say() {
    let lrn = |size| Lrn::new(&plain(&[1, 3]), size).alpha(size as f32).beta(1.0).bias(0.0);
    let check = Check::within(1e-6).input(0, &[1.0, 2.0, 3.0]);
    check.gives(&lrn(3), &[&[1.0 / 5.0, 2.0 / 14.0, 3.0 / 13.0]]);
    check.gives(&lrn(2), &[&[1.0, 2.0 / 5.0, 3.0 / 13.0]]);
    check.gives(&lrn(2).reach_up(), &[&[1.0 / 5.0, 2.0 / 13.0, 3.0 / 9.0]]);
    check.gives(&lrn(usize::MAX), &[&[1.0 / 14.0, 2.0 / 14.0, 3.0 / 14.0]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let src = plain(&[2, 3]);
    let refusals = [
        (Lrn::new(&plain(&[3]), 5), "src f32[3] has no channel axis"),
        (Lrn::new(&src, 0), "the size should be positive, but is 0"),
        (Lrn::new(&src, 5).beta(f32::NAN), "beta should be finite, but is NaN"),
        (
            Lrn::new(&src, 5).dst(&plain(&[6])),
            "dst is f32[6], but should have the dimensions [2, 3]",
        ),
    ];
    for (lrn, reason) in refusals {
        assert_eq!(lrn.infer().unwrap_err().to_string(), format!("lrn: {reason}"));
    }
}
