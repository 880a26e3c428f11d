"""Folds an exported graph's constants, and lowers the rest call by call."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from wingspan.streaming.compiler.capture import (
    elementwise,
    layers,
    movement,
    resizing,
    sequences,
    spectral,
)
from wingspan.streaming.compiler.capture.complex_numbers import Complex, complex_lowering
from wingspan.streaming.compiler.capture.foreign import Deferred, foreign, no_onnx_form
from wingspan.streaming.compiler.capture.nesting import leaves, mapped
from wingspan.streaming.compiler.capture.registry import (
    LOWERINGS,
    Call,
    NoRuleError,
    named_arguments,
)
from wingspan.streaming.compiler.network import Array, Node, Origin, Shape, constant, label
from wingspan.streaming.compiler.rules.arithmetic import cast
from wingspan.streaming.compiler.rules.layout import reshape
from wingspan.streaming.errors import ConversionError

# Importing them fills the tables of lowerings.
_TABLES = (elementwise, layers, movement, resizing, sequences, spectral)
_SHAPE_ONLY = ("empty_like", "full_like", "ones_like", "zeros_like", "new_")
_RANDOM = ("rand", "bernoulli", "native_dropout", "normal", "uniform")

_Form = tuple[Shape, np.dtype[Any]]
_Lowered = Node | Complex


@torch.no_grad()
def lower_graph(
    program: torch.export.ExportedProgram, sources: tuple[Node, ...]
) -> tuple[Node, ...]:
    """Run the graph with nodes in place of the tensors that depend on the inputs."""
    signature, given, lowerer = program.graph_signature, iter(sources), _Lowerer()
    weights = {**program.state_dict, **program.constants}
    known: dict[str, Any] = {
        spec.arg.name: next(given) if spec.target is None else weights[spec.target]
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
            known[call.name] = lowerer.lower(call, args, kwargs, origin)
    outputs = mapped(torch.Tensor, lowerer.node, [known[str(n)] for n in signature.user_outputs])
    if not all(isinstance(output, Node) for output in outputs):
        raise ConversionError(
            "ONNX has no complex outputs. Return torch.view_as_real(...) instead."
        )
    return tuple(outputs)


def _operation(target: Any) -> str:
    name = getattr(target, "__name__", str(target)).split(".")[0]
    return "batch_norm" if "batch_norm" in name else name


class _Lowerer:
    """Lowers calls. A constant stays a tensor, and the call that made it is remembered."""

    def __init__(self) -> None:
        # Both are keyed by a tensor's id, and hold the tensor so that no other can take that id.
        self._recipes: dict[int, tuple[torch.Tensor, Callable[[], _Lowered | None]]] = {}
        self._nodes: dict[int, tuple[torch.Tensor, _Lowered]] = {}

    def lower(self, call: torch.fx.Node, args: Any, kwargs: Any, origin: Origin) -> Any:
        target: Any = call.target
        if target is operator.getitem:
            return args[0][args[1]]
        if origin.operation.startswith(_RANDOM):
            raise ConversionError(
                f"{origin} is random even in evaluation mode, so no streamer can match it. "
                "Pass training=self.training to dropout, and draw no noise when not training."
            )
        if origin.operation.startswith(_SHAPE_ONLY):
            like = call.all_input_nodes[0].meta["val"]
            args = (torch.zeros(like.shape, dtype=like.dtype), *args[1:])
        if not any(isinstance(leaf, Node | Complex | Deferred) for leaf in leaves((args, kwargs))):
            return self._fold(target, args, kwargs)
        expected = call.meta["val"]
        several = isinstance(expected, list | tuple)
        forms = [_form(item, origin) for item in (expected if several else [expected])]
        made = self._by_rule(target, args, kwargs, forms) if several or 0 not in forms[0][0] else []
        values: list[Any] = []
        for index, (shape, dtype) in enumerate(forms):
            if 0 in shape:
                values.append(torch.from_numpy(np.zeros(shape, dtype)))
            elif index < len(made):
                values.append(self._labelled(made[index], origin))
            else:  # Exported only if it is ever read.
                later = Deferred(target, self._exportable((args, kwargs)), index, shape)
                real = dtype.kind != "c"
                values.append(
                    self._labelled(Node(*foreign(later, origin), shape, dtype), origin)
                    if real
                    else later
                )
        return values if several else values[0]

    def node(self, tensor: torch.Tensor) -> _Lowered:
        """A constant tensor as a node, or a pair of them."""
        if id(tensor) not in self._nodes:
            array = tensor.detach().resolve_conj().resolve_neg().numpy()
            recipe = self._recipes.get(id(tensor), (tensor, lambda: None))[1]
            made: _Lowered = constant(array, recipe=partial(_part, recipe, None))
            if array.dtype.kind == "c":
                made = Complex(*(
                    constant(np.array(getattr(array, part)), recipe=partial(_part, recipe, part))
                    for part in ("real", "imag")
                ))  # fmt: skip
            self._nodes[id(tensor)] = tensor, made
        return self._nodes[id(tensor)][1]

    def _fold(self, target: Any, args: Any, kwargs: Any) -> Any:
        result = target(*args, **kwargs)
        tensors = leaves(result)

        @cache
        def lowered() -> list[_Lowered]:
            forms = [(tuple(x.shape), _numpy_type(x.dtype)) for x in tensors]
            return self._by_rule(target, args, kwargs, forms)

        def recipe(index: int) -> _Lowered | None:
            return next(iter(lowered()[index:]), None)

        for index, tensor in enumerate(tensors):
            is_new = all(tensor is not leaf for leaf in leaves((args, kwargs)))
            if isinstance(tensor, torch.Tensor) and is_new:
                self._recipes[id(tensor)] = tensor, partial(recipe, index)
        return result

    def _labelled(self, value: _Lowered, origin: Origin) -> Any:
        if isinstance(value, Complex):
            label(value.real, origin)
            label(value.imag, origin)
        elif value.array is not None:
            tensor = torch.tensor(value.array)
            self._nodes[id(tensor)] = tensor, value
            return tensor
        else:
            label(value, origin)
        return value

    def _exportable(self, arguments: Any) -> Any:
        def joined(value: Complex) -> Deferred:
            pair: Any = ((value.real, value.imag), {})
            return Deferred(torch.ops.aten.complex.default, pair, 0, value.shape)

        return mapped(Complex, joined, mapped(torch.Tensor, self.node, arguments))

    def _by_rule(self, target: Any, args: Any, kwargs: Any, forms: list[_Form]) -> list[_Lowered]:
        """As many of a call's results as a lowering gives."""
        given, name = leaves((args, kwargs)), target.__name__.split(".")[0]
        if getattr(target, "namespace", "") != "aten" or any(
            isinstance(x, Deferred) for x in given
        ):
            return []
        named = mapped(
            torch.Tensor, self.node, list(named_arguments(target, args, kwargs).values())
        )
        shape, dtype = forms[0]
        lowering = LOWERINGS.get(target.__name__) or LOWERINGS.get(name)
        if dtype.kind == "c" or any(isinstance(leaf, Complex) for leaf in leaves(named)):
            lowering = complex_lowering(name, lowering)

        def replay(first: Array) -> Array:
            if any(isinstance(leaf, Node | Complex) for leaf in leaves((args[1:], kwargs))):
                raise NoRuleError
            return np.asarray(target(torch.tensor(first), *args[1:], **kwargs))

        with suppress(NoRuleError):
            made = lowering(Call(name, shape, dtype, replay), *named) if lowering else []
            results = made if isinstance(made, list) else [made]
            return [_formed(result, *form) for result, form in zip(results, forms, strict=False)]
        return []


def _part(recipe: Callable[[], _Lowered | None], part: str | None) -> Node | None:
    made = recipe()
    node: Node | None = (
        getattr(made, part, None) if part else made if isinstance(made, Node) else None
    )
    return node


def _formed(result: _Lowered, shape: Shape, dtype: np.dtype[Any]) -> _Lowered:
    """Reshape and cast a lowering's result as PyTorch's was."""
    if isinstance(result, Node):
        return cast(reshape(result, shape), dtype)
    return result.each(lambda part: cast(reshape(part, shape), np.finfo(dtype).dtype))


def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype).numpy().dtype


def _form(result: Any, origin: Origin) -> _Form:
    """The shape and type of a call's result."""
    if not isinstance(result, torch.Tensor) or not all(type(n) is int for n in result.shape):
        raise no_onnx_form(origin, " at a fixed size, since its result depends on the data")
    if result.dtype == torch.bfloat16:
        raise no_onnx_form(origin, f" on {result.dtype}")
    return tuple(result.shape), _numpy_type(result.dtype)
