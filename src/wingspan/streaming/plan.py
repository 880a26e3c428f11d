"""What the compiler decided, as the user reads it."""

from dataclasses import dataclass
from typing import Literal

Contract = Literal["window", "stream"]

_WORTH_SWITCHING = 2.0


@dataclass(frozen=True)
class Layer:
    """One row of the plan. Operations are multiply-adds per answer."""

    name: str
    operation: str
    mode: Literal["cached", "partly cached", "updated", "recomputed"]
    why: str
    operations_before: int
    operations_after: int
    state_bytes: int


@dataclass(frozen=True, repr=False)
class Plan:
    """When a streamer answers, and what each answer costs. Print it for a table."""

    contract: Contract
    window: int
    stride: int
    """Frames from one answer to the next."""
    delay: int
    """Under "stream", the network's position p is known at frame `stride * p + delay`."""
    warmup: int
    """The number of frames that bring the first answer."""
    receptive_field: int | None
    """Frames behind one cached position. None where a recurrent layer makes it unbounded."""
    layers: tuple[Layer, ...]
    other_operations: int
    """Operations per frame under the other contract."""
    difference: float | None = None
    """Under "stream", the measured gap from the clip model, relative to its largest output."""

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
        return "\n".join([self._timing(), "", *self._table(), "", *self._verdict()])

    def _timing(self) -> str:
        field = "unbounded" if self.receptive_field is None else self.receptive_field
        return (
            f"Contract {self.contract!r}. In frames: window {self.window}, stride {self.stride}, "
            f"delay {self.delay}, warm-up {self.warmup}, cached receptive field {field}."
        )

    def _table(self) -> list[str]:
        rows = [("layer", "operation", "mode", "ops before", "ops after", "state", "why")]
        rows += [
            (row.name, row.operation, row.mode, *_figures(row), row.why) for row in self.layers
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
        if self.difference is not None:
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


def _figures(row: Layer | Plan) -> tuple[str, str, str]:
    state = f"{_short(row.state_bytes)}B" if row.state_bytes else "-"
    return _short(row.operations_before), _short(row.operations_after), state


def _short(number: int) -> str:
    for unit, size in [("G", 1e9), ("M", 1e6), ("k", 1e3)]:
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)
