"""How the loss fell with training, and whether more data would lower it further."""

from collections.abc import Mapping, Sequence
from typing import Literal

from wingspan.model.wording import METRIC_NAMES, Scores, figure
from wingspan.report.charts import BLUE, ORANGE, Chart, Marks
from wingspan.tasks import TASKS

Points = Sequence[Mapping[str, float]]


def training_chart(summary: Scores) -> Chart | None:
    if not (curve := summary.get("training_curve")):
        return None
    points = curve["points"]
    step = "round" if "round" in points[0] else "epoch"
    note = f"{curve['model']}, on the first fold."
    if checked := [point for point in points if "validation_loss" in point]:
        best = min(checked, key=lambda point: point["validation_loss"])
        note += (
            " The validation loss was still falling at the end, so a larger --budget may help."
            if best is checked[-1]
            else f" The validation loss was lowest near {step} {best[step]:,.0f}."
        )
    marks = _lines(points, step, "line" if len(points) > 12 else "points")
    return Chart("Loss during training", note, step.capitalize(), "Loss", marks, whole_x=True)


def data_chart(summary: Scores, noun: str) -> Chart | None:
    if not (curve := summary.get("learning_curve")):
        return None
    return Chart(
        "Loss by amount of data",
        f"{curve['model']}, fitted on parts of the first fold. One fold is only a rough guide.",
        f"Training {noun}s",
        _loss_name(summary),
        _lines(curve["points"], "rows", "points"),
        whole_x=True,
    )


def more_data(summary: Scores, noun: str) -> tuple[str, str]:
    """Whether it would help: a short answer, and the reason."""
    if curve := summary.get("learning_curve"):
        fewer, more = curve["points"][-2:]
        before, after = fewer["validation_loss"], more["validation_loss"]
        gain = 1 - after / before if before > 0 else 0
        reason = (
            f"From {fewer['rows']:,} to {more['rows']:,} training {noun}s, the held-out "
            f"{_loss_name(summary).replace('Log', 'log')} went from {figure(before)} to "
            f"{figure(after)}."
        )
        if gain >= 0.01:
            return "More data would probably help" + (" a little." if gain < 0.03 else "."), reason
        return "More of the same data would probably not help much.", reason
    reason = "This run did not fit on smaller parts of the data; that needs spare time."
    points = (summary.get("training_curve") or {}).get("points", [])
    if checked := [point for point in points if {"loss", "validation_loss"} <= point.keys()]:
        best = min(checked, key=lambda point: point["validation_loss"])
        if best["validation_loss"] > 1.25 * best["loss"]:
            reason += (
                f" But at its best the model had a loss of {figure(best['loss'])} in training and "
                f"{figure(best['validation_loss'])} in validation, and more data tends to close "
                "such a gap."
            )
            return "More data may help.", reason
    reason += f" Four times as many {noun}s would about halve the width of the intervals."
    return "Whether more data would give a better model was not measured.", reason


def _loss_name(summary: Scores) -> str:
    return METRIC_NAMES[summary.get("loss") or TASKS[summary["task"]].default_metric]


def _lines(points: Points, across: str, style: Literal["line", "points"]) -> list[Marks]:
    return [
        Marks([p[across] for p in own], [p[key] for p in own], style, colour, name)
        for key, colour, name in [
            ("loss", ORANGE, "Training"),
            ("validation_loss", BLUE, "Validation"),
        ]
        if (own := [point for point in points if key in point])
    ]
