"""From the winner to a `Model`, whose graph must agree with the learners that were scored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.series.timeline import Timeline
from wingspan.errors import WingspanError
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.jobs import Job, Result, job_key
from wingspan.workflow.search.scheduler import Lab
from wingspan.workflow.search.training import Fitted
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.ensemble import Blend
from wingspan.workflow.select.leaderboard import Contender

log = logging.getLogger(__name__)


def finish(lab: Lab, winner: Contender, content: Content) -> Model | None:
    """None if one of its candidates failed, which that one's trial then records."""
    try:
        if lab.study.problem.kind == "table":
            return _join(lab, winner, content)
        return _freeze(_final_fit(lab, winner.trials[0]), content)
    except OSError:  # Such as a full disk, which is no fault of the candidate.
        raise
    except Exception as error:  # noqa: BLE001  It is shown, and raised if no candidate is left.
        lab.fail(next((t for t in winner.trials if t.failure), winner.trials[0]), error)
        return None


def first_fold_model(lab: Lab, winner: Contender, content: Content) -> Callable[[Any], Floats]:
    """The winner as it was without the first fold's validation rows, which can so test it.

    It takes inputs that have been through the candidate's fixed step.
    """
    if lab.study.problem.kind != "table":
        return _first_fit(lab, winner.trials[0]).apply
    graph, _ = _blend(lab.study.problem, winner, [trial.fits[:1] for trial in winner.trials])
    return Model(replace(content, graph=graph)).run


def _refit(lab: Lab, trial: Trial, cores: int, warm: Any = None) -> Job:
    # A refit that was cut short would not be the model that was scored.
    seconds = max(lab.clock.left - trial.candidate.reserve, trial.fit_seconds, 1)
    return Job(trial.candidate, None, seconds, cores, carried={**trial.carried(), **(warm or {})})


def _needs_refit(lab: Lab, trial: Trial) -> bool:
    """Where it does not, the learners of its folds are averaged."""
    if lab.study.bags(trial.candidate) or lab.clock.stop.is_set():
        return not trial.fits
    return len(lab.trials) == 1 or trial.refit_seconds < max(lab.clock.left, 0) + 1


def _join(lab: Lab, winner: Contender, content: Content) -> Model:
    problem = lab.study.problem
    due = [trial for trial in winner.trials if _needs_refit(lab, trial)]
    cores = max(1, lab.workers.cores // max(1, len(due)))
    lab.run(_refit(lab, trial, cores) for trial in due)
    members = []
    for trial in winner.trials:
        if trial.failure:
            raise trial.failure
        final = lab.result(job_key(trial.name, None))
        if final and final.rows < len(problem.y):
            log.warning(f"The budget let {trial.name} learn from only {final.rows:,} of the rows.")
        # In time order, the first fold is the one that learned from the latest rows.
        members.append(
            [final] if final else trial.fits[: None if problem.dependence.times is None else 1]
        )
    graph, expected = _blend(problem, winner, members)
    model = Model(replace(content, graph=graph))
    if _gap(model, problem, expected) > max(trial.candidate.tolerance for trial in winner.trials):
        for trial, results in zip(winner.trials, members, strict=True):
            for result in results:  # The culprit raises.
                try:
                    _check(
                        Model(replace(content, graph=result.graph)),
                        problem,
                        result.probed,
                        trial.candidate,
                    )
                except WingspanError as error:
                    lab.fail(trial, error)
                    raise
    return model


def _blend(
    problem: Problem, winner: Contender, members: Sequence[Sequence[Result]]
) -> tuple[bytes, Floats]:
    """One graph of all, and what it should give for the probe rows."""
    results = [result for member in members for result in member]
    if winner.blend is None and len(results) == 1:
        return results[0].graph, results[0].probed
    blend = winner.blend or Blend(np.ones(1), problem.constant(slice(None)), problem.y.ndim == 1)
    counts = list(map(len, members))
    blend = replace(blend, weights=np.repeat(blend.weights / counts, counts))
    graph = blend.graph([result.graph for result in results], problem.x.shape[1])
    return graph, blend.apply(np.array([result.probed for result in results]))


def _first_fit(lab: Lab, trial: Trial) -> Fitted:
    fold, result = next((k, each) for k, each in sorted(trial.results.items()) if each.seconds)
    if result.fitted is None:
        job = Job(trial.candidate, fold, result.seconds, lab.workers.cores)
        result = trial.results[fold] = replace(result, fitted=lab.again(job).fitted)
    assert result.fitted
    return result.fitted


def _final_fit(lab: Lab, trial: Trial) -> Fitted:
    first = _first_fit(lab, trial) if trial.fits else None
    if first and (not trial.candidate.carry or lab.clock.stop.is_set()):
        return first
    job = _refit(lab, trial, lab.workers.cores, first and trial.candidate.warm(first.learner))
    lab.run([job])
    if trial.failure:
        raise trial.failure
    result = lab.result(job.key)
    fitted = (result.fitted or lab.again(job).fitted) if result else first
    assert fitted
    return fitted


def _freeze(fitted: Fitted, content: Content) -> Model:
    problem, candidate = fitted.trainer.problem, fitted.trainer.candidate
    if isinstance(problem.x, Timeline):
        model = Model(replace(content, program=fitted.learner.to_program()))
    else:
        network, weights = (
            candidate.checkpoint(fitted.steps) if candidate.checkpoint else (None, None)
        )
        model = Model(replace(content, graph=fitted.graph(), network=network, weights=weights))
    _check(model, problem, fitted.predict(problem.probe), candidate)
    return model


def _check(model: Model, problem: Problem, expected: Floats, candidate: Candidate) -> None:
    if (gap := _gap(model, problem, expected)) > candidate.tolerance:
        raise WingspanError(
            f"The ONNX form of {candidate.name} differs from the fitted learner by {gap:.2g}, "
            "so it cannot be saved. Please report this, and choose another --model."
        )


def _gap(model: Model, problem: Problem, expected: Floats) -> float:
    got = model.run(problem.x[problem.probe])
    scale = 1 if model.classes is not None else np.std(problem.y, axis=0)
    rounding = 4e-7 * np.abs(expected)  # Single precision, on a target far from zero.
    return float(np.nan_to_num(np.max((np.abs(got - expected) - rounding) / scale), nan=np.inf))
