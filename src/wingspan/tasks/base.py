"""`Task`: everything that depends on what is predicted.

A model's raw *outputs* are always a matrix with a row for each example, such as probabilities or
values. A task reads the labels, scores outputs against them, says how outputs are blended, is
calibrated on held-out outputs, and decodes outputs into what the user gets.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index, Labels
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

T = TypeVar("T")

# What learners are to minimise: cross-entropy over classes, squared error, the pinball loss at a
# quantile, Poisson deviance, or the binary cross-entropy of each output.
Loss = Literal["log", "squared", "quantile", "poisson", "binary"]

# From a blend's weights to its negative log likelihood, with that function's gradient and Hessian.
Objective = Callable[[Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True)
class Goal:
    """What the user has said about the target."""

    metric: str | None = None
    positive: object = None
    cost: Mapping[Any, float | str] = field(default_factory=dict)
    threshold: float | str | None = None
    from_file: bool = False  # Whether the labels were read as text, and so have no type.
    coverage: float | None = None


@dataclass(frozen=True)
class Prediction:
    """A model's answers for some examples."""

    value: NDArray[Any]  # A label or value for each, or a row of values for several targets.
    proba: Floats | None = None  # The probabilities, with a column for each class.
    low: Floats | None = None  # The ends of the prediction intervals, each shaped like `value`.
    high: Floats | None = None
    warnings: Sequence[str] = ()
    codes: Index | None = None  # The position of each label among the classes.

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the answers for consecutive chunks of examples together."""
        if len(parts) == 1:
            return parts[0]
        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        joined: dict[str, Any] = {
            name: np.concatenate([vars(p)[name] for p in parts]) for name in names
        }
        return cls(**joined)


class Statistic(NamedTuple):
    """A metric on the data and on each resample, before it has an interval."""

    values: Floats
    low: float = 0  # The least and greatest values that the metric can take.
    high: float = np.inf
    trials: float | None = None  # If it is a proportion, the count that it is a proportion of.


class Resamples(Protocol):
    """Bootstrap resamples of weighted rows."""

    weights: Floats
    units: Index  # The rows of one unit are resampled together.

    def sums(self, values: np.ndarray | float, by: Index | None = None, width: int = 1) -> Floats:
        """Return weighted sums, in a row for the data itself and then one for each resample."""


class Scored(NamedTuple):
    """Outputs beside the true answers."""

    y: Labels
    outputs: Floats
    decided: Index | None  # The classes or tags that were predicted, if the task has any.
    folds: Index | None  # Each row's fold, where each fold was predicted by its own model.


@dataclass(frozen=True)
class Task(ABC):
    """A subclass's fields are saved in the manifest, and are checked when a model is loaded."""

    columns: Sequence[str]
    metric: str | None = field(default=None, kw_only=True)  # The one that the user asked for.

    name: ClassVar[str]
    learned_as: ClassVar[str]  # The task whose learners are fitted to its encoded labels.
    metrics: ClassVar[tuple[str, ...]]  # These are always reported.
    other_metrics: ClassVar[tuple[str, ...]] = ()  # These are reported if they are asked for.
    losses: ClassVar[tuple[str, ...]]  # Those metrics of which less is better.
    decision_metrics: ClassVar[tuple[str, ...]] = ()  # Those that depend on what `decide` gives.
    default_metric: ClassVar[str]

    @classmethod
    def has_metric(cls, name: str) -> bool:
        return name.partition(":")[0] in (*cls.metrics, *cls.other_metrics)

    # Reading labels.

    @classmethod
    def suits(cls, table: Table, columns: Sequence[str], notation: Notation) -> bool:
        """Whether such labels mean this task, if the user has named none."""
        return False

    @classmethod
    @abstractmethod
    def labelled(cls, table: Table, columns: Sequence[str]) -> NDArray[np.bool_]:
        """Mark the rows that have a label."""

    @classmethod
    @abstractmethod
    def learn(
        cls, table: Table, columns: Sequence[str], notation: Notation, goal: Goal
    ) -> tuple[Self, Labels]:
        """Return the task of these labelled rows, and their encoded labels."""

    @abstractmethod
    def read(
        self, table: Table, notation: Notation, relabel: Mapping[str, str]
    ) -> tuple[Labels, list[str]]:
        """Encode the labels of new rows, and list any that training never saw."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The width of the model's outputs."""

    @property
    def class_names(self) -> Sequence[str]:
        return ()

    @property
    def classes(self) -> NDArray[Any] | None:
        """The classes in the type that the user gave them in."""
        return None

    def describe(self) -> str:
        """Return what follows the target's name when a run announces its task."""
        return ""

    def strata(self, y: Labels) -> Index | None:
        """Return the classes that a split should spread evenly, if there are any."""
        return None

    @abstractmethod
    def as_numbers(self, y: Labels, most: int) -> Floats:
        """Return up to `most` columns of numbers that inputs can be correlated with."""

    # Fitting.

    @classmethod
    def pick(cls, classifier: T, regressor: T) -> T:
        """Choose the one of two learners, or of two settings, that serves this task."""
        return {"classification": classifier, "regression": regressor}[cls.learned_as]

    @property
    def loss(self) -> Loss:
        return "squared"

    @property
    def quantile(self) -> float | None:
        """The quantile that is predicted, if the loss is the pinball loss."""
        return None

    def learner_targets(self, y: Labels, weights: Floats | None) -> tuple[Labels, Floats | None]:
        """Return the labels and weights on which a learner's loss is this task's."""
        return y, weights

    def on_own_scale(self) -> Self:
        """Return the task for a learner whose outputs cannot be transformed after it."""
        return self

    def teachable(self, y: Labels) -> NDArray[np.bool_]:
        """Mark the rows that a learner is to be given. There may be none."""
        return np.ones(len(y), bool)

    def learner_outputs(self, learner: Any, x: object) -> Floats:
        values = np.asarray(learner.predict(x), np.float64)
        return values.reshape(len(values), -1)

    def add_learner_outputs(self, graph: "Graph", learner: Any, y: str) -> str:
        """Do in a graph what `learner_outputs` does to the result of the learner's own graph."""
        return y

    # Scoring.

    @abstractmethod
    def constant(self, y: Labels, weights: Floats | None) -> Floats:
        """Return the best outputs that ignore the inputs."""

    @property
    def constant_words(self) -> str:
        """What `constant` does, as it is named in a verdict."""
        return "always answering the average"

    @property
    def reported(self) -> tuple[str, ...]:
        """The metrics of a summary."""
        asked = [self.metric] if self.metric and self.has_metric(self.metric) else []
        return tuple(dict.fromkeys([*self.metrics, *asked]))

    @property
    def loss_metric(self) -> str:
        """The metric that is the mean of `row_losses`, raised to `loss_power`."""
        return self.default_metric

    @property
    def loss_power(self) -> float:
        return 1

    @abstractmethod
    def row_losses(self, y: Labels, outputs: Floats) -> Floats: ...

    def mean_loss(self, y: Labels, outputs: Floats, weights: Floats | None) -> float:
        return float(np.average(self.row_losses(y, outputs), weights=weights))

    def scale(self, y: Labels) -> Floats:
        """Return the size of each output against which a difference is judged."""
        return np.ones(1)

    @abstractmethod
    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        """Compute the named metrics on the data and on each resample."""

    # Blending.

    def link(self, outputs: Floats) -> Floats:
        """Map outputs to the scale on which the members of an ensemble are added."""
        return outputs

    def unlink(self, mixed: Floats) -> Floats:
        return mixed

    def add_link(self, graph: "Graph", outputs: str) -> str:
        return outputs

    def add_unlink(self, graph: "Graph", mixed: str) -> str:
        return mixed

    @abstractmethod
    def blend_objective(
        self, y: Labels, weights: Floats, origin: Floats, departures: Floats
    ) -> Objective:
        """Return the objective of a blend, whose link is `origin` plus its weighted `departures`.

        `departures` has the shape (members, rows, outputs), and `weights` are those of the rows.
        """

    # Calibrating and decoding.

    def calibrated(self, y: Labels, outputs: Floats, weights: Floats | None) -> Self:
        """Return the task with its thresholds or intervals set from held-out outputs."""
        return self

    def error_sizes(self, y: Labels, outputs: Floats) -> Floats | None:
        """Return targets for a model of each row's uncertainty, if the task has a use for one.

        Its outputs are appended to the others, and `calibrated` decides whether to keep it.
        """
        return None

    @property
    def width(self) -> int:
        """The number of values that the graph gives for an example, with any of that model."""
        return self.outputs

    def refined(self, raw: Floats) -> Floats:
        """Turn what the graph gives into the calibrated outputs that are scored."""
        return raw

    @property
    def is_tuned(self) -> bool:
        """Whether `calibrated` changes the scores, through `refined` or `decide`."""
        return False

    def decide(self, outputs: Floats) -> Index | None:
        """Return each row's predicted class, if the task has classes."""
        return None

    def decision_rule(self) -> dict[str, object]:
        """Describe a threshold or costs that `decide` follows. The result is empty without any."""
        return {}

    @abstractmethod
    def decode(self, raw: Floats) -> Prediction:
        """Turn what the graph gives into the answers for the user."""

    @abstractmethod
    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        """Add to an exported graph the outputs that `decode` gives."""

    @abstractmethod
    def tabulate(self, prediction: Prediction) -> dict[str, NDArray[Any]]:
        """Return the columns that `wingspan predict` writes."""

    @abstractmethod
    def record(self, prediction: Prediction) -> dict[str, object]:
        """Return the first answer as `wingspan stream` prints it."""

    def facts(self) -> dict[str, object]:
        """Describe the task, for `inspect` and for the metadata of an export."""
        return {"target": list(self.columns), "classes": None, "costs": None}


def cellwise_objective(
    terms: Callable[[Floats], tuple[Floats, Floats, Floats]],
    mass: Floats,
    origin: Floats,
    departures: Floats,
) -> Objective:
    """Build a blend's objective from each output's own loss, slope and curvature in the link."""
    flat = departures.reshape(len(departures), -1)

    def objective(w: Floats) -> tuple[float, Floats, Floats]:
        loss, slope, curvature = (
            (mass * each).ravel() for each in terms(origin + np.tensordot(w, departures, 1))
        )
        return float(loss.sum()), flat @ slope, (flat * curvature) @ flat.T

    return objective
