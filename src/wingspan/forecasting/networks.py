"""The temporal networks as forecasters. Each reads the latest periods, and corrects every step."""

import wingspan.nets  # noqa: F401  It must be the first to import torch, to set OpenMP up.

# isort: split
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from wingspan.arrays import Floats
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import Described, Places
from wingspan.forecasting.learner import Lesson, Sitting
from wingspan.forecasting.terms import Term, join
from wingspan.nets import NetRegressor, causal
from wingspan.nets.blueprint import build_checked
from wingspan.nets.isolation import Randomness

_PASSED_ON = (
    "epochs",
    "batch_size",
    "optimizer",
    "learning_rate",
    "weight_decay",
    "device",
    "n_jobs",
)


class StepCorrections(nn.Module):
    """This takes a case as one flat row: its trace, and then the features of each step."""

    def __init__(
        self, name: str, trace: tuple[int, ...], steps: tuple[int, int], width: int, dropout: float
    ) -> None:
        super().__init__()
        self.trace, self.steps = trace, steps
        self.body, _ = causal.series_body(name, trace[1], trace[0], 1, width, smooth=False)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, sum(steps)))
        self.own = nn.Parameter(torch.zeros(steps))
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        cut, horizon = self.trace[0] * self.trace[1], self.steps[0]
        trace, steps = x[:, :cut].unflatten(1, self.trace), x[:, cut:].unflatten(1, self.steps)
        outputs = self.head(self.body(trace.transpose(1, 2))[:, :, -1])
        gates = self.own + 0.1 * outputs[:, None, horizon:]
        corrections: Tensor = outputs[:, :horizon] + (steps * gates).mean(dim=2)
        return corrections[:, :, None]


@dataclass
class NetForecaster:
    """`architecture` is `tcn`, `transformer` or `gru`."""

    places: Places
    architecture: str
    device: str = "auto"
    n_jobs: int = 1
    random_state: int = 0
    width: int = 32
    dropout: float = 0.1
    epochs: int = 12
    batch_size: int = 64
    optimizer: str = "adamw"
    learning_rate: float = 4e-3
    weight_decay: float = 0.05

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        cases = lesson.cases
        shapes = cases.trace.shape[1:], (lesson.targets.shape[1], len(self.places.steps.dense))
        with Randomness(self.random_state):
            make = partial(StepCorrections, self.architecture, *shapes, self.width, self.dropout)
            self.net_ = NetRegressor(build_checked(make), quantile=lesson.quantile)
        settings = {name: getattr(self, name) for name in (*_PASSED_ON, "random_state")}
        self.net_.set_params(**settings, augment=None, early_stopping=False)
        self.net_.set_params(max_seconds=max(sitting.seconds, 0.1))
        targets = np.where(lesson.weights > 0, lesson.targets, np.nan)[:, :, None]
        self.net_.fit(self._rows(cases), targets, lesson.weights)
        return self

    def _rows(self, cases: Cases) -> np.ndarray:
        parts = cases.trace, np.take(cases.steps, self.places.steps.dense, axis=2)
        return np.hstack([part.reshape(len(cases), -1) for part in parts])

    def predict(self, cases: Cases) -> Floats:
        return np.asarray(self.net_.predict(self._rows(cases))).reshape(cases.anchor.shape)

    def add_to(self, described: Described) -> Term:
        parts = described.trace, described.steps.take(self.places.steps.dense, 2)
        rows = join([part.reshape(0, -1) for part in parts]).cast(np.float32)
        [found] = rows.graph.inline(self.net_.to_onnx(), rows.name)
        return Term(rows.graph, found).reshape(0, -1)
