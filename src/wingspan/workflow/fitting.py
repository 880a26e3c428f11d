"""`fit`."""

import logging
import time
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from wingspan.data.examples import Request
from wingspan.data.labels import Classes
from wingspan.data.table import counted, listing
from wingspan.errors import DataError, WingspanError
from wingspan.evaluation.intervals import prediction_margin
from wingspan.evaluation.splits import make_folds
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.scoring import read_answers
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem, prepare
from wingspan.workflow.search import Outcome, Progress, rank, search
from wingspan.workflow.training import Fitted, Trainer

log = logging.getLogger(__name__)

_FOLDS = 5
_DEFAULT_BUDGET = 60
_DEFAULT_METRIC = {"classification": "log_loss", "regression": "rmse"}
_LIBRARIES = ("wingspan", "lightgbm", "numpy", "onnx", "onnxruntime", "scikit-learn")


def fit(
    data: Any, target: Any = None, *, progress: Progress | None = None, **keywords: Any
) -> Model:
    """Cross-validate the candidates on `data`, refit the best, and return it.

    `data` is a path, a DataFrame or `(X, y)`. The keywords are the command's options, such as
    `model="trees"`, `budget=60`, `group="patient"`, `drop=["a", "b"]` or `set={"alpha": 1}`.
    `progress` is called with the share of the work that is done and the name of the present step.
    """
    start, progress = time.monotonic(), progress or (lambda share, step: None)
    options = Options.from_keywords({"target": target, **keywords})
    deadline = start + 0.95 * (options.budget or _DEFAULT_BUDGET)
    progress(0, "reading")
    problem = prepare(data, options)
    trainers = [Trainer(problem, each, options) for each in choose_candidates(problem, options)]
    _announce(problem, options)
    content = _unfitted(problem, options)
    if options.test is not None:  # A fault in it should show now, not when the budget is spent.
        request = Request(options.reading, options.relabel)
        read_answers(content, options.test, request, lambda x: np.empty((len(x), 0)))

    folds = make_folds(problem.dependence, problem.strata(slice(None)), _FOLDS, options.seed)
    if not folds:
        raise DataError(
            f"The rows cannot be split {_split_rule(problem)}: validation needs at least two "
            "groups, and two different times."
        )
    metric = options.metric or _DEFAULT_METRIC[problem.target.task]
    outcome = rank(problem, search(trainers, folds, deadline, progress), folds, metric)

    winner, candidate = outcome.winner, outcome.winner.trainer.candidate
    progress(0.9, f"refitting {candidate.name}")
    carried = candidate.carry(winner.learners) if winner.learners else None
    # A refit that was cut short would not be the model that was scored.
    seconds = max(deadline - time.monotonic(), 2 * winner.fit_seconds)
    fitted = winner.trainer.fit(np.arange(len(problem.y)), seconds, options.cores, carried)

    summary = _summary(problem, outcome, metric)
    errors = None if isinstance(problem.target, Classes) else outcome.predicted - outcome.scorer.y
    margin = [] if errors is None else prediction_margin(errors).tolist()
    model = Model(replace(content, graph=fitted.graph(), margin=margin, summary=summary))
    _check_graph(model, fitted)
    if options.test is not None:
        summary["test"] = model.evaluate(options.test, options.relabel, **vars(options.reading))
    summary["seconds"] = round(time.monotonic() - start, 2)
    progress(1, "done")
    return model


def _announce(problem: Problem, options: Options) -> None:
    target = problem.target
    what = f"Task: {target.task} of {listing(target.columns)}"
    if isinstance(target, Classes):
        what += f" into {listing(target.labels)}"
        what += (
            "" if target.positive is None else f"; {target.labels[target.positive]!r} is positive"
        )
    log.info(what + ("." if options.stated_task else ". It was inferred; --task overrides it."))
    by_reason = defaultdict(list)
    for name, use in problem.schema.describe():
        if use.startswith("left out"):
            by_reason[use.capitalize()].append(name)
    for reason, names in by_reason.items():
        log.info(f"{reason}: {listing(names, 20)}.")
    log.info(f"Learning from {counted(len(problem.y), 'row')}, split {_split_rule(problem)}.")
    for finding in problem.findings:
        log.warning(finding["message"])


def _split_rule(problem: Problem) -> str:
    roles, dependence = problem.roles, problem.dependence
    rules = [f"by {roles.group!r}"] if roles.group else []
    rules += [] if dependence.times is None else [f"in the order of {roles.time!r}"]
    if rules:
        return " and ".join(rules)
    random = "at random within each class" if isinstance(problem.target, Classes) else "at random"
    return random + ("" if dependence.groups is None else ", with identical rows kept together")


def _unfitted(problem: Problem, options: Options) -> Content:
    return Content(
        kind=problem.kind,
        schema=problem.schema,
        target=problem.target,
        roles=problem.roles,
        graph=b"",
        constant=problem.constant(slice(None)).tolist(),
        margin=[],
        summary={},
        options=options.to_json(),
        versions={name: version(name) for name in _LIBRARIES},
    )


def _summary(problem: Problem, outcome: Outcome, metric: str) -> dict[str, Any]:
    best, target = outcome.leaderboard[0], problem.target
    summary = {
        "task": target.task,
        "kind": problem.kind,
        "model": best["model"],
        "metric": metric,
        "score": best["score"],
        "interval": best["interval"],
        "baseline": outcome.metrics[metric]["baseline"],
        "rows": len(problem.y),
        "seconds": 0.0,
        "leaderboard": outcome.leaderboard,
        "findings": problem.findings,
        "split": {"rule": _split_rule(problem), "folds": outcome.folds},
        "metrics": outcome.metrics,
    }
    if isinstance(target, Classes):
        summary["confusion"] = outcome.scorer.confusion(outcome.predicted, target.labels)
    return summary


def _check_graph(model: Model, fitted: Fitted) -> None:
    """The graph is what gets saved, so it must agree with the estimator that was scored."""
    count = len(fitted.problem.y)
    rows = np.unique(np.linspace(0, count - 1, 500).astype(np.intp))
    expected, got = fitted.predict(rows), model.run(fitted.problem.x[rows])
    scale = 1 if model.classes is not None else np.std(fitted.problem.y, axis=0)
    gap = np.max(np.abs(got - expected) / scale)
    if not gap <= 1e-6:
        raise WingspanError(
            f"The ONNX form of {model.summary['model']} differs from the fitted learner by "
            f"{gap:.2g}, so it cannot be saved. Please report this, and choose another --model."
        )
