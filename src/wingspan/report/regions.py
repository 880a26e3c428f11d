"""What a model of two numbers answers everywhere on their plane."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgba_array

from wingspan.evaluation.importance import pace, sample
from wingspan.model.wording import figure
from wingspan.report.charts import COLOURS, Chart, Marks, padded
from wingspan.report.evidence import Evidence

_SHADES = ("#2463a6", "#63b5e5", "#1b9e77", "#d9c22e", "#e08214", "#c0392b")  # From low to high.


def regions(evidence: Evidence) -> Chart | None:
    probe, content = evidence.probe, evidence.model.content
    schema = content.schema
    if (
        not probe
        or evidence.tags
        or content.program
        or schema.feature_types != ["number", "number"]
    ):
        return None
    complete = np.flatnonzero(np.isfinite(probe.x[:]).all(axis=1))
    if not len(complete):
        return None
    rows = complete[sample(len(complete), 400)]
    x, y = probe.x[rows], probe.y[rows]
    seconds, outputs = pace(probe, np.resize(x, (256, 2)))
    side = int(np.clip(min(256 * probe.seconds / 2 / seconds, 4e6 / outputs) ** 0.5, 24, 240))
    limits = padded(x[:, 0]), padded(x[:, 1])
    centres = [low + (np.arange(side) + 0.5) * (high - low) / side for low, high in limits]
    predicted = probe.predict(np.stack(np.meshgrid(*centres), axis=-1).reshape(-1, 2))

    colours: Sequence[str]
    if (ground := content.task.decide(predicted)) is not None:
        names, colours, title = evidence.labels, COLOURS, "Decision regions"
    else:
        cuts = np.unique(np.quantile(y[:, 0], np.arange(1, len(_SHADES)) / len(_SHADES)))
        ground, y = np.searchsorted(cuts, predicted[:, 0]), np.searchsorted(cuts, y[:, 0])
        names = [*(f"up to {figure(cut)}" for cut in cuts), f"over {figure(cuts[-1])}"]
        colours, title = _SHADES, f"Predicted {content.task.columns[0]}"
    note = f"The background is the model's answer, and each dot a {evidence.noun}'s true one."
    is_named = len(names) <= len(colours)
    marks = [
        Marks(*x[y % len(colours) == k].T, "dots", colour, names[k] if is_named else "")  # type: ignore[call-arg]
        for k, colour in enumerate(colours[: len(names)])
    ]
    tints = 1 - 0.3 * (1 - to_rgba_array(colours)[:, :3])
    return Chart(
        title,
        note + ("" if is_named else " With so many classes, colours repeat."),
        schema.input_columns[0].name,
        schema.input_columns[1].name,
        marks,
        limits,
        tints[ground % len(colours)].reshape(side, side, 3),
    )
