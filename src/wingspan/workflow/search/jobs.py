"""One fit of one candidate, and its result. Both are plain data, to be sent or stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wingspan.arrays import Floats
from wingspan.workflow.candidates.base import Candidate, Pipeline
from wingspan.workflow.search.training import Export


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    fold: int | None  # None for the final fit, on all rows.
    seconds: float
    cores: int = 1
    share: float = 1  # The share of the fold's training rows that it learns from.
    carried: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None  # Where a network keeps its progress.
    exports: bool = False  # Whether its graph is known to be needed.

    @property
    def key(self) -> str:
        return job_key(self.candidate.name, self.fold, self.share)


def job_key(name: str, fold: int | None, share: float = 1) -> str:
    part = "all rows" if fold is None else f"fold {fold + 1}"
    return f"{name}, {part}" + (f", {share:.0%} of its rows" if share < 1 else "")


@dataclass(frozen=True)
class Result:
    predicted: Floats  # The outputs for the fold's validation rows.
    rows: int  # How many rows it learned from.
    seconds: float  # This is zero only if its rows could teach nothing, and it has no model.
    row_seconds: float = 0  # The time to predict one row.
    training_loss: float | None = None  # The task's mean loss on some of its own rows.
    chosen: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Mapping[str, float]] = ()
    export: Export | None = None  # This is made only once it is needed.
    pipeline: Pipeline | None = None  # This is kept until then, but never written to disk.
