"""`fit`."""

import logging
import time
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from wingspan.data.collection import held_out
from wingspan.data.examples import Request
from wingspan.data.labels import Classes
from wingspan.data.table import RECORDING, counted, listing
from wingspan.data.timeline import Timeline
from wingspan.errors import DataError, WingspanError
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.scoring import read_answers
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Context
from wingspan.workflow.clock import Clock
from wingspan.workflow.deciding import make_decider
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem, prepare
from wingspan.workflow.ranking import Outcome, rank
from wingspan.workflow.search import Progress, search
from wingspan.workflow.training import Fitted, Trainer

log = logging.getLogger(__name__)

_DEFAULT_METRIC = {"classification": "log_loss", "regression": "rmse"}
_LIBRARIES = ("wingspan", "lightgbm", "numpy", "onnx", "onnxruntime", "scikit-learn")


def fit(
    data: Any,
    target: Any = None,
    *,
    progress: Progress | None = None,
    started: float | None = None,
    **keywords: Any,
) -> Model:
    """Cross-validate the candidates on `data`, refit the best, and return it.

    `data` is a path, a DataFrame or `(X, y)`. The keywords are the command's options, such as
    `model="trees"`, `budget=60`, `group="patient"`, `drop=["a", "b"]` or `set={"alpha": 1}`.
    `progress` is called with the share of the work that is done and the name of the present step.
    The budget counts from `started`, a `time.monotonic()`; by default from now.
    """
    started, progress = started or time.monotonic(), progress or (lambda share, step: None)
    if hasattr(target, "shape") and np.ndim(target):  # fit(X, y), as in scikit-learn.
        data, target = (data, target), None
    options = Options.from_keywords({"target": target, **keywords})
    progress(0, "reading")
    problem = prepare(data, options)
    decider = make_decider(problem, options)
    _announce(problem, options)
    content, folds = _unfitted(problem, options), _outer_folds(problem, options)
    test, test_rows = _test_data(content, data, options)

    clock = Clock(options.budget or (60 if problem.kind == "table" else 300), started)
    candidates = choose_candidates(Context(problem, options, clock, test_rows))
    trials = search(
        [Trainer(problem, each, options) for each in candidates], folds, clock, progress
    )
    metric = options.metric or _DEFAULT_METRIC[problem.target.task]
    outcome = rank(trials, folds, metric, decider)

    progress(0.9, f"finishing {outcome.winner.trainer.candidate.name}")
    summary = _summary(problem, outcome, metric)
    content = replace(content, margin=outcome.margin, costs=outcome.costs, summary=summary)
    model = _freeze(outcome.winner.finish(clock), content)
    if test is not None:
        summary["test"] = model.evaluate(test, relabel=options.relabel, **vars(options.reading))
    summary["seconds"] = round(time.monotonic() - started, 2)
    progress(1, "done")
    return model


def _outer_folds(problem: Problem, options: Options) -> list[Fold]:
    # A network has time for one fold, and should not lose more rows to it than a score needs.
    count = (
        5 if problem.kind in ("table", "series") else int(np.clip(len(problem.y) // 2500, 5, 20))
    )
    folds = make_folds(problem.dependence, problem.strata(slice(None)), count, options.seed)
    if not folds:
        raise DataError(
            f"The rows cannot be split {_split_rule(problem)}: validation needs at least two "
            "groups, and two different times"
            + ", further apart than --window plus --horizon" * bool(problem.dependence.gap)
            + "."
        )
    return folds


def _test_data(content: Content, data: Any, options: Options) -> tuple[Any, int]:
    """The test data and its size. A fault in it should show now, not when the budget is spent."""
    test = held_out(data) if options.test is None else options.test
    if test is None:
        return None, 0
    if options.test is None:
        log.info(f"Only the training part is learned from; {test} is for testing.")
    request = Request(options.reading, scoring=True, relabel=options.relabel)
    try:
        answers = read_answers(content, test, request, lambda x: np.empty((len(x), 0)))
    except DataError as error:
        if options.test is not None:
            raise
        log.warning(f"There will be no test score. {error}")  # Nobody asked for one.
        return None, 0
    return test, len(answers.predicted)


def _announce(problem: Problem, options: Options) -> None:
    target = problem.target
    what = f"Task: {target.task} of {listing(target.columns)}"
    if isinstance(target, Classes):
        what += f" into {listing(target.labels)}"
        what += (
            "" if target.positive is None else f"; {target.labels[target.positive]!r} is positive"
        )
    log.info(what + ("." if options.stated_task else ". It was inferred; --task overrides it."))
    if problem.kind != "table":
        log.info(f"Kind: {', '.join(problem.schema.describe()[0])}.")
    by_reason = defaultdict(list)
    for name, use in problem.schema.describe():
        if use.startswith("left out"):
            by_reason[use.capitalize()].append(name)
    for reason, names in by_reason.items():
        hint = " --type COL=number, category or date keeps one." if "identifier" in reason else ""
        log.info(f"{reason}: {listing(names, 20)}.{hint}")
    log.info(f"Learning from {counted(len(problem.y), 'row')}, split {_split_rule(problem)}.")
    for finding in problem.findings:
        log.warning(finding["message"])


def _split_rule(problem: Problem) -> str:
    roles, dependence = problem.roles, problem.dependence
    rules = (
        ["by recording" if roles.group == RECORDING else f"by {roles.group!r}"]
        if roles.group
        else []
    )
    if dependence.times is not None:
        rules.append(
            f"in the order of {roles.time!r}" if roles.time else "in the order of the rows"
        )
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
    best = outcome.leaderboard[0]
    return {
        "task": problem.target.task,
        "kind": problem.kind,
        "model": best["model"],
        "metric": metric,
        "score": best["score"],
        "interval": best["interval"],
        "baseline": outcome.scores["metrics"][metric]["baseline"],
        "baseline_rule": "same as now" if getattr(problem.schema, "horizon", 0) else "constant",
        "rows": len(problem.y),
        "seconds": 0.0,
        "leaderboard": outcome.leaderboard,
        "findings": problem.findings,
        "split": {"rule": _split_rule(problem), "folds": outcome.folds},
        **outcome.scores,
    }


def _freeze(fitted: Fitted, content: Content) -> Model:
    """The graph is what gets saved, so it must agree with the learner that was scored."""
    problem, candidate = fitted.trainer.problem, fitted.trainer.candidate
    network, weights = candidate.checkpoint(fitted.steps) if candidate.checkpoint else (None, None)
    if isinstance(problem.x, Timeline):
        model = Model(replace(content, program=fitted.learner.to_program()))
        span = 4 if problem.x.has_clips else 1000  # A sample needs all those before it to be run.
    else:
        model = Model(replace(content, graph=fitted.graph(), network=network, weights=weights))
        span = len(problem.y)
    count = 500 if problem.kind == "table" else 8
    rows = np.unique(np.linspace(0, min(span, len(problem.y)) - 1, count).astype(np.intp))
    expected, got = fitted.predict(rows), model.run(problem.x[rows])
    scale = 1 if model.classes is not None else np.std(problem.y, axis=0)
    rounding = 4e-7 * np.abs(expected)  # Single precision, on a target far from zero.
    gap = np.max((np.abs(got - expected) - rounding) / scale)
    if not gap <= candidate.tolerance:
        raise WingspanError(
            f"The ONNX form of {candidate.name} differs from the fitted learner by {gap:.2g}, "
            "so it cannot be saved. Please report this, and choose another --model."
        )
    return model
