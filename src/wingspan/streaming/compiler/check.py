"""The last stage: a new streamer must agree with its module before anyone gets it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture import Captured
from wingspan.streaming.compiler.network import Array, Node
from wingspan.streaming.compiler.replay import replay
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.memory import period_of
from wingspan.streaming.streamer import Streamer

TOLERANCE = 1e-4
# The most that is allowed a module whose own rounding error is near TOLERANCE.
_LOOSEST = 1e-3
# Up to this many operations in all, run on until the oldest row of every buffer is replaced twice.
_CHEAP = 2e9


def check(streamer: Streamer, captured: Captured, schedule: Schedule, plain: Schedule) -> float:
    """Raise unless the streamer keeps its contract, and return its distance from the clip model.

    `plain` computes the same network with nothing cached. Under "stream" it links the module to
    the replay, and the replay is then the reference.
    """
    last = _last_answer(streamer, schedule)
    chosen = sorted({schedule.first_answer, schedule.first_answer + 1, 0, last})
    count = max(schedule.last_frame + 1, schedule.window) + last * schedule.stride
    frames = _frames_like(captured.example, schedule.time_axis, count)
    given = {}
    for index, frame in enumerate(frames):
        output, number = streamer.step(frame), (index - schedule.last_frame) / schedule.stride
        if number in chosen:
            given[int(number)] = _leaves(output)
    streamer.reset()

    def clip(answer: int) -> Array:
        window = frames[answer * schedule.stride :][: schedule.window]
        return np.ascontiguousarray(np.moveaxis(window, 0, schedule.time_axis))

    answers = [given[number] for number in chosen]
    if schedule.contract == "window":
        _require(answers, [captured.run(clip(number)) for number in chosen], captured, clip(0))
        return 0.0
    expected = [captured.run(clip(number)) for number in (0, last)]
    _require(replay(plain, frames, [0]), expected[:1], captured, clip(0))
    _require(answers, replay(schedule, frames, chosen), captured, clip(0))
    nodes = schedule.network.outputs
    shown = [
        [_shown(schedule, *pair) for pair in zip(nodes, outputs, strict=True)]
        for outputs in expected
    ]
    return min(_distance([given[0], given[last]], shown), np.finfo(np.float32).max.item())


def _last_answer(streamer: Streamer, schedule: Schedule) -> int:
    """The number of an answer that comes after every ring has wrapped."""
    buffers, plan = streamer.program.buffers, streamer.plan
    ticks = max((period_of(buffer, plan) for buffer in buffers), default=0) + 1
    turnover = 2 * max((buffer.depth // buffer.advance for buffer in buffers), default=0)
    if turnover * plan.operations_after < _CHEAP:
        ticks = max(ticks, turnover + 1)
    return max(ticks - schedule.last_frame // schedule.stride, 2)


def _frames_like(example: Array, time_axis: int, count: int) -> Array:
    """Random frames, each element drawn from its own values in the example, so they suit it."""
    random, given = np.random.default_rng(0), np.moveaxis(example, time_axis, 0)
    shape = (count, *given.shape[1:])
    frames: Array = np.take_along_axis(given, random.integers(len(given), size=shape), 0)
    if (given != given[0]).any():
        return frames
    if example.dtype.kind == "f":  # A constant example would hide every mistake of timing.
        return frames + random.random(shape, np.float32)
    return random.integers(max(given.max(), 1), size=shape, endpoint=True).astype(example.dtype)


def _leaves(output: Any) -> list[Array]:
    if isinstance(output, dict | tuple):
        items = output.values() if isinstance(output, dict) else output
        return [leaf for item in items for leaf in _leaves(item)]
    return [] if output is None else [output]


def _shown(schedule: Schedule, node: Node, output: Array) -> Array:
    """The part of a clip's output that an answer holds."""
    if (track := schedule.track(node)) and schedule.is_sequence(node):
        by_position = output.reshape(track.around(node.shape)[0], track.length, -1)
        return by_position[:, schedule.shown(node).start :]
    return output


def _distance(found: Sequence[list[Array]], expected: Sequence[list[Array]]) -> float:
    """The largest difference in any output, relative to that output's largest expected value."""
    worst = 0.0
    for ours, theirs in zip(zip(*found, strict=True), zip(*expected, strict=True), strict=True):
        a, b = (np.concatenate([*map(np.ravel, arrays)], dtype=float) for arrays in (ours, theirs))
        finite = np.isfinite(b)
        if not (np.isfinite(a[finite]).all() and np.array_equal(a[~finite], b[~finite], True)):
            return np.inf
        gap, size = np.abs(a[finite] - b[finite]).max(initial=0), np.abs(b[finite]).max(initial=0)
        worst = max(worst, float(gap / max(size, 1e-30)))
    return worst


def _require(
    found: Sequence[list[Array]], expected: Sequence[list[Array]], captured: Captured, clip: Array
) -> None:
    error = _distance(found, expected)
    if error <= TOLERANCE:
        return
    if error <= _LOOSEST and clip.dtype.kind == "f":
        # How far the module itself moves when its input moves by one rounding error.
        signs = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], clip.dtype), clip.shape)
        noise = _distance([captured.run(np.nextafter(clip, signs))], [captured.run(clip)])
        if error <= 10 * noise:
            return
    raise ConversionError(
        f"The streamer failed its check: it differs from the module by {error:.1e} of the largest "
        f"output, and {TOLERANCE:.0e} is allowed. Check that the module gives the same output each "
        "time for the same input, and keeps no state between calls. If so, please report this."
    )
