//! Small ONNX files, built here.

mod control;
mod external;
mod files;
mod functions;
mod half;
mod indexing;
mod open_sizes;
mod operators;
mod quantised;
mod resize;
mod selection;
mod types;

use super::proto::*;
use super::tensor::DATA_TYPES;
use oxidnn::{Model, Result};
use oxidnn_ops::{DataType, Device, Tensor};
use prost::Message;

/// An attribute's value.
#[derive(Clone, Copy)]
enum Value {
    Int(i64),
    Ints(&'static [i64]),
    Float(f32),
    Text(&'static str),
}

/// A model with the input `x`, of floats in any shape, and the output `y`.
#[derive(Clone)]
struct File {
    opset: i64,
    graph: GraphProto,
    functions: Vec<FunctionProto>,
}

fn declare(name: &str) -> ValueInfoProto {
    let tensor_type = Some(TensorTypeProto { elem_type: 1, shape: None });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }),
    }
}

fn code(data_type: DataType) -> i32 {
    DATA_TYPES.iter().find(|known| known.1 == data_type).unwrap().0
}

/// The operators of a model's steps on these inputs, but for reorders.
fn steps(model: &Model, inputs: &[&Tensor]) -> Vec<String> {
    let profile = model.profile(inputs).unwrap();
    profile.iter().map(|step| step.operator().to_owned()).filter(|name| name != "reorder").collect()
}

/// The dimensions and the values of each output.
fn results(model: &Model, inputs: &[&Tensor]) -> Vec<(Vec<usize>, Vec<f32>)> {
    let values = |y: &Tensor| (y.dims().to_vec(), y.cast(DataType::F32).unwrap().to_vec().unwrap());
    model.run(inputs).unwrap().iter().map(values).collect()
}

fn scalar<T: oxidnn_ops::Element>(value: T) -> Tensor {
    Tensor::from_slice(&[], &[value]).unwrap()
}

fn serialise(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.dims().iter().map(|&size| size as i64).collect(),
        data_type: code(tensor.data_type()),
        raw_data: tensor.to_bytes().unwrap().into(),
        ..TensorProto::default()
    }
}

fn floats(dims: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

/// 0, 1, 2 and so on.
fn counting(dims: &[usize]) -> Tensor {
    floats(dims, &Vec::from_iter((0..dims.iter().product()).map(|value: usize| value as f32)))
}

impl File {
    fn new(opset: i64) -> File {
        File {
            opset,
            functions: Vec::new(),
            graph: GraphProto {
                input: vec![declare("x")],
                output: vec![declare("y")],
                ..GraphProto::default()
            },
        }
    }

    /// One node, of `x` and then `constants`.
    fn single(
        opset: i64,
        op_type: &str,
        constants: &[Tensor],
        attributes: &[(&str, Value)],
    ) -> File {
        let (mut file, mut inputs) = (File::new(opset), String::from("x"));
        for (index, constant) in constants.iter().enumerate() {
            file = file.constant(&format!("c{index}"), constant);
            inputs += &format!(",c{index}");
        }
        file.node(op_type, &inputs, "y", attributes)
    }

    fn constant(mut self, name: &str, tensor: &Tensor) -> File {
        self.graph.initializer.push(serialise(name, tensor));
        self
    }

    /// The names of inputs and outputs have commas between them.
    fn node(
        mut self,
        op_type: &str,
        inputs: &str,
        outputs: &str,
        attributes: &[(&str, Value)],
    ) -> File {
        let attribute = |&(name, value): &(&str, Value)| {
            let of = |kind| AttributeProto {
                name: name.into(),
                r#type: kind as i32,
                ..AttributeProto::default()
            };
            match value {
                Value::Int(i) => AttributeProto { i, ..of(AttributeType::Int) },
                Value::Ints(ints) => {
                    AttributeProto { ints: ints.into(), ..of(AttributeType::Ints) }
                }
                Value::Float(f) => AttributeProto { f, ..of(AttributeType::Float) },
                Value::Text(text) => AttributeProto { s: text.into(), ..of(AttributeType::String) },
            }
        };
        self.graph.node.push(NodeProto {
            op_type: op_type.into(),
            input: inputs.split_terminator(',').map(String::from).collect(),
            output: outputs.split(',').map(String::from).collect(),
            attribute: attributes.iter().map(attribute).collect(),
            ..NodeProto::default()
        });
        self
    }

    /// Casts `x` to this type before the first node reads it.
    fn on(mut self, data_type: DataType) -> File {
        self.graph.node[0].input[0] = "typed".into();
        self.node("Cast", "x", "typed", &[("to", Value::Int(code(data_type).into()))])
    }

    /// Declares other inputs and outputs.
    fn ports(mut self, inputs: &str, outputs: &str) -> File {
        let ports = |names: &str| names.split_terminator(',').map(declare).collect();
        (self.graph.input, self.graph.output) = (ports(inputs), ports(outputs));
        self
    }

    /// Gives the input or output with this name another type.
    fn typed(mut self, name: &str, data_type: DataType) -> File {
        let ports = self.graph.input.iter_mut().chain(&mut self.graph.output);
        for port in ports.filter(|port| port.name == name) {
            port.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = code(data_type);
        }
        self
    }

    /// Gives the last node an attribute that is the graph of `file`.
    fn subgraph(mut self, name: &str, file: File) -> File {
        let (name, g, r#type) = (name.into(), Some(file.graph.into()), AttributeType::Graph as i32);
        let attribute = AttributeProto { name, g, r#type, ..AttributeProto::default() };
        self.graph.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    fn edit(mut self, change: impl FnOnce(&mut GraphProto)) -> File {
        change(&mut self.graph);
        self
    }

    fn bytes(&self) -> Vec<u8> {
        let import =
            |(domain, version): (&str, _)| OperatorSetIdProto { domain: domain.into(), version };
        let opset_import = [("com.example.unused", 1), ("", self.opset)].map(import).into();
        let functions = self.functions.clone();
        ModelProto {
            graph: Some(self.graph.clone()),
            opset_import,
            functions,
            ..ModelProto::default()
        }
        .encode_to_vec()
    }

    fn load(&self) -> Result<Model> {
        Model::from_onnx_bytes(&self.bytes(), &Device::cpu().unwrap())
    }

    #[track_caller]
    fn gives(&self, x: &Tensor, dims: &[usize], wanted: &[f32]) {
        let y = self.load().unwrap().run(&[x]).unwrap().remove(0);
        let got: Vec<f32> = y.cast(DataType::F32).unwrap().to_vec().unwrap();
        let close =
            |(got, wanted): (&f32, &f32)| (got - wanted).abs() <= 2e-6 * wanted.abs().max(1.0);
        assert_eq!((y.dims(), got.len()), (dims, wanted.len()));
        assert!(got.iter().zip(wanted).all(close), "{got:?} should be {wanted:?}");
    }

    /// Loading it, or running it on a small image, gives an error that has `words` in it.
    #[track_caller]
    fn is_refused(&self, words: &str) {
        let error =
            self.load().and_then(|model| model.run(&[&counting(&[1, 1, 2, 2])])).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
