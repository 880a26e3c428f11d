"""Candidates that start from a pretrained backbone, or from an earlier model.

Cost grows with the square of the side, so the side is fitted to the budget at a measured speed.
"""

import logging
import math
import re
import timeit
from dataclasses import dataclass, replace

import numpy as np

from wingspan.data.store import subset
from wingspan.errors import OptionError
from wingspan.features.encoder import Encoding
from wingspan.features.half_precision import HalfPrecision
from wingspan.hub import DownloadError
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.model import load
from wingspan.nets import PretrainedFeatures, Weights, pretrained
from wingspan.nets.defaults import budgeted_epochs
from wingspan.workflow.candidates import net_recipes
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Pipeline,
    Racing,
    Settings,
    Setup,
    TimeShare,
)
from wingspan.workflow.candidates.linear import following
from wingspan.workflow.candidates.networks import PixelPlan
from wingspan.workflow.candidates.spans import reading

log = logging.getLogger(__name__)

TO_FREEZE = "timm:vit_small_patch14_dinov2.lvd142m"  # The best features for their cost.
TO_TUNE = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"  # The best that a CPU can train.
# It learned from labels where the first learned without any, so the two make different mistakes.
TO_BLEND = "timm:vit_small_patch16_224.augreg_in21k_ft_in1k"

_WEIGHTS_TO_FREEZE = 21.7e6
# Where that one is over a limit, the first of these that meets it is frozen in its place.
_SMALLER = {
    "timm:mobilenetv3_large_100.ra_in1k": 4.2e6,
    "timm:mobilenetv3_small_100.lamb_in1k": 1.52e6,
}
_BYTES_A_WEIGHT = 3.8  # In single precision, once the file is compressed.
_TUNED_BYTES = 45e6  # A model holds the weights of `TO_TUNE` twice, for its graph and for tuning.
_LATENCY_SHARE = 0.7  # The rest of --max-latency is for error in the measured speed.

_PENALTIES = [1e4, 1e3, 100, 10, 1, 0.1]
_EPOCHS = budgeted_epochs(1, is_pretrained=True)
_LEAST_SIDE = 96  # Below this a backbone recognises little.
_THUMBNAIL_SIDE = 112  # From here, frozen features of enlarged thumbnails beat fine-tuning.
_LEAST_SIDE_TO_BLEND, _SIDE_TO_BLEND = 140, 196  # Two backbones need time for such a side.
_PASSES = 3  # Fine-tuning should have time for these. Beyond them, a longer side gains more.
_TRAINING_COST = 3.2  # Training on an example takes as long as this many predictions.
_TRACE_SECONDS = 5  # To export a backbone for the first time on a machine.


def suits_a_backbone(context: Context) -> bool:
    """Small grey images, such as digits, are learned faster and better from scratch."""
    *sides, channels = context.problem.x.shape[1:]
    least = {1: 64, 3: 32}.get(channels, math.inf)
    if len(sides) != 2 or min(sides) < least:
        return False
    if context.seconds < 12:
        log.info("The budget is too short to load and save a pretrained backbone.")
        return False
    if context.options.is_limited and _within_limits(context) is None:
        log.info("No pretrained backbone is small and quick enough for the limits.")
        return False
    return True


def _room(context: Context) -> float:
    """Return the bytes that `--max-size` leaves for weights, beside the graph and a linear head."""
    return context.options.size_limit - 30e3 - 10e3 * context.problem.task.outputs


def _within_limits(context: Context) -> "_Backbone | None":
    """Return the best backbone to freeze that is small and quick enough."""

    def choose() -> _Backbone | None:
        for name, weights in {TO_FREEZE: _WEIGHTS_TO_FREEZE, **_SMALLER}.items():
            if weights * _BYTES_A_WEIGHT / 2 < _room(context):
                backbone = _Backbone.measure(context, name)
                if backbone.quick_side >= min(_LEAST_SIDE, backbone.side):
                    return backbone
        return None

    return context.once(f"backbone for {context.problem.kind.name}", choose)


def features_only(context: Context, share: float = 1) -> PixelPlan:
    backbone = _within_limits(context) or _Backbone.measure(context, TO_FREEZE)
    if share < 1:
        context.budget.set_aside(backbone.reserve(backbone.side_to_freeze(share), 0))
    return backbone.frozen(share)._replace(candidates=[])


