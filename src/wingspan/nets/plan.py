"""The training loop is given the data with its objective, and a plan for the steps."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from wingspan.arrays import Index
from wingspan.nets.inputs import RowReader
from wingspan.nets.losses import Loss, WeightedLabels
from wingspan.nets.optimisers import Descent
from wingspan.nets.schedules import Schedule


@dataclass(frozen=True)
class TrainingData:
    x: RowReader
    labels: WeightedLabels
    train: Index
    valid: Index  # It is empty without early stopping.
    loss: Loss
    valid_loss: Loss  # It is `loss` without label smoothing.
    shapes: list[tuple[int, ...]]  # An example's scores may have these. Ours take the first.


@dataclass(frozen=True)
class TrainingPlan:
    descent: Descent
    rate: float
    schedule: Schedule
    batch_size: int
    epochs: float  # It is infinite where only the time limits it.
    patience: float
    augment: Callable[[Tensor], Tensor] | None
    augment_until: float  # Augmentation ends after this share of training.
    verbose: bool
