"""This module makes the untrained network for a fit, from a name or from the user's own module."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from wingspan.errors import DataError, OptionError
from wingspan.nets import defaults, pretrained
from wingspan.nets.blueprint import SHAPING, Blueprint, ClassNames, Weights, check_size
from wingspan.nets.inputs import RowReader, choose_layout
from wingspan.nets.isolation import Randomness
from wingspan.nets.losses import TrainingData
from wingspan.nets.network import ScaledNetwork, running_norms
from wingspan.nets.scaling import Cast, GridScaler, TableScaler, example_shape
from wingspan.nets.settings import check

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # The key counts the axes.


class NetworkBuilder:
    """Call `prepare` once the training rows are known, then `build` for each restart."""

    def __init__(self, x: RowReader, settings: Mapping[str, Any], seed: int) -> None:
        self._x, self._settings, self._seed = x, settings, seed
        self._example = x.take(np.arange(min(2, len(x))))
        self._start: Weights | None = settings["start_from"]
        self._scaler: nn.Module
        self._score_shape: tuple[int, ...] = ()
        self.blueprint: Blueprint | None = None
        if isinstance(settings["architecture"], nn.Module):
            self._adopt(settings["architecture"])
        else:
            self._layout = choose_layout(settings["layout"], x.shape)
            self.blueprint = self._draw(settings["architecture"])
        if len(settings["categorical"]) and not self.is_table:
            raise OptionError("categorical applies only to mlp on a table.")

    @property
    def per_step(self) -> bool:
        return len(self._score_shape) == 2

    @property
    def is_table(self) -> bool:
        return self.blueprint is not None and len(self.blueprint.shape) == 1

    def prepare(self, data: TrainingData, classes: ClassNames, rng: np.random.Generator) -> None:
        """Learn the scaling from the training rows, or check that the module suits the labels."""
        self._classes, self._outputs = classes, data.shapes[0][-1]
        if self.blueprint is None:
            if self._score_shape not in data.shapes:
                wanted = " or ".join(str(("batch", *shape)) for shape in data.shapes)
                raise OptionError(
                    f"The module returns shape {('batch', *self._score_shape)}, but these labels "
                    f"need {wanted}.".replace("'", "")
                )
        elif not self.is_table:
            sample = self._x.sample(data.train, rng)
            # Batch normalisation would blow their rounding errors up into confident answers.
            if all((block.numpy() == sample[0]).all() for block in self._x.blocks(data.train, 8)):
                raise DataError(
                    "Every training example is the same, so there is nothing to learn from. "
                    "Check how they were read."
                )
            if self.blueprint.is_pretrained:
                self._scaler = pretrained.scaler(self.blueprint.architecture, self._layout, sample)
            else:
                self._scaler = GridScaler.learn(self._layout, sample)
        elif self._start is None:
            sample = self._x.sample(data.train, rng)
            self._scaler = TableScaler.learn(sample, self._settings["categorical"])
        else:  # The embeddings mean something only with the bins and levels that they had.
            self._scaler = TableScaler(self._start.tensors("scaler"))

    def build(self, restart: int) -> ScaledNetwork:
        with Randomness(self._seed + restart), torch.no_grad():
            if self.blueprint is not None:
                load = self._start is None
                network = self.blueprint.build(self._scaler, self._example, self._outputs, load)
            else:
                network = copy.deepcopy(self._own)
                if restart:
                    _reset(network.module)
            if self._start is not None:
                self._start.copy_into(network.module, self._classes)
            if self._settings["body_rate"] == 0 and hasattr(network.module, "body"):
                body = network.module.get_submodule("body").requires_grad_(False)
                network.frozen_norms = running_norms(body)
            _arrange(network, channels_last=True)
            if self.blueprint is None:
                try:
                    network(self._example)
                except RuntimeError:  # A module that calls `view` cannot take channels last.
                    _arrange(network, channels_last=False)
        return network

    def finish(self, network: ScaledNetwork) -> ScaledNetwork:
        """Leave the trained network on the CPU, and a user's module in the usual memory format."""
        if self.blueprint is None:
            _arrange(network, channels_last=False)
        return network.cpu().eval()

    def _draw(self, name: str) -> Blueprint:
        shape = example_shape(self._layout, self._x.shape)
        shaping = {key: self._settings[key] for key in SHAPING if self._settings[key] is not None}
        if self._start is None:
            name = name if name != "auto" else "mlp" if len(shape) == 1 else "cnn"
            is_table = name == "mlp" and len(shape) == 1
            return Blueprint.draw(
                name, shape, defaults.TABLE_SHAPE | shaping if is_table else shaping
            )
        saved = self._start.blueprint
        if saved is None:
            raise OptionError("These weights are for a module of your own. Pass that module too.")
        if name not in ("auto", saved.architecture):
            raise OptionError(f"start_from holds the weights of {saved.architecture}, not {name}.")
        check(saved.settings)
        known = {**saved.settings, "image_size": saved.shape[-1]}
        for key in shaping.keys() - {"dropout"}:
            if not np.array_equal(shaping.pop(key), known.get(key, ())):
                raise OptionError(f"start_from fixes the network's shape, so leave out {key}.")
        if saved.is_pretrained:
            shape = pretrained.input_shape(saved.architecture, shape, None)
        if (shape[0], len(shape)) != (saved.shape[0], len(saved.shape)):
            raise DataError(
                f"The weights are for examples of shape {tuple(saved.shape)}, channels first, but "
                f"X's have shape {shape}. Only the lengths of the sides may differ."
            )
        return Blueprint(saved.architecture, saved.shape, {**saved.settings, **shaping})

    def _adopt(self, module: nn.Module) -> None:
        if given := [key for key in SHAPING if self._settings[key] is not None]:
            raise OptionError(f"{given[0]} shapes a named architecture, not a module of your own.")
        check_size(module)
        module = copy.deepcopy(module).cpu()
        floats = [weight.dtype for weight in module.parameters() if weight.is_floating_point()]
        if not floats:
            raise OptionError("The module has no parameters to train.")
        embeds = any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in module.modules())
        indices = embeds and self._x.dtype.kind in "iu"
        self._own = ScaledNetwork(Cast(torch.int64 if indices else floats[0]), module).eval()
        try:
            with Randomness(self._seed), torch.no_grad():  # This also sizes any lazy layers.
                self._score_shape = tuple(self._own(self._example).shape[1:])
        except RuntimeError as error:
            shape = tuple(self._example.shape)
            raise OptionError(f"The module fails on a batch of shape {shape}: {error}") from error


def _reset(module: nn.Module) -> None:
    """Draw new weights for every layer that is being trained and knows how."""
    for layer in module.modules():
        reset = getattr(layer, "reset_parameters", None)
        if reset is not None and all(weight.requires_grad for weight in layer.parameters()):
            reset()


def _arrange(network: ScaledNetwork, channels_last: bool) -> None:
    """Convolutions follow their weights' memory format, and are faster with channels last."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d) and isinstance(layer.weight, nn.Parameter):
            layout = _CHANNELS_LAST[layer.weight.ndim] if channels_last else torch.contiguous_format
            weight = layer.weight.detach()
            layer.weight.data = torch.empty_like(weight, memory_format=layout).copy_(weight)
