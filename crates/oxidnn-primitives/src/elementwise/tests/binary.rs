use super::{any_float, broadcasting_to, shapes};
use crate::BinaryOp::{self, *};
use crate::testing::{self, Check, cpus, plain};
use crate::{Binary, BinaryBackward, Eltwise, MemoryDesc, Plan, Primitive, Request, Sum};
use proptest::{collection::vec, option, prelude::*, sample::select};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
pub(super) const OPS: &[BinaryOp] = &[Add, Sub, Mul, Div, Max, Min, Prelu];

fn operand(dims: &[usize]) -> impl Strategy<Value = MemoryDesc> + use<> {
    broadcasting_to(dims).prop_flat_map(|dims| any_float(&dims))
}

fn binaries() -> impl Strategy<Value = Binary> {
    let operands = shapes().prop_flat_map(|dims| (operand(&dims), operand(&dims)));
    let activation = option::weighted(0.3, select(&[Eltwise::Relu, Eltwise::Softsign]));
    (select(OPS), operands, activation).prop_map(|(op, (a, b), activation)| {
        activation.into_iter().fold(Binary::new(op, &a, &b), Binary::then)
    })
}

#[test]
fn broadcasts_match_the_reference() {
    testing::for_all(120, binaries(), |binary| Check::within(1e-6).against_reference(&binary));
}

#[test]
fn short_runs_match_the_reference_across_tiles_and_tasks() {
    for dims in [[3, 24, 17, 17], [3, 131, 7, 7], [2, 3, 55, 55]] {
        let [batch, channels, height, width] = dims;
        for other in [[1, channels, 1, 1], [batch, channels, 1, 1], [batch, 1, height, width]] {
            for a in [plain(&dims), plain(&dims).channels_last()] {
                Check::within(1e-6).against_reference(&Binary::new(Sub, &a, &plain(&other)));
            }
        }
    }
}

#[test]
fn views_are_read_where_they_lie() {
    let repeated = plain(&[4, 1]).broadcast_to(&[4, 5]).unwrap().unwrap();
    let (columns, _) = plain(&[4, 9]).slice(1, 2, 5, 1).unwrap().unwrap();
    let plan = Binary::new(Add, &repeated, &columns).plan_forward(&cpus()[0]).unwrap();
    let values: Vec<f32> = (0..36u8).map(f32::from).collect();
    let mut dst = [0f32; 20];
    plan.execute(&cpus()[0], &[100f32, 200.0, 300.0, 400.0], &values[2..], &mut dst).unwrap();
    assert_eq!(dst[3..8], [105.0, 106.0, 211.0, 212.0, 213.0]);
}

#[test]
fn extreme_values_match_the_reference() {
    let extremes = [NAN, -INF, -2.0, 0.0, 3.0, INF];
    let check = Check::within(1e-7).input(0, &extremes).input(1, &extremes);
    for &op in OPS {
        check.against_reference(&Binary::new(op, &plain(&[6, 1]), &plain(&[67])));
    }
}

#[test]
fn a_fused_relu_keeps_nan() {
    let binary = Binary::new(Add, &plain(&[67]), &plain(&[])).then(Eltwise::Relu);
    let check = Check::exact().input(0, &[NAN, -2.0, 1.0, INF, -INF]).input(1, &[1.0]);
    check.gives(&binary, &[&[NAN, 0.0, 2.0, INF, 0.0]]);
}

#[test]
fn the_result_lies_as_the_larger_operand_does() {
    let image = plain(&[2, 3, 4, 5]).channels_last();
    let plan = Binary::new(Mul, &plain(&[3, 1, 1]), &image).plan_forward(&cpus()[0]).unwrap();
    assert_eq!(plan.dst_desc(), &image);
    Check::exact().gives(&Binary::new(Add, &plain(&[0, 1]), &plain(&[3])), &[&[]]);
}

fn backward(binary: &Binary) -> BinaryBackward {
    binary.plan_forward(&cpus()[0]).unwrap().backward()
}

#[test]
fn gradients_match_the_reference() {
    // Divisors stay away from 0, where the terms of a sum would cancel.
    let check = Check::within(2e-5).input(2, &[0.75, -1.25, 2.0, -0.5, 1.0, 1.5, -3.0]);
    testing::for_all(100, binaries(), |binary| check.against_reference(&backward(&binary)));
}

#[test]
fn gradients_match_finite_differences() {
    let (a, b) = (plain(&[2, 1, 3]), plain(&[2, 1]));
    let check = Check::within(1e-3).input(1, &[0.75, -1.25]);
    for &op in OPS {
        let plain = Binary::new(op, &a, &b);
        for binary in [plain.clone(), plain.then(Eltwise::Tanh)] {
            check.against_finite_differences(&binary, &backward(&binary));
        }
    }
}

#[test]
fn ties_share_the_gradient_and_prelu_takes_the_slope_at_zero() {
    let src = plain(&[67]);
    let check = Check::exact().input(0, &[4.0]).input(1, &[0.0, 1.0]).input(2, &[0.0, 3.0]);
    check.gives(&backward(&Binary::new(Max, &src, &src)), &[&[2.0, 0.0], &[2.0, 4.0]]);
    let check = check.input(2, &[0.25]);
    check.gives(&backward(&Binary::new(Prelu, &src, &src)), &[&[1.0, 4.0], &[0.0]]);
}

#[test]
fn either_gradient_may_replace_an_input() {
    use Request::{InPlace, Write};
    let (src, cpu, check) = (plain(&[3, 19]), &cpus()[0], Check::exact());
    for op in [Add, Sub, Mul] {
        let backward = backward(&Binary::new(op, &src, &src));
        let want = check.results(&backward.plan(cpu).unwrap(), cpu, &[]);
        let both = backward.reads_operands().then_some([InPlace(2), InPlace(0)]);
        for requests in both.into_iter().chain([[Write, InPlace(0)]]) {
            let plan = Plan::new(&backward, cpu, &requests).unwrap();
            assert_eq!(check.results(&plan, cpu, &requests), want, "{op:?} {requests:?}");
        }
    }
}

#[test]
fn an_empty_result_gives_a_zero_gradient() {
    let binary = Binary::new(Mul, &plain(&[0, 3]), &plain(&[3]));
    Check::exact().gives(&backward(&binary), &[&[], &[0.0]]);
}

#[test]
fn sums_match_the_reference() {
    let cases = shapes().prop_flat_map(|dims| {
        (vec((any_float(&dims), select(&[1.0f32, -2.0, 0.5])), 1..5), option::of(any_float(&dims)))
    });
    testing::for_all(40, cases, |(terms, dst)| {
        let (srcs, scales): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        Check::exact()
            .against_reference(&dst.iter().fold(Sum::new(&srcs).scales(&scales), Sum::dst));
    });
}

#[test]
fn errors_name_the_values() {
    fn error(primitive: impl Primitive) -> String {
        primitive.infer().unwrap_err().to_string()
    }
    let (pair, triple) = (plain(&[2]), plain(&[3]));
    assert_eq!(
        error(Binary::new(Add, &pair, &triple)),
        "binary: dimensions [2] and [3] do not broadcast"
    );
    assert_eq!(error(Sum::new(&[])), "sum: there should be at least one source");
    let both = Sum::new(&[pair, triple]);
    assert_eq!(error(both.clone().scales(&[1.0])), "sum: 1 scales for 2 sources");
    assert_eq!(error(both), "sum: src is f32[3], but should have the dimensions [2]");
}
