"""Multi-label classification: each example has any number of tags, each with its probability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index, Labels
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError, OptionError, listing, warn
from wingspan.tasks import class_metrics
from wingspan.tasks.base import (
    Goal,
    Loss,
    Objective,
    Prediction,
    Resamples,
    Scored,
    Statistic,
    Task,
    cellwise_objective,
)
from wingspan.tasks.tags import find_separator, read_flags, split_tags

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

MAX_TAGS = 1000
_FLOOR = 1e-4  # A learner that fits squared error may give values outside 0 to 1.
_ROWS_TO_TUNE = 3  # A tag on fewer rows keeps the threshold of one half.
_PRIOR = 5.0  # The precision that holds a tag's calibration near none, where its rows are few.
_OF_TAGS = (
    "micro_f1",
    "macro_f1",
    "micro_precision",
    "micro_recall",
    "exact_match",
    "hamming_loss",
)


@dataclass(frozen=True)
class Multilabel(Task):
    """Labels are zeros and ones of the shape (rows, tags), and outputs are their probabilities."""

    tags: Sequence[str]
    separator: str  # What joins tags, in the target's one column or else in predictions.
    thresholds: Sequence[float]
    slopes: Sequence[float]  # These calibrate each tag's log odds (Platt scaling).
    shifts: Sequence[float]
    tunes: bool = True  # Whether each threshold is chosen for its tag's F1.

    name, learned_as = "multilabel", "regression"
    metrics = (*_OF_TAGS, "average_precision", "roc_auc", "log_loss")
    losses = ("hamming_loss", "log_loss")
    decision_metrics = _OF_TAGS
    default_metric = "log_loss"

    def __post_init__(self) -> None:
        if not len(self.tags) == len(self.thresholds) == len(self.slopes) == len(self.shifts):
            raise ValueError("its tags and thresholds differ in number")

    @classmethod
    def suits(cls, table: Table, columns: Sequence[str], notation: Notation) -> bool:
        return len(columns) > 1 and not any((read_flags(table, name) < 0).any() for name in columns)

    @classmethod
    def labelled(cls, table: Table, columns: Sequence[str]) -> NDArray[np.bool_]:
        """An empty cell of tags is a label, which says that the example has none."""
        if len(columns) == 1:
            return np.ones(len(table), bool)
        return np.asarray(~np.any([np.isnan(read_flags(table, name)) for name in columns], axis=0))

    @classmethod
    def learn(
        cls, table: Table, columns: Sequence[str], notation: Notation, goal: Goal
    ) -> tuple[Self, Labels]:
        if goal.cost or goal.coverage or goal.positive is not None:
            raise OptionError("--cost, --coverage and --positive do not apply to several tags.")
        given = None if goal.threshold == "auto" else goal.threshold
        if isinstance(given, str) or not (given is None or 0 < given < 1):
            raise OptionError(f"--threshold is `auto`, or between 0 and 1, not {given!r}.")
        tags, separator = list(columns), "|"
        if len(columns) == 1:
            texts = table.levels(columns[0])[1]
            separator = find_separator(texts)
            tags = sorted({tag for text in texts for tag in split_tags(text, separator)})
        if not 2 <= len(tags) <= MAX_TAGS:
            raise DataError(
                f"{table.source}: {listing(columns)} holds {len(tags):,} tags, where 2 to "
                f"{MAX_TAGS:,} are needed. Join tags with commas, semicolons, bars or spaces."
            )
        tunes = given is None and goal.metric not in ("exact_match", "hamming_loss")
        thresholds, slopes, shifts = ([value] * len(tags) for value in (given or 0.5, 1.0, 0.0))
        task = cls(columns, tags, separator, thresholds, slopes, shifts, tunes, metric=goal.metric)
        y, _ = task.read(table, notation, {})
        if not np.ptp(y, axis=0).any():
            raise DataError(f"{table.source}: every row has the same tags.")
        return task, y

    def read(
        self, table: Table, notation: Notation, relabel: Mapping[str, str]
    ) -> tuple[Labels, list[str]]:
        if len(self.columns) > 1:
            y = np.column_stack([read_flags(table, name) for name in self.columns])
            for row, k in np.argwhere(y < 0)[:1]:
                raise table.fault(self.columns[k], row, "is neither 0 nor 1, as a tag's column is.")
            return y, []
        index, texts = table.levels(self.columns[0])
        sets = [
            {relabel.get(tag, tag) for tag in split_tags(text, self.separator)} for text in texts
        ]
        if new := sorted(set().union(*sets) - set(self.tags)):
            warn(f"{table.source} has new tags, which are not scored: {listing(new)}.")
        return np.array([[tag in each for tag in self.tags] for each in sets], np.float64)[
            index
        ], []

    @property
    def outputs(self) -> int:
        return len(self.tags)

    @property
    def classes(self) -> NDArray[Any]:
        return np.array(self.tags, object)

    @property
    def loss(self) -> Loss:
        return "binary"

    @property
    def is_tuned(self) -> bool:
        return True

    def describe(self) -> str:
        return f", with the tags {listing(self.tags)}" if len(self.columns) == 1 else ""

    def as_numbers(self, y: Labels, most: int) -> Floats:
        return y[:, :most]

    def constant(self, y: Labels, weights: Floats | None) -> Floats:
        return np.asarray(np.average(y, axis=0, weights=weights).clip(_FLOOR, 1 - _FLOOR))

    @property
    def constant_words(self) -> str:
        return "always giving each tag its usual share"

    def row_losses(self, y: Labels, outputs: Floats) -> Floats:
        given = np.where(y, outputs, 1 - outputs)
        return np.asarray(-np.log(given.clip(_FLOOR, 1)).mean(axis=1))

    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        y, total = scored.y > 0, resamples.sums(1.0)[:, 0]
        found, varied = dict[str, Statistic](), np.flatnonzero(y.any(axis=0) & ~y.all(axis=0))
        if set(names) & set(_OF_TAGS):
            decided = np.asarray(scored.decided, bool)
            true, called, hits = (
                np.hstack([resamples.sums(c) for c in each.T]) for each in (y, decided, y & decided)
            )
            f1 = np.where(
                true + called > 0,
                2 * hits / (true + called),
                np.nan_to_num(2 * hits[0] / (true + called)[0]),
            )
            true, called, hits = (each.sum(axis=1) for each in (true, called, hits))
            shares = {
                "micro_f1": 2 * hits / (true + called),
                "macro_f1": f1[:, (y | decided).any(axis=0)].mean(axis=1),
                "micro_precision": np.nan_to_num(hits / called),
                "micro_recall": hits / true,
                "exact_match": resamples.sums((y == decided).all(axis=1))[:, 0] / total,
                "hamming_loss": (true + called - 2 * hits) / (total * self.outputs),
            }
            found |= {name: Statistic(values, 0, 1) for name, values in shares.items()}
        pairs = [(y[:, k], scored.outputs[:, k]) for k in varied]
        if pairs and "average_precision" in names:
            found["average_precision"] = class_metrics.average_precision(pairs, resamples)
        if pairs and "roc_auc" in names:
            found["roc_auc"] = class_metrics.roc_auc(pairs, scored.folds, resamples)
        return found | {
            "log_loss": Statistic(resamples.sums(self.row_losses(y, scored.outputs))[:, 0] / total)
        }

    def link(self, outputs: Floats) -> Floats:
        proba = outputs.clip(_FLOOR, 1 - _FLOOR)
        return np.asarray(np.log(proba / (1 - proba)))

    def unlink(self, mixed: Floats) -> Floats:
        return np.asarray((1 + np.tanh(mixed / 2)) / 2)

    def add_link(self, graph: "Graph", outputs: str) -> str:
        proba = graph.op("Clip", outputs, _FLOOR, 1 - _FLOOR)
        return graph.op("Log", graph.op("Div", proba, graph.op("Sub", 1.0, proba)))

    def add_unlink(self, graph: "Graph", mixed: str) -> str:
        return graph.op("Sigmoid", mixed)

    def blend_objective(
        self, y: Labels, weights: Floats, origin: Floats, departures: Floats
    ) -> Objective:
        def terms(odds: Floats) -> tuple[Floats, Floats, Floats]:
            proba = self.unlink(odds)
            return np.logaddexp(0, odds) - y * odds, proba - y, proba * (1 - proba)

        return cellwise_objective(terms, weights[:, None], origin, departures)

    def calibrated(self, y: Labels, outputs: Floats, weights: Floats | None) -> Self:
        weights = np.ones(len(y)) if weights is None else weights
        slopes, shifts = self._platt(y, self.link(outputs), weights[:, None])
        task = replace(self, slopes=slopes.tolist(), shifts=shifts.tolist())
        if not self.tunes:
            return task
        pairs = zip(y.T, task.refined(outputs).T, strict=True)
        thresholds = [
            _threshold_for_f1(flags, proba, weights) if flags.sum() >= _ROWS_TO_TUNE else 0.5
            for flags, proba in pairs
        ]
        return replace(task, thresholds=thresholds)

    def refined(self, raw: Floats) -> Floats:
        return self.unlink(self.link(raw) * self.slopes + self.shifts)

    def decide(self, outputs: Floats) -> Index:
        return np.asarray(outputs > self.thresholds, np.intp)

    def decode(self, raw: Floats) -> Prediction:
        """The value is laid out as the target was: a row of zeros and ones, or joined tags."""
        proba = self.refined(raw)
        flags = self.decide(proba)
        return Prediction(
            flags if len(self.columns) > 1 else self.joined(flags), proba, codes=flags
        )

    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        graph, (slopes, shifts, thresholds) = (
            draft.graph,
            np.array([self.slopes, self.shifts, self.thresholds], np.float64),
        )
        odds = graph.op("Add", graph.op("Mul", self.add_link(graph, outputs), slopes), shifts)
        proba = self.add_unlink(graph, odds)
        shape: list[int | str] = ["batch", self.outputs]
        flags = graph.cast(graph.op("Greater", proba, thresholds), np.int64)
        draft.output("label", flags, np.int64, shape, "1 for each tag that is predicted, else 0")
        draft.output("probabilities", proba, np.float64, shape, "In the order of `classes`")

    def tabulate(self, prediction: Prediction) -> dict[str, NDArray[Any]]:
        names = (f"proba_{tag}" for tag in self.tags)
        columns = dict(zip(names, np.asarray(prediction.proba).T, strict=True))
        return {"prediction": self.joined(np.asarray(prediction.codes)), **columns}

    def record(self, prediction: Prediction) -> dict[str, object]:
        proba = np.asarray(prediction.proba)[0].round(8).tolist()
        [tags] = self.joined(np.asarray(prediction.codes)[:1])
        return {"prediction": tags, "proba": dict(zip(self.tags, proba, strict=True))}

    def facts(self) -> dict[str, object]:
        return super().facts() | {"classes": list(self.tags), "thresholds": list(self.thresholds)}

    def joined(self, flags: Index) -> NDArray[Any]:
        sets, index = np.unique(flags.astype(bool), axis=0, return_inverse=True)
        return np.array([self.separator.join(self.classes[each]) for each in sets], object)[
            index.ravel()
        ]

    def _platt(self, y: Labels, odds: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Fit a logistic regression of each tag on its own log odds, by Newton's method."""
        slopes, shifts = np.ones(self.outputs), np.zeros(self.outputs)
        for _ in range(12):
            proba = self.unlink(odds * slopes + shifts)
            error, curvature = weights * (proba - y), weights * proba * (1 - proba)
            by_slope = np.sum(error * odds, axis=0) + _PRIOR * (slopes - 1)
            by_shift = error.sum(axis=0) + _PRIOR * shifts
            a, b, c = (np.sum(curvature * odds**power, axis=0) for power in (2, 1, 0))
            a, c = a + _PRIOR, c + _PRIOR
            steps = np.array([c * by_slope - b * by_shift, a * by_shift - b * by_slope]) / (
                a * c - b**2
            )
            steps /= np.maximum(1, np.abs(steps * [[4], [1]]).max(axis=0))  # Far steps overshoot.
            slopes, shifts = slopes - steps[0], shifts - steps[1]
            if np.abs(steps).max() < 1e-3:
                break
        return slopes, shifts


def _threshold_for_f1(flags: Floats, proba: Floats, weights: Floats) -> float:
    """Return half of the best F1, which is the best cut on calibrated probabilities.

    See Lipton, Elkan and Naryanaswamy (2014). Each label is averaged with its probability, which
    steadies the F1 of a rare tag far more than a search over cuts would.
    """
    order = np.argsort(-proba, kind="stable")
    hits = np.cumsum((weights * (flags + proba) / 2)[order])
    return float(np.max(hits / (np.cumsum(weights[order]) + hits[-1])))
