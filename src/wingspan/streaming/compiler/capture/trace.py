"""Exports a module with `torch.export`, folds its constants, and lowers the rest call by call."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from copy import deepcopy
from dataclasses import dataclass
from io import StringIO
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wingspan.errors import OptionError
from wingspan.streaming.compiler.capture import elementwise, layers, movement, sequences
from wingspan.streaming.compiler.capture.foreign import Deferred, foreign, no_onnx_form, quietly
from wingspan.streaming.compiler.capture.registry import LOWERINGS, Call, NoRuleError
from wingspan.streaming.compiler.network import (
    Array,
    Input,
    Network,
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


@dataclass(frozen=True)
class Captured:
    network: Network
    structure: Any
    example: Array
    module: torch.nn.Module
    """A private copy, in evaluation mode and single precision."""

    def run(self, clip: Array) -> list[Array]:
        """The module's own outputs, in the order of the network's."""
        leaves: list[torch.Tensor] = []
        _flatten(_evaluate(self.module, torch.tensor(clip)), leaves)
        return [leaf.numpy() for leaf in leaves]


def capture(module: torch.nn.Module, example: Any) -> Captured:
    if not isinstance(module, torch.nn.Module):
        raise OptionError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    if not isinstance(example, torch.Tensor | np.ndarray) or 0 in example.shape:
        raise OptionError("example must be one tensor or array, and must not be empty.")
    clip = torch.as_tensor(deepcopy(example) if isinstance(example, np.ndarray) else example)
    clip = clip.detach().cpu().contiguous()
    clip = clip.float() if clip.is_floating_point() else clip
    module = _private_copy(module)
    try:
        structure = _flatten(_evaluate(module, clip.clone()), [])
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise ConversionError(
            f"The module fails on the example, of shape {tuple(clip.shape)}: {error}"
        ) from error
    source = Node(Input(), (), tuple(clip.shape), clip.numpy().dtype, Origin(0, "", "input"))
    with torch.no_grad():
        outputs = _lower_graph(_export(module, clip.clone()), source)
    if all(output.array is not None for output in outputs):
        raise ConversionError("The module gives no tensor that depends on its input.")
    return Captured(Network(source, outputs), structure, clip.numpy(), module)


def _private_copy(module: torch.nn.Module) -> torch.nn.Module:
    # The older `weight_norm` leaves a computed weight on the module, which refuses to be copied.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in tree_leaves(vars(part))
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        copy = deepcopy(module, computed)
    except (RuntimeError, TypeError) as error:
        raise ConversionError(f"The module cannot be copied, as it must be: {error}") from error
    copy.eval()
    return copy.cpu().float()


@contextmanager
def _plain_attention() -> Iterator[None]:
    """Keep PyTorch's Transformer layers on their plain path, with their masks as given.

    The fused path reads an additive bias as a mask. And the test for whether a mask happens to be
    causal branches on the mask's values, which `torch.export` cannot follow.
    """
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with patch(
            "torch.nn.modules.transformer._detect_is_causal_mask",
            lambda mask, is_causal=None, size=None: is_causal is True,
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def _evaluate(module: torch.nn.Module, clip: torch.Tensor) -> Any:
    with torch.no_grad(), _plain_attention(), torch.random.fork_rng([]), quietly():
        return module(clip)


def _flatten(output: Any, leaves: list[torch.Tensor]) -> Any:
    """Append the output's tensors to `leaves`, and return its nesting with their indices."""
    if isinstance(output, torch.Tensor):
        leaves.append(output)
        return len(leaves) - 1
    if isinstance(output, Mapping) and all(isinstance(key, str) for key in output):
        return {key: _flatten(item, leaves) for key, item in output.items()}
    if isinstance(output, list | tuple):
        return [_flatten(item, leaves) for item in output]
    if output is None:
        return None
    raise TypeError(f"it gives a {type(output).__name__}, not tensors in tuples, lists or dicts")


class _Flat(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, clip: torch.Tensor) -> list[torch.Tensor]:
        leaves: list[torch.Tensor] = []
        _flatten(self.module(clip), leaves)
        return leaves


def _export(module: torch.nn.Module, clip: torch.Tensor) -> torch.export.ExportedProgram:
    try:
        # On failure the exporter prints its partial graph, which would bury the message.
        with _plain_attention(), quietly(), redirect_stderr(StringIO()):
            program: torch.export.ExportedProgram = torch.export.export(_Flat(module), (clip,))
            program = program.run_decompositions({})
    except Exception as error:  # It runs the user's code, which may raise anything.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ConversionError(
            f"torch.export cannot capture the module: {reason} "
            "Most often, forward branches on a tensor's values: use torch.where instead."
        ) from error
    return program


def _lower_graph(program: torch.export.ExportedProgram, source: Node) -> tuple[Node, ...]:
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
    arguments = tree_map_only(torch.Tensor, _as_node, (args, kwargs))
    deferred = [Deferred(target, arguments, index) for index in range(len(forms))]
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
