"""A compiled streamer as a plain value: one ONNX graph, and how the host feeds it.

The graph runs once every `plan.stride` frames, which is a *tick*. It keeps nothing. Its inputs are

- `frames`, and `frames1` and so on for further inputs: the frames since the last tick, time first;
- `age`: how many frames each stream has seen, those included;
- one per `Read`: rows that it gave on earlier ticks.

Its outputs are the answers and each `Buffer`'s new rows. All state starts as zeros.

The *chunk graph* does the work of any number of ticks at once. It takes their frames, the age at
the first of them, and each buffer whole as `state0` and so on. It gives each answer for every tick,
and then each buffer's next content. A weight that it calls `step/NAME` is the other graph's `NAME`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from wingspan.streaming.plan import Count, Plan, Positive

FORMAT_VERSION = 2
FRAMES, AGE, SHARED = "frames", "age", "step/"
_GRAPH, _CHUNK_GRAPH = "step.onnx", "chunk.onnx"
_CHUNK_TICKS, _CHUNK_OPERATIONS = 64, 2**29

Array = NDArray[Any]
Shape = Annotated[tuple[Count, ...], msgspec.Meta(max_length=32)]
TypeName = Annotated[str, msgspec.Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]


def frames_name(index: int) -> str:
    """The graph's name for the frames of the numbered input."""
    return f"{FRAMES}{index}" if index else FRAMES


@dataclass(frozen=True)
class Tensor:
    """An input or output of the graph."""

    name: str
    shape: Shape
    dtype: TypeName