def for_photographs(context: Context) -> PixelPlan:
    options = context.options
    may_tune = options.size_limit > _TUNED_BYTES and options.latency_limit == math.inf
    if backbone := _within_limits(context):
        is_few = len(context.problem.y) < 1000
        least = _THUMBNAIL_SIDE if _must_adapt(context) else _LEAST_SIDE
        if backbone.side_to_freeze() >= least or is_few or not may_tune:
            return _frozen_pair(backbone) or backbone.frozen()
    return PixelPlan([_Backbone.measure(context, TO_TUNE).tuned(TO_TUNE)])


def _frozen_pair(first: "_Backbone") -> PixelPlan | None:
    """Plan two backbones where there is time. The model keeps those that the blend has use for."""
    context, first = first.context, replace(first, others=first.reserve(0, 0) + _TRACE_SECONDS)
    # Enlarging an image further gains less than a second backbone does.
    least = min(_SIDE_TO_BLEND, max(*context.problem.x.shape[1:3], _LEAST_SIDE_TO_BLEND))
    if context.options.is_limited or first.side_to_freeze(0.5) < least:
        return None
    try:
        second = _Backbone.measure(context, TO_BLEND)
    except DownloadError as error:
        log.info(f"The second backbone is left out. {error}")
        return None
    heads, encodings, start = [], [], 0
    for backbone in (first, second):
        [head], [encoding] = backbone.frozen(0.5)
        context.budget.set_aside(backbone.reserve(backbone.side, 0))
        span = start, (start := start + backbone.features.n_features_out_)
        heads.append(reading(encoding, span, head))
        encodings.append(encoding)
    return PixelPlan(heads, tuple(encodings))


def from_backbone(context: Context, name: str) -> PixelPlan:
    """Plan frozen features, and fine-tuning as well where there is time for a few passes."""
    backbone, given = _Backbone.measure(context, name), context.options.set.keys()
    if given:  # The settings tell which of the two learners is meant.
        return backbone.frozen() if given <= {"alpha"} else PixelPlan([backbone.tuned(name)])
    least = min(backbone.side, _LEAST_SIDE if _must_adapt(context) else 160)
    if backbone.side_to_tune(0.7) < least:
        return backbone.frozen()
    [head], encodings = backbone.frozen(0.3)
    return PixelPlan([head, backbone.tuned(f"{name} fine-tuned", 0.7)], encodings)


