"""One trainer serves our architectures, timm's backbones and any `nn.Module`."""

import os

from wingspan.errors import MissingExtraError

# By default OpenMP's threads spin for milliseconds as they wait for each other, which made training
# six times slower beside another busy process. It reads this variable once, as torch loads it.
if _sets_spin := os.environ.keys().isdisjoint(["GOMP_SPINCOUNT", "OMP_WAIT_POLICY"]):
    os.environ["GOMP_SPINCOUNT"] = "3000"
try:
    import safetensors.torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("Training a network", "torch") from error
finally:
    if _sets_spin:
        del os.environ["GOMP_SPINCOUNT"]

from wingspan.nets.augment import Augment
from wingspan.nets.blueprint import Weights
from wingspan.nets.estimators import NetClassifier, NetRegressor
from wingspan.nets.features import PretrainedFeatures
from wingspan.nets.pretrained import DownloadError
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
