"""Classification: one column of labels, predicted with a probability for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index, Labels
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.errors import OptionError, listing
from wingspan.tasks import class_labels, class_metrics
from wingspan.tasks.base import (
    Goal,
    Loss,
    Objective,
    Prediction,
    Resamples,
    Scored,
    Statistic,
    Task,
)
from wingspan.tasks.decisions import Costs, best_threshold, decide, threshold_costs

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

_FLOOR = 1e-6  # The least probability in a blend, so that no member can veto a class.
_UNMET = 1e-4  # The probability that is shared by the classes that a learner never met.
_TUNED = ("f1", "balanced_accuracy", "mcc")  # The likeliest class is not the best for these.
_MOST_TUNED = 300  # With more classes, a matrix of costs would be too large.
_OF_LABELS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")


@dataclass(frozen=True)
class Classification(Task):
    """Labels are class codes of shape (rows,), and outputs are probabilities."""

    labels: Sequence[str]
    dtype: class_labels.LabelType = "str"
    positive: Literal[0, 1] | None = None  # The class that precision and recall are about, of two.
    costs: Costs | None = None  # Without them, the likeliest class is predicted.
    tuned_for: str | None = None  # The metric for which a threshold is chosen.

    name = learned_as = "classification"
    metrics = (*_OF_LABELS, "roc_auc", "log_loss")
    other_metrics = ("average_precision", "brier", "mcc", "cost")
    losses = ("log_loss", "brier", "cost")
    decision_metrics = (*_OF_LABELS, "mcc", "cost")
    default_metric = "log_loss"

    def __post_init__(self) -> None:
        if len(self.columns) != 1:
            raise OptionError("Several targets work for regression only. Fit one model for each.")
        if self.costs is not None and np.shape(self.costs) != (self.outputs, self.outputs):
            raise ValueError("its costs do not match its classes")

    @classmethod
    def suits(cls, table: Table, columns: Sequence[str], notation: Notation) -> bool:
        return len(columns) == 1 and class_labels.holds_classes(table, columns[0], notation)

    @classmethod
    def labelled(cls, table: Table, columns: Sequence[str]) -> NDArray[np.bool_]:
        """Only an empty cell lacks a label, since `NA` and `None` may be classes."""
        index, texts = table.levels(columns[0])
        return np.array(list(map(bool, texts)))[index]

    @classmethod
    def learn(
        cls, table: Table, columns: Sequence[str], notation: Notation, goal: Goal
    ) -> tuple[Self, Labels]:
        if goal.coverage:
            raise OptionError("--coverage sets prediction intervals, which only a regression has.")
        task = cls(columns, [], metric=goal.metric)
        labels, y = class_labels.learn_labels(table, columns[0])
        dtype = class_labels.label_type(table.columns[columns[0]].type, labels, goal.from_file)
        positive: int | None = None if len(labels) > 2 else int(2 * y.sum() <= len(y))
        if goal.positive is not None:
            positive = class_labels.find_label(labels, str(goal.positive))
            if positive is None or len(labels) > 2:
                raise OptionError(
                    f"--positive {goal.positive}: it must name one of exactly two classes, and the "
                    f"classes are {listing(labels)}."
                )
        task = replace(task, labels=labels, dtype=dtype, positive=positive)  # type: ignore[arg-type]
        return task._with_rule(goal), y

    def read(
        self, table: Table, notation: Notation, relabel: Mapping[str, str]
    ) -> tuple[Labels, list[str]]:
        return class_labels.code_labels(self.labels, table, self.columns[0], relabel)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def class_names(self) -> Sequence[str]:
        return self.labels

    @cached_property
    def classes(self) -> NDArray[Any]:
        if self.dtype == "bool":
            return np.array([label == "True" for label in self.labels])
        return np.array(self.labels, dtype=object if self.dtype == "str" else self.dtype)

    @property
    def is_tuned(self) -> bool:
        return self.tuned_for is not None

    def describe(self) -> str:
        about = "" if self.positive is None else f"; {self.labels[self.positive]!r} is positive"
        return f" into {listing(self.labels)}{about}"

    def strata(self, y: Labels) -> Index:
        return y

    def as_numbers(self, y: Labels, most: int) -> Floats:
        """Return an indicator of each of the commonest classes."""
        commonest = np.argsort(-np.bincount(y, minlength=self.outputs), kind="stable")[:most]
        return np.asarray(y[:, None] == commonest, np.float64)

    @property
    def loss(self) -> Loss:
        return "log"

    def teachable(self, y: Labels) -> NDArray[np.bool_]:
        """A class of one row is left out, since its weights would be an image of that row."""
        counts = np.bincount(y)
        if np.sum(counts > 1) > 1:
            return np.asarray(counts[y] > 1)
        return np.full(len(y), np.count_nonzero(counts) > 1)

    def learner_outputs(self, learner: Any, x: object) -> Floats:
        """A class that the learner never met stays possible."""
        proba, met = np.asarray(learner.predict_proba(x), np.float64), learner.classes_
        if len(met) == self.outputs:
            return proba
        outputs = np.full((len(proba), self.outputs), _UNMET / (self.outputs - len(met)))
        outputs[:, met] = proba * (1 - _UNMET)
        return outputs

    def add_learner_outputs(self, graph: "Graph", learner: Any, y: str) -> str:
        met = learner.classes_
        if len(met) == self.outputs:
            return y
        places = np.full(self.outputs, len(met), np.int64)
        places[met] = np.arange(len(met))
        unmet = _UNMET / (self.outputs - len(met))
        padded = graph.op("Pad", graph.op("Mul", y, 1 - _UNMET), [0, 0, 0, 1], unmet)
        return graph.op("Gather", padded, places, axis=1)

    def constant(self, y: Labels, weights: Floats | None) -> Floats:
        counts = np.bincount(y, weights, self.outputs)
        counts = np.where(counts > 0, counts, 0.5)  # A class not met yet is still possible.
        return np.asarray(counts / counts.sum())

    @property
    def constant_words(self) -> str:
        return "always giving each class its usual share"

    def row_losses(self, y: Labels, outputs: Floats) -> Floats:
        return np.asarray(-np.log(np.maximum(outputs[np.arange(len(y)), y], np.finfo(float).eps)))

    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        y, proba, total = scored.y, scored.outputs, resamples.sums(1.0)[:, 0]
        present, found = np.unique(y), dict[str, Statistic]()
        ranked = np.array([self.positive]) if self.positive is not None else present
        if set(names) & set(_OF_LABELS):
            found |= class_metrics.label_metrics(scored, resamples, self.positive)
        if "mcc" in names:
            found["mcc"] = class_metrics.matthews(scored, resamples)
        if len(present) > 1 and np.isin(ranked, present).all():
            if "roc_auc" in names:
                pairs = class_metrics.against_the_rest(scored, ranked)
                found["roc_auc"] = class_metrics.roc_auc(pairs, scored.folds, resamples)
            if "average_precision" in names:
                pairs = class_metrics.against_the_rest(scored, ranked)
                found["average_precision"] = class_metrics.average_precision(pairs, resamples)
        losses = {"log_loss": self.row_losses(y, proba)}
        if "brier" in names:  # With two classes it is halved, and so is that of either one.
            squares = np.einsum("rk,rk->r", proba, proba) - 2 * proba[np.arange(len(y)), y] + 1
            losses["brier"] = squares / (2 if self.outputs == 2 else 1)
        if "cost" in names:  # Any mistake on a class that the model never saw costs 1.
            costs = np.pad(
                np.array(self.costs),
                [(0, proba.shape[1] - self.outputs), (0, 0)],
                constant_values=1,
            )
            losses["cost"] = costs[y, scored.decided]
        for name, values in losses.items():
            found[name] = Statistic(
                resamples.sums(values)[:, 0] / total, -np.inf if name == "cost" else 0
            )
        return found

    def link(self, outputs: Floats) -> Floats:
        return np.log(np.maximum(outputs, _FLOOR))

    def unlink(self, mixed: Floats) -> Floats:
        proba: Floats = np.exp(mixed - mixed.max(axis=1, keepdims=True))
        proba /= proba.sum(axis=1, keepdims=True)
        return proba

    def add_link(self, graph: "Graph", outputs: str) -> str:
        return graph.op("Log", graph.op("Max", outputs, _FLOOR))

    def add_unlink(self, graph: "Graph", mixed: str) -> str:
        return graph.op("Softmax", mixed, axis=1)

    def blend_objective(
        self, y: Labels, weights: Floats, origin: Floats, departures: Floats
    ) -> Objective:
        def objective(w: Floats) -> tuple[float, Floats, Floats]:
            proba = self.unlink(origin + np.tensordot(w, departures, 1))
            centred = departures - np.einsum("mrk,rk->mr", departures, proba)[:, :, None]
            terms = (centred * np.sqrt(proba * weights[:, None])).reshape(len(w), -1)
            gradient = -centred[:, np.arange(len(y)), y] @ weights
            return float(weights @ self.row_losses(y, proba)), gradient, terms @ terms.T

        return objective

    def calibrated(self, y: Labels, outputs: Floats, weights: Floats | None) -> Self:
        if self.tuned_for is None:
            return self
        weights = np.ones(len(y)) if weights is None else weights
        if self.positive is not None:
            cut = best_threshold(
                outputs[:, self.positive], y == self.positive, weights, self.tuned_for
            )
            return replace(self, costs=threshold_costs(cut, self.positive))
        # With more classes, missing one costs a power of its rarity. The first power is the
        # Bayes rule for balanced accuracy.
        rarity, scorer = 1 / self.constant(y, weights), class_metrics.Unresampled(weights)

        def gain(power: float) -> float:
            scored = Scored(y, outputs, (outputs * rarity**power).argmax(axis=1), None)
            with np.errstate(divide="ignore", invalid="ignore"):
                return float(self.statistics(scored, scorer, [metric])[metric].values[0])

        metric = self.tuned_for
        power = 1 if metric == "balanced_accuracy" else max((0, 0.25, 0.5, 0.75, 1), key=gain)
        return replace(self, costs=((1 - np.eye(self.outputs)) * rarity[:, None] ** power).tolist())

    def decide(self, outputs: Floats) -> Index:
        return decide(outputs, self.costs)

    def decision_rule(self) -> dict[str, object]:
        if self.costs is None:
            return {}
        if (yes := self.positive) is None:
            return {"positive": None, "threshold": None}
        costs, no = self.costs, 1 - yes
        alarm, miss = costs[no][yes] - costs[no][no], costs[yes][no] - costs[yes][yes]
        threshold = alarm / (alarm + miss) if min(alarm, miss) > 0 else None
        return {"positive": self.labels[yes], "threshold": threshold}

    def decode(self, raw: Floats) -> Prediction:
        codes = self.decide(raw)
        return Prediction(self.classes[codes], raw, codes=codes)

    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        graph, labels = draft.graph, self.classes
        if self.costs is None:
            code, rule = graph.op("ArgMax", outputs, axis=1, keepdims=0), "The likeliest class"
        else:
            expected = graph.op("MatMul", outputs, np.array(self.costs, np.float64))
            code = graph.op("ArgMin", expected, axis=1, keepdims=0)
            rule = "The class that the model's threshold or costs choose"
        if draft.labels_by_position:
            draft.output("label", code, np.int64, ["batch"], f"{rule}, as a position in `classes`")
        else:
            draft.output("label", graph.op("Gather", labels, code), labels.dtype, ["batch"], rule)
        shape: list[int | str] = ["batch", len(labels)]
        draft.output("probabilities", outputs, np.float64, shape, "In the order of `classes`")

    def tabulate(self, prediction: Prediction) -> dict[str, NDArray[Any]]:
        assert prediction.proba is not None
        names = (f"proba_{label}" for label in self.labels)
        columns = dict(zip(names, prediction.proba.T, strict=True))
        if prediction.value.dtype.kind == "i":  # Formats with types keep whole numbers.
            return {"prediction": prediction.value, **columns}
        return {"prediction": np.array(self.labels, object)[prediction.codes], **columns}

    def record(self, prediction: Prediction) -> dict[str, object]:
        assert prediction.proba is not None
        assert prediction.codes is not None
        proba = dict(zip(self.labels, prediction.proba[0].round(8).tolist(), strict=True))
        return {"prediction": self.labels[prediction.codes[0]], "proba": proba}

    def facts(self) -> dict[str, object]:
        return super().facts() | {"classes": list(self.labels), "costs": self.costs}

    def _with_rule(self, goal: Goal) -> Self:
        """Return the task with the decision rule that the user asked for."""
        threshold = goal.threshold
        if goal.metric == "cost" and not goal.cost:
            raise OptionError("--metric cost needs the cost of each mistake. Pass --cost.")
        if threshold is None and goal.cost:
            return replace(self, costs=self._cost_matrix(goal.cost))
        if threshold is None:
            is_tuned = goal.metric in _TUNED and self.outputs <= _MOST_TUNED
            return replace(self, tuned_for=goal.metric) if is_tuned else self
        if goal.cost:
            raise OptionError("Pass one of --cost and --threshold, and only for classification.")
        if self.positive is None:
            raise OptionError("--threshold needs exactly two classes. With more, pass --cost.")
        if threshold == "auto":
            return replace(
                self, tuned_for=goal.metric if goal.metric in (*_TUNED, "accuracy") else "f1"
            )
        if isinstance(threshold, str) or not 0 < threshold < 1:
            raise OptionError(f"--threshold is `auto`, or between 0 and 1, not {threshold!r}.")
        return replace(self, costs=threshold_costs(threshold, self.positive))

    def _cost_matrix(self, given: Mapping[Any, float | str]) -> Costs:
        """A mistake that is not listed costs 1, and a right answer 0."""
        costs = 1 - np.eye(len(self.labels))
        for pair, cost in given.items():
            ways = [pair]
            if isinstance(pair, str):  # A label may itself hold a colon.
                ways = [(pair[:i], pair[i + 1 :]) for i, mark in enumerate(pair) if mark == ":"]
            codes = [
                [class_labels.find_label(self.labels, str(label)) for label in way] for way in ways
            ]
            cell = next(
                (tuple(pair) for pair in codes if len(pair) == 2 and None not in pair), None
            )
            if cell is None or isinstance(cost, str) or not np.isfinite(cost):
                raise OptionError(
                    f"--cost {pair}={cost}: write TRUE:PREDICTED=NUMBER, with classes from "
                    f"{listing(self.labels)}."
                )
            costs[cell] = cost
        return list(costs.tolist())
