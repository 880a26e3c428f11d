"""What a candidate is: a recipe for a learner, and how the search should spend time on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import onnx

from wingspan.arrays import Batch, Floats, Index, Labels
from wingspan.data.kinds import Form
from wingspan.data.store import subset
from wingspan.data.table.encoders import in_batches
from wingspan.data.table.text import text_spans
from wingspan.errors import WingspanError
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.features.encoder import Encoding
from wingspan.features.pairs import measurements
from wingspan.features.quantile_bins import QuantileBins
from wingspan.features.text_scores import TextScores
from wingspan.launch import place
from wingspan.runtime import open_session
from wingspan.tasks import Task
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Keep, Problem
from wingspan.workflow.search.budget import Budget

if TYPE_CHECKING:
    from wingspan.streaming import Program

T = TypeVar("T")

Settings = Mapping[str, Any]  # Parameters of a learner, by name.
Build = Callable[["Setup"], "Pipeline"]

TOLERANCE = 2e-3  # Networks compute in single precision, and ONNX Runtime sums in another order.


class Transformer(Protocol):
    """A scikit-learn transformer that gives its fitted self as a graph."""

    def fit_transform(self, X: Batch, y: Labels, /) -> Batch: ...
    def transform(self, X: Batch, /) -> Batch: ...
    def to_onnx(self) -> onnx.ModelProto: ...


class TypedTransformer(Transformer, Protocol):
    @property
    def feature_types_out(self) -> list[str]: ...


class Learner(Protocol):
    """A scikit-learn estimator that gives its fitted self as a graph. See `wingspan.graph`."""

    @property
    def fit(self) -> Callable[..., object]: ...
    def get_params(self) -> dict[str, object]: ...
    def set_params(self, **settings: object) -> Self: ...
    def to_onnx(self) -> onnx.ModelProto: ...


@runtime_checkable
class WatchingLearner(Protocol):
    """A learner that is fitted with several validation sets to `watch`, and can stop by each."""

    early_stopping: bool

    def stopped_by(self, watched: int) -> Learner: ...


@runtime_checkable
class StreamingLearner(Protocol):
    uncounted: int  # As in its program.

    def to_program(self) -> "Program": ...


class Pipeline(NamedTuple):
    transformers: Sequence[Transformer]
    learner: Learner


@dataclass(frozen=True)
class Context:
    """What is known when the encoders and the candidates are drawn up."""

    problem: Problem
    options: Options
    budget: Budget
    test_rows: int  # They are predicted after the final fit, within the budget.
    # Gives a measured figure that the plan depends on. A resumed run gets the first run's.
    remember: Callable[[str, Callable[[], float]], float]
    keep: Keep = lambda _, compute: compute()
    is_sample: bool = False  # Whether the problem is a sample of a table that is too large to hold.
    _made: dict[str, Any] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        """What was left of the budget when planning began."""
        return self.remember("seconds", lambda: self.budget.left)

    @property
    def cores(self) -> float:
        """The cores of all ranks together."""
        return self.remember("cores", lambda: self.options.cores * place().ranks)

    def once(self, key: str, make: Callable[[], T]) -> T:
        """Make something that the plans of encoders and of candidates share."""
        made: T = self._made[key] if key in self._made else self._made.setdefault(key, make())
        return made


@dataclass(frozen=True)
class Setup:
    """What one fit is given."""

    problem: Problem
    options: Options
    rows: Index  # Its training rows.
    seconds: float
    jobs: int
    checkpoint: Path | None  # Where a long fit may keep its progress, and find it again.
    monitored: Index  # Validation rows whose loss may be recorded, and must steer nothing.
    feature_types: Sequence[str]  # Those of the matrix, as the first step gets it.

    @property
    def task(self) -> Task:
        return self.problem.task

    @property
    def seed(self) -> int:
        """It differs between folds, so that their learners differ more and average better."""
        return (self.options.seed + int(self.rows.sum())) % 2**31

    @property
    def loss_settings(self) -> Settings:
        """The setting by which a regressor of ours predicts a quantile in place of the mean."""
        return {"quantile": self.task.quantile} if self.task.quantile else {}

    def monitor(self) -> tuple[Any, Labels, Floats | None] | None:
        """Return the monitored rows, as a network takes them."""
        problem, rows = self.problem, self.monitored
        if not len(rows):
            return None
        task = self.task.on_own_scale() if problem.kind.form == "timeline" else self.task
        return subset(problem.x, rows), *task.learner_targets(
            problem.y[rows], problem.weights_of(rows)
        )

    def text_steps(self) -> tuple[list[Transformer], list[str]]:
        """Return a step that turns any free text into a few numbers, and the types after it."""
        types = list(self.feature_types)
        if "text" not in types:
            return [], types
        scores = TextScores(types, self.task, folds=self.split(5))
        return [scores], scores.feature_types_out

    def quantile_bins(self, types: Sequence[str], **settings: Any) -> QuantileBins:
        """Return a step that bins the numbers, except those that have only two values."""
        few = self.problem.matrix[self.rows[:: 1 + len(self.rows) // 2000]]
        own = few.T if list(types) == self.problem.feature_types else ()
        flags = [j for j, values in enumerate(own) if len(np.unique(values)) < 3]
        return QuantileBins(types, skip=flags, **settings)

    def split(self, count: int) -> list[Fold]:
        """Return folds within the training rows, under the split rule. There may be none."""
        problem, seed = self.problem, self.options.seed + 1
        return make_folds(
            problem.dependence.take(self.rows), problem.strata(self.rows), count, seed
        )

    @property
    def folds(self) -> list[Fold]:
        """Enough folds for a steady choice of penalty or rounds."""
        return self.split(5)[: 5 if len(self.rows) < 500 else 3 if len(self.rows) < 5_000 else 1]


def behind(step: TypedTransformer, build: Build, setup: Setup) -> Pipeline:
    """Build a pipeline for the features that `step` gives, and put that step first."""
    transformers, learner = build(replace(setup, feature_types=step.feature_types_out))
    return Pipeline([step, *transformers], learner)


def _nothing(_: object) -> Settings:
    return {}


@dataclass(frozen=True)
class Refit:
    """How a final fit on all rows takes over what the folds' learners chose."""

    chosen: Callable[..., Settings] = _nothing  # From a fitted learner to its choices, as JSON.
    carry: Callable[[Sequence[Settings]], Settings] = _nothing  # From those to the final settings.
    warm: Callable[..., Settings] | None = None  # From the first fold's learner to more settings.
    cost: float = 1.2  # How many times as long as one fold it takes.
    growth: float = 1  # How many times as large as one fold's its learner is.
    joins_bag: bool = False  # Whether, on a small table, it is averaged with the folds' learners.


