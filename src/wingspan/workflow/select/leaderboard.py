"""Scoring the candidates' out-of-fold predictions, and choosing the best."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import DataError
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.selection import Predictions, corrected, is_ahead, losses
from wingspan.tasks import is_loss
from wingspan.tasks.base import Statistic
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.trials import Trial, raced
from wingspan.workflow.select.ensemble import Blend
from wingspan.workflow.select.streams import is_thin, out_of_fold

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Contender:
    """One candidate, or a blend of one or more."""

    name: str
    trials: Sequence[Trial]
    depth: int
    predicted: Floats  # Its outputs for the validation rows of the first `depth` folds.
    blend: Blend | None = None

    @property
    def complexity(self) -> float:
        own = max(trial.candidate.complexity for trial in self.trials)
        return own + (0 if self.blend is None else 0.5 if len(self.trials) == 1 else 10)


@dataclass(frozen=True)
class Outcome:
    winner: Contender
    leaderboard: list[dict[str, Any]]
    simpler: dict[str, Any] | None  # The entry of a simpler contender that is as good.
    metrics: dict[str, dict[str, float]]  # The winner's, corrected for the choice.
    has_signal: bool  # Whether it beats the baseline beyond noise.
    folds: int
    rows: Index  # The rows that it was scored on.
    predicted: Floats
    decided: Index | None
    baseline: Floats
    scorer: Scorer


def rank(runner: FoldRunner, trials: Sequence[Trial], metric: str) -> Outcome:
    """Choose the best contender. A sentence encoder is kept only if it wins beyond noise."""
    outcome = _ranked(runner, trials, metric)
    costly = {each.name for each, _, _ in runner.problem.schema.encoded() if not each.kind}
    plain = [t for t in trials if t.depth and costly.isdisjoint(t.candidate.encoders)]
    if runner.options.encoder or not plain or all(t in plain for t in outcome.winner.trials):
        return outcome
    without = _ranked(runner, plain, metric)
    board = _Board(runner, min(outcome.folds, without.folds), metric)
    if board.is_ahead(outcome.winner, without.winner):
        return outcome
    log.info("The sentence encoder gains no more than noise, so the model goes without it.")
    names = {trial.name for trial in trials if trial not in plain}
    others = [entry for entry in outcome.leaderboard if entry["model"] in names]
    first, *rest = without.leaderboard + others
    rest.sort(key=lambda entry: entry["score"], reverse=not is_loss(metric))
    return replace(without, leaderboard=[first, *rest])


def _ranked(runner: FoldRunner, trials: Sequence[Trial], metric: str) -> Outcome:
    """Compare on the folds that all ran. Those that ran more go on, if the best is one."""
    singles = [_calibrated(runner, _single(trial)) for trial in trials if trial.depth]
    if not singles:
        raise next(trial.failure for trial in trials if trial.failure)
    field = [each for each in singles if not each.trials[0].is_dropped] or singles
    cheap = [trial for trial in raced(trials) if trial.may_blend]
    if members := [each.trials[0] for each in field if each.trials[0] in cheap]:
        joining = [each.trials[0] for each in field if each.trials[0].candidate.blends]
        joining = [trial for trial in joining if trial.may_blend]
        wider = _blended(runner, members + joining) if joining else []
        wider = [each for each in wider if any(trial in joining for trial in each.trials)]
        field = [*field, *_blended(runner, members), *wider]
    field = [*field, *_streaming_blends(runner, field)]
    everyone = dict.fromkeys([*field, *singles])
    boards = {n: _Board(runner, n, metric) for n in {each.depth for each in everyone}}
    field = _without_lucky(runner, field, boards)
    while True:
        board = boards[min(each.depth for each in field)]
        field = board.with_ensemble_first(board.order(field))
        deeper = [each for each in field if each.depth > board.depth]
        if not deeper or (field[0].depth == board.depth and board.defines(field[0])):
            break
        field = deeper
    if not board.defines(field[0]):
        raise DataError(
            f"{metric} is undefined, because every validation row has the same answer. "
            "Choose another --metric."
        )

    simpler = board.simpler(field)
    if simpler and runner.options.simplest:
        field, simpler = [each for each in field if each.complexity <= simpler.complexity], None
    entries = {}
    for each in everyone:
        shared = boards[min(each.depth, board.depth)]
        if shared.defines(each):
            entries[each] = shared.entry(each, shared.ease(field[0], board))
    first, sign = entries.pop(field[0]), 1 if is_loss(metric) else -1
    leaderboard = [first, *sorted(entries.values(), key=lambda entry: sign * entry["score"])]
    return board.outcome(field, leaderboard, entries[simpler] if simpler else None)


def shared_scores(
    runner: FoldRunner, winner: Contender, trials: Sequence[Trial]
) -> tuple[int, list[float | None]]:
    """Score the winner and then each trial on the folds that all of them ran, and count those."""
    everyone = [winner, *map(_single, trials)]
    board = _Board(runner, min(each.depth for each in everyone), runner.problem.metric)
    scores = (board.entry(each, 1)["score"] if board.defines(each) else None for each in everyone)
    return board.depth, [score and float(f"{score:.4g}") for score in scores]


def _single(trial: Trial) -> Contender:
    predicted = np.vstack([trial.results[fold].predicted for fold in range(trial.depth)])
    return Contender(trial.name, [trial], trial.depth, predicted)


def _calibrated(runner: FoldRunner, single: Contender) -> Contender:
    """Give a network the temperature that suits its held-out rows, and score it so."""
    candidate, is_of_classes = (
        single.trials[0].candidate,
        runner.problem.task.loss in ("log", "binary"),
    )
    if (
        not (candidate.timing.is_network and is_of_classes)
        or candidate.form == "timeline"
        or candidate.is_cheap
    ):
        return single
    found = _blended(runner, single.trials)
    return replace(found[0], name=single.name) if found else single


def _streaming_blends(runner: FoldRunner, field: Sequence[Contender]) -> list[Contender]:
    """Blend the temporal candidates: all of them, and then those that ran more folds."""
    trials = [each.trials[0] for each in field]
    trials = [t for t in trials if t.candidate.form == "timeline" and t.candidate.blends]
    trials = [trial for trial in trials if trial.may_blend and trial.fits]
    blends: dict[tuple[Trial, ...], Contender] = {}
    for depth in sorted({trial.depth for trial in trials}):
        for blend in _blended(runner, [trial for trial in trials if trial.depth >= depth]):
            is_taken = any(each.name == blend.name for each in blends.values())
            name = " + ".join(trial.name for trial in blend.trials) if is_taken else blend.name
            blends.setdefault(tuple(blend.trials), replace(blend, name=name))
    return list(blends.values())


def _without_lucky(
    runner: FoldRunner, field: list[Contender], boards: Mapping[int, "_Board"]
) -> list[Contender]:
    """Leave out those that ran on one small fold or so, unless they win there beyond noise."""
    deepest = max(each.depth for each in field)
    sound = [each for each in field if not is_thin(runner, each.depth, deepest)]
    return [
        each
        for each in field
        if each in sound or boards[each.depth].is_ahead(each, boards[each.depth].order(sound)[0])
    ]


def _blended(runner: FoldRunner, trials: Sequence[Trial]) -> list[Contender]:
    """Return the ensemble, on as many folds as all of its members ran."""
    if not all(trial.fits for trial in trials):
        return []
    while True:
        depth = min(trial.depth for trial in trials)
        seen = out_of_fold(runner.problem).of(runner, trials, depth)
        blend = seen.learn()
        used = np.flatnonzero(blend.weights) if blend.weights.any() else np.arange(1)
        members = [trials[i] for i in used.tolist()]
        if min(trial.depth for trial in members) == depth:
            break
        trials = [trial for trial in trials if trial.depth > depth]
    if len(members) == 1 and abs(blend.weights.sum() - 1) < 0.1:  # It needs no calibrating.
        return []
    name = "ensemble" if len(members) > 1 else f"{members[0].name}, calibrated"
    if members[-1].candidate.blends and members[0].candidate.is_cheap:
        name += f" with {members[-1].name}"
    blend = replace(blend, weights=blend.weights[used])
    return [Contender(name, members, depth, seen.cross_fit(), blend)]


def _beats_chance(metrics: Mapping[str, Mapping[str, float]], y: np.ndarray) -> bool:
    """A few confident mistakes can blur the log loss. One more test needs a wider margin."""
    found = metrics.get("balanced_accuracy")
    if found is None:
        return False
    return found["value"] - 1.7 * (found["value"] - found["low"]) > 1 / len(np.unique(y))


class _Board:
    """Scores on the validation rows of the first `depth` folds."""

    def __init__(self, runner: FoldRunner, depth: int, metric: str) -> None:
        problem, self.depth = runner.problem, depth
        self._runner, self._metric = runner, metric
        self._folds = runner.folds[:depth]
        rows = self._rows = np.concatenate([valid for _, valid in self._folds])
        weights = problem.weights_of(rows)
        bootstrap = Bootstrap(problem.dependence.take(rows).units(), weights)
        folds = np.repeat(np.arange(depth), [len(valid) for _, valid in self._folds])
        self._scorer = Scorer(
            problem.task, problem.y[rows], bootstrap, folds, problem.custom_metric
        )
        self._baseline = np.vstack([problem.baseline(train, valid) for train, valid in self._folds])
        self._losses: dict[Contender, Floats] = {}
        self._tuned: dict[Contender, Predictions] = {}

    def order(self, field: Sequence[Contender]) -> list[Contender]:
        """Sort with the best first. A tie goes to the simpler."""
        return sorted(field, key=lambda each: (self._loss(each)[0], each.complexity))

    def with_ensemble_first(self, field: list[Contender]) -> list[Contender]:
        """Let a raced candidate win only if it is ahead of the race's ensemble beyond noise.

        The best of many owes its lead partly to luck, while the ensemble's score is cross-fitted.
        In time order there are too few folds to tell a lead from noise, so the score decides.
        """
        blends = (c for c in field if len(c.trials) > 1 and raced(c.trials) == list(c.trials))
        best, blend = field[0], next(blends, None)
        if blend is None or len(best.trials) > 1 or not best.trials[0].candidate.is_cheap:
            return field
        is_timed = self._runner.problem.dependence.times is not None
        if is_timed or not self.defines(blend) or self.is_ahead(best, blend):
            return field
        return [blend, *(each for each in field if each is not blend)]

    def defines(self, contender: Contender) -> bool:
        """Whether the metric has a value here. Few rows may all have the same answer."""
        return self._scorer.bootstrap.estimate(Statistic(self._loss(contender))) is not None

    def ease(self, winner: Contender, whole: "_Board") -> float:
        """How much easier these folds were for the winner than all of its folds."""
        here, there = (
            board._loss(winner)[0] + (not is_loss(self._metric)) for board in (self, whole)
        )
        return float(np.clip(there / here, 0.5, 2)) if min(here, there) > 1e-9 else 1

    def entry(self, contender: Contender, ease: float) -> dict[str, Any]:
        """Its distance from a perfect score is scaled by `ease`, so that all entries compare."""
        statistics = self._scorer.statistics(*self._answers(contender), [self._metric])
        estimate = self._scorer.estimates(statistics)[self._metric]
        perfect, least = float(not is_loss(self._metric)), statistics[self._metric].low
        value, low, high = (
            each if ease == 1 else max(least, perfect + ease * (each - perfect))
            for each in (estimate["value"], estimate["low"], estimate["high"])
        )
        bags = self._runner.bags
        row_seconds = sum(
            result.row_seconds
            for trial in contender.trials
            for result in trial.fits[: None if bags(trial.candidate) else 1]
        )
        problem, candidates = self._runner.problem, [each.candidate for each in contender.trials]
        read = {name for candidate in candidates for name in candidate.encoders}
        read |= {e.name for e in problem.encodings if any(c.reads(e) for c in candidates)}
        row_seconds += sum(problem.encoding_seconds.get(name, 0) for name in read) / len(problem.y)
        return {
            "model": contender.name,
            "score": value,
            "interval": [low, high],
            "folds": self.depth,
            "seconds": round(sum(trial.seconds for trial in contender.trials), 2),
            "predict_seconds": float(f"{row_seconds:.2g}"),
            "dropped": contender.trials[0].is_dropped,
        }

    def is_ahead(self, contender: Contender, other: Contender) -> bool:
        return is_ahead(self._scorer, self._loss(contender), self._loss(other))

    def simpler(self, field: Sequence[Contender]) -> Contender | None:
        """Find the simplest that the best is not ahead of. `field` is in order."""
        best = field[0]
        for each in sorted(field, key=lambda each: each.complexity):
            if each.complexity >= best.complexity:
                break
            if not self.is_ahead(best, each):
                return each
        return None

    def outcome(
        self,
        field: Sequence[Contender],
        leaderboard: list[dict[str, Any]],
        simpler: dict[str, Any] | None,
    ) -> Outcome:
        scorer, answers = self._scorer, self._answers(field[0], in_full=True)
        if len(field) > 1:
            statistics = corrected(
                scorer,
                lambda i: self._answers(field[i], True),
                np.array(list(map(self._loss, field))),
            )
            judge = replace(scorer, bootstrap=scorer.bootstrap.left_out())
        else:
            statistics, judge = scorer.statistics(*answers), scorer
        metrics = scorer.beside(scorer.estimates(statistics), self._baseline)
        # A model may know much and still say the commonest class every time.
        has_signal = _beats_chance(metrics, scorer.y) or any(
            is_ahead(
                scorer,
                statistics[name].values * (1 if is_loss(name) else -1),
                losses(judge, (self._baseline, None), name),
            )
            for name in {self._metric, scorer.task.loss_metric}
        )
        return Outcome(
            field[0],
            leaderboard,
            simpler,
            metrics,
            has_signal,
            self.depth,
            self._rows,
            *answers,
            self._baseline,
            scorer,
        )

    def _answers(self, contender: Contender, in_full: bool = False) -> Predictions:
        """Return its outputs and decisions, calibrated if that is asked for or if it counts."""
        predicted, problem, rows = (
            contender.predicted[: len(self._rows)],
            self._runner.problem,
            self._rows,
        )
        decided = problem.task.decide(predicted)
        counts = in_full or self._metric in problem.task.decision_metrics or self._scorer.custom
        if decided is None or not (problem.task.is_tuned and counts):
            return predicted, decided
        if contender not in self._tuned:
            outputs = predicted.copy()
            for known, judged in self._tuning_parts():
                y, weights = problem.y[rows[known]], problem.weights_of(rows[known])
                task = problem.task.calibrated(y, predicted[known], weights)
                outputs[judged] = task.refined(predicted[judged])
                decided[judged] = np.asarray(task.decide(outputs[judged]))
            self._tuned[contender] = outputs, decided
        return self._tuned[contender]

    def _tuning_parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Judge each fold by a rule from its training rows, or else each half by the other."""
        half = self._scorer.bootstrap.units % 2 == 0
        for train, valid in self._folds:
            known, judged = np.isin(self._rows, train), np.isin(self._rows, valid)
            parts = (
                [(known, judged)]
                if known.any()
                else [(judged & side, judged & ~side) for side in (half, ~half)]
            )
            yield from (part for part in parts if part[0].any() and part[1].any())

    def _loss(self, contender: Contender) -> Floats:
        if contender not in self._losses:
            self._losses[contender] = losses(self._scorer, self._answers(contender), self._metric)
        return self._losses[contender]
