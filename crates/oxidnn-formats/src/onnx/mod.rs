//! ONNX files. `Model::load` reads a model, and [`read_tensor`] a tensor.
//!
//! Opsets 9 to 29 are read, each operator by the rules of the model's own opset:
//!
//! | Family | Operators |
//! | --- | --- |
//! | Products | Conv, ConvTranspose, Gemm, MatMul |
//! | Pooling | MaxPool, AveragePool, LpPool, GlobalMaxPool, GlobalAveragePool, GlobalLpPool |
//! | Normalisation | BatchNormalization, InstanceNormalization, GroupNormalization, LayerNormalization, RMSNormalization, LpNormalization, LRN, Softmax, LogSoftmax, Hardmax |
//! | Sequences | Attention, RotaryEmbedding, RNN, LSTM, GRU |
//! | Activations | Relu, LeakyRelu, PRelu, ThresholdedRelu, Clip, Elu, Celu, Selu, Gelu, GeGLU, Sigmoid, HardSigmoid, HardSwish, Swish, SwiGLU, Mish, Softplus, Softsign, Shrink, Tanh |
//! | Arithmetic | Add, Sub, Mul, Div, Mod, Pow, Min, Max, Sum, Mean, Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Reciprocal, Exp, Expm1, Log, Log1p, Erf; Sin, Cos, Tan, Sinh, Cosh, Asin, Acos, Atan, Asinh, Acosh, Atanh |
//! | Comparison and logic | Equal, Less, LessOrEqual, Greater, GreaterOrEqual, IsNaN, IsInf, And, Or, Xor, Not, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot, Where |
//! | Reductions | ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp, ArgMax, ArgMin, CumSum, TopK |
//! | Resampling | Resize, Upsample |
//! | Data movement | Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Concat, Split, Slice, Gather, GatherElements, GatherND, ScatterND, NonZero, Expand, Tile, Trilu, Pad, DepthToSpace, SpaceToDepth, Cast, CastLike, Identity, Dropout |
//! | Constants | Constant, ConstantOfShape, Range, Shape, Size |
//! | Control flow | If, Loop, Scan |
//! | Quantised | QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, ConvInteger, QLinearConv, QLinearMatMul |
//! | Quantised, in `com.microsoft` | MatMulNBits, GatherBlockQuantized, DynamicQuantizeMatMul, MatMulIntegerToFloat, QGemm, QLinearAdd, QLinearMul, QLinearAveragePool, QLinearGlobalAveragePool, QLinearConcat, QLinearLeakyRelu, QLinearSigmoid, QLinearSoftmax, QLinearWhere; QuantizeLinear, DequantizeLinear |
//! | Fused, in `com.microsoft` | Attention, QAttention, MultiHeadAttention, GroupQueryAttention, RotaryEmbedding, EmbedLayerNormalization, QEmbedLayerNormalization, SkipLayerNormalization, SkipSimplifiedLayerNormalization, Gelu, BiasGelu, FastGelu, QuickGelu, FusedMatMul, DynamicQuantizeLSTM; SimplifiedLayerNormalization, which ONNX Runtime puts in the default domain |
//!
//! Data movement, comparison, logic, arithmetic and reductions take every
//! [`DataType`](oxidnn_ops::DataType) that ONNX gives them, and so do Gemm and MatMul. Convolution,
//! pooling, normalisation, attention, recurrent layers, Erf and the curved activations take `f32`, `f16` and `bf16`. A model's own
//! functions are inlined. A model whose outputs need other operators gets one error that lists them
//! all, and an attribute that is not implemented is refused.
//!
//! External data is read from regular files within the model's folder or, if the model is a link,
//! within the folder that it leads to. In the cache of `huggingface_hub`, it may also be a blob of the
//! model's own repository that other repositories share.

mod control;
mod hub_cache;
mod import;
mod node;
mod operators;
mod outline;
mod proto;
mod prune;
mod resolve;
mod small_types;
mod source;
mod tensor;
#[cfg(test)]
mod tests;
mod translate;

use crate::refuse_lfs_pointer;
use crate::{Error, Imported, Result};
use import::import;
use oxidnn_ops::{Device, Tensor};
use prost::Message;
use prost::bytes::Buf;
use source::Source;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

/// The most names, nodes and attributes. Decoding makes about a hundred bytes of each, which may
/// take two in the file. The largest real graphs have a few hundred thousand.
const MAX_ITEMS: usize = 1 << 22;
/// The most subgraphs and calls of functions around a node. They are followed by recursion.
const MAX_NESTING: usize = 30;

/// Reads a serialised `TensorProto`, such as the `.pb` files of a model's test data.
///
/// ```
/// // One axis of 2, the type int64, and the values 7 and 9.
/// let tensor = oxidnn_formats::onnx::read_tensor(&[0x08, 2, 0x10, 7, 0x3a, 2, 7, 9])?;
/// assert_eq!(tensor.to_vec::<i64>()?, [7, 9]);
/// # Ok::<(), oxidnn_graph::Error>(())
/// ```
pub fn read_tensor(bytes: &[u8]) -> Result<Tensor> {
    refuse_lfs_pointer("ONNX", bytes)?;
    let proto: proto::TensorProto = decode(bytes)?;
    proto.to_tensor(&mut in_memory(&[])?).map_err(|error| malformed(error.to_string()))
}

pub(crate) fn load(path: &Path, device: &Device) -> Result<Imported> {
    let open = || {
        // A pipe can be read only once, and in order.
        match path.is_file() {
            true => Source::new(File::open(path)?, Some(path)),
            false => Source::new(Cursor::new(fs::read(path)?), None),
        }
    };
    import(open().map_err(|error| Error::io(path, error))?, device)
}

pub(crate) fn from_bytes(bytes: &[u8], device: &Device) -> Result<Imported> {
    import(in_memory(bytes)?, device)
}

fn in_memory(bytes: &[u8]) -> Result<Source<'_>> {
    Source::new(Cursor::new(bytes), None).map_err(|error| corrupt(&error))
}

fn decode<M: Message + Default>(bytes: impl Buf) -> Result<M> {
    M::decode(bytes).map_err(|error| corrupt(&error))
}

fn corrupt(error: &dyn Display) -> Error {
    malformed(format!("it is cut short, corrupt or not ONNX ({error})"))
}

fn too_deep() -> String {
    format!("its subgraphs and functions are nested more than {MAX_NESTING} deep")
}

fn malformed(reason: impl Into<String>) -> Error {
    Error::format("ONNX", reason)
}