@dataclass(frozen=True)
class Port(Tensor):
    """One of the module's inputs that has a time axis. Its shape is that of one frame.

    Its name is the keyword by which the module takes it, or empty.
    """

    time_axis: Count | None = None
    """None if the program does not record it."""
    rate: Positive = 1
    """The input's samples in each frame. If there are several, a frame keeps the time axis."""
    batch_axis: Count | None = None
    vocabulary: Positive | None = None
    """The number of rows of the embedding in which its values are looked up."""

    def clip_shape(self, frames: int) -> tuple[int, ...]:
        """The shape in which the module would take a number of frames."""
        axis = self.time_axis or 0
        return (*self.shape[:axis], frames * self.rate, *self.shape[axis + (self.rate > 1) :])

    def as_frames(self, clip: Array) -> Array:
        """A view of the clip with its frames on the first axis."""
        axis, shape = self.time_axis or 0, clip.shape
        if self.rate > 1:
            clip = clip.reshape(*shape[:axis], shape[axis] // self.rate, *self.shape[axis:])
        return clip.transpose(axis, *range(axis), *range(axis + 1, clip.ndim))

    def as_clip(self, frames: Array) -> Array:
        """Undo `as_frames`."""
        return np.moveaxis(frames, 0, self.time_axis or 0).reshape(self.clip_shape(len(frames)))


@dataclass(frozen=True)
class Buffer:
    """The latest `depth` rows of a tensor, oldest first, in the shape (outer, depth, inner)."""

    source: Tensor
    """The output that gives `advance` new rows each tick."""
    outer: Positive
    depth: Positive
    inner: Positive
    advance: Positive
    lane: Positive
    """Seen as (-1, streams, lane), the buffer has the streams on its middle axis."""
    opens: int
    """Until a stream has this age its rows come from before its start, and are set to zero."""

    @property
    def size(self) -> int:
        return self.outer * self.depth * self.inner


@dataclass(frozen=True)
class Read:
    """An input that holds a run of a buffer's elements, from the flat index `start`."""

    target: Tensor
    buffer: Count
    start: Count


@dataclass(frozen=True)
class Run:
    """Says that an answer holds the next positions of a sequence."""

    time_axis: Count
    squeezed: bool
    """Whether it holds just one, and so lacks the time axis."""
    opens: int
    """The age that brings the first of them."""


@dataclass(frozen=True)
class Answer:
    """One of the module's outputs. `lane` is as for a buffer, or 0 if the streams share it."""

    source: Tensor
    shape: Shape
    lane: Count
    batch_axis: Count | None = None
    run: Run | None = None

    def joined_shape(self, ticks: int) -> tuple[int, ...]:
        """The shape in which `feed` gives the answers of a number of ticks."""
        if self.run is None:
            return (ticks, *self.shape)
        before, after = self.shape[: self.run.time_axis], self.shape[self.run.time_axis :]
        if self.run.squeezed:
            return (*before, ticks, *after)
        return (*before, ticks * after[0], *after[1:])

    @property
    def joined_order(self) -> tuple[int, ...]:
        """The transpose that takes stacked answers to `joined_shape`, but for a reshape."""
        axis = self.run.time_axis if self.run else 0
        return (*range(1, axis + 1), 0, *range(axis + 1, len(self.shape) + 1))


@dataclass(frozen=True, repr=False)
class Program:
    """Everything a `Streamer` needs. `pack` and `unpack` let any archive hold it."""

    graph: bytes
    plan: Plan
    frame: Tensor
    """A frame of the first input."""
    streams: Positive
    """How many streams can be reset one by one."""
    entangled: str
    """The layer, if any, that may mix the entries of the batch. They then count as one stream."""
    settled: Count
    """The age from which no position that the graph reads is missing."""
    buffers: tuple[Buffer, ...]
    reads: tuple[Read, ...]
    answers: tuple[Answer, ...]
    structure: Any
    """The module's nesting of outputs, with an index into `answers` for each tensor."""
    inputs: tuple[Port, ...] = ()
    counts_positions: bool = False
    """Whether the graph needs the age even once it has settled, as rotary positions do."""
    steady: Count = 0
    """The age from which the chunk graph may be used."""
    chunk_graph: bytes = b""
    native: bool = True
    """False if ONNX Runtime proved quicker than native code when the program was made."""
    uncounted: Count = 0
    """In a model, the frames at a clip's start whose answers are left out of the clip's mean."""

    @property
    def ports(self) -> tuple[Port, ...]:
        """`inputs`, or for a program that does not describe them, the one that `frame` implies."""
        return self.inputs or (Port("", self.frame.shape, self.frame.dtype),)

    @property
    def most_ticks(self) -> int:
        """The most ticks that one run of the chunk graph is given, which bounds its memory."""
        if any(answer.lane and not answer.run for answer in self.answers):
            return _CHUNK_TICKS  # Each of these answers has a window of its own.
        cheap = min(_CHUNK_OPERATIONS // max(self.plan.operations_after, 1), 4 * _CHUNK_TICKS)
        return max(self.plan.window // self.plan.stride, _CHUNK_TICKS, cheap)

    def opens(self, answer: Answer) -> int:
        """The age from which an answer means something."""
        return answer.run.opens if answer.run else self.plan.warmup

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """A description that JSON can hold, and the binary parts by name.

        Measured times are left out, so that equal programs give equal bytes.
        """
        description = asdict(self)
        parts = {_GRAPH: description.pop("graph"), _CHUNK_GRAPH: description.pop("chunk_graph")}
        del description["plan"]["seconds"]
        return {"version": FORMAT_VERSION, **description}, {k: v for k, v in parts.items() if v}

    @classmethod
    def unpack(cls, description: Mapping[str, Any], parts: Mapping[str, bytes]) -> Self:
        """Undo `pack`. A description that does not fit the schema or the graph raises ValueError.

        The fields that version 2 added have defaults that say what version 1 meant.
        """
        from wingspan.streaming.validation import check_sizes

        msgspec.convert(description, _Versioned)
        graphs = {"graph": parts[_GRAPH], "chunk_graph": parts.get(_CHUNK_GRAPH, b"")}
        program = msgspec.convert({**description, **graphs}, cls)
        check_sizes(program)
        return program


class _Versioned(msgspec.Struct):
    version: Literal[1, 2]


def nest(structure: Any, leaves: list[Any]) -> Any:
    """Put `leaves` into the tuples and dicts that `structure` describes."""
    if isinstance(structure, int):
        return leaves[structure]
    if isinstance(structure, dict):
        return {key: nest(item, leaves) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return tuple(nest(item, leaves) for item in structure)
    return structure
