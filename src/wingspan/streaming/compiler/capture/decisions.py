"""The places where a module's Python code reads a tensor's values, as in `if self.ready:`.

`torch.export` knows no values, not even a buffer's. So they are noted in a real run, and handed
back during the export. That is sound only for tensors which then prove to be constants.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_READS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist"}


class Decisions(TorchFunctionMode):
    """Collects the tensors that are read. If `values` are given, they are read in their place."""

    def __init__(self, values: list[torch.Tensor] | None = None) -> None:
        super().__init__()
        self._tensors: list[torch.Tensor] = []
        # Plain numbers, since any tensor that is touched during an export loses its values.
        self._values = [value.tolist() for value in values or []]
        self._places = [value.nonzero().T.tolist() for value in values or []]

    def take(self) -> list[torch.Tensor]:
        """The tensors read so far. The next run starts again from the first value."""
        tensors, self._tensors = self._tensors, []
        return tensors

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS and (index := self._note(args[0])) is not None:
            value = self._values[index]
            while isinstance(value, list) and name != "tolist":
                (value,) = value
            return getattr(value, name)() if name.startswith("__") else value
        if name == "__getitem__":
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(map(_is_mask, keys)):
                args = (args[0], tuple(part for key in keys for part in self._by_places(key)))
        return func(*args, **(kwargs or {}))

    def _note(self, tensor: torch.Tensor) -> int | None:
        """The number of the value to use for `tensor`, if one was given."""
        self._tensors.append(tensor.clone())
        return len(self._tensors) - 1 if len(self._tensors) <= len(self._values) else None

    def _by_places(self, key: Any) -> list[Any]:
        """A mask's values decide the result's shape, and lists of places do not."""
        if _is_mask(key) and (index := self._note(key)) is not None:
            return [torch.tensor(places, dtype=torch.int64) for places in self._places[index]]
        return [key]


def _is_mask(key: Any) -> bool:
    return isinstance(key, torch.Tensor) and key.dtype == torch.bool and key.ndim > 0
