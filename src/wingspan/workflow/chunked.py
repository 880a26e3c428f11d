"""Fitting a table that is larger than memory."""

from typing import Any

from wingspan.model import Model
from wingspan.workflow.lab import Progress
from wingspan.workflow.options import Options


def applies(data: Any, options: Options) -> bool:
    return False


def fit(data: Any, options: Options, progress: Progress, started: float) -> Model:
    raise NotImplementedError
