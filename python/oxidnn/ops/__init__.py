"""The operators, on NumPy arrays and on anything else with DLPack whose memory is the CPU's.

Images are `[batch, channels, space...]`, with one to three spatial axes, and the conventions are
PyTorch's. Inputs are read where they lie, with any strides, and are never written. A result is a
new NumPy array in the memory order that its kernel prefers, which for a convolution is
channels-last, so a chain of calls converts nothing. `numpy.ascontiguousarray` gives C order.

Arithmetic is in float32, to which float16 and bfloat16 are widened; a bfloat16 result is given as
float32. The functions of two arrays, `reduce`, `concatenate`, `take` and `top_k` also serve
float64, int64, int32, and signed and unsigned integers of 16 and 8 bits. Wrong shapes and settings
raise `ValueError`, and a type that an operator does not serve raises that or `NotImplementedError`.
"""

from oxidnn.ops._arrays import concatenate, linear, matmul, reduce, take, top_k
from oxidnn.ops._elementwise import (
    add,
    clip,
    divide,
    elu,
    erf,
    exp,
    gated,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log,
    maximum,
    minimum,
    mish,
    multiply,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softplus,
    subtract,
    tanh,
)
from oxidnn.ops._normalisation import (
    add_and_norm,
    batch_norm,
    cross_entropy,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from oxidnn.ops._sequences import attention, gru, lstm, rnn, rotary
from oxidnn.ops._windows import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    conv,
    conv_transpose,
    max_pool,
    resize,
)

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "add",
    "add_and_norm",
    "attention",
    "avg_pool",
    "batch_norm",
    "clip",
    "concatenate",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "divide",
    "elu",
    "erf",
    "exp",
    "gated",
    "gelu",
    "group_norm",
    "gru",
    "hard_sigmoid",
    "hard_swish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log",
    "log_softmax",
    "lstm",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "mish",
    "multiply",
    "prelu",
    "reduce",
    "relu",
    "relu6",
    "resize",
    "rms_norm",
    "rnn",
    "rotary",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "subtract",
    "take",
    "tanh",
    "top_k",
]
