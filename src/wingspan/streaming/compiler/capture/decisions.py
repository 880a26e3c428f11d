"""The places where a module's Python code reads a tensor's values, as in `if self.ready:`.

`torch.export` knows no values, not even a buffer's. So they are noted in a real run, and handed
back during the export. That is sound only for tensors which then prove to be constants.
"""

from collections import Counter
from inspect import currentframe
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from wingspan.streaming.compiler.capture.nesting import mapped

Place = tuple[str, int, int]
"""A file, a line in it, and how often that line has read a value before."""
Readings = dict[Place, torch.Tensor]

_READS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist"}
# These take sizes, which may come as tensors that were computed from shapes.
_SIZED = {"expand", "narrow", "new_ones", "new_zeros", "pad", "repeat", "reshape", "split", "view"}
_MAKERS = {"arange", "empty", "ones", "zeros"}
_INTERNAL = (
    str(Path(torch.__file__).parent / "_"),
    torch.overrides.__file__,
    str(Path(__file__).parent),
)


class Decisions(TorchFunctionMode):
    """Collects the tensors that are read. A value that is `known` is read in its tensor's place.

    Values go by the line that reads them, because code may skip some reads while it is exported.
    """

    def __init__(self, known: Readings | None = None) -> None:
        super().__init__()
        self.places: list[Place] = []
        """Where the tensors that were last taken were read."""
        self._tensors: Readings = {}
        self._counts: Counter[tuple[str, int]] = Counter()
        # Plain numbers, since any tensor that is touched during an export loses its values.
        self._values = {place: value.tolist() for place, value in (known or {}).items()}
        self._indices = {
            place: value.nonzero().T.tolist() for place, value in (known or {}).items()
        }

    def take(self) -> Readings:
        """The tensors read so far. The next run starts again from the first value."""
        tensors, self._tensors, self._counts = self._tensors, {}, Counter()
        self.places = list(tensors)
        return tensors

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS and (place := self._note(args[0])):
            value = self._values[place]
            while isinstance(value, list) and name != "tolist":
                (value,) = value
            return getattr(value, name)() if name.startswith("__") else value
        if name in ("__getitem__", "__setitem__"):
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            keys = mapped(slice, self._bounds, keys)
            if name == "__getitem__":
                keys = tuple(part for key in keys for part in self._by_places(key))
            alone = len(keys) == 1 and not isinstance(args[1], tuple)
            args = (args[0], keys[0] if alone else keys, *args[2:])
        elif name in _SIZED | _MAKERS:
            start = int(name in _SIZED)
            args = (*args[:start], *mapped(torch.Tensor, self._size, args[start:]))
        return func(*args, **(kwargs or {}))

    def _note(self, tensor: torch.Tensor) -> Place | None:
        """The place of this read, if a value is known for it."""
        frame = currentframe()
        while frame and frame.f_back and frame.f_code.co_filename.startswith(_INTERNAL):
            frame = frame.f_back
        line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        place = (*line, self._counts[line])
        self._counts[line] += 1
        self._tensors[place] = tensor.clone()
        return place if place in self._values else None

    def _size(self, tensor: torch.Tensor) -> Any:
        is_size = tensor.ndim == 0 and tensor.dtype in (torch.int32, torch.int64)
        return self._values[place] if is_size and (place := self._note(tensor)) else tensor

    def _bounds(self, run: slice) -> slice:
        return slice(*mapped(torch.Tensor, self._size, (run.start, run.stop, run.step)))

    def _by_places(self, key: Any) -> list[Any]:
        """A mask's values decide the result's shape, and lists of places do not."""
        if _is_mask(key) and (place := self._note(key)):
            return [torch.tensor(indices, dtype=torch.int64) for indices in self._indices[place]]
        return [key]


def _is_mask(key: Any) -> bool:
    return isinstance(key, torch.Tensor) and key.dtype == torch.bool and key.ndim > 0
