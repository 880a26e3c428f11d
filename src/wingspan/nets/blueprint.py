"""A blueprint builds a named network, and `Weights` saves one for a later fit to start from."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from wingspan.errors import DataError, ModelFileError, OptionError
from wingspan.nets import pretrained
from wingspan.nets.architectures import ARCHITECTURES
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.scaling import Resize, TableScaler
from wingspan.pacing import check_graph_size

SHAPING = ("width", "depth", "activation", "dropout", "image_size")

ClassNames = list[object] | None  # A regression has none.

_FORMAT = 1
_IMAGE_COPIES = 2  # A saved image model has its weights in the graph, and again for fine-tuning.


@dataclass(frozen=True)
class Blueprint:
    """It holds all that it takes to build a named network again, but for its number of outputs."""

    architecture: str
    shape: Sequence[int]  # The module takes these channels and sides, or this many columns.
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
        """Check the settings against the architecture. Those that are None take its defaults."""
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

    def build(self, scaler: nn.Module, example: Tensor, outputs: int, load: bool) -> ScaledNetwork:
        """Build the untrained network. Without `load`, a backbone's weights are random."""
        if not self.is_pretrained:
            make = partial(ARCHITECTURES[self.architecture], self.shape, outputs, **self.settings)
            if isinstance(scaler, TableScaler):
                return ScaledNetwork(scaler, build_checked(partial(make, columns=scaler.columns)))
            resize = Resize(scaler(example).shape[2:], self.shape[1:])
            return ScaledNetwork(scaler, build_checked(make, _IMAGE_COPIES), resize)
        name, dropout = self.architecture, self.settings.get("dropout", 0.0)
        module = pretrained.backbone(name, self.shape[1:], outputs, dropout, load)
        check_size(module, _IMAGE_COPIES)
        is_cubic = pretrained.configuration(name).interpolation == "bicubic"
        sides, mode = scaler(example).shape[2:], "bicubic" if is_cubic else "bilinear"
        network = ScaledNetwork(scaler, module, Resize(sides, self.shape[1:], mode))
        network.block = max(4, 200_000 // (self.shape[1] * self.shape[2]))
        return network


def check_size(module: nn.Module, copies: int = 1) -> None:
    """Refuse a module that would be too large to save that many times in one model."""
    tensors = chain(module.parameters(), module.buffers())
    size = copies * sum(each.nbytes for each in tensors if not nn.parameter.is_lazy(each))
    check_graph_size(size, "Choose a smaller width, depth, image_size or architecture.")


def build_checked(make: Callable[[], nn.Module], copies: int = 1) -> nn.Module:
    """Build a module, after a dry run that allocates nothing has shown that it can be saved."""
    with torch.device("meta"):
        check_size(make(), copies)
    return make()


@dataclass(frozen=True)
class Weights:
    """This is a trained network as data: safetensors bytes, and a description for JSON."""

    data: bytes = field(repr=False)
    description: Mapping[str, Any]

    @classmethod
    def of(cls, network: ScaledNetwork, blueprint: Blueprint | None, classes: ClassNames) -> Self:
        tensors = {name: values.contiguous() for name, values in network.snapshot().items()}
        fields = {"format": _FORMAT, "network": blueprint and asdict(blueprint), "classes": classes}
        return cls(safetensors.torch.save(tensors), json.loads(json.dumps(fields, default=_plain)))

    @property
    def blueprint(self) -> Blueprint | None:
        """Read the blueprint from the description. The user's own module has none."""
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

    def copy_into(self, module: nn.Module, classes: ClassNames) -> None:
        """Load all but the last layer. Of that, keep the rows of classes that are known by name."""
        saved, state = self.tensors("module"), module.state_dict()
        last = [name for name, _ in module.named_parameters()][-1].rpartition(".")[0]
        old = self.description.get("classes")
        for name in sorted(saved.keys() | state.keys()):
            theirs, ours = saved.get(name), state.get(name)
            is_head = name.rpartition(".")[0] == last
            fixed = slice(1 if is_head else 0, None)  # Only the number of outputs may differ.
            if theirs is None or ours is None or theirs.shape[fixed] != ours.shape[fixed]:
                raise OptionError(f"start_from does not fit this network: they differ at {name}.")
            if not is_head or (old == classes and theirs.shape == ours.shape):
                ours.copy_(theirs)
            elif old and classes and (len(theirs), len(ours)) == (len(old), len(classes)):
                for row, label in enumerate(classes):
                    if label in old:
                        ours[row] = theirs[old.index(label)]


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
