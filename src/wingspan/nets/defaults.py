"""Every default of training that depends on the network or on the amount of data is set here."""

import math
from typing import NamedTuple

import numpy as np
from torch import nn

from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Blueprint

# These optimisers shrink the weights directly. The others would add a penalty, and get none.
WEIGHT_DECAYS = {"adamw": 0.05, "muon": 0.1}
# A short run at a high rate needs no dropout, and on most tables matches a longer, wider one.
TABLE_SHAPE = {"width": 128, "dropout": 0.0}


class TrainingDefaults(NamedTuple):
    epochs: int
    batch_size: int
    optimizer: str = "adamw"
    body_rate: float = 1
    augment: Augment | None = None
    augment_until: float = 1  # Augmentation ends after this share of training.
    rate: float | None = None  # These two replace those of `optimizer`, where it is the one used.
    weight_decay: float | None = None


def for_network(
    blueprint: Blueprint | None, module: nn.Module, rows: int, is_trained: bool
) -> TrainingDefaults:
    """Choose how to train a named network, or without a blueprint, the user's own module."""
    batch = max(16, 2 ** round(math.log2(rows / 40)))
    if blueprint is None:
        return TrainingDefaults(ample_epochs(rows), min(batch, 128))
    if blueprint.is_pretrained:
        # Larger Transformers forget what they knew at rates that suit the others.
        normed = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
        sturdy = normed or sum(weight.numel() for weight in module.parameters()) < 10_000_000
        epochs, body_rate = int(np.clip(20_000 / rows, 2, 10)), 0.1 if sturdy else 0.01
        return TrainingDefaults(epochs, min(batch, 32), "adamw", body_rate, Augment(shift=0.1))
    body_rate = 0.3 if is_trained else 1
    if len(blueprint.shape) == 1:
        epochs, batch = int(np.clip(2500 / math.sqrt(rows), 8, 40)), min(max(2 * batch, 32), 256)
        widest = np.max(blueprint.settings.get("width", 256), initial=TABLE_SHAPE["width"])
        rate = float(0.015 * TABLE_SHAPE["width"] / widest)
        return TrainingDefaults(epochs, batch, "adamw", body_rate, rate=rate, weight_decay=0.15)
    optimizer = "adamw" if blueprint.architecture == "mlp" else "muon"
    epochs = int(np.clip(200_000 / rows, 3, 30))
    plain = TrainingDefaults(epochs, min(batch, 128), optimizer, body_rate)
    if len(blueprint.shape) == 2:
        return plain
    # Few rows are seen many times, and need more variety. With many, it pays to end without any.
    if rows < 20_000 and min(blueprint.shape[1:]) >= 16:
        return plain._replace(augment=Augment(shift=0.07, rotation=10, scale=0.1))
    return plain._replace(augment=Augment(shift=0.04), augment_until=0.8)


def ample_epochs(rows: int) -> int:
    """Choose epochs for a module that is not ours, or to use a budget. More rows need fewer."""
    return int(np.clip(6000 / math.sqrt(rows), 8, 100))


def budgeted_epochs(rows: int, is_pretrained: bool) -> int:
    """Choose the most epochs for images or volumes, where a time budget will end training too."""
    return 10 if is_pretrained else int(np.clip(10_000 / rows, 40, 100))


def for_crops(source: str, crops: int, batch_size: int | None, optimizer: str) -> dict[str, object]:
    """Choose how a temporal network trains on that many crops of a series, video or forecast."""
    batch_size = batch_size or (4 if source == "video" else int(np.clip(crops // 8, 4, 32)))
    # Little data needs many passes, but a forecast soon overfits its noise.
    least = {"forecast": 10, "series": 40, "video": 100}[source]
    epochs = int(np.clip(15 * least * batch_size // crops, least, 5 * least))
    rate = 0.012 if source == "video" and optimizer == "muon" else None
    return {"batch_size": batch_size, "epochs": epochs, "learning_rate": rate, "weight_decay": 0.1}
