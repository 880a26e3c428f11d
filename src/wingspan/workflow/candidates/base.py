"""What a candidate is: a recipe for a learner, and how the search should spend time on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wingspan.evaluation.dependence import Index
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.workflow.clock import Clock
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem

Steps = list[Any]  # Transformers, then a learner. Each has `to_onnx`.


@dataclass(frozen=True)
class Context:
    """What is known when the candidates are drawn up."""

    problem: Problem
    options: Options
    clock: Clock
    test_rows: int  # They are predicted after the final fit, within the budget.


@dataclass(frozen=True)
class Setup:
    """What one fit is given."""

    problem: Problem
    options: Options
    rows: Index  # Its training rows.
    seconds: float
    jobs: int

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


def _nothing(learners: Sequence[Any]) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Candidate:
    name: str
    build: Callable[[Setup], Steps]
    # The settings that the folds' learners chose, so that the final fit need not choose again.
    # With None there is no final fit: the first fold's learner is the model.
    carry: Callable[[Sequence[Any]], Mapping[str, Any]] | None = _nothing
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
