//! Whole files: their names, their order, their tensors, and what can be wrong with them.

use super::Value::{Int, Ints};
use super::*;
use crate::Error;
use crate::onnx::read_tensor;
use oxidnn_ops::Device;

/// `x.view(x.size(0), -1)` after a convolution, as PyTorch exports it.
fn classifier() -> File {
    File::new(13)
        .constant("weights", &counting(&[2, 1, 1, 1]))
        .node("Conv", "x,weights", "features", &[("strides", Ints(&[1, 1]))])
        .node("Identity", "features", "same", &[])
        .node("Relu", "same", "positive", &[])
        .node("Shape", "positive", "dims", &[])
        .node("Constant", "", "zero", &[("value_int", Int(0))])
        .node("Gather", "dims,zero", "size", &[])
        .constant("axes", &ints(&[0]))
        .node("Unsqueeze", "size,axes", "batch", &[])
        .node("Constant", "", "rest", &[("value_ints", Ints(&[-1]))])
        .node("Concat", "batch,rest", "shape", &[("axis", Int(0))])
        .node("Reshape", "positive,shape", "y", &[])
}

#[test]
fn shape_arithmetic_leaves_no_step() {
    let model = classifier().load().unwrap();
    for batch in [1, 3] {
        let x = counting(&[batch, 1, 1, 1]);
        assert_eq!(model.run(&[&x]).unwrap()[0].dims(), [batch, 2]);
        let profile = model.profile(&[&x]).unwrap();
        let steps = Vec::from_iter(profile.iter().map(|step| (step.layer(), step.operator())));
        assert_eq!(steps, [("features", "convolution+relu")]);
    }
}

#[test]
fn nodes_may_come_in_any_order() {
    classifier().edit(|graph| graph.node.reverse()).gives(
        &counting(&[2, 1, 1, 1]),
        &[2, 2],
        &[0.0, 0.0, 0.0, 1.0],
    );
}

#[test]
fn nodes_of_constants_run_when_the_model_is_loaded() {
    let file = File::new(13).constant("a", &counting(&[2])).constant("b", &counting(&[3]));
    let error =
        file.node("Add", "a,b", "sum", &[]).node("Add", "x,sum", "y", &[]).load().unwrap_err();
    assert!(matches!(error, Error::Layer { name, .. } if name == "sum"));
}

#[test]
fn a_shape_that_comes_from_the_data_runs_eagerly() {
    let file = File::new(13).node("Cast", "x", "dims", &[("to", Int(7))]).node(
        "ConstantOfShape",
        "dims",
        "y",
        &[],
    );
    let model = file.load().unwrap();
    for size in [2, 5] {
        assert_eq!(model.run(&[&floats(&[1], &[size as f32])]).unwrap()[0].dims(), [size]);
    }
}

#[test]
fn ports_leave_out_initializers_and_keep_open_sizes() {
    let file = classifier().edit(|graph| {
        let dim = [None, Some(1), Some(-1), Some(4)]
            .map(|dim_value| DimensionProto { dim_value, ..DimensionProto::default() })
            .into();
        let tensor_type =
            Some(TensorTypeProto { elem_type: 1, shape: Some(TensorShapeProto { dim }) });
        graph.input[0].r#type = Some(TypeProto { tensor_type, ..TypeProto::default() });
        graph.input.insert(0, declare("weights"));
    });
    let model = file.load().unwrap();
    let ports = model.inputs().iter().chain(model.outputs()).map(ToString::to_string);
    assert_eq!(Vec::from_iter(ports), ["x: f32[?, 1, ?, 4]", "y: f32[...]"]);
}

