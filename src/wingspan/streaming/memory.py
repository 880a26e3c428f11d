"""The host's side of a program: where frames, history and answers lie at each tick.

A ring here is a window that slides along a flat array with some room to spare. Moving the start of
an (outer, depth, inner) array on by one row drops the oldest row of every outer slice at once, and
leaves a place for the newest. So history is always contiguous and in order, and the graph reads it
where it lies. When the room runs out, the window is copied back to the start.

Every ring is back at its start after `PHASES` ticks, so all views are made once, in advance.
"""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from wingspan.streaming.plan import Plan
from wingspan.streaming.program import AGE, Array, Buffer, Program, Tensor, frames_name

PHASES = 32
_ROOM_BYTES = 2**17
# Beside a tick of this many operations a copy costs nothing, and wrapping soon shortens the check.
_COSTLY = 1e9


def period_of(buffer: Buffer, plan: Plan) -> int:
    """The ticks between a ring's copies. A longer period copies less, but takes more room."""
    row = buffer.inner * np.dtype(buffer.source.dtype).itemsize
    room = max(buffer.outer * buffer.depth * row, _ROOM_BYTES)
    period = 4 if plan.operations_after > _COSTLY else PHASES
    while period > 2 and period * buffer.advance * row > 2 * room:
        period //= 2
    return period


class Ring:
    def __init__(self, buffer: Buffer, period: int) -> None:
        self.buffer, self.period = buffer, period
        self.size = buffer.size
        self.shift = buffer.advance * buffer.inner
        self.data = aligned_zeros((self.size + self.period * self.shift,), buffer.source.dtype)

    def history(self, phase: int, later: int = 0) -> Array:
        """The flat history as tick `phase` finds it, or, with `later=1`, as it leaves it."""
        start = (phase % self.period + later) * self.shift
        return self.data[start : start + self.size]

    def newest(self, phase: int) -> Array:
        """Where the rows made by tick `phase` belong."""
        return self.history(phase, 1).reshape(self.buffer.outer, -1)[:, -self.shift :]


@dataclass
class Phase:
    """The arrays that one tick reads and writes, and the (target, source) copies that follow."""

    inputs: dict[str, Array]
    targets: dict[str, Array] = field(default_factory=dict)
    """Where each of the graph's outputs belongs."""
    outputs: dict[str, Array] = field(default_factory=dict)
    """The same for ONNX Runtime, which needs contiguous arrays."""
    scatters: list[tuple[Array, Array]] = field(default_factory=list)
    """The copies that then take `outputs` to `targets`."""
    copies: list[tuple[Array, Array]] = field(default_factory=list)
    """The copies that take rings back to their start."""


class Memory:
    """All of a streamer's arrays. They are views, so a program can name none outside them."""

    def __init__(self, program: Program) -> None:
        self.streams = program.streams
        self.frames = [
            aligned_zeros((program.plan.stride, *p.shape), p.dtype) for p in program.ports
        ]
        self.age = np.zeros(program.streams, np.int64)
        self.answers = [
            aligned_zeros(answer.shape, answer.source.dtype) for answer in program.answers
        ]
        self.rings = [Ring(buffer, period_of(buffer, program.plan)) for buffer in program.buffers]
        # An output must be contiguous, so new rows that are scattered pass through a spare array.
        self._spare = {
            ring: aligned_zeros((ring.buffer.outer, ring.shift), ring.data.dtype.name)
            for ring in self.rings
            if ring.buffer.outer > 1
        }
        self.phases = [self._phase(program, phase) for phase in range(PHASES)]

    def by_stream(self, ring: Ring, phase: int) -> Array:
        """The history that tick `phase` will find, with the streams on the middle axis."""
        return ring.history(phase).reshape(-1, self.streams, ring.buffer.lane)

    def _phase(self, program: Program, index: int) -> Phase:
        phase = Phase({frames_name(i): frames for i, frames in enumerate(self.frames)})
        phase.inputs[AGE] = self.age
        for read in program.reads:
            history = self.rings[read.buffer].history(index)
            run = history[read.start : read.start + prod(read.target.shape)]
            phase.inputs[read.target.name] = _view(run, read.target)
        for answer, array in zip(program.answers, self.answers, strict=True):
            phase.outputs[answer.source.name] = _view(array, answer.source)
            phase.targets[answer.source.name] = array
        for ring in self.rings:
            phase.targets[ring.buffer.source.name] = rows = ring.newest(index)
            if ring in self._spare:
                phase.scatters.append((rows, self._spare[ring]))
                rows = self._spare[ring]
            phase.outputs[ring.buffer.source.name] = _view(rows, ring.buffer.source)
            if (index + 1) % ring.period == 0:
                phase.copies.append((ring.history(0), ring.history(index, 1)))
        return phase


def _view(array: Array, tensor: Tensor) -> Array:
    return array.reshape(tensor.shape, copy=False)


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> Array:
    """An array of numbers that starts on a cache line."""
    kind = np.dtype(dtype)
    size = prod(shape) * kind.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(kind).reshape(shape)
