"""Folds an exported graph's constants, and lowers the rest call by call."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wingspan.streaming.compiler.capture import elementwise, layers, movement, sequences
from wingspan.streaming.compiler.capture.foreign import Deferred, foreign, no_onnx_form
from wingspan.streaming.compiler.capture.registry import LOWERINGS, Call, NoRuleError
from wingspan.streaming.compiler.network import (
    Array,
    Node,
    Origin,
    Shape,
    constant,
    label,
)
from wingspan.streaming.compiler.rules.arithmetic import cast
from wingspan.streaming.compiler.rules.layout import reshape
from wingspan.streaming.errors import ConversionError

_TABLES = (elementwise, layers, movement, sequences)  # Importing them fills LOWERINGS.
_SHAPE_ONLY = ("empty_like", "full_like", "ones_like", "zeros_like", "new_")


@torch.no_grad()
def lower_graph(program: torch.export.ExportedProgram, source: Node) -> tuple[Node, ...]:
    """Run the graph with nodes in place of the tensors that depend on the input."""
    signature = program.graph_signature
    weights = {**program.state_dict, **program.constants}
    known: dict[str, Any] = {
        spec.arg.name: source if spec.target is None else weights[spec.target]
        for spec in signature.input_specs
    }
    for order, call in enumerate(program.graph.nodes):
        stack = list(call.meta.get("nn_module_stack", {}).values())
        layer = stack[-1][0].removeprefix("module").removeprefix(".") if stack else ""
        origin = Origin(order, layer, _operation(call.target))
        if call.op == "get_attr":
            raise no_onnx_form(Origin(order, layer, "A branch or loop on tensor values"))
        if call.op == "call_function" and "assert" not in origin.operation:
            args, kwargs = torch.fx.node.map_arg((call.args, call.kwargs), lambda n: known[n.name])
            known[call.name] = _lower_call(call, args, kwargs, origin)
    return tuple(_as_node(known[str(name)]) for name in signature.user_outputs)


def _operation(target: Any) -> str:
    name = getattr(target, "__name__", str(target)).split(".")[0]
    return "batch_norm" if "batch_norm" in name else name


def _as_node(value: Any) -> Node:
    if isinstance(value, Deferred):
        raise ConversionError(
            "ONNX has no complex outputs. Return torch.view_as_real(...) instead."
        )
    return value if isinstance(value, Node) else constant(value.detach().resolve_conj().numpy())


def _lower_call(call: torch.fx.Node, args: Any, kwargs: Any, origin: Origin) -> Any:
    target: Any = call.target
    if target is operator.getitem:
        return args[0][args[1]]
    if origin.operation.startswith(("rand", "bernoulli", "native_dropout", "normal", "uniform")):
        raise ConversionError(
            f"{origin} is random even in evaluation mode, so no streamer can match it. "
            "Pass training=self.training to dropout, and draw no noise when not training."
        )
    if origin.operation.startswith(_SHAPE_ONLY):
        like = call.all_input_nodes[0].meta["val"]
        args = (torch.zeros(like.shape, dtype=like.dtype), *args[1:])
    leaves = tree_leaves((args, kwargs))
    if not any(isinstance(leaf, Node | Deferred) for leaf in leaves):
        return target(*args, **kwargs)

    expected = call.meta["val"]
    several = isinstance(expected, list | tuple)
    forms = [_form(item, origin) for item in (expected if several else [expected])]
    if not several and 0 in forms[0][0]:
        return torch.zeros(expected.shape, dtype=expected.dtype)
    arguments = tree_map_only(torch.Tensor, _as_node, (args, kwargs))
    deferred = [Deferred(target, arguments, index, form[0]) for index, form in enumerate(forms)]
    if any(dtype.kind == "c" for _, dtype in forms):
        return deferred if several else deferred[0]
    real = not any(isinstance(leaf, Deferred) for leaf in leaves)
    results = _by_rule(target, args, kwargs, *forms[0]) if real else []
    for index in range(len(results), len(forms)):  # Exported only if it is ever read.
        results.append(Node(*foreign(deferred[index], origin), *forms[index]))
    for index, (shape, dtype) in enumerate(forms):
        results[index] = cast(reshape(results[index], shape), dtype)
        label(results[index], origin)
    values = [x if x.array is None else torch.tensor(x.array) for x in results]
    return values if several else values[0]


def _form(result: Any, origin: Origin) -> tuple[Shape, np.dtype[Any]]:
    """The shape and type of a call's result."""
    if not isinstance(result, torch.Tensor) or not all(type(n) is int for n in result.shape):
        raise no_onnx_form(origin, " at a fixed size, since its result depends on the data")
    if result.dtype == torch.bfloat16:
        raise no_onnx_form(origin, f" on {result.dtype}")
    return tuple(result.shape), torch.empty(0, dtype=result.dtype).numpy().dtype


def _by_rule(target: Any, args: Any, kwargs: Any, shape: Shape, dtype: np.dtype[Any]) -> list[Node]:
    """As many of a call's results as a lowering gives."""
    name = target.__name__.split(".")[0]
    lowering = LOWERINGS.get(target.__name__) or LOWERINGS.get(name)
    if lowering is None or target.namespace != "aten":
        return []

    def replay(first: Array) -> Array:
        if any(isinstance(leaf, Node) for leaf in tree_leaves((args[1:], kwargs))):
            raise NoRuleError
        return np.asarray(target(torch.tensor(first), *args[1:], **kwargs))

    unnamed = target._schema.arguments[len(args) :]
    given = [*args, *(kwargs.get(item.name, item.default_value) for item in unnamed)]
    with suppress(NoRuleError):
        made = lowering(
            Call(name, shape, dtype, replay), *tree_map_only(torch.Tensor, _as_node, given)
        )
        return made if isinstance(made, list) else [made]
    return []