@dataclass(frozen=True)
class TimeShare:
    """How a candidate that takes its turn spends the budget."""

    share: float = 1  # Its claim on the budget, beside the other candidates'.
    fold_share: float = 0.4  # The part of its time that one fold's fit may take.
    folds: int = 5  # The most folds that it runs.
    reserve: float = 0  # The seconds for exporting, checking and saving it, and scoring test rows.
    prepare: Callable[[], object] | None = None  # The work that all of its folds share.
    is_network: bool = False  # Whether torch trains it, so that ranks can share the work.


@dataclass(frozen=True)
class Racing:
    """How a candidate takes part in a race."""

    turn: int = 0  # The earliest are tried first, and the latest only if time allows.
    after: str | None = None  # A similar candidate. If that one proves slow, this is not tried.
    bagged: bool = False  # Whether its folds' learners are averaged, in place of a final fit.
    stays: bool = False  # Whether it runs every fold even if it is losing.
    variants: Callable[[Settings], list["Candidate"]] | None = None  # From its choices to others.


@dataclass(frozen=True)
class Candidate:
    """The functions of a cheap candidate must be importable, so that it can be sent to a worker."""

    name: str
    build: Build
    form: Form = "matrix"  # What it reads: the problem's matrix, or else its input `x`.
    refit: Refit | None = Refit()  # With None, the first fold's learner is the model.
    timing: TimeShare = TimeShare()
    racing: Racing = Racing()
    complexity: int = 3  # 0 is linear, 1 linear in fixed features, 2 trees, and 3 a network.
    tolerance: float = 1e-6  # How far its graph may differ from it.
    memorises: bool = False  # Whether it fits its own rows closely by design, as a forest does.
    paced: bool = True  # Whether it plans for its seconds. If not, it may get fewer rows.
    most_rows: int | None = None  # Past this, its inputs would not fit in memory.
    encodings: tuple[str, ...] | None = None  # The problem's encodings that it reads, if not all.
    blends: bool = False  # Whether it may join a blend, though it is costly.
    watches: bool = False  # Whether its learner is a `WatchingLearner`.
    wrap: Callable[[Learner], Learner] | None = None  # It adapts the learner to the task's loss.
    pretrained: str | None = None  # The name of any pretrained weights that it starts from.
    weights: Callable[..., tuple[Settings, bytes]] | None = None  # Its weights, for fine-tuning.
    encoders: tuple[str, ...] = ()  # Those of the schema's encoders whose features it reads.
    is_costly: bool = False  # Whether it takes its turn, although it reads the matrix.
    # From its settings and choices, and a share, to settings that cost about that share as much.
    smaller: Callable[[Settings, float], Settings] | None = None
    settings: Settings = field(default_factory=dict)  # Those that `smaller` has given it.

    @property
    def is_cheap(self) -> bool:
        """Whether its folds are quick enough to run side by side, in a race against others."""
        return self.form == "matrix" and not self.is_costly

    def reads(self, encoding: Encoding) -> bool:
        return self.form == "matrix" and (self.encodings is None or encoding.name in self.encodings)

    def input(self, problem: Problem) -> Batch:
        return problem.matrix if self.form == "matrix" else problem.x


