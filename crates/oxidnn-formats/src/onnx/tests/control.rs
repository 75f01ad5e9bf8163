//! If, Loop and Scan, and shapes that depend on values.

use super::Value::{Int, Ints};
use super::*;
use oxidnn_ops::DataType::{Bool, I64};

fn block(inputs: &str, outputs: &str) -> File {
    File::new(17).ports(inputs, outputs)
}

fn branches(file: File, condition: &str, output: &str, [yes, no]: [File; 2]) -> File {
    file.node("If", condition, output, &[]).subgraph("else_branch", no).subgraph("then_branch", yes)
}

#[test]
fn a_branch_within_a_branch_reads_values_from_two_levels_up() {
    let inner = [
        block("", "p").node("Neg", "shifted", "p", &[]),
        block("", "q").node("Mul", "shifted,kept", "q", &[]),
    ];
    let outer = block("", "inner").node("Add", "later,w", "shifted", &[]);
    let file = block("x,first,second", "y").typed("first", Bool).typed("second", Bool);
    let file = file.constant("w", &scalar(10f32)).node("Relu", "x", "kept", &[]);
    let file = file.node("Add", "kept,kept", "later", &[]);
    let outer = [branches(outer, "second", "inner", inner), block("", "x")];
    let model = branches(file, "first", "y", outer).load().unwrap();
    for _ in 0..2 {
        for (flags, wanted) in [
            ([true, true], [-10.0, -14.0]),
            ([true, false], [0.0, 28.0]),
            ([false, true], [-1.0, 2.0]),
        ] {
            let (x, [first, second]) = (floats(&[2], &[-1.0, 2.0]), flags.map(scalar));
            assert_eq!(results(&model, &[&x, &first, &second])[0].1, wanted);
        }
    }
}

#[test]
fn more_choices_than_there_are_graphs_still_give_their_results() {
    let mut file = block("x,flags", "v6").typed("flags", Bool).node("Identity", "x", "v0", &[]);
    for at in 0..6 {
        let (flag, input) = (format!("flag{at}"), format!("v{at}"));
        file = file.constant(&format!("i{at}"), &scalar(at as i64));
        file = file.constant(&format!("c{at}"), &scalar((1 << at) as f32));
        file = file.node("Gather", &format!("flags,i{at}"), &flag, &[]);
        let add = block("", "sum").node("Add", &format!("{input},c{at}"), "sum", &[]);
        file = branches(file, &flag, &format!("v{}", at + 1), [add, block("", &input)]);
    }
    let model = file.load().unwrap();
    for bits in (0..64).chain(0..64) {
        let flags = Tensor::from_slice(&[6], &Vec::from_iter((0..6).map(|at| bits >> at & 1 == 1)));
        assert_eq!(results(&model, &[&scalar(0f32), &flags.unwrap()])[0].1, [bits as f32]);
    }
}

/// As PyTorch spells `squeeze(0)`.
#[test]
fn a_branch_on_a_size_is_fused_with_its_neighbours_and_may_change_the_rank() {
    let file = File::new(17).constant("one", &ints(&[1])).constant("zero", &ints(&[0]));
    let file = file.constant("w", &counting(&[2, 2])).node("MatMul", "x,w", "p", &[]);
    let file =
        file.node("Shape", "p", "rows", &[("end", Int(1))]).node("Equal", "rows,one", "c", &[]);
    let squeezed = block("", "s").node("Squeeze", "p,zero", "s", &[]);
    let model = branches(file, "c", "b", [squeezed, block("", "p")]).node("Relu", "b", "y", &[]);
    let model = model.load().unwrap();
    assert_eq!(steps(&model, &[&counting(&[3, 2])]), ["matmul+relu"]);
    assert_eq!(results(&model, &[&counting(&[1, 2])]), [(vec![2], vec![2.0, 3.0])]);
    assert_eq!(results(&model, &[&counting(&[2, 2])]), [(vec![2, 2], vec![2.0, 3.0, 6.0, 11.0])]);
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let broken = block("", "r").constant("shape", &ints(&[7])).node("Reshape", "w,shape", "r", &[]);
    let file = File::new(17).constant("w", &counting(&[2])).constant("zero", &scalar(0f32));
    let file = branches(file.node("Less", "x,zero", "c", &[]), "c", "y", [broken, block("", "w")]);
    let model = file.load().unwrap();
    assert_eq!(results(&model, &[&scalar(1f32)])[0].1, [0.0, 1.0]);
    assert!(model.run(&[&scalar(-1f32)]).unwrap_err().to_string().contains("cannot become [7]"));
}

