"""Labelled data in; a validated, deployable model out."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from wingspan.errors import WingspanError

if TYPE_CHECKING:
    from wingspan.model import Model, load
    from wingspan.workflow import fit
    from wingspan.workflow.estimators import AutoClassifier, AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor", "Model", "WingspanError", "fit", "load"]
__version__ = "0.1.0"

# ONNX Runtime reads this once, as it is imported, and otherwise reports to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Names load on first use, so that `--help` and `predict` pay for none of the training libraries.
_HOMES = {
    "AutoClassifier": "workflow.estimators",
    "AutoRegressor": "workflow.estimators",
    "Model": "model",
    "fit": "workflow",
    "load": "model",
}
_PACKAGES = {"dense", "linear", "nets", "report", "serve", "streaming", "trees"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"wingspan.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"wingspan.{name}")
    raise AttributeError(f"module 'wingspan' has no attribute {name!r}")
