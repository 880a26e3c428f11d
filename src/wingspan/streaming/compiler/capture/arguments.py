"""Reads the example: which of a module's arguments move with time, and which are constant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from wingspan.errors import OptionError
from wingspan.streaming.compiler.capture.nesting import leaves, mapped
from wingspan.streaming.compiler.network import Input, Node, Origin, Track

Key = int | str


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call, by position or by keyword."""

    values: dict[Key, Any]
    timed: dict[Key, Input]

    @property
    def clips(self) -> list[torch.Tensor]:
        """The arguments that have a time axis."""
        return [self.values[key] for key in self.timed]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in leaves(self.values) if isinstance(leaf, torch.Tensor)]

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        return replace(self, values=mapped(torch.Tensor, change, self.values))

    def with_clips(self, clips: Sequence[torch.Tensor]) -> Self:
        return replace(self, values=self.values | dict(zip(self.timed, clips, strict=True)))

    def call(self, module: torch.nn.Module) -> Any:
        positional = [value for key, value in self.values.items() if isinstance(key, int)]
        return module(*positional, **{k: v for k, v in self.values.items() if isinstance(k, str)})

    def sources(self) -> tuple[Node, ...]:
        return tuple(
            Node(op, (), tuple(clip.shape), clip.numpy().dtype, Origin(0, "", "input"))
            for op, clip in zip(self.timed.values(), self.clips, strict=True)
        )


def read_arguments(example: Any, time_axis: Any, batch_axis: Any) -> Arguments:
    """See `wingspan.streaming.convert` for the forms that these may take."""
    values: dict[Key, Any]
    if isinstance(example, Mapping) and all(isinstance(key, str) for key in example):
        values = dict(example)
    else:
        values = dict(enumerate(example if isinstance(example, tuple | list) else [example]))
    values = mapped(np.ndarray | torch.Tensor, _as_tensor, values)
    times, batches = (
        _by_key("time_axis", time_axis, values),
        _by_key("batch_axis", batch_axis, values),
    )
    axes = {
        key: _axis("time_axis", axis, values[key])
        for key, axis in times.items()
        if axis is not None
    }
    if not axes:
        raise OptionError(
            "example must be a tensor or array, or a tuple or dict of the module's arguments, and "
            "time_axis must name an axis of at least one of them."
        )
    for key in axes:
        _check_clip(values[key])
    lengths = [values[key].shape[axis] for key, axis in axes.items()]
    if any(length % min(lengths) for length in lengths):
        raise OptionError(
            f"The inputs have {lengths} positions along time_axis. Give examples of one stretch of "
            "time, whose lengths are multiples of the shortest, or None as an input's time_axis."
        )
    timed = {
        key: Input(
            Track(axis, min(lengths), inner=length // min(lengths)),
            _batch_axis(batches[key], axis, values[key]),
            key if isinstance(key, str) else "",
        )
        for (key, axis), length in zip(axes.items(), lengths, strict=True)
    }
    return Arguments(values, timed)


def _by_key(name: str, axes: Any, values: dict[Key, Any]) -> dict[Key, Any]:
    """An option's value for each argument. A single value holds for every tensor."""
    tensors = [key for key, value in values.items() if isinstance(value, torch.Tensor)]
    if isinstance(axes, Mapping) and set(tensors) <= set(axes) <= set(values):
        return {key: axes.get(key) for key in values}
    if isinstance(axes, tuple | list) and len(axes) == len(values):
        return dict(zip(values, axes, strict=True))
    if isinstance(axes, Mapping | tuple | list):
        raise OptionError(
            f"{name}={axes!r} does not match the example. Give one axis, or None, for each of its "
            f"inputs, which are {list(values)}."
        )
    return {key: axes if key in tensors else None for key in values}


def _axis(name: str, axis: Any, clip: Any) -> int:
    if not isinstance(clip, torch.Tensor):
        raise OptionError(
            f"{name} must be None for the example's {type(clip).__name__}, which is no tensor."
        )
    if not hasattr(axis, "__index__") or not -clip.ndim <= axis < clip.ndim:
        raise OptionError(
            f"{name}={axis!r} is not an axis of the example, of shape {tuple(clip.shape)}."
        )
    return int(axis) % clip.ndim


def _batch_axis(given: Any, time_axis: int, clip: torch.Tensor) -> int | None:
    if given is None:
        return int(time_axis == 0) if clip.ndim > 1 else None
    if (axis := _axis("batch_axis", given, clip)) == time_axis:
        raise OptionError("batch_axis and time_axis must differ.")
    return axis


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufc":
            raise OptionError(f"example must hold numbers, not {value.dtype}.")
        value = torch.from_numpy(value.astype(value.dtype.name, order="C"))
    tensor: torch.Tensor = value.detach().cpu().contiguous()
    return tensor


def _check_clip(clip: torch.Tensor) -> None:
    if 0 in clip.shape:
        raise OptionError("example must not be empty.")
    if clip.is_complex():
        raise OptionError(
            "example must be real. Pass torch.view_as_real(example), and start the module with "
            "torch.view_as_complex."
        )
    if not clip.isfinite().all():
        raise OptionError("example holds NaN or infinity. Pass a clip of real or random frames.")
