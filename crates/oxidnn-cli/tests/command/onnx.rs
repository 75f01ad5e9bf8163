//! Just enough of Protocol Buffers to write small ONNX files, with the field numbers of `onnx.proto`.

pub(crate) const FLOAT: u64 = 1;
pub(crate) const INT64: u64 = 7;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    fn each(self, field: u64, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }
}

fn message() -> Message {
    Message::default()
}

pub(crate) fn tensor(dims: &[u64], values: &[f32]) -> Vec<u8> {
    let raw_data = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let shaped = dims.iter().fold(message(), |tensor, &size| tensor.number(1, size));
    shaped.number(2, FLOAT).bytes(9, raw_data).0
}

/// A graph's input or output. A size that is not a number is symbolic.
pub(crate) fn port(name: &str, element_type: u64, dims: &[&str]) -> Vec<u8> {
    let dimension = |size: &&str| match size.parse() {
        Ok(size) => message().number(1, size).0,
        Err(_) => message().bytes(2, size).0,
    };
    let shape = message().each(1, dims.iter().map(dimension));
    let tensor_type = message().number(1, element_type).bytes(2, shape.0);
    message().bytes(1, name).bytes(2, message().bytes(1, tensor_type.0).0).0
}

/// A node that is named after its output.
pub(crate) fn node(operator: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    message().each(1, inputs).bytes(2, output).bytes(3, output).bytes(4, operator).0
}

pub(crate) fn model(inputs: &[Vec<u8>], nodes: &[Vec<u8>], outputs: &[Vec<u8>]) -> Vec<u8> {
    let graph = message().each(1, nodes).each(11, inputs).each(12, outputs);
    message().number(1, 8).bytes(7, graph.0).bytes(8, message().number(2, 17).0).0
}
