//! One graph for all sizes.

use super::Value::{Int, Text};
use super::*;
use oxidnn_ops::kernel::{Backend, Key, Registry};
use oxidnn_ops::ops::{Cast, Concat, Gather, Matmul, Softmax};
use oxidnn_ops::{Error, Operator};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Runs one model on each set of shapes in turn, which must give what a new model gives. Returns
/// the steps for each.
#[track_caller]
fn in_turn<const N: usize>(file: &File, shapes: &[[&[usize]; N]]) -> Vec<String> {
    let model = file.load().unwrap();
    let steps = shapes.iter().map(|shapes| {
        let inputs = shapes.map(counting);
        let inputs = inputs.each_ref();
        assert_eq!(results(&model, &inputs), results(&file.load().unwrap(), &inputs), "{shapes:?}");
        steps(&model, &inputs).join(" ")
    });
    steps.collect()
}

fn convolution(file: File, input: &str, output: &str) -> File {
    file.constant("w", &counting(&[2, 2, 1])).node("Conv", &format!("{input},w"), output, &[])
}

#[test]
fn a_fused_step_comes_apart_where_its_operand_broadcasts_otherwise() {
    let file = convolution(File::new(17).ports("x,z", "y"), "x", "c");
    let file = file.node("Add", "c,z", "s", &[]).node("Relu", "s", "y", &[]);
    let shapes: [[&[usize]; 2]; 4] =
        [[&[1, 2, 3]; 2], [&[1, 2, 1], &[1, 2, 4]], [&[2, 2, 3], &[2, 1, 3]], [&[2, 2, 5]; 2]];
    let (fused, apart) = ("convolution+add+relu", "convolution add relu");
    assert_eq!(in_turn(&file, &shapes), [fused, apart, apart, fused]);
}

#[test]
fn attention_is_one_step_only_while_its_mask_does_not_widen_the_scores() {
    let file = File::new(17).ports("x,mask", "y").node("MatMul", "x,x", "p", &[]);
    let file = file.node("Add", "p,mask", "s", &[]).node("Softmax", "s", "w", &[]);
    let file = file.node("MatMul", "w,x", "y", &[]);
    let shapes: [[&[usize]; 2]; 3] =
        [[&[1, 3, 3], &[1, 1, 3]], [&[2, 4, 4], &[2, 4, 1]], [&[1, 2, 2], &[2, 1, 1]]];
    let steps = in_turn(&file, &shapes);
    assert_eq!(steps, ["attention", "attention", "matmul add softmax matmul"]);
}

#[test]
fn looking_at_a_shape_does_not_stop_fusion() {
    let file = convolution(File::new(17), "x", "c").node("Shape", "c", "shape", &[]);
    let file = file.node("Relu", "c", "r", &[]).node("Flatten", "r", "f", &[]);
    let file = file.node("Reshape", "f,shape", "y", &[]);
    assert_eq!(in_turn(&file, &[[&[1, 2, 3]], [&[3, 2, 5]]]), ["convolution+relu"; 2]);
}

#[test]
fn padding_and_repetition_are_folded_for_all_sizes() {
    let padded = File::new(17).constant("pads", &ints(&[0, 0, 1, 0, 0, 2]));
    let padded = convolution(padded.node("Pad", "x,pads", "p", &[]), "p", "y");
    assert_eq!(in_turn(&padded, &[[&[1, 2, 3]], [&[3, 2, 5]]]), ["convolution"; 2]);

    let pyramid = File::new(17).ports("x,z", "y").constant("by", &floats(&[3], &[1.0, 1.0, 2.0]));
    let modes =
        [("coordinate_transformation_mode", Text("asymmetric")), ("nearest_mode", Text("floor"))];
    let pyramid = pyramid.node("Resize", "x,,by", "r", &modes).node("Sub", "z,r", "y", &[]);
    let shapes: [[&[usize]; 2]; 3] =
        [[&[1, 2, 3], &[1, 2, 6]], [&[2, 2, 4], &[2, 2, 8]], [&[1, 2, 3], &[1, 2, 1]]];
    assert_eq!(in_turn(&pyramid, &shapes), ["sub", "sub", "resize sub"]);
}

#[test]
fn a_rank_that_depends_on_the_sizes_gets_a_graph_of_its_own() {
    let file = File::new(17).node("Squeeze", "x", "s", &[]).node("Transpose", "s", "y", &[]);
    in_turn(&file, &[[&[2, 3, 4]], [&[2, 1, 4]], [&[1, 1, 1]], [&[3, 2, 2]], [&[4, 2]]]);
}

