"""Functions of each element. None of them hides a NaN."""

import math
from typing import Literal

import numpy as np

from oxidnn._arguments import Array, Input, lendable, shape_of
from oxidnn._native import Operator
from oxidnn.ops._run import run


def _unary(name: str, x: Input, *parameters: float) -> Array:
    return run(Operator.unary(name, parameters), x)


def _typed(value: Input, other: Input) -> Input:
    """As in NumPy, a Python number takes the other operand's type. Beside an array of another
    library, it is a float32."""
    if not isinstance(value, (int, float)) or isinstance(value, np.generic):
        return value
    other = lendable(other)
    dtype = np.result_type(other, value) if isinstance(other, np.ndarray) else np.float32
    return np.asarray(value, dtype)


def _binary(name: str, a: Input, b: Input) -> Array:
    return run(Operator.binary(name), _typed(a, b), _typed(b, a))


def relu(x: Input) -> Array:
    """`max(x, 0)`."""
    return _unary("relu", x)


def relu6(x: Input) -> Array:
    """`x`, held within 0 and 6."""
    return _unary("relu6", x)


def clip(x: Input, min: float = -math.inf, max: float = math.inf) -> Array:
    """`x`, held within bounds."""
    return _unary("clip", x, min, max)


def leaky_relu(x: Input, *, slope: float = 0.01) -> Array:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return _unary("leaky_relu", x, slope)


def prelu(x: Input, slopes: Input) -> Array:
    """`leaky_relu` with an array of slopes, which broadcasts. A vector has one for each channel."""
    if len(shape_of(slopes)) == 1 and (spatial_axes := len(shape_of(x)) - 2) > 0:
        slopes = np.from_dlpack(lendable(slopes)).reshape(-1, *[1] * spatial_axes)
    return _binary("prelu", x, slopes)


def elu(x: Input, *, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _unary("elu", x, alpha)


def selu(x: Input) -> Array:
    """1.0507 times `elu` with an `alpha` of 1.6733."""
    return _unary("selu", x)


def gelu(x: Input, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    """`x / 2 * (1 + erf(x / √2))`, or its approximation by `tanh`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate should be 'none' or 'tanh', but is {approximate!r}")
    return _unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


def sigmoid(x: Input) -> Array:
    """`1 / (1 + exp(-x))`."""
    return _unary("sigmoid", x)


def tanh(x: Input) -> Array:
    """The hyperbolic tangent."""
    return _unary("tanh", x)


def softplus(x: Input, *, beta: float = 1.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    return _unary("softplus", x, beta)


def hard_sigmoid(x: Input, *, slope: float = 1 / 6, offset: float = 0.5) -> Array:
    """`slope * x + offset`, held within 0 and 1."""
    return _unary("hard_sigmoid", x, slope, offset)


def hard_swish(x: Input) -> Array:
    """`x * hard_sigmoid(x)`."""
    return _unary("hard_swish", x)


def silu(x: Input) -> Array:
    """`x * sigmoid(x)`, also called swish."""
    return _unary("silu", x)


def mish(x: Input) -> Array:
    """`x * tanh(softplus(x))`."""
    return _unary("mish", x)


def exp(x: Input) -> Array:
    """The exponential."""
    return _unary("exp", x)


def log(x: Input) -> Array:
    """The natural logarithm."""
    return _unary("log", x)


def erf(x: Input) -> Array:
    """The error function."""
    return _unary("erf", x)


def add(a: Input, b: Input) -> Array:
    """`a + b`, with broadcasting. Integers wrap around."""
    return _binary("add", a, b)


def subtract(a: Input, b: Input) -> Array:
    """`a - b`, with broadcasting. Integers wrap around."""
    return _binary("subtract", a, b)


def multiply(a: Input, b: Input) -> Array:
    """`a * b`, with broadcasting. Integers wrap around."""
    return _binary("multiply", a, b)


def divide(a: Input, b: Input) -> Array:
    """`a / b`, with broadcasting. A quotient of integers is an integer, rounded toward zero."""
    return _binary("divide", a, b)


def maximum(a: Input, b: Input) -> Array:
    """The greater of each pair, with broadcasting."""
    return _binary("maximum", a, b)


def minimum(a: Input, b: Input) -> Array:
    """The lesser of each pair, with broadcasting."""
    return _binary("minimum", a, b)


def gated(
    x: Input,
    gate: Input,
    function: Literal["silu", "gelu", "gelu_tanh", "relu", "sigmoid", "tanh"] = "silu",
) -> Array:
    """`x * function(gate)` in one pass. The default is SwiGLU, and `"sigmoid"` gives GLU."""
    return run(Operator.gated(function), x, gate)
