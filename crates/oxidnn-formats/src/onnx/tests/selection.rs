//! Operators that compare, rank, pick and repeat.

use super::Value::{Float, Int, Ints, Text};
use super::{File, counting, floats, ints};
use std::slice;

#[test]
fn an_embedding_and_a_mask_are_planned() {
    let file = File::new(13)
        .constant("table", &counting(&[3, 2]))
        .constant("zero", &ints(&[0]))
        .constant("filler", &floats(&[], &[-1.0]))
        .node("Cast", "x", "ids", &[("to", Int(7))])
        .node("Gather", "table,ids", "rows", &[])
        .node("Greater", "ids,zero", "is_word", &[])
        .node("Not", "is_word", "is_padding", &[])
        .node("Pow", "rows,x", "powers", &[])
        .node("Where", "is_padding,filler,powers", "y", &[]);
    let x = floats(&[2], &[0.0, 2.0]);
    file.gives(&x, &[2, 2], &[-1.0, 1.0, -1.0, 25.0]);
    let profile = file.load().unwrap().profile(&[&x]).unwrap();
    assert!(profile.iter().all(|step| step.implementation() != "eager"), "{profile:?}");
}

#[test]
fn rankings_break_ties_as_they_are_told() {
    let x = floats(&[1, 4], &[3.0, 1.0, 3.0, 1.0]);
    let last = [("axis", Int(1)), ("select_last_index", Int(1)), ("keepdims", Int(0))];
    File::single(13, "ArgMax", &[], &last[..1]).gives(&x, &[1, 1], &[0.0]);
    File::single(13, "ArgMin", &[], &last).gives(&x, &[1], &[3.0]);
    File::single(13, "Hardmax", &[], &[]).gives(&x, &[1, 4], &[1.0, 0.0, 0.0, 0.0]);
    File::new(9).node("TopK", "x", "top,y", &[("k", Int(3))]).gives(&x, &[1, 3], &[0.0, 2.0, 1.0]);
    File::single(11, "TopK", &[ints(&[1])], &[("largest", Int(0))]).gives(&x, &[1, 1], &[1.0]);
}

#[test]
fn nan_is_last_among_the_smallest_but_wins_both_arg_operators() {
    let x = floats(&[5], &[1.0, f32::NAN, 0.0, f32::NAN, 2.0]);
    let smallest = File::new(11).constant("k", &ints(&[4]));
    smallest.node("TopK", "x,k", "top,y", &[("largest", Int(0))]).gives(
        &x,
        &[4],
        &[2.0, 0.0, 4.0, 1.0],
    );
    for op in ["ArgMin", "ArgMax"] {
        File::single(13, op, &[], &[]).gives(&x, &[1], &[1.0]);
        File::single(13, op, &[], &[("select_last_index", Int(1))]).gives(&x, &[1], &[3.0]);
    }
}

#[test]
fn max_pool_gives_positions_in_the_whole_input() {
    let pool = |order| {
        let window = [
            ("kernel_shape", Ints(&[2, 2])),
            ("strides", Ints(&[2, 2])),
            ("pads", Ints(&[0, 1, 0, 0])),
            ("storage_order", Int(order)),
        ];
        File::new(12).node("MaxPool", "x", "greatest,y", &window)
    };
    pool(0).gives(&counting(&[2, 1, 2, 3]), &[2, 1, 1, 2], &[3.0, 5.0, 9.0, 11.0]);
    pool(1).gives(&counting(&[2, 1, 2, 3]), &[2, 1, 1, 2], &[1.0, 5.0, 7.0, 11.0]);
}

#[test]
fn pads_add_and_remove() {
    let x = counting(&[3]);
    File::single(10, "Pad", &[], &[("pads", Ints(&[1, -1])), ("value", Float(9.0))]).gives(
        &x,
        &[3],
        &[9.0, 0.0, 1.0],
    );
    File::single(13, "Pad", &[ints(&[-1, 1])], &[("mode", Text("reflect"))]).gives(
        &x,
        &[3],
        &[1.0, 2.0, 1.0],
    );
    File::single(13, "Pad", &[ints(&[-4, 2])], &[]).gives(&x, &[1], &[0.0]);
    File::single(13, "Pad", &[ints(&[0, 0, 0, -3, 0, 0, 0, 0])], &[])
        .is_refused("remove more than an axis of 2");
}

