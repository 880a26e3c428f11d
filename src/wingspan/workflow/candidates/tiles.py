"""Candidates for images whose fine detail tells more than their shrunk form does."""

from dataclasses import replace
from functools import partial

import numpy as np

from wingspan.arrays import Batch
from wingspan.data.media.pixels import PixelSchema
from wingspan.features.design import Design
from wingspan.features.encoder import Encoder, Encoding
from wingspan.features.screening import Screen
from wingspan.features.thumbnails import Reduced
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.workflow.candidates.base import Candidate, Context, Pipeline, Racing, Settings, Setup
from wingspan.workflow.candidates.linear import following
from wingspan.workflow.candidates.media import file_encodings
from wingspan.workflow.candidates.networks import PixelPlan
from wingspan.workflow.candidates.spans import reading
from wingspan.workflow.resolution import tiles_for

_PENALTIES = [1e3, 100, 10, 1, 0.1]
_SPARSE_PENALTIES = [30, 10, 3, 1, 0.3]
_WHOLE_SHARE = 0.25  # The part of the time that is left, for the features of whole images.


def plan(context: Context) -> PixelPlan:
    """Few detectors suit any one defect, so the heads keep few. Each reads one encoder."""
    problem = context.problem
    assert isinstance(problem.schema, PixelSchema)
    encodings = [Encoding("tiles", "x", tiles_for(problem.schema, context.options), False)]
    heads = {"tiles": (0, _strongest), "tiles, lasso": (0, _sparse)}
    if problem.detail == "some":
        name = ""

        def make(few: Batch) -> Encoder:
            nonlocal name
            shrunk = replace(context, problem=replace(problem, inputs={"x": few}))
            [(name, _, encoder, _)] = file_encodings(shrunk, _WHOLE_SHARE)
            return encoder

        whole = Reduced.of(problem.x, make)
        encodings.append(Encoding(name, "x", whole, whole.licence is not None))
        heads[name] = 1, partial(_linear, {"alpha": _PENALTIES})
    ends = np.cumsum([0, *(each.encoder.transform(problem.x[:1]).shape[1] for each in encodings)])
    candidates = []
    for name, (i, build) in heads.items():
        head = Candidate(name, build, racing=Racing(stays=not i), complexity=0, paced=False)
        span = int(ends[i]), int(ends[i + 1])
        candidates.append(reading(encodings[i], span, following(problem.task, head)))
    return PixelPlan(candidates, tuple(encodings))


def _strongest(setup: Setup) -> Pipeline:
    screen = Screen(setup.feature_types, setup.task, kept=3 * setup.task.outputs)
    steps, learner = _linear(
        {"alpha": _PENALTIES}, replace(setup, feature_types=screen.feature_types_out)
    )
    return Pipeline([screen, *steps], learner)


def _sparse(setup: Setup) -> Pipeline:
    return _linear({"alpha": _SPARSE_PENALTIES, "l1_ratio": 0.9}, setup)


def _linear(settings: Settings, setup: Setup) -> Pipeline:
    learner = LogisticClassifier if setup.task.loss in ("log", "binary") else LeastSquaresRegressor
    choice = {"cv": folds} if (folds := setup.folds) else {"alpha": 1.0}
    return Pipeline(
        [Design(setup.feature_types)], learner(**{**settings, **choice}, n_jobs=setup.jobs)
    )
