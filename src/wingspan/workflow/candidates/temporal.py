"""Candidates for sensor recordings and video. All of them stream."""

import logging
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline
from wingspan.errors import MissingExtraError
from wingspan.evaluation.splits import Fold
from wingspan.hub import DownloadError
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier, PerTargetRegressor
from wingspan.temporal.baseline import WindowStatistics
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Family,
    Pipeline,
    Settings,
    Setup,
    TimeShare,
)
from wingspan.workflow.candidates.smaller import narrower
from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from wingspan.temporal.network import FrameFeatures, TemporalNet

_BACKBONE = "timm:mobilenetv3_large_100.ra_in1k"
_WITH_CNN = "+cnn"
_BACKBONE_SIDE, _BACKBONE_BYTES = 128, 18e6
_BACKBONE_FRAMES = 40  # A second, on one core: a low estimate.
_SERIES_FRAMES = 1000  # For each second of the budget, that leave time for all three networks.


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    timing = TimeShare(share=0.5)
    baseline = Candidate(
        "statistics", _statistics, "timeline", timing=timing, tolerance=1e-4, complexity=1
    )
    if asked in ("statistics", "logistic" if problem.task.classes is not None else "least-squares"):
        return [baseline]
    names = ["cnn"] if _has_pictures(problem) else ["tcn", "transformer", "gru"]
    is_backbone = _has_pictures(problem) and asked.startswith("timm:")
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

    frames, seconds = len(_timeline(context.problem).frames), context.seconds
    if not _has_pictures(context.problem):
        if frames > _SERIES_FRAMES * seconds:
            log.info(f"Left out for want of time: {', '.join(names[1:])}.")
            return [_network(names[0])]
        return list(map(_network, names))
    if not context.options.pretrained or context.options.size_limit < _BACKBONE_BYTES:
        return [_network("cnn")]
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
    x = _timeline(context.problem)
    test_frames = context.test_rows * len(x.frames) / len(x)
    per_frame = 5e-3 if _has_pictures(context.problem) else 5e-5
    return [_reserving(each, each.timing.reserve + per_frame * test_frames) for each in candidates]


def _reserving(candidate: Candidate, seconds: float) -> Candidate:
    return replace(candidate, timing=replace(candidate.timing, reserve=seconds))


def _timeline(problem: Problem) -> Timeline:
    assert isinstance(problem.x, Timeline)
    return problem.x


def _has_pictures(problem: Problem) -> bool:
    """Whether each frame is a picture, and not a row of channels."""
    return len(problem.x.shape) > 2


def _network(name: str, encoder: "FrameFeatures | None" = None) -> Candidate:
    import wingspan.temporal.network  # noqa: F401  Its import is no fold's time.

    build = partial(_build_network, name, encoder)
    timing = TimeShare(share=3, fold_share=0.42, reserve=4, is_network=True)
    return Candidate(
        name,
        build,
        "timeline",
        timing=timing,
        tolerance=1e-3,
        smaller=None if encoder else partial(narrower, 64),
    )


def _pretrained(context: Context, name: str) -> Candidate:
    from wingspan.nets.features import PretrainedFeatures
    from wingspan.nets.pretrained import download
    from wingspan.temporal.network import FrameFeatures

    with context.budget.paused():
        download(plain := name.removesuffix(_WITH_CNN))
    options = context.options
    side = max(_BACKBONE_SIDE, *_timeline(context.problem).frames.shape[1:]) // 16 * 16
    backbone = PretrainedFeatures(
        plain, image_size=side, layout="NHWC", device=options.device, n_jobs=options.cores
    )
    encoder = FrameFeatures(backbone.fit(_timeline(context.problem).frames), context.keep)
    candidate = _network("tcn", encoder)
    timing = replace(
        candidate.timing, reserve=15, prepare=partial(encoder.transform, _timeline(context.problem))
    )
    candidate = replace(candidate, name=name, timing=timing, pretrained=plain)
    return candidate if name == plain else replace(candidate, build=partial(_build_pair, encoder))


def _build_pair(encoder: "FrameFeatures", setup: Setup) -> Pipeline:
    from wingspan.temporal.pair import Pair

    head, cnn = _temporal_net("tcn", encoder, setup), _temporal_net("cnn", None, setup)
    if path := setup.checkpoint:
        cnn.set_params(checkpoint=path.with_stem(f"{path.stem}-cnn"))
    return Pipeline([], Pair(head, cnn, setup.seconds))


def _build_network(name: str, encoder: "FrameFeatures | None", setup: Setup) -> Pipeline:
    return Pipeline([], _temporal_net(name, encoder, setup))


def _temporal_net(name: str, encoder: "FrameFeatures | None", setup: Setup) -> "TemporalNet":
    from wingspan.temporal.network import TemporalNet

    return TemporalNet(
        name,
        **_timing(setup.problem),
        n_classes=len(setup.task.class_names),
        encoder=encoder,
        quantile=setup.task.quantile,
        monitor=setup.monitor(),
        checkpoint=setup.checkpoint,
        device=setup.options.device,
        max_seconds=setup.seconds,
        n_jobs=setup.jobs,
        random_state=setup.options.seed,
    )


def _statistics(setup: Setup) -> Pipeline:
    def make(folds: list[Fold]) -> LogisticClassifier | LeastSquaresRegressor | PerTargetRegressor:
        learner = setup.task.pick(LogisticClassifier, LeastSquaresRegressor)
        choice: Settings = {"alpha": [1e4, 300, 30, 3], "cv": folds} if folds else {}
        linear, quantile = learner(**choice, n_jobs=setup.jobs), setup.task.quantile
        return PerTargetRegressor(linear, "quantile", quantile) if quantile else linear

    return Pipeline(
        [],
        WindowStatistics(
            make, **_timing(setup.problem), cv=setup.folds[:2], max_seconds=setup.seconds
        ),
    )


def _timing(problem: Problem) -> dict[str, Any]:
    schema = problem.schema
    assert isinstance(schema, TemporalSchema)
    # A class lasts, so some 32 answers a window are enough. A quantity needs the latest sample.
    lasts = problem.task.classes is not None or _timeline(problem).has_clips
    return {
        "window": schema.window,
        "stride": max(1, schema.window // 32) if lasts else 1,
        "fed_back": schema.fed_back,
    }


FAMILY = Family(("statistics", "tcn", "transformer", "gru"), plan, forms=("timeline",))
