"""Watching the inputs that a model is given, in a batch or live, for drift from its profile."""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Batch
from wingspan.data.kinds import KINDS
from wingspan.data.schema import Schema
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.table.cells import Table
from wingspan.errors import DriftError, warn
from wingspan.evaluation.drift import LEAST_FAR, Drift, Limits, odd_rows
from wingspan.evaluation.profile import measurements

_MOST_ROWS, _MOST_CELLS = 2000, 200_000  # A longer batch is judged by a random sample.
_MOST_NAMED = 5  # One message names no more inputs than this.
_LIVE_WINDOW, _FIRST_LIVE_CHECK = 64, 16


class BatchWatch:
    """Gathers what the chunks of one batch show."""

    def __init__(self, limits: Limits, schema: Schema) -> None:
        self._limits, self._schema = limits, schema
        self._noun = "row" if schema.input_columns else "picture"
        self._noun = schema.noun if KINDS[schema.kind].form == "waveform" else self._noun
        self._sample: list[np.ndarray] = []
        self._rows, self._share, self._far = 0, 1.0, list[Drift]()
        self._odd: dict[int, tuple[int, str]] = {}  # Each input's odd rows, and the first's place.

    def add(self, x: Batch, table: Table | None = None) -> None:
        values = measurements(self._schema, x)
        if (outside := self._limits.outside(values)).any():
            outside = outside[:, self._limits.features]
            for i in np.flatnonzero(outside.any(axis=0)).tolist():
                first = ""
                if table is not None and isinstance(x, np.ndarray) and len(values) == len(table):
                    first = f", first at {table.place(int(outside[:, i].argmax()))}"
                count, first = self._odd.get(i, (0, first))
                self._odd[i] = count + int(outside[:, i].sum()), first
        self._rows += len(values)
        most = max(200, min(_MOST_ROWS, _MOST_CELLS // max(1, values.shape[1])))
        if self._rows > most:
            rng, share = np.random.default_rng(self._rows), most / self._rows
            earlier = [part[rng.random(len(part)) < share / self._share] for part in self._sample]
            values = np.concatenate([*earlier, values[rng.random(len(values)) < share]])
            self._sample, self._share = [], share
        self._sample.append(values)
        if self._rows >= LEAST_FAR:
            self._sample = [np.concatenate(self._sample)]
            self._far = self._limits.far(self._sample[0], self._noun)

    def refuse_if_grave(self) -> None:
        """Raise if most rows so far lie far outside the profile, in an input that matters."""
        if grave := [each for each in self._far if each.is_grave]:
            raise DriftError(
                f"{_joined(grave)} Predictions would be unreliable. Correct the data or fit a new "
                "model; to predict anyway, pass --allow-drift."
            )

    def warn(self) -> None:
        """Warn of whatever may have changed the predictions."""
        found = [each for each in self.drifts() if each.kind != "shift" or each.input.matters]
        if found:
            warn(_joined(found))

    def drifts(self) -> list[Drift]:
        """Return the gravest drift of each input, with the inputs in order of reliance."""
        limits, noun = self._limits, self._noun
        found = [odd_rows(limits.inputs[i], *odd, noun) for i, odd in self._odd.items()]
        if self._rows >= LEAST_FAR:
            sample, independent = np.concatenate(self._sample), float(self._rows)
            if isinstance(self._schema, TemporalSchema):  # Neighbouring samples are much alike.
                independent /= self._schema.window
            found += limits.shifted(sample, min(independent, len(sample)), noun)
            found += limits.blank(sample, noun) + self._far
        gravest = {each.input.name: each for each in found}
        return sorted(gravest.values(), key=lambda each: -each.input.reliance)


class LiveWatch:
    """Judges the latest samples of a stream now and then, so that each step costs little."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._warned = limits, set[str]()
        self.reset()

    def reset(self) -> None:
        self._latest, self._due = list[Sequence[float] | np.ndarray](), _FIRST_LIVE_CHECK
        self.columns: list[str] = []  # The inputs that matter and were far out when last judged.

    def add(self, values: Sequence[float] | np.ndarray) -> None:
        self._latest.append(values)
        if len(self._latest) < self._due:
            return
        sample = np.array(self._latest)
        self._latest, self._due = [], _LIVE_WINDOW
        far = self._limits.far(sample, "recent sample", is_brief=True)
        far = [each for each in far if each.kind == "far" and each.input.matters]
        self.columns = [each.input.name for each in far]
        if new := [each for each in far if each.input.name not in self._warned]:
            self._warned.update(self.columns)
            warn(f"{_joined(new)} The stream goes on, and marks such answers with `drift`.")


def _joined(drifts: Sequence[Drift]) -> str:
    text, more = " ".join(each.message for each in drifts[:_MOST_NAMED]), len(drifts) - _MOST_NAMED
    return text + (f" `wingspan check` lists {more:,} more." if more > 0 else "")
