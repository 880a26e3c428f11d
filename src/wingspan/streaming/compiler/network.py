"""The captured network: tensors of fixed shape, and what a rule may say about them.

A *position* is an index along a tensor's time axis, counted as in the example's window.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from wingspan.streaming.compiler.builder import Value
    from wingspan.streaming.compiler.site import Site

Array = NDArray[Any]
Shape = tuple[int, ...]
Fill = float | Literal["edge", "reflect"]
AxisMap = Sequence[int | None]


@dataclass(frozen=True, order=True)
class Origin:
    """The call in the user's module that a node came from."""

    order: int
    layer: str
    operation: str

    def __str__(self) -> str:
        return f"{self.operation} in {self.layer}" if self.layer else self.operation


@dataclass(eq=False, repr=False)
class Node:
    """A tensor, and the operation that makes it."""

    op: "Op"
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: np.dtype[Any]
    origin: Origin | None = None

    @property
    def array(self) -> Array | None:
        """The tensor's value, if it is constant."""
        return self.op.array if isinstance(self.op, Constant) else None

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Track:
    """Where time lies in a tensor. Reshaping may fold it into an axis of outer * length * inner."""

    axis: int
    length: int
    outer: int = 1
    inner: int = 1

    @property
    def folded(self) -> bool:
        return self.outer * self.inner > 1

    def resize(self, shape: Shape, length: int) -> Shape:
        """The shape of `length` positions."""
        return resized(shape, self.axis, self.outer * length * self.inner)

    def owners(self, shape: Shape) -> Array:
        """The position that each index of the axis belongs to, shaped to broadcast."""
        places = np.arange(shape[self.axis]) // self.inner % self.length
        return places.reshape(resized((1,) * len(shape), self.axis, -1))

    def around(self, shape: Shape) -> tuple[int, int]:
        """The sizes before and after time, with the tensor seen as (before, length, after)."""
        return prod(shape[: self.axis]) * self.outer, self.inner * prod(shape[self.axis + 1 :])


