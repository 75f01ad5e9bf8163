use crate::testing::{Check, plain};
use crate::{Lrn, Primitive};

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
