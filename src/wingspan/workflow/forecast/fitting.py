"""Fitting a forecast: read, plan the backtests, fit candidates, blend them, and make a model."""

import zlib
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from time import monotonic

import numpy as np

from wingspan.data.examples import Data
from wingspan.data.kinds import FORECAST
from wingspan.forecasting.backtests import plan_backtests
from wingspan.forecasting.cases import Describer
from wingspan.forecasting.graphs import model_graph
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.forecast import ForecastModel
from wingspan.model.forecast.evaluation import Hindcast, all_steps, forecast_from
from wingspan.model.forecast.scores import Outcomes
from wingspan.process_state import single_threaded_blas
from wingspan.workflow.forecast.choice import Chooser
from wingspan.workflow.forecast.members import NETWORKS, choose_members
from wingspan.workflow.forecast.reading import Series, read_series
from wingspan.workflow.forecast.search import Search
from wingspan.workflow.forecast.summary import announce, check_series, summarise
from wingspan.workflow.options import Options, Progress
from wingspan.workflow.reporting import check_outputs, repeating, save_outputs, versions
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.resume import ProgressStore

_CLOSING_SECONDS = 1.8  # For the blend, the intervals and the saved model.
_REPORT_SECONDS = 1.2
_TESTED_A_SECOND = 40_000  # The values that a model forecasts, at a low estimate.


def fit_forecast(data: Data, options: Options, progress: Progress, started: float) -> Model:
    check_outputs(data, options)
    with ProgressStore.claim(options) as store, single_threaded_blas():
        progress(0, "reading")
        series = read_series(data, options)
        schema, task, panel = series.schema, series.task, series.history.panel
        seconds = options.budget or FORECAST.budget
        members = choose_members(schema, options, seconds)
        backtests, findings = plan_backtests(schema, panel, options.seed), check_series(series)
        announce(series, backtests, findings)

        tested = int(max(50_000, 0.1 * seconds * _TESTED_A_SECOND))
        budget = Budget(seconds - min(0.4 * seconds, _closing(series, options, tested)), started)
        store.begin([_fingerprint(series)], options, budget)
        describer = Describer(schema, panel, any(each.name in NETWORKS for each in members))
        search = Search(describer, task, backtests, options, budget, store, progress)
        origins = np.concatenate(backtests.origins)
        outcomes = Outcomes.after(
            schema, task, panel, origins, -backtests.ages[origins].astype(float)
        )
        if options.report_file:  # Its import is slow, and must not hold up a stop.
            import_module("wingspan.report")
        with budget.running():
            search.run(members)
            if not search.results:  # The one learner that was asked for has been interrupted.
                raise KeyboardInterrupt

            progress(0.95, "finishing")
            choice = Chooser(search, outcomes).choose()
            summary = summarise(series, search, outcomes, choice, findings)
            graphs = [(search.results[name].export.graph, w) for name, w in choice.weights.items()]  # type: ignore[union-attr]
            content = Content(
                schema,
                task,
                series.roles,
                [0.0] * task.outputs,
                options.to_json(),
                versions(),
                summary,
            )
            model = ForecastModel(
                replace(content, graph=model_graph(describer, task, graphs, choice.bands))
            )
            if series.test:
                summary["test"] = all_steps(model, forecast_from(model, *series.test, tested))
                summary["findings"] += summary["test"]["findings"]
            summary["seconds"] = round(monotonic() - started, 2)
            hindcast = Hindcast(series.history, outcomes, choice.forecasts)
            save_outputs(model, options, partial(_report_page, model, hindcast, data, options))
    progress(1, "done")
    return model


def _closing(series: Series, options: Options, most_tested: int) -> float:
    """Estimate the seconds that are needed after the search."""
    values = len(series.test[1]) * series.task.width / 3 if series.test else 0
    testing = min(values, most_tested) / _TESTED_A_SECOND
    return _CLOSING_SECONDS + testing + (_REPORT_SECONDS if options.report_file else 0)


def _fingerprint(series: Series) -> int:
    panel, check = series.history.panel, zlib.crc32(repr(asdict(series.schema)).encode())
    for array in (panel.keys, panel.times, panel.values, panel.weights):
        check = check if array is None else zlib.crc32(np.ascontiguousarray(array).data, check)
    return check


def _report_page(model: ForecastModel, hindcast: Hindcast, data: Data, options: Options) -> bytes:
    from wingspan.report.forecasts import render_forecast

    return render_forecast(model, hindcast, repeating(data, options))
