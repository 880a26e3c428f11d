"""`ForecastModel`: a `Model` that gives every step ahead."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, Unpack

import pyarrow as pa

from wingspan import files
from wingspan.data.examples import Data, Request
from wingspan.data.outputs import check_output
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.table.cells import ReadingKeywords, ReadOptions
from wingspan.errors import OptionError
from wingspan.model.forecast.table import ForecastTable
from wingspan.model.live import Live
from wingspan.model.model import Model
from wingspan.model.output import write_chunks
from wingspan.tasks.forecast import Forecast

if TYPE_CHECKING:
    import pandas as pd


class ForecastModel(Model):
    """A model that was fitted with `horizon=N`. Its `predict` gives step N for each row."""

    @property
    def schema(self) -> ForecastSchema:
        if not isinstance(self.content.schema, ForecastSchema):
            raise TypeError("its task is a forecast, and its kind is not")
        return self.content.schema

    @property
    def forecast_task(self) -> Forecast:
        assert isinstance(self.content.task, Forecast)
        return self.content.task

    @property
    def task(self) -> str:
        return self.content.task.learned_as

    def forecast(
        self, history: Data, future: Data | None = None, **reading: Unpack[ReadingKeywords]
    ) -> "pd.DataFrame":
        table = ForecastTable(self, history, future, Request(ReadOptions.of(reading)))
        return pa.concat_tables(map(pa.table, table.chunks(as_text=False))).to_pandas()

    def write_forecast(
        self,
        history: Data,
        out: files.StrPath | TextIO,
        future: Data | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> int:
        outputs = [Path(out)] if isinstance(out, str | os.PathLike) else []
        for path in outputs:
            check_output(path, history, future, option="The output")
        table = ForecastTable(
            self, history, future, Request(ReadOptions.of(reading), outputs=outputs)
        )
        is_typed = any(path.suffix.lower() in (".parquet", ".pq") for path in outputs)
        return write_chunks(table.chunks(as_text=not is_typed), out)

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
        """Score what `predict` gives. The scores of all steps together are under `all_steps`."""
        from wingspan.model.forecast.evaluation import evaluate  # `forecast` needs no SciPy.

        request = Request(ReadOptions.of(reading), scoring=True, relabel=relabel or {})
        if labels is not None:
            raise OptionError("--labels gives classes, and this model forecasts numbers.")
        return evaluate(self, data, y, request, by)[0]

    def stream(self) -> Live:
        from wingspan.model.forecast.live import LiveForecast

        return LiveForecast(self)

    def check(self, data: Data, **reading: Unpack[ReadingKeywords]) -> NoReturn:
        raise OptionError(
            "A forecast follows each series' own recent level and scale, so it holds no profile "
            "to check them against. Run `wingspan evaluate` on recent history instead."
        )

    def export_streaming(self, path: files.StrPath) -> NoReturn:
        raise OptionError(
            "This model forecasts from a whole window, so it has no streaming step. Export it "
            "whole, or fit with --kind series for a model of one step that streams."
        )
