"""Checking an estimator's settings, and filling in those that were left to us."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from wingspan.errors import OptionError
from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Blueprint, Weights
from wingspan.nets.optimisers import DECAYS, OPTIMISERS, Descent
from wingspan.nets.plan import TrainingPlan
from wingspan.nets.schedules import SCHEDULES

_Check = tuple[Callable[[Any], bool], str]


def _is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_within(value: object, limit: float = math.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < limit


def _is_among(value: object, names: Collection[str]) -> bool:
    return isinstance(value, str) and value in names


def _is_per_layer(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(layer, str) and _is_within(number) for layer, number in value.items()
    )


_COUNT: _Check = (_is_count, "a whole number above 0")
_SHARE: _Check = (lambda v: _is_within(v, 1), "at least 0 and below 1")
# These may also be None.
_OPTIONAL: dict[str, _Check] = {
    "width": (
        lambda v: _is_count(v) or (isinstance(v, list | tuple) and all(map(_is_count, v))),
        "a whole number above 0, or for mlp a list of them",
    ),
    "depth": (lambda v: _is_count(v, 0), "a whole number"),
    "activation": (lambda v: isinstance(v, str), "a name, such as relu"),
    "dropout": _SHARE,
    "image_size": _COUNT,
    "start_from": (lambda v: isinstance(v, Weights), "what get_weights() gives"),
    "optimizer": (
        lambda v: callable(v) or _is_among(v, OPTIMISERS),
        f"an optimiser's class or one of {', '.join(OPTIMISERS)}",
    ),
    "learning_rate": (
        lambda v: _is_among(v, ["find"]) or (_is_within(v) and v > 0),
        "above 0, or find",
    ),
    "body_rate": (_is_within, "at least 0"),
    "batch_size": (
        lambda v: _is_count(v) or _is_among(v, ["full"]),
        "a whole number above 0, or full",
    ),
    "epochs": _COUNT,
    "max_seconds": (lambda v: _is_within(v) and v > 0, "above 0"),
    "weight_decay": (
        lambda v: _is_within(v) or _is_per_layer(v),
        "at least 0, or a mapping from layer names to such numbers",
    ),
    "augment": (
        lambda v: callable(v) or isinstance(v, Mapping) or v is False or _is_among(v, ["auto"]),
        "auto, None, an Augment, a mapping of its settings, or a function of a batch",
    ),
    "early_stopping": (lambda v: isinstance(v, bool), "True or False"),
    "patience": _COUNT,
    "monitor": (
        lambda v: isinstance(v, tuple) and len(v) in (2, 3),
        "(X, y) or (X, y, sample_weight)",
    ),
    "checkpoint": (lambda v: isinstance(v, str | os.PathLike), "a file's path"),
    "n_jobs": (lambda v: isinstance(v, Integral) and v != 0, "a whole number other than 0"),
}
_REQUIRED: dict[str, _Check] = {
    "architecture": (lambda v: isinstance(v, str | nn.Module), "a name or a torch.nn.Module"),
    "schedule": (
        lambda v: callable(v) or _is_among(v, SCHEDULES),
        f"a function of progress or one of {', '.join(SCHEDULES)}",
    ),
    "restarts": _COUNT,
    "label_smoothing": _SHARE,
}


def check(settings: Mapping[str, Any]) -> None:
    for name, (is_valid, wanted) in (_OPTIONAL | _REQUIRED).items():
        if name not in settings or (settings[name] is None and name in _OPTIONAL):
            continue
        if not is_valid(settings[name]):
            raise OptionError(f"{name} must be {wanted}, not {settings[name]!r}.")


def table_epochs(rows: int) -> int:
    """Fewer passes over more rows."""
    return int(np.clip(6000 / math.sqrt(rows), 8, 100))


def make_plan(
    settings: Mapping[str, Any], blueprint: Blueprint | None, module: nn.Module, rows: int
) -> TrainingPlan:
    """`blueprint` is None for the user's own module."""

    def given(name: str, default: Any) -> Any:
        return default if settings[name] is None else settings[name]

    recipe = _recipe(blueprint, module, rows)
    if "class_weight" not in settings:  # A quantity may be the very position, size or angle.
        recipe = recipe._replace(augment=None)
    optimizer = given("optimizer", recipe.optimizer)
    rate = OPTIMISERS[optimizer][1] if isinstance(optimizer, str) else 1e-3
    decay = given("weight_decay", DECAYS.get(optimizer, 0.0))
    resumes = blueprint and not blueprint.is_pretrained and settings["start_from"] is not None
    body_rate = given("body_rate", 0.3 if resumes else recipe.body_rate)
    batch_size = int(np.clip(2 ** round(math.log2(rows / 40)), 16, recipe.largest_batch))
    batch_size = given("batch_size", batch_size)
    epochs = given("epochs", math.inf if settings["max_seconds"] else recipe.epochs)
    schedule = settings["schedule"]
    return TrainingPlan(
        descent=Descent(
            optimizer,
            decay if isinstance(decay, Mapping) else {"": decay},
            {} if body_rate == 1 else {"body": body_rate},
        ),
        rate=rate if settings["learning_rate"] in (None, "find") else settings["learning_rate"],
        schedule=schedule if callable(schedule) else SCHEDULES[schedule],
        batch_size=rows if batch_size == "full" else batch_size,
        epochs=epochs,
        # Much of the gain comes as the rate falls, so a short plateau is no reason to stop.
        patience=given("patience", max(10, epochs // 3) if epochs < math.inf else math.inf),
        augment=_augmentation(settings["augment"], recipe.augment),
        augment_until=recipe.augment_until if isinstance(settings["augment"], str) else 1,
        verbose=bool(settings["verbose"]),
    )


class _Recipe(NamedTuple):
    """The defaults that depend on the kind of network."""

    epochs: int
    largest_batch: int = 128
    optimizer: str = "adamw"
    body_rate: float = 1
    augment: Augment | None = None
    augment_until: float = 1


def _recipe(blueprint: Blueprint | None, module: nn.Module, rows: int) -> _Recipe:
    if blueprint is None:
        return _Recipe(table_epochs(rows))
    if len(blueprint.shape) == 1:
        return _Recipe(table_epochs(rows), largest_batch=256)
    if blueprint.is_pretrained:
        # Larger Transformers forget what they knew at rates that suit the others.
        normed = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
        sturdy = normed or sum(weight.numel() for weight in module.parameters()) < 10_000_000
        epochs = int(np.clip(20_000 / rows, 2, 10))
        return _Recipe(epochs, 32, "adamw", 0.1 if sturdy else 0.01, Augment(shift=0.1))
    # Few rows are seen many times, and need more variety than can be learned in a few passes.
    few = rows < 20_000 and min(blueprint.shape[1:]) >= 16
    augment = Augment(shift=0.07, rotation=10, scale=0.1) if few else Augment(shift=0.04)
    return _Recipe(
        int(np.clip(200_000 / rows, 3, 30)),
        optimizer="adamw" if blueprint.architecture == "mlp" else "muon",
        augment=augment if len(blueprint.shape) > 2 else None,
        augment_until=1 if few else 0.8,  # With many rows, it pays to end on them as they are.
    )


def _augmentation(setting: Any, default: Augment | None) -> Any:
    if isinstance(setting, Mapping):
        known = [each.name for each in fields(Augment)]
        if extra := sorted(setting.keys() - set(known)):
            raise OptionError(f"augment has no {extra[0]!r}. Choose from: {', '.join(known)}.")
        return Augment(**setting)
    return default if isinstance(setting, str) else setting if callable(setting) else None