@dataclass(frozen=True)
class Use:
    """Output position p reads an input's positions `stride * p + first` to `stride * p + last`.

    Those beyond the input's ends hold `fill`, or are left out if it is None. Where `block` is
    above 1, that many successive output positions read the same run, and p counts such blocks.
    """

    track: Track
    stride: int = 1
    first: int = 0
    last: int = 0
    fill: Fill | None = None
    block: int = 1

    def positions(self, span: range) -> range:
        start, end = (self.stride * (position // self.block) for position in (span[0], span[-1]))
        return range(start + self.first, end + self.last + 1)

    @property
    def is_aligned(self) -> bool:
        """Whether each output position reads just the same position of the input."""
        return self == Use(self.track, fill=self.fill)


@dataclass(frozen=True)
class Follow:
    """How time passes through a node."""

    track: Track
    uses: tuple[Use | None, ...]
    """For each input, the positions read; None means all of it."""
    why: str = ""
    """Why a position's value would change as the window slides, whatever the inputs do."""
    carries: bool = False
    """Whether each position also depends on the one before it."""
    bound: str = ""
    """How the node looks less far back under the "stream" contract than the module would."""


class Op(ABC):
    """The rule for one operation: how time passes through it, its ONNX form, and its cost.

    An operation that treats positions alike and apart needs only `axes` and `emit`.
    """

    worth_caching: ClassVar[bool] = False
    """Whether to cache the middle of the window even though its edges must be recomputed."""
    only_selects: ClassVar[bool] = False
    """Whether it merely picks positions, which its input's cache can then serve as well."""

    def axes(self, node: Node) -> Sequence[AxisMap]:
        """For each axis of each input, the output axis it becomes, or None if it is mixed."""
        return [[None] * item.rank for item in node.inputs]

    def follow(self, node: Node, tracks: Sequence[Track | None]) -> Follow | str:
        """Trace time from the inputs to the output, or say why the output has no time axis."""
        maps = self.axes(node)
        for item, track, axes in zip(node.inputs, tracks, maps, strict=True):
            axis = axes[track.axis] if track else None
            if track and axis is not None and item.shape[track.axis] == node.shape[axis]:
                out = replace(track, axis=axis)
                pairs = zip(node.inputs, maps, strict=True)
                return Follow(out, tuple(_aligned(node, out, *pair) for pair in pairs))
        return "works across time"

    @abstractmethod
    def emit(self, at: "Site") -> "Value":
        """Build the positions `at.span` of the output."""

    def cost(self, node: Node) -> int:
        """Multiply-adds for the whole output."""
        return 0

    def share(self, follow: Follow, count: int) -> float:
        """The part of that cost taken by a run of `count` positions."""
        return count / follow.track.length

    def update_cost(self, node: Node) -> int | None:
        """The cost of `update`, for an operation that has one that is worth using."""
        return None

    def update(self, at: "Site") -> "Value":
        """Build the whole output by correcting that of the window one position earlier."""
        raise NotImplementedError


def _aligned(node: Node, out: Track, item: Node, axes: AxisMap) -> Use | None:
    for axis, target in enumerate(axes):
        if target == out.axis and item.shape[axis] == node.shape[out.axis]:
            return Use(replace(out, axis=axis))
    return None


@dataclass(frozen=True)
class Input(Op):
    """A tensor that is given. One of the module's inputs knows where its time and batch lie."""

    track: Track | None = None
    batch_axis: int | None = None
    name: str = ""

    def emit(self, at: "Site") -> "Value":
        raise AssertionError("Frames are given, never computed.")


Recipe = Callable[[], Node | None]


@dataclass(frozen=True, eq=False)
class Constant(Op):
    array: Array
    recipe: Recipe | None = None
    """Gives the last step of its making, from which positions beyond the window can be derived."""

    def emit(self, at: "Site") -> "Value":
        return at.build.constant(self.array)


def constant(value: Any, dtype: Any = None, recipe: Recipe | None = None) -> Node:
    array = np.asarray(value, dtype)
    return Node(Constant(array, recipe), (), array.shape, array.dtype)


def folded(value: Any, op: Op, *inputs: Node) -> Node:
    """The constant that `op` makes of constant inputs."""
    array = np.asarray(value)
    return constant(array, recipe=lambda: Node(op, inputs, array.shape, array.dtype))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def label(node: Node, origin: Origin | None) -> None:
    """Give `origin` to a new node and the new nodes behind it."""
    pending = [node]
    while pending:
        item = pending.pop()
        if item.origin is None and origin is not None:
            item.origin = origin
            pending += item.inputs


def in_order(outputs: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `outputs` need and `known` lacks, each after its inputs."""
    done: dict[Node, None] = {}
    pending = [node for node in outputs if node not in known][::-1]
    while pending:
        if missing := [i for i in pending[-1].inputs if i not in done and i not in known]:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)


@dataclass
class Network:
    sources: tuple[Node, ...]
    outputs: tuple[Node, ...]
    nodes: list[Node] = field(init=False)
    """The sources and all that the outputs need, each after its inputs."""

    def __post_init__(self) -> None:
        self.nodes = [*self.sources, *in_order(self.outputs, self.sources)]

    @property
    def inputs(self) -> dict[Node, Input]:
        return {node: node.op for node in self.sources if isinstance(node.op, Input)}

    @property
    def time(self) -> dict[Node, Track]:
        """Where time lies in each source. A position there is a frame."""
        return {node: op.track for node, op in self.inputs.items() if op.track}

    def rewrite(self, rule: "Rewrite") -> "Network":
        """A copy in which `rule` has had the chance to replace each node, inputs first.

        It is given the node with its inputs already replaced, the node as it was, and the number
        of readers that each node has.
        """
        readers = Counter([*self.outputs, *(item for node in self.nodes for item in node.inputs)])
        new: dict[Node, Node] = {}
        for old in self.nodes:
            inputs = tuple(new[item] for item in old.inputs)
            node = old if inputs == old.inputs else replace(old, inputs=inputs)
            new[old] = rule(node, old, readers) or node
            label(new[old], old.origin)
            if new[old] is not old:
                readers[new[old]] += readers[old]
        return Network(self.sources, tuple(new[node] for node in self.outputs))


def frame_shape(source: Node, track: Track) -> Shape:
    """A frame lacks the time axis, unless it holds several of the input's samples."""
    shape = track.resize(source.shape, 1)
    return shape if track.folded else shape[: track.axis] + shape[track.axis + 1 :]


Rewrite = Callable[[Node, Node, Mapping[Node, int]], Node | None]
