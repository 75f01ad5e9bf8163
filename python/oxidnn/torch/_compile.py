"""The back end of `torch.compile`. It rewrites TorchDynamo's graph, which then runs under autograd.

A tensor is free if all that reads it takes any layout, and nothing writes to it. Free tensors make
up a stretch: they stay in oxidnn's buffers and layouts, and the layers between them fuse. Every other
tensor is what it would be in PyTorch.
"""

import ast
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.fx import Graph, GraphModule, Node

from oxidnn.torch import _elementwise, _functions, _heap, _nodes, _steps
from oxidnn.torch._nodes import Kind, example, function, kind
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import conform

_FRESH = (Kind.OURS, Kind.NEUTRAL)


def oxidnn(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """`torch.compile(model, backend="oxidnn")` finds this by its entry point."""
    _heap.keep_pages()
    for own in module.modules():
        if isinstance(own, GraphModule):
            _rewrite(own.graph)
            own.recompile()
    return module.forward


def _rewrite(graph: Graph) -> None:
    has_stretches = not any(map(_nodes.changes_strides, graph.nodes))
    free: set[Node] = set()
    if has_stretches:
        for node in graph.nodes:
            _make_pure(node)
        for node in graph.find_nodes(op="call_function", target=F.batch_norm):
            _fuse_after_batch_norm(node)
        free = _free_nodes(graph)
    outcomes: dict[nn.Module | None, Outcome] = {}
    for node in list(graph.nodes):
        own, touches = kind(node), node in free or not free.isdisjoint(node.all_input_nodes)
        if function(node) in _functions.LAYER_FUNCTIONS or (own is Kind.OURS and touches):
            _give_to_oxidnn(node, free, outcomes, is_in_stretch=has_stretches and own is Kind.OURS)
        elif (
            function(node) is F.multi_head_attention_forward and (layer := _layer(node)) is not None
        ):
            node.target = _steps.multi_head_attention(layer)
        elif node.target is tag_activation_checkpoint:
            node.target = _steps.checkpointed
        elif own is Kind.NEUTRAL and touches and isinstance(example(node), Tensor):
            _guard(node, free)
        elif own is Kind.VIEW and node in free and function(node) is Tensor.view:
            node.target = "reshape"
        elif own is Kind.VIEW and node in free and function(node) is Tensor.contiguous:
            _call(node, _same, node.args[:1], {})


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _call(
    node: Node, target: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    is_method = getattr(Tensor, target.__name__, None) is target
    node.op, node.target = (
        ("call_method", target.__name__) if is_method else ("call_function", target)
    )
    node.args, node.kwargs = tuple(args), kwargs


def _is_private(written: Node, writer: Node) -> bool:
    """Whether there can be no view of the tensor, and a new one would have the same type and history."""
    if kind(written) not in _FRESH or not isinstance(example(written), Tensor):
        return False
    between = written
    while (between := between.next) is not writer:
        if _nodes.switches_mode(between):
            return False
    operands = [example(own) for own in writer.all_input_nodes]
    types = {own.dtype for own in operands if isinstance(own, Tensor)}
    return len(types) == 1 and all(kind(user) in _FRESH for user in written.users if user < writer)


def _make_pure(node: Node) -> None:
    """Replaces a write in place by a new tensor, where nothing can tell the difference."""
    call, written = _nodes.out_of_place(node), node.args[0] if node.args else None
    if call and isinstance(written, Node) and _is_private(written, node):
        written.replace_all_uses_with(node, lambda user: user > node)
        _call(node, *call)
    is_relu6 = node.args[1:] in [(0, 6), (0, 6, False)] and not node.kwargs
    if function(node) is F.hardtanh and is_relu6:
        _call(node, F.relu6, node.args[:1], {})


def _fuse_after_batch_norm(norm: Node) -> None:
    """Takes in a sum and an activation that follow at once."""

    def absorb(**keywords: Any) -> None:
        follower = norm.next
        follower.replace_all_uses_with(norm)
        norm.graph.erase_node(follower)
        norm.kwargs = norm.kwargs | keywords
        norm.meta["example_value"] = example(follower)

    def is_followed(by: Any) -> bool:
        follower = norm.next
        return (
            list(norm.users) == [follower] and function(follower) in by and kind(follower) in _FRESH
        )

    if kind(norm) is not Kind.OURS:
        return
    if is_followed(_nodes.SUMS) and not norm.next.kwargs and len(norm.next.all_input_nodes) == 2:
        (other,) = (own for own in norm.next.all_input_nodes if own is not norm)
        own, given = example(norm), example(other)
        if isinstance(given, Tensor) and (str(given.shape), given.dtype) == (
            str(own.shape),
            own.dtype,
        ):
            absorb(residual=other)
    # After a sum it would save its result, which for ReLU6 PyTorch does not.
    names = ["relu"] if "residual" in norm.kwargs else ["relu", "relu6"]
    clamps = {own: name for own, name in _elementwise.ACTIVATIONS.items() if name in names}
    if is_followed(clamps):
        absorb(activation=clamps[function(norm.next)])


def _free_nodes(graph: Graph) -> set[Node]:
    tolerated: set[Node] = set()
    for node in reversed(graph.nodes):
        if all(
            kind(user) in _FRESH or (kind(user) is Kind.VIEW and user in tolerated)
            for user in node.users
        ):
            tolerated.add(node)
    # A stretch begins at a layer, and goes on through what is computed from its tensors.
    free: set[Node] = set()
    for node in graph.nodes:
        own, inputs = kind(node), node.all_input_nodes
        begins = own is Kind.OURS and function(node) in _functions.LAYER_FUNCTIONS
        goes_on = own is not Kind.OPAQUE and not free.isdisjoint(
            inputs[:1] if own is Kind.VIEW else inputs
        )
        if node in tolerated and (begins or goes_on) and function(node) is not Tensor.size:
            free.add(node)
    return free


def _layer(node: Node) -> nn.Module | None:
    """The module in whose `forward` it was traced."""
    stack = node.meta.get("nn_module_stack")
    output = InstructionTranslator.current_tx().output
    path = next(reversed(stack.values()))[0] if stack else "L['self']"
    found: Any = SimpleNamespace(L=output.local_scope, G=output.global_scope)
    try:
        # Such as `L['self'].layers.0`.
        for key, name in re.findall(r"\[([^\]]*)\]|([^.\[]+)", path):
            found = getattr(found, name) if name else found[ast.literal_eval(key)]
    except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
        return None
    return found if isinstance(found, nn.Module) else None


def _give_to_oxidnn(
    node: Node, free: set[Node], outcomes: dict[nn.Module | None, Outcome], is_in_stretch: bool
) -> None:
    own = function(node)
    layer = _layer(node) if own in _functions.LAYER_FUNCTIONS else None
    is_first = layer not in outcomes
    order = _nodes.order(node) if is_in_stretch and node not in free else None
    step = _steps.Step(
        own, outcomes.setdefault(layer, Outcome(layer)), is_first, is_in_stretch, order
    )

    def run(*args: Any, **kwargs: Any) -> Any:
        return step(*args, **kwargs)

    run.__name__ = f"oxidnn_{own.__name__}"
    _call(
        node, run, [[x for x in node.all_input_nodes if x in free], *node.args], dict(node.kwargs)
    )


def _guard(node: Node, free: set[Node]) -> None:
    """Keeps the layouts of a stretch from leaving it through one of PyTorch's operators."""
    graph = node.graph
    for input in node.all_input_nodes:
        if input not in free and isinstance(example(input), Tensor):
            with graph.inserting_before(node):
                node.replace_input_with(input, graph.call_function(_steps.enter, (input,)))
    if node not in free:
        with graph.inserting_after(node):
            conformed = graph.call_function(conform, (node, _nodes.order(node)))
        conformed.meta = node.meta
        node.replace_all_uses_with(conformed, lambda user: user is not conformed)
