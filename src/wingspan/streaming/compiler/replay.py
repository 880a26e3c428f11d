"""Computes answers from a whole recording at once, with no buffers, ticks or warm-up.

Under the "stream" contract, a streamer is checked against this where the module itself cannot
serve: where it takes no longer input, or where a bound makes the streamer look less far back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wingspan.runtime import open_session
from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Array, Node, Shape, Track, Use, resized
from wingspan.streaming.compiler.recording import RandomFrames
from wingspan.streaming.compiler.rules.positions import Positional
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.site import Keep, Site, build_site
from wingspan.streaming.compiler.window import Finite, Window
from wingspan.streaming.program import frames_name


class _Replayed(Finite):
    """Each live tensor from the stream's start up to the tick of one answer."""

    def __init__(self, schedule: Schedule, last_answer: int) -> None:
        super().__init__(Builder(), schedule)
        self._last_answer = last_answer
        for node in schedule.live:
            track = schedule.track(node)
            assert track
            span = range(self.length(node, track))
            if node in schedule.network.sources:
                name = frames_name(schedule.network.sources.index(node))
                value = self.build.input(name, track.resize(node.shape, len(span)), node.dtype)
            else:
                value = build_site(Site(self, node, schedule.steps[node].follow, span))
            self._runs[node] = [(span, value)]

    def length(self, node: Node, track: Track) -> int:
        if node.array is not None:
            return np.iinfo(np.int32).max
        return self.schedule.newest(node).stop + self._last_answer * self.schedule.advance(node)

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        if isinstance(node.op, Positional):
            return [node.op.rows(self.build, self.build.arange(positions))]
        return super().parts(node, use, positions, layout)

    def carry(
        self, node: Node, shape: Shape, batch: Track | None = None, dtype: Any = None
    ) -> tuple[Value, Keep]:
        return self.build.full(shape, 0, dtype or node.dtype), lambda value: None

    def started(self, node: Node, positions: range) -> Value:
        track = self.schedule.track(node)
        assert track
        shape = resized((1,) * node.rank, track.axis, -1)
        return self.build.constant((np.array(positions) >= 0).reshape(shape))


def replay(
    schedule: Schedule, recording: RandomFrames, answers: Sequence[int]
) -> list[list[Array]]:
    """The outputs of each of the numbered `answers`."""
    stream = _Replayed(schedule, max(answers))
    build = stream.build
    for answer in answers:
        for index, value in enumerate(Window(schedule, stream, answer).answers(update=False)):
            build.graph.output(f"y{answer}_{index}", build.name(value), value.dtype, value.shape)
    session = open_session(build.graph.model().SerializeToString(), 1)
    used = recording.clips(0, schedule.last_frame + 1 + max(answers) * schedule.stride)
    outputs = session.run(None, {frames_name(index): clip for index, clip in enumerate(used)})
    count = len(schedule.network.outputs)
    return [outputs[start : start + count] for start in range(0, len(outputs), count)]
