"""The candidates of a forecast."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name

from wingspan.data.panel.schema import ForecastSchema
from wingspan.errors import MissingExtraError, OptionError, unknown
from wingspan.forecasting.features import LOCAL, Places
from wingspan.forecasting.learner import Forecaster, FromBetterStart, LocalMethod
from wingspan.workflow.options import Options

NETWORKS = ("tcn", "transformer", "gru")
# The global learners, the simplest first. Each has its class, its share of the time, and its lane.
_LEARNERS = {
    "linear": ("linear:LinearForecaster", 1, 0),
    "trees": ("trees:TreeForecaster", 4, 1),
    "mlp": ("mlp:GatedMLP", 3, 0),
    **dict.fromkeys(NETWORKS, ("networks:NetForecaster", 6, 0)),
}
NAMES = (*LOCAL, *_LEARNERS)

_ALIASES = {"statistics": "linear", "least-squares": "linear"}
_NETWORK_BUDGET = 240  # With a shorter budget, a temporal network would starve the others.


@dataclass(frozen=True)
class Member:
    name: str
    build: Callable[[Places], Forecaster]
    share: float  # Its claim on the time, against the others in its lane.
    lane: int = 0  # Two lanes run side by side if there are cores for both.


def choose_members(schema: ForecastSchema, options: Options, seconds: float) -> list[Member]:
    asked = _ALIASES.get(options.model, options.model)
    if asked not in ("auto", *NAMES):
        raise unknown("--model for a forecast:", asked, ["auto", *NAMES])
    if asked in NETWORKS and not find_spec("torch"):
        raise MissingExtraError(f"Training {asked}", "torch")
    names = [asked]
    if asked == "auto":
        names = [
            n for n in NAMES if n not in NETWORKS and (schema.seasons or n != "seasonal-naive")
        ]
        names += ["tcn"] if seconds >= _NETWORK_BUDGET and find_spec("torch") else []
    if options.device.startswith("cuda") and not set(names) & set(NETWORKS):
        raise OptionError(
            f"--device is for the temporal networks. Name one with --model: {', '.join(NETWORKS)}."
        )
    return [_member(name, options, len(names) > 1) for name in names]


def _member(name: str, options: Options, is_one_of_many: bool) -> Member:
    if name in LOCAL:
        if options.set:
            raise OptionError(f"--set: {name} has no settings.")
        return Member(name, lambda _: LocalMethod(name), 0)
    jobs = max(1, options.cores - is_one_of_many)
    given = {"random_state": options.seed, "n_jobs": jobs, "device": options.device}
    if name in NETWORKS:
        given |= {"architecture": name, "n_jobs": 1 if is_one_of_many else jobs}
    path, share, lane = _LEARNERS[name]
    learner = resolve_name(f"wingspan.forecasting.{path}")
    declared = [each.name for each in fields(learner)]
    settable = [each for each in declared if each not in ("places", *given)]
    for setting, value in options.set.items():
        if setting not in settable:
            raise unknown(f"--set for {name}:", setting, settable)
        if setting != "optimizer" and not (isinstance(value, int | float) and value >= 0):
            raise OptionError(f"--set {setting} is a number of 0 or more, not {value!r}.")
    settings = {key: value for key, value in given.items() if key in declared}
    build = partial(learner, **settings, **options.set)
    return Member(name, lambda places: FromBetterStart(build(places)), share, lane)
