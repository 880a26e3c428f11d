"""What a trainer is given: the data with its objective, and how to go about it."""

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
    valid: Index  # Empty without early stopping.
    loss: Loss
    valid_loss: Loss  # The same, but for label smoothing.
    shapes: list[tuple[int, ...]]  # That one example's scores may have. Ours get the first.


@dataclass(frozen=True)
class TrainingPlan:
    descent: Descent
    rate: float
    schedule: Schedule
    batch_size: int
    epochs: float  # Infinite where only the time limits it.
    patience: float
    augment: Callable[[Tensor], Tensor] | None
    augment_until: float  # A share of training.
    verbose: bool
