"""A signature tells one fit from another, so that a checkpoint is resumed only by its own fit."""

import copy
import hashlib
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from logging import Logger
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor

from wingspan.nets.isolation import Randomness
from wingspan.nets.losses import TrainingData
from wingspan.nets.network import ScaledNetwork
from wingspan.pacing import seconds_left

# The text must match exactly, and the numbers up to rounding. With None, nothing is kept.
Signature = tuple[str, list[float]] | None

# These may differ between the runs of one fit, or show in its data.
_FREE = {"checkpoint", "cv", "device", "max_seconds", "monitor", "n_jobs", "verbose"}
_FIELDS = ("func", "args", "keywords", "__func__", "__self__", "co_code", "co_consts", "co_names")
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "timm", "torch", "torchvision", "wingspan"}


def sign(settings: Mapping[str, object], network: ScaledNetwork, data: TrainingData) -> Signature:
    """Describe the settings, the data and the caller's code, unless the time runs out first."""
    checksum, may_resume = 0, Path(str(settings["checkpoint"])).exists()
    for block in data.x.blocks(np.arange(len(data.x)), network.block_size(data.x)):
        checksum = zlib.crc32(block.numpy().data, checksum)
        if not seconds_left() and not may_resume:
            return None
    fixed = {name: value for name, value in settings.items() if name not in _FREE}
    # A scripted module keeps its weights and code out of its attributes.
    if isinstance(module := fixed["architecture"], torch.jit.ScriptModule):
        fixed["architecture"] = module.state_dict(), module.code
    batch, outputs = network.scaler(data.x.take(data.train[:8])), []
    for name, trials in [("schedule", np.linspace(0.01, 0.99, 12).tolist()), ("augment", [batch])]:
        if callable(function := fixed[name]):
            fixed[name], given = _probe(function, trials)
            outputs += given
    return digest(fixed, checksum, data.train, data.valid, data.labels), outputs


def digest(*values: object) -> str:
    """Hash values by their content: that of arrays, attributes, code and what the code captures."""
    return hashlib.sha256(repr(list(_leaves(values, {}))).encode()).hexdigest()[:32]


def _probe(function: Callable[..., object], arguments: list[object]) -> tuple[object, list[float]]:
    """Describe a function by what it gives, since it may hold counters that change as it runs.

    Real numbers that it holds and leaves unchanged count too, as few calls could miss a
    probability. One that draws from a generator other than torch's is described by its content.
    """
    before, trials = list(_leaves(function, {})), []
    for _ in range(2):
        with Randomness(0), torch.no_grad(), suppress(RuntimeError):  # It may insist on a GPU.
            given = [np.ravel(copy.copy(function)(copy.deepcopy(each))) for each in arguments]  # type: ignore[call-overload]
            trials.append([np.sin(np.arange(1, len(each) + 1)) @ each for each in given])
    if len(trials) < 2 or trials[0] != trials[1]:
        return function, []
    after = list(_leaves(function, {}))
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [old for old, new in pairs if isinstance(old, float) and old == new], trials[0]


def _leaves(value: object, seen: dict[int, tuple[int, object]]) -> Iterator[object]:
    if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
        content = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
        yield from (value.shape, value.requires_grad, zlib.crc32(content.numpy().data))
    elif isinstance(value, np.ndarray | bytes) and (array := np.asarray(value)).dtype != object:
        yield from (array.shape, zlib.crc32(array.tobytes()))
    elif isinstance(value, Number | str | None):
        yield value
    elif id(value) in seen:
        yield f"object {seen[id(value)][0]}"
    else:
        if not isinstance(value, tuple):  # Python may or may not share equal tuples.
            seen[id(value)] = len(seen), value
        yield from (leaf for part in [*_parts(value), ")"] for leaf in _leaves(part, seen))


def _parts(value: object) -> list[object]:
    """List what a value is made of. A library's own classes and functions go by their names."""
    match value:
        case Mapping():
            return list(value.items())
        case list() | tuple() | set() | frozenset():
            return list(value) if isinstance(value, list | tuple) else sorted(value, key=repr)
        case partial() | MethodType() | CodeType() | staticmethod() | classmethod():
            return [getattr(value, name, None) for name in _FIELDS]
        case FunctionType() if value.__closure__ or not _is_from_library(value):
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
        case type() if not _is_from_library(value):
            own = [v for name, v in vars(value).items() if callable(v) or name[:2] != "__"]
            return [value.__bases__, *own]
        case _ if hasattr(value, "__name__") or isinstance(value, Logger):
            return [getattr(value, name, None) for name in ("__module__", "__name__")]
    state = getattr(value, "__dict__", None) or {"": re.sub(r" at 0x\w+", "", repr(value))}
    return [type(value), {name: part for name, part in state.items() if name != "training"}]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _is_from_library(value: object) -> bool:
    return str(value.__module__).partition(".")[0] in _LIBRARIES
