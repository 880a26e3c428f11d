"""Fitting one candidate on some rows, and turning the result into an ONNX graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.store import subset
from wingspan.errors import OptionError, WingspanError, unknown
from wingspan.graph import Graph
from wingspan.tasks.labels import Classes
from wingspan.workflow.candidates.base import Candidate, Setup, Steps
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem

# `fit` sets these itself, to keep to the split rule, the schema, the budget and its own options.
_RESERVED = {"cv", "categorical", "max_seconds", "n_jobs", "random_state"}
_RESERVED |= {"encoder", "fed_back", "make", "n_classes", "window", "checkpoint", "monitor"}


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    candidate: Candidate
    options: Options

    @cached_property
    def x(self) -> Any:
        """The inputs of every row, after the candidate's fixed step."""
        fixed = self.candidate.fixed
        return self.problem.x if fixed is None else fixed.transform(self.problem.x)

    def fit(
        self, setup: Setup, carried: Mapping[str, Any], watched: Sequence[Index] = ()
    ) -> "Fitted":
        """Everything is learned from the setup's rows, but when to stop, if some are `watched`."""
        problem, settings, rows = self.problem, self.options.set, setup.rows
        steps = self.candidate.build(setup)
        *transformers, learner = steps
        settable = sorted(n for n in learner.get_params() if n.split("__")[-1] not in _RESERVED)
        for name in settings.keys() - settable:
            raise unknown(f"--set for {self.candidate.name}:", name, settable)
        learner.set_params(**{**carried, **settings})

        x = self.x if len(rows) == len(problem.y) else subset(self.x, rows)
        for transformer in transformers:
            x = transformer.fit_transform(x, problem.y[rows])
        extra: dict[str, Any] = (
            {} if problem.weights is None else {"sample_weight": problem.weights[rows]}
        )
        if watched:
            extra["watch"] = [self._watch(transformers, rows, part) for part in watched]
        try:
            learner.fit(x, problem.y[rows], **extra)
        except (TypeError, ValueError) as error:
            if not settings or isinstance(error, WingspanError):
                raise
            given = " ".join(f"{name}={value}" for name, value in settings.items())
            raise OptionError(f"{self.candidate.name} refuses --set {given}: {error}") from error
        return Fitted(self, steps)

    def _watch(self, transformers: Steps, train: Index, rows: Index) -> tuple[Any, Any, Any]:
        problem = self.problem
        if isinstance(problem.target, Classes):  # The learner cannot score a class it never met.
            rows = rows[np.isin(problem.y[rows], problem.y[train])]
        x = subset(self.x, rows)
        for transformer in transformers:
            x = transformer.transform(x)
        return x, problem.y[rows], problem.weights_of(rows)


@dataclass(frozen=True)
class Fitted:
    trainer: Trainer
    steps: Steps

    @property
    def learner(self) -> Any:
        return self.steps[-1]

    def predict(self, rows: Index) -> Floats:
        """Probabilities for every class of the problem, or values for every target."""
        return self.apply(subset(self.trainer.x, rows))

    def apply(self, x: Any) -> Floats:
        """The same for any inputs that have been through the candidate's fixed step."""
        problem, count = self.trainer.problem, len(x)
        for step in self.steps[:-1]:
            x = step.transform(x)
        if not isinstance(problem.target, Classes):
            return np.asarray(self.learner.predict(x), dtype=np.float64).reshape(count, -1)
        return np.asarray(self.learner.predict_proba(x) @ self._spread(), dtype=np.float64)

    def graph(self) -> bytes:
        graph, x, fixed = Graph(), self.trainer.problem.x, self.trainer.candidate.fixed
        value = graph.input("x", x.dtype, ["batch", *x.shape[1:]])
        for step in self.steps if fixed is None else [fixed, *self.steps]:
            [value] = graph.inline(step.to_onnx(), value)
        if isinstance(self.trainer.problem.target, Classes):
            spread = self._spread()
            value = value if len(spread) == spread.shape[1] else graph.op("MatMul", value, spread)
        graph.output("y", value, np.float64, ["batch", None])
        return bytes(graph.model().SerializeToString())

    def _spread(self) -> Floats:
        """From the learner's classes to the problem's. One that it never met stays possible."""
        problem, met = self.trainer.problem, self.learner.classes_
        spread = np.full((len(met), problem.y.max() + 1), 0.5 / len(problem.y))
        spread[:, met] = np.eye(len(met))
        return np.asarray(spread / spread.sum(axis=1, keepdims=True))
