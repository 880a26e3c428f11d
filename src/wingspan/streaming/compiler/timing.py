"""Times one answer of a new program beside plain ONNX Runtime on the whole window."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from time import perf_counter, thread_time

from wingspan.streaming.backend import open_graph
from wingspan.streaming.compiler.builder import Builder
from wingspan.streaming.compiler.network import Array, Network
from wingspan.streaming.compiler.site import Whole
from wingspan.streaming.engine import Engine
from wingspan.streaming.program import Program, frames_name

_MOST_ROUNDS = 12
_ENOUGH_SECONDS = 0.2
# Below this, the fixed cost of a call hides any difference, and a choice would be left to chance.
_LEAST_SECONDS = 5e-5
# An answer that takes more than this share of the window's time is worth trying in another way.
_SLOW_SHARE = 0.8


class Stopwatch:
    """Runs `network` in ONNX Runtime with nothing cached, as the measure of a program's gain."""

    def __init__(
        self, network: Network, examples: Sequence[Array], threads: int, device: str
    ) -> None:
        build, self._examples, self._placement = Builder(), examples, (threads, device)
        given = {
            x: build.input(frames_name(i), x.shape, x.dtype) for i, x in enumerate(network.sources)
        }
        reader = Whole(build, given)
        for index, node in enumerate(network.outputs):
            build.graph.output(f"y{index}", build.name(reader.whole(node)), node.dtype, node.shape)
        session = open_graph(build.graph.model().SerializeToString(), threads, device)
        feeds = {frames_name(index): example for index, example in enumerate(examples)}
        self.run_plain = partial(session.run, None, feeds)
        # A thread's own time leaves out other programs' load. Windows counts it too coarsely.
        alone = threads == 1 and device == "cpu" and sys.platform != "win32"
        self._clock = thread_time if alone else perf_counter

    def quickest(self, program: Program) -> Program:
        """Put the program's times in its plan. If it is slow, try it in ONNX Runtime too."""
        program = self._timed(program)
        if is_too_slow(program) and is_quicker(
            other := self._timed(replace(program, native=False)), program
        ):
            return other
        return program

    def _timed(self, program: Program) -> Program:
        engine, stride = Engine(program, *self._placement), program.plan.stride
        engine.memory.age += program.settled // stride * stride + stride  # Warm-up skips work.
        frames = [port.as_frames(x) for port, x in zip(program.ports, self._examples, strict=True)]
        ticks = (
            [x.take(range(n, n + stride), 0, mode="wrap") for x in frames] for n in count(0, stride)
        )
        ours, plain = list[float](), list[float]()
        while len(ours) < 2 or (len(ours) < _MOST_ROUNDS and sum(plain + ours) < _ENOUGH_SECONDS):
            ours += [min(_seconds(self._clock, partial(engine.run, next(ticks))) for _ in range(3))]
            plain += [_seconds(self._clock, self.run_plain)]
        return replace(program, plan=replace(program.plan, seconds=(min(ours), min(plain))))


def is_too_slow(program: Program) -> bool:
    ours, plain = program.plan.seconds or (0, 0)
    return ours > max(_SLOW_SHARE * plain, _LEAST_SECONDS)


def is_quicker(program: Program, other: Program) -> bool:
    """Whether one program clearly beats another, each against the window as timed beside it."""
    assert program.plan.seconds
    assert other.plan.seconds
    ours, theirs = (times[0] / times[1] for times in (program.plan.seconds, other.plan.seconds))
    return ours < 0.97 * theirs


def _seconds(clock: Callable[[], float], run: Callable[[], object]) -> float:
    start = clock()
    run()
    return max(clock() - start, 1e-7)
