"""`fit`."""

import logging
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from wingspan.data.collection import held_out
from wingspan.data.outputs import check_output
from wingspan.data.schema import Request
from wingspan.errors import DataError, OptionError
from wingspan.evaluation.copies import fingerprints
from wingspan.evaluation.intervals import prediction_margin
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.files import atomic_write
from wingspan.launch import place
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.scoring import read_answers
from wingspan.workflow import chunked, curves
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Candidate, Context
from wingspan.workflow.options import Options
from wingspan.workflow.overlap import check_overlap
from wingspan.workflow.problem import Problem
from wingspan.workflow.reporting import report_page
from wingspan.workflow.search.budget import Clock
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.in_turn import in_turn
from wingspan.workflow.search.race import Race
from wingspan.workflow.search.resume import Journal
from wingspan.workflow.search.scheduler import Lab, Progress
from wingspan.workflow.search.torchrun import Team
from wingspan.workflow.search.workers import start_workers
from wingspan.workflow.select.assembly import finish
from wingspan.workflow.select.leaderboard import Outcome, rank
from wingspan.workflow.select.thresholds import Decider, make_decider
from wingspan.workflow.summary import announce, split_rule, summarise

log = logging.getLogger(__name__)

_DEFAULT_METRIC = {"classification": "log_loss", "regression": "rmse"}
_LIBRARIES = ("wingspan", "lightgbm", "numpy", "onnx", "onnxruntime", "scikit-learn")
_REPORT_SECONDS = 2.0


def fit(
    data: Any,
    target: Any = None,
    *,
    progress: Progress | None = None,
    started: float | None = None,
    **keywords: Any,
) -> Model:
    """Cross-validate the candidates on `data`, and return the best, or an ensemble of them.

    `data` is a path, a DataFrame or `(X, y)`. The keywords are the command's options, such as
    `model="trees"`, `budget=60`, `group="patient"`, `drop=["a", "b"]` or `set={"alpha": 1}`.
    With `output="m.wing"`, the model is saved there with its report beside it, and a killed run can
    `resume`; `report` is another path for the report, or False.
    Ctrl-C returns the best model so far.
    `progress` is called with the share of the work that is done and the name of the present step.
    The budget counts from `started`, a `time.monotonic()`; by default from now.
    """
    started, progress = started or time.monotonic(), progress or (lambda share, step: None)
    if hasattr(target, "shape") and np.ndim(target):  # fit(X, y), as in scikit-learn.
        data, target = (data, target), None
    options = Options.from_keywords({"target": target, **keywords})
    _check_outputs(data, options)
    progress(0, "reading")
    problem, large = chunked.prepare(data, options, progress)
    decider = make_decider(problem, options)
    announce(problem, options)
    study = Study(problem, options, large.folds if large else _outer_folds(problem, options))
    content = _unfitted(problem, options)
    test, test_rows = _test_data(problem, content, data, options, is_sample=bool(large))

    budget = options.budget or (60 if problem.kind == "table" else 300)
    closing = min(_REPORT_SECONDS, 0.1 * budget) * bool(options.report_file)
    seconds = budget * (1 if study.is_race else 0.95) - closing + (large.unbudgeted if large else 0)
    clock, team = Clock(seconds, started), Team(study) if place().ranks > 1 else None
    if team and not team.leads:
        return team.follow(clock, test_rows)

    with ExitStack() as stack:
        stack.enter_context(team.leading() if team else nullcontext())
        journal = Journal.open(problem, options, clock, large.stamps if large else [])
        stack.enter_context(journal.kept_if_useful())
        context = Context(problem, options, clock, test_rows, journal.remember, journal.keep)
        candidates = team.plan(context) if team else choose_candidates(context)
        workers = team or stack.enter_context(start_workers(study))
        stack.enter_context(clock.running())
        lab = Lab(study, workers, clock, journal, progress)
        _search(lab, large.learn(lab, candidates, progress) if large else candidates, test_rows)

        progress(0.95, "finishing")
        outcome, model = _choose(lab, content, decider)
        summary = model.content.summary
        assert isinstance(summary, dict)
        summary |= large.describe(lab, outcome) if large else {}
        if test is not None:
            summary["test"] = model.evaluate(test, relabel=options.relabel, **vars(options.reading))
        if options.report_file and not clock.stop.is_set():
            spare = max(clock.left, 0.03 * budget * (problem.kind == "table"))
            summary["learning_curve"] = curves.learning_curve(lab, spare)
        summary["seconds"] = round(time.monotonic() - started, 2)
        _write(model, lab, outcome, data)
    if team:
        team.hand_out(model)
    progress(1, "done")
    return model


