"""This module checks an estimator's settings, and turns them into a plan for training."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from torch import Tensor, nn

from wingspan.errors import OptionError, unknown
from wingspan.nets import defaults
from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Blueprint, Weights
from wingspan.nets.optimisers import OPTIMISERS, SCHEDULES, Descent


@dataclass(frozen=True)
class TrainingPlan:
    descent: Descent
    rate: float
    schedule: Callable[[float], float]
    batch_size: int
    epochs: float  # It is infinite where only the time limits it.
    patience: float
    augment: Callable[[Tensor], Tensor] | None
    augment_until: float
    verbose: bool


def _is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_within(value: object, limit: float = math.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < limit


def _is_positive(value: object) -> bool:
    return _is_within(value) and value != 0


def _is_among(value: object, names: Collection[str]) -> bool:
    return isinstance(value, str) and value in names


def _is_width(value: object) -> bool:
    return all(map(_is_count, value if isinstance(value, list | tuple) else [value]))


def _is_decay(value: object) -> bool:
    layers = value if isinstance(value, Mapping) else {"": value}
    return all(isinstance(name, str) and _is_within(number) for name, number in layers.items())


def _name_or_callable(what: str, names: Collection[str]) -> tuple[Callable[[object], bool], str]:
    return lambda v: callable(v) or _is_among(v, names), f"{what} or one of {', '.join(names)}"


_COUNT = (_is_count, "a whole number above 0")
_SHARE = (lambda v: _is_within(v, 1), "at least 0 and below 1")
_NEVER_NONE = ("architecture", "schedule", "restarts", "label_smoothing")
_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(["image_size", "epochs", "patience", "restarts"], _COUNT),
    **dict.fromkeys(["dropout", "label_smoothing"], _SHARE),
    "architecture": (lambda v: isinstance(v, str | nn.Module), "a name or a torch.nn.Module"),
    "width": (_is_width, "a whole number above 0, or for mlp a list of them"),
    "depth": (lambda v: _is_count(v, 0), "a whole number"),
    "activation": (lambda v: isinstance(v, str), "a name, such as relu"),
    "start_from": (lambda v: isinstance(v, Weights), "what get_weights() gives"),
    "optimizer": _name_or_callable("an optimiser's class", OPTIMISERS),
    "schedule": _name_or_callable("a function of progress", SCHEDULES),
    "learning_rate": (lambda v: _is_positive(v) or _is_among(v, ["find"]), "above 0, or find"),
    "body_rate": (_is_within, "at least 0"),
    "batch_size": (lambda v: _is_count(v) or _is_among(v, ["full"]), f"{_COUNT[1]}, or full"),
    "max_seconds": (_is_positive, "above 0"),
    "weight_decay": (_is_decay, "at least 0, or a mapping from layer names to such numbers"),
    "augment": (
        lambda v: callable(v) or isinstance(v, Mapping) or v is False or _is_among(v, ["auto"]),
        "auto, None, an Augment, a mapping of its settings, or a function of a batch",
    ),
    "early_stopping": (lambda v: isinstance(v, bool), "True or False"),
    "monitor": (lambda v: isinstance(v, tuple) and len(v) in (2, 3), "(X, y) or (X, y, weights)"),
    "checkpoint": (lambda v: isinstance(v, str | os.PathLike), "a file's path"),
    "n_jobs": (lambda v: isinstance(v, Integral) and v != 0, "a whole number other than 0"),
}


def check(settings: Mapping[str, object]) -> None:
    for name, value in settings.items():
        is_checked = name in _CHECKS and (value is not None or name in _NEVER_NONE)
        if is_checked and not _CHECKS[name][0](value):
            raise OptionError(f"{name} must be {_CHECKS[name][1]}, not {value!r}.")


def make_plan(
    settings: Mapping[str, Any], blueprint: Blueprint | None, module: nn.Module, rows: int
) -> TrainingPlan:
    """Fill in the settings that are None. The user's own module has no blueprint."""
    given = {name: value for name, value in settings.items() if value is not None}
    default = defaults.for_network(blueprint, module, rows, is_trained="start_from" in given)
    if "class_weight" not in settings:  # A regression's target may be a position, size or angle.
        default = default._replace(augment=None)
    optimizer, schedule = given.get("optimizer", default.optimizer), given["schedule"]
    if optimizer != default.optimizer:
        default = default._replace(rate=None, weight_decay=None)
    decay = default.weight_decay or defaults.WEIGHT_DECAYS.get(optimizer, 0.0)
    decay = given.get("weight_decay", decay)
    decays = decay if isinstance(decay, Mapping) else {"": decay}
    body_rate, rate = given.get("body_rate", default.body_rate), given.get("learning_rate")
    if rate in (None, "find"):
        rate = default.rate or (OPTIMISERS[optimizer][1] if isinstance(optimizer, str) else 1e-3)
    batch_size, augment = given.get("batch_size", default.batch_size), given.get("augment")
    epochs = given.get("epochs", math.inf if "max_seconds" in given else default.epochs)
    if isinstance(augment, Mapping):
        known = [each.name for each in fields(Augment)]
        if extra := sorted(augment.keys() - set(known)):
            raise unknown("setting of augment", extra[0], known)
        augment = Augment(**augment)
    return TrainingPlan(
        descent=Descent(optimizer, decays, {} if body_rate == 1 else {"body": body_rate}),
        rate=rate,
        schedule=schedule if callable(schedule) else SCHEDULES[schedule],
        batch_size=rows if batch_size == "full" else batch_size,
        epochs=epochs,
        # Much of the gain comes as the rate falls, so a short plateau is no reason to stop.
        patience=given.get("patience", max(10, epochs // 3) if epochs < math.inf else math.inf),
        augment=default.augment if augment == "auto" else augment if callable(augment) else None,
        augment_until=default.augment_until if augment == "auto" else 1,
        verbose=bool(settings["verbose"]),
    )
