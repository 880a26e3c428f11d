"""A fit's progress in one safetensors file, from which a later fit goes on."""

import json
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor

from wingspan import files
from wingspan.errors import OptionError
from wingspan.nets.distributed import SingleProcess
from wingspan.nets.plan import TrainingData

_KEY = "wingspan-checkpoint-1"
_PATIENCE = 40  # Training goes on for this many times as long as the last save took.
_SECONDS_WITHIN_EPOCH = 10.0
# These may differ between the runs of one fit, or show in its data.
_FREE = {"checkpoint", "cv", "device", "max_seconds", "monitor", "n_jobs", "verbose"}


def signature(settings: Mapping[str, Any], data: TrainingData) -> int:
    """Tells one fit from another."""
    shown = repr([item for item in settings.items() if item[0] not in _FREE])
    check = zlib.crc32(re.sub(r" at 0x\w+", "", shown).encode())
    check = zlib.crc32(getattr(settings["start_from"], "data", b""), check)
    parts = [data.train, data.valid, data.labels.y, data.labels.weights]
    for source in (parts, data.x.blocks(np.arange(len(data.x)), 64)):
        for part in source:
            check = check if part is None else zlib.crc32(np.ascontiguousarray(part).data, check)
    return check


class Checkpoint:
    """Named sections of tensors and plain values. Without a path, it keeps nothing.

    `start` and `seconds` are those of the whole fit, as if its runs had followed without a break.
    """

    def __init__(self, start: float, seconds: float) -> None:
        self.start, self.seconds = start, seconds
        self.sections: dict[str, Any] = {}
        self._path: Path | None = None
        self._signature, self._saved_at, self._cost = 0, start, 0.0

    def open(self, path: Path | None, signed: int, ranks: SingleProcess) -> None:
        """Rank 0 reads the file for all, and is the only one to write it."""
        self._path, self._signature = path, signed
        try:
            saved: Any = _read(path, signed) if path and path.exists() else None
        except OptionError as error:
            saved = error
        if isinstance(saved := ranks.agree(saved), OptionError):
            raise saved
        if saved:
            self.sections, self.start = saved["sections"], self.start - saved["spent"]
            # A fit that is given less time than before has been told what is left of it.
            self.seconds = min(self.seconds + saved["spent"], max(self.seconds, saved["seconds"]))

    def close(self) -> None:
        self._path = None

    def is_due(self, within_epoch: bool) -> bool:
        wait = max(_PATIENCE * self._cost, _SECONDS_WITHIN_EPOCH * within_epoch)
        return self._path is not None and time.monotonic() - self._saved_at >= wait

    def save(self, name: str, section: Mapping[str, Any]) -> None:
        if self._path is None:
            return
        self.sections[name], before = section, time.monotonic()
        state = {
            "signature": self._signature,
            "spent": before - self.start,
            "seconds": self.seconds,
            "sections": self.sections,
        }
        tensors: dict[str, Tensor] = {}
        text = json.dumps(_flatten(state, tensors), default=np.generic.item)
        with files.atomic_write(self._path) as stream:
            stream.write(safetensors.torch.save(tensors, {_KEY: text}))
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - before


def _read(path: Path, signed: int) -> dict[str, Any]:
    remedy = "Remove it to start afresh, or name another file."
    try:
        with safetensors.safe_open(path, "pt") as file:
            state: dict[str, Any] = _restore(json.loads(file.metadata()[_KEY]), file)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OptionError(f"{path} is damaged, or is no checkpoint. {remedy}") from error
    if state["signature"] != signed:
        raise OptionError(f"{path} is from a fit with other data or settings. {remedy}")
    return state


def _flatten(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The value as JSON can hold it, with its tensors moved to `tensors`."""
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
        return file.get_tensor(value["tensor"]).clone()  # It would keep the file mapped.
    return {key: _restore(item, file) for key, item in value["items"]}
