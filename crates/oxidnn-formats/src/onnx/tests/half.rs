//! Models in `f16` and `bf16`, which keep `f32` between their nodes.

use super::Value::{Int, Ints};
use super::*;
use oxidnn_ops::DataType::{Bf16, F16, F32};

fn half(values: &[f32]) -> Tensor {
    floats(&[values.len()], values).cast(F16).unwrap()
}

fn file() -> File {
    File::new(17).typed("x", F16).typed("y", F16)
}

#[track_caller]
fn assert_gives(file: File, x: &[f32], wanted: &[f32]) {
    let y = file.load().unwrap().run(&[&half(x)]).unwrap().remove(0);
    assert_eq!(y.to_bytes().unwrap(), half(wanted).to_bytes().unwrap(), "{y:?} of {x:?}");
}

#[test]
fn squares_sums_and_powers_may_pass_the_range_of_f16() {
    let norm =
        file().node("Mul", "x,x", "p", &[]).node("ReduceMean", "p", "m", &[("axes", Ints(&[-1]))]);
    let norm = norm.node("Sqrt", "m", "r", &[]).node("Div", "x,r", "y", &[]);
    assert_gives(norm, &[700.0, 0.0, 0.0, 0.0], &[2.0, 0.0, 0.0, 0.0]);
    let masked = file().constant("mask", &half(&[-65504.0])).node("Add", "x,mask", "s", &[]);
    assert_gives(masked.node("Softmax", "s", "y", &[]), &[-20.0, -20.0], &[0.5, 0.5]);
    let power = file().constant("e", &half(&[-2.0])).node("Pow", "x,e", "y", &[]);
    assert_gives(power, &[300.0], &[1.0 / 90000.0]);
}

#[test]
fn the_state_of_a_loop_stays_in_f32_too() {
    let body = File::new(17).ports("i,go,state", "go,next").node("Mul", "state,state", "next", &[]);
    let looped = file().constant("trips", &scalar(2i64)).node("Loop", "trips,,x", "p", &[]);
    let roots =
        looped.subgraph("body", body).node("Sqrt", "p", "r", &[]).node("Sqrt", "r", "y", &[]);
    assert_gives(roots, &[256.0], &[256.0]);
}

#[test]
fn a_cast_to_a_half_type_rounds() {
    let to = |data_type| [("to", Int(code(data_type).into()))];
    let squared = |file: File| file.node("Mul", "x,x", "p", &[]).node("Sqrt", "c", "y", &[]);
    assert_gives(squared(file().node("Cast", "p", "c", &to(F16))), &[512.0], &[f32::INFINITY]);
    let wide = file().node("Cast", "p", "wide", &to(F32));
    assert_gives(
        squared(wide.clone().node("Cast", "wide", "c", &to(F16))),
        &[512.0],
        &[f32::INFINITY],
    );
    assert_gives(squared(wide.node("CastLike", "wide,p", "c", &[])), &[512.0], &[f32::INFINITY]);
    File::single(17, "Cast", &[], &to(Bf16)).gives(&scalar(257f32), &[], &[256.0]);
}

#[test]
fn an_output_without_a_declared_type_has_the_one_that_its_node_gives() {
    let norm = file().ports("x", "y,mean").typed("x", F16).constant("gain", &half(&[1.0]));
    let norm = norm.node("LayerNormalization", "x,gain", "y,mean", &[]);
    let model =
        norm.edit(|graph| graph.output.iter_mut().for_each(|port| port.r#type = None)).load();
    let outputs = model.unwrap().run(&[&half(&[1.0, 3.0])]).unwrap();
    assert_eq!([outputs[0].data_type(), outputs[1].data_type()], [F16, F32]);
}

#[test]
fn gelu_is_recognised_by_constants_that_are_as_exact_as_their_type_allows() {
    let gelu = |data_type, root: f32| {
        let number = |value: f32| scalar(value).cast(data_type).unwrap();
        let file = File::new(17).typed("x", data_type).typed("y", data_type);
        let file = file.constant("root", &number(root)).constant("one", &number(1.0));
        let file = file.constant("half", &number(0.5)).node("Div", "x,root", "d", &[]);
        let file = file.node("Erf", "d", "e", &[]).node("Add", "e,one", "gate", &[]);
        let file = file.node("Mul", "x,gate", "p", &[]).node("Mul", "p,half", "y", &[]);
        steps(&file.load().unwrap(), &[&number(1.0)]).contains(&"gelu".into())
    };
    let root = std::f32::consts::SQRT_2;
    assert!(gelu(F16, root) && gelu(Bf16, root));
    assert!(!gelu(F16, 1.42) && !gelu(F32, 1.4140625));
}
