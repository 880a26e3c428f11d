"""Fitting one candidate on some rows, and turning the result into a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.store import subset
from wingspan.errors import OptionError, WingspanError, unknown
from wingspan.graph import Graph
from wingspan.streaming import Program
from wingspan.streaming.joining import joined
from wingspan.tasks import Task
from wingspan.workflow.candidates.base import Candidate, Pipeline, Setup, StreamingLearner
from wingspan.workflow.problem import Problem

# `fit` sets these itself, to keep to the split rule, the schema, the budget and its own options.
_RESERVED = {"cv", "categorical", "max_seconds", "n_jobs", "random_state"}
_RESERVED |= {"encoder", "fed_back", "make", "n_classes", "window", "checkpoint", "monitor"}
_RESERVED |= {"uncounted"}


@dataclass(frozen=True)
class Export:
    """A fitted pipeline as data."""

    probed: Floats  # The learner's own outputs for the problem's probe rows, to check the graph by.
    graph: bytes = b""
    program: Program | None = None  # A temporal learner has this in place of the graph.
    pretrained: Mapping[str, str | None] = field(default_factory=dict)
    network: Mapping[str, Any] | None = None
    weights: bytes | None = None


@dataclass(frozen=True)
class Fitted:
    problem: Problem
    candidate: Candidate
    pipeline: Pipeline

    def predict(self, rows: Index) -> Floats:
        return self.apply(subset(self.candidate.input(self.problem), rows))

    def apply(self, x: Batch) -> Floats:
        """Return the task's outputs for any examples in the form that the candidate takes."""
        for step in self.pipeline.transformers:
            x = step.transform(x)
        return _task_for(self.problem, self.candidate).learner_outputs(self.pipeline.learner, x)

    def export(self) -> Export:
        problem, candidate, (transformers, learner) = self.problem, self.candidate, self.pipeline
        pretrained = (
            {candidate.pretrained: getattr(learner, "licence", None)}
            if candidate.pretrained
            else {}
        )
        export = Export(self.predict(problem.probe), pretrained=pretrained)
        if isinstance(learner, StreamingLearner):
            program = replace(learner.to_program(), uncounted=learner.uncounted)
            if program.answers[0].shape[-1] < (task := problem.task).outputs:  # It missed a class.
                program = joined(
                    [program],
                    lambda graph, y: task.add_learner_outputs(graph, learner, *y),
                    task.outputs,
                )
            return replace(export, program=program)
        graph, x = Graph(), candidate.input(problem)
        value = graph.input("x", x.dtype, ["batch", *x.shape[1:]])
        for step in transformers:
            [value] = graph.inline(step.to_onnx(), value)
        [value] = graph.inline(learner.to_onnx(), value)
        graph.output(
            "y",
            _task_for(problem, candidate).add_learner_outputs(graph, learner, value),
            np.float64,
            ["batch", None],
        )
        network, weights = candidate.weights(learner) if candidate.weights else (None, None)
        return replace(
            export, graph=graph.model().SerializeToString(), network=network, weights=weights
        )


def fit_candidate(
    candidate: Candidate, setup: Setup, carried: Mapping[str, Any], watched: Sequence[Index]
) -> Fitted:
    """Learn everything from the setup's rows, except when to stop, if other rows are `watched`."""
    problem, settings, rows = setup.problem, setup.options.set, setup.rows
    transformers, learner = candidate.build(setup)
    settable = sorted(n for n in learner.get_params() if n.split("__")[-1] not in _RESERVED)
    for name in settings.keys() - settable:
        raise unknown(f"--set for {candidate.name}:", name, settable)
    learner.set_params(**{**candidate.settings, **carried, **settings})

    learner = candidate.wrap(learner) if candidate.wrap else learner

    task, whole = _task_for(problem, candidate), candidate.input(problem)
    x = whole if len(rows) == len(problem.y) else subset(whole, rows)
    y, weights = task.learner_targets(problem.y[rows], problem.weights_of(rows))
    for transformer in transformers:
        x = transformer.fit_transform(x, y)

    def watch(part: Index) -> tuple[Batch, np.ndarray, Floats | None]:
        if (classes := problem.strata(part)) is not None:  # A learner scores only those it met.
            part = part[np.isin(classes, y)]
        held: Batch = subset(whole, part)
        for transformer in transformers:
            held = transformer.transform(held)
        return held, *task.learner_targets(problem.y[part], problem.weights_of(part))

    extra: dict[str, object] = {"watch": list(map(watch, watched))} if watched else {}
    if weights is not None:
        extra["sample_weight"] = weights
    try:
        learner.fit(x, y, **extra)
    except (TypeError, ValueError) as error:
        if not settings or isinstance(error, WingspanError):
            raise
        given = " ".join(f"{name}={value}" for name, value in settings.items())
        raise OptionError(f"{candidate.name} refuses --set {given}: {error}") from error
    return Fitted(problem, candidate, Pipeline(transformers, learner))


def _task_for(problem: Problem, candidate: Candidate) -> Task:
    """A streaming program is saved as its learner gives it, with no step after it."""
    return problem.task.on_own_scale() if candidate.form == "timeline" else problem.task