#[test]
fn tensors_are_read_from_raw_and_typed_fields() {
    for (data_type, own) in DATA_TYPES {
        let wanted = floats(&[3], &[1.0, 0.0, -2.0]).cast(own).unwrap();
        let raw = serialise("", &wanted);
        let mut typed = TensorProto { dims: vec![3], data_type, ..TensorProto::default() };
        match own {
            DataType::F32 => typed.float_data = wanted.to_vec().unwrap(),
            DataType::F64 => typed.double_data = wanted.to_vec().unwrap(),
            DataType::I64 => typed.int64_data = wanted.to_vec().unwrap(),
            DataType::U32 | DataType::U64 => {
                typed.uint64_data = wanted.cast(DataType::U64).unwrap().to_vec().unwrap();
            }
            DataType::F16 => typed.int32_data = vec![0x3c00, 0, 0xc000],
            DataType::Bf16 => typed.int32_data = vec![0x3f80, 0, 0xc000],
            _ => typed.int32_data = wanted.cast(DataType::I32).unwrap().to_vec().unwrap(),
        }
        for proto in [raw, typed] {
            let got = read_tensor(&proto.encode_to_vec()).unwrap();
            assert_eq!((got.desc(), got.to_bytes()), (wanted.desc(), wanted.to_bytes()));
        }
    }
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let file = File::new(13).node("Adam", "x", "a", &[]).node("Relu", "a", "b", &[]).node(
        "StringSplit",
        "b",
        "c",
        &[],
    );
    let file =
        file.node("Adam", "c", "y", &[]).edit(|graph| graph.node[1].domain = "com.example".into());
    file.is_refused("not supported: Adam, StringSplit, com.example.Relu");
}

#[test]
fn inconsistent_files_are_refused() {
    let weights =
        |change: fn(&mut TensorProto)| classifier().edit(|graph| change(&mut graph.initializer[0]));
    weights(|tensor| tensor.dims[0] = 1 << 18).is_refused("but 8 bytes were given");
    weights(|tensor| tensor.dims = vec![i64::MAX; 4]).is_refused("above the limit");
    weights(|tensor| tensor.dims[0] = -2)
        .is_refused(r#""weights": ONNX tensor: [-2, 1, 1, 1] are no dimensions"#);
    weights(|tensor| tensor.data_type = 8).is_refused("element type 8");

    File::new(13)
        .node("Add", "x,z", "y", &[])
        .node("Relu", "y", "z", &[])
        .is_refused("depends on a cycle");
    File::new(13).node("Relu", "z", "y", &[]).is_refused(r#"nothing defines "z""#);
    File::new(13).node("Relu", "x", "x", &[]).is_refused(r#""x" is defined twice"#);
    File::single(6, "Relu", &[], &[]).is_refused("it has opset 6");
    let named = classifier().edit(|graph| graph.node[0].name = "stem".into());
    named
        .edit(|graph| graph.initializer[0].dims = vec![1, 2, 1, 1])
        .is_refused(r#"in layer "stem": convolution"#);
}

#[test]
fn other_files_are_refused() {
    let message = |bytes: &[u8]| {
        Model::from_onnx_bytes(bytes, &Device::cpu().unwrap()).unwrap_err().to_string()
    };
    assert!(message(b"").contains("no graph"));
    assert!(message(b"<!DOCTYPE html>").contains("corrupt or not ONNX"));
    assert!(
        message(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
            .contains("git lfs pull")
    );
    assert!(
        Model::load("no such.onnx")
            .unwrap_err()
            .to_string()
            .starts_with("cannot read no such.onnx: ")
    );
}

#[test]
fn a_damaged_file_gives_an_error_or_runs() {
    let (bytes, x) = (classifier().bytes(), counting(&[2, 1, 2, 2]));
    for position in 0..bytes.len() {
        assert!(Model::from_onnx_bytes(&bytes[..position], &Device::cpu().unwrap()).is_err());
        for flipped in [0x01, 0x08, 0x80] {
            let mut damaged = bytes.clone();
            damaged[position] ^= flipped;
            if let Ok(outputs) = Model::from_onnx_bytes(&damaged, &Device::cpu().unwrap())
                .and_then(|model| model.run(&[&x]))
            {
                assert_eq!(outputs.len(), 1);
            }
        }
    }
}

#[test]
fn an_output_may_be_just_a_name() {
    let file = File::single(13, "Relu", &[], &[]).edit(|graph| graph.output[0].r#type = None);
    assert_eq!(file.load().unwrap().outputs()[0].to_string(), "y: ?[...]");
    file.gives(&super::floats(&[2], &[-1.0, 2.0]), &[2], &[0.0, 2.0]);
}

#[test]
fn folded_constants_share_one_limit() {
    let file = File::new(13)
        .constant("a", &super::counting(&[100]))
        .node("Neg", "a", "b", &[])
        .node("Abs", "a", "c", &[])
        .node("Sum", "b,c,x", "y", &[]);
    let load = |limit| {
        Model::from_onnx_bytes(&file.bytes(), &Device::cpu().unwrap().with_size_limit(limit))
    };
    assert!(load(800).is_ok());
    assert!(load(799).unwrap_err().to_string().contains("above the limit of 799 bytes"));
}
