"""A compiled streamer as a plain value: one ONNX graph, and how the host feeds it.

The graph runs once every `plan.stride` frames, which is a *tick*. It keeps nothing. Its inputs are

- `frames`: the frames since the last tick, time first;
- `age`: how many frames each stream has seen, those included;
- one per `Read`: rows that it gave on earlier ticks.

Its outputs are the answers and each `Buffer`'s new rows. All state starts as zeros.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from wingspan.streaming.plan import Layer, Plan

FORMAT_VERSION = 1
FRAMES, AGE = "frames", "age"
_GRAPH = "step.onnx"


@dataclass(frozen=True)
class Tensor:
    """An input or output of the graph."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Buffer:
    """The latest `depth` rows of a tensor, oldest first, in the shape (outer, depth, inner)."""

    source: Tensor
    """The output that gives `advance` new rows each tick."""
    outer: int
    depth: int
    inner: int
    advance: int
    lane: int
    """Seen as (-1, streams, lane), the buffer has the streams on its middle axis."""
    opens: int
    """Until a stream has this age its rows come from before its start, and are set to zero."""


@dataclass(frozen=True)
class Read:
    """An input that holds a run of a buffer's elements, from the flat index `start`."""

    target: Tensor
    buffer: int
    start: int


@dataclass(frozen=True)
class Answer:
    """One of the module's outputs. `lane` is as for a buffer, or 0 if the streams share it."""

    source: Tensor
    shape: tuple[int, ...]
    lane: int


@dataclass(frozen=True, repr=False)
class Program:
    """Everything a `Streamer` needs. `pack` and `unpack` let any archive hold it."""

    graph: bytes
    plan: Plan
    frame: Tensor
    streams: int
    """How many streams can be reset one by one."""
    entangled: str
    """The layer, if any, that may mix the entries of the batch. They then count as one stream."""
    settled: int
    """The age from which the graph no longer depends on age."""
    buffers: tuple[Buffer, ...]
    reads: tuple[Read, ...]
    answers: tuple[Answer, ...]
    structure: Any
    """The module's nesting of outputs, with an index into `answers` for each tensor."""

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """A description that JSON can hold, and the binary parts by name."""
        description = asdict(self)
        parts = {_GRAPH: description.pop("graph")}
        return {"version": FORMAT_VERSION, **description}, parts

    @classmethod
    def unpack(cls, description: Mapping[str, Any], parts: Mapping[str, bytes]) -> Self:
        """Undo `pack`. Nonsense raises KeyError, TypeError or ValueError."""
        if description["version"] != FORMAT_VERSION:
            raise ValueError(f"its streaming program is of version {description['version']}")
        plan = description["plan"]
        layers = tuple(_build(Layer, layer) for layer in plan["layers"])
        return cls(
            graph=parts[_GRAPH],
            plan=_build(Plan, {**plan, "layers": layers}),
            frame=_build(Tensor, description["frame"]),
            streams=_count(description["streams"]),
            entangled=str(description["entangled"]),
            settled=_count(description["settled"]),
            buffers=tuple(_build(Buffer, item) for item in description["buffers"]),
            reads=tuple(_build(Read, item) for item in description["reads"]),
            answers=tuple(_build(Answer, item) for item in description["answers"]),
            structure=description["structure"],
        )


def nest(structure: Any, leaves: list[Any]) -> Any:
    """Put `leaves` into the tuples and dicts that `structure` describes."""
    if isinstance(structure, int):
        return leaves[structure]
    if isinstance(structure, dict):
        return {key: nest(item, leaves) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return tuple(nest(item, leaves) for item in structure)
    return structure


def _build(kind: Any, given: Mapping[str, Any]) -> Any:
    values = {}
    for field in fields(kind):
        value = given[field.name]
        if field.type is Tensor:
            value = _build(Tensor, value)
        elif field.type is int:
            value = _count(value)
        elif field.name == "shape":
            value = tuple(map(_count, value))
        values[field.name] = value
    return kind(**values)


def _count(value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value
