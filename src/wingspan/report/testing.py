"""The report of `evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from wingspan.data.examples import Data, Examples, Request
from wingspan.data.kinds import KINDS
from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadingKeywords, ReadOptions, Table, concatenate
from wingspan.evaluation.importance import Probe
from wingspan.files import StrPath, atomic_write
from wingspan.model import Model, scoring
from wingspan.model.forecast import ForecastModel, evaluation
from wingspan.report.command import evaluate_command
from wingspan.report.evidence import Evidence
from wingspan.report.forecasts import render_forecast
from wingspan.report.page import render

_MOST_CELLS = 10_000_000  # Of a table, that are kept for the report.
_PROBE_SECONDS = 3.0


def evaluate(
    model: Model,
    data: Data,
    y: Data | None = None,
    *,
    to: StrPath,
    labels: Data | None = None,
    by: str | Sequence[str] = (),
    relabel: Mapping[str, str] | None = None,
    **reading: Unpack[ReadingKeywords],
) -> dict[str, Any]:
    """Return what `model.evaluate` does, and write a report of it to the file `to`."""
    check_output(to, data, labels, option="The report")
    request = Request(
        ReadOptions.of(reading), scoring=True, relabel=relabel or {}, outputs=[Path(to)]
    )
    request = scoring.labelled_request(model.content, request, labels)
    options: dict[str, Any] = {
        name: value for name, value in reading.items() if value != getattr(ReadOptions, name)
    }
    options |= {name: value for name, value in [("by", by), ("relabel", relabel)] if value}
    options |= {} if labels is None else {"labels": labels}
    if isinstance(model, ForecastModel):
        scores, hindcast = evaluation.evaluate(model, data, y, request, by)
        with atomic_write(to) as stream:
            stream.write(
                render_forecast(model, hindcast, evaluate_command(data, to, options), scores)
            )
        return scores
    data, kept = (
        data if y is None else (data, y),
        _Kept(KINDS[model.content.schema.kind].form == "matrix"),
    )
    answers = scoring.read_answers(model.content, data, request, model.run, kept.add, by)
    scores = scoring.evaluate(model.content, answers, model.stream)
    evidence = Evidence(
        model,
        evaluate_command(data, to, options),
        answers.scorer,
        answers.predicted,
        table=concatenate(kept.tables) if kept.tables else answers.table,
        x=None if kept.is_table else kept.inputs[0],
        rows=answers.rows if kept.tables else None,
        probe=_probe(model, answers, kept),
        scores=scores,
        unseen=answers.unseen,
    )
    with atomic_write(to) as stream:
        stream.write(render(evidence))
    return scores


class _Kept:
    """What was read. Of a table too large to hold, only the inputs of ever fewer rows."""

    def __init__(self, is_table: bool) -> None:
        self.is_table = is_table
        self.inputs: list[Any] = []
        self.tables: list[Table] = []
        self.places = np.arange(0)  # Of the rows of `inputs`, among all.
        self._read, self._share, self._rng = 0, 1.0, np.random.default_rng(0)

    def add(self, chunk: Examples) -> None:
        places = self._read + np.arange(len(chunk.x))
        self._read += len(places)
        if self._share == 1:
            self.tables.append(chunk.table)
            self.inputs.append(chunk.x)
        else:
            keep = self._rng.random(len(places)) < self._share
            places = places[keep]
            self.inputs.append(chunk.x[keep])
        self.places = np.append(self.places, places)
        if self.is_table and len(self.places) * chunk.x.shape[1] > _MOST_CELLS:
            keep = self._rng.random(len(self.places)) < 0.5
            self.inputs, self.places = [np.concatenate(self.inputs)[keep]], self.places[keep]
            self.tables, self._share = [], self._share / 2


def _probe(model: Model, answers: scoring.Answers, kept: _Kept) -> Probe | None:
    if not model.content.schema.input_columns or len(model.content.schema.blank()) > 1:
        return None
    y, weights = answers.scorer.y, answers.scorer.bootstrap.weights
    usable = np.isin(answers.rows, kept.places) & (weights > 0)
    if answers.unseen:
        usable &= y < answers.predicted.shape[1]
    if not usable.any():
        return None
    x = np.concatenate(kept.inputs) if kept.is_table else kept.inputs[0]
    x = x[np.searchsorted(kept.places, answers.rows[usable])]
    return Probe(lambda rows: model.run({"x": rows}), x, y[usable], weights[usable], _PROBE_SECONDS)
