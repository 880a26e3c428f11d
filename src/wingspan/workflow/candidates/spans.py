"""Candidates that read one encoder's features, so that a model can go without the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from wingspan.features.encoder import Encoding
from wingspan.features.screening import Span
from wingspan.workflow.candidates.base import Candidate, Pipeline, Setup


def reading(encoding: Encoding, span: tuple[int, int], candidate: Candidate) -> Candidate:
    """Give a candidate only the columns of the matrix in `span`, which are that encoder's."""
    build = partial(_build, candidate.build, span)
    return replace(candidate, build=build, encodings=(encoding.name,))


def _build(build: Callable[[Setup], Pipeline], span: tuple[int, int], setup: Setup) -> Pipeline:
    transformers, learner = build(replace(setup, feature_types=setup.feature_types[slice(*span)]))
    return Pipeline([Span(*span), *transformers], learner)
