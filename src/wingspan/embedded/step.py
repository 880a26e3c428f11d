"""The C for a stream: frames gather until a tick is due, and history lies in rings."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from wingspan.embedded.library import Library, StructField
from wingspan.embedded.storage import Location, Wrapping
from wingspan.lowering.tape import View
from wingspan.units import in_bytes


@dataclass
class RingBuffer:
    """A ring that holds `outer` slices of rows, end to end and oldest first.

    Moving its start on by one row drops the oldest row of every slice, and makes room for the
    newest. So a tick writes only its new rows, and nothing is ever moved.
    """

    member: StructField
    whole: View
    """Twice the ring, since new rows lie beyond its end."""
    outer: int
    opens: int
    """Until the stream has this age, the ring is set to zero after each tick."""
    shift: int = 0

    @property
    def past(self) -> View:
        return self.whole[: self.member.length]

    def newest(self, count: int) -> View:
        """Give the place for a tick's new elements, of which each slice gets `count`."""
        self.shift = count
        later = self.whole[count:][: self.member.length]
        return later.map(lambda array: array.reshape(self.outer, -1)[:, -count:])


@dataclass(frozen=True)
class Inlet:
    """A run of the numbers of a frame, which gather in `member` until a tick."""

    member: StructField
    start: int
    size: int
    bounds: tuple[int, int] | None
    """The least and the greatest value, if it holds whole numbers."""


class StepLibrary(Library):
    """A tick comes every `stride` frames, and answers count from the frame `warmup` on."""

    template = "step"
    scratch_prefix, answer_prefix = "state->", "state->answer."

    def __init__(self, stride: int, warmup: int, limit: int | None = None) -> None:
        super().__init__()
        self.stride, self.warmup, self.limit = stride, warmup, limit
        self.inlets: list[Inlet] = []
        self.rings: list[RingBuffer] = []
        self.shown: list[StructField] = []
        """The fields of the answer that are copied to `out`."""
        self.holds = False
        """Whether the first frame stands for all before it, and an answer holds until the next."""
        self.fill: Sequence[np.float32] = ()
        """Where given, a missing value takes the one before it, which at first is this."""
        self.age = self.tape.storage.bind(Location("state->age", np.zeros(1, int), is_scalar=True))

    @property
    def lead(self) -> int:
        """How many of the frames of the first tick lie before the stream's start."""
        return -self.warmup % self.stride

    @property
    def width(self) -> int:
        return sum(inlet.size for inlet in self.inlets)

    def add_frames(self, shape: Sequence[int], dtype: Any, vocabulary: int | None = None) -> View:
        """Add an input to the frame, and return its values since the last tick, time first."""
        standing, size = np.zeros((self.stride, *shape), dtype), prod(shape)
        member = StructField(f"frames{len(self.inlets)}", standing.dtype, standing.size)
        bounds = (0, vocabulary - 1) if vocabulary else _exact_range(standing.dtype)
        self.inlets.append(Inlet(member, self.width, size, bounds))
        return self.tape.storage.bind(Location(f"state->{member.name}", standing))

    def add_history(
        self, outer: int, depth: int, inner: int, dtype: Any, opens: int = 0
    ) -> RingBuffer:
        size, number = outer * depth * inner, len(self.rings)
        member = StructField(f"ring{number}", np.dtype(dtype), size)
        ring = Wrapping(f"state->starts[{number}]", size, inner)
        place = Location(f"state->{member.name}", np.zeros(2 * size, dtype), ring=ring)
        self.rings.append(RingBuffer(member, self.tape.storage.bind(place), outer, opens))
        return self.rings[-1]

    @property
    def own(self) -> list[StructField]:
        """The fields of the state that no caller reads, widest first so that none is padded."""
        whole = np.dtype(np.int32)
        members = [StructField("age", np.dtype(np.int64), None), StructField("slot", whole, None)]
        members += [StructField("starts", whole, len(self.rings))] if self.rings else []
        members += (
            [StructField("latest", np.dtype(np.float32), self.width)] if len(self.fill) else []
        )
        members += [inlet.member for inlet in self.inlets] + self.scratch
        members += [ring.member for ring in self.rings]
        return sorted(members, key=lambda member: -member.dtype.itemsize)

    def running_costs(self) -> list[str]:
        state = 8 + sum(member.bytes for member in (*self.own, *self.answer))
        history = sum(ring.member.bytes for ring in self.rings)
        pace = f"in one step of every {self.stride:,}" if self.stride > 1 else "for a step"
        return [
            f"RAM: {in_bytes(state)} for each stream, of which {in_bytes(history)} are history.",
            f"Operations: {self.tape.source.operations:,} {pace}.",
        ]


def _exact_range(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """Return the whole numbers that both a type and a float hold, unless the type is a float."""
    if dtype.kind not in "iu":
        return (0, 1) if dtype.kind == "b" else None
    return max(np.iinfo(dtype).min, -(2**24)), min(np.iinfo(dtype).max, 2**24)
