"""Fitting one candidate on some rows, and turning the result into a checked ONNX graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm.basic import LightGBMError

from wingspan.data.labels import Classes
from wingspan.data.numbers import Floats
from wingspan.errors import OptionError, WingspanError
from wingspan.evaluation.dependence import Index
from wingspan.evaluation.splits import make_folds
from wingspan.graph import Graph
from wingspan.workflow.candidates import Candidate, Setup, Steps
from wingspan.workflow.options import Options, unknown
from wingspan.workflow.problem import Problem

# `fit` sets these itself, to keep to the split rule, the schema, the budget and its own options.
_RESERVED = {"cv", "categorical", "max_seconds", "n_jobs", "random_state"}


@dataclass(frozen=True)
class Fitted:
    problem: Problem
    steps: Steps

    @property
    def learner(self) -> Any:
        return self.steps[-1]

    def predict(self, rows: Index) -> Floats:
        """Probabilities for every class of the problem, or values for every target."""
        x, target = self.problem.x[rows], self.problem.target
        for step in self.steps[:-1]:
            x = step.transform(x)
        if not isinstance(target, Classes):
            return np.asarray(self.learner.predict(x), dtype=np.float64).reshape(len(rows), -1)
        # A class too rare to be in the training rows is unlikely, not impossible.
        proba = np.full((len(rows), len(target.labels)), 0.5 / len(self.problem.y))
        proba[:, self.learner.classes_] = self.learner.predict_proba(x)
        return np.asarray(proba / proba.sum(axis=1, keepdims=True))

    def graph(self) -> bytes:
        graph, x = Graph(), self.problem.x
        value = graph.input("x", x.dtype, ["batch", *x.shape[1:]])
        for step in self.steps:
            [value] = graph.inline(step.to_onnx(), value)
        graph.output("y", value, np.float64, ["batch", None])
        return bytes(graph.model().SerializeToString())


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    candidate: Candidate
    options: Options

    def fit(
        self, rows: Index, seconds: float, jobs: int, carried: Mapping[str, Any] | None = None
    ) -> Fitted:
        """Everything that is learned, is learned from `rows` alone."""
        problem, seed = self.problem, self.options.seed
        folds = make_folds(problem.dependence.take(rows), problem.strata(rows), 5, seed + 1)
        folds = folds[: 5 if len(rows) < 500 else 3 if len(rows) < 5_000 else 1]
        steps = self.candidate.build(Setup(problem, folds, seconds, jobs, seed))
        *transformers, learner = steps
        settings = self.options.set
        settable = sorted(learner.get_params().keys() - _RESERVED)
        for name in settings.keys() - settable:
            raise unknown(f"--set for {self.candidate.name}:", name, settable)
        learner.set_params(**{**(carried or {}), **settings})

        x = problem.x if len(rows) == len(problem.y) else problem.x[rows]
        for transformer in transformers:
            x = transformer.fit_transform(x)
        weights = None if problem.weights is None else problem.weights[rows]
        try:
            learner.fit(x, problem.y[rows], sample_weight=weights)
        except (LightGBMError, TypeError, ValueError) as error:
            if not settings or isinstance(error, WingspanError):
                raise
            given = " ".join(f"{name}={value}" for name, value in settings.items())
            raise OptionError(f"{self.candidate.name} refuses --set {given}: {error}") from error
        return Fitted(problem, steps)
