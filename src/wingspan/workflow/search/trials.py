"""A candidate's results so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any

from wingspan.errors import WingspanError
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.search.jobs import Result


@dataclass(eq=False)
class Trial:
    candidate: Candidate
    results: dict[int, Result] = field(default_factory=dict)  # By fold.
    failure: BaseException | None = None
    is_dropped: bool = False  # Whether it was dropped as a loser, before its last fold.
    may_blend: bool = True  # Whether the limits on size and latency leave room for it in a blend.

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def depth(self) -> int:
        """For how many folds, from the first, it can be scored."""
        return 0 if self.failure else len(list(takewhile(self.results.__contains__, count())))

    @property
    def fits(self) -> list[Result]:
        """The results that hold a model: a fold that met only one class has none."""
        return [self.results[fold] for fold in self.fitted_folds]

    @property
    def fitted_folds(self) -> list[int]:
        return [fold for fold, result in sorted(self.results.items()) if result.seconds]

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.fits)

    @property
    def fit_seconds(self) -> float:
        """The time that its slowest fold took."""
        return max((result.seconds for result in self.fits), default=0)

    @property
    def refit_seconds(self) -> float:
        return self.candidate.refit.cost * self.fit_seconds if self.candidate.refit else 0

    def variants(self) -> list[Candidate]:
        """Return candidates with settings near those that its first fold chose."""
        vary = self.candidate.racing.variants
        return vary(self.fits[0].chosen) if vary else []

    def carried(self) -> dict[str, Any]:
        """Return the settings that its folds chose, so that another fit need not choose again."""
        refit, chosen = self.candidate.refit, [result.chosen for result in self.fits]
        carried, most = (
            dict(refit.carry(chosen)) if refit and chosen else {},
            self.candidate.settings,
        )
        return carried | {name: min(carried[name], most[name]) for name in carried.keys() & most}


def raced(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that are cheap enough to race and to blend, if there are several."""
    cheap = [trial for trial in trials if trial.candidate.is_cheap]
    return cheap if len(cheap) > 1 else []


def reason(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, WingspanError) else f"{type(error).__name__}: {text}"
