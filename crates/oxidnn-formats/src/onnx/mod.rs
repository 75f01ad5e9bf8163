//! ONNX files. `Model::load` reads a model, and [`read_tensor`] a tensor.
//!
//! Opsets 7 to 29 are read, each operator by the rules of the model's own opset:
//!
//! | Family | Operators |
//! | --- | --- |
//! | Products | Conv, ConvTranspose, DeformConv, Gemm, MatMul, GroupedMatMul, Einsum, Det |
//! | Pooling | MaxPool, AveragePool, LpPool, GlobalMaxPool, GlobalAveragePool, GlobalLpPool, MaxUnpool |
//! | Normalisation | BatchNormalization, InstanceNormalization, GroupNormalization, LayerNormalization, RMSNormalization, LpNormalization, MeanVarianceNormalization, LRN, Softmax, LogSoftmax, Hardmax |
//! | Attention and recurrence | Attention, RotaryEmbedding, TensorScatter, LinearAttention, CausalConvWithState, RNN, LSTM, GRU |
//! | Activations | Relu, LeakyRelu, PRelu, ThresholdedRelu, Clip, Elu, Celu, Selu, Gelu, GeGLU, Sigmoid, HardSigmoid, HardSwish, Swish, SwiGLU, Mish, Softplus, Softsign, Shrink, Tanh |
//! | Arithmetic | Add, Sub, Mul, Div, Mod, Pow, Min, Max, Sum, Mean, Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Reciprocal, Exp, Expm1, Log, Log1p, Erf; Sin, Cos, Tan, Sinh, Cosh, Asin, Acos, Atan, Asinh, Acosh, Atanh |
//! | Comparison and logic | Equal, Less, LessOrEqual, Greater, GreaterOrEqual, IsNaN, IsInf, And, Or, Xor, Not, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot, BitShift, Where |
//! | Reductions | ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp, ArgMax, ArgMin, CumSum, CumProd, LogCumSumExp, TopK |
//! | Losses | NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss |
//! | Resampling | Resize, Upsample, GridSample, AffineGrid, RoiAlign |
//! | Signals | DFT, STFT, HannWindow, HammingWindow, BlackmanWindow, MelWeightMatrix |
//! | Data movement | Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Concat, Split, Slice, Expand, Tile, Trilu, Pad, CenterCropPad, DepthToSpace, SpaceToDepth, Col2Im, Cast, CastLike, BitCast, Identity, Dropout |
//! | Indexing | Gather, GatherElements, GatherND, Scatter, ScatterElements, ScatterND, NonZero, Compress, Unique, OneHot, ReverseSequence, NonMaxSuppression |
//! | Constants | Constant, ConstantOfShape, Range, Shape, Size, EyeLike |
//! | Random | RandomUniform, RandomUniformLike, RandomNormal, RandomNormalLike, Bernoulli, Multinomial |
//! | Control flow | If, Loop, Scan |
//! | Sequences and optionals | SequenceEmpty, SequenceConstruct, SequenceAt, SequenceInsert, SequenceErase, SequenceLength, SplitToSequence, ConcatFromSequence, Optional, OptionalHasElement, OptionalGetElement |
//! | Quantised | QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, ConvInteger, QLinearConv, QLinearMatMul |
//! | Quantised, in `com.microsoft` | MatMulNBits, GatherBlockQuantized, DynamicQuantizeMatMul, MatMulIntegerToFloat, QGemm, QLinearAdd, QLinearMul, QLinearAveragePool, QLinearGlobalAveragePool, QLinearConcat, QLinearLeakyRelu, QLinearSigmoid, QLinearSoftmax, QLinearWhere; QuantizeLinear, DequantizeLinear |
//! | Fused, in `com.microsoft` | Attention, QAttention, MultiHeadAttention, GroupQueryAttention, RotaryEmbedding, EmbedLayerNormalization, QEmbedLayerNormalization, SkipLayerNormalization, SkipSimplifiedLayerNormalization, Gelu, BiasGelu, FastGelu, QuickGelu, FusedMatMul, DynamicQuantizeLSTM; SimplifiedLayerNormalization, which ONNX Runtime puts in the default domain |
//!
//! They take every [`DataType`](oxidnn_ops::DataType) that ONNX gives them, but attention, recurrent layers and
//! the indices of MaxPool lack `f64`. A model's own functions are inlined. A model whose outputs need other
//! operators gets one error that lists them all, and an attribute that is not implemented is refused.
//!
//! External data is read from regular files within the model's folder or, if the model is a link,
//! within the folder that it leads to. In the cache of `huggingface_hub`, it may also be a blob of the
//! model's own repository that other repositories share.

mod contents;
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

pub use contents::Contents;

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

/// Reads what a model's file declares, without its weights. It needs none of the model's operators.
pub fn read_contents(path: impl AsRef<Path>) -> Result<Contents> {
    Contents::of(&open(path.as_ref())?.decode()?)
}

pub(crate) fn load(path: &Path, device: &Device) -> Result<Imported> {
    import(open(path)?, device)
}

fn open(path: &Path) -> Result<Source<'_>> {
    let open = || {
        // A pipe can be read only once, and in order.
        match path.is_file() {
            true => Source::new(File::open(path)?, Some(path)),
            false => Source::new(Cursor::new(fs::read(path)?), None),
        }
    };
    open().map_err(|error| Error::io(path, error))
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
