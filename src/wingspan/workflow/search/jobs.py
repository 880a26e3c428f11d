"""One fit of one candidate, and its result. Both are plain data, to be sent or stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wingspan.arrays import Floats
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.search.training import Fitted


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    fold: int | None  # None for the final fit, on all rows.
    seconds: float
    cores: int = 1
    share: float = 1  # Of the fold's training rows.
    carried: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None  # Where a network keeps its progress.

    @property
    def key(self) -> str:
        return job_key(self.candidate.name, self.fold, self.share)


def job_key(name: str, fold: int | None, share: float = 1) -> str:
    part = "all rows" if fold is None else f"fold {fold + 1}"
    return f"{name}, {part}" + (f", {share:.0%} of its rows" if share < 1 else "")


@dataclass(frozen=True)
class Result:
    predicted: Floats  # For the fold's validation rows.
    probed: Floats  # Of a table: for the problem's `probe` rows, to check the graph by.
    rows: int  # That it learned from.
    seconds: float
    row_seconds: float = 0  # To predict one.
    training_loss: float | None = None  # Log loss or mean squared error, on some of its own rows.
    chosen: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Mapping[str, float]] = ()
    graph: bytes = b""  # Of a table. Other graphs take long to make, so only the winner's is.
    fitted: Fitted | None = None  # In place of the graph. It is never stored or sent.
