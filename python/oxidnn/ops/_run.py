"""Running an operator on the process's shared threads."""

from oxidnn._arguments import Array, Input, capsule, result
from oxidnn._native import Device, Operator


def run_all(operator: Operator, *inputs: Input) -> list[Array]:
    outputs = operator.run(Device(), [capsule(array) for array in inputs])
    return [result(output) for output in outputs]


def run(operator: Operator, *inputs: Input) -> Array:
    """The first output."""
    return run_all(operator, *inputs)[0]


def optional(array: Input | None) -> list[Input]:
    return [] if array is None else [array]
