//! Quantised operators, ONNX's own and ONNX Runtime's.

mod blocks;
mod conversions;
mod integer;
mod linear;
mod spread;

pub(super) use integer::scaled_matmul;

use super::Table;
use oxidnn_ops::ops::BinaryOp;

pub(super) const OPERATORS: Table = &[
    ("ConvInteger", integer::conv),
    ("DequantizeLinear", conversions::dequantize),
    ("DynamicQuantizeLinear", conversions::dynamic_quantize),
    ("MatMulInteger", integer::matmul),
    ("QLinearConv", linear::conv),
    ("QLinearMatMul", linear::matmul),
    ("QuantizeLinear", conversions::quantize),
    ("com.microsoft.DequantizeLinear", conversions::dequantize),
    ("com.microsoft.DynamicQuantizeMatMul", integer::dynamic_matmul),
    ("com.microsoft.GatherBlockQuantized", blocks::gather),
    ("com.microsoft.MatMulIntegerToFloat", integer::matmul_to_float),
    ("com.microsoft.MatMulNBits", blocks::matmul),
    ("com.microsoft.QGemm", linear::gemm),
    ("com.microsoft.QLinearAdd", |node| linear::binary(node, BinaryOp::Add)),
    ("com.microsoft.QLinearAveragePool", linear::average_pool),
    ("com.microsoft.QLinearConcat", linear::concat),
    ("com.microsoft.QLinearGlobalAveragePool", linear::global_average_pool),
    ("com.microsoft.QLinearLeakyRelu", linear::leaky_relu),
    ("com.microsoft.QLinearMul", |node| linear::binary(node, BinaryOp::Mul)),
    ("com.microsoft.QLinearSigmoid", linear::sigmoid),
    ("com.microsoft.QLinearSoftmax", linear::softmax),
    ("com.microsoft.QLinearWhere", linear::select),
    ("com.microsoft.QuantizeLinear", conversions::quantize),
];
