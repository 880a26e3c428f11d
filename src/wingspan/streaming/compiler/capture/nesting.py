"""Walks the lists, tuples and dicts in which arguments come."""

from collections.abc import Callable
from typing import Any


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def mapped(kind: Any, function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of `value` in which `function` has replaced each leaf of the type `kind`."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(kind, function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [mapped(kind, function, item) for item in value]
    if isinstance(value, tuple):
        items = [mapped(kind, function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value