/// Doubles `x` while it is below `limit`, and stacks each round's number.
fn doubling(inputs: &str) -> File {
    let body = block("i,go,state", "again,next,i").typed("i", I64);
    let body =
        body.node("Add", "state,state", "next", &[]).node("Less", "next,limit", "again", &[]);
    let file = block("x,trips,start", "y,rounds").typed("trips", I64).typed("start", Bool);
    file.constant("limit", &scalar(20f32))
        .node("Loop", inputs, "y,rounds", &[])
        .subgraph("body", body)
}

#[test]
fn a_loop_ends_by_its_count_or_by_its_condition() {
    let cases = [
        ("trips,start,x", 2, true, 2),
        ("trips,start,x", 9, true, 5),
        ("trips,start,x", 9, false, 0),
        ("trips,start,x", -3, true, 0),
        (",start,x", 0, true, 5),
        ("trips,,x", 9, false, 5),
        (",,x", 0, false, 5),
    ];
    for (inputs, trips, start, rounds) in cases {
        let model = doubling(inputs).load().unwrap();
        let given = [&scalar(1f32), &scalar(trips as i64), &scalar(start)];
        let numbers = Vec::from_iter((0..rounds).map(|round| round as f32));
        let wanted = [(vec![], vec![(1 << rounds) as f32]), (vec![rounds], numbers)];
        assert_eq!(results(&model, &given), wanted, "{inputs} with {trips} and {start}");
        assert_eq!(model.run(&given).unwrap()[1].data_type(), I64);
    }
}

#[test]
fn a_loop_s_state_may_grow_and_its_body_may_slice_by_the_round() {
    let body = block("i,go,state", "go,next").constant("zero", &ints(&[0]));
    let body =
        body.node("Unsqueeze", "i,zero", "end", &[]).node("Slice", "x,zero,end", "part", &[]);
    let body = body.node("Concat", "state,part", "next", &[("axis", Int(0))]);
    let file = File::new(17).constant("trips", &scalar(4i64)).constant("none", &counting(&[0]));
    let file = file.node("Loop", "trips,,none", "y", &[]).subgraph("body", body);
    file.gives(&floats(&[3], &[5.0, 6.0, 7.0]), &[6], &[5.0, 5.0, 6.0, 5.0, 6.0, 7.0]);
}

#[test]
fn the_round_s_number_has_the_rank_that_the_body_declares() {
    let body = block("i,go", "go,i").typed("i", I64).edit(|graph| {
        let declared = graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
        declared.shape.insert(Default::default()).dim.push(Default::default());
    });
    let file = File::new(17).constant("trips", &scalar(3i64)).node("Loop", "trips", "y", &[]);
    file.subgraph("body", body).gives(&scalar(0f32), &[3, 1], &[0.0, 1.0, 2.0]);
}

