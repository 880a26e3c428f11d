"""What a candidate is: a recipe for a learner, and how the search should spend time on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wingspan.arrays import Index
from wingspan.data.store import subset
from wingspan.data.table.text import text_spans
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.features.quantile_bins import Ranks
from wingspan.features.text_scores import Digest
from wingspan.launch import place
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.budget import Clock

Steps = list[Any]  # Transformers, then a learner. Each has `to_onnx`.

TOLERANCE = 2e-3  # Networks compute in single precision, and ONNX Runtime sums in another order.


@dataclass(frozen=True)
class Context:
    """What is known when the candidates are drawn up."""

    problem: Problem
    options: Options
    clock: Clock
    test_rows: int  # They are predicted after the final fit, within the budget.
    # Gives a measured figure that the plan depends on. A resumed run gets the first run's.
    remember: Callable[[str, Callable[[], float]], float]
    # Likewise for a costly array.
    keep: Callable[[str, Callable[[], Any]], Any] = lambda _, compute: compute()

    @property
    def seconds(self) -> float:
        """What was left of the budget when planning began."""
        return self.remember("seconds", lambda: self.clock.left)

    @property
    def cores(self) -> float:
        """Of all ranks together."""
        return self.remember("cores", lambda: self.options.cores * place().ranks)


@dataclass(frozen=True)
class Setup:
    """What one fit is given."""

    problem: Problem
    options: Options
    rows: Index  # Its training rows.
    seconds: float
    jobs: int
    checkpoint: Path | None = None  # Where a long fit may keep its progress, and find it again.
    # Validation rows whose loss may be recorded for the report, and must steer nothing.
    monitored: Index = field(default_factory=lambda: np.arange(0))
    kinds: Sequence[str] = ()  # Of a table's features, as the first step gets them.

    @property
    def seed(self) -> int:
        """It differs between folds, so that their learners differ more and average better."""
        return (self.options.seed + int(self.rows.sum())) % 2**31

    def monitor(self) -> tuple[Any, ...] | None:
        """The monitored rows, as a network takes them."""
        problem, rows = self.problem, self.monitored
        weights = problem.weights_of(rows)
        return (subset(problem.x, rows), problem.y[rows], weights) if len(rows) else None

    def digested(self) -> tuple[Steps, list[str]]:
        """The step that turns any free text into a few numbers, and the kinds after it."""
        kinds = list(self.kinds)
        if "text" not in kinds:
            return [], kinds
        digest = Digest(kinds, self.problem.outputs, folds=self.split(5))
        return [digest], digest.kinds_out

    def ranks(self, kinds: Sequence[str], **settings: Any) -> Ranks:
        """A step for the numbers among `kinds`, but for flags, which have nothing to bend."""
        few = self.problem.x[self.rows[:: 1 + len(self.rows) // 2000]]
        own = few.T if list(kinds) == self.problem.kinds else ()
        flags = [j for j, values in enumerate(own) if len(np.unique(values)) < 3]
        return Ranks(kinds, skip=flags, **settings)

    def split(self, count: int) -> list[Fold]:
        """Folds within the training rows, under the split rule. There may be none."""
        problem, seed = self.problem, self.options.seed + 1
        return make_folds(
            problem.dependence.take(self.rows), problem.strata(self.rows), count, seed
        )

    @property
    def folds(self) -> list[Fold]:
        """Enough folds for a steady choice of penalty or rounds."""
        return self.split(5)[: 5 if len(self.rows) < 500 else 3 if len(self.rows) < 5_000 else 1]


def _nothing(_: Any) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Candidate:
    """For a table, its functions must be importable, so that it can be sent to a worker."""

    name: str
    build: Callable[[Setup], Steps]
    # From what the folds' learners chose to the final fit's settings, so it need not choose again.
    # With None there is no final fit: the first fold's learner is the model.
    carry: Callable[[Sequence[Mapping[str, Any]]], Mapping[str, Any]] | None = _nothing
    chosen: Callable[[Any], Mapping[str, Any]] = _nothing  # What a learner chose, as JSON.
    warm: Callable[[Any], Mapping[str, Any]] = _nothing  # More settings, from the first learner.
    # A first step that learns nothing from the data, and so is run once for all folds.
    fixed: Any = None
    # A JSON description and safetensors weights from the fitted steps, for later fine-tuning.
    checkpoint: Callable[[Steps], tuple[Mapping[str, Any], bytes]] | None = None
    share: float = 1  # Its claim on the budget.
    fold_share: float = 0.4  # The part of its time that one fold's fit may take.
    folds: int = 5  # At most.
    parallel: bool = True  # Whether its folds may run side by side, in threads.
    reserve: float = 0  # Seconds for exporting, checking and saving it, and scoring test rows.
    tolerance: float = 1e-6  # Between its graph and itself.
    complexity: int = 3  # 0 is linear, 1 linear in fixed features, 2 trees, 3 a network.
    is_network: bool = False  # Whether torch trains it, so that ranks can share the work.
    memorises: bool = False  # Whether it fits its own rows closely by design, as a forest does.
    refit_cost: float = 1.2  # Of the final fit, in fits of a fold.
    paced: bool = True  # Whether it keeps to its seconds. If not, it may get fewer rows.
    most_rows: int | None = None  # Past this, its inputs would not fit in memory.
    watches: bool = False  # Whether its learner has `watch` and `stopped_by`, as boosted trees do.
    # The rest are for a race.
    turn: int = 0  # The earliest are tried first, and the latest only if time allows.
    after: str | None = None  # A like candidate. If that one proves slow, this is not tried.
    bagged: bool = False  # Whether its folds' learners are averaged, in place of a final fit.
    stays: bool = False  # Whether it runs every fold even if it is losing.
    variants: Callable[[Mapping[str, Any]], list["Candidate"]] | None = None  # Given its choices.


def dense_width(problem: Problem, levels: int) -> int:
    """About how many columns a table has once its categories are spread and its text digested."""
    few, width = problem.x[:: 1 + len(problem.y) // 2000], 40 * len(text_spans(problem.kinds))
    for kind, values in zip(problem.kinds, few.T, strict=True):
        if kind != "text":
            width += 1 if kind == "number" else min(levels, len(np.unique(values)))
    return width
