"""From the evidence to one HTML file."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import wingspan
from wingspan.data.table.cells import IN_MEMORY
from wingspan.errors import counted
from wingspan.evaluation.findings import is_doubtful
from wingspan.model import Model, wording
from wingspan.report import classes, learning, mistakes, quantities, tags, timelines
from wingspan.report.charts import COLOURS
from wingspan.report.costs import cost_charts
from wingspan.report.effect_curves import effect_curves
from wingspan.report.evidence import Evidence
from wingspan.report.regions import regions
from wingspan.report.segments import segments
from wingspan.tasks import is_loss

# Control characters, and those that would turn the text after them around.
_UNSHOWN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(evidence: Evidence) -> bytes:
    return fill("page.html", _facts(evidence) | _parts(evidence))


def fill(template: str, values: dict[str, Any]) -> bytes:
    environment = Environment(
        loader=PackageLoader("wingspan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "percent": wording.percent,
        "score": wording.score,
        "whole": _whole,
        "counted": counted,
        "duration": _duration,
        "short": _short,
    }
    environment.globals |= {"wording": wording, "COLOURS": COLOURS, "is_loss": is_loss}
    html = environment.get_template(template).render(values)
    return _UNSHOWN.sub("\ufffd", html).encode()


def common_facts(
    model: Model, source: str, command: str, scores: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return what every report shows. `scores` are those on test data, in a report of them."""
    return {
        "content": model.content,
        "summary": model.summary,
        "scores": scores or model.summary,
        "is_test": scores is not None,
        "doubtful": is_doubtful((scores or model.summary)["findings"]),
        "source": "" if source == IN_MEMORY else PurePath(source).name,
        "command": command,
        "version": wingspan.__version__,
    }


def _facts(evidence: Evidence) -> dict[str, Any]:
    common = common_facts(evidence.model, evidence.table.source, evidence.command, evidence.scores)
    return common | {
        "noun": evidence.noun,
        "labels": evidence.labels,
        "positive": classes.positive_class(evidence),
        "examples": len(evidence.y),
        "is_weighted": bool((evidence.mass != 1).any()),
    }


def _parts(evidence: Evidence) -> dict[str, Any]:
    schema, summary = evidence.model.content.schema, evidence.model.summary
    parts: dict[str, Any] = dict.fromkeys(["breakdown", "tags", "targets", "stretches"])
    if evidence.labels:
        found = parts["breakdown"] = classes.breakdown(evidence)
        charts = [classes.roc(evidence, found.scores), classes.calibration(evidence)]
    elif evidence.tags:
        parts["tags"], charts = tags.tag_scores(evidence), []
    else:
        parts["targets"] = quantities.target_scores(evidence)
        charts = [*quantities.residual_charts(evidence)]
    parts["charts"] = list(filter(None, [*charts, regions(evidence)]))

    parts["importance"], parts["segments"] = evidence.importance, segments(evidence)
    parts["effect_curves"] = effect_curves(evidence)
    ranked = [effect.name for effect in parts["importance"].effects] if parts["importance"] else []
    names = ranked or [column.name for column in schema.input_columns]
    is_run = schema.labels_each_sample
    parts["mistakes"] = [] if is_run and not evidence.tags else mistakes.worst(evidence, names)
    parts["timelines"] = timelines.value_timelines(evidence) if is_run and parts["targets"] else []
    if is_run and evidence.labels:
        parts["stretches"], parts["class_colours"] = timelines.class_timelines(evidence)

    curves = learning.training_chart(summary), learning.data_chart(summary, evidence.noun)
    parts["curves"] = list(filter(None, curves))
    parts["costs"] = cost_charts(summary)
    parts["more_data"] = learning.more_data(summary, evidence.noun)
    return parts


def _whole(count: float) -> str:
    """A weighted count that is not nothing is not shown as 0."""
    return f"{count:.1g}" if 0 < count < 0.95 else f"{count:,.0f}"


def _duration(seconds: float) -> str:
    """Write a duration in a unit that suits it.

    >>> [_duration(seconds) for seconds in (0.00042, 0.25, 12.34, 5400)]
    ['0.42 ms', '250 ms', '12 s', '90 min']
    """
    scale, unit = (
        (1e3, "ms") if seconds < 0.995 else (1, "s") if seconds < 99.5 else (1 / 60, "min")
    )
    return f"{float(f'{seconds * scale:.2g}'):,g} {unit}"


def _short(name: str, most: int = 80) -> str:
    """Long names often differ only at their ends, so the middle goes."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
