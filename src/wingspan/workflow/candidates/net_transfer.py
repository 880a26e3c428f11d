"""Candidates that start from a pretrained backbone, or from an earlier model.

Cost grows with the square of the side, so the side is fitted to the budget at a measured speed.
"""

import logging
import math
import re
import timeit
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.data.store import subset
from wingspan.errors import OptionError
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.model import load
from wingspan.nets import PretrainedFeatures, Weights, pretrained
from wingspan.tasks.labels import Classes
from wingspan.workflow.candidates import net_recipes
from wingspan.workflow.candidates.base import TOLERANCE, Candidate, Context, Setup, Steps

log = logging.getLogger(__name__)

TO_FREEZE = "timm:vit_small_patch14_dinov2.lvd142m"  # The best features for their cost.
TO_TUNE = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"  # The best that a CPU can train.

_PENALTIES = [1e4, 1e3, 100, 10, 1, 0.1]
_LEAST_SIDE = 96  # Below this a backbone recognises little.
_PASSES = 3  # That fine-tuning should have time for. Beyond them, a longer side gains more.
_TRAINING_COST = 3.2  # Of an example, in predictions.


def suits_a_backbone(context: Context) -> bool:
    """Small grey images, such as digits, are learned faster and better from scratch."""
    *sides, channels = context.problem.x.shape[1:]
    least = {1: 64, 3: 32}.get(channels, math.inf)
    if len(sides) != 2 or min(sides) < least:
        return False
    if context.seconds < 12:
        log.info("The budget is too short to load and save a pretrained backbone.")
        return False
    return True


def for_photographs(context: Context) -> list[Candidate]:
    if not _must_adapt(context):
        backbone = _Backbone.measure(context, TO_FREEZE)
        if backbone.side_to_freeze() >= _LEAST_SIDE or len(context.problem.y) < 1000:
            return [backbone.frozen()]
    return [_Backbone.measure(context, TO_TUNE).tuned(TO_TUNE)]


def from_backbone(context: Context, name: str) -> list[Candidate]:
    """Frozen features, and fine-tuning as well where it has time for a few passes."""
    backbone, given = _Backbone.measure(context, name), context.options.set.keys()
    if given:  # The settings tell which of the two learners is meant.
        return [backbone.frozen() if given <= {"alpha"} else backbone.tuned(name)]
    if backbone.side_to_tune(0.7) < min(
        backbone.side, _LEAST_SIDE if _must_adapt(context) else 160
    ):
        return [backbone.frozen()]
    return [backbone.frozen(0.3), backbone.tuned(f"{name} fine-tuned", 0.7)]


