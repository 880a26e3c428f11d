"""This module fetches timm's pretrained backbones, and knows their preprocessing.

timm is imported where it is used, because that takes seconds and other networks do without it.
"""

import difflib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from wingspan import hub
from wingspan.errors import DataError, MissingExtraError, OptionError
from wingspan.nets.architectures.layers import Net, Shape
from wingspan.nets.scaling import GridScaler

if TYPE_CHECKING:
    from timm.models import PretrainedCfg

PREFIX = "timm:"

_USUAL_SIDE = 224


def configuration(name: str) -> "PretrainedCfg":
    """Look up timm's record of a backbone's weights, licence, input size and normalisation."""
    try:
        import timm
    except ModuleNotFoundError as error:
        raise MissingExtraError("A pretrained backbone", "torch") from error

    name = name.removeprefix(PREFIX)
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # The architecture is known, but the tag after the dot is not.
        found = None
    if found is None or not found.hf_hub_id:
        close = difflib.get_close_matches(name, timm.list_pretrained(), n=3)
        hint = f"Did you mean {' or '.join(close)}? " if close else ""
        raise OptionError(f"timm has no pretrained {name!r}. {hint}See timm.list_pretrained().")
    return found


def download(name: str) -> str:
    """Return the path of a backbone's weights, fetching them only if they are not yet cached."""
    record = configuration(name)
    repository, _, revision = str(record.hf_hub_id).partition("@")
    file = record.hf_hub_filename or "model.safetensors"
    file = "open_clip_model.safetensors" if file == "open_clip_pytorch_model.bin" else file
    return str(hub.fetch(repository, [file], revision or None)[0])


def input_shape(name: str, shape: Shape, side: int | None) -> tuple[int, ...]:
    """Choose the backbone's input: its own size, or 224 if that and the images are under half."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise DataError(
            f"{name} takes grey or RGB images, but these examples have {len(shape) - 1} sides "
            f"and {shape[0]} channels. Use cnn, or set layout if the axes were misread."
        )
    own = tuple(configuration(name).input_size[1:])
    if side is None and min(own) > 2 * max(_USUAL_SIDE, *shape[1:]):
        side = _USUAL_SIDE
    return (3, side, side) if side else (3, *own)


def scaler(name: str, layout: str, sample: np.ndarray) -> GridScaler:
    """Make the backbone's normalisation. Grey is repeated over the three channels."""
    record = configuration(name)
    low, high = float(sample.min()), float(sample.max())
    if sample.dtype == np.uint8 or (low >= 0 and high <= 1):
        low, high = 0, 255 if sample.dtype == np.uint8 else 1
    span = high - low or 1
    mean, spread = (np.broadcast_to(values, 3) for values in (record.mean, record.std))
    return GridScaler(layout, low + span * mean, span * spread)


def backbone(name: str, sides: Sequence[int], outputs: int, dropout: float, load: bool) -> Net:
    """Put a new head on the backbone. Without `load`, the backbone's weights are random."""
    import timm

    record = configuration(name)
    options: dict[str, Any] = {"img_size": tuple(sides)} if record.fixed_input_size else {}
    if load:
        options["pretrained_cfg_overlay"] = {"file": download(name), "custom_load": False}
    try:
        body = timm.create_model(name.removeprefix(PREFIX), load, num_classes=0, **options).eval()
        with torch.no_grad():
            features = body(torch.zeros(1, 3, *sides)).shape[1]
    except (AssertionError, RuntimeError) as error:
        if tuple(sides) == (own := tuple(record.input_size[1:])):
            raise
        problem = f"{name} does not run at image_size {sides[0]}; its own is {own[0]}."
        raise OptionError(problem) from error
    net = Net(nn.Sequential(body, nn.Dropout(dropout)), features, outputs)
    # A random head would send noise through the backbone in the first steps.
    nn.init.zeros_(net.head.weight)
    nn.init.zeros_(net.head.bias)
    return net
