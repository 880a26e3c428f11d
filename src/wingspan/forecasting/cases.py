"""Cases as arrays: their features from the graph, beside what then happened."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.panel.panel import Panel
from wingspan.data.panel.schema import ForecastSchema
from wingspan.forecasting.features import FARTHEST, Described, column_moments, describe
from wingspan.graph import Graph
from wingspan.runtime import open_session

_IN_SINGLE_PRECISION = ("origin", "steps", "trace")


@dataclass(frozen=True)
class Cases:
    """The first arrays are those of `Described`. Each has a row for each target of each origin."""

    anchor: Floats
    scale: Floats
    local: Floats
    origin: np.ndarray
    steps: np.ndarray
    risks: Floats
    growth: Floats
    trace: np.ndarray
    rows: Index  # The origin's row in the panel.
    truth: Floats  # The value at each step, or NaN.
    weights: Floats  # What the user's weights make each step count.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, **{name: array[chosen] for name, array in vars(self).items()})

    @property
    def targets(self) -> Floats:
        """What the learners are to predict. It is zero at a step that has no true value."""
        return np.nan_to_num((self.truth - self.anchor) / self.scale).clip(-FARTHEST, FARTHEST)

    def in_own_units(self, corrections: Floats) -> Floats:
        return self.anchor + self.scale * corrections


class Describer:
    """Runs the graph of the features on rows of a panel."""

    def __init__(self, schema: ForecastSchema, panel: Panel, with_trace: bool) -> None:
        self.schema, self.panel = schema, panel
        self.moments = column_moments(schema, panel.values[:: 1 + len(panel) // 200_000])
        described, self.places = describe(graph := Graph(), schema, self.moments)
        if not with_trace:
            described = replace(described, trace=described.trace[:, :1, :1])
        for name, value in vars(described).items():
            dtype = np.float32 if name in _IN_SINGLE_PRECISION else np.float64
            graph.output(name, value.cast(dtype).name, dtype, None)  # type: ignore[arg-type]
        self._session = open_session(graph.model().SerializeToString(), threads=1)

    def describe(self, rows: Index) -> Cases:
        panel, horizon, count = self.panel, self.schema.horizon, self.panel.targets
        inputs = {name: batch[:] for name, batch in self.schema.inputs(panel, rows).items()}
        found = self._session.run([each.name for each in fields(Described)], inputs)
        truth = panel.window(rows, 1, horizon, slice(0, count)).transpose(0, 2, 1)
        weights = np.ones((len(rows), horizon))
        if panel.weights is not None:
            weights = panel.weights[panel.find(panel.keys[rows, None] + 1 + np.arange(horizon))]
        found += [rows.repeat(count), truth.reshape(-1, horizon), weights.repeat(count, axis=0)]
        return Cases(*found)


def joined(parts: Sequence[Cases]) -> Cases:
    arrays = {name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
    return Cases(**arrays)
