"""`Model`: predicts by running its saved graph, and through nothing else."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, Unpack

import numpy as np
from numpy.typing import NDArray

from wingspan import files
from wingspan.arrays import Floats, Inputs
from wingspan.data.examples import Data, Request
from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadingKeywords, ReadOptions, Table
from wingspan.errors import DataError, ModelFileError, OptionError, collected_warnings
from wingspan.evaluation.drift import Limits
from wingspan.evaluation.findings import is_doubtful
from wingspan.model import content as wing
from wingspan.model.graph_runner import GraphRunner
from wingspan.model.guard import BatchWatch
from wingspan.model.live import Live
from wingspan.model.live_kinds import start_live_run
from wingspan.model.output import write_predictions
from wingspan.runtime import GRAPH_ERRORS
from wingspan.tasks import Prediction
from wingspan.tasks.forecast import Forecast

if TYPE_CHECKING:
    import pandas as pd

_MOST_OUTPUTS = 500_000  # The outputs that are computed and decoded at once.
_CANNOT_FORECAST = (
    "This model does not forecast every step ahead. Use `predict`, or fit one that does with "
    "--horizon and without --kind."
)
_NONSENSE: tuple[type[Exception], ...] = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
    *GRAPH_ERRORS,
)


class Model:
    """A fitted model. Get one from `wingspan.fit` or `wingspan.load`.

    Wherever a method takes `data`, that is a path, a DataFrame or an array, and `reading` takes
    the options for files: `encoding`, `separator`, `header`, `decimal`, `date_order`, `sheet`,
    `skip_unreadable`.

    A method that predicts raises `DriftError` where most rows lie far from the training data in an
    input that matters, unless it is given `allow_drift=True`.
    """

    def __init__(self, content: wing.Content, threads: int | None = None) -> None:
        self.content, self._threads = content, threads
        content.schema.open(threads or 0)
        if content.program:
            from wingspan.model.runner import RecordingRunner

            self._run = RecordingRunner(content.program).run
        else:
            self._run = GraphRunner(content, threads).run

    def __repr__(self) -> str:
        summary = self.summary
        low, high = summary["interval"]
        return (
            f"<Model {summary['model']}: {summary['metric']} {summary['score']:.4g} "
            f"(95% interval {low:.4g} to {high:.4g}; baseline {summary['baseline']:.4g})"
            + (", doubtful: a leak is suspected>" if is_doubtful(summary["findings"]) else ">")
        )

    def _repr_html_(self) -> str:
        from wingspan.model.notebook import summary_html

        return summary_html(self.summary)

    def __reduce__(self) -> tuple[type["Model"], tuple[wing.Content, int | None]]:
        # A session cannot be sent to another process.
        return type(self), (self.content, self._threads)

    @property
    def task(self) -> str:
        return self.content.task.name

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.content.task.classes

    @property
    def summary(self) -> Mapping[str, Any]:
        """Scores, leaderboard and findings, as `fit --json` prints them."""
        return self.content.summary

    def inspect(self) -> dict[str, Any]:
        """Return the summary, with the columns, classes, options and versions."""
        content = self.content
        return {
            **content.summary,
            "format_version": content.version,
            **content.task.facts(),
            "inputs": dict(content.schema.describe()),
            "pretrained": content.pretrained,
            "roles": asdict(content.roles),
            "options": content.options,
            "versions": content.versions,
        }

    def infer(
        self, records: Data, *, allow_drift: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> Prediction:
        """Answer for data in memory: labels or values, probabilities, intervals and warnings.

        Nothing is ever opened as a path, so the records may come from a stranger. Warnings about
        them are returned in place of being logged. Several threads may call this at once.
        """
        if isinstance(records, str) and self.content.schema.is_text(""):
            records = [records]
        if isinstance(records, str | os.PathLike):
            raise DataError("`infer` takes records or arrays. To read a file, call `predict`.")
        with collected_warnings() as warnings:
            parts = list(self._predictions(records, reading, allow_drift, may_open=False))
        return replace(Prediction.join(parts), warnings=warnings)

    def predict(
        self, data: Data, *, allow_drift: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> NDArray[Any]:
        """Return a label or value for each example, or a row of values for several targets."""
        return np.concatenate(
            [part.value for part in self._predictions(data, reading, allow_drift)]
        )

    def predict_proba(
        self, data: Data, *, allow_drift: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> Floats:
        """Return the probabilities, in the shape (examples, classes)."""
        proba = Prediction.join(list(self._predictions(data, reading, allow_drift))).proba
        if proba is None:
            raise OptionError("A regression model has no probabilities. See `predict_interval`.")
        return proba

    def predict_interval(
        self, data: Data, *, allow_drift: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> tuple[Floats, Floats]:
        """Return the low and high ends of the prediction intervals, shaped like `predict`."""
        whole = Prediction.join(list(self._predictions(data, reading, allow_drift)))
        if whole.low is None or whole.high is None:
            raise OptionError("A classifier has no prediction intervals. See `predict_proba`.")
        return whole.low, whole.high

    def write_predictions(
        self,
        data: Data,
        out: files.StrPath | TextIO,
        keep: Sequence[str] = (),
        *,
        allow_drift: bool = False,
        **reading: Unpack[ReadingKeywords],
    ) -> int:
        """Write what `wingspan predict` does, chunk by chunk, and return the number of rows."""
        keep = [keep] if isinstance(keep, str) else keep
        outputs = [Path(out)] if isinstance(out, str | os.PathLike) else []
        for path in outputs:
            check_output(path, data, option="The output")
        request = Request(ReadOptions.of(reading), outputs=outputs)
        return write_predictions(self.content, self._chunks(data, request, allow_drift), out, keep)

    def forecast(
        self, history: Data, future: Data | None = None, **reading: Unpack[ReadingKeywords]
    ) -> "pd.DataFrame":
        """Forecast each series from the end of its history, for a model fitted with `horizon=N`.

        The result has N rows for each series: its name, the time that is forecast, `step`,
        `prediction`, `low` and `high`. `future` gives the `known` columns for those times.
        """
        raise OptionError(_CANNOT_FORECAST)

    def write_forecast(
        self,
        history: Data,
        out: files.StrPath | TextIO,
        future: Data | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> int:
        """Write what `wingspan forecast` does, and return the number of rows."""
        raise OptionError(_CANNOT_FORECAST)

    def evaluate(
        self,
        data: Data,
        y: Data | None = None,
        *,
        labels: Data | None = None,
        by: str | Sequence[str] = (),
        relabel: Mapping[str, str] | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> dict[str, Any]:
        """Score the model on labelled data, or on `X` and `y`, as `evaluate --json` does.

        `labels` is a table of `start`, `end` and `label`, for recordings, sound or video.
        `by` names columns, and each of their segments is scored too.
        `relabel` maps labels in the data to the model's spelling of them.
        """
        # `predict` needs no SciPy.
        from wingspan.model.scoring import evaluate, labelled_request, read_answers

        request = Request(ReadOptions.of(reading), scoring=True, relabel=relabel or {})
        request = labelled_request(self.content, request, labels)
        data = data if y is None else (data, y)
        answers = read_answers(self.content, data, request, self.run, by=by)
        return evaluate(self.content, answers, self.stream)

    def check(self, data: Data, **reading: Unpack[ReadingKeywords]) -> dict[str, Any]:
        """Compare the inputs with those in training, as `check --json` does. It needs no labels.

        The findings are in the order of how much the model relies on their columns.
        """
        if (watch := self.watch()) is None:
            raise OptionError("This model is too old to hold a profile of its inputs. Refit it.")
        rows = 0
        for examples in self.content.schema.read(data, Request(ReadOptions.of(reading))):
            watch.add(examples.x, examples.table)
            rows += len(examples.table)
        drifts = (each for each in watch.drifts() if each.kind != "odd rows")
        return {"rows": rows, "findings": [each.finding() for each in drifts]}

    def explain(
        self,
        data: Data,
        *,
        background: Data | None = None,
        of: object = None,
        rows: Iterable[int] | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> "pd.DataFrame":
        """Say why each example got its prediction: `value` is `base` plus the `effect_` columns.

        `background` is data to compare the examples with, in place of typical values. `of` names
        the class, tag or target to explain, and `rows` picks examples by position, from 0.
        """
        from wingspan.model import explaining

        question = explaining.Question(data, background, of, rows)
        request = Request(ReadOptions.of(reading))
        found = explaining.explanations(self.content, self.run, question, request)
        return explaining.as_frame(self.content, found, data)

    def save(self, path: files.StrPath) -> None:
        """Write a `.wing` file. If that fails, an earlier file at `path` stays whole."""
        wing.write(self.content, path)

    def stream(self) -> Live:
        """Start a fresh live run of a model of sensor recordings, video or sound."""
        return start_live_run(self.content, self._run)

    def export(
        self,
        path: files.StrPath,
        *,
        int8: bool = False,
        test: Data | None = None,
        relabel: Mapping[str, str] | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> list[str]:
        """Write the model for other programs, from raw inputs to predictions, and return notes.

        A path that ends in `.c` gets C99 with its header beside it, and any other gets ONNX. For
        C, `int8` stores the weights as bytes, and `test` is labelled data on which to measure what
        that costs. It is read as in `evaluate`.
        """
        from wingspan.model.export.writing import write_export

        request = Request(ReadOptions.of(reading), scoring=True, relabel=relabel or {})
        return write_export(self, path, int8, test, request)

    def export_streaming(self, path: files.StrPath) -> None:
        """Write the step as a plain ONNX graph with its state as inputs and outputs."""
        from wingspan.model.export.writing import write_step

        write_step(self.content, path)

    def run(self, inputs: Inputs) -> Floats:
        """Return the calibrated outputs for inputs that the schema has already encoded."""
        return self.content.task.refined(self._run(inputs))

    def raw_outputs(self, inputs: Inputs) -> Floats:
        """Return what the graph itself gives for such inputs."""
        return self._run(inputs)

    @cached_property
    def limits(self) -> Limits | None:
        """What the inputs are compared with, unless the model is too old to hold a profile."""
        return Limits(self.content.profile, self.content.schema) if self.content.profile else None

    def watch(self) -> BatchWatch | None:
        """Start to watch one batch of inputs for drift."""
        return BatchWatch(self.limits, self.content.schema) if self.limits else None

    def _predictions(
        self, data: Data, reading: ReadingKeywords, allow_drift: bool, may_open: bool = True
    ) -> Iterator[Prediction]:
        inputs, limits = None if reading else self.content.schema.encode_one(data), self.limits
        # An odd row takes the longer way, which warns of it.
        if inputs and not (limits and limits.outside(np.asarray(inputs["x"])).any()):
            return iter([self.content.task.decode(self._run(inputs))])
        request = Request(ReadOptions.of(reading), may_open=may_open)
        return (prediction for _, prediction in self._chunks(data, request, allow_drift))

    def _chunks(
        self, data: Data, request: Request, allow_drift: bool
    ) -> Iterator[tuple[Table, Prediction]]:
        """Answer for the data in pieces whose size the width of the outputs bounds too."""
        task, watch = self.content.task, self.watch()
        for examples in self.content.schema.read(data, request):
            if watch:
                watch.add(examples.x, examples.table)
                if not allow_drift:
                    watch.refuse_if_grave()
            rows = np.arange(len(examples.table))
            # A sample of a recording needs all those before it, so recordings are not cut.
            count = 1 if self.content.program else -(-len(rows) * task.width // _MOST_OUTPUTS)
            for piece in map(examples.take, np.array_split(rows, count)):
                yield piece.table, task.decode(self._run(piece.inputs))
        if watch:
            watch.warn()


def load(path: files.StrPath, threads: int | None = None) -> Model:
    """Open a `.wing` file. No code from the file is run.

    The model predicts on `threads` threads, or by default on each core that the process may use.
    """
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise OptionError(f"`threads` is a whole number of 1 or more, not {threads!r}.")
    try:
        model = _model_of(wing.read(path), threads)
        _check(model)
    except ModelFileError:
        raise
    except _NONSENSE as error:
        raise files.damaged(path, error) from error
    return model


def _model_of(content: wing.Content, threads: int | None) -> Model:
    if not isinstance(content.task, Forecast):
        return Model(content, threads)
    from wingspan.model.forecast import ForecastModel

    return ForecastModel(content, threads)


def _check(model: Model) -> None:
    """Raise now, rather than in use, if the manifest does not describe the graph."""
    content = model.content
    if {column.name for column in content.schema.input_columns} - model.inspect()["inputs"].keys():
        raise ValueError("its layout lacks a column that it uses")
    outputs = model.raw_outputs(content.schema.blank())
    if (outputs.shape[1], len(content.constant)) != (content.task.width, content.task.outputs):
        raise ValueError("its graph gives other outputs than it lists")
    if len(content.patience) not in (0, len(content.task.class_names)):
        raise ValueError("its smoothing does not match its classes")
    content.task.decode(outputs)
    if watch := model.watch():
        watch.add(content.schema.blank()["x"])
