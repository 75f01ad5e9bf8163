//! Operators that address values by their indices.

use super::Value::Int;
use super::{File, counting, floats, ints};
use oxidnn_ops::Tensor;
use std::slice;

fn indices(dims: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

#[test]
fn elements_are_gathered_along_one_axis() {
    let gather = |dims: &[usize], values: &[i64], axis| {
        File::single(13, "GatherElements", &[indices(dims, values)], &[("axis", Int(axis))])
    };
    gather(&[2, 2], &[2, -3, 1, -1], -1).gives(&counting(&[2, 3]), &[2, 2], &[2.0, 0.0, 4.0, 5.0]);
    gather(&[1, 2], &[1, 0], 0).gives(&counting(&[2, 3]), &[1, 2], &[3.0, 1.0]);
    gather(&[1, 1, 1, 1], &[2], 3).is_refused("index 2 is outside an axis of 2");
    gather(&[1], &[0], 0).is_refused("equally many axes");
}

#[test]
fn tuples_of_indices_pick_and_replace_rows() {
    let (x, pairs) = (counting(&[2, 2, 2]), indices(&[2, 2], &[1, 0, 0, -1]));
    let gather = |batch| {
        File::single(13, "GatherND", slice::from_ref(&pairs), &[("batch_dims", Int(batch))])
    };
    gather(0).gives(&x, &[2, 2], &[4.0, 5.0, 2.0, 3.0]);
    gather(1).gives(&x, &[2], &[2.0, 5.0]);
    gather(2).is_refused("does not address");

    let scatter = |updates| File::single(13, "ScatterND", &[pairs.clone(), updates], &[]);
    let file = scatter(floats(&[2, 2], &[-1.0, -2.0, -3.0, -4.0]));
    file.gives(&x, &[2, 2, 2], &[0.0, 1.0, -3.0, -4.0, -1.0, -2.0, 6.0, 7.0]);
    let profile = file.load().unwrap().profile(&[&x]).unwrap();
    assert!(profile.iter().all(|step| step.implementation() != "eager"), "{profile:?}");
    scatter(counting(&[2, 2, 2])).is_refused("index 1 is outside an axis of 1");
}

#[test]
fn running_sums_go_either_way() {
    let (x, axis) = (floats(&[1, 5], &[1.0, 2.0, 4.0, 8.0, 16.0]), [ints(&[-1])]);
    let sums = |exclusive, reverse| {
        File::single(
            14,
            "CumSum",
            &axis,
            &[("exclusive", Int(exclusive)), ("reverse", Int(reverse))],
        )
    };
    sums(0, 0).gives(&x, &[1, 5], &[1.0, 3.0, 7.0, 15.0, 31.0]);
    sums(1, 1).gives(&x, &[1, 5], &[30.0, 28.0, 24.0, 16.0, 0.0]);
    sums(1, 0).gives(&counting(&[2, 0]), &[2, 0], &[]);
}

#[test]
fn triangles_keep_their_side_of_a_diagonal() {
    let x = counting(&[1, 2, 3]);
    File::single(14, "Trilu", &[], &[]).gives(&x, &[1, 2, 3], &[0.0, 1.0, 2.0, 0.0, 4.0, 5.0]);
    let lower = File::single(14, "Trilu", &[ints(&[-1])], &[("upper", Int(0))]);
    lower.gives(&x, &[1, 2, 3], &[0.0, 0.0, 0.0, 3.0, 0.0, 0.0]);
}
