use crate::ReduceOp::{self, *};
use crate::testing::{Check, plain};
use crate::{Primitive, Reduction};

const OPS: [ReduceOp; 8] = [Sum, Mean, Max, Min, Product, L1, L2, SumOfSquares];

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