#[test]
fn blocks_move_between_depth_and_space() {
    let (x, side) = (counting(&[1, 8, 1, 1]), ("blocksize", Int(2)));
    File::single(9, "DepthToSpace", &[], &[side]).gives(
        &x,
        &[1, 2, 2, 2],
        &[0.0, 2.0, 4.0, 6.0, 1.0, 3.0, 5.0, 7.0],
    );
    for mode in ["DCR", "CRD"].map(|mode| ("mode", Text(mode))) {
        let there_and_back = File::new(28).node("DepthToSpace", "x", "image", &[side, mode]);
        let x = counting(&[1, 8, 2, 3]);
        there_and_back.node("SpaceToDepth", "image", "y", &[side, mode]).gives(
            &x,
            x.dims(),
            &x.to_vec().unwrap(),
        );
    }
    File::single(13, "Tile", &[ints(&[2, 2])], &[]).gives(
        &counting(&[2, 1]),
        &[4, 2],
        &[0.0, 0.0, 1.0, 1.0].repeat(2),
    );
}

#[test]
fn group_norm_scales_groups_until_opset_21() {
    let (x, settings) =
        (floats(&[1, 2, 1], &[1.0, 5.0]), [("num_groups", Int(1)), ("epsilon", Float(0.0))]);
    let both = |values: &[f32]| [values; 2].map(|values| floats(&[values.len()], values));
    File::single(18, "GroupNormalization", &both(&[2.0]), &settings).gives(
        &x,
        &[1, 2, 1],
        &[0.0, 4.0],
    );
    File::single(21, "GroupNormalization", &both(&[2.0, 3.0]), &settings).gives(
        &x,
        &[1, 2, 1],
        &[0.0, 6.0],
    );
}

#[test]
fn any_axis_is_resized_with_any_filter() {
    let (x, none) = (floats(&[4], &[0.0, 8.0, 0.0, 0.0]), floats(&[0], &[]));
    let to = |size, attributes: &[_]| {
        File::single(19, "Resize", &[none.clone(), none.clone(), ints(&[size])], attributes)
    };
    to(2, &[]).gives(&x, &[2], &[0.0, 0.0]);
    to(2, &[("mode", Text("cubic"))]).gives(&x, &[2], &[4.75, -0.75]);
    to(2, &[("mode", Text("linear")), ("antialias", Int(1))]).gives(&x, &[2], &[3.0, 1.0]);
    let both_ways = File::single(10, "Resize", &[floats(&[2], &[2.0, 0.6])], &[]);
    both_ways.gives(&counting(&[1, 4]), &[2, 2], &[0.0, 2.0, 0.0, 2.0]);
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_tensor() {
    let huge = ints(&[1 << 10, 1 << 10, 1 << 10, 1 << 10]);
    File::single(13, "Tile", slice::from_ref(&huge), &[]).is_refused("limit of 17179869184 bytes");
    let filled = File::new(13).constant("shape", &huge).node("ConstantOfShape", "shape", "y", &[]);
    filled.is_refused("limit of 17179869184 bytes");
    let range = |limit, step| {
        let file = File::new(13).constant("start", &ints(&[0])).constant("limit", &ints(&[limit]));
        file.constant("step", &ints(&[step])).node("Range", "start,limit,step", "y", &[])
    };
    range(-5, -2).gives(&counting(&[]), &[3], &[0.0, -2.0, -4.0]);
    range(i64::MAX, 1).is_refused("above the limit of 16777216");
    range(1, 0).is_refused("do not reach its limit");
    File::single(13, "Reshape", &[ints(&[[4].as_slice(), &[1; 16]].concat())], &[])
        .is_refused("rank 17");
}

#[test]
fn a_window_may_overhang_a_small_image_by_less_than_its_stride() {
    let x = floats(&[1, 1, 2, 2], &[1.0, 2.0, 3.0, 6.0]);
    let window = |stride| [("kernel_shape", Ints(&[3, 2])), ("strides", Ints(stride))];
    File::single(13, "AveragePool", &[], &window(&[3, 2])).gives(&x, &[1, 1, 1, 1], &[3.0]);
    File::single(13, "MaxPool", &[], &window(&[2, 2])).gives(&x, &[1, 1, 1, 1], &[6.0]);
    File::single(13, "MaxPool", &[], &window(&[1, 1])).is_refused("does not fit");
}

#[test]
fn the_hardmax_of_nothing_is_empty() {
    File::single(13, "Hardmax", &[], &[]).gives(&counting(&[2, 0]), &[2, 0], &[]);
}

#[test]
fn packing_shared_weights_does_not_change_what_their_other_readers_see() {
    let file = File::new(17).constant("w", &floats(&[2, 64], &[1e-40; 128])).ports("x", "p,y");
    let file = file.node("MatMul", "x,w", "p", &[]).node("ArgMax", "x", "at", &[("axis", Int(1))]);
    let model = file.node("Gather", "w,at", "y", &[]).load().unwrap();
    assert_eq!(model.run(&[&counting(&[1, 2])]).unwrap()[1].to_vec::<f32>().unwrap(), [1e-40; 64]);
}
