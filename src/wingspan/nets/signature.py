"""A signature tells one fit from another, so that a checkpoint is resumed only by its own fit."""

import copy
import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from logging import Logger
from numbers import Number
from types import CodeType, FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor

from wingspan.nets.isolation import Randomness
from wingspan.nets.losses import TrainingData
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.settings import TrainingPlan
from wingspan.pacing import is_stopped

Signature = tuple[str, list[float]]  # The text must match exactly, and the numbers up to rounding.

# These may differ between the runs of one fit, or show in its data.
_FREE = {"checkpoint", "cv", "device", "max_seconds", "monitor", "n_jobs", "verbose"}
_FIELDS = ("func", "args", "keywords", "__func__", "__self__", "co_code", "co_consts", "co_names")
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "timm", "torch", "torchvision", "wingspan"}


def sign(
    settings: Mapping[str, object], network: ScaledNetwork, data: TrainingData, plan: TrainingPlan
) -> Signature | None:
    """Describe the settings, the data and the caller's code, unless a stop comes first."""
    checksum = 0
    for block in data.x.blocks(np.arange(len(data.x)), network.block_size(data.x)):
        checksum = zlib.crc32(block.numpy().data, checksum)
        if is_stopped():
            return None
    fixed = {name: value for name, value in settings.items() if name not in _FREE}
    outputs: list[float] = []
    if callable(fixed["schedule"]):
        fixed["schedule"], outputs = _probe(plan.schedule, np.linspace(0.01, 0.99, 12).tolist())
    if callable(fixed["augment"]) and plan.augment is not None:
        batch = network.scaler(data.x.take(data.train[:8]))
        fixed["augment"], more = _probe(plan.augment, [batch])
        outputs += more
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
        with Randomness(0):
            given = [np.ravel(copy.copy(function)(copy.deepcopy(each))) for each in arguments]  # type: ignore[call-overload]
        trials.append([np.random.default_rng(0).normal(size=len(each)) @ each for each in given])
    if trials[0] != trials[1]:
        return function, []
    after = list(_leaves(function, {}))
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [old for old, new in pairs if isinstance(old, float) and old == new], trials[0]


def _leaves(value: object, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
        content = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
        yield from (value.shape, value.requires_grad, zlib.crc32(content.numpy().data))
    elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
        yield from (value.shape, zlib.crc32(value.tobytes()))
    elif isinstance(value, Number | np.generic | str | torch.dtype | None):
        yield value
    elif isinstance(value, bytes):
        yield zlib.crc32(value)
    elif isinstance(value, tuple) or id(value) not in seen:  # Python may share equal tuples.
        seen[id(value)] = value
        for part in _parts(value):
            yield from _leaves(part, seen)
        yield ")"


def _parts(value: object) -> list[object]:
    """List what a value is made of. A library's own classes and functions go by their names."""
    match value:
        case Mapping():
            return list(value.items())
        case list() | tuple() | set() | frozenset():
            return list(value) if isinstance(value, list | tuple) else sorted(value, key=repr)
        case partial() | MethodType() | CodeType():
            return [getattr(value, name, None) for name in _FIELDS]
        case FunctionType() if value.__closure__ or not _is_from_library(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
        case type() if not _is_from_library(value):
            own = [v for name, v in vars(value).items() if callable(v) or name[:2] != "__"]
            return [value.__bases__, *own]
        case _ if hasattr(value, "__name__") or isinstance(value, Logger):
            return [getattr(value, name, None) for name in ("__module__", "__name__")]
    state = getattr(value, "__dict__", {})
    return [type(value), {name: part for name, part in state.items() if name != "training"}]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _is_from_library(value: object) -> bool:
    return str(value.__module__).partition(".")[0] in _LIBRARIES
