"""One trainer serves our architectures, timm's backbones and any `nn.Module`."""

from wingspan.errors import MissingExtraError
from wingspan.process_state import loading_openmp

try:
    with loading_openmp():
        import safetensors.torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("Training a network", "torch") from error

from wingspan.hub import DownloadError
from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Weights
from wingspan.nets.estimators import NetClassifier, NetRegressor
from wingspan.nets.features import PretrainedFeatures
from wingspan.nets.trainer import DivergenceError

__all__ = [
    "Augment",
    "DivergenceError",
    "DownloadError",
    "NetClassifier",
    "NetRegressor",
    "PretrainedFeatures",
    "Weights",
]