@dataclass(frozen=True)
class Family:
    """Related learners, and the forms of input and the tasks that they serve."""

    names: Sequence[str]  # What `--model` calls them.
    plan: Callable[[Context], list[Candidate]]  # It returns those that the options ask for.
    forms: Sequence[Form] = ("matrix",)
    tasks: Sequence[str] = ("classification", "regression")
    stands_alone: bool = False  # Whether `auto` tries no other family where this one serves.

    def serves(self, problem: Problem) -> bool:
        has_input = problem.kind.form in self.forms or (
            "matrix" in self.forms and problem.has_matrix
        )
        return has_input and problem.task.learned_as in self.tasks


def check_encoder(encoding: Encoding, x: Batch) -> onnx.ModelProto:
    """Return an encoder's graph, once that has given the encoder's own features for `x`.

    Trees may turn a rounding error into a jump, so features are checked by themselves.
    """
    graph, expected = encoding.encoder.to_onnx(), encoding.encoder.transform(x)
    session = open_session(graph.SerializeToString())
    got = in_batches(lambda some: session.run(["y"], {"x": some})[0], x, 256)
    if not (gap := np.abs(got - expected).max() / (np.abs(expected).max() or 1)) <= TOLERANCE:
        raise mismatch(encoding.name, gap)
    return graph


def mismatch(name: str, gap: float) -> WingspanError:
    return WingspanError(
        f"The ONNX form of {name} differs from the fitted learner by {gap:.2g}, "
        "so it cannot be saved. Please report this, and choose another --model."
    )


def has_pairs(problem: Problem) -> bool:
    """Say whether sums, differences and ratios of two columns are worth trying."""
    if len(problem.y) < 200 or problem.task.outputs > 30:
        return False
    return len(list(islice(measurements(problem.matrix, problem.schema.feature_types), 2))) == 2


def dense_width(problem: Problem, levels: int) -> int:
    """Estimate the width of the matrix once categories are one-hot and text is scored."""
    few, width = (
        problem.matrix[:: 1 + len(problem.y) // 2000],
        40 * len(text_spans(problem.feature_types)),
    )
    for kind, values in zip(problem.feature_types, few.T, strict=True):
        if kind != "text":
            width += 1 if kind == "number" else min(levels, len(np.unique(values)))
    return width
