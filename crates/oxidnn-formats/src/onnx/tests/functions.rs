//! A model's own functions.

use super::Value::Float;
use super::*;

/// The function of a file's graph, in the default domain.
fn function(name: &str, file: File) -> FunctionProto {
    let names = |ports: Vec<ValueInfoProto>| ports.into_iter().map(|port| port.name).collect();
    FunctionProto {
        name: name.into(),
        input: names(file.graph.input),
        output: names(file.graph.output),
        node: file.graph.node,
        opset_import: vec![OperatorSetIdProto { domain: String::new(), version: file.opset }],
        ..FunctionProto::default()
    }
}

/// One node, whose attribute `name` is the call's attribute `given`.
fn passing_on(op_type: &str, name: &str, given: &str) -> File {
    let file = File::single(17, op_type, &[], &[(name, Float(0.0))]);
    file.edit(|graph| graph.node[0].attribute[0].ref_attr_name = given.into())
}

fn with(functions: impl IntoIterator<Item = FunctionProto>, file: File) -> File {
    File { functions: functions.into_iter().collect(), ..file }
}

#[test]
fn an_attribute_reaches_a_function_within_a_function_or_takes_its_default() {
    let inner = function("Inner", passing_on("LeakyRelu", "alpha", "slope"));
    let mut outer = function("Outer", passing_on("Inner", "slope", "leak"));
    let calls = File::new(17).node("Outer", "x", "t", &[("leak", Float(0.5))]);
    let calls = calls.node("Outer", "t", "y", &[]);
    with([inner.clone(), outer.clone()], calls.clone()).gives(&scalar(-8f32), &[], &[-0.04]);

    let default = File::single(17, "", &[], &[("leak", Float(0.25))]);
    outer.attribute_proto = default.graph.node[0].attribute.clone();
    with([inner, outer], calls).gives(&scalar(-8f32), &[], &[-1.0]);
}

#[test]
fn a_function_has_its_own_names_and_opset_and_may_pass_inputs_on() {
    let body = File::new(11).ports("y,low,high", "x,y").node("Clip", "y,low,high", "clipped", &[]);
    let body = body.node("Unsqueeze", "clipped", "x", &[("axes", Value::Ints(&[0]))]);
    let calls = File::new(17).constant("one", &scalar(1f32)).node("Cap", "x,,one", "a,b", &[]);
    let file = with([function("Cap", body)], calls.node("Add", "a,b", "y", &[]));
    file.gives(&counting(&[3]), &[1, 3], &[0.0, 2.0, 3.0]);
}

#[test]
fn functions_that_never_end_or_that_explode_are_refused() {
    let call = |name: &str| File::single(17, name, &[], &[]);
    with([function("Again", call("Again"))], call("Again")).is_refused("nested more than 30 deep");
    with([function("Odd", call("Adam"))], call("Odd")).is_refused("not supported: Adam");
    let too_many = File::single(17, "One", &[scalar(1f32)], &[]);
    with([function("One", call("Relu"))], too_many).is_refused("does not fit the function");

    let doubling = |level: usize| {
        let (name, unread) = (format!("F{}", level + 1), ",x".repeat(999));
        let twice = File::new(17).node(&name, "x", "t", &[]).node(&name, "t", "y", &[]);
        function(&format!("F{level}"), twice.node("Sum", &format!("x{unread}"), "unread", &[]))
    };
    with((0..29).map(doubling), call("F0")).is_refused("with its functions inlined");
}
