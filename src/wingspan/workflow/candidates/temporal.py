"""Candidates for sensor recordings and video. All of them stream."""

import logging
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from wingspan.data.media.video import VideoSchema
from wingspan.data.series.schema import SeriesSchema
from wingspan.errors import MissingExtraError
from wingspan.evaluation.splits import Fold
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.tasks.labels import Classes
from wingspan.temporal.baseline import WindowStatistics
from wingspan.workflow.candidates.base import Candidate, Context, Setup, Steps
from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

NAMES = ("statistics", "tcn", "transformer", "gru")

_BACKBONE = "timm:mobilenetv3_large_100.ra_in1k"
_WITH_CNN = "+cnn"
_BACKBONE_SIDE = 128
_BACKBONE_FRAMES = 40  # A second, on one core: a low estimate.
_SERIES_FRAMES = 1000  # For each second of the budget, that leave time for all three networks.


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if not isinstance(problem.schema, SeriesSchema | VideoSchema):
        return []
    baseline = Candidate(
        "statistics", _statistics, share=0.5, parallel=False, tolerance=1e-4, complexity=1
    )
    linear = "logistic" if isinstance(problem.target, Classes) else "least-squares"
    if asked in ("statistics", linear):
        return [baseline]
    names = ["cnn"] if problem.kind == "video" else ["tcn", "transformer", "gru"]
    is_backbone = problem.kind == "video" and asked.startswith("timm:")
    if asked not in ("auto", *names) and not is_backbone:
        return []
    if not find_spec("torch"):
        missing = MissingExtraError(
            f"Training {', '.join(names) if asked == 'auto' else asked}", "torch"
        )
        if asked != "auto":
            raise missing
        log.warning(f"Only the baseline is tried. {missing}")
        return [baseline]
    if asked != "auto":
        return _timed(context, [_pretrained(context, asked) if is_backbone else _network(asked)])
    return [baseline, *_timed(context, _affordable(context, names))]


def _affordable(context: Context, names: list[str]) -> list[Candidate]:
    from wingspan.nets.pretrained import DownloadError

    frames, seconds = len(context.problem.x.frames), context.seconds
    if context.problem.kind == "series":
        if frames > _SERIES_FRAMES * seconds:
            log.info(f"Left out for want of time: {', '.join(names[1:])}.")
            return [_network(names[0])]
        return list(map(_network, names))
    if frames > 0.35 * seconds * _BACKBONE_FRAMES * context.cores:
        log.info("The pretrained backbone is left out for want of time.")
        return [_network("cnn")]
    try:
        return [_pretrained(context, _BACKBONE + _WITH_CNN)]
    except DownloadError as error:
        log.warning(f"Going on without a pretrained backbone. {error}")
        return [_network("cnn")]


def _timed(context: Context, candidates: list[Candidate]) -> list[Candidate]:
    """Leave time for compiling and testing, and about half of the rest for the final fit."""
    x = context.problem.x
    test_frames = context.test_rows * len(x.frames) / len(x)
    per_frame = 5e-3 if context.problem.kind == "video" else 5e-5
    return [
        replace(each, reserve=each.reserve + per_frame * test_frames, parallel=False)
        for each in candidates
    ]


def _network(name: str, encoder: Any = None) -> Candidate:
    import wingspan.temporal.network  # noqa: F401  Its import is no fold's time.

    build = partial(_build_network, name, encoder)
    return Candidate(
        name, build, share=3, fold_share=0.42, reserve=4, is_network=True, tolerance=1e-3
    )


def _pretrained(context: Context, name: str) -> Candidate:
    from wingspan.nets.features import PretrainedFeatures
    from wingspan.nets.pretrained import download
    from wingspan.temporal.network import FrameFeatures

    with context.clock.paused():
        download(plain := name.removesuffix(_WITH_CNN))
    options = context.options
    side = max(_BACKBONE_SIDE, *context.problem.x.frames.shape[1:]) // 16 * 16
    backbone = PretrainedFeatures(
        plain, image_size=side, layout="NHWC", device=options.device, n_jobs=options.cores
    )
    encoder = FrameFeatures(backbone.fit(context.problem.x.frames), context.keep)
    candidate = replace(_network("tcn", encoder), name=name, fixed=encoder, reserve=15)
    return candidate if name == plain else replace(candidate, build=partial(_build_pair, encoder))


def _build_pair(encoder: Any, setup: Setup) -> Steps:
    from wingspan.temporal.pair import Pair

    [head], [cnn] = _build_network("tcn", encoder, setup), _build_network("cnn", None, setup)
    if path := setup.checkpoint:
        cnn.set_params(checkpoint=path.with_stem(f"{path.stem}-cnn"))
    return [Pair(head, cnn, setup.seconds)]


def _build_network(name: str, encoder: Any, setup: Setup) -> Steps:
    from wingspan.temporal.network import TemporalNet

    target = setup.problem.target
    network = TemporalNet(
        name,
        **_timing(setup.problem),
        n_classes=len(target.labels) if isinstance(target, Classes) else 0,
        encoder=encoder,
        monitor=setup.monitor(),
        checkpoint=setup.checkpoint,
        device=setup.options.device,
        max_seconds=setup.seconds,
        n_jobs=setup.jobs,
        random_state=setup.options.seed,
    )
    return [network]


def _statistics(setup: Setup) -> Steps:
    def make(folds: list[Fold]) -> Any:
        classify = isinstance(setup.problem.target, Classes)
        learner: Any = LogisticClassifier if classify else LeastSquaresRegressor
        choice = {"alpha": [1e4, 300, 30, 3], "cv": folds} if folds else {}
        return learner(**choice, n_jobs=setup.jobs)

    return [WindowStatistics(make, **_timing(setup.problem), cv=setup.folds[:2])]


def _timing(problem: Problem) -> dict[str, Any]:
    schema = problem.schema
    assert isinstance(schema, SeriesSchema | VideoSchema)
    # A class lasts, so some 32 answers a window are enough. A quantity needs the latest sample.
    lasts = isinstance(problem.target, Classes) or problem.x.has_clips
    return {
        "window": schema.window,
        "stride": max(1, schema.window // 32) if lasts else 1,
        "fed_back": schema.fed_back if isinstance(schema, SeriesSchema) else [],
    }
