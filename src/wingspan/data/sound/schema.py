"""The schema of sound: one channel at one sampling rate, for clips of any length."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from statistics import mode
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from wingspan.arrays import Batch, Inputs
from wingspan.data.collection import Collection, collect, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.schema import Learned, Preview, Schema
from wingspan.data.sound import decode
from wingspan.data.sound.clips import Samples, Sounds, sound_at
from wingspan.data.sound.measures import median_frequency, spectrogram_picture
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.errors import OptionError, counted, warn

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

log = logging.getLogger(__name__)

Hertz = Annotated[int, Meta(ge=decode.LOWEST_RATE, le=decode.HIGHEST_RATE)]

USUAL_RATE = 16_000
LONGEST_SECONDS = 600  # Only this much of a sound is read.
_LEAST_WINDOW, _LONGEST_WINDOW = 0.1, 30.0
_PROBED_SOUNDS, _PROBED_SECONDS = 64, 5


@dataclass(frozen=True)
class SoundSchema(Schema):
    rate: Hertz  # Every sound is brought to this rate.
    source_rate: Hertz  # The commonest rate in training, which arrays without a rate have.
    # The seconds that a live answer looks back on.
    window: Annotated[float, Meta(ge=_LEAST_WINDOW, le=LONGEST_SECONDS)]
    targets: Sequence[str]
    kind: Literal["audio"] = field(default="audio", kw_only=True)

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        if brief.window and not _LEAST_WINDOW <= brief.window / 1000 <= LONGEST_SECONDS:
            raise OptionError(
                f"For sound, --window is in milliseconds, from {1000 * _LEAST_WINDOW:.0f} to "
                f"{1000 * LONGEST_SECONDS:,}."
            )
        schema = cls(*_rates(found.items), _LEAST_WINDOW, list(brief.targets))
        found, x = schema.load(found, brief.reading)
        if any(_lacks_rate(item) for item in found.items[:_PROBED_SOUNDS]):
            log.warning(
                f"Arrays are taken to be sampled at {schema.source_rate:,} Hz. For another rate, "
                "pass each sound as (samples, rate)."
            )
        if silent := sum(not sound.any() for sound in x):
            log.info(f"Found {counted(silent, 'sound')} of nothing but silence.")
        usual = min(math.ceil(2 * np.quantile(x.seconds, 0.99)) / 2, _LONGEST_WINDOW)
        window = brief.window / 1000 if brief.window else max(usual, _LEAST_WINDOW)
        examples = Examples({"x": x}, found.table, brief.notation)
        return Learned(replace(schema, window=window), examples, brief.roles)

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        expected = Expected(self.targets)
        if isinstance(data, str | Path) and Path(data).suffix.lower() == ".npy":
            data = collect(data, self.kind, request.options, expected).items[:]
        found = collect_new([data] if _is_one(data) else data, self.kind, request, expected)
        found, x = self.load(found, request.options)
        yield Examples({"x": x}, found.labelled_as(self.targets), Notation(request.options))

    def load(self, found: Collection, options: ReadOptions) -> tuple[Collection, Sounds]:
        """Decode the readable sounds. All others are listed before anything is returned."""
        failures: dict[int, Exception] = {}
        x = Sounds.of(attempt_each(self._decode, found.items, failures), self.rate)
        return without_unreadable(found, failures, options), x

    def blank(self) -> Inputs:
        return {"x": Sounds.of([np.empty(0, np.float32)], self.rate)}

    @property
    def batch_rows(self) -> int:
        return 1  # In a batch, every sound would be padded to the length of the longest.

    def describe(self) -> list[tuple[str, str]]:
        use = f"one channel at {self.rate:,} Hz, of any length"
        return [("audio", use), *((name, "target") for name in self.targets)]

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        meaning = (
            f"One channel at {self.rate} Hz, from -1 to 1. In a batch, NaN fills a row after its "
            "sound ends"
        )
        shape = ["batch", f"samples{len(draft.inputs) or ''}"]
        x = draft.input("audio", np.float32, shape, meaning, rate=self.rate)
        draft.notes.append(
            f"Decode each sound, average its channels and resample it to {self.rate:,} Hz first."
        )
        return {"x": draft.graph.op("Unsqueeze", x, [2])}

    def preview(self, x: Batch, row: int) -> Preview:
        caption = (
            "Each picture is the mel spectrogram of a whole sound: time runs to the right, pitch "
            f"rises to {self.rate / 2000:.3g} kHz, and darker is louder."
        )
        return Preview([spectrogram_picture(sound_at(x, row), self.rate)], caption=caption)

    def _decode(self, item: object) -> Samples:
        most = LONGEST_SECONDS * self.rate
        sound = decode.load_sound(item, self.rate, self.source_rate, most)
        if len(sound) > most:
            warn(
                f"Only the first {LONGEST_SECONDS // 60} minutes of a sound are read, and some are "
                "longer. Cut them up, or follow one from end to end with `wingspan stream`."
            )
        return sound[:most]


def _rates(items: np.ndarray) -> tuple[int, int]:
    """Return the rate for the model, and the commonest rate of the sounds.

    A band that many sounds lack would tell their sources apart, so the model goes without it. Above
    8 kHz there is seldom anything to gain, unless that is where the energy of the sounds lies.
    """
    some = np.unique(np.linspace(0, len(items) - 1, _PROBED_SOUNDS).astype(np.intp))
    probes = list(attempt_each(_probe, items[some], {}))
    if not probes:  # They are refused when they are read in full.
        return USUAL_RATE, USUAL_RATE
    rates, frequencies = zip(*probes, strict=True)
    reached = int(np.quantile(rates, 0.25, method="lower"))
    is_high = np.quantile(frequencies, 0.8) > 0.45 * USUAL_RATE
    return reached if is_high else min(reached, USUAL_RATE), mode(rates)


def _probe(item: object) -> tuple[int, float]:
    """Return a sound's own rate, and the median frequency of its start."""
    parts, count, rate = [np.empty(0, np.float32)], 0, USUAL_RATE
    for samples, rate in decode.stretches(item, USUAL_RATE):
        parts.append(samples)
        if (count := count + len(samples)) > _PROBED_SECONDS * rate:
            break
    return rate, median_frequency(np.concatenate(parts), rate)


def _lacks_rate(item: object) -> bool:
    return not isinstance(item, Path | bytes | bytearray) and decode.split_rate(item)[1] is None


def _is_one(data: Any) -> bool:
    """Say whether data in memory is one sound rather than a batch."""
    if isinstance(data, Mapping):
        return "array" in data
    if isinstance(data, list | tuple):
        return any(isinstance(each, Real) for each in data[:2])
    if hasattr(data, "columns") or str(getattr(data, "dtype", "object")) in ("object", "str"):
        return isinstance(data, bytes | bytearray)
    return bool(data.ndim == 1 or (data.ndim == 2 and data.shape[1] <= decode.MOST_CHANNELS))
