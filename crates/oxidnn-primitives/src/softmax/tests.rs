use crate::lines::testing::{LARGE, tensors};
use crate::testing::{self, Check, cpus, plain};
use crate::{DataType, Primitive, Softmax};
use proptest::{prelude::*, sample::select};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn check_both_ways(softmax: &Softmax) {
    let src = testing::random(7, 1013, false).iter().map(|x| x * 12.0).collect::<Vec<_>>();
    let (forward, cpu) = (Check::within(2e-6).input(0, &src), &cpus()[0]);
    forward.against_reference(softmax);
    let plan = softmax.plan_forward(cpu).unwrap();
    let dst = &forward.results(&plan, cpu, &[])[0];
    Check::within(2e-5).input(1, dst).against_reference(&plan.backward());
}

#[test]
fn matches_the_reference() {
    let cases = (tensors(1), 0..12usize, any::<bool>(), select(&[1.0, 0.5, 3.0]));
    testing::for_all(100, cases, |(src, axis, log, temperature)| {
        let softmax = Softmax::new(&src, axis % src.rank()).temperature(temperature);
        check_both_ways(&if log { softmax.log() } else { softmax });
    });
    LARGE.iter().for_each(|dims| check_both_ways(&Softmax::new(&plain(dims), 1).log()));
}

#[test]
fn the_gradient_matches_finite_differences() {
    let softmax = Softmax::new(&plain(&[2, 4, 3]), 1).temperature(0.5);
    for softmax in [softmax.clone(), softmax.log()] {
        let backward = softmax.plan_forward(&cpus()[0]).unwrap().backward();
        Check::within(1e-3).against_finite_differences(&softmax, &backward);
    }
}

#[test]
fn the_result_and_the_gradient_keep_the_layout() {
    let (cpu, src) = (&cpus()[0], plain(&[2, 3, 4]).channels_last());
    let plan = Softmax::new(&src, 1).plan_forward(cpu).unwrap();
    assert_eq!(*plan.dst_desc(), src);
    assert_eq!(*plan.backward().diff_src(&src.any()).plan(cpu).unwrap().dst_desc(), src);
}

#[test]
fn a_long_line_sums_to_one() {
    let (cpu, len) = (&cpus()[0], 3_000_000);
    let (src, mut dst) = (Vec::from_iter((0..len).map(|at| (at % 3) as f32)), vec![0f32; len]);
    Softmax::new(&plain(&[len]), 0)
        .plan_forward(cpu)
        .unwrap()
        .execute(cpu, &src, &mut dst)
        .unwrap();
    testing::assert_close(&[dst.into_iter().map(f64::from).sum()], &[1.0], 1e-6, len);
}

#[test]
fn very_negative_lines_are_not_nan() {
    let softmax = Softmax::new(&plain(&[3, 3]), 1);
    let src = [-1000.0, -1001.0, -1002.0, -INF, 0.0, 0.0, -3e38, -3e38, -3e38];
    let third = 1.0 / 3.0;
    let want = [0.665241, 0.244728, 0.090031, 0.0, 0.5, 0.5, third, third, third];
    Check::within(1e-6).input(0, &src).gives(&softmax, &[&want]);
    Check::within(1e-5).input(0, &src).gives(&softmax.log(), &[&want.map(f64::ln)]);
}

#[test]
fn the_logarithm_does_not_underflow() {
    let softmax = Softmax::new(&plain(&[2]), 0).log().temperature(2.0);
    Check::exact().input(0, &[-1000.0, 0.0]).gives(&softmax, &[&[-500.0, 0.0]]);
}

#[test]
fn a_line_without_a_finite_maximum_is_nan_throughout() {
    for (odd_one, others) in [(NAN, 1.0), (INF, 1.0), (-INF, -INF)] {
        for (lines, len, position) in [(1, 67, 0), (1, 67, 66), (40, 3, 1)] {
            let mut line = vec![others; len];
            line[position] = odd_one;
            let softmax = Softmax::new(&plain(&[lines, len]), 1);
            Check::exact().input(0, &line).gives(&softmax, &[&[NAN]]);
            Check::exact().input(0, &line).gives(&softmax.log(), &[&[NAN]]);
        }
    }
}

#[test]
fn sums_of_bf16_do_not_stall() {
    let softmax = Softmax::new(&plain(&[1024]).with_type(DataType::Bf16), 0);
    Check::exact().input(0, &[0.0]).gives(&softmax, &[&[1.0 / 1024.0]]);
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let src = plain(&[2, 3]);
    let softmax = || Softmax::new(&src, 1);
    let refusals = [
        (Softmax::new(&src, 2), "src f32[2, 3] has no axis 2"),
        (softmax().temperature(0.0), "the temperature should be positive and finite, but is 0.0"),
        (softmax().dst(&plain(&[6])), "dst is f32[6], but should have the dimensions [2, 3]"),
        (
            softmax().dst(&src.with_type(DataType::I32)),
            "dst is i32[2, 3], but should be f32, f16 or bf16",
        ),
    ];
    for (softmax, reason) in refusals {
        assert_eq!(softmax.infer().unwrap_err().to_string(), format!("softmax: {reason}"));
    }
    let backward = softmax().plan_forward(&cpus()[0]).unwrap().backward().diff_dst(&plain(&[3]));
    assert_eq!(
        backward.infer().unwrap_err().to_string(),
        "softmax backward: diff_dst is f32[3], but should have the dimensions [2, 3]"
    );
}
