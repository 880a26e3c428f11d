"""The candidates for a table that has encoders.

Every learner reads the features of files. Those of a sentence encoder are read only by candidates
of their own, so that the model goes without that encoder unless it helps.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from wingspan.features.embeddings import EmbeddingView, Shape
from wingspan.workflow.candidates.base import (
    TOLERANCE,
    Build,
    Candidate,
    Context,
    Family,
    Pipeline,
    Setup,
    TimeShare,
    behind,
)
from wingspan.workflow.candidates.sentences import FINE_TUNED

# The learners that take hundreds of correlated features well. The others get a summary of them.
_SHAPES: dict[str, Shape] = {
    "logistic": "balanced",
    "least-squares": "balanced",
    "margin": "balanced",
    "perceptron": "balanced",
    "dense": "whole",
    "mlp": "whole",
}
_TURNS = {"logistic": 0, "least-squares": 0, "dense": 1, "trees": 2}  # With a sentence encoder.


def with_encoders(context: Context, plain: Sequence[Candidate]) -> list[Candidate]:
    """Adapt candidates that were planned for the columns' own features."""
    encoders = {encoder.name: encoder for encoder, _, _ in context.problem.schema.encoded()}
    files = tuple(name for name, each in encoders.items() if each.kind)
    texts = tuple(name for name, each in encoders.items() if each.graph and not each.kind)
    tuned = [_fine_tuned(context, name) for name, each in encoders.items() if not each.graph]
    if context.options.model != "auto":
        return [_reading(each, files + texts) for each in plain] + tuned
    found = [_reading(each, files) for each in plain]
    # Where there is only text, trees would see too little of its embedding.
    has_others = any(column.type != "text" for column in context.problem.schema.input_columns)
    for each in plain if texts else ():
        if each.name in _TURNS and (has_others or each.name in _SHAPES):
            racing = replace(each.racing, turn=_TURNS[each.name], stays=not each.complexity)
            found.append(_reading(replace(each, racing=racing), files + texts, ", encoder"))
    return found + tuned


def _reading(candidate: Candidate, encoders: tuple[str, ...], suffix: str = "") -> Candidate:
    """Put a step in front of the candidate, and of its variants, that gives it those features."""
    shape = _SHAPES.get(candidate.name.partition(" (")[0], "summary")
    vary = candidate.racing.variants
    stem, bracket, settings = candidate.name.partition(" (")
    return replace(
        candidate,
        name=stem + suffix + bracket + settings,
        build=partial(_build, candidate.build, encoders, shape, bool(suffix)),
        racing=replace(
            candidate.racing, variants=vary and partial(_variants, vary, encoders, suffix)
        ),
        encoders=encoders,
    )


def _variants(
    vary: Callable[..., list[Candidate]], encoders: tuple[str, ...], suffix: str, chosen: object
) -> list[Candidate]:
    return [_reading(each, encoders, suffix) for each in vary(chosen)]


def _build(
    build: Build, encoders: tuple[str, ...], shape: Shape, is_added: bool, setup: Setup
) -> Pipeline:
    """An added candidate that takes whole embeddings goes without n-grams, which others cover."""
    types, is_summary = setup.feature_types, shape == "summary"
    left_out = ["embedding", "token", *(["text"] if is_added and not is_summary else [])]
    own = np.flatnonzero(~np.isin(types, left_out))
    spans = [span for each, _, span in setup.problem.schema.encoded() if each.name in encoders]
    folds = setup.split(5) if spans and is_summary else ()
    return behind(EmbeddingView(types, own, spans, shape, setup.task, folds), build, setup)


def _fine_tuned(context: Context, name: str) -> Candidate:
    timing = TimeShare(fold_share=1, folds=1, reserve=25, is_network=True)
    return Candidate(
        FINE_TUNED,
        partial(_build_network, context.once(FINE_TUNED, Path)),
        refit=None,
        timing=timing,
        tolerance=TOLERANCE,
        encoders=(name,),
        is_costly=True,
    )


def _build_network(folder: Path, setup: Setup) -> Pipeline:
    from wingspan.nets.text import TextNetwork
    from wingspan.workflow.candidates.net_recipes import network

    task, rows, types = setup.task, len(setup.rows), setup.feature_types
    outputs = task.pick(len(np.unique(setup.problem.y[setup.rows])), task.outputs)
    net = network(setup, "auto").set_params(
        architecture=TextNetwork(folder, outputs),
        optimizer="adamw",
        learning_rate=3e-3,
        body_rate=0.03,
        weight_decay=0.01,
        batch_size=32,
        epochs=int(np.clip(40_000 / rows, 3, 8)),
        early_stopping=False,
    )
    tokens = np.flatnonzero(np.equal(types, "token"))
    return Pipeline([EmbeddingView(types, tokens, [], "whole", task)], net)


FAMILY = Family((FINE_TUNED,), lambda _: [])  # `with_encoders` adds it, once it has its tokens.