def _check_outputs(data: Any, options: Options) -> None:
    if options.output:
        check_output(options.output, data, options.test)
    if report := options.report_file:
        check_output(report, data, options.test, option="The report")
        if options.output and report.resolve() == Path(options.output).resolve():
            raise OptionError(f"The report would replace the model, {report}. Name another file.")


def _write(model: Model, lab: Lab, outcome: Outcome, data: Any) -> None:
    """The report is drafted first, so that a full disk leaves the earlier pair as it was."""
    output, report = lab.study.options.output, lab.study.options.report_file
    with ExitStack() as stack:
        if report:
            page = report_page(model, lab, outcome, data)
            draft = stack.enter_context(atomic_write(report))
            draft.write(page)
            draft.flush()
        if output:
            model.save(output)
    if saved := [str(path) for path in (output, report) if path]:
        log.info(f"Saved {' and '.join(saved)}.")


def _search(lab: Lab, candidates: list[Candidate], test_rows: int) -> None:
    trials = [lab.enrol(candidate) for candidate in candidates]
    if lab.study.is_race:
        Race(lab, test_rows).run(trials)
    else:
        in_turn(lab, trials)


def _choose(lab: Lab, content: Content, decider: Decider) -> tuple[Outcome, Model]:
    """The best that can be finished."""
    problem, trials = lab.study.problem, list(lab.trials.values())
    metric = lab.study.options.metric or _DEFAULT_METRIC[problem.target.task]
    while True:
        outcome = rank(lab.study, trials, metric, decider)
        summary = summarise(problem, outcome, trials, metric)
        summary["training_curve"] = curves.training_curve(outcome.winner)
        content = replace(content, summary=summary)
        if problem.y.ndim == 1:
            content = replace(content, costs=decider.learn(outcome.rows, outcome.predicted))
        else:
            errors = outcome.predicted - problem.y[outcome.rows]
            content = replace(content, margin=prediction_margin(errors).tolist())
        if model := finish(lab, outcome.winner, content):
            summary["interrupted"] = lab.clock.stop.is_set()
            for finding in summary["findings"][len(problem.findings) :]:
                log.warning(finding["message"])
            return outcome, model


def _outer_folds(problem: Problem, options: Options) -> list[Fold]:
    # With many rows there is time for few folds, which should not lose more than a score needs.
    per_fold = {"table": 10_000, "series": len(problem.y)}.get(problem.kind, 2500)
    count = int(np.clip(len(problem.y) // per_fold, 5, 20))
    folds = make_folds(problem.dependence, problem.strata(slice(None)), count, options.seed)
    if not folds:
        raise DataError(
            f"The rows cannot be split {split_rule(problem)}: validation needs at least two "
            "groups, and two different times"
            + ", further apart than --window plus --horizon" * bool(problem.dependence.gap)
            + "."
        )
    return folds


def _test_data(
    problem: Problem, content: Content, data: Any, options: Options, is_sample: bool
) -> tuple[Any, int]:
    """The test data and its size. A fault in it should show now, not when the budget is spent."""
    test = held_out(data) if options.test is None else options.test
    if test is None:
        return None, 0
    if options.test is None:
        log.info(f"Only the training part is learned from; {test} is for testing.")
    request = Request(options.reading, scoring=True, relabel=options.relabel)
    try:
        answers = read_answers(content, test, request, fingerprints)
    except DataError as error:
        if options.test is not None:
            raise
        log.warning(f"There will be no test score. {error}")  # Nobody asked for one.
        return None, 0
    check_overlap(problem, answers, is_sample)
    return test, len(answers.predicted)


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