#[test]
fn checks_of_sizes_hold_for_later_calls_too() {
    let file = File::new(17).ports("x,c", "y").constant("w", &counting(&[2, 2]));
    let model = file.node("Gemm", "x,w,c", "y", &[]).load().unwrap();
    assert_eq!(steps(&model, &[&counting(&[3, 2]), &counting(&[3, 2])]), ["matmul+add"]);
    let error = model.run(&[&counting(&[1, 2]), &counting(&[3, 2])]).unwrap_err();
    assert!(error.to_string().contains("does not fill [1, 2]"), "{error}");
}

/// Counts how often the operator is prepared.
fn watch<Watched: Operator>(registry: &mut Registry) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    registry.register(Key::new(Backend::Cpu), move |op: &Watched, _| {
        counter.fetch_add(1, Relaxed);
        Err(Error::unsupported(op.name(), "this kernel only watches"))
    });
    count
}

#[test]
fn a_new_shape_prepares_only_the_steps_that_it_changes_and_those_once_for_all_layers() {
    let mut registry = Registry::builtin();
    let counts = [watch::<Matmul>(&mut registry), watch::<Softmax>(&mut registry)];
    let device = Device::cpu().unwrap().with_registry(registry).with_cache_limit(0);

    let file = File::new(17).ports("x,past", "y").constant("w", &counting(&[2, 2]));
    let file =
        file.node("MatMul", "x,w", "p", &[]).node("Concat", "past,p", "s0", &[("axis", Int(0))]);
    let layer =
        |file: File, at| file.node("Softmax", &format!("s{at}"), &format!("s{}", at + 1), &[]);
    let file = (0..5).fold(file, layer).node("Identity", "s5", "y", &[]).node("Neg", "p", "n", &[]);
    let model = Model::from_onnx_bytes(&file.ports("x,past", "y,n").bytes(), &device).unwrap();
    let prepared = [3, 4, 5, 4].map(|past| {
        model.run(&[&counting(&[1, 2]), &counting(&[past, 2])]).unwrap();
        counts.each_ref().map(|count| count.swap(0, Relaxed))
    });
    assert_eq!(prepared, [[1, 1], [0, 1], [0, 1], [0, 0]]);
}

#[test]
fn a_shape_that_is_an_input_is_read_anew_on_each_call() {
    let file = File::new(17).ports("x,shape", "y").typed("shape", DataType::I64);
    let model =
        file.node("Reshape", "x,shape", "r", &[]).node("Softmax", "r", "y", &[]).load().unwrap();
    for shape in [&[2, 3][..], &[3, 2], &[6], &[2, 3]] {
        let y = model.run(&[&counting(&[6]), &ints(shape)]).unwrap().remove(0);
        assert!(y.dims().iter().map(|&size| size as i64).eq(shape.iter().copied()));
    }
}

#[test]
fn arithmetic_that_only_moves_sizes_runs_no_kernel() {
    let mut registry = Registry::builtin();
    let counts = [
        watch::<Cast>(&mut registry),
        watch::<Concat>(&mut registry),
        watch::<Gather>(&mut registry),
    ];
    let device = Device::cpu().unwrap().with_registry(registry).with_cache_limit(0);

    let file = File::new(17).ports("x,z", "y").constant("ends", &ints(&[-1, 0]));
    let file = file
        .constant("back", &ints(&[-1]))
        .constant("far", &ints(&[-9]))
        .constant("first", &ints(&[0]));
    let file =
        file.node("Shape", "x", "of_x", &[]).node("Shape", "z", "of_z", &[("start", Int(1))]);
    let file = file.node("Slice", "of_z,back,far,first,back", "reversed", &[]);
    let file = file.node("Cast", "of_x", "narrow", &[("to", Int(6))]).node(
        "Gather",
        "narrow,ends",
        "picked",
        &[],
    );
    let file = file.node("Cast", "picked", "wide", &[("to", Int(7))]);
    let file = file.node("Concat", "wide,far,reversed", "y", &[("axis", Int(0))]);
    let model = Model::from_onnx_bytes(&file.bytes(), &device).unwrap();
    let sizes = |x: &[usize], z: &[usize]| {
        let [x, z] = [x, z].map(|dims| Tensor::zeros(dims, DataType::F32).unwrap());
        model.run(&[&x, &z]).unwrap()[0].to_vec::<i64>().unwrap()
    };
    assert_eq!(sizes(&[2, 3, 4], &[5, 6, 7]), [4, 2, -9, 7, 6]);
    counts.iter().for_each(|count| count.store(0, Relaxed));
    assert_eq!(sizes(&[1, 2, 9], &[1, 3, 8]), [9, 1, -9, 8, 3]);
    // The cast keeps the low bits.
    assert_eq!(sizes(&[0, 1, (1 << 32) + 5], &[1, 1, 2]), [5, 0, -9, 2, 1]);
    assert_eq!(counts.map(|count| count.load(Relaxed)), [0; 3]);
}
