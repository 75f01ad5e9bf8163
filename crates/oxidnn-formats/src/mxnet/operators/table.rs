//! The operators by name. The first name of each is its own, and the others are aliases.

use super::activations::{self, map};
use super::arithmetic::{self, broadcast, elementwise, reduce, scalar_on_left, scalar_on_right};
use super::arrays::{self, regression_output};
use super::{Parser, norms, products, shapes, slices, windows};
use oxidnn_ops::ops::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use oxidnn_ops::ops::{Eltwise, ReduceOp};

type Table = &'static [(&'static [&'static str], Parser)];

const LAYERS: Table = &[
    (&["Activation"], activations::activation),
    (&["BatchNorm", "BatchNorm_v1"], norms::batch_norm),
    (&["Convolution", "Convolution_v1"], products::convolution),
    (&["Deconvolution"], products::deconvolution),
    (&["Dropout"], activations::dropout),
    (&["FullyConnected"], products::fully_connected),
    (&["InstanceNorm"], norms::instance_norm),
    (&["L2Normalization"], norms::l2_normalisation),
    (&["LRN"], norms::lrn),
    (&["LayerNorm"], norms::layer_norm),
    (&["LeakyReLU"], activations::leaky_relu),
    (&["LinearRegressionOutput"], |attributes| regression_output(attributes, None)),
    (&["LogisticRegressionOutput"], |attributes| {
        regression_output(attributes, Some(Eltwise::Sigmoid))
    }),
    (&["MAERegressionOutput"], |attributes| regression_output(attributes, None)),
    (&["Pooling"], windows::pooling),
    (&["SoftmaxActivation"], norms::softmax_activation),
    (&["SoftmaxOutput", "Softmax"], norms::softmax_output),
    (&["UpSampling"], windows::up_sampling),
    (&["_contrib_AdaptiveAvgPooling2D"], windows::adaptive_average),
    (&["_contrib_BilinearResize2D"], windows::bilinear_resize),
    (&["_contrib_SyncBatchNorm"], norms::sync_batch_norm),
    (&["log_softmax"], norms::log_softmax),
    (&["softmax"], norms::softmax),
];

const FUNCTIONS: Table = &[
    (&["abs"], |_| map(Eltwise::Abs)),
    (&["clip"], activations::clip),
    (&["erf"], |_| map(Eltwise::Erf)),
    (&["exp"], |_| map(Eltwise::Exp)),
    (&["hard_sigmoid"], activations::hard_sigmoid),
    (&["log"], |_| map(Eltwise::Log)),
    (&["negative"], |_| map(Eltwise::Linear { scale: -1.0, shift: -0.0 })),
    (&["reciprocal"], |_| map(Eltwise::Reciprocal)),
    (&["relu"], |_| map(Eltwise::Relu)),
    (&["rsqrt"], arithmetic::reciprocal_root),
    (&["sigmoid"], |_| map(Eltwise::Sigmoid)),
    (&["softsign"], |_| map(Eltwise::Softsign)),
    (&["sqrt"], |_| map(Eltwise::Sqrt)),
    (&["square"], |_| map(Eltwise::Square)),
    (&["tanh"], |_| map(Eltwise::Tanh)),
];

const ARITHMETIC: Table = &[
    (&["add_n", "ElementWiseSum"], arithmetic::add_n),
    (&["elemwise_add", "_Plus", "_plus", "_add"], |_| elementwise(Add)),
    (&["elemwise_sub", "_Minus", "_minus", "_sub"], |_| elementwise(Sub)),
    (&["elemwise_mul", "_Mul", "_mul"], |_| elementwise(Mul)),
    (&["elemwise_div", "_Div", "_div"], |_| elementwise(Div)),
    (&["_maximum", "_Maximum"], |_| elementwise(Max)),
    (&["_minimum", "_Minimum"], |_| elementwise(Min)),
    (&["broadcast_add", "broadcast_plus"], |_| broadcast(Add)),
    (&["broadcast_sub", "broadcast_minus"], |_| broadcast(Sub)),
    (&["broadcast_mul"], |_| broadcast(Mul)),
    (&["broadcast_div"], |_| broadcast(Div)),
    (&["broadcast_maximum"], |_| broadcast(Max)),
    (&["broadcast_minimum"], |_| broadcast(Min)),
    (&["_plus_scalar", "_PlusScalar"], |attributes| scalar_on_right(attributes, Add)),
    (&["_minus_scalar", "_MinusScalar"], |attributes| scalar_on_right(attributes, Sub)),
    (&["_mul_scalar", "_MulScalar"], |attributes| scalar_on_right(attributes, Mul)),
    (&["_div_scalar", "_DivScalar"], |attributes| scalar_on_right(attributes, Div)),
    (&["_maximum_scalar", "_MaximumScalar"], |attributes| scalar_on_right(attributes, Max)),
    (&["_minimum_scalar", "_MinimumScalar"], |attributes| scalar_on_right(attributes, Min)),
    (&["_rminus_scalar", "_RMinusScalar"], |attributes| scalar_on_left(attributes, Sub)),
    (&["_rdiv_scalar", "_RDivScalar"], |attributes| scalar_on_left(attributes, Div)),
    (&["sum", "sum_axis"], |attributes| reduce(attributes, ReduceOp::Sum)),
    (&["mean"], |attributes| reduce(attributes, ReduceOp::Mean)),
    (&["prod"], |attributes| reduce(attributes, ReduceOp::Product)),
    (&["max", "max_axis"], |attributes| reduce(attributes, ReduceOp::Max)),
    (&["min", "min_axis"], |attributes| reduce(attributes, ReduceOp::Min)),
];

const MOVEMENT: Table = &[
    (&["BlockGrad", "stop_gradient"], arrays::block_gradient),
    (&["Cast", "cast"], arrays::cast),
    (&["Concat", "concat"], arrays::concat),
    (&["Crop"], slices::crop),
    (&["Flatten", "flatten"], shapes::flatten),
    (&["Pad", "pad"], arrays::pad),
    (&["Reshape", "reshape"], shapes::reshape),
    (&["SliceChannel", "split"], slices::split),
    (&["SwapAxis", "swapaxes"], shapes::swap_axes),
    (&["_copy", "identity"], arrays::identity),
    (&["expand_dims"], shapes::expand_dims),
    (&["slice", "crop"], slices::slice),
    (&["slice_axis"], slices::slice_axis),
    (&["slice_like"], slices::slice_like),
    (&["squeeze"], shapes::squeeze),
    (&["transpose"], shapes::transpose),
];

pub(super) fn find(name: &str) -> Option<(&'static str, Parser)> {
    let mut all = [LAYERS, FUNCTIONS, ARITHMETIC, MOVEMENT].into_iter().flatten();
    all.find(|(names, _)| names.contains(&name)).map(|&(names, parse)| (names[0], parse))
}
