"""`fit`: read, split, encode, fit candidates, choose, and make a `Model`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, Literal, Never

from numpy.typing import ArrayLike

from wingspan.data.examples import Data
from wingspan.evaluation.custom import MetricFunction
from wingspan.files import StrPath
from wingspan.launch import place
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.disagreement import DISAGREES
from wingspan.process_state import kept_start_method, kept_warning_filters
from wingspan.workflow import curves, notebook
from wingspan.workflow.candidates import choose_candidates, encode
from wingspan.workflow.candidates.base import Context
from wingspan.workflow.dataset import read_dataset
from wingspan.workflow.forecast.fitting import fit_forecast
from wingspan.workflow.labelling import labels_for_test
from wingspan.workflow.limits import Limiter, limiter_for
from wingspan.workflow.options import Name, Options, Progress, Role
from wingspan.workflow.problem import Problem
from wingspan.workflow.profiling import add_profile
from wingspan.workflow.random_score import random_score, reserve_for_random_score
from wingspan.workflow.reporting import check_outputs, versions, write_outputs
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.resume import ProgressStore, fingerprint
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.strategy import search
from wingspan.workflow.search.torchrun import Torchrun, processes
from wingspan.workflow.select.assembly import finish
from wingspan.workflow.select.leaderboard import Outcome, rank
from wingspan.workflow.select.smoothing import add_smoothing
from wingspan.workflow.summary import announce, summarise

log = logging.getLogger(__name__)

_REPORT_SECONDS = 2.0


def fit(
    data: Data,
    target: Name | Sequence[Name] | ArrayLike | None = None,
    *,
    test: Data | None = None,
    labels: Data | None = None,
    unlabelled: str | None = None,
    model: StrPath = "auto",
    budget: float | None = None,
    task: str | None = None,
    kind: str | None = None,
    metric: str | MetricFunction | None = None,
    coverage: float | None = None,
    split: Literal["auto", "random"] = "auto",
    group: Role = None,
    time: Role = None,
    weight: Role = None,
    sequence: Name | None = None,
    window: int | None = None,
    horizon: int | None = None,
    known: Name | Sequence[Name] | None = None,
    drop: Name | Sequence[Name] | None = None,
    type: Mapping[Name, str] | None = None,
    positive: object = None,
    relabel: Mapping[str, str] | None = None,
    set: Mapping[str, object] | None = None,
    cost: Mapping[Any, float] | None = None,
    threshold: float | Literal["auto"] | None = None,
    size: int | None = None,
    pretrained: bool = True,
    encoder: StrPath | None = None,
    device: str = "auto",
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    simplest: bool = False,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    output: StrPath | None = None,
    report: StrPath | bool = True,
    resume: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: Literal["point", "comma"] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    sheet: str | None = None,
    skip_unreadable: bool = False,
    progress: Progress | None = None,
    started: float | None = None,
    **unknown: Never,
) -> Model:
    """Cross-validate candidates on `data`, and return the best, or an ensemble of them.

    Ctrl-C returns the best model so far. The keywords are the options of `wingspan fit`.

    Args:
        data: A path, a DataFrame, an array, or `(X, y)`.
        target: The column or columns to predict, or `y` as in scikit-learn.
        test: Data to score on as well. Nothing is learned or chosen from it.
        labels, unlabelled: For recordings, sound or video, a table of `start`, `end` and `label`;
            and the class of the time that has no label, or `ignore` to leave it out.
        model: `auto`, a learner such as `logistic`, `cnn` or `timm:NAME`, or a saved model.
        budget: The seconds to spend. The default is 60 for a table, and otherwise 300.
        task, kind: What is predicted, and the kind of data. Both are inferred by default.
        metric: What to fit for and choose by. The default is `log_loss` or `rmse`. A function such
            as those of `sklearn.metrics` chooses among the candidates.
        coverage: The share of true values that prediction intervals hold. The default is 0.9.
        split: `auto` splits by a date, by the row order or by an identifier where a random split
            would flatter the model. `random` never does. `group` and `time` override both.
        group, time, weight: A column, or a value for each example. No group is ever split,
            validation rows are later than training rows, and weights count in fits and scores.
        sequence, window: The column that tells recordings or series apart, and how many samples
            or periods an answer looks back on.
        horizon, known: How many periods ahead to forecast, and the columns whose future values
            will be known by then.
        drop, type: Columns to leave out, and columns to read as `number`, `category`, `date`
            or `text`.
        positive: The positive class of two. The default is the rarer.
        relabel: A new label for each old one, in the training data and in the test data.
        set: Settings of the learner that `model` names.
        cost, threshold: What each `"TRUE:PREDICTED"` mistake costs, or the probability above which
            the positive class is predicted.
        size: The longest side that images are scaled to.
        pretrained: Whether pretrained weights may be used. Without them, nothing is downloaded.
        encoder: The sentence encoder for text: a model on the Hugging Face Hub, or a folder.
        device, jobs, scheduler: Where networks train, how many cores to use, and the address of a
            Dask cluster.
        seed: The seed of the splits and the learners.
        simplest: Keep the simplest model that is as good as the best within noise.
        max_size, max_latency: The most that the saved model may take, as bytes or as `"200kB"`,
            and the longest that one answer may take on one core, as seconds or as `"1ms"`.
        output, report, resume: Where to save the model; another path for its report, or False for
            none; and whether to go on with a run to that output that was cut short.
        encoding, separator, header, decimal, date_order, sheet: How a file is written, where the
            file does not show it.
        skip_unreadable: Leave out files that cannot be read, and list them.
        progress: Called with the share of the work that is done, and the present step. Without
            it, a notebook shows a bar and what was inferred.
        started: The `time.monotonic()` from which the budget counts. The default is now.
    """
    keywords = {**locals(), **unknown}
    for name in ("data", "progress", "started", "unknown"):
        del keywords[name]
    if getattr(target, "shape", ()):  # As in scikit-learn's fit(X, y).
        data, keywords["target"] = (data, target), None
    options = Options.from_keywords(keywords)
    run = fit_forecast if options.is_forecast else _follow if place().rank else _fit
    with kept_warning_filters(), kept_start_method(), notebook.shown(progress) as tell:
        return run(data, options, tell, started or monotonic())


def _fit(data: Data, options: Options, progress: Progress, started: float) -> Model:
    check_outputs(data, options)
    with ProgressStore.claim(options) as store:
        progress(0, "reading")
        dataset = read_dataset(data, options, progress)
        problem, ranks = dataset.problem, processes(options)
        announce(problem, options)
        content = _unfitted(problem, options)
        test, test_rows = dataset.check_test(content, data, options)
        budget = _budget(problem, options, started + dataset.unbudgeted)

        with ranks.leading(problem, test_rows):
            store.begin([fingerprint(problem), *dataset.stamps], options, budget)
            context = Context(
                problem,
                options,
                budget,
                test_rows,
                ranks.agreeing(store.remember),
                store.keep,
                bool(dataset.stamps),
            )
            problem = encode(context)
            candidates = choose_candidates(replace(context, problem=problem))

            runner = FoldRunner(problem, options, dataset.folds)
            with ranks.workers(runner, candidates) as workers, budget.running():
                spare = reserve_for_random_score(problem, budget)
                scheduler = Scheduler(runner, workers, budget, store, progress)
                limiter = limiter_for(scheduler, content, test_rows)
                candidates = limiter.admit(dataset.fit_on_all_rows(scheduler, candidates))
                search(scheduler, candidates, test_rows)

                progress(0.95, "finishing")
                outcome, model, summary = _choose(scheduler, content, limiter)
                summary |= dataset.describe(scheduler, outcome.winner)
                summary["importance"] = add_profile(model, scheduler)
                summary |= add_smoothing(model, scheduler, outcome)
                summary |= random_score(scheduler, outcome.winner, summary["metric"], spare)
                if test is not None:
                    _add_test_scores(model, summary, test, options)
                if options.report_file and not budget.stop.is_set():
                    summary["learning_curve"] = curves.learning_curve(scheduler)
                summary["seconds"] = round(monotonic() - started, 2)
                limiter.confirm(model, summary)
                write_outputs(model, scheduler, outcome, data)
    ranks.hand_out(model)
    progress(1, "done")
    return model


def _follow(data: Data, options: Options, progress: Progress, started: float) -> Model:
    """Under torchrun, train each network along with rank 0, which alone runs `_fit`."""
    dataset = read_dataset(data, options, progress)
    runner = FoldRunner(dataset.problem, options, dataset.folds)
    return Torchrun(options).follow(runner, _budget(dataset.problem, options, started))


def _budget(problem: Problem, options: Options, started: float) -> Budget:
    seconds = options.budget or problem.kind.budget
    closing = min(_REPORT_SECONDS, 0.1 * seconds) if options.report_file else 0
    return Budget(seconds - closing, started)


def _choose(
    scheduler: Scheduler, content: Content, limiter: Limiter
) -> tuple[Outcome, Model, dict[str, Any]]:
    """Finish the best contender that can be finished. The model holds the summary."""
    problem, metric = scheduler.runner.problem, scheduler.runner.problem.metric
    while True:
        trials = limiter.field()
        outcome = rank(scheduler.runner, trials, metric)
        summary = summarise(problem, scheduler.runner.options, outcome, trials, metric)
        summary["training_curve"] = curves.training_curve(outcome.winner)
        model = finish(scheduler, outcome, replace(content, summary=summary), limiter.allows_spread)
        if model and limiter.accepts(outcome.winner, model):
            if rule := model.content.task.decision_rule():  # A tuned threshold is known only now.
                summary["decision"] = summary.get("decision", {}) | rule
            summary["interrupted"] = scheduler.budget.stop.is_set()
            for finding in summary["findings"][len(problem.findings) :]:
                log.warning(finding["message"])
            return outcome, model, summary


def _add_test_scores(model: Model, summary: dict[str, Any], test: Data, options: Options) -> None:
    scores = model.evaluate(
        test, labels=labels_for_test(options), relabel=options.relabel, **vars(options.reading)
    )
    summary["test"] = scores
    summary["findings"] += [each for each in scores["findings"] if each["code"] == DISAGREES]


def _unfitted(problem: Problem, options: Options) -> Content:
    constant = problem.constant(slice(None)).tolist()
    return Content(
        problem.schema, problem.task, problem.roles, constant, options.to_json(), versions()
    )