#[test]
fn a_loop_without_rounds_gives_the_type_and_the_sizes_that_its_parts_would_have() {
    let body = block("i,go", "go,part").node("Add", "row,i", "part", &[]);
    let body = body.edit(|graph| graph.output[1].r#type = None);
    let file = File::new(17).typed("x", I64).constant("row", &ints(&[1, 2, 3]));
    let model = file.node("Loop", "x", "y", &[]).subgraph("body", body).load().unwrap();
    for trips in [0, 2, 0] {
        let stacked = model.run(&[&scalar(trips as i64)]).unwrap().remove(0);
        assert_eq!((stacked.dims(), stacked.data_type()), (&[trips, 3][..], I64));
    }
}

#[test]
fn a_state_is_needed_only_if_something_that_is_read_depends_on_it() {
    let body = block("i,go,sum,step,idle", "go,next_sum,next_step,next_idle");
    let body = body.node("Add", "sum,step", "next_sum", &[]).node("Neg", "step", "next_step", &[]);
    let file =
        File::new(17).constant("trips", &scalar(2i64)).node("Loop", "trips,,x,x,x", "y,a,b", &[]);
    let file = file.subgraph("body", body.node("Det", "idle", "next_idle", &[]));
    file.gives(&scalar(5f32), &[], &[5.0]);
}

#[test]
fn what_an_endless_loop_stacks_reaches_the_size_limit() {
    let body = block("i,go", "go,x");
    let file = File::new(17).node("Loop", "", "y", &[]).subgraph("body", body);
    let device = Device::cpu().unwrap().with_size_limit(1 << 16);
    let error = Model::from_onnx_bytes(&file.bytes(), &device).unwrap().run(&[&counting(&[0])]);
    assert!(error.unwrap_err().to_string().contains("above the limit of 65536 bytes"));
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = block("sum,column", "next,unread,next").node("Add", "sum,column", "next", &[]);
    let body = body.node("Det", "sum", "unread", &[]);
    let attributes = [
        ("num_scan_inputs", Int(1)),
        ("scan_input_axes", Ints(&[-1])),
        ("scan_input_directions", Ints(&[1])),
        ("scan_output_axes", Ints(&[0, 1])),
        ("scan_output_directions", Ints(&[0, 1])),
    ];
    let file = File::new(17).constant("zeros", &floats(&[2], &[0.0; 2]));
    let file = file.node("Scan", "zeros,x", "total,unused,y", &attributes).subgraph("body", body);
    file.gives(&counting(&[2, 3]), &[2, 3], &[3.0, 3.0, 2.0, 12.0, 9.0, 5.0]);
}

#[test]
fn control_flow_that_does_not_fit_its_graphs_is_refused() {
    let node = |op_type, inputs| File::new(17).node(op_type, inputs, "y", &[]);
    node("If", "x").subgraph("then_branch", block("", "x")).is_refused("it has the graphs");
    node("Loop", ",,x")
        .subgraph("body", block("i,go", "go,x"))
        .is_refused("2 inputs and 2 outputs");
    node("Loop", ",,x")
        .subgraph("body", block("i,go,s", "go"))
        .is_refused("3 inputs and 1 outputs");
    node("Scan", "x")
        .subgraph("body", block("s", "s"))
        .is_refused("\"num_scan_inputs\" is missing");
    node("Relu", "x").subgraph("body", block("", "x")).is_refused("it has the graph \"body\"");
    branches(File::new(17), "x", "y", [block("", "x"), block("", "x")])
        .is_refused("not a single value");
    branches(File::new(17), "x", "y", [block("", "x"), block("", "z")])
        .is_refused("nothing defines \"z\"");
    branches(File::new(17), "x", "y", [block("", "x"), block("", "y")]).is_refused("a cycle");
}

#[test]
fn a_refusal_names_the_operators_within_subgraphs_that_an_output_needs() {
    let yes = block("", "a,b").node("Pack", "x", "a", &[]).node("Unneeded", "x", "b", &[]);
    let no = block("", "c,x").node("Adam", "x", "c", &[]);
    let file = branches(File::new(17).node("Unused", "x", "u", &[]), "x", "y,z", [yes, no]);
    file.is_refused("not supported: Adam, Pack");
    assert!(!file.load().unwrap_err().to_string().contains("Un"));
    File::single(17, "Relu", &[], &[]).node("Unused", "y", "u", &[]).gives(
        &scalar(2f32),
        &[],
        &[2.0],
    );
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| {
        let innermost = block("", "y").node("Neg", "x", "y", &[]);
        let wrap = |inner, _| branches(block("", "y"), "yes", "y", [inner, block("", "x")]);
        (0..depth).fold(innermost, wrap).ports("x", "y").constant("yes", &scalar(true))
    };
    nested(30).gives(&scalar(2f32), &[], &[-2.0]);
    nested(31).is_refused("nested more than 30 deep");
}

#[test]
fn layers_on_both_sides_of_a_nonzero_are_fused() {
    let file = File::new(17).constant("w", &floats(&[1, 1], &[2.0])).constant("b", &scalar(-3f32));
    let file = file.node("MatMul", "x,w", "p", &[]).node("Add", "p,b", "s", &[]);
    let file = file.node("Relu", "s", "r", &[]).node("NonZero", "r", "at", &[]);
    let file = file.node("Transpose", "at", "pairs", &[]).node("GatherND", "r,pairs", "g", &[]);
    // A size from before the NonZero is still part of the shape arithmetic after it.
    let file = file.node("Shape", "x", "width", &[("start", Int(1))]).constant("any", &ints(&[-1]));
    let file = file.node("Concat", "any,width", "shape", &[("axis", Int(0))]);
    let file = file.node("Reshape", "g,shape", "rows", &[]).node("MatMul", "rows,w", "q", &[]);
    let model = file.node("Relu", "q", "y", &[]).load().unwrap();
    for (len, wanted) in [(4, &[2.0, 6.0][..]), (2, &[]), (5, &[2.0, 6.0, 10.0])] {
        let x = counting(&[len, 1]);
        assert_eq!(results(&model, &[&x]), [(vec![wanted.len(), 1], wanted.to_vec())]);
        let mut steps = steps(&model, &[&x]);
        steps.retain(|step| step.starts_with("matmul") || step == "NonZero" || step == "Reshape");
        assert_eq!(steps, ["matmul+relu", "NonZero", "matmul+relu"]);
    }
}

#[test]
fn nonzero_has_a_row_for_each_axis() {
    let file = File::single(17, "NonZero", &[], &[]);
    file.gives(&scalar(3f32), &[0, 1], &[]);
    file.gives(&floats(&[2, 0], &[]), &[2, 0], &[]);
    file.gives(&floats(&[4], &[-0.0, f32::NAN, 0.0, 1e-30]), &[1, 2], &[1.0, 3.0]);
    let cube = floats(&[2, 2, 2], &[0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
    file.gives(&cube, &[3, 3], &[0.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 0.0, 1.0]);
}