def from_model(context: Context, path: str) -> PixelPlan:
    content, problem = load(path).content, context.problem
    kind, names = problem.kind.name, problem.task.class_names
    if content.network is None or content.weights is None:
        for name in content.pretrained:
            if name.startswith(pretrained.PREFIX):  # It was frozen, and so is as it was published.
                return from_backbone(context, name)
        name = content.summary["model"]
        raise OptionError(f"{path} holds {name}, with no network for {kind}s to start from.")
    if content.schema.kind != kind:
        raise OptionError(f"{path} is a model of {content.schema.kind}s, not of {kind}s.")
    description = dict(content.network)
    if names and description.get("classes"):
        codes = {label: code for code, label in enumerate(names)}
        description["classes"] = [codes.get(label, -1) for label in description["classes"]]
    weights = Weights(content.weights, description)
    blueprint = weights.blueprint
    if blueprint is None:
        raise OptionError(f"{path} holds a network that Wingspan cannot rebuild.")
    name = blueprint.architecture
    if not blueprint.is_pretrained:
        return PixelPlan([net_recipes.from_scratch(context, name, start_from=weights)])
    reserve = _TRACE_SECONDS + _saving_seconds(len(content.weights) // 4) + 0.02 * context.test_rows
    settings = {"start_from": weights, "epochs": _EPOCHS}
    return PixelPlan([net_recipes.trained(context, name, settings, reserve)])


def _must_adapt(context: Context) -> bool:
    """Enlarged thumbnails are unlike what a backbone knows, and enough of them can teach it."""
    return max(context.problem.x.shape[1:3]) < 64 and len(context.problem.y) >= 2000


def _saving_seconds(parameters: int) -> float:
    return 1 + parameters / 5e6


@dataclass(frozen=True)
class _Backbone:
    context: Context
    name: str
    features: PretrainedFeatures  # At its usual side.
    seconds: float  # For one example at that side.
    others: float = 0  # The seconds for tracing and saving a backbone that follows it.

    @classmethod
    def measure(cls, context: Context, name: str) -> "_Backbone":
        pretrained.configuration(name)  # Importing timm is no download, and counts.
        with context.budget.paused():
            pretrained.download(name)
        features = _features(context, name, None)
        few = subset(context.problem.x, np.arange(4))
        # The first call prepares kernels, and any may be held up by something else.
        seconds = context.remember(
            name, lambda: min(timeit.repeat(lambda: features.transform(few), number=1, repeat=4))
        )
        return cls(context, name, features, seconds / 4)

    @property
    def side(self) -> int:
        return int(self.features.image_size_)

    @property
    def weights(self) -> int:
        return sum(weight.numel() for weight in self.features.network_.parameters())

    @property
    def quick_side(self) -> int:
        """The longest side at which one core answers within `--max-latency`."""
        options = self.context.options
        room = _LATENCY_SHARE * options.latency_limit / (self.seconds * min(options.cores, 4))
        return (
            self.side if room >= 1 else int(self.side * math.sqrt(room)) // self._step * self._step
        )

    def side_to_freeze(self, share: float = 1) -> int:
        # The rest of its share is for the linear fits, and for error in the measured speed.
        return min(self._side_for(1.15 * len(self.context.problem.y) / share), self.quick_side)

    def side_to_tune(self, share: float = 1) -> int:
        return self._side_for(_PASSES * _TRAINING_COST * len(self.context.problem.y) / share)

    def frozen(self, share: float = 1) -> PixelPlan:
        """Plan the backbone as an encoder, and a linear learner on its features as they are."""
        side, features = self._usable(self.side_to_freeze(share))
        features.prepare_export()
        log.info(f"Learning from the frozen features of {self.name}, at {side} pixels.")
        if share == 1:  # Otherwise the fine-tuned network keeps this time free.
            self.context.budget.set_aside(self.reserve(side, 0))
        head = Candidate(
            self.name,
            _linear_head,
            timing=TimeShare(share=share / 3),
            racing=Racing(stays=True),
            complexity=0,
            paced=False,
        )
        options, head = self.context.options, following(self.context.problem.task, head)
        is_halved = self.weights * _BYTES_A_WEIGHT > _room(self.context)
        encoder = HalfPrecision(features, options.cores) if is_halved else features
        return PixelPlan([head], (Encoding(self.name, "x", encoder),))

    def tuned(self, label: str, share: float = 1) -> Candidate:
        least = math.ceil(_LEAST_SIDE / self._step) * self._step  # Fewer passes do less harm.
        side, features = self._usable(max(self.side_to_tune(share), least))
        features.prepare_export()  # So that Ctrl-C need not wait for it.
        side = self.context.options.set.get("image_size", side)
        log.info(f"Fine-tuning {self.name}, at {side} pixels.")
        settings = {"architecture": self.name, "image_size": side, "epochs": _EPOCHS}
        rows = len(self.context.problem.y)
        reserve = self.reserve(
            side if isinstance(side, int) else self.side, rows // 20 if rows >= 20_000 else 0
        )
        return net_recipes.trained(self.context, label, settings, reserve, share)

    @property
    def _step(self) -> int:
        """The number of pixels of which a side should be a multiple."""
        patch = re.search(r"patch(\d+)", self.name)
        return int(patch[1]) if patch else 32

    def _side_for(self, predictions: float) -> int:
        """Find the longest side at which there is time for that many and for the test rows."""
        context = self.context  # Loading the backbone took some of the time.
        left = context.remember(f"left for {self.name}", lambda: context.budget.left)
        left = max(left - self.reserve(0, 0) - _TRACE_SECONDS - self.others, 0)
        room = left / (self.seconds * (predictions + self.context.test_rows))
        step = self._step
        return self.side if room >= 1 else step * round(self.side * math.sqrt(room) / step - 0.25)

    def _usable(self, side: int) -> tuple[int, PretrainedFeatures]:
        """Return that side or, where the backbone needs more, the nearest at which it runs."""
        side = max(side, math.ceil(64 / self._step) * self._step)
        if side < self.side:
            try:
                return side, _features(self.context, self.name, side)
            except OptionError as error:
                log.warning(f"{error} The budget may not be kept.")
        return self.side, self.features

    def reserve(self, side: int, rows: int) -> float:
        each = self.seconds * (side / self.side) ** 2
        return _saving_seconds(self.weights) + each * (self.context.test_rows + rows)


def _features(context: Context, name: str, side: int | None) -> PretrainedFeatures:
    options = context.options
    return PretrainedFeatures(
        name, image_size=side, layout="NHWC", device=options.device, n_jobs=options.cores
    ).fit(context.problem.x)


def _linear_head(setup: Setup) -> Pipeline:
    folds, learner = (
        setup.folds,
        LogisticClassifier if setup.task.loss in ("log", "binary") else LeastSquaresRegressor,
    )
    choice: Settings = {"alpha": _PENALTIES, "cv": folds} if folds else {"alpha": 10.0}
    return Pipeline([], learner(**choice, n_jobs=setup.jobs))
