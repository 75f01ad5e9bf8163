use crate::ReduceOp::{self, *};
use crate::lines::testing::tensors;
use crate::testing::{self, Check, plain};
use crate::{DataType, Primitive, Reduction, ReductionBackward};
use proptest::{prelude::*, sample::select};

const OPS: [ReduceOp; 8] = [Sum, Mean, Max, Min, Product, L1, L2, SumOfSquares];

fn backward(reduction: &Reduction) -> ReductionBackward {
    reduction.plan_forward(&testing::cpus()[0]).unwrap().backward()
}

#[test]
fn the_gradients_match_finite_differences() {
    let src = [0.9, -0.3, 0.5, 1.2, -0.8, 0.2, -1.1, 0.7, 1.4, -0.6, 0.4, 1.0];
    for op in OPS {
        let reduction = Reduction::new(&plain(&[2, 3, 2]), op, &[0, 2]);
        Check::within(1e-3)
            .input(0, &src)
            .against_finite_differences(&reduction, &backward(&reduction));
    }
}

#[test]
fn gradients_at_ties_and_zeros() {
    let src = [2.0, 2.0, -3.0, 0.0, 4.0, -3.0, 0.0, 5.0, 0.0, 0.0, 0.0, 0.0];
    let cases = [
        (Max, [3.0, 3.0, 0.0, 0.0, 6.0, 0.0, 0.0, 6.0, 0.0, 2.0, 2.0, 2.0]),
        (Min, [0.0, 0.0, 6.0, 0.0, 0.0, 6.0, 3.0, 0.0, 3.0, 2.0, 2.0, 2.0]),
        (Product, [-36.0, -36.0, 24.0, -72.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
        (L1, [6.0, 6.0, -6.0, 0.0, 6.0, -6.0, 0.0, 6.0, 0.0, 0.0, 0.0, 0.0]),
    ];
    let gradient = |op| backward(&Reduction::new(&plain(&[8, 3]), op, &[1]));
    for (op, want) in cases {
        Check::exact().input(0, &[6.0]).input(1, &src).gives(&gradient(op), &[&want]);
    }
    Check::exact().input(1, &[0.0]).gives(&gradient(L2), &[&[0.0]]);
}

#[test]
fn matches_the_reference() {
    testing::for_all(200, (tensors(0), select(&OPS), any::<[bool; 5]>()), |(src, op, reduced)| {
        let axes = Vec::from_iter((0..src.rank()).filter(|&axis| reduced[axis]));
        let reduction = Reduction::new(&src, op, &axes);
        Check::within(1e-5).against_reference(&reduction);
        Check::within(1e-5).against_reference(&backward(&reduction));
    });
}

#[test]
fn other_types_match_the_reference() {
    use DataType::*;
    let types = select(&[F64, I64, I32, I8, U8, Bool]);
    let cases = (tensors(0), types, select(&OPS), any::<[bool; 5]>());
    testing::for_all(200, cases, |(src, own, op, reduced)| {
        let axes = Vec::from_iter((0..src.rank()).filter(|&axis| reduced[axis]));
        let check = Check::within(if own == F64 { 1e-13 } else { 0.0 });
        check.against_reference(&Reduction::new(&src.with_type(own), op, &axes));
    });
    for op in [Max, Min] {
        let reduction = Reduction::new(&plain(&[67, 2]).with_type(F64), op, &[0]);
        Check::exact().input(0, &[1.0, 2.0, f64::NAN]).gives(&reduction, &[&[f64::NAN]]);
    }
}

#[test]
fn large_problems_are_cut_into_stages_and_tasks() {
    let cases: [(&[usize], &[usize]); 8] = [
        (&[5, 4097], &[1]),
        (&[3, 9000], &[0, 1]),
        (&[9000, 3], &[1]),
        (&[2, 257, 33], &[1]),
        (&[2, 4104, 3], &[1]),
        (&[65, 1025], &[0]),
        (&[2, 3, 2100], &[1]),
        (&[300, 3, 70], &[0, 2]),
    ];
    for (dims, axes) in cases {
        for op in [Sum, Max, SumOfSquares] {
            Check::exact().against_reference(&Reduction::new(&plain(dims), op, axes));
        }
        for (op, own) in [(Mean, DataType::I32), (L2, DataType::F64), (Sum, DataType::I64)] {
            Check::exact().against_reference(&Reduction::new(
                &plain(dims).with_type(own),
                op,
                axes,
            ));
        }
    }
}

#[test]
fn long_sums_stay_accurate() {
    for (value, tolerance) in [(1f32, 0.0), (0.1, 3e-6)] {
        let src = vec![value; 10_000_000];
        for (cpu, sums) in testing::cpus().iter().flat_map(|cpu| [(cpu, 1), (cpu, 2)]) {
            let (len, mut dst) = (src.len() / sums, vec![0f32; sums]);
            let plan = Reduction::new(&plain(&[len, sums]), Sum, &[0]).plan_forward(cpu).unwrap();
            plan.execute(cpu, &src, &mut dst).unwrap();
            testing::assert_close(
                &[dst[0].into()],
                &[f64::from(value) * len as f64],
                tolerance,
                plan,
            );
        }
    }
}

#[test]
fn the_result_keeps_the_layout() {
    let sum = Reduction::new(&plain(&[2, 3, 4, 5]).channels_last(), Sum, &[2]);
    let plan = sum.plan_forward(&testing::cpus()[0]).unwrap();
    assert_eq!(*plan.dst_desc(), plain(&[2, 3, 1, 5]).channels_last());
}

#[test]
fn each_operation_has_its_formula_and_its_identity() {
    let results = [-1.0, -0.5, 3.0, -4.0, -12.0, 7.0, 5.0, 25.0];
    let identities = [0.0, f64::NAN, f64::NEG_INFINITY, f64::INFINITY, 1.0, 0.0, 0.0, 0.0];
    for ((op, result), identity) in OPS.into_iter().zip(results).zip(identities) {
        let check = Check::exact().input(0, &[3.0, -4.0]);
        check.gives(&Reduction::new(&plain(&[3, 2]), op, &[1]), &[&[result]]);
        check.gives(&Reduction::new(&plain(&[3, 0]), op, &[1]), &[&[identity]]);
    }
}

#[test]
fn axes_need_not_be_neighbours() {
    let src: Vec<f64> = (1..=8).map(f64::from).collect();
    let sum = Reduction::new(&plain(&[2, 2, 2]), Sum, &[2, 0]);
    Check::exact().input(0, &src).gives(&sum, &[&[14.0, 22.0]]);
}

#[test]
fn nan_propagates() {
    for (op, position) in OPS.into_iter().flat_map(|op| [0, 33, 66].map(|at| (op, at))) {
        let mut src = [[1.0; 2]; 67];
        src[position] = [f64::NAN; 2];
        for axes in [&[0][..], &[0, 1]] {
            let reduction = Reduction::new(&plain(&[67, 2]), op, axes);
            Check::exact().input(0, src.as_flattened()).gives(&reduction, &[&[f64::NAN]]);
        }
    }
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let sum = |axes| Reduction::new(&plain(&[2, 3]), Sum, axes);
    let refusals = [
        (sum(&[2]), "[2] are not distinct axes of src f32[2, 3]"),
        (sum(&[1, 1]), "[1, 1] are not distinct axes of src f32[2, 3]"),
        (sum(&[1]).dst(&plain(&[2])), "dst is f32[2], but should have the dimensions [2, 1]"),
    ];
    for (reduction, reason) in refusals {
        assert_eq!(reduction.infer().unwrap_err().to_string(), format!("reduction: {reason}"));
    }
}
