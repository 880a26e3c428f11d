"""Computes answers from a whole recording at once, with no buffers, ticks or warm-up.

A module made for clips cannot in general be run over a longer stream, so this is what a streamer is
checked against under the "stream" contract.
"""

from collections.abc import Sequence

import numpy as np

from wingspan.runtime import open_session
from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Array, Node, Shape, Track, resized
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Keep, Site
from wingspan.streaming.compiler.window import Finite, Window, build_site


class _Recording(Finite):
    """Each live tensor from the stream's start up to the tick of one answer."""

    def __init__(self, schedule: Schedule, last_answer: int) -> None:
        super().__init__(Builder(), schedule)
        self._last_answer = last_answer
        for node in schedule.live:
            track = schedule.track(node)
            assert track
            span = range(self.length(node, track))
            if node is schedule.network.source:
                shape = track.resize(node.shape, len(span))
                name = self.build.graph.input("recording", node.dtype, shape)
                value = self.build.named(name, shape, node.dtype)
            else:
                value = build_site(Site(self, node, schedule.steps[node].follow, span))
            self._runs[node] = [(span, value)]

    def length(self, node: Node, track: Track) -> int:
        if node.array is not None:
            return np.iinfo(np.int32).max
        return self.schedule.newest(node).stop + self._last_answer * self.schedule.advance(node)

    def carry(self, node: Node, shape: Shape) -> tuple[Value, Keep]:
        return self.build.full(shape, 0, node.dtype), lambda value: None

    def started(self, node: Node, positions: range) -> Value:
        track = self.schedule.track(node)
        assert track
        shape = resized((1,) * node.rank, track.axis, -1)
        return self.build.constant((np.array(positions) >= 0).reshape(shape))


def replay(schedule: Schedule, frames: Array, answers: Sequence[int]) -> list[list[Array]]:
    """The outputs of each of the numbered `answers`, for frames with time on the first axis."""
    recording = _Recording(schedule, max(answers))
    build = recording.build
    for answer in answers:
        for index, value in enumerate(Window(schedule, recording, answer).answers(update=False)):
            build.graph.output(f"y{answer}_{index}", build.name(value), value.dtype, value.shape)
    session = open_session(build.graph.model().SerializeToString(), 1)
    used = frames[: schedule.last_frame + 1 + max(answers) * schedule.stride]
    outputs = session.run(None, {"recording": np.moveaxis(used, 0, schedule.time_axis).copy()})
    count = len(schedule.network.outputs)
    return [outputs[start : start + count] for start in range(0, len(outputs), count)]
