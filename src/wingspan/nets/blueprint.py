"""From an architecture's name and the data to a network; and saved weights, to start from."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from wingspan.errors import DataError, ModelFileError, OptionError
from wingspan.nets import pretrained
from wingspan.nets.architectures import ARCHITECTURES
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.scaling import GridScaler, Resize, TableScaler, channels_first

SHAPING = ("width", "depth", "activation", "dropout", "image_size")

_FORMAT = 1


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a named network again, but for its number of outputs."""

    architecture: str
    shape: Sequence[int]  # Of what the module takes: channels, then sides; or a table's columns.
    settings: Mapping[str, Any]

    @property
    def is_pretrained(self) -> bool:
        return self.architecture.startswith(pretrained.PREFIX)

    @property
    def licence(self) -> str | None:
        """Name the licence of the pretrained weights that the network starts from, if any."""
        if not self.is_pretrained:
            return None
        return pretrained.configuration(self.architecture).license or "unknown"

    @classmethod
    def draw(cls, name: str, shape: Sequence[int], settings: Mapping[str, Any]) -> Self:
        """`settings` that are None take the architecture's defaults."""
        settings = {key: value for key, value in settings.items() if value is not None}
        if name.startswith(pretrained.PREFIX):
            known = {"dropout"}
            shape = pretrained.input_shape(name, shape, settings.pop("image_size", None))
        elif name in ARCHITECTURES:
            known = inspect.signature(ARCHITECTURES[name]).parameters.keys() & set(SHAPING)
            if len(shape) == 1 and name != "mlp":
                raise DataError(
                    f"{name} takes signals, images or volumes, but X is a table. Use mlp, give "
                    'each example its shape, or pass layout="NT" if each row is a signal.'
                )
            if len(shape) > 1 and (side := settings.pop("image_size", None)):
                shape = (shape[0], *[side] * (len(shape) - 1))
        else:
            raise OptionError(
                f"Unknown architecture {name!r}. Choose from: auto, {', '.join(ARCHITECTURES)}, "
                "timm:NAME, or pass a torch.nn.Module."
            )
        if extra := sorted(settings.keys() - known):
            raise OptionError(f"{name} has no setting {' or '.join(extra)}.")
        if isinstance(settings.get("width"), Sequence) and name != "mlp":
            raise OptionError(f"The width of {name} is one number. Only mlp takes several.")
        return cls(name, tuple(shape), settings)

    def scaler(self, layout: str, sample: np.ndarray) -> GridScaler:
        if self.is_pretrained:
            return pretrained.scaler(self.architecture, layout, sample)
        return GridScaler.learn(layout, sample)

    def build(
        self, scaler: nn.Module, example: Tensor, outputs: int, load: bool = True
    ) -> ScaledNetwork:
        """Without `load`, a backbone is not given its pretrained weights."""
        if isinstance(scaler, TableScaler):
            columns = scaler.columns
            return ScaledNetwork(
                scaler, ARCHITECTURES["mlp"]((0,), outputs, columns=columns, **self.settings)
            )
        sides = scaler(example).shape[2:]
        if not self.is_pretrained:
            module = ARCHITECTURES[self.architecture](self.shape, outputs, **self.settings)
            return ScaledNetwork(scaler, module, Resize(sides, self.shape[1:]))
        name, dropout = self.architecture, self.settings.get("dropout", 0.0)
        module = pretrained.backbone(name, self.shape[1:], outputs, dropout, load)
        mode = (
            "bicubic" if pretrained.configuration(name).interpolation == "bicubic" else "bilinear"
        )
        network = ScaledNetwork(scaler, module, Resize(sides, self.shape[1:], mode))
        network.block = max(4, 200_000 // (self.shape[1] * self.shape[2]))
        return network


def example_shape(layout: str, shape: Sequence[int]) -> tuple[int, ...]:
    """One example's shape with its channels first."""
    return tuple(channels_first(torch.empty(0, *shape), layout).shape[1:])


@dataclass(frozen=True)
class Weights:
    """A trained network as data: safetensors bytes, and a description that JSON can hold."""

    data: bytes = field(repr=False)
    description: Mapping[str, Any]

    @classmethod
    def of(
        cls, network: ScaledNetwork, blueprint: Blueprint | None, classes: list[Any] | None
    ) -> Self:
        tensors = {
            name: values.clone().contiguous() for name, values in network.state_dict().items()
        }
        description = {
            "format": _FORMAT,
            "network": blueprint and asdict(blueprint),
            "classes": classes,
        }
        plain = json.loads(json.dumps(description, default=_plain))
        return cls(safetensors.torch.save(tensors), plain)

    @property
    def blueprint(self) -> Blueprint | None:
        """None for the user's own module."""
        try:
            version, saved = self.description["format"], self.description["network"]
            if version != _FORMAT:
                raise ModelFileError(f"The weights are in format {version!r}. Upgrade Wingspan.")
            if saved is None:
                return None
            name, shape = saved["architecture"], [int(side) for side in saved["shape"]]
            return Blueprint(name, shape, Blueprint.draw(name, shape, saved["settings"]).settings)
        except (AttributeError, KeyError, TypeError) as error:
            raise ModelFileError("The description of the weights is damaged.") from error

    def tensors(self, part: str) -> dict[str, Tensor]:
        try:
            every = safetensors.torch.load(self.data)
        except safetensors.SafetensorError as error:
            raise ModelFileError(f"The saved weights are damaged: {error}") from error
        prefix = part + "."
        return {k.removeprefix(prefix): v for k, v in every.items() if k.startswith(prefix)}

    def copy_into(self, module: nn.Module, classes: list[Any] | None) -> None:
        """Load all but the last layer. Of that, keep the rows of classes that are known by name."""
        saved, state = self.tensors("module"), module.state_dict()
        last = [name for name, _ in module.named_parameters()][-1].rpartition(".")[0]
        old = self.description.get("classes")
        for name in sorted(saved.keys() | state.keys()):
            is_head = name.rpartition(".")[0] == last
            if (
                name not in saved
                or name not in state
                or saved[name].shape[is_head:] != state[name].shape[is_head:]
            ):
                raise OptionError(f"start_from does not fit this network: they differ at {name}.")
            if not is_head or (old == classes and saved[name].shape == state[name].shape):
                state[name].copy_(saved[name])
            elif (
                old and classes and (len(saved[name]), len(state[name])) == (len(old), len(classes))
            ):
                for row, label in enumerate(classes):
                    if label in old:
                        state[name][row] = saved[name][old.index(label)]


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
