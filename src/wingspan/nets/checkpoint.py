"""A checkpoint keeps a fit's progress in one safetensors file, for a later fit to go on from."""

import json
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from wingspan import pacing
from wingspan.errors import OptionError
from wingspan.files import StrPath, atomic_write
from wingspan.nets import distributed
from wingspan.nets.signature import Signature

_KEY = "wingspan-checkpoint-2"
_PATIENCE = 40  # Training goes on for this many times as long as the last save took.
_SECONDS_WITHIN_EPOCH = 10.0


class Checkpoint:
    """It holds named sections of tensors and plain values. Without a path, it keeps nothing.

    `start` and `seconds` are those of the whole fit, as if its runs had followed without a break.
    """

    def __init__(self, path: StrPath | None, signed: Signature, start: float, limit: float) -> None:
        self.path, self._signature = Path(path) if path and signed else None, signed
        self.start, self.seconds, self._saved_at, self._cost = start, limit, start, 0.0
        self.sections: dict[str, Any] = {}
        try:  # Only rank 0 has a path. It reads for all, and is the only one to write.
            saved: Any = self.path and _read(self.path, signed)
        except OptionError as error:
            saved = error
        if isinstance(saved := distributed.present().agree(saved), OptionError):
            raise saved
        if saved:
            self.sections, self.start = saved["sections"], self.start - saved["spent"]
            # A fit that is given less time than before has been told what is left of it.
            self.seconds = min(self.seconds + saved["spent"], max(self.seconds, saved["seconds"]))

    def time_limit(self, share: float) -> AbstractContextManager[None]:
        """Give a block the time until that share of the whole fit's has passed."""
        return pacing.time_limit(self.start + share * self.seconds - time.monotonic())

    def is_due(self, within_epoch: bool) -> bool:
        wait = max(_PATIENCE * self._cost, _SECONDS_WITHIN_EPOCH if within_epoch else 0)
        return self.path is not None and time.monotonic() - self._saved_at >= wait

    def save(self, name: str, section: Mapping[str, Any]) -> None:
        if self.path is None:
            return
        self.sections[name], before = section, time.monotonic()
        state: dict[str, object] = {"signature": self._signature, "sections": self.sections}
        state |= {"spent": before - self.start, "seconds": self.seconds}
        tensors: dict[str, Tensor] = {}
        text = json.dumps(_flatten(state, tensors), default=np.generic.item)
        with atomic_write(self.path) as stream:
            stream.write(safetensors.torch.save(tensors, {_KEY: text}))
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - before


def _read(path: Path, signed: Signature) -> dict[str, Any] | None:
    if signed is None or not path.exists():
        return None
    remedy = "Remove it to start afresh, or name another file."
    try:
        with safetensors.safe_open(path, "pt") as file:
            state: dict[str, Any] = _restore(json.loads(file.metadata()[_KEY]), file)
            text, numbers = state["signature"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OptionError(f"{path} is damaged, or is no checkpoint. {remedy}") from error
    if text != signed[0] or not np.allclose(numbers, signed[1], rtol=1e-4, atol=1e-9):
        raise OptionError(f"{path} is from a fit with other data or settings. {remedy}")
    return state


def _flatten(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return the value as JSON can hold it, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, Mapping):  # An optimiser's keys are numbers.
        return {"items": [[key, _flatten(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_flatten(item, tensors) for item in value]
    return value


def _restore(value: Any, file: Any) -> Any:
    if isinstance(value, list):
        return [_restore(item, file) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return file.get_tensor(value["tensor"]).clone()  # A view would keep the file mapped.
    return {key: _restore(item, file) for key, item in value["items"]}