def from_model(context: Context, path: str) -> list[Candidate]:
    content, problem = load(path).content, context.problem
    if content.network is None or content.weights is None:
        name = content.summary["model"]
        if name.startswith(pretrained.PREFIX):  # Only a linear head was learned.
            return from_backbone(context, name)
        raise OptionError(
            f"{path} holds {name}, with no network for {problem.kind}s to start from."
        )
    if content.kind != problem.kind:
        raise OptionError(f"{path} is a model of {content.kind}s, not of {problem.kind}s.")
    description = dict(content.network)
    if isinstance(problem.target, Classes) and description.get("classes"):
        codes = {label: code for code, label in enumerate(problem.target.labels)}
        description["classes"] = [codes.get(label, -1) for label in description["classes"]]
    weights = Weights(content.weights, description)
    blueprint = weights.blueprint
    if blueprint is None:
        raise OptionError(f"{path} holds a network that Wingspan cannot rebuild.")
    name = blueprint.architecture
    if not blueprint.is_pretrained:
        return [net_recipes.from_scratch(context, name, start_from=weights)]
    reserve = _saving_seconds(name, len(content.weights) // 4) + 0.02 * context.test_rows
    return [net_recipes.trained(context, name, {"start_from": weights, "epochs": 10}, reserve)]


def _must_adapt(context: Context) -> bool:
    """Enlarged thumbnails are unlike what a backbone knows, and enough of them can teach it."""
    return max(context.problem.x.shape[1:3]) < 64 and len(context.problem.y) >= 2000


def _saving_seconds(name: str, parameters: int) -> float:
    """Plain Vision Transformers are written out directly. torch's exporter takes the others."""
    return (1 if name.startswith("timm:vit_") else 9) + parameters / 5e6


@dataclass(frozen=True)
class _Backbone:
    context: Context
    name: str
    features: PretrainedFeatures  # At its usual side.
    seconds: float  # For one example at that side.

    @classmethod
    def measure(cls, context: Context, name: str) -> "_Backbone":
        pretrained.configuration(name)  # Importing timm is no download, and counts.
        with context.clock.paused():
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

    def side_to_freeze(self, share: float = 1) -> int:
        # The rest of its share is for the linear fits, and for error in the measured speed.
        return self._side_for(1.15 * len(self.context.problem.y) / share)

    def side_to_tune(self, share: float = 1) -> int:
        return self._side_for(_PASSES * _TRAINING_COST * len(self.context.problem.y) / share)

    def frozen(self, share: float = 1) -> Candidate:
        side, features = self._usable(self.side_to_freeze(share))
        log.info(f"Learning from the frozen features of {self.name}, at {side} pixels.")
        return Candidate(
            self.name,
            _linear_head,
            fixed=_KeptFeatures(self.context, features),
            complexity=1,
            share=share,
            reserve=self._reserve(side, 0),
            tolerance=TOLERANCE,
        )

    def tuned(self, label: str, share: float = 1) -> Candidate:
        least = math.ceil(_LEAST_SIDE / self._step) * self._step  # Fewer passes do less harm.
        side, _ = self._usable(max(self.side_to_tune(share), least))
        side = self.context.options.set.get("image_size", side)
        log.info(f"Fine-tuning {self.name}, at {side} pixels.")
        settings = {"architecture": self.name, "image_size": side, "epochs": 10}
        rows = len(self.context.problem.y)
        reserve = self._reserve(
            side if isinstance(side, int) else self.side, rows // 20 * (rows >= 20_000)
        )
        return net_recipes.trained(self.context, label, settings, reserve, share)

    @property
    def _step(self) -> int:
        """Of which a side should be a multiple."""
        patch = re.search(r"patch(\d+)", self.name)
        return int(patch[1]) if patch else 32

    def _side_for(self, predictions: float) -> int:
        """The longest side, in whole patches, at which that many and the test rows fit in time."""
        context = self.context  # Loading the backbone took some of the time.
        left = context.remember(f"left for {self.name}", lambda: context.clock.left)
        left = max(left - self._reserve(0, 0), 0)
        room = left / (self.seconds * (predictions + self.context.test_rows))
        step = self._step
        return self.side if room >= 1 else step * round(self.side * math.sqrt(room) / step - 0.25)

    def _usable(self, side: int) -> tuple[int, PretrainedFeatures]:
        """That side or, where the backbone needs more, the nearest at which it runs."""
        side = max(side, math.ceil(64 / self._step) * self._step)
        if side < self.side:
            try:
                return side, _features(self.context, self.name, side)
            except OptionError as error:
                log.warning(f"{error} The budget may not be kept.")
        return self.side, self.features

    def _reserve(self, side: int, rows: int) -> float:
        parameters = sum(weight.numel() for weight in self.features.network_.parameters())
        each = self.seconds * (side / self.side) ** 2
        return _saving_seconds(self.name, parameters) + each * (self.context.test_rows + rows)


@dataclass(frozen=True)
class _KeptFeatures:
    """The features of all examples, which a resumed run need not compute again."""

    context: Context
    features: PretrainedFeatures

    def transform(self, x: Any) -> Any:
        return self.context.keep("features", lambda: self.features.transform(x))

    def to_onnx(self) -> Any:
        return self.features.to_onnx()


def _features(context: Context, name: str, side: int | None) -> PretrainedFeatures:
    options = context.options
    return PretrainedFeatures(
        name, image_size=side, layout="NHWC", device=options.device, n_jobs=options.cores
    ).fit(context.problem.x)


def _linear_head(setup: Setup) -> Steps:
    classifies, folds = isinstance(setup.problem.target, Classes), setup.folds
    learner: Any = LogisticClassifier if classifies else LeastSquaresRegressor
    choice = {"alpha": _PENALTIES, "cv": folds} if folds else {"alpha": 10.0}
    return [learner(**choice, n_jobs=setup.jobs)]
