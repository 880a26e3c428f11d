"""Builds the pieces of one window, and from them the answers."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Node, Track, Use, resized
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Site, Supplier, Whole, build_site
from wingspan.streaming.compiler.timeline import overlap
from wingspan.streaming.compiler.tracking import is_uniform


def constant_positions(build: Builder, node: Node, track: Track, positions: range) -> Value:
    """Positions of a constant. One that is the same throughout goes on beyond the window."""
    assert node.array is not None
    by_position = node.array.reshape(track.around(node.shape)[0], track.length, -1)
    shape = track.resize(node.shape, len(positions))
    if not is_uniform(node.array, track):
        return build.constant(by_position.take(positions, 1).reshape(shape))
    if build.elastic:
        row = build.constant(by_position[:, :1])
        return build.reshape(build.expand(row, resized(row.shape, 1, len(positions))), shape)
    return build.constant(by_position.take([0] * len(positions), 1).reshape(shape))


class Finite(Supplier):
    """Tensors that have both ends, held as runs of positions."""

    def __init__(self, build: Builder, schedule: Schedule) -> None:
        self.build, self.schedule = build, schedule
        self._runs: dict[Node, list[tuple[range, Value]]] = {}

    @abstractmethod
    def length(self, node: Node, track: Track) -> int: ...

    def missing(self, node: Node, use: Use, positions: range, layout: int) -> list[Value]:
        """Positions that are in none of the runs."""
        raise AssertionError(f"{node.origin} lacks positions {positions}")

    def whole(self, node: Node) -> Value:
        if node.array is not None:
            return self.build.constant(node.array)
        if (track := self.schedule.track(node)) is None:
            return self._runs[node][0][1]
        parts = self.parts(node, Use(track), range(track.length))
        return self.build.once((self, node), lambda: self.build.join(parts, track))

    def clip(self, node: Node, use: Use, positions: range) -> range:
        return overlap(positions, range(self.length(node, use.track)))

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        if node.array is not None:
            return [constant_positions(self.build, node, use.track, positions)]
        if use.track != self.schedule.track(node):
            return [self.build.take(self.whole(node), use.track, positions)]
        length = self.length(node, use.track)
        before = range(positions.start, min(positions.stop, 0))
        after = range(max(positions.start, length), positions.stop)
        return [
            *self._padding(node, use, before, 0),
            *self._inside(node, use.track, overlap(positions, range(length)), layout),
            *self._padding(node, use, after, length - 1),
        ]

    def _inside(self, node: Node, track: Track, positions: range, layout: int) -> list[Value]:
        parts, start = [], positions.start
        for span, value in self._runs.get(node, []):
            if shared := overlap(span, positions):
                if start < shared.start:
                    parts += self.missing(node, Use(track), range(start, shared.start), layout)
                places = range(shared.start - span.start, shared.stop - span.start)
                parts.append(self.build.take(value, track, places))
                start = shared.stop
        if start < positions.stop:
            parts += self.missing(node, Use(track), range(start, positions.stop), layout)
        return parts

    def _padding(self, node: Node, use: Use, positions: range, edge: int) -> Iterable[Value]:
        if positions:
            assert use.fill is not None
            shape = use.track.resize(node.shape, len(positions))
            if use.fill == "reflect":
                yield self._mirrored(node, use.track, positions, edge)
            elif use.fill == "edge":
                (row,) = self._inside(node, use.track, range(edge, edge + 1), 0)
                yield self.build.expand(row, shape)
            else:
                yield self.build.full(shape, use.fill, node.dtype)

    def _mirrored(self, node: Node, track: Track, positions: range, edge: int) -> Value:
        images = range(2 * edge - positions[-1], 2 * edge - positions[0] + 1)
        run = self.build.join(self._inside(node, track, images, 0), track)
        return self.build.gather(run, track.axis, np.arange(len(images))[::-1])


class Window(Finite):
    """The window of one answer. Live positions come from `stream`, `ticks` ticks after answer 0."""

    def __init__(self, schedule: Schedule, stream: Supplier, ticks: int = 0) -> None:
        super().__init__(stream.build, schedule)
        self._stream, self._ticks = stream, ticks

    def length(self, node: Node, track: Track) -> int:
        return track.length

    def missing(self, node: Node, use: Use, positions: range, layout: int) -> list[Value]:
        shift = self._ticks * self.schedule.advance(node)
        shifted = range(positions.start + shift, positions.stop + shift)
        return self._stream.parts(node, use, shifted, layout)

    def answers(self, *, update: bool, outputs: Iterable[Node] | None = None) -> list[Value]:
        """Compute the pieces and give the outputs. `update` needs a stream that carries state."""
        network = self.schedule.network
        if not self.schedule.caches:
            plain = Whole(self.build, {source: self._answer(source) for source in network.sources})
            return [plain.whole(node) for node in outputs or network.outputs]
        for node, step in self.schedule.steps.items():
            self._stream.working_on = node
            for span in step.pieces:
                if step.updated and update:
                    value = node.op.update(Site(self._stream, node, step.follow, span))
                else:
                    follow = step.follow if step.follow and any(step.follow.uses) else None
                    value = build_site(Site(self, node, follow, span))
                self._runs.setdefault(node, []).append((span, value))
        return [self._answer(node) for node in outputs or network.outputs]

    def _answer(self, node: Node) -> Value:
        self._stream.working_on = node
        track = self.schedule.track(node)
        if not (track and self.schedule.is_sequence(node)):
            return self.whole(node)
        value = self.build.join(self.parts(node, Use(track), self.schedule.shown(node)), track)
        if value.shape[track.axis] > 1:
            return value
        return self.build.reshape(value, np.delete(value.shape, track.axis).tolist())
