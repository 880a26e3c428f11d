"""The options of `fit`."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import chain, count
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from joblib import cpu_count
from numpy.typing import ArrayLike

from wingspan.data.examples import Data
from wingspan.data.kinds import FORECAST, KINDS, implied_kind
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import OptionError, unknown
from wingspan.evaluation.custom import MetricFunction
from wingspan.files import StrPath, is_replaceable
from wingspan.launch import place
from wingspan.tasks import TASKS, Classification, Regression
from wingspan.tasks.forecast import Forecast
from wingspan.units import read_bytes, read_seconds

Name = str | int  # A column's name, or its number counted from 1.
Role = Name | ArrayLike | None  # A column, or a value for each example.
Progress = Callable[[float, str], None]  # It is told the share that is done, and the present step.

_UNRECORDED = ("reading", "output", "report", "resume", "scheduler")
_RANGES = {"size": (1, 4096), "window": (2, 2**16), "horizon": (1, 2**20), "seed": (0, 2**31 - 1)}


@dataclass(frozen=True)
class Options:
    """The checked options of one run. `fit` describes each."""

    target: Sequence[Name] = ()
    test: Data | None = None
    labels: Data | None = None
    unlabelled: str | None = None
    model: str = "auto"
    budget: float | None = None
    task: str | None = None
    kind: str | None = None
    metric: str | MetricFunction | None = None
    coverage: float | None = None
    split: str = "auto"
    group: Role = None
    time: Role = None
    weight: Role = None
    sequence: Name | None = None
    window: int | None = None
    horizon: int | None = None
    known: Sequence[Name] = ()
    drop: Sequence[Name] = ()
    type: Mapping[Name, str] = field(default_factory=dict)
    positive: object = None
    relabel: Mapping[str, str] = field(default_factory=dict)
    set: Mapping[str, Any] = field(default_factory=dict)
    cost: Mapping[Any, Any] = field(default_factory=dict)
    threshold: float | str | None = None
    size: int | None = None
    pretrained: bool = True
    encoder: str | None = None
    device: str = "auto"
    seed: int = 0
    jobs: int | None = None
    scheduler: str | None = None
    simplest: bool = False
    max_size: int | str | None = None
    max_latency: float | str | None = None
    output: StrPath | None = None  # Where to save the model, and beside it the report.
    report: StrPath | bool = True  # Another place for the report, or False for none.
    resume: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in keywords.items() if value is not None}
        for_files = [f.name for f in fields(ReadOptions)]
        known = [f.name for f in fields(cls) if f.name != "reading"] + for_files
        for name in given.keys() - known:
            raise unknown("option", name, known)
        reading = ReadOptions(**{name: given.pop(name) for name in for_files if name in given})
        for name in ("target", "drop", "known"):
            if isinstance(given.get(name), str | Integral):
                given[name] = [given[name]]
        for name in given.keys() & {"model", "encoder"}:
            given[name] = os.fspath(given[name])
        return cls(**given, reading=reading)

    def __post_init__(self) -> None:
        for name, choices in [
            ("task", list(TASKS)),
            ("kind", list(KINDS)),
            ("split", ["auto", "random"]),
        ]:
            if getattr(self, name) not in (None, *choices):
                raise unknown(f"--{name}", getattr(self, name), choices)
        self._check_metric()
        if self.budget is not None and not 0 < self.budget < math.inf:
            raise OptionError(f"--budget is a number of seconds above 0, not {self.budget}.")
        if self.jobs is not None and self.jobs < 1 and self.jobs != -1:
            raise OptionError(f"--jobs is 1 or more, or -1 for every core, not {self.jobs}.")
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and least <= int(value) <= most
            ):
                raise OptionError(
                    f"--{name} is a whole number from {least} to {most:,}, not {value}."
                )
        if not re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", str(self.device)):
            raise OptionError(f"--device is auto, cpu, cuda or cuda:N, not {self.device!r}.")
        if self.set and self.model == "auto":
            raise OptionError("--set passes a setting to one learner. Name it with --model.")
        if not self.pretrained and (self.encoder or self.model.startswith("timm:")):
            raise OptionError(f"--no-pretrained rules out {self.encoder or self.model}.")
        if self.is_limited and self.is_forecast:
            raise OptionError(
                "--max-size and --max-latency do not apply to a forecast of many steps. "
                "--simplest or --model gives a smaller one."
            )
        if self.resume and not self.output_file:
            raise OptionError("--resume needs the `output` file of the run that it goes on with.")

    def _check_metric(self) -> None:
        if name := self.metric_name:
            if not any(task.has_metric(name) for task in TASKS.values()) or (
                ":" in name and not name.startswith("pinball")
            ):
                names = (m for task in TASKS.values() for m in (*task.metrics, *task.other_metrics))
                raise unknown("--metric", name, list(dict.fromkeys(names)))
            if self.task and not TASKS[self.task].has_metric(name):
                raise OptionError(f"--metric {name} does not apply to --task {self.task}.")
        if self.coverage is not None and not 0 < self.coverage < 1:
            raise OptionError(f"--coverage is between 0 and 1, such as 0.9, not {self.coverage}.")

    @property
    def metric_name(self) -> str | None:
        """The metric, unless it is a function."""
        return None if self.metric is None or callable(self.metric) else str(self.metric)

    @property
    def output_file(self) -> Path | None:
        """`output`, unless it is a pipe or a device, which can have nothing beside it."""
        return Path(self.output) if self.output and is_replaceable(self.output) else None

    @property
    def report_file(self) -> Path | None:
        if not isinstance(self.report, bool):
            return Path(self.report)
        return self.usual_report if self.report else None

    @property
    def usual_report(self) -> Path | None:
        """The first name beside the model that no file of the user's has."""
        if not (output := self.output_file):
            return None
        usual = [output.name.removesuffix(".wing") + ".html", f"{output.name}.report.html"]
        names = chain(usual, (f"{output.name}.report-{number}.html" for number in count(2)))
        return next(page for page in map(output.with_name, names) if not _is_foreign(page))

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.output_file, self.report_file) if path]

    @property
    def given_for_kinds(self) -> list[str]:
        """Those options that were given, of the ones that only some kinds of data take."""
        names = dict.fromkeys(name for kind in KINDS.values() for name in kind.options)
        given = {name: getattr(self, name) for name in names} | {"known": self.known or None}
        return [name for name, value in given.items() if value is not None]

    @property
    def implies_recordings(self) -> bool:
        """Whether an option shows that a table holds recordings."""
        return bool(self.window or self.unlabelled) or self.labels is not None

    @property
    def target_names(self) -> list[str]:
        """The targets that are given by name, rather than by place."""
        texts = (each for each in self.target if isinstance(each, str))
        return [text for text in texts if not re.fullmatch(r"last|\d{1,3}", text)]

    @property
    def stated_task(self) -> str | None:
        """The task, where an option gives or implies it."""
        # Several tasks may share a metric. The later are the more general, but take one target.
        order = list(TASKS.values())[:: 1 if len(self.target) > 1 else -1]
        order.sort(key=lambda task: task is Forecast)
        by_metric = next((each for each in order if each.has_metric(self.metric_name or "")), None)
        stated = TASKS[self.task] if self.task else by_metric
        if stated is Forecast and not self.is_forecast:
            raise OptionError("MASE, WAPE and --task forecast need --horizon, and no other --kind.")
        if self.horizon and stated and not issubclass(stated, Regression):
            raise OptionError("--horizon forecasts numbers, and cannot classify.")
        implied = (
            Regression
            if self.horizon or self.coverage
            else None
            if self.positive is None
            else Classification
        )
        return task.name if (task := stated or implied) else None

    @property
    def stated_kind(self) -> str | None:
        return self.kind or (FORECAST.name if self.horizon else implied_kind(self.given_for_kinds))

    @property
    def is_forecast(self) -> bool:
        return self.stated_kind == FORECAST.name

    @property
    def size_limit(self) -> float:
        """`max_size` in bytes, or infinity."""
        return math.inf if self.max_size is None else read_bytes(self.max_size, "--max-size")

    @property
    def latency_limit(self) -> float:
        """`max_latency` in seconds, or infinity."""
        given = self.max_latency
        return math.inf if given is None else read_seconds(given, "--max-latency")

    @property
    def is_limited(self) -> bool:
        return min(self.size_limit, self.latency_limit) < math.inf

    @property
    def cores(self) -> int:
        if self.jobs not in (None, -1):
            return self.jobs or 1
        return max(1, int(cpu_count()) // place().ranks_here)

    def to_json(self) -> dict[str, Any]:
        """Return a record of the run. Data that was passed as an option is only named."""
        record = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _UNRECORDED}
        return {name: _plain(value) for name, value in (record | asdict(self.reading)).items()} | {
            name: "(values)"
            for name in ("test", "labels", "group", "time", "weight")
            if not isinstance(record[name], str | int | os.PathLike | None)
        }


def _is_foreign(page: Path) -> bool:
    """Whether a file of the user's has the name that the report would get."""
    if not page.is_file():
        return page.exists()
    with page.open("rb") as stream:
        return b'<meta name="generator" content="Wingspan">' not in stream.read(500)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, str | int | None) else str(value)
