"""`Model`: predicts through ONNX Runtime, and through nothing else."""

import codecs
import gzip
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from wingspan import files
from wingspan.arrays import Floats
from wingspan.data.outputs import check_output
from wingspan.data.schema import Examples, Request
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.row import encode_row
from wingspan.data.table.schema import Schema
from wingspan.errors import ModelFileError, OptionError
from wingspan.evaluation.findings import is_doubtful
from wingspan.model import content as wing
from wingspan.model.live import Live
from wingspan.model.output import prediction_columns, write_csv
from wingspan.runtime import GRAPH_ERRORS, open_session
from wingspan.tasks.decisions import decide
from wingspan.tasks.labels import Classes

if TYPE_CHECKING:
    from wingspan.streaming import Program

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
    """

    def __init__(self, content: wing.Content) -> None:
        self.content = content
        self._session = None if content.program else open_session(content.graph)
        # Batches bound the memory. A linear model spreads each text over thousands of columns.
        self._table_batch = 64 if "text" in getattr(content.schema, "kinds", ()) else 1024

    def __repr__(self) -> str:
        summary = self.summary
        low, high = summary["interval"]
        return (
            f"<Model {summary['model']}: {summary['metric']} {summary['score']:.4g} "
            f"(95% interval {low:.4g} to {high:.4g}; baseline {summary['baseline']:.4g})"
            + ", doubtful: a leak is suspected" * is_doubtful(summary["findings"])
            + ">"
        )

    def _repr_html_(self) -> str:
        from wingspan.model.notebook import summary_html

        return summary_html(self.summary)

    def __reduce__(self) -> tuple[type["Model"], tuple[wing.Content]]:
        return Model, (self.content,)  # A session cannot be sent to another process.

    @property
    def task(self) -> str:
        return self.content.target.task

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of `predict_proba`'s columns."""
        target = self.content.target
        return target.values if isinstance(target, Classes) else None

    @property
    def summary(self) -> Mapping[str, Any]:
        """Scores, leaderboard and findings, as `fit --json` prints them."""
        return self.content.summary

    def inspect(self) -> dict[str, Any]:
        """The summary, with the columns, classes, options and versions."""
        content = self.content
        return {
            **content.summary,
            "format_version": content.version,
            "target": list(content.target.columns),
            "classes": list(content.target.labels) if isinstance(content.target, Classes) else None,
            "inputs": dict(content.schema.describe()),
            "costs": content.costs,
            "roles": asdict(content.roles),
            "options": content.options,
            "versions": content.versions,
        }

    def predict(self, data: Any, **reading: Any) -> NDArray[Any]:
        """A label or value for each example; a row of values where there are several targets."""
        outputs = self._outputs(data, reading)
        if self.classes is not None:
            return np.asarray(self.classes[decide(outputs, self.content.costs)])
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_proba(self, data: Any, **reading: Any) -> Floats:
        """Probabilities, of shape (examples, classes)."""
        if self.classes is None:
            raise OptionError("A regression model has no probabilities. See `predict_interval`.")
        return self._outputs(data, reading)

    def predict_interval(self, data: Any, **reading: Any) -> tuple[Floats, Floats]:
        """The low and high ends of the 90% prediction intervals, each shaped like `predict`."""
        if self.classes is not None:
            raise OptionError("A classifier has no prediction intervals. See `predict_proba`.")
        values, margin = self.predict(data, **reading), np.array(self.content.margin)
        return values - margin, values + margin

    def write_predictions(
        self, data: Any, out: files.StrPath | TextIO, keep: Sequence[str] = (), **reading: Any
    ) -> int:
        """Write what `wingspan predict` does, chunk by chunk, and return the number of rows."""
        keep = [keep] if isinstance(keep, str) else keep
        chunks = (
            prediction_columns(self.content, examples.table, self.run(examples.x), keep)
            for examples in self._read(data, reading)
        )
        if hasattr(out, "write"):
            return write_csv(chunks, out)  # type: ignore[arg-type]
        check_output(out, data, option="The output")
        with files.atomic_write(out) as raw:
            is_gzip = str(out).lower().endswith(".gz")
            with gzip.GzipFile("", "wb", 6, raw) if is_gzip else nullcontext(raw) as binary:
                return write_csv(chunks, codecs.getwriter("utf-8")(binary))  # type: ignore[arg-type]

    def evaluate(
        self, data: Any, y: Any = None, *, relabel: Mapping[str, str] | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Scores on labelled data, or on `X` and `y`, as `evaluate --json` prints them.

        `relabel` maps labels in the data to the model's spelling of them.
        """
        from wingspan.model.scoring import evaluate, read_answers  # `predict` needs no SciPy.

        request = Request(ReadOptions.of(reading), scoring=True, relabel=relabel or {})
        data = data if y is None else (data, y)
        return evaluate(self.content, read_answers(self.content, data, request, self.run))

    def save(self, path: files.StrPath) -> None:
        """Write a `.wing` file. If that fails, an earlier file at `path` stays whole."""
        wing.write(self.content, path)

    def stream(self) -> Live:
        """A fresh live run of a model of sensor recordings or video."""
        self._program()
        if self.content.kind == "series":
            from wingspan.model.live_series import LiveSeries

            return LiveSeries(self.content)
        from wingspan.model.live_video import LiveVideo

        return LiveVideo(self.content)

    def export(self, path: files.StrPath) -> list[str]:
        """Write one ONNX file from raw inputs to predictions. Returns notes on what it lacks."""
        from wingspan.model.export import whole_graph

        graph, notes = whole_graph(self.content)
        with files.atomic_write(path) as stream:
            stream.write(graph)
        return notes

    def export_streaming(self, path: files.StrPath) -> None:
        """Write the step as a plain ONNX graph with its state as inputs and outputs."""
        from wingspan.model.export import streaming_graph

        graph = streaming_graph(self.content, self._program())
        with files.atomic_write(path) as stream:
            stream.write(graph)

    def run(self, x: Any) -> Floats:
        """The graph's outputs for inputs that the schema has already encoded."""
        if self._session is None:
            from wingspan.model.runner import Runner

            return Runner(self._program()).run(x)
        size = self._table_batch if x.ndim == 2 else 32 if x[0].size <= 2**15 else 8
        batches = (x[start : start + size] for start in range(0, len(x), size))
        try:
            outputs = [self._session.run(["y"], {"x": batch})[0] for batch in batches]
        except GRAPH_ERRORS as error:
            raise ModelFileError(f"The model's graph is damaged ({error}). Refit it.") from error
        return np.concatenate(outputs, dtype=np.float64)

    def _program(self) -> "Program":
        if self.content.program is None:
            raise OptionError(
                f"Only models of sensor recordings or video stream, and this one is for "
                f"{self.content.kind} data. Use `predict`."
            )
        return self.content.program

    def _read(self, data: Any, reading: Mapping[str, Any]) -> Iterator[Examples]:
        return self.content.schema.read(data, Request(ReadOptions.of(reading)))

    def _outputs(self, data: Any, reading: Mapping[str, Any]) -> Floats:
        schema = self.content.schema
        if (
            isinstance(schema, Schema)
            and not reading
            and (x := encode_row(schema, data)) is not None
        ):
            return self.run(x)
        return np.concatenate([self.run(examples.x) for examples in self._read(data, reading)])


def load(path: files.StrPath) -> Model:
    """Open a `.wing` file. No code from the file is run."""
    try:
        model = Model(wing.read(path))
        _check(model)
    except ModelFileError:
        raise
    except _NONSENSE as error:
        raise files.damaged(path, error) from error
    return model


def _check(model: Model) -> None:
    """Raise now, rather than in use, if the manifest does not describe the graph."""
    content = model.content
    model.inspect()
    repr(model)
    if getattr(content.target, "positive", None) not in (None, 0, 1):
        raise ValueError("its positive class is none of two")
    outputs = len(content.margin if model.classes is None else model.classes)
    if model.run(content.schema.blank()).shape != (1, outputs) or len(content.constant) != outputs:
        raise ValueError("its graph gives other outputs than it lists")
