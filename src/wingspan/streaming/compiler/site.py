"""What a rule sees while it builds some positions of a node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Follow, Node, Shape, Track, Use, in_order

Keep = Callable[[Value], None]


class Supplier(ABC):
    """A supplier of positions: of one window, or of the live stream."""

    build: Builder
    ticks = 1
    """The number of ticks whose positions are built together."""
    working_on: Node
    """The node being built, which answers for any state that its reads call for."""

    @abstractmethod
    def whole(self, node: Node) -> Value:
        """All of a tensor."""

    @abstractmethod
    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        """Runs that together hold `positions`, with `use.fill` beyond the tensor's ends.

        A rule that wants old positions stored with time on some axis names it as `layout`.
        """

    def clip(self, node: Node, use: Use, positions: range) -> range:
        """Those of `positions` that can exist."""
        return positions

    def started(self, node: Node, positions: range) -> Value | None:
        """Which of `positions` lie after the stream's start, or None if all that matter do."""
        return None

    def carry(
        self, node: Node, shape: Shape, batch: Track | None = None, dtype: Any = None
    ) -> tuple[Value, Keep] | None:
        """What `node` kept on the last tick, and how to keep more. None outside a live stream.

        The state is zero at first. Its streams lie at `batch`, and its type is `dtype`. Both
        are as in `node` by default.
        """
        return None

    def batch(self, node: Node) -> Track | None:
        """Where the streams lie in a tensor, if there are several."""
        return None

    def starts_between_ticks(self, node: Node) -> bool:
        """Whether one tick can bring positions from both sides of the stream's start."""
        return False

    def follows_start(self, node: Node, positions: range) -> Value | None:
        """Which of `positions` have a predecessor in the stream, or None if all of them do."""
        return self.started(node, range(positions.start - 1, positions.stop - 1))


@dataclass(frozen=True)
class Site:
    reader: Supplier
    node: Node
    follow: Follow | None
    """None if the node is being computed whole."""
    span: range

    @property
    def build(self) -> Builder:
        return self.reader.build

    @property
    def shape(self) -> Shape:
        """The shape to be built."""
        if self.follow is None:
            return self.node.shape
        return self.follow.track.resize(self.node.shape, len(self.span))

    @property
    def time_axis(self) -> int | None:
        """The output's axis of time."""
        return self.follow.track.axis if self.follow else None

    def use(self, index: int) -> Use | None:
        return self.follow.uses[index] if self.follow else None

    def positions(self, index: int) -> range:
        """The positions that `input(index)` holds."""
        use = self._use(index)
        wanted = use.positions(self.span)
        return (
            self.reader.clip(self.node.inputs[index], use, wanted) if use.fill is None else wanted
        )

    def input(self, index: int = 0) -> Value:
        """As much of an input as the span needs, padded."""
        if use := self.use(index):
            return self.build.join(self.parts(index), use.track)
        return self.reader.whole(self.node.inputs[index])

    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.node.inputs))]

    def parts(self, index: int, layout: int = 0) -> list[Value]:
        """`input(index)` in the runs in which it is stored, which saves joining them."""
        item = self.node.inputs[index]
        return self.reader.parts(item, self._use(index), self.positions(index), layout)

    def tap(self, offset: int) -> Value:
        """For each position p of the span, the first input's position `stride * p + offset`."""
        assert self.follow
        whole = self._use(0)
        use = replace(whole, first=offset, last=offset)
        if use.fill == "reflect":  # Mirroring costs nodes, so all taps share one run.
            key = (self.reader, self.node, self.span)
            run, start = self.build.once(key, self.input), offset - whole.first
        else:
            run, start = replace(self, follow=replace(self.follow, uses=(use,))).input(), 0
        places = range(start, start + len(use.positions(self.span)), use.stride)
        return self.build.take(run, use.track, places)

    def _use(self, index: int) -> Use:
        use = self.use(index)
        assert use
        return use


def build_site(at: Site) -> Value:
    value = at.node.op.emit(at)
    assert value.shape == at.shape, f"{at.node.origin} gave {value.shape} for {at.shape}"
    return value


class Whole(Supplier):
    """Computes tensors in full, with no regard to time, from constants and the `given` values."""

    def __init__(self, build: Builder, given: Mapping[Node, Value]) -> None:
        self.build, self._values = build, dict(given)

    def whole(self, node: Node) -> Value:
        for item in in_order([node], self._values):
            self._values[item] = build_site(Site(self, item, None, range(1)))
        return self._values[node]

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        raise AssertionError("A whole tensor is not read by position.")
