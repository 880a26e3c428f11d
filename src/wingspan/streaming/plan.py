"""What the compiler decided, as the user reads it."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import msgspec

Contract = Literal["window", "stream"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]

_WORTH_SWITCHING = 2.0
_WORTH_TELLING = 1e-4


@dataclass(frozen=True)
class Layer:
    """One row of the plan. Operations are multiply-adds per answer."""

    name: str
    operation: str
    mode: Literal["cached", "partly cached", "updated", "recomputed"]
    why: str
    operations_before: Count
    operations_after: Count
    state_bytes: Count


@dataclass(frozen=True, repr=False)
class Plan:
    """When a streamer answers, and what each answer costs. Print it for a table."""

    contract: Contract
    window: Positive
    stride: Positive
    """Frames from one answer to the next."""
    delay: int
    """Under "stream", the network's position p is known at frame `stride * p + delay`."""
    warmup: Positive
    """The number of frames that bring the first answer."""
    receptive_field: int | None
    """Frames behind one cached position. None where a recurrent layer makes it unbounded."""
    layers: tuple[Layer, ...]
    other_operations: int
    """Operations per frame under the other contract."""
    difference: float | None = None
    """Under "stream", the measured gap from the clip model, relative to its largest output."""
    blocker: str = ""
    """The first layer that keeps a sequence from being cached, and why."""
    bounds: tuple[str, ...] = ()
    """Under "stream", the layers that look less far back than they would in the module."""
    limit: Positive | None = None
    """The most frames that a stream can take, if the model has a table of positions."""
    checked: Count = 0
    """Under "stream", the number of frames on which the module itself gave the same answers."""
    seconds: tuple[Seconds, Seconds] | None = field(default=None, compare=False)
    """The measured time of one answer, and that of plain ONNX Runtime on the window."""

    @property
    def operations_before(self) -> int:
        return sum(layer.operations_before for layer in self.layers)

    @property
    def operations_after(self) -> int:
        return sum(layer.operations_after for layer in self.layers)

    @property
    def state_bytes(self) -> int:
        return sum(layer.state_bytes for layer in self.layers)

    def __repr__(self) -> str:
        return "\n".join(
            [*self._headline(), self._timing(), "", *self._table(), "", *self._verdict()]
        )

    def _headline(self) -> list[str]:
        lines = []
        if self.seconds:
            ours, plain = self.seconds
            lines.append(
                f"An answer takes {1e3 * ours:.3g} ms. Plain ONNX Runtime takes "
                f"{1e3 * plain:.3g} ms on the window, which is {plain / ours:.1f}x as long."
            )
        if self.blocker:
            lines.append(f"Caching is first blocked where {self.blocker}.")
        lines += [f"Bound: {bound}." for bound in self.bounds]
        if self.limit:
            lines.append(f"Limit: the model has positions for {self.limit} frames of each stream.")
        return lines

    def _timing(self) -> str:
        reach = "unbounded" if self.receptive_field is None else self.receptive_field
        return (
            f"Contract {self.contract!r}. In frames: window {self.window}, stride {self.stride}, "
            f"delay {self.delay}, warm-up {self.warmup}, cached receptive field {reach}."
        )

    def _table(self) -> list[str]:
        rows = [("layer", "operation", "mode", "ops before", "ops after", "state", "why")]
        rows += [
            (row.name, row.operation, row.mode, *_figures(row), row.why)
            for row in _folded(self.layers)
        ]
        rows.append(("total", "", "", *_figures(self), ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            "  ".join(
                f"{cell:{side}{width}}"
                for cell, side, width in zip(row, "<<<>>><", widths, strict=True)
            ).rstrip()
            for row in rows
        ]

    def _verdict(self) -> list[str]:
        after = max(self.operations_after, 1)
        saving = max(self.operations_before, 1) / after
        lines = [f"Recomputing the window takes {saving:.1f}x the operations of an answer."]
        if self.checked:
            within = ", within the bounds," if self.bounds else ""
            lines.append(
                f"The module itself{within} gave the same answers on {self.checked} frames."
            )
        if not self.checked and self.difference is not None and self.difference > _WORTH_TELLING:
            lines.append(f"Answers differed from the clip model's by up to {self.difference:.2%}.")
        other_saving = after / self.stride / max(self.other_operations, 1)
        if self.contract == "window" and other_saving >= _WORTH_SWITCHING:
            lines.append(
                f'contract="stream" would save much more: {other_saving:.1f}x fewer operations per '
                "frame. It computes a different function, so check its accuracy."
            )
        elif self.contract == "stream" and other_saving >= 1:
            lines.append('contract="window" would match the clip model at no more cost.')
        return lines


def _folded(layers: tuple[Layer, ...]) -> list[Layer]:
    """Sum the rows that differ only in the numbers in their names, which become `*`."""
    groups: dict[tuple[str, ...], list[Layer]] = {}
    for row in layers:
        name, why = (re.sub(r"(?<![^. ])\d+(?=\.|$)", "*", text) for text in (row.name, row.why))
        groups.setdefault((name, row.operation, row.mode, why), []).append(row)
    return [
        replace(
            rows[0],
            name=name if len({row.name for row in rows}) > 1 else rows[0].name,
            operation=f"{operation} x{len(rows)}" if len(rows) > 1 else operation,
            operations_before=sum(row.operations_before for row in rows),
            operations_after=sum(row.operations_after for row in rows),
            state_bytes=sum(row.state_bytes for row in rows),
        )
        for (name, operation, *_), rows in groups.items()
    ]


def _figures(row: Layer | Plan) -> tuple[str, str, str]:
    state = f"{_short(row.state_bytes)}B" if row.state_bytes else "-"
    return _short(row.operations_before), _short(row.operations_after), state


def _short(number: int) -> str:
    for unit, size in [("G", 1e9), ("M", 1e6), ("k", 1e3)]:
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)
