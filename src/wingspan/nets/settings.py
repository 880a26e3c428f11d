"""Checking an estimator's settings, and filling in those that were left to us."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import nn

from wingspan.errors import OptionError
from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Blueprint, Weights
from wingspan.nets.optimisers import DECOUPLED, OPTIMISERS, Descent
from wingspan.nets.schedules import SCHEDULES
from wingspan.nets.trainer import Plan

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


def default_epochs(rows: int, table: bool) -> int:
    """Fewer passes over more rows."""
    if table:
        return int(np.clip(6000 / math.sqrt(rows), 8, 100))
    return int(np.clip(200_000 / rows, 3, 30))


def make_plan(settings: Mapping[str, Any], blueprint: Blueprint | None, rows: int) -> Plan:
    """`blueprint` is None for the user's own module."""

    def given(name: str, default: Any) -> Any:
        return default if settings[name] is None else settings[name]

    table = blueprint is not None and len(blueprint.shape) == 1
    grid = blueprint is not None and not table
    tuning = blueprint is not None and (
        blueprint.is_pretrained or settings["start_from"] is not None
    )
    fresh_grid = grid and blueprint is not None and blueprint.architecture != "mlp" and not tuning

    optimizer = given("optimizer", "muon" if fresh_grid else "adamw")
    rate = OPTIMISERS[optimizer][1] if isinstance(optimizer, str) else 1e-3
    decay = given("weight_decay", 0.05 if optimizer in DECOUPLED else 0.0)
    factors = {}
    if blueprint is not None:
        factors["body"] = given("body_rate", _body_rate(blueprint) if tuning else 1.0)
    elif settings["body_rate"] is not None:
        factors["body"] = settings["body_rate"]

    most = 256 if table else 32 if tuning else 128
    batch_size = given("batch_size", int(np.clip(2 ** round(math.log2(rows / 40)), 16, most)))
    epochs = math.inf if settings["max_seconds"] else default_epochs(rows, not grid)
    epochs = given("epochs", epochs)
    schedule = settings["schedule"]
    return Plan(
        descent=Descent(optimizer, decay if isinstance(decay, Mapping) else {"": decay}, factors),
        rate=rate if settings["learning_rate"] in (None, "find") else settings["learning_rate"],
        schedule=schedule if callable(schedule) else SCHEDULES[schedule],
        batch_size=rows if batch_size == "full" else batch_size,
        epochs=epochs,
        # Much of the gain comes as the rate falls, so a short plateau is no reason to stop.
        patience=given("patience", max(10, epochs // 3) if epochs < math.inf else math.inf),
        augment=_augmentation(settings["augment"], blueprint),
        verbose=bool(settings["verbose"]),
    )


def _body_rate(blueprint: Blueprint) -> float:
    return 0.05 if blueprint.is_pretrained else 0.3


def _augmentation(setting: Any, blueprint: Blueprint | None) -> Any:
    if isinstance(setting, Mapping):
        known = [each.name for each in fields(Augment)]
        if extra := sorted(setting.keys() - set(known)):
            raise OptionError(f"augment has no {extra[0]!r}. Choose from: {', '.join(known)}.")
        return Augment(**setting)
    if not isinstance(setting, str):
        return setting if callable(setting) else None
    if blueprint is None or len(blueprint.shape) < 3:
        return None
    return Augment(shift=0.05)
