"""Candidates for sensor recordings and video. All of them stream."""

import logging
import math
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline
from wingspan.errors import MissingExtraError
from wingspan.evaluation.splits import Fold
from wingspan.hub import DownloadError
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier, PerTargetRegressor
from wingspan.temporal.baseline import WindowStatistics
from wingspan.temporal.motion import MotionKernels
from wingspan.temporal.pooled import Motion, Rocket, usual_kernels
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Family,
    Pipeline,
    Settings,
    Setup,
    TimeShare,
)
from wingspan.workflow.candidates.smaller import fewer_kernels, narrower
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from wingspan.temporal.network import FrameFeatures, TemporalNet

_BACKBONE = "timm:mobilenetv3_large_100.ra_in1k"
_WITH_CNN = "+cnn"
_BACKBONE_SIDE, _BACKBONE_BYTES = 128, 18e6
_BACKBONE_FRAMES = 40  # A second, on one core: a low estimate.
# For each second of the budget, the most frames that leave time for one, two and three networks.
_SERIES_FRAMES = (math.inf, 2000, 300)
_NETWORK_SECONDS = 25  # Each network after the first needs this much of the budget.
_SEARCH_FOLD_SHARE = 0.2  # A search is decided on the folds that it runs, so it runs several.


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    timing = TimeShare(share=0.5)
    baseline = Candidate(
        "statistics", _statistics, "timeline", timing=timing, tolerance=1e-4, complexity=1
    )
    if asked in ("statistics", "logistic" if problem.task.classes is not None else "least-squares"):
        return [baseline]
    own = "motion" if _has_pictures(problem) else "rocket"
    pooled = [_pooled(context, own)] if asked in ("auto", own) and not problem.task.quantile else []
    if asked == own:
        return _timed(context, pooled)
    names = ["cnn"] if _has_pictures(problem) else ["tcn", "gru", "transformer"]
    if problem.task.class_names and problem.schema.labels_each_sample:
        names.sort(key=lambda name: name != "gru")  # Its long memory is what the others lack.
    is_backbone = _has_pictures(problem) and asked.startswith("timm:")
    if asked not in ("auto", *names) and not is_backbone:
        return []
    has_torch = bool(find_spec("torch"))
    if asked != "auto":
        if not has_torch:
            raise MissingExtraError(f"Training {asked}", "torch")
        return _timed(context, [_pretrained(context, asked) if is_backbone else _network(asked)])
    if not has_torch:
        missing = MissingExtraError(f"Training {', '.join(names)}", "torch")
        log.warning(f"The networks are left out. {missing}")
    networks = [
        replace(each, timing=replace(each.timing, fold_share=_SEARCH_FOLD_SHARE))
        for each in (_affordable(context, names) if has_torch else [])
    ]
    candidates = [*_timed(context, pooled), baseline, *_timed(context, networks)]
    return [replace(each, blends=len(candidates) > 1) for each in candidates]


def _affordable(context: Context, names: list[str]) -> list[Candidate]:
    frames, seconds = len(_timeline(context.problem).frames), context.seconds
    if not _has_pictures(context.problem):
        count = sum(frames <= most * max(seconds, 1) for most in _SERIES_FRAMES)
        kept = names[: max(1, min(count, int(seconds // _NETWORK_SECONDS)))]
        if kept != names:
            log.info(f"Left out for want of time: {', '.join(names[len(kept) :])}.")
        return list(map(_network, kept))
    if not context.options.pretrained or context.options.size_limit < _BACKBONE_BYTES:
        return [_network("cnn")]
    if frames > 0.35 * seconds * _BACKBONE_FRAMES * context.cores:
        log.info("The pretrained backbone is left out for want of time.")
        return [_network("cnn")]
    try:
        return [_pretrained(context, _BACKBONE), _network("cnn")]
    except DownloadError as error:
        log.warning(f"Going on without a pretrained backbone. {error}")
        return [_network("cnn")]


def _pooled(context: Context, name: str) -> Candidate:
    """Plan `rocket` or `motion`. Neither takes more of its time than it needs."""
    x, options = _timeline(context.problem), context.options
    timing = TimeShare(share=6, fold_share=0.5, reserve=0.5)
    rocket = Candidate(name, _rocket, "timeline", timing=timing, tolerance=5e-3, complexity=1)
    if name == "rocket":
        return replace(rocket, smaller=partial(fewer_kernels, usual_kernels(x)))
    window = _timing(context.problem, options)["window"]
    encoder = MotionKernels(x.frames.shape[1:], window, options.seed, options.cores)
    timing = replace(timing, prepare=partial(encoder.prepare, x, context.keep))
    return replace(rocket, build=partial(_motion, encoder), timing=timing)


def _rocket(setup: Setup) -> Pipeline:
    return Pipeline([], Rocket(**_for_pooled(setup), random_state=setup.options.seed))


def _motion(encoder: MotionKernels, setup: Setup) -> Pipeline:
    return Pipeline([], Motion(encoder, **_for_pooled(setup)))


def _for_pooled(setup: Setup) -> dict[str, Any]:
    limits = {"cv": setup.split(5), "max_seconds": setup.seconds, "n_jobs": setup.jobs}
    return _timing(setup.problem, setup.options) | limits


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
        **_timing(setup.problem, setup.options),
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
            make,
            **_timing(setup.problem, setup.options),
            cv=setup.folds[:2],
            max_seconds=setup.seconds,
        ),
    )


def _timing(problem: Problem, options: Options) -> dict[str, Any]:
    """Return the settings that the candidates share, so that they can be blended."""
    schema, x, stride = problem.schema, _timeline(problem), 1
    assert isinstance(schema, TemporalSchema)
    # A class lasts, so some 32 answers a window are enough. A quantity needs the latest sample.
    if x.has_clips and not _has_pictures(problem):
        stride = int(min(schema.window, np.median(x.last - x.first + 1))) // 32
    elif problem.task.class_names and not _has_pictures(problem):
        stride = min(schema.window // 32, int(np.unique(problem.y, return_counts=True)[1].min()))
    # Random kernels learn from whole windows, and have little to say before the first.
    waits = x.has_clips and options.model in ("auto", "rocket", "motion")
    return {
        "window": schema.window,
        "stride": max(1, stride),
        "fed_back": schema.fed_back,
        "uncounted": schema.window - 1 if waits else 0,
    }


FAMILY = Family(
    ("statistics", "rocket", "motion", "tcn", "transformer", "gru"), plan, forms=("timeline",)
)
