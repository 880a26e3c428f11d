"""The table that says how each PyTorch operation is written in the compiler's own.

A lowering takes the operation's arguments in the order of its schema, defaults filled in, with
tensors as nodes. It returns a node or a list of them, or raises `NoRuleError` for a form that it
does not cover. The result is then reshaped and cast as PyTorch's was.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from torch.fx.operator_schemas import get_signature_for_torch_op

from wingspan.streaming.compiler.network import Array, Node, Shape


@dataclass(frozen=True)
class Call:
    """What is known of a call beyond its arguments. Shape and type are its first result's."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    replay: Callable[[Array], Array]
    """Run the call in PyTorch with another first argument."""


class NoRuleError(Exception):
    """Leaves a call to PyTorch's own ONNX exporter."""


Lowering = Callable[..., Node | list[Node]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[AnyLowering], AnyLowering]:
    """Register a lowering for each of the space-separated operations, or `operation.overload`."""

    def register(lowering: AnyLowering) -> AnyLowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def fixed(node: Node) -> Array:
    """The value of a weight, which must not depend on the input."""
    if node.array is None:
        raise NoRuleError
    return node.array


def fixed_or_none(node: Node | None) -> Array | None:
    return None if node is None else fixed(node)


def named_arguments(target: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments in the order of its schema, with the defaults filled in."""
    named = {name: kwargs.get(name, default) for name, default in _defaults(target).items()}
    return named | dict(zip(named, args, strict=False))


@cache
def _defaults(target: Any) -> dict[str, Any]:
    schemas: Any = get_signature_for_torch_op(target, return_schemas=True)[1]
    return {item.name: item.default_value for item in schemas[0].arguments}
