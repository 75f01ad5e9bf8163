"""Random ONNX graphs that provoke the optimiser, with subgraphs and value-dependent shapes."""

import random
from contextlib import suppress
from itertools import chain, count

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

SHAPES = 3
ACTIVATIONS = ["Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "HardSigmoid", "Elu"]
ACTIVATIONS += ["Neg", "Abs", "Identity"]


class Refused(Exception):
    """A random node does not suit its inputs."""


def reference(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run


def reads(node):
    """The names that a node reads, within its subgraphs too."""
    inner = (own.g for own in node.attribute if own.HasField("g"))
    return {*node.input}.union(*(free_names(graph) for graph in inner))


def free_names(graph):
    defined = {port.name for port in graph.input}.union(*(node.output for node in graph.node))
    return {port.name for port in graph.output}.union(*map(reads, graph.node)) - defined


def untyped(name):
    return helper.make_empty_tensor_value_info(name)


class Graph:
    """Each node is run as it is added, at every shape, so only sound graphs come about."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants, self.values = [], {}, {}
        self.names, self.depth = (f"v{number}" for number in count()), 0
        pick = self.pick
        channels, space = pick(1, 3, 4, 8, 16, 17, 24, 32, 48, 64), pick(0, 1, 2, 2, 2, 2, 3)
        sizes = (1, 2, 4, 7, 8, 14, 16, 19, 32)[: 6 if space == 3 else None]
        axes = [(1, 2, 3), (channels,), *[sizes] * space]
        axes = [axis if self.chance(0.5) else (pick(*axis),) for axis in axes]
        shapes = [[pick(*axis) for axis in axes] for _ in range(SHAPES)]
        self.values = {name: [self.noise(shape) for shape in shapes] for name in "xy"}
        size = self.random.randint(5, 18)
        while len(self.nodes) < size:
            with suppress(Refused):
                pick(*MOTIFS)(self, list(self.values)[-1] if self.chance(0.7) else self.any())
        read = set().union(*map(reads, self.nodes))
        self.outputs = [n for n in list(self.values)[2:] if n not in read or self.chance(0.1)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def noise(self, shape, scale=1.0, mean=0.0):
        return np.asarray(self.numbers.normal(mean, scale, shape), np.float32)

    def near(self, constant):
        return constant * self.pick(1.02, 0.98, -1) if self.chance(0.1) else constant

    def dims(self, x):
        """The size of each axis, or 0 if it varies."""
        sizes = zip(*(array.shape for array in self.values[x]), strict=True)
        return [min(size) * (min(size) == max(size)) for size in sizes]

    def any(self, like=None):
        shapes = {name: [x.shape for x in arrays] for name, arrays in self.values.items()}
        return self.pick(*(name for name in shapes if not like or shapes[name] == shapes[like]))

    def operand(self, x, *axes):
        """A constant that broadcasts to `x`, along these axes or any."""
        dims = self.dims(x)
        axes = axes or self.pick([], [1], [1], [-1], [0], [-2], [-2, -1], range(len(dims)))
        axes = {axis % len(dims) for axis in axes}
        shape = [size if size and axis in axes else 1 for axis, size in enumerate(dims)]
        while shape[:1] == [1] and self.chance(0.5):
            del shape[0]
        return self.noise(shape, 0.3, self.pick(1.5, -1.5))

    def name(self, x):
        if isinstance(x, str):
            return x
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(x, np.int64 if isinstance(x, list) else np.float32)
        return name

    def op(self, kind, *inputs, results=1, **attributes):
        if kind in ("Add", "Mul") and self.chance(0.5):
            inputs = inputs[::-1]
        names = [next(self.names) for _ in range(results)]
        return self.add(
            [helper.make_node(kind, map(self.name, inputs), names, **attributes)], names
        )

    def node(self, nodes, kind, *inputs, **attributes):
        """Appends a node to `nodes` without running it. Its result need not be floats."""
        name = next(self.names)
        nodes.append(helper.make_node(kind, map(self.name, inputs), [name], **attributes))
        return name

    def subgraph(self, x, source):
        """Random nodes on `x`, which starts like `source`, and their last result."""
        if self.depth == 2:
            raise Refused
        outer = self.nodes, self.values
        self.nodes, self.values = [], {**self.values, x: self.values[source]}
        self.depth += 1
        try:
            self.pick(*MOTIFS)(self, self.op("Identity", x))
            return self.nodes, self.nodes[-1].output[0]
        finally:
            self.nodes, self.values = outer
            self.depth -= 1

    def add(self, nodes, names):
        """Adds nodes that give these floats, and returns one of those."""
        model, feeds = self.model(nodes, names)
        try:
            run = reference(model)
            arrays = [run(None, feed) for feed in feeds]
        except Exception as error:
            raise Refused from error
        if len({tuple(array.ndim for array in results) for results in arrays}) > 1:
            raise Refused
        for array in chain(*arrays):
            # ONNX Runtime's sums along a longer axis are themselves beyond the tolerance.
            fits = 0 < array.size < 3e5 and 0 < max(array.shape, default=0) < 1e4
            if not (fits and abs(array).max() < 1e4):
                raise Refused
        self.nodes.extend(nodes)
        self.values.update(zip(names, zip(*arrays, strict=True), strict=True))
        return self.pick(*names)

    def model(self, nodes, outputs):
        """A model of these nodes, and its inputs at each shape."""
        read = set(outputs).union(*map(reads, nodes))
        read = sorted(read - {name for node in nodes for name in node.output})
        inputs = [name for name in read if name in self.values]
        port, f32 = helper.make_tensor_value_info, TensorProto.FLOAT
        graph = helper.make_graph(
            nodes,
            "random",
            [port(name, f32, [size or None for size in self.dims(name)]) for name in inputs],
            [port(name, f32, None) for name in outputs],
            [numpy_helper.from_array(self.constants[n], n) for n in read if n in self.constants],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return model, [{name: self.values[name][at] for name in inputs} for at in range(SHAPES)]


def convolution(g, x):
    if len(g.dims(x)) < 3 or not g.dims(x)[1]:
        raise Refused
    channels, space = g.dims(x)[1], len(g.dims(x)) - 2
    if g.chance(0.2):
        pads = [g.pick(0, 1, 2) * (axis > 1) for axis in [*range(space + 2)] * 2]
        x = g.op("Pad", x, pads, g.pick(0.0, 0.0, 0.5), mode=g.pick(*["constant"] * 4, "edge"))
    group = g.pick(1, 1, 1, channels, 2 - channels % 2)
    filters = g.pick(channels, channels, group * (g.pick(1, 2, 5, 16, 33) if group < 3 else 2))
    kernel = [g.pick(1, 2, 3, 5) for _ in range(space)] if g.chance(0.2) else [g.pick(1, 3)] * space
    strides, dilation = [g.pick(1, 1, 1, 2)] * space, g.pick(1, 1, 1, 1, 2)
    pads = [dilation * (size // 2) for size in kernel] * 2
    kind, shape = "Conv", [filters, channels // group]
    if g.chance(0.15):
        kind, shape = "ConvTranspose", [channels, filters // group]
        if g.chance(0.5):
            kernel, strides, pads, dilation = [2] * space, [2] * space, [0] * 2 * space, 1
    weights = g.noise(shape + kernel, (channels // group * np.prod(kernel)) ** -0.5)
    window = {"group": group, "strides": strides, "pads": pads, "dilations": [dilation] * space}
    inputs = [g.name(weights), *[g.noise(filters)] * g.pick(0, 1)]
    if g.chance(0.15):  # shared weights, which folding must leave as they are
        g.op(kind, g.any(like=x), *inputs, **window)
    epilogue(g, g.op(kind, x, *inputs, **window))


def product(g, x):
    inner = g.dims(x)[-1]
    columns = g.pick(inner, 1, 5, 16, 40)
    weights = g.noise([inner, columns], (inner or 1) ** -0.5)
    if len(g.dims(x)) == 2 and g.chance(0.7):
        factors = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, 2.0)}
        return epilogue(g, g.op("Gemm", x, weights.T, g.noise(columns), transB=1, **factors))
    return epilogue(g, g.op("MatMul", x, weights))


def epilogue(g, x):
    while g.chance(0.65):
        x = g.pick(batch_norm, arithmetic, arithmetic, activation)(g, x)
    return x


def batch_norm(g, x):
    size = g.dims(x)[1:2]
    statistics = [g.noise(size), g.noise(size), g.noise(size), abs(g.noise(size)) + 0.3]
    return g.op("BatchNormalization", x, *statistics, epsilon=g.pick(1e-5, 0.1))


def arithmetic(g, x):
    other = g.pick(g.operand(x), g.operand(x), g.any(like=x), g.any(like=x), g.any())
    if not isinstance(other, str) and g.chance(0.25):
        return g.op(g.pick("Div", "PRelu"), x, other)
    kind = g.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum")
    return g.op(kind, *g.pick((x, other), (other, x)))


def activation(g, x):
    if g.chance(0.2):
        return g.op("Clip", x, g.pick(0.0, -1.0), 6.0)
    return g.op(g.pick(*ACTIVATIONS), x)


def spelled_activation(g, x):
    op, near, kind = g.op, g.near, g.pick("erf", "tanh", "relu6", "sigmoid")
    if kind == "erf":
        gate, scale = op("Add", op("Erf", op("Div", x, near(2**0.5))), near(1.0)), 0.5
    elif kind == "tanh":
        cubic = op("Add", x, op("Mul", op("Pow", x, g.pick(3.0, 3.0, 2.0)), near(0.044715)))
        gate, scale = op("Add", op("Tanh", op("Mul", cubic, near(0.7978846))), near(1.0)), 0.5
    elif kind == "relu6":
        gate, scale = op("Clip", op("Add", x, near(3.0)), 0.0, abs(near(6.0))), 1 / 6
    else:
        gate, scale = op("Sigmoid", x), 1.0
    op("Mul", op("Mul", g.any(like=x) if g.chance(0.1) else x, gate), near(scale))


def spelled_layer_norm(g, x):
    choices = [-1], [-1], [1], [-2], [-2, -1], [-3, -1]
    axes, keep = g.pick(*choices), lambda: int(g.chance(0.9))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=axes, keepdims=keep()))
    squares = g.op("Pow", centred, 2.0) if g.chance(0.5) else g.op("Mul", centred, centred)
    axes = g.pick(*choices) if g.chance(0.1) else axes
    variance = g.op("ReduceMean", squares, axes=axes, keepdims=keep())
    x = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.pick(1e-3, 0.1))))
    for kind in g.pick(["Mul", "Add"], ["Mul"], ["Add"], []):
        x = g.op(kind, x, g.operand(x, *axes * g.chance(0.8)))


def attention(g, x):
    *batch, rows, columns = range(len(g.dims(x)) + 2 * (len(g.dims(x)) < 2))
    keys = g.op("Transpose", g.any(like=x), perm=[*batch, columns, rows])
    scores = g.op("MatMul", product(g, x) if g.chance(0.5) else x, keys)
    scores = g.op(*g.pick(("Mul", scores, 0.125), ("Div", scores, 8.0)))
    if g.chance(0.6):
        scores = g.op("Add", scores, g.operand(scores))
    g.op("MatMul", g.op("Softmax", scores, axis=g.pick(-1, -1, -2, 1)), g.any(like=x))


def movement(g, x):
    rank = len(g.dims(x))
    axis, step = g.pick(1 % rank, 1 % rank, g.random.randrange(rank)), g.pick(1, 1, 2, -1)
    ends = [g.pick(0, 1, 8, 16)], [g.pick(-1, 16, 999)]
    g.pick(
        lambda: g.op("Concat", x, *(g.any(like=x) for _ in range(g.pick(1, 2))), axis=axis),
        lambda: g.op("Concat", g.any(), x, axis=axis),
        lambda: g.op("Split", x, axis=axis, results=g.pick(2, 3)),
        lambda: g.op("Slice", x, *(ends if step > 0 else ends[::-1]), [axis], [step]),
        lambda: g.op("Transpose", x, perm=g.random.sample(range(rank), rank)),
        lambda: g.op("Reshape", x, g.pick([0, 0, -1], [0, 2, -1, 2], [0, -1, 0, 0], [-1, 4])),
        lambda: g.op("Flatten", x, axis=axis),
        lambda: g.op("Pad", x, [g.pick(0, 0, 1) for _ in range(2 * rank)]),
    )()


def spatial(g, x):
    space = len(g.dims(x)) - 2
    if space < 1:
        raise Refused
    strides = [g.pick(1, 2)] * space
    window = {"kernel_shape": [3] * space, "pads": [1] * 2 * space, "strides": strides}
    if g.chance(0.3):  # squeeze and excite
        gated = g.op("Mul", x, g.op("Sigmoid", g.op("GlobalAveragePool", x)))
        epilogue(g, g.op("Add", gated, x if g.chance(0.8) else g.any(like=x)))
    elif g.chance(0.5):
        g.op(g.pick("MaxPool", "AveragePool"), x, **window)
    else:  # a feature pyramid
        mode = {"coordinate_transformation_mode": g.pick("asymmetric", "half_pixel")}
        mode.update(nearest_mode=g.pick("floor", "round_prefer_floor"))
        scales = np.array([1, 1] + [2] * space)
        large = [g.op("Resize", own, "", scales, **mode) for own in (x, g.any(like=x))]
        epilogue(g, g.op(g.pick("Add", "Sub", "Mul"), *large))


def shape_arithmetic(g, x):
    nodes = []
    sizes = g.node(nodes, "Shape", x)
    if g.chance(0.5):  # the shape of a value that could be fused away
        changed = g.node(nodes, "Flatten", g.node(nodes, "Relu", x))
        result = g.node(nodes, "Reshape", changed, sizes)
    else:
        last = g.node(nodes, "Cast", g.node(nodes, "Gather", sizes, [-1]), to=TensorProto.FLOAT)
        result = g.node(nodes, "Div", x, g.node(nodes, "Sqrt", last))
    epilogue(g, g.add(nodes, [result]))


# Choices depend on an input's own values, which no rounding can tip over.


def selection(g, x):
    nodes, source = [], g.pick("x", "y")
    if g.chance(0.5):
        found = g.node(nodes, "NonZero", g.node(nodes, "Greater", source, 0.5))
        picked = g.node(nodes, "GatherND", g.any(like=source), g.node(nodes, "Transpose", found))
        result = g.node(nodes, "Reshape", picked, [-1, 1])
    else:
        best = g.node(nodes, "ArgMax", g.node(nodes, "Reshape", source, [-1]))
        end = g.node(nodes, "Add", g.node(nodes, "Mod", best, [5]), [1])
        result = g.node(nodes, "Slice", x, [0], end, [g.pick(0, -1)])
    g.pick(product, epilogue)(g, g.add(nodes, [result]))


def branch(g, x):
    nodes = []
    if g.chance(0.5):
        size = g.node(nodes, "Gather", g.node(nodes, "Shape", x), [g.pick(0, -1)])
        condition = g.node(nodes, "Greater", size, [g.pick(1, 7)])
    else:
        first = g.node(nodes, "Gather", g.node(nodes, "Reshape", "x", [-1]), [0])
        condition = g.node(nodes, "Greater", first, 0.0)
    graphs = {}
    for name in ("then_branch", "else_branch"):
        inner, result = g.subgraph(x, x)
        graphs[name] = helper.make_graph(inner, name, [], [untyped(result)])
    epilogue(g, g.add(nodes, [g.node(nodes, "If", condition, **graphs)]))


def loop(g, x):
    if len(g.dims(x)) > 4:  # A convolution of the stack would have four spatial axes.
        raise Refused
    number, go, state, again, part = (next(g.names) for _ in range(5))
    inner, result = g.subgraph(state, x)
    inner += [
        helper.make_node("Identity", [go], [again]),
        helper.make_node("Tanh", [state], [part]),
    ]
    port = helper.make_tensor_value_info
    inputs = [port(number, TensorProto.INT64, []), port(go, TensorProto.BOOL, [])]
    inputs.append(port(state, TensorProto.FLOAT, None))
    body = helper.make_graph(inner, "body", inputs, [*map(untyped, (again, result, part))])
    g.op("Loop", [g.pick(1, 2, 3)], "", x, body=body, results=2)


MOTIFS = [convolution, movement] * 3 + [product, epilogue, arithmetic, spatial, attention]
MOTIFS += [spelled_activation, spelled_layer_norm, shape_arithmetic, selection, branch, loop]
