"""The declared form of a `.wing` file's manifest, against which every file is checked."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from wingspan.data.roles import Roles
from wingspan.evaluation.events import EventScores
from wingspan.evaluation.findings import Finding
from wingspan.evaluation.profile import Profile

Count = Annotated[int, Meta(ge=0)]


class _Metric(TypedDict):
    value: float
    low: float
    high: float
    baseline: float


class _Entry(TypedDict):
    model: str
    score: float
    interval: tuple[float, float]
    folds: Count
    seconds: float
    predict_seconds: NotRequired[float]


class _Confusion(TypedDict):
    classes: list[str]
    counts: list[list[float]]
    low: list[list[float]]
    high: list[list[float]]


class _Curve(TypedDict):
    model: str
    points: Annotated[list[dict[str, float]], Meta(min_length=2)]


class _SplitRule(TypedDict):
    rule: str
    folds: Count
    by: NotRequired[Literal["random", "group", "time", "order"]]
    columns: NotRequired[list[str]]
    reason: NotRequired[str]  # It is there if `auto` left the random split.


class _Gain(TypedDict):
    metric: str
    value: float
    low: float
    high: float
    rule: str
    rule_score: float


class _Decision(TypedDict):
    positive: str | None
    threshold: float | None
    cost: NotRequired[_Metric]


class _Scores(TypedDict):
    rows: Count
    baseline_rule: str
    metrics: dict[str, _Metric]
    findings: list[Finding]
    confusion: NotRequired[_Confusion | None]
    gain: NotRequired[_Gain]
    decision: NotRequired[_Decision]
    events: NotRequired[EventScores]


class _Costed(TypedDict):
    score: float | None
    size: Annotated[int, Meta(gt=0)]
    latency: Annotated[float, Meta(gt=0)]


class _Limited(_Costed):
    max_size: Annotated[float, Meta(gt=0)] | None
    max_latency: Annotated[float, Meta(gt=0)] | None
    folds: int
    candidates: list[_Costed]


class Summary(_Scores):
    """The keys of a model's summary that Wingspan itself reads again. It may hold more."""

    task: str
    kind: str
    model: str
    metric: str
    score: float
    interval: tuple[float, float]
    baseline: float
    seconds: float
    leaderboard: Annotated[list[_Entry], Meta(min_length=1)]
    split: _SplitRule
    random_score: NotRequired[float]
    loss: NotRequired[str]
    importance: NotRequired[dict[str, float]]
    members: NotRequired[dict[str, Annotated[float, Meta(ge=0)]]]
    failures: NotRequired[dict[str, str]]
    training_curve: NotRequired[_Curve | None]
    learning_curve: NotRequired[_Curve | None]
    test: NotRequired[_Scores]
    limits: NotRequired[_Limited]


class Manifest(Struct):
    """`schema` and `target` are checked against the classes that `kind` and `task` name."""

    kind: str
    schema: dict[str, Any]
    task: str
    target: dict[str, Any]
    roles: Roles
    constant: list[float]
    summary: dict[str, Any]
    options: dict[str, Any]
    versions: dict[str, str]
    pretrained: dict[str, str | None]
    network: dict[str, Any] | None
    program: dict[str, Any] | None
    profile: Profile | None = None
    patience: list[Annotated[float, Meta(ge=0)]] = []


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """Bring the manifest of an earlier format version up to the present one."""
    if int(manifest["format_version"]) >= 3:
        return manifest
    # Versions 1 and 2 kept costs or one margin beside the target, and recorded no licences.
    bands = [{"knots": [0], "below": [each], "above": [each]} for each in manifest["margin"]]
    calibration = {"bands": bands} if bands else {"costs": manifest["costs"]}
    name = manifest["summary"]["model"]
    pretrained = {name.split()[0].removesuffix("+cnn"): None} if name.startswith("timm:") else {}
    return manifest | {"target": manifest["target"] | calibration, "pretrained": pretrained}
